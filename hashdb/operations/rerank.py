"""Reorder Hamming candidates by the query's real-valued scores, or by kept vectors."""

from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import brief, whole_number
from hashdb.data.vectors import parse_vectors
from hashdb.kernels.intrinsics import address_of, pointer
from hashdb.kernels.jit import kernel, summing_helper
from hashdb.operations.stored_model import read_model, require_model
from hashdb.store.codes import read_codes
from hashdb.store.snapshot import View
from hashdb.store.vectors import vector_addresses

METRICS = ("l2", "cosine", "ip")
_L2, _COSINE = 0, 1
_CODES_AT_ONCE = 1 << 14


class Reordering(NamedTuple):
    """How many candidates each step takes; 0 skips it. `rescore` runs first."""

    rescore: int
    rerank: int
    metric: str

    @property
    def candidates(self) -> int:
        return max(self.rescore, self.rerank)


def parse_reordering(rescore: Any, rerank: Any, metric: Any) -> Reordering | None:
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {brief(metric)}")
    if rescore is None and rerank is None:
        return None
    return Reordering(
        0 if rescore is None else whole_number("rescore", rescore, 1),
        0 if rerank is None else whole_number("rerank", rerank, 1),
        metric,
    )


def reorder(
    view: View, Q: Any, rows: np.ndarray, k: int, how: Reordering
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best k among its `rows`, as positions in the flattened rows, with scores."""
    if Q is None:
        raise ValueError("rerank and rescore need the query vectors, not only codes=")
    if how.rerank and not view.header.keep_vectors:
        raise ValueError("rerank needs an index made with keep_vectors=True; or use rescore=")
    vectors = parse_vectors(Q, view.header.n_features or None)[0]
    if len(vectors) != len(rows):
        raise ValueError(f"got {len(rows)} codes for {len(vectors)} query vectors")
    order = np.arange(rows.size).reshape(rows.shape)
    scores = np.empty(rows.shape, np.float32)
    if how.rescore:
        model = require_model(view.once(read_model))
        step = _CODES_AT_ONCE // (rows.shape[1] + 1) + 1
        for start in range(0, len(rows) if rows.size else 0, step):
            some = rows[start : start + step]
            codes = read_codes(view, some.ravel()).reshape(*some.shape, -1)
            own = model.scores(vectors.read(start, start + step))
            scores[start : start + step] = model.asymmetric_distances(own, codes)
        order, scores = _best(order, scores, scores, max(k, how.rerank))
    if how.rerank:
        addresses = vector_addresses(view, rows.ravel()[order.ravel()]).reshape(order.shape)
        for start, chunk in vectors.chunks():
            here = slice(start, start + len(chunk))
            _compare(addresses[here], chunk.copy(), METRICS.index(how.metric), scores[here])
        order, scores = _best(order, scores, scores if how.metric == "l2" else -scores, k)
    return order.ravel(), scores.ravel()


def _best(
    order: np.ndarray, scores: np.ndarray, costs: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    best = np.argsort(costs, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(order, best, 1), np.take_along_axis(scores, best, 1)


@kernel
def _compare(addresses: np.ndarray, queries: np.ndarray, metric: int, out: np.ndarray) -> None:
    """Score the kept vectors at `addresses[q]` against query q, where they lie."""
    for query in range(len(queries)):
        own = address_of(queries) + query * 4 * queries.shape[1]
        own_length = _sums(own, own, queries.shape[1])[1]
        for hit in range(addresses.shape[1]):
            gap, product, length = _sums(addresses[query, hit], own, queries.shape[1])
            if metric == _L2:
                out[query, hit] = np.sqrt(gap)
            elif metric == _COSINE and product:
                out[query, hit] = product / np.sqrt(length * own_length)
            else:
                out[query, hit] = product


@summing_helper
def _sums(first: int, second: int, size: int) -> tuple[float, float, float]:
    """The squared distance, the inner product and the first vector's squared length."""
    gap = product = length = 0.0
    for feature in range(size):
        one = np.float64(pointer(first, np.float32)[feature])
        two = np.float64(pointer(second, np.float32)[feature])
        gap += (one - two) * (one - two)
        product += one * two
        length += one * one
    return gap, product, length

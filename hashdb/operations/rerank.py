"""Reorder Hamming candidates by the query's real-valued scores, or by kept vectors."""

from typing import Any

import numpy as np

from hashdb.data.vectors import parse_vectors
from hashdb.errors import argument
from hashdb.operations.neighbours import compare_rows
from hashdb.operations.stored_model import read_model, require_model
from hashdb.store.codes import read_codes
from hashdb.store.snapshot import View

_CODES_AT_ONCE = 1 << 14


def reorder(
    view: View, Q: Any, rows: np.ndarray, k: int, rescore: int, rerank: int, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best k among its `rows`, as positions in the flattened rows, with scores."""
    if Q is None:
        raise ValueError(
            f"{argument('rerank' if rerank else 'rescore')} needs the query vectors, not only "
            f"{argument('codes')}"
        )
    vectors = parse_vectors(Q, view.header.n_features or None)[0]
    if len(vectors) != len(rows):
        raise ValueError(f"got {len(rows)} codes for {len(vectors)} query vectors")
    order = np.arange(rows.size).reshape(rows.shape)
    scores = np.empty(rows.shape, np.float32)
    if rescore:
        model = require_model(view.once(read_model))
        step = _CODES_AT_ONCE // (rows.shape[1] + 1) + 1
        for start in range(0, len(rows) if rows.size else 0, step):
            some = rows[start : start + step]
            codes = read_codes(view, some.ravel()).reshape(*some.shape, -1)
            own = model.scores(vectors.read(start, start + step))
            scores[start : start + step] = model.asymmetric_distances(own, codes)
        order, scores = _best(order, scores, scores, max(k, rerank))
    if rerank:
        distances = np.empty(order.shape, np.float32)
        for start, chunk in vectors.chunks():
            here = slice(start, start + len(chunk))
            distances[here], scores[here] = compare_rows(
                view, chunk, rows.take(order[here]), metric
            )
        order, scores = _best(order, scores, distances, k)
    return order, scores


def _best(
    order: np.ndarray, scores: np.ndarray, costs: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    best = np.argsort(costs, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(order, best, 1), np.take_along_axis(scores, best, 1)

"""`search` and `search_radius` on one commit: select rows, find the nearest, and look them up."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import brief, whole_number
from hashdb.data.codes import parse_codes
from hashdb.data.metrics import HAMMING, METRICS, parse_metric, parse_recall, parse_within
from hashdb.data.results import SearchResult
from hashdb.data.row_fields import parse_ids
from hashdb.errors import argument
from hashdb.model.encoder import Encoder
from hashdb.operations.get import INCLUDES, require_rows, selection
from hashdb.operations.hamming import codes_within, nearest_codes
from hashdb.operations.neighbours import search_vectors
from hashdb.operations.rerank import reorder
from hashdb.operations.stored_model import current_codes, read_model, require_codes, require_model
from hashdb.store.codes import read_codes
from hashdb.store.header import Header
from hashdb.store.ids import NOT_FOUND, find_rows, read_ids
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors


@dataclass(slots=True)
class Request:
    """The arguments of `HashIndex.search`, as the user gave them."""

    Q: Any = None
    k: Any = 10
    codes: Any = None
    like: Any = None
    where: Any = None
    ids: Any = None
    exclude: Any = None
    metric: Any = None
    recall: Any = None
    within: Any = None
    rescore: Any = None
    rerank: Any = None
    include: Any = ()


class Order(NamedTuple):
    """How a search orders its hits.

    `metric` finds them, and gives their distances. Under Hamming distance, the query's scores may
    then reorder `rescore` candidates, and `rerank_metric` reorder `rerank`. 0 skips a step.
    """

    metric: str
    rescore: int = 0
    rerank: int = 0
    rerank_metric: str = "l2"


_PLAIN_ORDERS = {metric: Order(metric) for metric in METRICS}


class _Found(NamedTuple):
    """Hits with a row for each query."""

    rows: np.ndarray
    distances: np.ndarray
    scores: np.ndarray | None


def search(view: View, request: Request, threads: int) -> SearchResult | list[SearchResult]:
    """The nearest rows. A batch gives a list if its queries can have unequal numbers of hits."""
    k, within, include = request.k, parse_within(request.within), parse_include(request.include)
    if type(k) is not int or k < 1:
        k = whole_number("k", k, 1)
    order, recall = plan_order(view.header, request), parse_recall(request.recall)
    allowed, n_allowed = allowed_rows(view, request.where, request.ids, request.exclude)
    Q, codes, own, wanted = request.Q, request.codes, None, k
    if request.like is not None:
        Q, codes, own = _stored_queries(view, request, order)
        wanted += 1
    if order.metric == HAMMING:
        found, single = _by_codes(view, Q, codes, wanted, order, allowed, n_allowed, threads)
    else:
        rows, shown, single = search_vectors(
            view, Q, wanted, order.metric, recall, allowed, n_allowed, threads
        )
        found = _Found(rows, shown[0], shown[1])
    if own is None and within is None:
        return _result(view, *found, include, single)
    kept = np.ones(found.rows.shape, bool) if own is None else found.rows != own[:, None]
    kept &= kept.cumsum(axis=1) <= k
    if within is not None:
        kept &= found.distances <= within
    scores = None if found.scores is None else found.scores[kept]
    result = _flat_result(view, found.rows[kept], found.distances[kept], scores, include)
    return shape_result(result, kept.sum(axis=1), single, as_list=within is not None)


def search_radius(
    view: View,
    Q: Any,
    codes: Any,
    radius: int,
    where: Any,
    ids: Any,
    include: tuple[str, ...],
    threads: int,
) -> SearchResult | list[SearchResult]:
    """Every row whose code is within `radius`. A batch gives a list."""
    queries, single = query_codes(view, Q, codes, threads)
    hits = codes_within(view, queries, radius, *allowed_rows(view, where, ids), threads)
    result = _flat_result(view, hits.rows, hits.distances, None, include)
    return shape_result(result, hits.counts, single, as_list=True)


def plan_order(header: Header, request: Request) -> Order:
    """Decide what orders the hits, or refuse a metric that could not be honoured."""
    metric, rescore, rerank = parse_metric(request.metric), request.rescore, request.rerank
    if rerank is not None:
        if not header.keep_vectors:
            raise ValueError(
                f"{argument('rerank')} needs an index made with {argument('keep_vectors', True)}; "
                f"or use {argument('rescore')}"
            )
        if metric == HAMMING:
            raise ValueError(f"{argument('rerank')} compares vectors, so by l2, cosine or ip")
        rerank = whole_number("rerank", rerank, 1)
    elif rescore is None and request.codes is None:
        if metric not in (None, HAMMING) and not header.keep_vectors:
            raise ValueError(
                f"{argument('metric', metric)} compares vectors, but this index keeps only their "
                f"codes; leave it out, or build the index again with {argument('metric', metric)}"
            )
        return _PLAIN_ORDERS[metric or header.metric]
    elif metric not in (None, HAMMING):
        raise ValueError(
            f"{argument('codes' if rescore is None else 'rescore')} searches by Hamming distance, "
            f"not by {metric}; leave {argument('metric')} out, or add {argument('rerank')}"
        )
    rescore = 0 if rescore is None else whole_number("rescore", rescore, 1)
    return Order(HAMMING, rescore, rerank or 0, vector_metric(header, metric))


def vector_metric(header: Header, metric: str | None) -> str:
    """By what to compare vectors: `metric`, or the index's own, or else l2."""
    return next(name for name in (metric, header.metric, "l2") if name and name != HAMMING)


def query_codes(view: View, Q: Any, codes: Any, threads: int) -> tuple[np.ndarray, bool]:
    """`encode_queries` with the commit's model."""
    return encode_queries(view.header, view.once(read_model), Q, codes, threads)


def encode_queries(
    header: Header, model: Encoder | None, Q: Any, codes: Any, threads: int
) -> tuple[np.ndarray, bool]:
    """The queries as 2-D codes of the current length, and whether there was a single one."""
    require_codes(header)
    if codes is not None:
        if Q is not None and not header.keep_vectors:
            raise ValueError(f"pass either query vectors or {argument('codes')}, not both")
        codes, single = parse_codes(codes, header.n_bits, header.original_bits)
        return current_codes(codes, header), single
    if Q is None:
        raise ValueError(f"pass query vectors, or ready-made codes as {argument('codes')}")
    codes = require_model(model).encode(Q, threads=threads)
    return (codes[None], True) if codes.ndim == 1 else (codes, False)


def parse_include(include: Any) -> tuple[str, ...]:
    """The names in `include`, which is one name, several or None."""
    names = (include,) if isinstance(include, str) else () if include is None else tuple(include)
    for name in names:
        if name not in INCLUDES:
            raise ValueError(f"cannot include {brief(name)}; choose from {', '.join(INCLUDES)}")
    return names


def allowed_rows(
    view: View, where: Any, ids: Any = None, exclude: Any = None
) -> tuple[np.ndarray | None, int]:
    """A bitmap of the rows that may be returned, or None for all live ones, and their number."""
    if where is None and ids is None and exclude is None:
        return None, view.header.n_live
    allowed, count = selection(view, where, ids)
    if exclude is None:
        return allowed, count
    rows = np.unique(find_rows(view, parse_ids(exclude, view.header.id_kind)))
    rows, allowed = rows[rows != NOT_FOUND], allowed.copy()
    bits = allowed[rows >> 6] & (np.uint64(1) << (rows & 63).astype(np.uint64))
    np.bitwise_xor.at(allowed, rows >> 6, bits)
    return allowed, count - int(np.count_nonzero(bits))


def check_like(header: Header, request: Request, order: Order) -> bool:
    """Refuse a `like` that the index cannot serve. Returns whether it names a single row."""
    if request.Q is not None or request.codes is not None:
        raise ValueError(f"pass either a query or {argument('like')}, not both")
    if order.rescore and not header.keep_vectors:
        raise ValueError(f"{argument('rescore')} needs the query's vector, which is not kept")
    if order.metric == HAMMING:
        require_codes(header)
    return isinstance(request.like, str) or not hasattr(request.like, "__iter__")


def shape_result(
    result: SearchResult, counts: np.ndarray, single: bool, as_list: bool
) -> SearchResult | list[SearchResult]:
    """What a search returns, from a result that has `counts` hits for each query, end to end."""
    if single:
        return result
    if as_list or (counts != counts[:1]).any():
        return _split(result, counts)
    return _as_batch(result, len(counts), int(counts.max(initial=0)))


def _stored_queries(view: View, request: Request, order: Order) -> tuple[Any, Any, np.ndarray]:
    """The vectors and codes of the rows named by `like`, as far as needed, and their numbers."""
    which = 0 if check_like(view.header, request, order) else slice(None)
    rows = require_rows(view, parse_ids(request.like, view.header.id_kind))
    by_codes = order.metric == HAMMING
    needs_vectors = not by_codes or order.rescore or order.rerank
    vectors = read_vectors(view, rows)[which] if needs_vectors else None
    return vectors, read_codes(view, rows)[which] if by_codes else None, rows


def _by_codes(
    view: View,
    Q: Any,
    codes: Any,
    k: int,
    order: Order,
    allowed: np.ndarray | None,
    n_allowed: int,
    threads: int,
) -> tuple[_Found, bool]:
    queries, single = query_codes(view, Q, codes, threads)
    shape = len(queries), min(max(k, order.rescore, order.rerank), n_allowed)
    distances, rows, _ = nearest_codes(view, queries, shape[1], allowed, n_allowed, threads)
    if not (order.rescore or order.rerank):
        return _Found(rows.reshape(shape), distances.reshape(shape), None), single
    best, scores = reorder(view, Q, rows.reshape(shape), k, *order[1:])
    return _Found(rows[best], distances[best], scores), single


def _result(
    view: View, rows: Any, distances: Any, scores: Any, include: tuple[str, ...], single: bool
) -> SearchResult:
    """The result for hits that have a row for each query."""
    if single:
        return _flat_result(
            view, rows[0], distances[0], None if scores is None else scores[0], include
        )
    scores = None if scores is None else scores.ravel()
    result = _flat_result(view, rows.ravel(), distances.ravel(), scores, include)
    return _as_batch(result, *rows.shape)


def _as_batch(result: SearchResult, n_queries: int, width: int) -> SearchResult:
    """Give each query a row of its own, in a result that has their hits end to end."""
    for name in ("distances", "ids", "scores", *INCLUDES):
        values = getattr(result, name)
        if isinstance(values, list):
            values = [values[query * width : (query + 1) * width] for query in range(n_queries)]
        elif values is not None:
            values = values.reshape(n_queries, width, *values.shape[1:])
        setattr(result, name, values)
    return result


def _flat_result(
    view: View, rows: Any, distances: Any, scores: Any, include: tuple[str, ...]
) -> SearchResult:
    result = SearchResult(distances, read_ids(view, rows), scores)
    for name in include:
        setattr(result, name, INCLUDES[name](view, rows))
    return result


def _split(result: SearchResult, counts: np.ndarray) -> list[SearchResult]:
    """A result for each query, from one that has their hits end to end."""
    names = ("distances", "ids", "scores", *INCLUDES)
    fields = {name: values for name in names if (values := getattr(result, name)) is not None}
    return [
        SearchResult(**{name: values[start:end] for name, values in fields.items()})
        for start, end in pairwise([0, *counts.cumsum().tolist()])
    ]

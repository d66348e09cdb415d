"""Searches: every shard searches its own rows, and the client merges their best hits.

The top k of all rows is among the shards' own top k, and at ranks no worse than k there. So the
merged hits are exact where the shards' are, and have at least the recall that each was asked for.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hashdb.cluster import reading
from hashdb.cluster.routing import split_ids
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, at_length, header_of
from hashdb.data.arguments import whole_number
from hashdb.data.column import Values
from hashdb.data.metrics import HAMMING, parse_within
from hashdb.data.results import SearchResult
from hashdb.data.vectors import parse_vectors
from hashdb.index import HashIndex
from hashdb.operations.search import (
    Order,
    Request,
    check_like,
    parse_include,
    plan_order,
    shape_result,
)

_LISTS = ("metadata", "documents")  # the fields of a result that are not arrays


class _Hits(NamedTuple):
    """The hits of some queries, end to end. `columns` are the fields of a result, and `query`."""

    columns: dict[str, np.ndarray]
    n_queries: int
    single: bool
    multi_label: bool
    width: int  # how many hits each query of a batch has room for, even if there is no query

    def take(self, positions: np.ndarray) -> _Hits:
        columns = {name: values[positions] for name, values in self.columns.items()}
        return self._replace(columns=columns)


def search(shards: Shards, state: State, request: Request) -> SearchResult | list[SearchResult]:
    """As `operations.search.search`. Of equally near rows, those of the lowest shard come first."""
    k, within = whole_number("k", request.k, 1), parse_within(request.within)
    order, own = plan_order(state.header, request), None
    if request.like is not None:
        request, own = _with_stored_queries(shards, state, request, order)
    reorders = bool(order.rescore or order.rerank)
    options = {name: getattr(request, name) for name in ("metric", "recall", "rescore", "rerank")}
    options |= {"k": k + (own is not None), "within": None if reorders else within}
    hits = _ask(shards, state, partial(_nearest, **options), request)
    costs = hits.columns["scores" if reorders else "distances"]
    if order.rerank and order.rerank_metric != "l2":  # these scores are similarities
        costs = -costs
    hits = hits.take(np.lexsort((costs, hits.columns["query"])))
    if own is not None and len(costs):
        hits = hits.take(hits.columns["ids"] != own[hits.columns["query"]])
    query = hits.columns["query"]
    kept = np.arange(len(query)) - query.searchsorted(query) < k
    if within is not None:
        kept &= hits.columns["distances"] <= within
    return _as_result(hits.take(kept)._replace(width=min(k, hits.width)), within is not None)


def search_radius(
    shards: Shards, state: State, request: Request, radius: int
) -> SearchResult | list[SearchResult]:
    """As `operations.search.search_radius`, with the order of `search` among equals."""
    hits = _ask(shards, state, partial(_within_radius, radius=radius), request)
    order = np.lexsort((hits.columns["distances"], hits.columns["query"]))
    return _as_result(hits.take(order), as_list=True)


def _with_stored_queries(
    shards: Shards, state: State, request: Request, order: Order
) -> tuple[Request, np.ndarray]:
    """The request with the vectors and codes of its `like` rows as queries, and those rows' ids."""
    which = 0 if check_like(state.header, request, order) else slice(None)
    rows = reading.get(shards, state, request.like)
    Q = None if rows.vectors is None or order == Order(HAMMING) else rows.vectors[which]
    codes = rows.codes[which] if order.metric == HAMMING else None
    return replace(request, Q=Q, codes=codes, like=None), rows.ids


def _ask(shards: Shards, state: State, function: Callable[..., _Hits], request: Request) -> _Hits:
    """The hits of all shards. Each query has those of shard 0 first, then of shard 1, and so on."""
    header, include = state.header, parse_include(request.include)
    ids = split_ids(request.ids, header.id_kind, len(shards))
    exclude = split_ids(request.exclude, header.id_kind, len(shards))
    function = partial(function, codes=request.codes, where=request.where, include=include)
    answers: list[_Hits] = []
    n_queries = 0
    for Q in _query_chunks(state, request):
        inputs = {number: [Q, ids[number], exclude[number]] for number in range(len(shards))}
        for hits in shards.on_each(partial(at_length, header.n_bits, function), inputs):
            hits.columns["query"] = hits.columns["query"] + n_queries
            answers.append(hits)
        n_queries += answers[-1].n_queries
    # An empty shard may not know yet what the ids and the vectors look like.
    filled = [hits.columns for hits in answers if len(hits.columns["ids"])] or [answers[0].columns]
    columns = {name: np.concatenate([own[name] for own in filled]) for name in filled[0]}
    multi_label, width = any(one.multi_label for one in answers), sum(one.width for one in answers)
    return _Hits(columns, n_queries, answers[0].single, multi_label, width)


def _query_chunks(state: State, request: Request) -> Iterator[np.ndarray | None]:
    """The query vectors as plain arrays, of a bounded size unless codes go with them."""
    if request.Q is None:
        yield None
        return
    vectors, single = (
        state.model.parse(request.Q)
        if state.model
        else parse_vectors(request.Q, state.header.n_features or None)
    )
    if single or request.codes is not None or not len(vectors):
        yield vectors.read(0, len(vectors))[0 if single else slice(None)]
    else:
        yield from (chunk for _, chunk in vectors.chunks())


def _nearest(index: HashIndex, Q: Any, ids: Any, exclude: Any, **options: Any) -> _Hits:
    return _flatten(index, index.search(Q, ids=ids, exclude=exclude, **options))


def _within_radius(index: HashIndex, Q: Any, ids: Any, _: None, **options: Any) -> _Hits:
    return _flatten(index, index.search_radius(Q, ids=ids, **options))


def _flatten(index: HashIndex, found: SearchResult | list[SearchResult]) -> _Hits:
    """One form for the results of a single query, a batch, and a batch that gives a list."""
    results = found if isinstance(found, list) else [found]
    counts = [len(own) for result in results for own in np.atleast_2d(result.ids)]
    columns: dict[str, np.ndarray] = {"query": np.repeat(np.arange(len(counts)), counts)}
    for name in (field.name for field in fields(SearchResult)):
        if not results:
            columns[name] = np.empty(0)
        elif getattr(results[0], name) is not None:
            columns[name] = np.concatenate([_flat_field(result, name) for result in results])
    single = not isinstance(found, list) and found.ids.ndim == 1
    width = 0 if isinstance(found, list) else found.ids.shape[-1]
    return _Hits(columns, len(counts), single, header_of(index).multi_label, width)


def _flat_field(result: SearchResult, name: str) -> np.ndarray:
    values, ids = getattr(result, name), result.ids
    if name in _LISTS:
        items = values if ids.ndim == 1 else (item for own in values for item in own)
        return np.fromiter(items, object, ids.size)
    return values.reshape(ids.size, *values.shape[ids.ndim :])


def _as_result(hits: _Hits, as_list: bool) -> SearchResult | list[SearchResult]:
    columns: dict[str, Any] = dict(hits.columns)
    counts = np.bincount(columns.pop("query"), minlength=hits.n_queries)
    for name in columns.keys() & _LISTS:
        columns[name] = columns[name].tolist()
    if "labels" in columns:
        columns["labels"] = _as_one_index_gives(columns["labels"], hits.multi_label)
    if not (hits.n_queries or as_list):
        for name in columns.keys() - _LISTS:
            columns[name] = columns[name].reshape(0, hits.width, *columns[name].shape[1:])
        return SearchResult(**columns)
    return shape_result(SearchResult(**columns), counts, hits.single, as_list)


def _as_one_index_gives(labels: np.ndarray, multi_label: bool) -> np.ndarray:
    """A shard that was never given several labels for a row gives them bare, and not in lists."""
    if multi_label:
        lists = (
            own if type(own) is list else [] if own is None else [own] for own in labels.tolist()
        )
        return np.fromiter(lists, object, len(labels))
    if labels.dtype != object or not len(labels):
        return labels
    values = Values.from_objects(labels.tolist())
    return values.data if values.present.all() else labels

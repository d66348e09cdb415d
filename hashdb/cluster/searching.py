"""Searches: the queries' codes go to every shard, and only each shard's hits come back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hashdb.cluster.rows import route_ids
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, at_length, header_of
from hashdb.data.codes import parse_codes
from hashdb.data.results import SearchResult
from hashdb.index import HashIndex
from hashdb.operations.stored_model import require_model

_FIELDS = ("distances", "ids", "labels", "metadata", "codes")

Columns = dict[str, np.ndarray]
"""The fields of a result, each as an array whose first two axes are the query and the hit."""


def _query_codes(state: State, Q: Any, codes: Any) -> tuple[np.ndarray, bool]:
    """The queries as 2-D codes, and whether there was a single one. Shards check the width."""
    if (Q is None) == (codes is None):
        raise ValueError("pass either query vectors, or ready-made codes as codes=")
    if codes is None:
        codes = require_model(state.model).encode(Q)
    return parse_codes(codes, state.header.n_bits, state.header.original_bits)


def search(
    shards: Shards, state: State, Q: Any, codes: Any, k: int, rescore: int, ids: Any, **options: Any
) -> SearchResult:
    queries, single = _query_codes(state, Q, codes)
    include, width = options["include"], max(k, rescore)
    if rescore:
        if Q is None:
            raise ValueError("rescore needs the query vectors, not only codes=")
        options["include"] = (*include, "codes")
    answers = _ask(shards, state, partial(_nearest, codes=queries, k=width, **options), ids)
    hits = _merge([found for found, _ in answers], width, any(multi for _, multi in answers))
    if rescore:
        model = require_model(state.model)
        hits["scores"] = model.asymmetric_distances(model.scores(Q), hits["codes"])
        hits = _best(hits, "scores", k)
        if "codes" not in include:
            del hits["codes"]
    return _as_result(hits, 0 if single else slice(None))


def search_radius(
    shards: Shards, state: State, Q: Any, codes: Any, ids: Any, **options: Any
) -> SearchResult | list[SearchResult]:
    queries, single = _query_codes(state, Q, codes)
    answers = _ask(shards, state, partial(_within, codes=queries, **options), ids)
    multi = any(multi for _, multi in answers)
    results = [
        _as_result(_merge(list(found), None, multi), 0)
        for found in zip(*(found for found, _ in answers), strict=True)
    ]
    return results[0] if single else results


def _ask(shards: Shards, state: State, function: Callable[..., Any], ids: Any) -> list[Any]:
    inputs = route_ids(ids, state.header.id_kind, len(shards))
    return shards.on_each(partial(at_length, state.header.n_bits, function), inputs)


def _nearest(index: HashIndex, ids: Any, **options: Any) -> tuple[Columns, bool]:
    return _as_columns(index.search(ids=ids, **options)), header_of(index).multi_label


def _within(index: HashIndex, ids: Any, **options: Any) -> tuple[list[Columns], bool]:
    results = map(_as_columns, index.search_radius(ids=ids, **options))
    found = [{name: array[None] for name, array in own.items()} for own in results]
    return found, header_of(index).multi_label


def _as_columns(result: SearchResult) -> Columns:
    columns = {name: value for name in _FIELDS if (value := getattr(result, name)) is not None}
    if result.metadata is not None:
        columns["metadata"] = np.array(result.metadata, object).reshape(result.ids.shape)
    return columns


def _merge(answers: list[Columns], k: int | None, multi_label: bool) -> Columns:
    """Order by distance, then by shard, then as the shard did: oldest first."""
    answers = [found for found in answers if found["ids"].size] or answers[:1]
    hits = {name: np.hstack([found[name] for found in answers]) for name in answers[0]}
    hits = _best(hits, "distances", k)
    if multi_label and "labels" in hits:  # a shard learns that only from a batch of its own
        hits["labels"] = np.frompyfunc(_as_list, 1, 1)(hits["labels"])
    return hits


def _best(hits: Columns, by: str, k: int | None) -> Columns:
    order = np.argsort(hits[by], axis=1, kind="stable")[:, :k]
    return {name: array[np.arange(len(order))[:, None], order] for name, array in hits.items()}


def _as_list(labels: Any) -> list[Any]:
    return labels if isinstance(labels, list) else [] if labels is None else [labels]


def _as_result(hits: Columns, queries: int | slice) -> SearchResult:
    fields: dict[str, Any] = {name: array[queries] for name, array in hits.items()}
    if "metadata" in fields:
        fields["metadata"] = fields["metadata"].tolist()
    return SearchResult(**fields)

"""Top-k and radius search on one snapshot: encode, select rows, scan, reorder, look up."""

from itertools import pairwise
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.codes import parse_codes
from hashdb.data.results import SearchResult, as_dicts
from hashdb.operations.get import count_rows, selected_rows
from hashdb.operations.hamming import codes_within, nearest_codes
from hashdb.operations.rerank import Reordering, reorder
from hashdb.operations.stored_model import current_codes, read_model, require_model
from hashdb.store.codes import read_codes
from hashdb.store.columns import read_labels, read_metadata
from hashdb.store.ids import read_ids
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors


def search(
    view: View,
    Q: Any,
    codes: Any,
    k: int,
    where: Any,
    ids: Any,
    reordering: Reordering | None,
    include: tuple[str, ...],
    threads: int,
) -> SearchResult:
    queries, single = query_codes(view, Q, codes, threads)
    allowed, n_allowed = _allowed(view, where, ids)
    width = min(k if reordering is None else max(k, reordering.candidates), n_allowed)
    distances, rows, _ = nearest_codes(view, queries, width, allowed, n_allowed, threads)
    scores = None
    if reordering is not None:
        order, scores = reorder(view, Q, rows.reshape(len(queries), width), k, reordering)
        distances, rows, width = distances[order], rows[order], min(k, width)
    result = SearchResult(distances, read_ids(view, rows), scores)
    for name in include:
        setattr(result, name, _INCLUDES[name](view, rows))
    return result if single else _as_batch(result, len(queries), width)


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
    queries, single = query_codes(view, Q, codes, threads)
    allowed, n_allowed = _allowed(view, where, ids)
    hits = codes_within(view, queries, radius, allowed, n_allowed, threads)
    found = read_ids(view, hits.rows)
    included = {name: _INCLUDES[name](view, hits.rows) for name in include}
    if single:
        return SearchResult(hits.distances, found, **included)
    return [
        SearchResult(
            hits.distances[start:end],
            found[start:end],
            **{name: values[start:end] for name, values in included.items()},
        )
        for start, end in pairwise([0, *hits.counts.cumsum().tolist()])
    ]


def query_codes(view: View, Q: Any, codes: Any, threads: int) -> tuple[np.ndarray, bool]:
    """The queries as 2-D codes of the current length, and whether there was a single one."""
    header = view.header
    if codes is not None:
        if Q is not None and not header.keep_vectors:
            raise ValueError("pass either query vectors or codes=, not both")
        codes, single = parse_codes(codes, header.n_bits, header.original_bits)
        return current_codes(codes, header), single
    if Q is None:
        raise ValueError("pass query vectors, or ready-made codes as codes=")
    codes = require_model(view.once(read_model)).encode(Q, threads=threads)
    return (codes[None], True) if codes.ndim == 1 else (codes, False)


def parse_include(include: Any) -> tuple[str, ...]:
    names = (include,) if isinstance(include, str) else () if include is None else tuple(include)
    for name in names:
        if name not in _INCLUDES:
            raise ValueError(f"cannot include {brief(name)}; choose from {', '.join(_INCLUDES)}")
    return names


def _allowed(view: View, where: Any, ids: Any) -> tuple[np.ndarray | None, int]:
    """A bitmap of the rows that may be returned, or None for all live ones, and their number."""
    if where is None and ids is None:
        return None, view.header.n_live
    allowed = selected_rows(view, where, ids)
    return allowed, count_rows(allowed)


def _as_batch(result: SearchResult, n_queries: int, width: int) -> SearchResult:
    for name in ("distances", "ids", "scores", "labels", "codes", "vectors"):
        if (array := getattr(result, name)) is not None:
            setattr(result, name, array.reshape(n_queries, width, *array.shape[1:]))
    if (dicts := result.metadata) is not None:
        result.metadata = [dicts[query * width : (query + 1) * width] for query in range(n_queries)]
    return result


def _labels(view: View, rows: np.ndarray) -> np.ndarray:
    labels = read_labels(view, rows)
    return np.full(len(rows), None) if labels is None else labels.to_array()


def _vectors(view: View, rows: np.ndarray) -> np.ndarray:
    if not view.header.keep_vectors:
        raise ValueError("cannot include vectors: the index was made without keep_vectors")
    return read_vectors(view, rows)


_INCLUDES: dict[str, Any] = {
    "labels": _labels,
    "metadata": lambda view, rows: as_dicts(read_metadata(view, rows), len(rows)),
    "codes": read_codes,
    "vectors": _vectors,
}

"""Search one commit by its kept vectors."""

from typing import Any

import numpy as np

from hashdb.data.metrics import VECTOR_METRICS
from hashdb.data.records import VECTOR_TYPES
from hashdb.data.vectors import parse_vectors
from hashdb.errors import argument
from hashdb.operations.stored_model import read_model
from hashdb.search.neighbours import searcher
from hashdb.search.neighbours.costs import measure
from hashdb.search.neighbours.state import PLAN, SHELF, filled
from hashdb.store.flags import live_bitmap
from hashdb.store.header import VECTORS
from hashdb.store.snapshot import View
from hashdb.store.vectors import block_rows, vector_addresses, vector_bytes


def query_vectors(view: View, Q: Any) -> tuple[np.ndarray, bool]:
    """The queries as 2-D float32, and whether there was a single one."""
    if Q is None:
        raise ValueError(f"pass query vectors, or a stored row's id as {argument('like')}")
    vectors, single = parse_vectors(Q, view.header.n_features or None)
    if (model := view.once(read_model)) is not None:
        model.parse(vectors)
    return vectors.read(0, len(vectors)), single


def nearest_vectors(
    view: View,
    queries: np.ndarray,
    k: int,
    metric: str,
    recall: float,
    allowed: np.ndarray | None,
    n_allowed: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, distances and scores of each query's nearest rows, up to k of them."""
    header, k = view.header, min(k, n_allowed)
    if not k:
        return np.empty((len(queries), 0), np.int64), *np.empty((2, len(queries), 0), np.float32)
    if allowed is None:
        allowed = view.once(live_bitmap)
    table = view.table(VECTORS, np.empty(0, np.int64))
    size = vector_bytes(header)
    shelf = filled(
        SHELF, table=table.addresses.ctypes.data, item_bytes=size, block_items=block_rows(size)
    )
    plan = filled(
        PLAN,
        metric=VECTOR_METRICS.index(metric),
        vector_type=VECTOR_TYPES.index(header.vector_type),
        n_features=header.n_features,
        n_rows=header.n_rows,
        vectors=shelf.ctypes.data,
    )
    rows, shown = searcher.search(
        plan.ctypes.data,
        n_allowed * header.n_features,
        allowed.ctypes.data,
        queries,
        k,
        threads,
        lambda blocks: view.table(VECTORS, blocks),
    )
    return rows, *shown


def compare_rows(view: View, queries: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    """The distances and the scores of `rows[i]` for query i."""
    shown = np.empty((2, *rows.shape), np.float32)
    records = vector_addresses(view, rows.ravel()).reshape(rows.shape)
    vector_type = VECTOR_TYPES.index(view.header.vector_type)
    measure(VECTOR_METRICS.index(metric), vector_type, records, queries.copy(), *shown)
    return shown

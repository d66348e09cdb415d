"""Search one commit by its kept vectors, with its cells where it has some."""

from functools import partial
from typing import Any

import numpy as np

from hashdb.data.metrics import DEFAULT_RECALL, VECTOR_METRICS
from hashdb.data.records import VECTOR_TYPES, block_items
from hashdb.data.vectors import parse_vectors
from hashdb.errors import argument
from hashdb.kernels.planes import parts
from hashdb.operations.stored_model import read_model
from hashdb.search.neighbours.building import Shape, unpack
from hashdb.search.neighbours.calibration import measured_recall, setting_for
from hashdb.search.neighbours.costs import measure
from hashdb.search.neighbours.layout import cell_bytes
from hashdb.search.neighbours.searcher import Cells, Lineup, Searcher
from hashdb.store.blocks import corrupt
from hashdb.store.cells import GONE, Part, list_parts, read_part_rows
from hashdb.store.flags import live_bitmap
from hashdb.store.header import CELLS, VECTORS, Header
from hashdb.store.snapshot import View
from hashdb.store.vectors import vector_addresses, vector_bytes

EXACT_ROWS = 8192  # an index with no more live rows than this is searched exactly
_MOST_SEARCHERS = 64
# Once searches have needed this share of a series, the rest is verified too, unless it is large.
_EAGER_SHARE, _EAGER_BYTES = 1 / 16, 1 << 30


_NO_PARTS = Lineup([])


class _Ready:
    """The ready parts of a commit, loaded, and their lineups. Later commits may share it."""

    def __init__(self, view: View, key: Any, older: _Ready | None) -> None:
        self.key = key
        self.lineups: dict[float, Lineup] = {}
        known = older.cells if older else {}
        self.cells: dict[Any, Cells] = {
            one: known.get(one) or load_cells(view, one[0]) for one in key
        }
        self.stop = max((part.stop for part, _ in key), default=0)

    def lineup(self, recall: float) -> Lineup:
        if (lineup := self.lineups.get(recall)) is None:
            if len(self.lineups) >= _MOST_SEARCHERS:
                self.lineups.clear()
            chosen = [(one, setting_for(one.head["ladder"], recall)) for one in self.cells.values()]
            lineup = self.lineups[recall] = Lineup(chosen)
        return lineup


def search_vectors(
    view: View,
    Q: Any,
    k: int,
    metric: str,
    recall: float,
    allowed: np.ndarray | None,
    n_allowed: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Like `nearest_vectors` for queries as the user gave them. Also says whether it was one."""
    is_plain = type(Q) is np.ndarray and Q.dtype == np.float32 and n_allowed
    if is_plain and Q.shape[-1:] == (Q.size,) == (view.header.n_features,) and Q.ndim < 3:
        searcher, live = _searcher(view, metric, recall)
        bitmap = live if allowed is None else allowed.ctypes.data
        if found := searcher.one(Q.reshape(1, -1).copy(), min(k, n_allowed), bitmap):
            return *found, Q.ndim == 1
    if Q is None:
        raise ValueError(f"pass query vectors, or a stored row's id as {argument('like')}")
    vectors, single = parse_vectors(Q, view.header.n_features or None)
    if vectors.columns and (model := view.once(read_model)) is not None:
        model.parse(vectors)
    queries = vectors.read(0, len(vectors))
    return *nearest_vectors(view, queries, k, metric, recall, allowed, n_allowed, threads), single


def nearest_vectors(
    view: View,
    queries: np.ndarray,
    k: int,
    metric: str,
    recall: float,
    allowed: np.ndarray | None,
    n_allowed: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each finite float32 query's nearest rows, up to k; and their distances and scores, stacked.

    `allowed` is a bitmap of `n_allowed` live rows, or None for all of them.
    """
    if not n_allowed:
        return np.empty((len(queries), 0), np.int64), np.empty((2, len(queries), 0), np.float32)
    searcher, live = _searcher(view, metric, recall)
    bitmap, filtered = (live, 0) if allowed is None else (allowed.ctypes.data, n_allowed)
    verify = partial(verify_blocks, view)
    return searcher.many(queries, min(k, n_allowed), bitmap, filtered, threads, verify)


def compare_rows(view: View, queries: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    """The distances and the scores of `rows[i]` for query i, stacked."""
    shown = np.empty((2, *rows.shape), np.float32)
    records = vector_addresses(view, rows.ravel()).reshape(rows.shape)
    vector_type = VECTOR_TYPES.index(view.header.vector_type)
    measure(VECTOR_METRICS.index(metric), vector_type, records, queries.copy(), *shown)
    return shown


def describe_cells(view: View) -> dict[str, Any]:
    """For `stats`: the rows in cells, the parts, and their measured recall at the default."""
    ready = [part for part in list_parts(view.header) if part.ready]
    recall = None
    if ready and view.header.n_live > EXACT_ROWS:
        recalls = [
            measured_recall(read_head(view, part)["ladder"], DEFAULT_RECALL) for part in ready
        ]
        recall = float(np.average(recalls, weights=[part.n_slots for part in ready]))
    return {"rows": sum(part.n_slots for part in ready), "parts": len(ready), "recall": recall}


def part_shape(header: Header, part: Part) -> Shape:
    """What decides the sizes of a part's blocks."""
    return Shape(part.n_slots, header.n_features, header.vector_type)


def read_head(view: View, part: Part) -> dict[str, np.ndarray]:
    """The arrays in a part's last block, which must agree with the size of its series."""
    series, shape = view.header.series.get(part.series), part_shape(view.header, part)
    if series is None:
        raise corrupt(f"{part.series} is missing")
    data = view.block(part.series, series.n_blocks - 1) or b""
    head = unpack(data)
    n_cells, size = len(head["centres"]), cell_bytes(head["centres"].shape[1])
    n_blocks = shape.sketch_blocks + parts(n_cells, block_items(size)) + 1
    n_bytes = shape.n_slots * shape.sketch_bytes + n_cells * size + len(data)
    if (series.n_blocks, series.n_bytes, len(head["mean"])) != (
        n_blocks,
        n_bytes,
        shape.n_features,
    ):
        raise corrupt(f"{part.series} does not fit the header")
    return head


def load_cells(view: View, part: Part) -> Cells:
    """A part whose blocks are all stored, ready for the kernel."""
    head, rows = read_head(view, part), None
    if part.rows_series in view.header.series or part.n_slots != part.stop - part.start:
        stored = read_part_rows(view, part)
        rows = np.where(stored == GONE, -1, stored.astype(np.int64) - part.start).astype(np.int32)
    blocks = _table(view, part.series)
    return Cells(head, part_shape(view.header, part), *blocks, range(part.start, part.stop), rows)


def new_searcher(view: View, metric: str, lineup: Lineup, flat: range) -> Searcher:
    """A searcher of this commit's vectors. It is valid only as long as the commit's addresses."""
    header = view.header
    blocks, number = _table(view, VECTORS)
    if len(blocks) <= parts(header.n_rows, block_items(vector_bytes(header))):
        raise corrupt("a block of vectors is missing")
    return Searcher(metric, header.vector_type, header.n_features, blocks, number, lineup, flat)


def verify_blocks(view: View, number: int, blocks: np.ndarray) -> np.ndarray:
    """Verify the blocks of a series that a search has asked for, and give its table."""
    name, series = next(item for item in view.header.series.items() if item[1].number == number)
    table = view.table(name, blocks)
    is_used = np.count_nonzero(table.addresses) >= _EAGER_SHARE * series.n_blocks
    return (view.table(name) if is_used and series.n_bytes <= _EAGER_BYTES else table).addresses


def _table(view: View, name: str) -> tuple[np.ndarray, int]:
    """The addresses of a series' blocks, as far as they are known, and its number."""
    return view.addresses(name), view.header.series[name].number


def _searchers(_: View) -> dict[tuple[str, float], tuple[Searcher, int]]:
    return {}


def _searcher(view: View, metric: str, recall: float) -> tuple[Searcher, int]:
    """The commit's searcher, and the address of its bitmap of live rows, or 0 if all are."""
    searchers = view.once(_searchers)
    if (found := searchers.get((metric, recall))) is None:
        header = view.header
        if metric == header.metric and header.cells:
            ready = _ready_parts(view)
            lineup, first_flat = (
                ready.lineup(recall if header.n_live > EXACT_ROWS else 1),
                ready.stop,
            )
        else:
            lineup, first_flat = _NO_PARTS, 0
        if header.n_rows - first_flat <= EXACT_ROWS:  # or the first search would have to run twice
            view.table(VECTORS, slice(first_flat // block_items(vector_bytes(header)), None))
        searcher = new_searcher(view, metric, lineup, range(first_flat, header.n_rows))
        found = searcher, view.once(live_bitmap).ctypes.data if header.n_deleted else 0
        if len(searchers) < _MOST_SEARCHERS:
            searchers[metric, recall] = found
    return found


def _ready_parts(view: View) -> _Ready:
    header, lasting = view.header, view.snapshot.lasting
    key = [
        (part, header.series.get(part.rows_series, (None,))[0])
        for part in list_parts(header)
        if part.ready
    ]
    ready = lasting.get(CELLS)
    if ready is None or ready.key != key:
        ready = lasting[CELLS] = _Ready(view, key, ready)
    return ready

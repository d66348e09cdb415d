"""Run the kernel: spread queries over threads, and fetch the blocks that they turn out to need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hashdb.data.metrics import VECTOR_METRICS
from hashdb.data.records import VECTOR_TYPES, block_items, record_bytes
from hashdb.kernels.planes import parts
from hashdb.kernels.threads import map_threads
from hashdb.search.neighbours.building import Shape
from hashdb.search.neighbours.kernel import NOT_FINITE, STALLED, nearest
from hashdb.search.neighbours.layout import cell_bytes
from hashdb.search.neighbours.principal import Arrays, Space
from hashdb.search.neighbours.products import Matrix, aligned
from hashdb.search.neighbours.state import PART, PLAN, SHELF, filled

_SERIES_SHIFT = 32  # a block's key is its series' number, shifted by this, plus its own
_FIRST_MISSING = 256
_TASK_WORK = 2e8  # in about nanoseconds, so that Ctrl-C is served soon
_THREAD_WORK = 2e5  # that repays waking a thread
_TASK_BYTES = 24 << 20
_MOST_QUERIES = 2048

type Verify = Callable[[int, np.ndarray], np.ndarray]
"""Verifies some blocks of the series with a number, and gives the table of its addresses."""


def row_work(n_features: int) -> int:
    """About the nanoseconds that it takes to fetch and compare one row."""
    return 10 + n_features // 16


class Setting(NamedTuple):
    """How closely to search a part, and about the nanoseconds that a query then takes.

    `rounds` explains `reach` and `patience`, and `visit` the `margin`.
    """

    reach: float
    margin: float
    patience: float
    work: float


class Cells:
    """A part, ready for the kernel.

    `blocks` is the table of its series' addresses, and `series` that series' number. `rows` has
    each slot's row counted from `start`, or -1; it is None if slots and rows run in step.
    """

    def __init__(
        self,
        head: Arrays,
        shape: Shape,
        blocks: np.ndarray,
        series: int,
        span: range,
        rows: np.ndarray | None,
    ) -> None:
        self.head, self.n_cells, self.n_slots = head, len(head["centres"]), shape.n_slots
        space, centres = Space(head), Matrix(head["centres"], head["centre_scales"])
        lengths = aligned(np.square(centres.rows()).sum(axis=1))
        lows, highs = map(aligned, head["radii"])
        sketches = _shelf(blocks, series, 0, shape.sketch_bytes)
        cells = _shelf(blocks, series, shape.sketch_blocks, cell_bytes(space.n_planes))
        arrays = {"lengths": lengths, "lows": lows, "highs": highs, "cells": cells}
        if shape.sketch_bytes:
            arrays["sketches"] = sketches
        if rows is not None:
            slots = np.full(len(span) + 1, -1, np.int32)
            slots[rows] = np.arange(len(rows))
            arrays |= {"rows": rows, "slots": slots}
        self.tables = {series: blocks}
        self._referenced = space, centres, arrays  # the record has only addresses
        self._record = filled(
            PART,
            start=span.start,
            stop=span.stop,
            space=space.address,
            centres=centres.address,
            n_cells=self.n_cells,
            n_slots=shape.n_slots,
            radius=float(np.median(head["radii"].mean(axis=0))),
            **{name: array.ctypes.data for name, array in arrays.items()},
        )

    def record(self, setting: Setting | None) -> np.ndarray:
        """The part with a setting, or with None for an exact search."""
        record = self._record.copy()
        if setting is None:
            record["exact"] = True
        else:
            record["reach"], record["margin"], record["patience"], _ = setting
        return record


class Lineup:
    """Parts in the order of their search, the largest first, each with its setting."""

    def __init__(self, chosen: list[tuple[Cells, Setting | None]]) -> None:
        self.chosen = sorted(chosen, key=lambda pair: -pair[0].n_slots)
        self._records = np.concatenate(
            [np.empty(0, PART)] + [cells.record(how) for cells, how in self.chosen]
        )
        self.address: int | None = self._records.ctypes.data if chosen else None
        self.most_cells = max((cells.n_cells for cells, _ in chosen), default=0)
        self.work = sum(how.work for _, how in chosen if how)
        self.exact_slots = sum(cells.n_slots for cells, how in chosen if not how)


class Searcher:
    """Searches the parts of a lineup, and then the kept vectors of the `flat` rows.

    `vectors` is the table of the addresses of the vectors' blocks, and `series` their number.
    """

    def __init__(
        self,
        metric: str,
        vector_type: str,
        n_features: int,
        vectors: np.ndarray,
        series: int,
        lineup: Lineup,
        flat: range,
    ) -> None:
        shelf = _shelf(vectors, series, 0, record_bytes(vector_type, n_features))
        plan = filled(
            PLAN,
            metric=VECTOR_METRICS.index(metric),
            vector_type=VECTOR_TYPES.index(vector_type),
            n_features=n_features,
            first_flat=flat.start,
            n_rows=flat.stop,
            vectors=shelf.ctypes.data,
            n_parts=len(lineup.chosen),
            most_cells=lineup.most_cells,
        )
        self._referenced, self._lineup = (shelf, plan), lineup
        self._tables = {series: vectors}
        for cells, _ in lineup.chosen:
            self._tables |= cells.tables
        self._plan: int = plan.ctypes.data
        self._row_work = row_work(n_features)
        self._work = lineup.work + (lineup.exact_slots + len(flat)) * self._row_work
        self._query_bytes = 16_000 + 8 * n_features

    def one(self, query: np.ndarray, k: int, allowed: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Like `many` for a single query that is not checked, or None if that must take over."""
        rows, shown = np.empty((1, k), np.int64), np.empty((2, 1, k), np.float32)
        missing = np.empty(1, np.int64)
        if nearest(self._plan, self._lineup.address, allowed, query, rows, shown, missing, 0):
            return None
        return rows, shown

    def many(
        self,
        queries: np.ndarray,
        k: int,
        allowed: int,
        filtered_rows: int,
        threads: int,
        verify: Verify,
        trials: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows nearest to finite float32 queries, and their distances and scores as one array.

        `allowed` is the address of a bitmap of at least k rows, or 0 for all. `filtered_rows` is
        their number if a filter chose them, else 0. `trials` is for `kernel.nearest`.
        """
        rows, shown = (
            np.empty((len(queries), k), np.int64),
            np.empty((2, len(queries), k), np.float32),
        )
        waiting, room = np.arange(len(queries)), _FIRST_MISSING

        def run(some: np.ndarray) -> np.ndarray:
            found, seen = (
                np.empty((len(some), k), np.int64),
                np.empty((2, len(some), k), np.float32),
            )
            missing, trial = np.empty(room, np.int64), None if trials is None else trials[some]
            arguments = (
                queries[some],
                found,
                seen,
                missing,
                0 if trial is None else trial.ctypes.data,
            )
            count = nearest(self._plan, self._lineup.address, allowed, *arguments)
            assert count != NOT_FINITE
            rows[some], shown[:, some] = found, seen
            if trials is not None:
                trials[some] = trial
            return missing[:count]

        while len(waiting):
            size, helping = self._task_size(len(waiting), k, filtered_rows, threads)
            tasks = np.split(waiting, range(size, len(waiting), size))
            keys = np.concatenate(map_threads(run, tasks, helping))
            if not len(keys):
                break
            self._fetch(keys, verify)
            waiting, room = waiting[rows[waiting, 0] == STALLED], min(8 * room, 1 << 20)
        return rows, shown

    def _fetch(self, keys: np.ndarray, verify: Verify) -> None:
        numbers, blocks = np.divmod(keys, 1 << _SERIES_SHIFT)
        for number in set(numbers.tolist()):
            known, addresses = self._tables[number], verify(number, blocks[numbers == number])
            if known is not addresses:  # it is the table of an earlier commit, or another thread's
                np.maximum(known, addresses, out=known)

    def _task_size(
        self, n_queries: int, k: int, filtered_rows: int, threads: int
    ) -> tuple[int, int]:
        """How many queries make a task, and how many threads are worth using."""
        work = max(self._work * max(k // 20, 1) ** 0.5, filtered_rows * self._row_work / 4, 1)
        threads = max(min(threads, int(n_queries * work / _THREAD_WORK)), 1)
        query_bytes = max(self._query_bytes + 100 * k, 4096 + 5 * self._lineup.most_cells)
        size = max(min(int(_TASK_WORK / work), _TASK_BYTES // query_bytes, _MOST_QUERIES), 1)
        return parts(n_queries, parts(parts(n_queries, size), threads) * threads), threads


def _shelf(blocks: np.ndarray, series: int, first: int, item_bytes: int) -> np.ndarray:
    return filled(
        SHELF,
        table=blocks.ctypes.data + 8 * first,
        item_bytes=item_bytes,
        block_items=block_items(item_bytes),
        key=(series << _SERIES_SHIFT) + first,
    )

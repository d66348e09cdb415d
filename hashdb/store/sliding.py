"""Reclaim deleted rows by sliding the live ones down over them, a bounded step at a time.

A *sweep* passes over all rows in order, so they keep their order. Between the rows that it has
placed and those that it has yet to read lies a gap, whose rows count as deleted. So readers need
not know of it, and every step is a commit like any other. The gap grows with each deleted row that
the sweep passes, and is cut off once it has reached the end.

Moved rows enter a second id lookup, which replaces the first when the sweep ends.
"""

from typing import NamedTuple

import numpy as np

from hashdb.data.records import block_items
from hashdb.store import cells
from hashdb.store.codes import append_codes, cut_codes
from hashdb.store.fields import cut_fields, write_field
from hashdb.store.flags import bitmap_rows, cut_flags, live_bitmap, put_flags
from hashdb.store.header import DELETED, MOVED, RUNS, TRAINED, VECTORS, Sweep
from hashdb.store.ids import add_run, count_ids, cut_ids, put_ids, read_ids
from hashdb.store.rows import fields_of, read_rows, row_bytes
from hashdb.store.snapshot import View
from hashdb.store.spans import appended
from hashdb.store.vectors import vector_bytes
from hashdb.store.writer import Writer

_SKIP = 16  # a step passes or cuts off so many deleted rows for each row that it may move


class Step(NamedTuple):
    """How many rows a step passed, and which row numbers now stand for other rows or for none."""

    passed: int
    changed: range


def sweep_step(writer: Writer, size: int) -> Step:
    """Begin or continue a sweep, moving at most `size` rows. The tail must be folded.

    It reads what is committed, so commit after each step.
    """
    header = writer.header
    if header.sweep is None:
        header.sweep, header.counted = Sweep(0, 0, header.counted, ()), 0
    if header.sweep.read < header.n_rows:
        step = _slide(writer, header.sweep, size)
    else:
        step = _cut(writer, header.sweep, max(header.sweep.write, header.n_rows - _SKIP * size))
    if header.sweep.write == header.n_rows:
        _finish(writer, header.sweep)
    return step


def _slide(writer: Writer, sweep: Sweep, size: int) -> Step:
    header, (write, read, _, runs) = writer.header, sweep
    kept, stop = writer.reread(_next_rows, sweep, size)
    end = write + len(kept)
    if end == stop:  # no row has been deleted so far
        ids, changed = writer.reread(read_ids, kept), range(0)
    else:
        ids, changed = _move(writer, kept, write), range(write, end)
        put_flags(writer, DELETED, max(read, end), np.ones(stop - max(read, end), bool))
        cells.renumber(writer, read, stop, kept, write)
    if len(kept) and not count_ids(header, write, ids):
        runs = add_run(writer, runs, put_ids(writer, write, ids), MOVED)
    header.sweep = sweep._replace(write=end, read=stop, runs=runs)
    return Step(stop - read, changed)


def _next_rows(view: View, sweep: Sweep, size: int) -> tuple[np.ndarray, int]:
    """The live rows of the next step, and the row before which it stops."""
    stop = min(sweep.read + _SKIP * size, view.header.n_rows)
    first_word = sweep.read // 64
    rows = bitmap_rows(view.once(live_bitmap), first_word, stop // 64 - first_word + 1)
    rows = rows[(rows >= sweep.read) & (rows < stop)]
    if sweep.write == sweep.read:  # leave the rows before the first deleted one where they are
        in_place = np.count_nonzero(rows == np.arange(sweep.read, sweep.read + len(rows)))
        if in_place >= size:
            return rows[:in_place], sweep.read + int(in_place)
    return rows[:size], int(rows[size]) if len(rows) > size else stop


def _move(writer: Writer, kept: np.ndarray, start: int) -> np.ndarray:
    """Copy all but the ids of the rows `kept` to the rows from `start` on, and return the ids."""
    chunk, rows = writer.reread(read_rows, kept, True), np.arange(start, start + len(kept))
    append_codes(writer, start, chunk.codes)
    if chunk.vectors is not None:
        _put_records(writer, start, chunk.vectors)
    for field, values in fields_of(writer.header, chunk, replace=True).items():
        write_field(writer, field, rows, values, new=False)
    put_flags(writer, TRAINED, start, chunk.trained)
    put_flags(writer, DELETED, start, np.zeros(len(kept), bool))
    return chunk.ids


def _put_records(writer: Writer, start: int, records: np.ndarray) -> None:
    size = records.shape[1]
    for block, before, share in appended(start, len(records), block_items(size)):
        new = records[share]
        if len(new) < block_items(size):
            old, at = writer.get(VECTORS, block) or b"", before * size
            writer.put(VECTORS, block, old[:at] + new.tobytes() + old[at + new.size :])
        else:
            writer.put(VECTORS, block, new)


def _cut(writer: Writer, sweep: Sweep, n_rows: int) -> Step:
    """Cut off the part of the gap that lies from `n_rows` on."""
    header, cut = writer.header, range(n_rows, writer.header.n_rows)
    cells.renumber(writer, cut.stop, cut.stop, np.empty(0, np.int64), sweep.write)
    cut_codes(writer, n_rows)
    cut_ids(writer, n_rows)
    cut_fields(writer, n_rows)
    for name in (DELETED, TRAINED):
        cut_flags(writer, name, n_rows)
    block, kept = divmod(n_rows, block_items(vector_bytes(header)))
    writer.truncate(VECTORS, block + (kept > 0))
    if records := writer.get(VECTORS, block):
        writer.put(VECTORS, block, records[: kept * vector_bytes(header)])
    header.n_rows, header.n_deleted = n_rows, header.n_deleted - len(cut)
    header.sweep = sweep._replace(read=n_rows, counted=min(sweep.counted, n_rows))
    return Step(0, cut)


def _finish(writer: Writer, sweep: Sweep) -> None:
    header = writer.header
    for run in range(len(header.runs)):
        writer.drop(f"{RUNS}{run}")
    for run in range(len(sweep.runs)):
        header.series[f"{RUNS}{run}"] = header.series.pop(f"{MOVED}{run}")
    header.runs, header.sweep = sweep.runs, None
    header.lean_bytes = row_bytes(header) // (header.n_rows or 1)

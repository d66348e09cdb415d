"""Keep an index's cells up to date: which parts to build, and when.

Parts are derived from the rows, so each piece of this work is a commit of its own, and readers
switch to a new part only when it is whole. A write does work in proportion to its own size. What
does not fit waits, as a draft, for the next.
"""

import time
from contextlib import suppress

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.metrics import HAMMING
from hashdb.errors import StorageError
from hashdb.operations import neighbours
from hashdb.operations.drafts import advance
from hashdb.operations.get import count_rows
from hashdb.search.neighbours.layout import MAX_SLOTS
from hashdb.store.cells import Part, list_parts, live_rows, put_rows, set_parts
from hashdb.store.flags import live_bitmap
from hashdb.store.header import Header
from hashdb.store.writer import Writer

PART_ROWS = MAX_SLOTS
SECONDS = 0.3  # that any write may spend here
_ROW_SECONDS = 6e-7  # and more for each value of the vectors that it wrote
TAIL_VALUES = 1 << 19  # the newest rows are scanned flat until they hold this many values
TAIL_ROWS = 512, 4096
_RATIO, _THOROUGH_RATIO = 2, 8  # a part is built again to take in one newer row for this many
_OWN_SHARE = 2  # a write finishes a draft of up to this many times its own rows
_LOOK_EVERY = 64  # commits, or deleted rows, after which to look for parts that have emptied


def update_cells(
    writer: Writer, threads: int, thorough: bool, progress: Progress | None, written: int
) -> bool:
    """Build or go on building what is due, and say whether there was anything.

    Call it after the commit of a write that added or deleted `written` rows. That write is safe, so
    a full disk is no error here: searches are slower, and a later write tries again.
    """
    header = writer.header
    if header.metric == HAMMING or not (thorough or _may_be_due(header, written)):
        return False
    seconds = SECONDS + _ROW_SECONDS * written * max(header.n_features, 256)
    deadline, worked = None, False
    with suppress(StorageError):
        while draft := _next_draft(writer, thorough):
            if thorough or draft.n_slots <= _OWN_SHARE * written:
                advance(writer, draft, np.inf, threads, progress)
            else:  # the clock starts only here, or a stream of batches could starve the merges
                deadline = deadline or time.monotonic() + seconds
                advance(writer, draft, deadline, threads, progress)
            worked = True
            if deadline and time.monotonic() > deadline:
                break
    return worked


def _tail_rows(header: Header) -> int:
    return min(max(TAIL_VALUES // max(header.n_features, 1), TAIL_ROWS[0]), TAIL_ROWS[1])


def _may_be_due(header: Header, written: int) -> bool:
    """A quick look, since it follows every write."""
    if not header.cells:
        return header.n_live > neighbours.EXACT_ROWS
    parts = list_parts(header)
    return (
        header.n_rows - max(part.stop for part in parts) >= _tail_rows(header)
        or any(not part.ready or 2 * (part.stop - part.start) < part.n_slots for part in parts)
        or (header.n_deleted > 0 and (written >= _LOOK_EVERY or header.commit % _LOOK_EVERY == 0))
    )


def _next_draft(writer: Writer, thorough: bool) -> Part | None:
    """The smallest draft, after beginning one if it is due."""
    header, parts = writer.header, list_parts(writer.header)
    live = writer.database.read(lambda view: view.once(live_bitmap))
    drafts = [part for part in parts if not part.ready]
    if not parts and header.n_live <= neighbours.EXACT_ROWS:
        return None
    if thorough and drafts:
        return drafts[0]
    span = _due_span(header, parts, live, thorough)
    if span is not None:
        rows = live_rows(live, *span, PART_ROWS)
        stop = span[1] if len(rows) < PART_ROWS else int(rows[-1]) + 1
        drafts.append(Part(header.next_series, span[0], stop, len(rows), ready=0))
        header.next_series += 1
        set_parts(writer, [*parts, drafts[-1]])
        put_rows(writer, drafts[-1], rows)
        writer.commit()
    return min(drafts, key=lambda part: part.n_slots, default=None)


def _due_span(
    header: Header, parts: list[Part], live: np.ndarray, thorough: bool
) -> tuple[int, int] | None:
    """The rows of the next part to build.

    Each part stays larger than the newer ones together by a ratio, so that parts are few and a row
    is built into one only a logarithmic number of times. A part that has half emptied is built
    again. Rows that a draft covers are left to it.
    """
    drafts = [part for part in parts if not part.ready]
    covered = max((part.stop for part in parts), default=0)
    settled = max((part.stop for part in drafts), default=0)
    free = [part for part in parts if part.ready and part.start >= settled]
    counts = [_count_live(live, part.start, part.stop) for part in free]
    newer = tail = _count_live(live, covered, header.n_rows)
    if len(drafts) > 1 or (
        drafts and not any(part.ready and part.stop >= settled for part in parts)
    ):
        return None  # a new part must follow a ready one
    ratio, first = _THOROUGH_RATIO if thorough else _RATIO, len(free)
    for position in reversed(range(len(free))):
        if newer + counts[position] > PART_ROWS:
            break
        if counts[position] <= ratio * newer:
            first = position
        newer += counts[position]
    least = _tail_rows(header) // (8 if thorough else 1)
    if tail >= least or (tail and header.n_rows - covered >= 8 * least):
        size = tail + sum(counts[first:])
        is_quick = thorough or size <= 4 * max(tail, least)
        return free[first].start if first < len(free) and is_quick else covered, header.n_rows
    if (
        first < len(free) - 1
        and any(counts[first:])
        and (not drafts or 4 * sum(counts[first:]) < drafts[0].n_slots)
    ):
        return free[first].start, header.n_rows if thorough else covered
    for part, count in zip(free, counts, strict=True):
        if not drafts and 0 < count < part.n_slots * (7 / 8 if thorough else 1 / 2):
            return part.start, part.stop
    return None


def _count_live(live: np.ndarray, start: int, stop: int) -> int:
    def before(row: int) -> int:
        return (int(live[row >> 6]) & (1 << (row & 63)) - 1).bit_count() if row & 63 else 0

    return count_rows(live[start >> 6 : stop >> 6]) - before(start) + before(stop)

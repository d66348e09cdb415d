"""Parts: the derived data by which vectors are searched. Each covers a range of rows.

A part numbers the rows that were live when it was begun as its *slots*, from 0 on. Its blocks
name slots and never change. If slots and rows do not simply run in step, a second series gives
each slot's row, and that alone is rewritten when rows are renumbered.
"""

from typing import NamedTuple

import numpy as np

from hashdb.data.records import BLOCK_BYTES
from hashdb.store.blocks import corrupt
from hashdb.store.flags import bitmap_rows
from hashdb.store.header import CELLS, Header
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer

GONE = 2**32 - 1  # the row of a slot whose row has been reclaimed


class Part(NamedTuple):
    """An entry of `header.cells`.

    The ready parts cover the rows from 0 on, one after another. One that is not ready is a draft,
    which will replace the ready parts in its range.
    """

    number: int
    start: int
    stop: int
    n_slots: int
    ready: int

    @property
    def series(self) -> str:
        """The name of the series that holds its head, its sketches and its cells."""
        return f"{CELLS}{self.number}"

    @property
    def rows_series(self) -> str:
        """The name of the series that gives each slot's row."""
        return f"{CELLS}{self.number}/rows"

    @property
    def draft_series(self) -> str:
        """The name of the series in which a draft's work waits for the next write."""
        return f"{CELLS}{self.number}/draft"


def list_parts(header: Header) -> list[Part]:
    """All parts, drafts too, in the order of their rows."""
    try:
        return [Part(*entry) for entry in header.cells]
    except TypeError:
        raise corrupt("the header's list of cells is malformed") from None


def set_parts(writer: Writer, parts: list[Part]) -> None:
    """Make `parts` the index's, and drop the series of all others."""
    kept = {part.number for part in parts}
    for part in list_parts(writer.header):
        if part.number not in kept:
            for name in (part.series, part.rows_series, part.draft_series):
                writer.drop(name)
    writer.header.cells = tuple(map(tuple, sorted(parts, key=lambda part: part[1:])))


def drop_parts(writer: Writer) -> None:
    """Drop all parts. Searches are exact until new ones are built."""
    set_parts(writer, [])


def live_rows(live: np.ndarray, start: int, stop: int, most: int) -> np.ndarray:
    """The first `most` rows from `start` up to `stop` that are set in a bitmap."""
    pieces, found, step = [np.empty(0, np.int64)], 0, min((stop - start) // 64 + 2, 1 << 14)
    for word in range(start >> 6, (stop + 63) >> 6, step):
        rows = bitmap_rows(live, word, step)
        pieces.append(rows[(rows >= start) & (rows < stop)])
        if (found := found + len(pieces[-1])) >= most:
            break
    return np.concatenate(pieces)[:most]


def put_bytes(writer: Writer, name: str, data: bytes) -> None:
    """Replace a series by `data`, cut into blocks of a size that LMDB finds room for easily."""
    writer.drop(name)
    for block, start in enumerate(range(0, len(data), BLOCK_BYTES)):
        writer.put(name, block, memoryview(data)[start : start + BLOCK_BYTES])


def read_bytes(view: View, name: str) -> bytes:
    """What `put_bytes` stored, verified afresh."""
    series = view.header.series.get(name)
    blocks = range(series.n_blocks if series else 0)
    return b"".join(view.block(name, block) or b"" for block in blocks)


def put_rows(writer: Writer, part: Part, rows: np.ndarray) -> None:
    """Store the row of each slot."""
    in_step = np.array_equal(rows, np.arange(part.start, part.stop))
    put_bytes(writer, part.rows_series, b"" if in_step else rows.astype("<u4").tobytes())


def read_part_rows(view: View, part: Part) -> np.ndarray:
    """The row of each slot, or GONE, as uint32. The rows ascend."""
    return _checked_rows(part, read_bytes(view, part.rows_series))


def renumber(writer: Writer, start: int, stop: int, kept: np.ndarray, new_start: int) -> None:
    """Follow a move of rows. Call it in the write that moves them.

    Of the rows from `start` up to `stop`, the ascending `kept` become the rows from `new_start` on,
    and the others cease to exist. No live row lies between `new_start` and `start`.
    """

    def moved(boundary: int) -> int:
        is_inside = new_start < boundary <= stop
        return new_start + int(kept.searchsorted(boundary)) if is_inside else boundary

    parts = []
    for part in list_parts(writer.header):
        after = part._replace(start=moved(part.start), stop=moved(part.stop))
        if after.start == after.stop:
            continue
        parts.append(after)
        if after != part or (part.start < stop and part.stop > new_start):
            series = writer.header.series.get(part.rows_series)
            blocks = range(series.n_blocks if series else 0)
            data = b"".join(writer.get(part.rows_series, block) or b"" for block in blocks)
            rows = _checked_rows(part, data).copy()
            slots = np.flatnonzero((rows >= new_start) & (rows < stop))
            places = kept.searchsorted(rows[slots])
            stays = np.append(kept, -1)[places] == rows[slots]
            rows[slots] = np.where(stays, new_start + places, GONE)
            put_rows(writer, after, rows)
    set_parts(writer, parts)


def _checked_rows(part: Part, data: bytes) -> np.ndarray:
    rows = np.frombuffer(data, "<u4") if data else np.arange(part.start, part.stop, dtype="<u4")
    inside = (rows >= part.start) & (rows < part.stop)
    if len(rows) != part.n_slots or not (inside | (rows == GONE)).all():
        raise corrupt(f"{part.rows_series} does not fit the header")
    return rows

"""Keep an index's zones up to date. They are a derived copy, so each step is its own commit.

Each series of zones covers a span of whole blocks of rows. Rows in no span are scanned flat.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.codes import as_words
from hashdb.data.metrics import HAMMING
from hashdb.errors import StorageError
from hashdb.kernels.planes import BLOCK_ROWS, parts
from hashdb.search.organise import rows_digest, zone_blocks, zone_columns
from hashdb.search.trial import looks_clustered, try_zones
from hashdb.search.zone_block import block_bytes, head_words, unpack_kind
from hashdb.search.zones import block_table
from hashdb.store.blocks import corrupt
from hashdb.store.codes import read_code_range, read_codes
from hashdb.store.header import ZONES, Header
from hashdb.store.kernels import copy_rows
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer, first_to_merge

MIN_ROWS = 16 * BLOCK_ROWS  # a flat scan of fewer rows takes no longer than the call around it
STEP_ROWS = 8 * BLOCK_ROWS  # unzoned rows gather until there are this many
# The most bits of codes in a series. One large series searches faster than several, but building
# it takes time, and 20 bytes of memory for each row of 64 bits.
_THOROUGH_BITS, _LARGE_WRITE_BITS, _SMALL_WRITE_BITS = 1 << 30, 1 << 28, 1 << 25
_TRIAL_BITS = 1 << 26
_ROWS_PER_WRITTEN = 4  # after a large write, zone up to this many rows for each that it added
_REBUILD_SHARE = 8  # a series is built again to take in at least one new row for this many
_STALE_SHARE = 4  # a series is dropped when less than one of its rows in this many still holds
_SAMPLE_ROWS = 2048


class Span(NamedTuple):
    """An entry of `Header.zones`: a series, and the rows for which it holds."""

    number: int
    first: int
    stop: int
    made_for: int  # how many rows the series has; more than the span once some have moved

    @property
    def name(self) -> str:
        return f"{ZONES}{self.number}"

    @property
    def n_rows(self) -> int:
        return self.stop - self.first


def spans(header: Header) -> list[Span]:
    """The spans of rows that have zones, in order."""
    return [Span(*entry) for entry in header.zones]


def gaps(header: Header, end: int) -> list[range]:
    """The ranges of rows before `end` that have no zones."""
    firsts = [*(min(first, end) for _, first, _, _ in header.zones), end]
    stops = [0, *(stop for _, _, stop, _ in header.zones)]
    return [gap for gap in map(range, stops, firsts, strict=True) if gap]


def update_zones(
    writer: Writer, thorough: bool = False, progress: Progress | None = None, written: int = 0
) -> bool:
    """Zone rows once enough have gathered, and return whether there was anything to do.

    Call it after the commit of a write that added `written` rows. The work is bounded by those,
    and later writes catch up with the rest. If `thorough`, all rows are zoned as well as possible.
    A full disk is no error, as the write is safe: its rows stay flat until a later try.
    """
    header, busy = writer.header, False
    if header.metric != HAMMING:  # such an index is seldom searched by its codes
        return False
    allowance = max(_rows_of(_SMALL_WRITE_BITS, header), _ROWS_PER_WRITTEN * written)
    with suppress(StorageError):
        while rows := _next_series(writer.header, thorough, allowance):
            busy = True
            if progress:
                progress("organising", rows.start, header.n_rows)
            if not _zone(writer, rows):
                break
            allowance -= len(rows)
    return busy


def forget_zones(writer: Writer, start: int, stop: int) -> None:
    """Take rows out of the zones, in the commit in which they get other codes or are cut off."""
    if start >= stop:
        return
    start, stop = start // BLOCK_ROWS * BLOCK_ROWS, parts(stop, BLOCK_ROWS) * BLOCK_ROWS
    kept = []
    for span in spans(writer.header):
        if span.first < stop and start < span.stop:
            lower_is_larger = start - span.first >= span.stop - stop
            span = span._replace(stop=start) if lower_is_larger else span._replace(first=stop)
            if span.n_rows * _STALE_SHARE < span.made_for or span.n_rows <= 0 or not span.made_for:
                writer.drop(span.name)
                continue
        kept.append(span)
    writer.header.zones = tuple(kept)


def drop_zones(writer: Writer) -> None:
    """Remove all zones, in the commit in which all codes change."""
    for span in spans(writer.header):
        writer.drop(span.name)
    writer.header.zones, writer.header.zones_tried = (), 0


def zone_table(view: View) -> np.ndarray:
    """The search kernel's table of all blocks of zones."""
    header = view.header
    tables = [view.table(f"{ZONES}{entry[0]}") for entry in header.zones]
    # A series keeps its table of addresses from commit to commit, until it or the map changes.
    source, table = view.snapshot.lasting.get(ZONES, (None, None))
    if source == (header.zones, tables):
        return table
    addresses = np.concatenate([table.addresses[:-1] for table in tables])
    heads = np.empty((len(addresses), head_words(header.n_bits)), np.int64)
    copy_rows(addresses, heads.view(np.uint8))
    sizes = np.concatenate([table.sizes[:-1] for table in tables])
    if (sizes != block_bytes(header.n_bits, heads[:, 1])).any():
        raise corrupt("a block of zones has the wrong size")
    ranges = np.array(header.zones)[:, 1:3].repeat([each.series.n_blocks for each in tables], 0)
    table = block_table(addresses, heads, ranges, header.n_bits)
    view.snapshot.lasting[ZONES] = (header.zones, tables), table
    return table


def verify_zones(view: View, span: Span) -> None:
    """Check that each part of a series has each row of its span once, with that row's code."""
    header, expected = view.header, 0
    for start in range(span.first, span.stop, 8 * BLOCK_ROWS):
        stop = min(start + 8 * BLOCK_ROWS, span.stop)
        halves = as_words(read_code_range(view, start, stop)).view(np.uint32).T
        numbers = np.arange(start, stop, dtype=np.uint32)
        expected += rows_digest([*halves[: parts(header.n_bits, 32)], numbers])
    found: Counter[tuple[int, int]] = Counter()
    for number in range(header.series[span.name].n_blocks):
        block = view.block(span.name, number) or b""
        columns = zone_columns(block, header.n_bits)
        if span.n_rows != span.made_for:
            columns = columns[:, (span.first <= columns[-1]) & (columns[-1] < span.stop)]
        found[unpack_kind(int.from_bytes(block[:8], "little"))[1:]] += rows_digest(columns)
    if any((found[part, len(found)] - expected) % 2**64 for part in range(len(found) or 1)):
        raise corrupt(f"{span.name} differs from the codes")


def _next_series(header: Header, thorough: bool, allowance: int) -> range | None:
    """The rows of the series to build next. Unless `thorough`, they are at most `allowance`."""
    if (end := _settled_rows(header)) < MIN_ROWS:
        return None
    if thorough and (rows := _next_thorough_series(header, end)):
        return rows
    step = min(STEP_ROWS, _rows_of(_SMALL_WRITE_BITS, header))
    most = _rows_of(_LARGE_WRITE_BITS, header)
    if not thorough:
        most = min(most, allowance // BLOCK_ROWS * BLOCK_ROWS)
    for gap in gaps(header, end):
        if len(gap) >= max(step, 2 * header.zones_tried) and most >= step:
            if len(gap) > most and most < _rows_of(_SMALL_WRITE_BITS, header):
                return None  # the next write can make a larger series
            sizes: tuple[int, ...] = ()
            new, start = min(len(gap), most), gap.start
            for span in reversed(spans(header)):  # those that lead up to the gap may merge with it
                if span.stop == start:
                    sizes, start = (span.n_rows, *sizes), span.first
            merged = sum(sizes[first_to_merge(sizes, new, most) :])
            return range(gap.start - merged, gap.start + new)
    return None


def _next_thorough_series(header: Header, end: int) -> range | None:
    """The first of the largest possible series that would gain enough on the present one."""
    sound = {span.first: span.n_rows for span in spans(header) if span.n_rows == span.made_for}
    start = 0
    while start < end:
        rows = range(start, min(start + _rows_of(_THOROUGH_BITS, header), end))
        present = sound.get(start, 0)
        if (len(rows) - present) * _REBUILD_SHARE >= present:
            return rows
        start += present
    return None


def _settled_rows(header: Header) -> int:
    """How many rows, in whole blocks, may get zones. Those ahead of a sweep are about to move."""
    return (header.sweep.write if header.sweep else header.n_rows) // BLOCK_ROWS * BLOCK_ROWS


def _rows_of(bits: int, header: Header) -> int:
    """How many rows, in whole blocks, have that many bits. Short codes count as 64 bits."""
    return bits // max(header.n_bits, 64) // BLOCK_ROWS * BLOCK_ROWS


def _zone(writer: Writer, rows: range) -> bool:
    """Build one series of zones and commit. Returns False if zones do not pay on these codes."""
    header, read = writer.header, writer.reread
    n_bits, n_parts = header.n_bits, 0
    tried = rows[: max(_rows_of(_TRIAL_BITS, header), MIN_ROWS)]
    sample = np.linspace(tried[0], tried[-1], _SAMPLE_ROWS).astype(np.int64)
    if looks_clustered(read(read_codes, sample), n_bits):
        codes = read(read_code_range, tried.start, tried.stop)
        n_parts, trial_blocks = try_zones(codes, rows.start, n_bits, header.n_rows)
    if not n_parts:
        around = (gap for gap in gaps(header, _settled_rows(header)) if rows[-1] in gap)
        header.zones_tried = len(next(around, rows))
        writer.commit()
        return False
    blocks = (
        block
        for part in range(n_parts)
        for block in zone_blocks(
            as_words(read(read_code_range, rows.start, rows.stop)),
            rows.start,
            n_bits,
            part,
            n_parts,
        )
    )
    forget_zones(writer, rows.start, rows.stop)
    taken = {span.number for span in spans(header)}
    span = Span(min(set(range(len(taken) + 1)) - taken), rows.start, rows.stop, len(rows))
    for number, block in enumerate(trial_blocks if tried == rows else blocks):
        writer.put(span.name, number, block)
    header.zones = tuple(sorted([*header.zones, span], key=lambda entry: entry[1]))
    header.zones_tried = 0
    writer.commit()
    return True

"""Keep an index's zones up to date. They are a derived copy, so each step is its own commit."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.codes import as_words
from hashdb.errors import StorageError
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.search.memory import zone_searcher
from hashdb.search.organise import looks_clustered, zone_blocks
from hashdb.search.scan import UNFINISHED
from hashdb.search.zones import block_bytes, head_words
from hashdb.store.blocks import corrupt
from hashdb.store.codes import read_code_range, read_codes
from hashdb.store.header import ZONES, Header
from hashdb.store.kernels import copy_rows
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer, first_to_merge

MIN_ROWS = 16 * BLOCK_ROWS  # a flat scan of fewer rows takes no longer than the call around it
STEP_ROWS = 8 * BLOCK_ROWS
# One large series searches faster than several, but building it takes 20 bytes a row of 64 bits.
_THOROUGH_BITS, _STEP_BITS, _TRIAL_BITS = 1 << 30, 1 << 28, 1 << 26
_REBUILD_SHARE = 8  # a series is built again to take in at least one new row for this many
_SAMPLE_ROWS = 2048
_PROBES, _MOST_GIVEN_UP = 128, 0.1


def update_zones(writer: Writer, thorough: bool = False, progress: Progress | None = None) -> None:
    """Zone the newest rows once enough have gathered; if `thorough`, as well as possible.

    Call it after the commit that added them. That write is safe, so a full disk is no error here:
    the rows stay flat, and a later write tries again.
    """
    with suppress(StorageError):
        while (step := _next_step(writer.header, thorough)) is not None:
            if progress:
                progress("organising", sum(writer.header.zones[: step[0]]), writer.header.n_rows)
            if not _zone(writer, *step):
                break


def drop_zones(writer: Writer, first: int = 0) -> None:
    header = writer.header
    for position in range(first, len(header.zones)):
        writer.drop(f"{ZONES}{position}")
    header.zones, header.zones_tried = header.zones[:first], 0


def zone_table(view: View) -> np.ndarray:
    """A row for each block of zones: its address, then its head."""
    header = view.header
    tables = [view.table(f"{ZONES}{position}") for position in range(len(header.zones))]
    addresses = np.concatenate([table.addresses[:-1] for table in tables])
    heads = np.empty((len(addresses), head_words(header.n_bits)), np.int64)
    copy_rows(addresses, heads.view(np.uint8))
    sizes = np.concatenate([table.sizes[:-1] for table in tables])
    if (sizes != block_bytes(header.n_bits, heads[:, 1])).any():
        raise corrupt("a block of zones has the wrong size")
    return np.column_stack([addresses, heads])


def _next_step(header: Header, thorough: bool) -> tuple[int, int] | None:
    """The series of zones to build next, which replaces all from there on, and its end row."""
    zones, end = header.zones, header.n_rows // BLOCK_ROWS * BLOCK_ROWS
    if (
        end < MIN_ROWS
        or not header.n_bits
        or (header.n_rows < 2 * header.zones_tried and not thorough)
    ):
        return None
    start = 0
    for position, rows in enumerate((*zones, 0) if thorough else ()):
        stop = min(start + _rows_of(_THOROUGH_BITS, header), end)
        gain = stop - start - rows
        if gain > 0 and gain * _REBUILD_SHARE >= rows:
            return position, stop
        start += rows
    most = _rows_of(_STEP_BITS, header)
    new = min(end - sum(zones), most)
    return (first_to_merge(zones, new, most), sum(zones) + new) if new >= STEP_ROWS else None


def _rows_of(bits: int, header: Header) -> int:
    return max(bits // max(header.n_bits, 64) // BLOCK_ROWS * BLOCK_ROWS, MIN_ROWS)


def _zone(writer: Writer, first: int, stop: int) -> bool:
    """Build one series of zones and commit; False if zones do not pay on these codes."""
    header, read = writer.header, writer.database.read
    start, n_bits = sum(header.zones[:first]), header.n_bits

    def blocks_up_to(end: int) -> Iterator[np.ndarray]:
        return zone_blocks(as_words(read(read_code_range, start, end)), start, n_bits)

    trial_stop = min(stop, start + _rows_of(_TRIAL_BITS, header))
    sample = read(read_codes, np.linspace(start, trial_stop - 1, _SAMPLE_ROWS).astype(np.int64))
    trial = list(blocks_up_to(trial_stop)) if looks_clustered(sample, n_bits) else []
    tolerated = _MOST_GIVEN_UP * (stop / trial_stop) ** 0.5  # zones pay more as rows get denser
    pays = bool(trial) and (first > 0 or _given_up(trial, sample, trial_stop, n_bits) < tolerated)
    if pays:
        drop_zones(writer, first)
        for number, block in enumerate(trial if trial_stop == stop else blocks_up_to(stop)):
            writer.put(f"{ZONES}{first}", number, block)
        header.zones += (stop - start,)
    else:
        header.zones_tried = header.n_rows
    writer.commit()
    return pays


def _given_up(blocks: list[np.ndarray], sample: np.ndarray, n_rows: int, n_bits: int) -> float:
    """The share of queries that would fall back to the flat scan."""
    probes = sample[:: len(sample) // _PROBES]
    counts = zone_searcher(blocks, n_rows, n_bits).nearest(probes, 10, n_bits, 1).counts
    return float((counts == UNFINISHED).mean())

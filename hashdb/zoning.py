"""Keep an index's zones up to date. They are a derived copy, so each step is its own commit."""

from contextlib import suppress

import numpy as np

from hashdb.arguments import Progress
from hashdb.errors import StorageError
from hashdb.planes import BLOCK_ROWS
from hashdb.search.memory import zone_searcher
from hashdb.search.organise import looks_clustered, zone_blocks
from hashdb.search.scan import UNFINISHED
from hashdb.search.zones import HEAD, block_bytes
from hashdb.store.arrays import read_code_range, read_codes
from hashdb.store.blocks import corrupt
from hashdb.store.header import ZONES, Header
from hashdb.store.kernels import copy_rows
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer, first_to_merge

MIN_ROWS = 16 * BLOCK_ROWS  # a flat scan of fewer rows takes no longer than the call around it
STEP_ROWS = 8 * BLOCK_ROWS
_MAX_BITS_AT_ONCE = 1 << 28
_SAMPLE_ROWS = 2048
_PROBES = 32


def organise(writer: Writer, thorough: bool = False, progress: Progress | None = None) -> None:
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


def zone_addresses(view: View) -> np.ndarray:
    header = view.header
    tables = [view.table(f"{ZONES}{position}") for position in range(len(header.zones))]
    addresses = np.concatenate([table.addresses[:-1] for table in tables])
    counts = np.empty((len(addresses), 16), np.uint8)
    copy_rows(addresses, counts)
    expected = block_bytes(header.n_bits, counts.view(np.int64)[:, HEAD.names.index("n_tiles")])
    if (np.concatenate([table.sizes[:-1] for table in tables]) != expected).any():
        raise corrupt("a block of zones has the wrong size")
    return addresses


def _next_step(header: Header, thorough: bool) -> tuple[int, int] | None:
    """The series of zones to build next, which replaces all from there on, and its end row."""
    zones, end = header.zones, header.n_rows // BLOCK_ROWS * BLOCK_ROWS
    most = max(_MAX_BITS_AT_ONCE // max(header.n_bits, 64) // BLOCK_ROWS * BLOCK_ROWS, MIN_ROWS)
    if end < MIN_ROWS or (header.n_rows < 2 * header.zones_tried and not thorough):
        return None
    if thorough:
        first = next((i for i, rows in enumerate(zones) if rows < most), len(zones))
        stop = min(first * most + most, end)
        return (first, stop) if sum(zones[: first + 1]) < stop else None
    new = min(end - sum(zones), most)
    return (first_to_merge(zones, new, most), sum(zones) + new) if new >= STEP_ROWS else None


def _zone(writer: Writer, first: int, stop: int) -> bool:
    """Build one series of zones and commit; False if zones do not pay on these codes."""
    header, read = writer.header, writer.database.read
    start, blocks = sum(header.zones[:first]), []
    sample = read(read_codes, np.linspace(start, stop - 1, _SAMPLE_ROWS).astype(np.int64))
    if looks_clustered(sample, header.n_bits):
        codes = read(read_code_range, start, stop)
        blocks = list(zone_blocks(codes, np.arange(start, stop), header.n_bits))
    pays = bool(blocks) and (first > 0 or _beats_flat(blocks, sample, stop, header.n_bits))
    if pays:
        drop_zones(writer, first)
        for number, block in enumerate(blocks):
            writer.put(f"{ZONES}{first}", number, block)
        header.zones += (stop - start,)
    else:
        header.zones_tried = header.n_rows
    writer.commit()
    return pays


def _beats_flat(blocks: list[np.ndarray], sample: np.ndarray, n_rows: int, n_bits: int) -> bool:
    probes = sample[:: len(sample) // _PROBES]
    counts = zone_searcher(blocks, n_rows, n_bits).nearest(probes, 10, n_bits, 1).counts
    return bool((counts == UNFINISHED).mean() < 0.5)

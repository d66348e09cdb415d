"""Verify an index: LMDB's pages, every block's checksum, and that the parts agree."""

import numpy as np

from hashdb.data.arguments import Progress, brief
from hashdb.model.encoder import Encoder
from hashdb.operations.check_cells import verify_cells
from hashdb.operations.get import count_rows
from hashdb.operations.zones import spans, verify_zones
from hashdb.store.blocks import HEADER_KEY, STAGED_KEY, block_key, corrupt, unframe
from hashdb.store.database import Database, Pin
from hashdb.store.flags import live_bitmap
from hashdb.store.header import MODEL, Header, decode_header
from hashdb.store.ids import misplaced_ids
from hashdb.store.pages import verify_pages
from hashdb.store.rows import row_chunks
from hashdb.store.snapshot import View, stored_blocks
from hashdb.store.writer import stray_keys

_BYTES_AT_ONCE = 16 << 20


def verify(database: Database, progress: Progress | None) -> None:
    verify_pages(database)
    with Pin(database) as pin:
        header = pin.read(_verify_header)
        total, done = sum(series.n_bytes for series in header.series.values()), 0
        for name, series in header.series.items():
            found = block = 0
            while block < series.n_blocks:
                size, block = pin.read(_verify_blocks, name, block)
                found += size
                if progress:
                    progress("checking blocks", done + found, total)
            if found != series.n_bytes:
                raise corrupt(f"{name} has {found} bytes instead of {series.n_bytes}")
            done += found
        live = pin.read(live_bitmap)
        if count_rows(live) != header.n_live:
            raise corrupt(f"{count_rows(live)} rows are live, but the header says {header.n_live}")
        for rows in row_chunks(live, 1 << 20):
            pin.read(_verify_ids, rows)
            if progress:
                progress("checking ids", int(rows[-1]) + 1, header.n_rows)
        for span in spans(header):
            pin.read(verify_zones, span)
        verify_cells(pin)


def _verify_header(view: View) -> Header:
    header = decode_header(view.txn.get(HEADER_KEY))
    if view.txn.get(STAGED_KEY) is None and (strays := stray_keys(view)):
        raise corrupt(f"the key {strays[0].hex()} belongs to nothing")
    if MODEL in header.series:
        Encoder.from_bytes(view.block(MODEL, 0) or b"")
    return header


def _verify_blocks(view: View, name: str, first: int) -> tuple[int, int]:
    """Verify some blocks from `first` on. Returns their bytes, and the block to go on from."""
    series, size = view.header.series[name], 0
    for block, value in stored_blocks(view, series, first):
        if size > _BYTES_AT_ONCE:
            return size, block
        size += len(unframe(block_key(series.number, block), value, f"block {block} of {name}"))
    return size, series.n_blocks


def _verify_ids(view: View, rows: np.ndarray) -> None:
    if len(lost := misplaced_ids(view, rows)):
        raise corrupt(f"the id lookup does not lead to id {brief(lost[0])}")

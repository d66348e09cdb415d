"""The part of `check` that compares the cells with the rows."""

import numpy as np

from hashdb.operations.neighbours import part_shape, read_head
from hashdb.search.neighbours.filling import cell_slots
from hashdb.search.neighbours.layout import cell_bytes
from hashdb.store.blocks import corrupt
from hashdb.store.cells import GONE, Part, list_parts, live_rows, read_part_rows
from hashdb.store.database import Pin
from hashdb.store.flags import live_bitmap
from hashdb.store.snapshot import View


def verify_cells(pin: Pin) -> None:
    """The ready parts follow one another, and each has every live row of its range in a cell."""
    header, covered = pin.read(lambda view: view.header), 0
    for part in list_parts(header):
        if part.stop > header.n_rows or (part.ready and part.start != covered):
            raise corrupt(f"{part.series} does not cover the rows that it should")
        pin.read(_verify_rows, part)
        if part.ready:
            pin.read(_verify_slots, part)
            covered = part.stop


def _verify_rows(view: View, part: Part) -> None:
    rows = read_part_rows(view, part)
    rows = rows[rows != GONE].astype(np.int64)
    live = live_rows(view.once(live_bitmap), part.start, part.stop, part.n_slots + 1)
    if (np.diff(rows) <= 0).any() or not np.isin(live, rows, kind="table").all():
        raise corrupt(f"{part.series} leaves out some of its rows")


def _verify_slots(view: View, part: Part) -> None:
    n_planes = read_head(view, part)["centres"].shape[1]
    first, stop = (
        part_shape(view.header, part).sketch_blocks,
        view.header.series[part.series].n_blocks - 1,
    )
    is_filed = np.zeros(part.n_slots, bool)
    for block in range(first, stop):
        cells = np.frombuffer(view.block(part.series, block) or b"", np.uint8)
        for cell in cells.reshape(-1, cell_bytes(n_planes)):
            slots = cell_slots(cell, n_planes)
            if slots.max(initial=0) >= part.n_slots:
                raise corrupt(f"block {block} of {part.series} names a row that it does not have")
            is_filed[slots] = True
    if not is_filed.all():
        raise corrupt(f"{part.series} has a row that is in no cell")

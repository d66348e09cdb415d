"""Decide which rows each cell holds, and write its bytes; `layout` describes those."""

import numpy as np

from hashdb.kernels.planes import TILE_ROWS
from hashdb.search.neighbours.layout import (
    CENTRE_SCALE,
    HEAD_BYTES,
    INSIDE,
    LEVELS,
    MAX_SLOTS,
    N_LANES,
    N_ROWS,
    OUTSIDE,
    SLOT_BITS,
    cell_bytes,
    entries_at,
    planes_at,
)

EMPTY = -1
_SCORE_BITS = 16


def pack_choices(chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A uint32 for each of the rows' choices, which sorts by centre and then by score."""
    levels = np.clip(np.log2(np.maximum(scores, 1)) * 4096, 1, 2**_SCORE_BITS - 1).astype(np.uint32)
    levels[:, 0] = 0
    return chosen.astype(np.uint32) << _SCORE_BITS | levels


def list_members(choices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's slots (padded with EMPTY), its centre, and how many of the slots are its own.

    A centre's own rows come first, and its best outsiders fill the spare places. One with more own
    rows than a cell holds gets several cells, and one with none gets none.
    """
    slots = np.arange(len(choices), dtype=np.uint64)[:, None]
    keys = np.sort((choices.astype(np.uint64) << SLOT_BITS | slots).ravel())
    n_own = np.bincount(choices[:, 0] >> _SCORE_BITS)
    firsts = np.arange(len(n_own) + 1, dtype=np.uint64) << _SCORE_BITS + SLOT_BITS
    starts, n_cells = keys.searchsorted(firsts), -(-n_own // TILE_ROWS)
    centres = np.repeat(np.arange(len(n_own)), n_cells)
    skipped = TILE_ROWS * (np.arange(len(centres)) - (n_cells.cumsum() - n_cells)[centres])
    places = (starts[centres] + skipped)[:, None] + np.arange(TILE_ROWS)
    members = (keys.take(places, mode="clip") & MAX_SLOTS - 1).astype(np.int32)
    members[places >= starts[centres + 1, None]] = EMPTY
    return members, centres, np.minimum(n_own[centres] - skipped, TILE_ROWS)


def write_cell(
    slots: np.ndarray, projected: np.ndarray, outside: np.ndarray, centre: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a cell around an int8 centre, and each slot's distance from that centre."""
    n_planes = len(centre)
    residuals = projected - centre * np.float32(scale)
    inside = np.einsum("ij,ij->i", residuals, residuals)
    distances = np.sqrt(inside + np.square(outside))
    order = np.argsort(distances, kind="stable")
    rising = distances[order]
    cell = np.zeros(cell_bytes(n_planes), np.uint8)
    head = cell[:HEAD_BYTES].view(np.float32)
    head[: N_LANES + 1] = rising.take(np.arange(N_LANES + 1) * 64, mode="clip")
    head[CENTRE_SCALE], head[N_ROWS] = scale, len(slots)
    share = np.median(inside / np.maximum(np.square(distances), 1e-30))
    head[INSIDE], head[OUTSIDE] = np.sqrt(share), np.sqrt(max(1 - share, 0))
    cell[HEAD_BYTES : planes_at(n_planes)] = centre.view(np.uint8)
    signs = np.zeros((n_planes + 1, TILE_ROWS), bool)
    signs[:n_planes, : len(slots)] = (residuals > 0)[order].T
    cell[planes_at(n_planes) : entries_at(n_planes)] = np.packbits(signs, bitorder="little")
    levels = np.rint((rising - rising[0]) / max(rising[-1] - rising[0], 1e-30) * LEVELS)
    entries = cell[entries_at(n_planes) :].view(np.uint32)
    entries[: len(slots)] = levels.astype(np.uint32) << SLOT_BITS | slots[order].astype(np.uint32)
    return cell, distances


def cell_slots(cell: np.ndarray, n_planes: int) -> np.ndarray:
    """The slots in the bytes of a cell."""
    n_rows = int(cell[:HEAD_BYTES].view(np.float32)[N_ROWS])
    return cell[entries_at(n_planes) :].view(np.uint32)[:n_rows] & MAX_SLOTS - 1

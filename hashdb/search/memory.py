"""Searchers over codes that are not stored. Each owns its blocks."""

import numpy as np

from hashdb.kernels.planes import BLOCK_ROWS, TILE_BYTES, scan_tiles
from hashdb.search.query import ROW_MASK
from hashdb.search.searcher import Searcher
from hashdb.search.zone_block import head_words
from hashdb.search.zones import block_table


def flat_searcher(codes: np.ndarray, n_bits: int) -> Searcher:
    """A searcher that scans a copy of packed codes."""
    starts = range(0, len(codes), BLOCK_ROWS)
    blocks = [_aligned(scan_tiles(codes[start : start + BLOCK_ROWS], n_bits)) for start in starts]
    searcher = Searcher(n_bits, len(codes), _addresses(blocks), np.arange(len(blocks)))
    searcher.referenced.append(blocks)
    return searcher


def zone_searcher(blocks: list[np.ndarray], n_rows: int, n_bits: int) -> Searcher:
    """A searcher of the blocks that `zone_blocks` made for `n_rows` rows."""
    heads = np.array([block[: 8 * head_words(n_bits)].view(np.int64) for block in blocks])
    table = block_table(_addresses(blocks), heads, (0, ROW_MASK), n_bits)
    searcher = Searcher(n_bits, n_rows, _addresses([]), np.arange(0), table)
    searcher.referenced.append(blocks)
    return searcher


def _aligned(tiles: np.ndarray) -> np.ndarray:
    """A copy in which no plane straddles two cache lines."""
    room = np.empty(tiles.size + TILE_BYTES, np.uint8)
    copy = room[-room.ctypes.data % TILE_BYTES :][: tiles.size]
    copy[:] = tiles.ravel()
    return copy


def _addresses(blocks: list[np.ndarray]) -> np.ndarray:
    return np.array([block.ctypes.data for block in blocks], np.int64)

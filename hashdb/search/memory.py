"""Searchers over codes that are not stored. Each owns its blocks."""

import numpy as np

from hashdb.kernels.planes import BLOCK_ROWS, scan_tiles
from hashdb.search.searcher import Searcher
from hashdb.search.zones import head_words


def flat_searcher(codes: np.ndarray, n_bits: int) -> Searcher:
    starts = range(0, len(codes), BLOCK_ROWS)
    blocks = [scan_tiles(codes[start : start + BLOCK_ROWS], n_bits) for start in starts]
    searcher = Searcher(n_bits, len(codes), _addresses(blocks))
    searcher.referenced.append(blocks)
    return searcher


def zone_searcher(blocks: list[np.ndarray], n_rows: int, n_bits: int) -> Searcher:
    heads = np.array([block[: 8 * head_words(n_bits)].view(np.int64) for block in blocks])
    table = np.column_stack([_addresses(blocks), heads])
    searcher = Searcher(n_bits, n_rows, _addresses([]), None, table, n_rows)
    searcher.referenced.append(blocks)
    return searcher


def _addresses(blocks: list[np.ndarray]) -> np.ndarray:
    return np.array([block.ctypes.data for block in blocks], np.int64)

"""Tiles of bit planes: the layout that lets one vector instruction work on hundreds of rows.

A tile holds 512 rows as planes of 64 bytes. Plane j holds bit j of every row, and row r is bit
`r % 8` of the plane's byte `r // 8`. Arrays of tiles have the shape (tiles, planes, 64).
"""

import numpy as np

from hashdb.data.codes import code_bytes

TILE_ROWS = 512
TILE_BYTES = TILE_ROWS // 8
BLOCK_TILES = 8
BLOCK_ROWS = BLOCK_TILES * TILE_ROWS
MIN_DIGITS = 5


def parts(n: int, size: int) -> int:
    """How many parts of `size` it takes to hold `n`."""
    return -(-n // size)


def score_digits(n_bits: int) -> int:
    """Binary digits in a row's score, which reaches 1.5 * n_bits (see `search.tiles`)."""
    return max((3 * n_bits // 2).bit_length(), MIN_DIGITS)


def code_planes(n_bits: int) -> int:
    """How many planes a tile of `scan_tiles` has."""
    return n_bits + score_digits(n_bits)


def scan_tiles(codes: np.ndarray, n_bits: int) -> np.ndarray:
    """What the scan reads: the codes' planes, then those of each code's count of zero bits."""
    columns = _columns(codes)
    zeros = n_bits - np.bitwise_count(columns).sum(axis=0, dtype=np.uint16)
    tiles = [_tiles(columns, _CODE_BITS, n_bits), number_tiles(zeros, score_digits(n_bits))]
    return np.concatenate(tiles, axis=1)


def code_tiles(codes: np.ndarray, n_bits: int) -> np.ndarray:
    """The planes of packed codes, with zero rows to fill the last tile."""
    return _tiles(_columns(codes), _CODE_BITS, n_bits)


def number_tiles(numbers: np.ndarray, digits: int) -> np.ndarray:
    """The planes of numbers below 2**16, least significant digit first."""
    as_bytes = numbers.astype("<u2").view(np.uint8).reshape(-1, 2)
    return _tiles(_columns(as_bytes), _CODE_BITS[::-1], digits)


def tile_codes(tiles: np.ndarray) -> np.ndarray:
    """The packed codes that `code_tiles` laid out."""
    return _rows(tiles, _CODE_BITS, code_bytes(tiles.shape[1]))


def tile_numbers(tiles: np.ndarray) -> np.ndarray:
    """The numbers that `number_tiles` laid out."""
    return _rows(tiles, _CODE_BITS[::-1], 2).view("<u2")[:, 0]


_CODE_BITS = np.array([7, 6, 5, 4, 3, 2, 1, 0], np.uint8)


def _columns(rows: np.ndarray) -> np.ndarray:
    columns = np.zeros((rows.shape[1], parts(len(rows), TILE_ROWS) * TILE_ROWS), np.uint8)
    columns[:, : len(rows)] = rows.T
    return columns


def _tiles(columns: np.ndarray, shifts: np.ndarray, n_planes: int) -> np.ndarray:
    planes = np.packbits(columns[:, None] & (1 << shifts)[:, None], axis=-1, bitorder="little")
    by_tile = planes.reshape(8 * len(columns), columns.shape[1] // TILE_ROWS, TILE_BYTES)
    return np.ascontiguousarray(by_tile[:n_planes].transpose(1, 0, 2))


def _rows(tiles: np.ndarray, shifts: np.ndarray, width: int) -> np.ndarray:
    planes = tiles.transpose(1, 0, 2).reshape(tiles.shape[1], len(tiles) * TILE_BYTES)
    columns = np.zeros((width, planes.shape[1]), np.uint64)  # eight rows' bytes to a word
    for bit, shift in enumerate(shifts[: len(planes)]):
        spread = np.unpackbits(planes[bit::8], axis=1, bitorder="little").view(np.uint64)
        columns[: len(spread)] |= spread << shift
    return np.ascontiguousarray(columns.view(np.uint8).T)

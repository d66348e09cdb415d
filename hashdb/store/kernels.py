"""Kernels that read stored blocks where they lie.

`table` is always a series' block addresses, whose last entry stands for all blocks past the end.
"""

import numpy as np

from hashdb.kernels.intrinsics import address_of, int64, lane_number, pointer, words
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import BLOCK_ROWS, TILE_BYTES, TILE_ROWS

# A value block starts with these int64 fields; `store.encoding` describes the rest.
N_ROWS, N_ENTRIES, N_DIGITS, IS_TEXT = range(4)
HEAD_BYTES = 64
MISSING = -1
WRONG_KIND, UNVERIFIED = -1, -2
_NEAR = 16  # entries among which the next hash of a large batch usually lies
SEPARATOR = 0xFF  # no UTF-8 text contains it


@helper
def _plane_bit(tile: int, plane: int, lane: int) -> int:
    return (words(tile + plane * TILE_BYTES)[lane >> 6] >> (lane & 63)) & 1


@helper
def entries_of(block: int) -> int:
    head = words(block)
    return (
        block
        + HEAD_BYTES
        + (head[N_ROWS] + TILE_ROWS - 1) // TILE_ROWS * head[N_DIGITS] * TILE_BYTES
    )


@helper
def text_entry(entries: int, n_entries: int, entry: int) -> tuple[int, int]:
    """The address and length of a text entry."""
    offsets = pointer(entries, np.uint32)
    start = int64(offsets[entry])
    return entries + 4 * (n_entries + 1) + start, int64(offsets[entry + 1]) - start


@kernel
def gather_values(
    table: np.ndarray,
    shift: int,
    is_text: bool,
    rows: np.ndarray,
    out: np.ndarray,
    texts: np.ndarray,
) -> tuple[int, int]:
    """Write each row's number and 0 to `out[0]` and `out[1]`, or its text's address and length.

    A missing value has the length MISSING. If the texts fit in `texts`, they are copied there, each
    followed by SEPARATOR. Returns the bytes that this takes, or else WRONG_KIND or UNVERIFIED, and
    how many values are missing.
    """
    total = gaps = 0
    for position in range(len(rows)):
        block = table[min(rows[position] >> shift, len(table) - 1)]
        if block == 0:
            return UNVERIFIED, gaps
        head, row = words(block), rows[position] & ((1 << shift) - 1)
        value, length, rank = 0, MISSING, 0
        if row < head[N_ROWS]:
            if head[IS_TEXT] != is_text:
                return WRONG_KIND, gaps
            tile = block + HEAD_BYTES + row // TILE_ROWS * head[N_DIGITS] * TILE_BYTES
            rank = lane_number(tile, head[N_DIGITS], row % TILE_ROWS) if head[N_DIGITS] else row + 1
        if rank and is_text:
            value, length = text_entry(entries_of(block), head[N_ENTRIES], rank - 1)
            total += length
        elif rank:
            value, length = words(entries_of(block))[rank - 1], 0
        out[0, position], out[1, position] = value, length
        gaps += rank == 0
    total += len(rows)
    if is_text and total <= len(texts):
        end = address_of(texts)
        for position in range(len(rows)):
            source, target = pointer(out[0, position], np.uint8), pointer(end, np.uint8)
            length = max(out[1, position], 0)
            for byte in range(length):
                target[byte] = source[byte]
            target[length] = SEPARATOR
            end += length + 1
    return total, gaps


@kernel
def copy_rows(addresses: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of the bytes `out` from its address."""
    for position in range(len(addresses)):
        source = pointer(addresses[position], np.uint8)
        target = pointer(address_of(out) + position * out.shape[1], np.uint8)
        for byte in range(out.shape[1]):
            target[byte] = source[byte]


@kernel
def invert_flags(table: np.ndarray, block_words: int, n_rows: int, out: np.ndarray) -> None:
    """Set the bits of `out` for the rows whose flags are clear, and clear all others."""
    n_words = (n_rows + 63) >> 6
    for first in range(0, n_words, block_words):
        source = words(table[min(first // block_words, len(table) - 1)])
        target = words(address_of(out) + 8 * first)
        for word in range(min(block_words, n_words - first)):
            target[word] = ~source[word]
    if n_rows & 63:
        words(address_of(out))[n_words - 1] &= (1 << (n_rows & 63)) - 1
    for word in range(n_words, len(out)):
        words(address_of(out))[word] = 0


@kernel
def gather_codes(
    table: np.ndarray, n_bits: int, n_planes: int, rows: np.ndarray, out: np.ndarray
) -> None:
    """Collect the rows' bits from their planes into packed codes."""
    for position in range(len(rows)):
        row = rows[position] % BLOCK_ROWS
        tile = table[rows[position] // BLOCK_ROWS] + row // TILE_ROWS * n_planes * TILE_BYTES
        for byte in range(out.shape[1]):
            packed = 0
            for bit in range(min(8, n_bits - 8 * byte)):
                packed |= _plane_bit(tile, 8 * byte + bit, row % TILE_ROWS) << (7 - bit)
            out[position, byte] = packed


@kernel
def probe_run(table: np.ndarray, shift: int, hashes: np.ndarray, out: np.ndarray) -> int:
    """Write (position in `hashes`, row) for each entry of a run that has that hash.

    The hashes must ascend, as each search goes on from where the last one ended.
    Returns how many there are, which may be more than fit in `out`, or UNVERIFIED.
    """
    found = low = previous = 0
    for position in range(len(hashes)):
        wanted = hashes[position]
        address = table[min(wanted >> shift, len(table) - 1)]
        if address == 0:
            return UNVERIFIED
        block = words(address)
        if address != previous or wanted == hashes[position - 1]:
            low, previous = 1, address
        size = block[0] - low + 1
        if size > _NEAR and block[low + _NEAR - 1] >> 32 >= wanted:
            size = _NEAR
        while size > 1:
            half = size >> 1
            low += half * ((block[low + half - 1] >> 32) < wanted)
            size -= half
        while low <= block[0] and block[low] >> 32 <= wanted:
            if block[low] >> 32 == wanted:
                if found < out.shape[1]:
                    out[0, found], out[1, found] = position, block[low] & 0xFFFFFFFF
                found += 1
            low += 1
    return found

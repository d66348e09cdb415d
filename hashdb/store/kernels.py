"""Kernels that read stored blocks where they lie.

`table` is always a series' block addresses, whose last entry stands for all blocks past the end.
"""

import numpy as np

from hashdb.kernels.intrinsics import address_of, at_least, int64, lane_number, pointer, words
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import BLOCK_ROWS, TILE_BYTES, TILE_ROWS

# A value block starts with these int64 fields; `store.encoding` describes the rest.
N_ROWS, N_ENTRIES, N_DIGITS, IS_TEXT = range(4)
HEAD_BYTES = 64
MISSING = -1
WRONG_KIND = -1
SEPARATOR = 0xFF  # no UTF-8 text contains it


@helper
def _plane_bit(tile: int, plane: int, lane: int) -> int:
    return (words(tile + plane * TILE_BYTES)[lane >> 6] >> (lane & 63)) & 1


@helper
def _entries(block: int) -> int:
    head = words(block)
    return (
        block
        + HEAD_BYTES
        + (head[N_ROWS] + TILE_ROWS - 1) // TILE_ROWS * head[N_DIGITS] * TILE_BYTES
    )


@helper
def _text(entries: int, n_entries: int, entry: int) -> tuple[int, int]:
    """The address and length of a text entry."""
    offsets = pointer(entries, np.uint32)
    start = int64(offsets[entry])
    return entries + 4 * (n_entries + 1) + start, int64(offsets[entry + 1]) - start


@kernel
def gather_values(
    table: np.ndarray, shift: int, is_text: bool, rows: np.ndarray, out: np.ndarray
) -> tuple[int, int]:
    """Write each row's number and 0 to `out[0]` and `out[1]`, or its text's address and length.

    A missing value has the length MISSING. Returns the bytes of text, or WRONG_KIND, and how many
    values are missing.
    """
    total = gaps = 0
    for position in range(len(rows)):
        block = table[min(rows[position] >> shift, len(table) - 1)]
        head, row = words(block), rows[position] & ((1 << shift) - 1)
        value, length, rank = 0, MISSING, 0
        if row < head[N_ROWS]:
            if head[IS_TEXT] != is_text:
                return WRONG_KIND, gaps
            tile = block + HEAD_BYTES + row // TILE_ROWS * head[N_DIGITS] * TILE_BYTES
            rank = lane_number(tile, head[N_DIGITS], row % TILE_ROWS) if head[N_DIGITS] else row + 1
        if rank and is_text:
            value, length = _text(_entries(block), head[N_ENTRIES], rank - 1)
            total += length
        elif rank:
            value, length = words(_entries(block))[rank - 1], 0
        out[0, position], out[1, position] = value, length
        gaps += rank == 0
    return total, gaps


@kernel
def join_texts(spans: np.ndarray, out: np.ndarray) -> None:
    """Copy the texts that `gather_values` found, each followed by SEPARATOR."""
    end = 0
    for position in range(spans.shape[1]):
        source = pointer(spans[0, position], np.uint8)
        for byte in range(spans[1, position]):
            out[end] = source[byte]
            end += 1
        out[end] = SEPARATOR
        end += 1


@kernel
def copy_rows(addresses: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of the bytes `out` from its address."""
    for position in range(len(addresses)):
        source = pointer(addresses[position], np.uint8)
        target = pointer(address_of(out) + position * out.shape[1], np.uint8)
        for byte in range(out.shape[1]):
            target[byte] = source[byte]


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

    Returns how many there are, which may be more than fit in `out`.
    """
    found = 0
    for position in range(len(hashes)):
        wanted = hashes[position]
        block = words(table[min(wanted >> shift, len(table) - 1)])
        low, size = 1, block[0]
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


@kernel
def mark_ranges(
    table: np.ndarray, shift: int, is_text: bool, bounds: np.ndarray, marks: np.ndarray
) -> int:
    """Set the bit in `marks` of each row whose value is in one of some ranges.

    A row of `bounds` is a number or a text's address, the text's length, and whether the bound lies
    after equal values; two rows make a range. Entries are sorted, so a range of values is a range
    of ranks, which are compared a tile at a time. Returns 0, or WRONG_KIND.
    """
    scratch = np.empty((2, TILE_BYTES // 8), np.int64)
    above, below = address_of(scratch), address_of(scratch) + TILE_BYTES
    for number in range(len(table) - 1):
        block = table[number]
        head = words(block)
        end = (number << shift) + head[N_ROWS]
        if head[N_ROWS] and (head[IS_TEXT] != is_text or end > 64 * len(marks)):
            return WRONG_KIND
        for pair in range(0, len(bounds), 2):
            first = _bisect(block, address_of(bounds) + 24 * pair) + 1
            stop = _bisect(block, address_of(bounds) + 24 * pair + 24) + 1
            if first >= stop:
                continue
            tile = block + HEAD_BYTES
            for row in range(number << shift, end, TILE_ROWS):
                at_least(tile, head[N_DIGITS], first, 0, above)
                at_least(tile, head[N_DIGITS], stop, -1, below)
                for word in range(TILE_BYTES // 8):
                    words(address_of(marks))[(row >> 6) + word] |= (
                        scratch[0, word] & scratch[1, word]
                    )
                tile += head[N_DIGITS] * TILE_BYTES
    return 0


@helper
def _bisect(block: int, bound: int) -> int:
    """How many of a block's entries lie before a bound."""
    value, length, after = words(bound)[0], words(bound)[1], words(bound)[2]
    entries, n_entries = _entries(block), words(block)[N_ENTRIES]
    low, high = 0, n_entries
    while low < high:
        middle = (low + high) >> 1
        if words(block)[IS_TEXT]:
            text, size = _text(entries, n_entries, middle)
            mine, theirs = size, length
            for byte in range(min(size, length)):
                if pointer(text, np.uint8)[byte] != pointer(value, np.uint8)[byte]:
                    mine = int64(pointer(text, np.uint8)[byte])
                    theirs = int64(pointer(value, np.uint8)[byte])
                    break
        else:
            mine, theirs = words(entries)[middle], value
        if mine < theirs or (after and mine == theirs):
            low = middle + 1
        else:
            high = middle
    return low

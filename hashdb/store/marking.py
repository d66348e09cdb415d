"""Kernels that set a bit in `marks` for each row that has a value in one of some ranges.

A row of `bounds` is a number or a text's address, the text's length, and whether the bound lies
after equal values. Two rows make a range, and the ranges ascend without overlap.
"""

import numpy as np

from hashdb.kernels.intrinsics import address_of, at_least, int64, lane_number, pointer, words
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS
from hashdb.store.kernels import (
    HEAD_BYTES,
    IS_TEXT,
    N_DIGITS,
    N_ENTRIES,
    N_ROWS,
    WRONG_KIND,
    entries_of,
    text_entry,
)

BITMAPS_AT, N_POSTINGS = 4, 5  # more int64 fields in the head of a block of keys
BUCKET = 256  # postings for each bitmap
BITMAP_BYTES = 512
CLEAR = -1  # the length in a record of `mark_edits` that holds no key
_FEW_RANGES = 48  # beyond this, looking up each row's rank beats comparing planes for each range
_MOST_RANKS = 4097


@kernel
def mark_ranges(
    table: np.ndarray, shift: int, is_text: bool, bounds: np.ndarray, marks: np.ndarray
) -> int:
    """Mark the rows of a series of value blocks or key blocks. Returns 0, or WRONG_KIND.

    A block's entries are sorted, so ranges of values become spans of entries.
    """
    spans = np.empty(len(bounds), np.int64)
    scratch = np.empty(_MOST_RANKS, np.int64)
    for number in range(len(table) - 1):
        block = table[number]
        head = words(block)
        if not head[N_ROWS]:
            continue
        if head[IS_TEXT] != is_text or (number << shift) + head[N_ROWS] > 64 * len(marks):
            return WRONG_KIND
        n_ends = _find_spans(block, address_of(bounds), len(bounds), address_of(spans))
        out = address_of(marks) + (number << shift >> 3)
        if not head[N_DIGITS]:
            for end in range(0, n_ends, 2):
                _mark_postings(block, spans[end], spans[end + 1], out)
        elif n_ends <= 2 * _FEW_RANGES:
            for end in range(0, n_ends, 2):
                _mark_ranks(block, spans[end] + 1, spans[end + 1] + 1, address_of(scratch), out)
        else:
            _mark_by_lookup(block, address_of(spans), n_ends, address_of(scratch), out)
    return 0


@kernel
def mark_edits(records: np.ndarray, bounds: np.ndarray, marks: np.ndarray) -> None:
    """Correct `marks` by a field's edits in the tail, oldest first.

    A record is a uint32 row and an int32 length, and then a key, padded to 4 bytes. The length
    CLEAR starts an edit: the row loses its earlier values.
    """
    at = address_of(records)
    while at < address_of(records) + len(records):
        row, length = int64(pointer(at, np.uint32)[0]), int64(pointer(at, np.int32)[1])
        if length == CLEAR:
            marks[row >> 6] &= ~(1 << (row & 63))
        elif _bounds_before(at + 8, length, address_of(bounds), len(bounds)) & 1:
            marks[row >> 6] |= 1 << (row & 63)
        at += 8 + (length + 3) // 4 * 4


@helper
def _find_spans(block: int, bounds: int, n_bounds: int, spans: int) -> int:
    """Write the first and past-the-last entry of each span that passes; returns how many ends.

    It steps through the ranges or through the entries, whichever are fewer.
    """
    out, n_entries, n_ends = words(spans), words(block)[N_ENTRIES], 0
    by_entry = n_entries < n_bounds // 2
    for step in range(n_entries if by_entry else n_bounds // 2):
        if by_entry:
            value, length = _entry(block, step)
            first, stop = step, step + (_bounds_before(value, length, bounds, n_bounds) & 1)
        else:
            first = _entries_before(block, bounds + 48 * step)
            stop = _entries_before(block, bounds + 48 * step + 24)
        if first < stop:
            if n_ends == 0 or out[n_ends - 1] != first:
                out[n_ends] = first
                n_ends += 2
            out[n_ends - 1] = stop
    return n_ends


@helper
def _entry(block: int, entry: int) -> tuple[int, int]:
    """A number and -1, or a text's address and length."""
    if words(block)[IS_TEXT]:
        return text_entry(entries_of(block), words(block)[N_ENTRIES], entry)
    return words(entries_of(block))[entry], -1


@helper
def _precedes(value: int, length: int, bound: int) -> bool:
    """Whether what `_entry` gave lies before a bound."""
    mine, theirs = value, words(bound)[0]
    if length >= 0:
        text = theirs
        mine, theirs = length, words(bound)[1]
        for byte in range(min(mine, theirs)):
            if pointer(value, np.uint8)[byte] != pointer(text, np.uint8)[byte]:
                return pointer(value, np.uint8)[byte] < pointer(text, np.uint8)[byte]
    return mine < theirs or (mine == theirs and words(bound)[2] != 0)


@helper
def _entries_before(block: int, bound: int) -> int:
    low, high = 0, words(block)[N_ENTRIES]
    while low < high:
        middle = (low + high) >> 1
        value, length = _entry(block, middle)
        if _precedes(value, length, bound):
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _bounds_before(value: int, length: int, bounds: int, n_bounds: int) -> int:
    """An odd number means that the value is inside a range."""
    low, high = 0, n_bounds
    while low < high:
        middle = (low + high) >> 1
        if _precedes(value, length, bounds + 24 * middle):
            high = middle
        else:
            low = middle + 1
    return low


@helper
def _mark_ranks(block: int, first: int, stop: int, scratch: int, out: int) -> None:
    """Compare the ranks of a tile of rows at a time."""
    n_digits = words(block)[N_DIGITS]
    for tile in range((words(block)[N_ROWS] + TILE_ROWS - 1) // TILE_ROWS):
        planes = block + HEAD_BYTES + tile * n_digits * TILE_BYTES
        at_least(planes, n_digits, first, 0, scratch)
        at_least(planes, n_digits, stop, -1, scratch + TILE_BYTES)
        for word in range(TILE_BYTES // 8):
            passing = words(scratch)[word] & words(scratch + TILE_BYTES)[word]
            words(out + tile * TILE_BYTES)[word] |= passing


@helper
def _mark_by_lookup(block: int, spans: int, n_ends: int, scratch: int, out: int) -> None:
    passes, n_digits = words(scratch), words(block)[N_DIGITS]
    for rank in range(words(block)[N_ENTRIES] + 1):
        passes[rank] = 0
    for end in range(0, n_ends, 2):
        for entry in range(words(spans)[end], words(spans)[end + 1]):
            passes[entry + 1] = 1
    for row in range(words(block)[N_ROWS]):
        planes = block + HEAD_BYTES + row // TILE_ROWS * n_digits * TILE_BYTES
        words(out)[row >> 6] |= passes[lane_number(planes, n_digits, row % TILE_ROWS)] << (row & 63)


@helper
def _mark_postings(block: int, first: int, stop: int, out: int) -> None:
    """Mark the rows that have some keys: by a bitmap for each whole bucket, else one by one."""
    head = words(block)
    bitmaps = block + head[BITMAPS_AT]
    starts = bitmaps + head[N_POSTINGS] // BUCKET * BITMAP_BYTES
    postings = pointer(starts + 4 * (head[N_ENTRIES] + 1), np.uint16)
    at, end = int64(pointer(starts, np.uint32)[first]), int64(pointer(starts, np.uint32)[stop])
    while at < end:
        if at % BUCKET == 0 and at + BUCKET <= end:
            bitmap = words(bitmaps + at // BUCKET * BITMAP_BYTES)
            for word in range((head[N_ROWS] + 63) >> 6):
                words(out)[word] |= bitmap[word]
            at += BUCKET
        else:
            edge = min(at - at % BUCKET + BUCKET, end)
            for position in range(at, edge):
                row = int64(postings[position])
                pointer(out, np.uint8)[row >> 3] |= 1 << (row & 7)
            at = edge

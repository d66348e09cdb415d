"""Pick the lowest of a list of float32 keys, without sorting it.

A list is its keys and, elsewhere, an int32 item for each. There must be room to read 63 keys past
its end.
"""

import numpy as np

from hashdb.kernels.intrinsics import int64, lowest_bit, pointer, popcount
from hashdb.kernels.jit import helper, inlined
from hashdb.search.neighbours.lanes import at_most

_BISECTIONS = 12


@inlined
def marks_at_most(keys: int, first: int, count: int, limit: float) -> int:
    """A bit for each key from `first` on, up to 64 of them, that is at most `limit`."""
    marks = at_most(keys + 4 * first, limit)
    return marks & ((1 << count - first) - 1) if count - first < 64 else marks


@helper
def lowest_key(keys: int, count: int) -> float:
    """The lowest of some keys. They are compared as integers, which vectorises."""
    lowest = np.int32(0x7FFFFFFF)
    for place in range(count):
        bits = pointer(keys, np.int32)[place]
        lowest = min(lowest, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return np.int32(lowest ^ ((lowest >> 31) & 0x7FFFFFFF)).view(np.float32)


@helper
def take_lowest(
    keys: int, items: int, count: int, limit: float, wanted: int, out: int
) -> tuple[int, int]:
    """Drop the items whose keys are above `limit`, and move about the `wanted` lowest to `out`.

    Both lists keep their order. Returns how many were moved, and how many remain.
    """
    values, listed, taken = (
        pointer(keys, np.float32),
        pointer(items, np.int32),
        pointer(out, np.int32),
    )
    highest = cut = np.float32(min(limit, 3e38))
    low, n_taken, n_left = np.float32(0), int64(0), int64(0)
    for step in range(_BISECTIONS):
        trial, passing = (low + cut) / np.float32(2) if step else cut, 0
        for first in range(0, count, 64):
            passing += popcount(marks_at_most(keys, first, count, trial))
        if passing < wanted and step:
            low = trial
            continue
        cut = trial
        if 2 * passing <= 3 * wanted:
            break
        if not step:
            low = lowest_key(keys, count)
    for first in range(0, count, 64):
        chosen = marks_at_most(keys, first, count, cut)
        kept = marks_at_most(keys, first, count, highest) & ~chosen
        while chosen:
            taken[n_taken] = listed[first + lowest_bit(chosen)]
            n_taken += 1
            chosen &= chosen - 1
        while kept:
            place = first + lowest_bit(kept)
            values[n_left], listed[n_left] = values[place], listed[place]
            n_left += 1
            kept &= kept - 1
    return n_taken, n_left

"""Pick the lowest of some float32 keys without sorting them: one by one, or several at once."""

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import int64, lowest_bit, pointer, popcount
from hashdb.kernels.jit import helper, inlined
from hashdb.search.neighbours.lanes import at_most, least

_BISECTIONS = 12


@inlined
def marks_at_most(keys: int, first: int, count: int, limit: float) -> int:
    """A bit for each key from `first` on, up to 64 of them, that is at most `limit`."""
    marks = at_most(keys + 4 * first, limit)
    return marks & ((1 << count - first) - 1) if count - first < 64 else marks


@helper
def queue_bytes(count: int) -> int:
    """The size of a queue of `count` keys.

    A queue gives out its keys from the lowest up. They are padded with infinity to whole groups of
    64, and followed by the least key of each group, padded alike.
    """
    return 256 * ((count + 63 >> 6) + (count + 4095 >> 12))


@helper
def start_queue(keys: int, count: int) -> None:
    """Make a queue of `count` keys, which have room for it behind them."""
    favour_size()
    values, n_groups = pointer(keys, np.float32), count + 63 >> 6
    for place in range(count, queue_bytes(count) >> 2):
        values[place] = np.inf
    for group in range(n_groups):
        values[64 * n_groups + group] = least(keys + 256 * group)


@helper
def peek(keys: int, count: int) -> tuple[np.float32, int]:
    """A queue's lowest key and its position. The key is infinite if none is left."""
    favour_size()
    leaders, lowest, group = keys + 256 * (count + 63 >> 6), np.float32(np.inf), 0
    for first in range(0, count + 63 >> 6, 64):
        key = least(leaders + 4 * first)
        if key < lowest:
            lowest = key
            group = first + lowest_bit(at_most(leaders + 4 * first, key))
    return lowest, 64 * group + lowest_bit(at_most(keys + 256 * group, lowest))


@inlined
def set_key(keys: int, count: int, position: int, key: float) -> None:
    """Change one key of a queue. Infinity takes it out."""
    values = pointer(keys, np.float32)
    values[position] = key
    values[(count + 63 & -64) + (position >> 6)] = least(keys + 4 * (position & -64))


@helper
def take_lowest(
    keys: int, items: int, count: int, limit: float, wanted: int, out: int
) -> tuple[int, int]:
    """Drop the items whose keys are above `limit`, and move about the `wanted` lowest to `out`.

    There must be room to read 63 keys past the last. Both lists keep their order. Returns how many
    were moved, and how many remain.
    """
    favour_size()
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
            low = cut
            for place in range(count):
                low = min(low, values[place])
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

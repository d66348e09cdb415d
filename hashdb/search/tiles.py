"""One query against one tile of 512 rows, and the running top k.

With z the row's count of zero bits, which the tile stores, the Hamming distance follows from the
score `z + 2 * (the row's ones among some planes)`:

    over the planes where the query has a 1:   distance = n_bits + ones(query) - score
    over the planes where the query has a 0:   distance = ones(query) - n_bits + score

A query takes the shorter list, so it reads at most half of the planes. All 512 scores are compared
with the cut-off at once, and only rows that pass are looked at singly.

A hit is the key `distance << 32 | row`, so that ascending keys are the promised order.
"""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import (
    add_planes,
    at_least,
    int64,
    lane_number,
    lowest_bit,
    pointer,
    words,
)
from hashdb.kernels.jit import helper, inlined
from hashdb.kernels.planes import TILE_BYTES

ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1
TILE_WORDS = TILE_BYTES // 8

QUERY = np.dtype(
    [
        (name, np.int64)
        for name in (
            "n_bits",
            "n_digits",  # of a score
            "allowed",  # address of the bitmap of rows that may be returned, or 0 for all
            "planes",  # address of the byte offsets of the planes to add
            "n_planes",
            "base",  # distance = base + sign * score
            "sign",
            "digits",  # address of the current tile's scores
            "marks",  # address of a bit for each of its rows that passes the cut-off
            "k",
            "limit",  # only keys below this can be among the best k
            "cutoff",  # the k-th smallest distance so far, or the radius
            "within",  # how many hits so far are within the cut-off
            "newest",  # the highest row among the hits
            "histogram",  # address of the number of hits at each distance
            "keys",  # address of the hits, unsorted
            "count",
            "spare",  # address of room for sorting them
            "given_up",  # zones did not pay, so the hits are incomplete
        )
    ]
)


@helper
def capacity(k: int) -> int:
    """How many hits a query collects before it drops all but the best k."""
    return 2 * k + 32


@helper
def code_bit(code: int, bit: int) -> int:
    return (int64(pointer(code, np.uint8)[bit >> 3]) >> (7 - (bit & 7))) & 1


@helper
def set_code(query: Any, code: int) -> None:
    """Choose the planes that the packed code at the address `code` will add."""
    ones = 0
    for bit in range(query.n_bits):
        ones += code_bit(code, bit)
    wanted = 1 if 2 * ones <= query.n_bits else 0
    query.sign = 1 - 2 * wanted
    query.base = ones - query.sign * query.n_bits
    count = 0
    for bit in range(query.n_bits):
        words(query.planes)[count] = bit * TILE_BYTES
        count += code_bit(code, bit) == wanted
    query.n_planes = count


@helper
def restart(query: Any, radius: int) -> None:
    """Forget all hits, and accept rows within `radius`."""
    query.limit = (radius + 1) << ROW_BITS
    query.cutoff = radius
    query.within = query.newest = query.count = 0
    for distance in range(radius + 1):
        words(query.histogram)[distance] = 0


@inlined
def scan_tile(query: Any, tile: int, ahead: int, first_row: int, lanes: int) -> None:
    """Offer the query a tile's first `lanes` rows, whose numbers count up from `first_row`."""
    zeros = tile + query.n_bits * TILE_BYTES
    add_planes(tile, query.planes, query.n_planes, zeros, query.digits, query.n_digits, ahead)
    word = 0
    while word * 64 < lanes:
        # A tie at the cut-off loses to older rows, hence the subtraction of the row.
        reach = ((query.limit - 1 - first_row) >> ROW_BITS) - query.base
        least, invert = (-reach, 0) if query.sign < 0 else (reach + 1, -1)
        if not at_least(query.digits, query.n_digits, least, invert, query.marks):
            break
        cutoff = query.cutoff
        while word * 64 < lanes and query.cutoff == cutoff:
            bits = words(query.marks)[word]
            if lanes - word * 64 < 64:
                bits &= (1 << (lanes - word * 64)) - 1
            if query.allowed:
                bits &= words(query.allowed)[(first_row >> 6) + word]
            while bits:
                lane = word * 64 + lowest_bit(bits)
                bits &= bits - 1
                score = lane_number(query.digits, query.n_digits, lane)
                key = (query.base + query.sign * score) << ROW_BITS | first_row + lane
                if 0 <= key < query.limit:
                    offer(query, key)
            word += 1


@helper
def offer(query: Any, key: int) -> None:
    """Keep a hit, and lower the cut-off as far as the histogram of distances allows."""
    histogram = words(query.histogram)
    words(query.keys)[query.count] = key
    query.count += 1
    query.newest = max(query.newest, key & ROW_MASK)
    histogram[key >> ROW_BITS] += 1
    query.within += 1
    if query.within >= query.k:
        while query.within - histogram[query.cutoff] >= query.k:
            query.within -= histogram[query.cutoff]
            query.cutoff -= 1
        query.limit = min(query.limit, (query.cutoff << ROW_BITS) + query.newest + 1)
    if query.count == capacity(query.k):
        keep_best(query, query.k + query.k // 2)


@helper
def keep_best(query: Any, enough: int) -> None:
    """Drop the hits past the limit. If more than `enough` remain, leave the best k, in order."""
    keys = words(query.keys)
    count = int64(0)
    for position in range(query.count):
        keys[count] = keys[position]
        count += keys[position] < query.limit
    query.count = count
    if count > enough:
        _sort(query.keys, count, query.spare)
        if count >= query.k:
            query.count, query.limit = query.k, keys[query.k - 1] + 1


@inlined
def _sort(address: int, count: int, spare: int) -> None:
    """A counting sort on each byte in which the keys differ; by insertion if they are few."""
    keys = words(address)
    if count <= 48:
        for position in range(1, count):
            key, slot = keys[position], position
            while slot and keys[slot - 1] > key:
                keys[slot] = keys[slot - 1]
                slot -= 1
            keys[slot] = key
        return
    starts, moved = words(spare), words(spare + 8 * 257)
    differing = 0
    for position in range(count):
        differing |= keys[position] ^ keys[0]
    for shift in range(0, 48, 8):
        if (differing >> shift) & 255:
            for value in range(257):
                starts[value] = 0
            for position in range(count):
                moved[position] = keys[position]
                starts[((keys[position] >> shift) & 255) + 1] += 1
            for value in range(256):
                starts[value + 1] += starts[value]
            for position in range(count):
                value = (moved[position] >> shift) & 255
                keys[starts[value]] = moved[position]
                starts[value] += 1

"""A query's running top k, which the kernels for zones and for the flat scan both add to.

A hit is the key `distance << 32 | row`, so that ascending keys are the promised order. A histogram
of the hits' distances lowers the cut-off, so the hits need sorting only now and then.

The kernels work in one array, the arena, which they reach through addresses:

    planes     a tile's scores, and a plane of marks
    queries    for each: a QUERY, its planes' offsets, its histogram, and its hits
    spare      room for sorting hits
"""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import int64, record_at, words
from hashdb.kernels.jit import helper
from hashdb.kernels.planes import TILE_BYTES

ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1
UNFINISHED = -1  # as a query's count of hits: zones did not pay, and it must be scanned flat

_MOST_DIGITS = 15
MARKS = _MOST_DIGITS * TILE_BYTES  # where the marks start in the arena
QUERIES = MARKS + TILE_BYTES  # and where the queries start
_FEW_KEYS = 48


def record(*names: str) -> np.dtype:
    """The type of a record of int64 fields."""
    return np.dtype([(name, np.int64) for name in names])


PLAN = record(  # what a search runs over; the same for all its queries
    "n_bits",
    "n_digits",  # of a score
    "n_rows",
    "allowed",  # address of the bitmap of rows that may be returned, or 0 for all
    "blocks",  # address of the addresses of the blocks of tiles
    "unzoned",  # address of the ascending numbers of the blocks that no zone covers
    "n_tiles",  # in those blocks
    "pass_tiles",  # how many tiles fit the first-level cache together
    "all_planes",  # address of the byte offsets of all planes of a tile
    "tickets",  # address of a counter by which threads split the tiles, or 0
    "zones",  # address of the table of zone blocks
    "n_zone_blocks",
)
QUERY = record(
    "limit",  # only keys below this can be among the best k
    "n_planes",  # how many planes the flat scan adds
    "base",  # there, distance = base + sign * score
    "sign",
    "k",
    "cutoff",  # the k-th smallest distance so far, or the radius
    "within",  # how many hits so far are within the cut-off
    "newest",  # the highest row among the hits
    "histogram",  # address of the number of hits at each distance
    "keys",  # address of the hits, unsorted
    "count",
    "capacity",  # at this count, the worst hits are dropped
)
QUERY_BYTES = QUERY.itemsize


def new_arena(n_queries: int, n_bits: int, k: int) -> tuple[np.ndarray, int]:
    """An arena, and the bytes from one query in it to the next."""
    # An odd number of cache lines spreads the queries evenly over the cache.
    stride = (QUERY_BYTES + 16 * (n_bits + k + 32)) // 128 * 128 + 192
    return np.empty(2 * QUERIES + (n_queries + 1) * stride + 8 * 257, np.uint8), stride


@helper
def start_query(address: int, n_bits: int, k: int, radius: int) -> None:
    """Set up the query at an address in the arena, with no hits."""
    favour_size()
    query = record_at(address, QUERY)
    query.k, query.capacity = k, 2 * k + 32
    query.cutoff, query.limit = radius, (radius + 1) << ROW_BITS
    query.within = query.newest = query.count = 0
    query.histogram = address + QUERY_BYTES + 8 * (n_bits + _MOST_DIGITS)
    query.keys = query.histogram + 8 * (n_bits + 1)
    for distance in range(radius + 1):
        words(query.histogram)[distance] = 0


@helper
def offer(query: Any, key: int) -> bool:
    """Keep a hit below the limit. Returns whether `keep_best` must now make room."""
    favour_size()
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
    return query.count == query.capacity


@helper
def keep_best(query: Any, spare: int) -> None:
    """Drop the hits past the limit. If that makes little room, leave the best k, in order.

    A query that is not full has ended, and its hits are always sorted.
    """
    favour_size()
    keys, count, used = words(query.keys), int64(0), int64(0)
    for position in range(query.count):
        key = keys[count] = keys[position]
        count += key < query.limit
        used |= key
    if query.count == query.capacity and 2 * count <= 3 * query.k:
        query.count = count
        return
    if count <= _FEW_KEYS:  # sort by insertion
        for position in range(1, count):
            key, slot = keys[position], position
            while slot and keys[slot - 1] > key:
                keys[slot] = keys[slot - 1]
                slot -= 1
            keys[slot] = key
        used = int64(0)
    starts, moved, shift = words(spare), words(spare + 8 * 257), int64(0)
    while used >> shift:  # sort by counting, on each byte that the keys use
        if (used >> shift) & 255:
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
        shift += 8
    query.count = count
    if count >= query.k:
        query.count, query.limit = query.k, keys[query.k - 1] + 1

"""Exact search that skips rows: visit zones by rising lower bound until it passes the cut-off.

A zone is a group of similar rows. Where all of them agree on a bit and the query differs, each is
one further from the query, so the count of such bits bounds the distance from below.

A zone block (written by `search.organise`) holds up to 512 zones, several to a tile:

    HEAD                      counts, each zone's tile, each tile's lowest row and its length
    summary                   the bits that are 1, then those that are 0, throughout the block
    one tile of 2 * n_bits    the same for each zone, as planes, so 512 bounds cost one tile's scan
    the tiles                 each as in the flat scan, followed by its uint32 row numbers
"""

from typing import Any

import numpy as np

from hashdb.intrinsics import add_planes, at_least, lowest_bit, pointer, popcount, words
from hashdb.jit import helper
from hashdb.planes import TILE_BYTES, TILE_ROWS, code_planes, parts
from hashdb.search.tiles import ROW_BITS, TILE_WORDS, code_bit, scan_tile

MAX_TILES = 256
HEAD = np.dtype(
    [
        ("n_zones", "<i8"),
        ("n_tiles", "<i8"),
        ("unused", "V48"),
        ("zone_tile", "u1", TILE_ROWS),
        ("tiles", "<u4", (MAX_TILES, 2)),
    ]
)
_ZONE_TILE, _TILES, _SUMMARY = TILE_BYTES, TILE_BYTES + TILE_ROWS, HEAD.itemsize
ROW_NUMBER_BYTES = 4 * TILE_ROWS

_MAX_DIGITS = 14  # of twice a bound
_STATE_BYTES = (2 + _MAX_DIGITS) * TILE_BYTES  # per block: zones seen, tiles seen, bounds
_LOOKS_PER_TILE = 24  # looking at this many rows singly takes as long as scanning a tile


def block_bytes(n_bits: int, n_tiles: Any) -> Any:
    """The size of a zone block, which is also where its tile number `n_tiles` would start."""
    summaries = (parts(2 * parts(n_bits, 64), TILE_WORDS) + 2 * n_bits) * TILE_BYTES
    return (
        HEAD.itemsize + summaries + n_tiles * (code_planes(n_bits) * TILE_BYTES + ROW_NUMBER_BYTES)
    )


@helper
def scratch_bytes(n_bits: int, n_blocks: int) -> int:
    return (_MAX_DIGITS + 1) * TILE_BYTES + n_blocks * (_STATE_BYTES + 8) + 9 * n_bits + 64


@helper
def visit_zones(query: Any, code: int, table: int, n_blocks: int, scratch: int, budget: int) -> int:
    """Offer the query every zoned row that can matter, and return the work done, in tiles.

    `table` holds the blocks' addresses. Stops early, with a result above `budget`, when the
    bounds are too weak or the filter too strict for zones to beat a flat scan.
    """
    n_bits = query.n_bits
    n_words = (n_bits + 63) >> 6
    summary_bytes = (2 * n_words + TILE_WORDS - 1) // TILE_WORDS * TILE_BYTES
    tile_bytes = (n_bits + query.n_digits) * TILE_BYTES
    n_digits = query.n_digits + 1

    zero, marks = scratch, scratch + _MAX_DIGITS * TILE_BYTES
    states = marks + TILE_BYTES
    floors = words(states + n_blocks * _STATE_BYTES)
    planes = states + n_blocks * (_STATE_BYTES + 8)
    padded = planes + 8 * n_bits
    for word in range(n_digits * TILE_WORDS):
        words(zero)[word] = 0
    for byte in range(8 * n_words):
        pointer(padded, np.uint8)[byte] = pointer(code, np.uint8)[byte] if 8 * byte < n_bits else 0
    for bit in range(n_bits):
        words(planes)[bit] = (bit + n_bits * code_bit(code, bit)) * TILE_BYTES
    for block in range(n_blocks):
        summary = words(words(table)[block] + _SUMMARY)
        floor = 0
        for word in range(n_words):
            mine = words(padded)[word]
            floor += popcount((summary[word] & ~mine) | (summary[n_words + word] & mine))
        floors[block] = floor

    # A tile is scanned only once the next is known, so that the next can be prefetched.
    tile = first_row = lanes = looked_at = work = np.int64(0)
    low = high = np.int64(0)  # this round takes the zones whose bound is from low to high
    while low <= query.cutoff:
        for block in range(n_blocks):
            if floors[block] > min(high, query.cutoff):
                continue
            head = words(table)[block]
            bounds = head + _SUMMARY + summary_bytes
            state = states + block * _STATE_BYTES
            zones_seen, tiles_seen = words(state), words(state + TILE_BYTES)
            digits = state + 2 * TILE_BYTES
            if floors[block] >= low:
                add_planes(bounds, planes, n_bits, zero, digits, n_digits, 0)
                for word in range(TILE_WORDS):
                    used = max(words(head)[0] - 64 * word, 0)
                    zones_seen[word] = -(1 << used) if used < 64 else 0
                    tiles_seen[word] = 0
            at_least(digits, n_digits, 2 * min(high, query.cutoff) + 1, -1, marks)
            for word in range(TILE_WORDS):
                fresh = words(marks)[word] & ~zones_seen[word]
                zones_seen[word] |= fresh
                while fresh:
                    number = pointer(head + _ZONE_TILE, np.uint8)[64 * word + lowest_bit(fresh)]
                    fresh &= fresh - 1
                    if (tiles_seen[number >> 6] >> (number & 63)) & 1:
                        continue
                    tiles_seen[number >> 6] |= 1 << (number & 63)
                    entry = pointer(head + _TILES + 8 * np.int64(number), np.uint32)
                    if (low << ROW_BITS) + np.int64(entry[0]) >= query.limit:
                        continue
                    following = bounds + 2 * n_bits * TILE_BYTES
                    following += np.int64(number) * (tile_bytes + ROW_NUMBER_BYTES)
                    if tile:
                        ahead = following - tile
                        looked_at += scan_tile(
                            query, tile, ahead, first_row, lanes, tile + tile_bytes
                        )
                    tile, first_row, lanes = following, np.int64(entry[0]), np.int64(entry[1])
                    work += 1
            if work + (looked_at - query.within) // _LOOKS_PER_TILE > budget:
                return budget + 1
        low, high = high + 1, high + 1 + high // 6
    if tile:
        scan_tile(query, tile, np.int64(0), first_row, lanes, tile + tile_bytes)
    return work

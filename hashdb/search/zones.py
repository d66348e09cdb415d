"""Exact search that skips rows: visit zones by rising lower bound until it passes the cut-off.

A zone is a few dozen similar rows. Where all of them agree on a bit and the query differs, each is
one further from the query, so the count of such bits bounds the distance from below.

A zone block (written by `search.organise`) holds up to 512 zones:

    head      int64: zones, rows, then the bits that are 1, and 0, throughout the block
    starts    uint32: how many of the block's rows come before each zone
    bounds    each zone's agreed bits as 2 * n_bits planes, so 512 bounds cost one tile's scan
    zones     uint32: word 0 of the zone's codes, word 1 and so on, then its ascending row numbers
"""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import (
    LANES,
    add_planes,
    at_least,
    close_lanes,
    int64,
    lowest_bit,
    pointer,
    popcount,
    prefetch,
    words,
)
from hashdb.kernels.jit import helper, inlined, shared
from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS
from hashdb.search.tiles import ROW_BITS, TILE_WORDS, code_bit, offer

MAX_ZONES = TILE_ROWS
STARTS_BYTES = 4 * MAX_ZONES + TILE_BYTES
PADDING_BYTES = 4 * LANES  # the last zone is read past its end
TOO_MUCH = 1 << 62

_QUEUE = 2 * MAX_ZONES
_AHEAD, _PREFETCH_BYTES = 8, 2048  # zones are prefetched this many turns early
# Work is counted in the time that a flat scan spends on one plane.
_ZONE_WORK, _WORD_WORK, _WASTED_LOOK_WORK = 12, 2, 6


@shared
def head_words(n_bits: int) -> int:
    return 2 + 2 * ((n_bits + 63) >> 6)


@shared
def starts_offset(n_bits: int) -> int:
    return (head_words(n_bits) + TILE_WORDS - 1) // TILE_WORDS * TILE_BYTES


@shared
def zones_offset(n_bits: int) -> int:
    return starts_offset(n_bits) + STARTS_BYTES + 2 * n_bits * TILE_BYTES


@shared
def row_bytes(n_bits: int) -> int:
    return 4 * ((n_bits + 31) >> 5) + 4


def block_bytes(n_bits: int, n_rows: Any) -> Any:
    return zones_offset(n_bits) + n_rows * row_bytes(n_bits) + PADDING_BYTES


@helper
def scratch_layout(zero: int, n_bits: int, n_digits: int, n_blocks: int) -> tuple[int, ...]:
    """Where the parts of `visit_zones`'s scratch memory start, and where it ends."""
    marks = zero + (n_digits + 1) * TILE_BYTES
    distances = marks + TILE_BYTES
    states = distances + 4 * LANES
    floors = states + n_blocks * (n_digits + 2) * TILE_BYTES
    opened = floors + 8 * n_blocks
    queue = opened + 8 * (n_blocks + 1)
    planes = queue + 16 * _QUEUE
    padded = planes + 8 * n_bits
    end = padded + 8 * ((n_bits + 63) >> 6)
    return zero, marks, distances, states, floors, opened, queue, planes, padded, end


@helper
def visit_zones(query: Any, code: int, table: int, n_blocks: int, scratch: int, budget: int) -> int:
    """Offer the query every zoned row that can matter, and return the work done.

    A row of `table` is a block's address and a copy of its head. Returns TOO_MUCH early when the
    bounds are too weak or the filter too strict to beat a flat scan, whose work is `budget`.
    """
    n_bits, n_digits = query.n_bits, query.n_digits + 1
    n_words, entry_bytes = (n_bits + 63) >> 6, 8 + 8 * head_words(n_bits)
    state_bytes = (1 + n_digits) * TILE_BYTES  # of an opened block: zones seen, then their bounds

    layout = scratch_layout(scratch, n_bits, query.n_digits, n_blocks)
    zero, marks, distances, states, floors, opened, queue, planes, padded, _ = layout
    for word in range(n_digits * TILE_WORDS):
        words(zero)[word] = 0
    for byte in range(8 * n_words):
        pointer(padded, np.uint8)[byte] = pointer(code, np.uint8)[byte] if 8 * byte < n_bits else 0
    for bit in range(n_bits):
        words(planes)[bit] = (bit + n_bits * code_bit(code, bit)) * TILE_BYTES
    for block in range(n_blocks):
        words(floors)[block] = 0
    for word in range(n_words):
        mine = words(padded)[word]
        for block in range(n_blocks):
            agreed = words(table + block * entry_bytes + 24 + 8 * word)
            words(floors)[block] += popcount((agreed[0] & ~mine) | (agreed[n_words] & mine))

    work = n_opened = low = high = int64(0)  # a round takes the bounds from low to high
    while low <= query.cutoff:
        if 2 * work > budget and high < query.cutoff:
            return TOO_MUCH
        first_new = n_opened
        for block in range(n_blocks):
            words(opened)[n_opened] = words(table + block * entry_bytes)[0]
            n_opened += (low <= words(floors)[block]) & (words(floors)[block] <= high)
        for slot in range(first_new, n_opened):
            block, state = words(opened)[slot], states + slot * state_bytes
            ahead = words(opened)[min(slot + 1, n_opened - 1)] - block
            bounds = block + starts_offset(n_bits) + STARTS_BYTES
            add_planes(bounds, planes, n_bits, zero, state + TILE_BYTES, n_digits, ahead)
            for word in range(TILE_WORDS):
                used = max(words(block)[0] - 64 * word, 0)
                words(state)[word] = -(1 << used) if used < 64 else 0
            work += 2 * n_bits
        queued = int64(0)
        for slot in range(n_opened):
            block, state = words(opened)[slot], states + slot * state_bytes
            if at_least(state + TILE_BYTES, n_digits, 2 * high + 1, -1, marks):
                queued = _enqueue(block, n_bits, marks, state, queue, queued)
            if queued > _QUEUE - MAX_ZONES or slot == n_opened - 1:
                work += _scan_queue(query, padded, queue, queued, low, distances)
                queued = int64(0)
                if work > budget:
                    return TOO_MUCH
        low = high + 1
        high = min(low + high // 8, query.cutoff)
    return work


@inlined
def _enqueue(block: int, n_bits: int, marks: int, seen: int, queue: int, queued: int) -> int:
    """Queue the address and size of each marked zone not seen yet. Returns the queue's length."""
    starts = pointer(block + starts_offset(n_bits), np.uint32)
    for word in range(TILE_WORDS):
        fresh = words(marks)[word] & ~words(seen)[word]
        words(seen)[word] |= fresh
        while fresh:
            zone = 64 * word + lowest_bit(fresh)
            fresh &= fresh - 1
            start = int64(starts[zone])
            words(queue)[2 * queued] = block + zones_offset(n_bits) + start * row_bytes(n_bits)
            words(queue)[2 * queued + 1] = int64(starts[zone + 1]) - start
            queued += 1
    return queued


@inlined
def _scan_queue(query: Any, code: int, queue: int, queued: int, low: int, distances: int) -> int:
    """Scan zones whose rows are all at least `low` away, and return the work done."""
    n_words = (query.n_bits + 31) >> 5
    work, ahead = 0, min(_AHEAD, queued)
    for position in range(-ahead, queued):
        if position + ahead < queued:
            later = words(queue + 16 * (position + ahead))
            end = later[0] + 4 * (n_words - 1) * later[1] + 4 * ((later[1] + LANES - 1) & -LANES)
            for line in range(later[0] & -64, min(end, later[0] + _PREFETCH_BYTES), 64):
                prefetch(line)
        if position < 0:
            continue
        zone, size = words(queue)[2 * position], words(queue)[2 * position + 1]
        rows = pointer(zone + 4 * n_words * size, np.uint32)
        work += _ZONE_WORK
        for first in range(0, size, LANES):
            cutoff = query.cutoff
            if first >= 4 * LANES:  # many rows with one code, of which the oldest win
                cutoff = (query.limit - 1 - int64(rows[first])) >> ROW_BITS
                if cutoff < low:
                    break
            work += _WORD_WORK * n_words
            close = close_lanes(zone + 4 * first, 4 * size, code, n_words, cutoff, distances)
            close &= (1 << min(size - first, LANES)) - 1
            while close:
                lane = lowest_bit(close)
                close &= close - 1
                row = int64(rows[first + lane])
                key = int64(pointer(distances, np.uint32)[lane]) << ROW_BITS | row
                if key >= query.limit or (
                    query.allowed and not (words(query.allowed)[row >> 6] >> (row & 63)) & 1
                ):
                    work += _WASTED_LOOK_WORK
                else:
                    offer(query, key)
    return work

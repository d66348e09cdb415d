"""Exact search that skips rows: visit zones by rising lower bound until it passes the cut-off.

A zone is a few dozen similar rows. Where all of them agree on a bit and the query differs, each is
one further from the query, so the count b of such bits bounds their distance from below.

That bound is weak when the nearest rows are many bits away. The code's bits are then dealt out to
m parts, and the rows are zoned once for each part. A row belongs to the first of the parts in which
it is closest to the query, and is passed over in the others. If it belongs to part p, it is at
least as far in each part as in p, and further in the p parts before. So the rows that belong to a
zone are at least `m * b + p` away, which is the zone's level.
"""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import (
    add_planes,
    address_of,
    at_least,
    int64,
    lowest_bit,
    pointer,
    popcount,
    record_at,
    words,
)
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import TILE_BYTES, score_digits
from hashdb.search.query import (
    MARKS,
    PLAN,
    QUERIES,
    QUERY,
    UNFINISHED,
    start_query,
)
from hashdb.search.zone_block import (
    MAX_ZONES,
    STARTS_BYTES,
    part_mask,
    starts_offset,
    unpack_kind,
    zones_offset,
)
from hashdb.search.zone_queue import BLOCK, TURN_BYTES, enqueue, scan_queue

_BLOCK_BYTES = BLOCK.itemsize
_LINK_BYTES = 24
_QUEUE = 2 * MAX_ZONES
_PATIENCE = 2  # a batch leaves the zones once they have lost this many budgets, net
_ZONE_WORK, _PLANE_WORK = 30, 6  # rough nanoseconds, to reach a zone and to add a plane of bounds


def block_table(addresses: np.ndarray, heads: np.ndarray, ranges: Any, n_bits: int) -> np.ndarray:
    """The kernel's table, from each block's address, head, and first and stop row."""
    n_zones, part, n_parts = unpack_kind(heads[:, 0])
    starts, zones = addresses + starts_offset(n_bits), addresses + zones_offset(n_bits)
    ranges = np.broadcast_to(ranges, (len(heads), 2))
    kinds = n_parts, part, part_mask(part, n_parts), n_zones
    return np.column_stack([*kinds, starts, zones, ranges, heads[:, 2:]])


def scratch_bytes(n_bits: int, n_blocks: int) -> int:
    """Enough for all that `visit_zones` lays out in its scratch memory."""
    each_block = (score_digits(n_bits) + 2) * TILE_BYTES + _LINK_BYTES
    return 4096 + TURN_BYTES * _QUEUE + 24 * n_bits + n_blocks * each_block


@kernel
def visit_zones(
    plan_words: np.ndarray,
    codes: np.ndarray,
    k: int,
    radius: int,
    arena: np.ndarray,
    stride: int,
    scratch: np.ndarray,
    budget: int,
) -> int:
    """Start a query in the arena for each code, and offer it every zoned row that can matter.

    A query becomes UNFINISHED when its zones look like more work than `budget`. Returns the work.
    """
    favour_size()
    plan = record_at(address_of(plan_words), PLAN)
    n_bits, n_digits, n_blocks = plan.n_bits, plan.n_digits, plan.n_zone_blocks
    n_words = (n_bits + 63) >> 6
    aligned = (address_of(arena) + TILE_BYTES - 1) & -TILE_BYTES
    marks, spare = aligned + MARKS, aligned + QUERIES + codes.shape[0] * stride

    zero = (address_of(scratch) + TILE_BYTES - 1) & -TILE_BYTES  # planes that hold the number 0
    # An opened block has a plane of the zones that were visited, and then their doubled bounds.
    state_bytes = (n_digits + 2) * TILE_BYTES
    states = zero + state_bytes
    # Each level has a linked list of the blocks that are due then. A link is three words: the
    # next link, the block's row in the table, and its state, or 0 if it is not opened yet.
    links = states + n_blocks * state_bytes
    lists = links + _LINK_BYTES * n_blocks
    queue = lists + 8 * (n_bits + 1)
    planes = queue + TURN_BYTES * _QUEUE
    code = planes + 8 * n_bits
    for word in range(state_bytes // 8):
        words(zero)[word] = 0

    total, credit = int64(0), _PATIENCE * budget
    for slot in range(codes.shape[0]):
        start_query(aligned + QUERIES + slot * stride, n_bits, k, radius)
        query = record_at(aligned + QUERIES + slot * stride, QUERY)
        if credit < 0:
            query.count, query.limit = UNFINISHED, 0
            continue
        words(code)[n_words - 1] = 0
        for byte in range(codes.shape[1]):
            pointer(code, np.uint8)[byte] = codes[slot, byte]
        _list_blocks(plan, code, radius, lists, links)

        work, level, unused_state = 2 * n_blocks, int64(0), states
        mask = n_planes = queued = int64(0)
        while level <= query.cutoff and work <= budget:
            link = words(lists)[level]
            while link and work <= budget:
                following, entry, state = words(link)[0], words(link)[1], words(link)[2]
                block = record_at(entry, BLOCK)
                if not state:
                    state = words(link)[2] = unused_state
                    unused_state += state_bytes
                    if block.mask != mask:
                        mask = block.mask
                        n_planes = _list_planes(code, n_bits, mask, planes)
                    later = record_at(words(following)[1] if following else entry, BLOCK)
                    bounds, ahead = block.starts + STARTS_BYTES, later.starts - block.starts
                    doubled = state + TILE_BYTES
                    add_planes(bounds, planes, n_planes, zero, doubled, n_digits + 1, ahead)
                    for word in range(TILE_BYTES // 8):
                        used = max(block.n_zones - 64 * word, int64(0))
                        words(state)[word] = -(1 << used) if used < 64 else 0
                    work += _PLANE_WORK * n_planes
                # At high levels, take several bounds at once. Long codes have too many levels.
                extra = min(level >> 3, query.cutoff - level) // block.n_parts
                high = level // block.n_parts + extra
                if at_least(state + 2 * TILE_BYTES, n_digits, high + 1, -1, marks):
                    queued = enqueue(entry, marks, state, queue, queued)
                due = level + (extra + 1) * block.n_parts
                if due <= query.cutoff:
                    words(link)[0], words(lists)[due] = words(lists)[due], link
                link = following
                if queued > _QUEUE - MAX_ZONES or (queued and not link):
                    work += _ZONE_WORK * queued
                    if work <= budget:
                        work += scan_queue(query, plan, code, queue, queued, level, aligned, spare)
                    queued = int64(0)
            level += 1
            if 2 * work > budget and level < query.cutoff:  # the later levels have more zones
                break
        if level <= query.cutoff or work > budget:
            query.count, query.limit = UNFINISHED, 0
        else:
            credit += 2 * budget // 3  # what it would take in a flat scan of the whole batch
        credit -= work
        total += work
    return total


@helper
def _list_blocks(plan: Any, code: int, radius: int, lists: int, links: int) -> None:
    """Put each block on the list of the lowest level that a zone in it can have."""
    favour_size()
    n_words, entry = (plan.n_bits + 63) >> 6, plan.zones
    for level in range(radius + 1):
        words(lists)[level] = 0
    for link in range(links, links + _LINK_BYTES * plan.n_zone_blocks, _LINK_BYTES):
        block, agreed, bound = record_at(entry, BLOCK), words(entry + _BLOCK_BYTES), int64(0)
        for word in range(n_words):
            mine = words(code)[word]
            bound += popcount((agreed[word] & ~mine) | (agreed[n_words + word] & mine))
        level = block.n_parts * bound + block.part
        if level <= radius:
            words(link)[0], words(link)[1], words(link)[2] = words(lists)[level], entry, int64(0)
            words(lists)[level] = link
        entry += _BLOCK_BYTES + 16 * n_words


@helper
def _list_planes(code: int, n_bits: int, mask: int, planes: int) -> int:
    """List the planes of bounds that mark zones which differ from the code in a bit of a part."""
    favour_size()
    count = int64(0)
    for first in range(0, n_bits, 32):
        mine, rest = int64(pointer(code, np.uint32)[first >> 5]), mask
        while rest:
            shift = lowest_bit(rest)
            rest &= rest - 1
            bit = first + (shift ^ 7)  # a code's first bit is the highest of its byte
            if bit < n_bits:
                words(planes)[count] = (bit + n_bits * ((mine >> shift) & 1)) * TILE_BYTES
                count += 1
    return count

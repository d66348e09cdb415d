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
    prefetch,
    record_at,
    words,
)
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import TILE_BYTES, code_planes, score_digits
from hashdb.search.lanes import LANES, close_lanes, prefetch_range
from hashdb.search.query import (
    MARKS,
    PLAN,
    QUERIES,
    QUERY,
    ROW_BITS,
    UNFINISHED,
    keep_best,
    offer,
    record,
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

BLOCK = record(  # a row of the table of blocks; the bits that are 1, and 0, in the block follow
    "n_parts",
    "part",
    "mask",  # of the part
    "n_zones",
    "starts",  # address
    "zones",  # address
    "first_row",  # rows outside this range have moved since the block was made
    "stop_row",
)
_BLOCK_BYTES = BLOCK.itemsize
_QUEUE = 2 * MAX_ZONES
_AHEAD = 12  # zones are prefetched this many turns early
_SHORT_QUEUE = 48  # levels with fewer zones are the near ones, where many zones hold hits
_PATIENCE = 2  # a batch leaves the zones once they have lost this many budgets, net
# Work is counted in rough nanoseconds.
_ZONE_WORK, _WORD_WORK, _LOOK_WORK, _PLANE_WORK = 30, 6, 12, 6


def block_table(addresses: np.ndarray, heads: np.ndarray, ranges: Any, n_bits: int) -> np.ndarray:
    """The kernel's table, from each block's address, head, and first and stop row."""
    n_zones, part, n_parts = unpack_kind(heads[:, 0])
    starts, zones = addresses + starts_offset(n_bits), addresses + zones_offset(n_bits)
    ranges = np.broadcast_to(ranges, (len(heads), 2))
    kinds = n_parts, part, part_mask(part, n_parts), n_zones
    return np.column_stack([*kinds, starts, zones, ranges, heads[:, 2:]])


def scratch_bytes(n_bits: int, n_blocks: int) -> int:
    """Enough for all that `visit_zones` lays out in its scratch memory."""
    each_block = (score_digits(n_bits) + 2) * TILE_BYTES + 24
    return 4096 + 24 * (_QUEUE + code_planes(n_bits)) + n_blocks * each_block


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
    lists = links + 24 * n_blocks
    queue = lists + 8 * (n_bits + 1)
    planes = queue + 24 * _QUEUE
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
                    add_planes(bounds, planes, n_planes, zero, state + 64, n_digits + 1, ahead)
                    for word in range(TILE_BYTES // 8):
                        used = max(block.n_zones - 64 * word, int64(0))
                        words(state)[word] = -(1 << used) if used < 64 else 0
                    work += _PLANE_WORK * n_planes
                # Far out, a block's turn takes in several bounds, or long codes would take many.
                extra = min(level >> 3, query.cutoff - level) // block.n_parts
                high = level // block.n_parts + extra
                if at_least(state + 2 * TILE_BYTES, n_digits, high + 1, -1, marks):
                    queued = _enqueue(entry, marks, state, queue, queued)
                due = level + (extra + 1) * block.n_parts
                if due <= query.cutoff:
                    words(link)[0], words(lists)[due] = words(lists)[due], link
                link = following
                if queued > _QUEUE - MAX_ZONES or (queued and not link):
                    work += _ZONE_WORK * queued
                    if work <= budget:
                        work += _scan_queue(query, plan, code, queue, queued, level, aligned, spare)
                    queued = int64(0)
            level += 1
            if 2 * work > budget and level < query.cutoff:  # the later levels have more zones
                break
        if level <= query.cutoff or work > budget:
            query.count, query.limit = UNFINISHED, 0
            credit -= budget
        credit += budget - work
        total += work
    return total


@helper
def _list_blocks(plan: Any, code: int, radius: int, lists: int, links: int) -> None:
    """Put each block on the list of the lowest level that a zone in it can have."""
    favour_size()
    n_words, entry = (plan.n_bits + 63) >> 6, plan.zones
    for level in range(radius + 1):
        words(lists)[level] = 0
    for link in range(links, links + 24 * plan.n_zone_blocks, 24):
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


@helper
def _enqueue(entry: int, marks: int, seen: int, queue: int, queued: int) -> int:
    """Queue each marked zone of a block that was not seen yet. Returns the queue's length."""
    favour_size()
    starts, fresh, filled = record_at(entry, BLOCK).starts, words(marks), int64(0)
    for word in range(TILE_BYTES // 8):
        fresh[word] &= ~words(seen)[word]
        words(seen)[word] |= fresh[word]
        filled |= int64(fresh[word] != 0) << word
    while filled:  # one loop over all words, because each loop's end is mispredicted
        word = lowest_bit(filled)
        start = starts + 4 * (64 * word + lowest_bit(fresh[word]))
        fresh[word] &= fresh[word] - 1
        filled &= filled - int64(fresh[word] == 0)
        prefetch(start)
        words(queue)[3 * queued], words(queue)[3 * queued + 1] = entry, start
        queued += 1
    return queued


@helper
def _scan_queue(
    query: Any,
    plan: Any,
    code: int,
    queue: int,
    queued: int,
    level: int,
    distances: int,
    spare: int,
) -> int:
    """Scan zones of at least the given level, and return the work done.

    A turn in the queue is a block and the address of a zone's start. A few turns before it is
    scanned, that is replaced by the zone's address and size, and the zone is prefetched.
    """
    favour_size()
    n_words, work = (plan.n_bits + 31) >> 5, int64(0)
    for position in range(-_AHEAD, queued):
        if position + _AHEAD < queued:
            turn = words(queue + 24 * (position + _AHEAD))
            start = int64(pointer(turn[1], np.uint32)[0])
            size = turn[2] = int64(pointer(turn[1], np.uint32)[1]) - start
            zone = turn[1] = record_at(turn[0], BLOCK).zones + 4 * (n_words + 1) * start
            n_columns = n_words + int64(queued < _SHORT_QUEUE)  # with the row numbers
            if size <= LANES:
                prefetch_range(zone, 4 * (n_columns * size + (-size & 15)))  # whole chunks are read
            else:
                for column in range(n_columns):
                    prefetch_range(zone + 4 * column * size, 4 * size)
        if position < 0:
            continue
        turn = words(queue + 24 * position)
        block, zone, size = record_at(turn[0], BLOCK), turn[1], turn[2]
        rows = pointer(zone + 4 * n_words * size, np.uint32)
        first = int64(0)
        while first < size:
            cutoff = query.cutoff
            if first >= 2 * LANES:  # many rows with the same bits, of which the oldest win ties
                cutoff = (query.limit - 1 - int64(rows[first])) >> ROW_BITS
                if cutoff < level:
                    break
            work += _WORD_WORK * n_words
            lanes = zone + 4 * first
            close = close_lanes(lanes, size - first, 4 * size, code, n_words, cutoff, distances)
            while close:
                lane = lowest_bit(close)
                close &= close - 1
                work += _LOOK_WORK
                row = int64(rows[first + lane])
                key = int64(pointer(distances, np.uint32)[lane]) << ROW_BITS | row
                if (
                    key < query.limit
                    and block.first_row <= row < block.stop_row
                    and (not plan.allowed or (words(plan.allowed)[row >> 6] >> (row & 63)) & 1)
                    and _belongs(block, lanes + 4 * lane, size, code, n_words)
                    and offer(query, key)
                ):
                    keep_best(query, spare)
            first += LANES
    return work


@helper
def _belongs(block: Any, theirs: int, size: int, code: int, n_words: int) -> bool:
    """Whether the block's part is the first in which a row of a zone is closest to the code."""
    favour_size()
    best, owner = int64(1 << 32), int64(0)
    first_mask = (block.mask >> block.part) | (block.mask >> block.part << block.n_parts)
    for part in range(block.n_parts):
        distance = int64(0)
        for word in range(n_words):
            differing = pointer(theirs, np.uint32)[word * size] ^ pointer(code, np.uint32)[word]
            distance += popcount(int64(differing) & (first_mask << part))
        if distance < best:
            best, owner = distance, part
    return owner == block.part

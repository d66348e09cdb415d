"""The queue of zones that a query is about to scan. It lets their memory be fetched ahead."""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import (
    int64,
    lowest_bit,
    pointer,
    popcount,
    prefetch,
    record_at,
    words,
)
from hashdb.kernels.jit import helper
from hashdb.kernels.planes import TILE_BYTES
from hashdb.search.lanes import LANES, PREFETCH_BYTES, close_lanes, prefetch_range
from hashdb.search.query import ROW_BITS, keep_best, offer, record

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
TURN_BYTES = 24  # a zone's entry in the queue is three words
_AHEAD = 12  # zones are prefetched this many turns early
_SHORT_QUEUE = 48  # levels with fewer zones are the near ones, where many zones hold hits
_WORD_WORK, _LOOK_WORK = 6, 12  # rough nanoseconds, for a word of LANES codes and for a close row


@helper
def enqueue(entry: int, marks: int, seen: int, queue: int, queued: int) -> int:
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
        turn = words(queue + TURN_BYTES * queued)
        turn[0], turn[1] = entry, start
        queued += 1
    return queued


@helper
def scan_queue(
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
            turn = words(queue + TURN_BYTES * (position + _AHEAD))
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
        turn = words(queue + TURN_BYTES * position)
        block, zone, size = record_at(turn[0], BLOCK), turn[1], turn[2]
        rows = pointer(zone + 4 * n_words * size, np.uint32)
        first, cutoff = int64(0), query.cutoff
        while first < size and cutoff >= level:
            if size - first > PREFETCH_BYTES // 4:
                for word in range(n_words):
                    prefetch_range(zone + 4 * (word * size + first) + PREFETCH_BYTES, 4 * LANES)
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
                # The zone's later rows are newer than this one, so they may lose even a tie.
                cutoff = (query.limit - 1 - row) >> ROW_BITS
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

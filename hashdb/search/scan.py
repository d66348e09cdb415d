"""The search kernel: zones where there are some, then a flat scan of the other rows."""

from typing import Any, NamedTuple

import numpy as np

from hashdb.kernels.intrinsics import address_of, int64, take_ticket, words
from hashdb.kernels.jit import inlined, kernel
from hashdb.kernels.planes import BLOCK_ROWS, BLOCK_TILES, TILE_BYTES, TILE_ROWS
from hashdb.search.tiles import (
    QUERY,
    ROW_BITS,
    ROW_MASK,
    TILE_WORDS,
    capacity,
    keep_best,
    restart,
    scan_tile,
    set_code,
)
from hashdb.search.zones import TOO_MUCH, scratch_layout, visit_zones

GROUP = 32  # queries that pass over a tile while it is in the cache
UNFINISHED = -1
_TICKET_BLOCKS = 8
_PREFETCH_BYTES, _PREFETCHERS = 48 << 10, 4


class Plan(NamedTuple):
    """What `search` reads. It gets the fields as an array, which is quicker to pass."""

    n_bits: int
    n_digits: int  # of a score
    n_rows: int
    allowed: int  # address of the bitmap of rows that may be returned, or 0 for all
    blocks: int  # address of the flat blocks' addresses
    first_block: int  # the first that no zone covers
    tickets: int  # address of a counter by which threads split the blocks, or 0
    n_zone_blocks: int
    budget: int  # the work after which zones give up


@kernel
def search(
    plan: np.ndarray,
    zones: np.ndarray | None,
    codes: np.ndarray,
    k: int,
    radius: int,
    distances: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Write each code's best k rows within `radius`, end to end, and how many each has.

    Without `zones` their code is not even compiled. A query for which they do not pay gets the
    count UNFINISHED. Returns the number of hits written.
    """
    n_bits, n_digits, n_rows, allowed, blocks, first_block, tickets, n_zone_blocks, budget = plan
    group = min(len(codes), GROUP if tickets else min(GROUP, (1 << 20) // k + 1))
    own_bytes = 8 * (2 * n_bits + 2 + capacity(k))
    scratch_start = (n_digits + 1) * TILE_BYTES
    spare_start = scratch_start + scratch_layout(int64(0), n_bits, n_digits, n_zone_blocks)[-1]
    own_start = spare_start + 8 * (257 + capacity(k))
    arena = np.empty(TILE_BYTES + own_start + group * own_bytes, np.uint8)
    queries = np.empty(group, QUERY)
    room = (address_of(arena) + TILE_BYTES - 1) & -TILE_BYTES
    written = 0
    for start in range(0, len(codes), group):
        size = min(group, len(codes) - start)
        for slot in range(size):
            query = queries[slot]
            query.n_bits, query.n_digits, query.allowed, query.k = n_bits, n_digits, allowed, k
            query.digits, query.marks = room, room + n_digits * TILE_BYTES
            query.spare, query.planes = room + spare_start, room + own_start + slot * own_bytes
            query.histogram = query.planes + 8 * (n_bits + 1)
            query.keys = query.histogram + 8 * (n_bits + 1)
            query.given_up = False
            code = address_of(codes) + (start + slot) * codes.shape[1]
            set_code(query, code)
            restart(query, radius)
            if zones is not None:
                table, scratch = address_of(zones), room + scratch_start
                work = visit_zones(query, code, table, n_zone_blocks, scratch, budget)
                query.given_up = work == TOO_MUCH
        _scan_flat(queries, size, blocks, first_block, n_rows, tickets)
        for slot in range(size):
            query = queries[slot]
            counts[start + slot] = UNFINISHED
            if not query.given_up:
                keep_best(query, int64(0))
                counts[start + slot] = query.count
                for position in range(query.count):
                    distances[written] = words(query.keys)[position] >> ROW_BITS
                    rows[written] = words(query.keys)[position] & ROW_MASK
                    written += 1
    arena[0] = 0  # the last use of an array frees it, and until here only addresses were used
    return written


@inlined
def _scan_flat(
    queries: Any, size: int, blocks: int, first_block: int, n_rows: int, tickets: int
) -> None:
    """Scan blocks in row order. Threads that share the counter `tickets` split them up."""
    n_blocks = (n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    block = stop = first_block
    while True:
        if block == stop:
            block = first_block + take_ticket(tickets) * _TICKET_BLOCKS if tickets else block
            stop = block + _TICKET_BLOCKS
        if block >= n_blocks:
            return
        following = words(blocks)[min(block + 1, n_blocks - 1)]
        _scan_block(queries, size, words(blocks)[block], following, block, n_rows)
        block += 1


@inlined
def _scan_block(
    queries: Any, size: int, start: int, following: int, block: int, n_rows: int
) -> None:
    """Pass all queries over each tile while it is in the cache. The first few prefetch."""
    tile_bytes, allowed = (queries[0].n_bits + queries[0].n_digits) * TILE_BYTES, queries[0].allowed
    lead = min(_PREFETCH_BYTES // tile_bytes + 1, BLOCK_TILES)
    for number in range(min(BLOCK_TILES, (n_rows - block * BLOCK_ROWS - 1) // TILE_ROWS + 1)):
        row, tile = block * BLOCK_ROWS + number * TILE_ROWS, start + number * tile_bytes
        if allowed:
            wanted = 0
            for word in range(TILE_WORDS):
                wanted |= words(allowed)[(row >> 6) + word]
            if not wanted:
                continue
        later = start if number + lead < BLOCK_TILES else following
        later += (number + lead) % BLOCK_TILES * tile_bytes
        for slot in range(size):
            query = queries[slot]
            if row < query.limit and not query.given_up:  # else k older rows are at distance 0
                ahead = later - tile if slot < _PREFETCHERS else 0
                scan_tile(query, tile, ahead, row, min(TILE_ROWS, n_rows - row))

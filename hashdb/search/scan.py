"""The flat scan: every query against every tile that no zone covers. It ends each search."""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import (
    address_of,
    int64,
    lowest_bit,
    pointer,
    popcount,
    record_at,
    take_ticket,
    words,
)
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import BLOCK_TILES, TILE_BYTES, TILE_ROWS
from hashdb.search.query import (
    MARKS,
    PLAN,
    QUERIES,
    QUERY,
    QUERY_BYTES,
    ROW_BITS,
    ROW_MASK,
    keep_best,
    offer,
    start_query,
)
from hashdb.search.tiles import first_close_tile

_TICKET_TILES = 8 * BLOCK_TILES
_WORDS = TILE_BYTES // 8
_MANY_MARKS = 2  # in one word


@kernel
def scan(
    plan_words: np.ndarray,
    codes: np.ndarray,
    k: int,
    radius: int,
    arena: np.ndarray,
    stride: int,
    resume: bool,
    distances: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Write each code's best k rows within `radius`, end to end, and how many each code has.

    With `resume`, the arena already holds the queries and their hits from zones. Returns the number
    of hits written.
    """
    favour_size()
    plan, n_queries = record_at(address_of(plan_words), PLAN), codes.shape[0]
    n_bits, n_digits = plan.n_bits, plan.n_digits
    digits = (address_of(arena) + TILE_BYTES - 1) & -TILE_BYTES
    first = digits + QUERIES
    spare = first + n_queries * stride
    for slot in range(n_queries):
        if not resume:
            start_query(first + slot * stride, n_bits, k, radius)
        _choose_planes(first + slot * stride, address_of(codes) + slot * codes.shape[1], plan)

    # All queries pass over a few tiles while those are in the cache, and prefetch the next few.
    # A single query prefetches only the planes that it reads, and several each take a share.
    n_planes, n_tiles = n_bits + n_digits, plan.n_tiles
    tile_bytes, share = n_planes * TILE_BYTES, (n_planes + n_queries - 1) // n_queries
    number = ticket_end = int64(0)  # these count the tiles of unzoned blocks only
    while True:
        if number == ticket_end and plan.tickets:
            number = take_ticket(plan.tickets) * _TICKET_TILES
            ticket_end = number + _TICKET_TILES
        if number >= n_tiles:
            break
        size = min(plan.pass_tiles, n_tiles - number)
        start, tiles = _locate(plan, number)
        ahead = _locate(plan, min(number + size, n_tiles - 1))[1] - tiles
        stop = start + size
        for slot in range(n_queries):
            query = record_at(first + slot * stride, QUERY)
            offsets = first + slot * stride + QUERY_BYTES
            fetched, n_fetched = offsets, query.n_planes + n_digits
            if n_queries > 1:
                fetched = plan.all_planes + 8 * slot * share
                n_fetched = min(share, n_planes - slot * share)
            tile, word = start, int64(0)
            while tile < stop and tile * TILE_ROWS < query.limit:  # or k older rows are identical
                # A tie at the cut-off loses to older rows, hence the subtraction of the row.
                reach = ((query.limit - 1 - tile * TILE_ROWS) >> ROW_BITS) - query.base
                invert = -int64(query.sign > 0)
                skipped = first_close_tile(
                    tiles + (tile - start) * tile_bytes,
                    stop - tile,
                    n_bits,
                    n_digits,
                    offsets,
                    query.n_planes,
                    query.sign * reach - invert,
                    invert,
                    plan.allowed + int64(plan.allowed != 0) * tile * TILE_BYTES,
                    digits,
                    digits + MARKS,
                    ahead,
                    fetched,
                    n_fetched,
                )
                tile += skipped
                if tile < stop:
                    word = _offer_marked(query, plan, digits, tile, 0 if skipped else word, spare)
                    tile += word == 0
        number += size

    written = int64(0)
    for slot in range(n_queries):
        query = record_at(first + slot * stride, QUERY)
        if query.count > 0:
            keep_best(query, spare)
        words(address_of(counts))[slot] = query.count
        for position in range(query.count):
            key = words(query.keys)[position]
            pointer(address_of(distances), np.int32)[written] = key >> ROW_BITS
            words(address_of(rows))[written] = key & ROW_MASK
            written += 1
    return written


@helper
def _offer_marked(query: Any, plan: Any, digits: int, tile: int, word: int, spare: int) -> int:
    """Offer the marked rows from a word of the marks on, and return 0.

    While the cut-off falls fast, marking afresh is quicker than looking at each row. Then return
    the word at which to go on.
    """
    favour_size()
    cutoff = query.cutoff
    while word < _WORDS:
        close = words(digits + MARKS)[word]
        if query.cutoff < cutoff and popcount(close) > _MANY_MARKS:
            return word
        while close:
            lane = lowest_bit(close)
            close &= close - 1
            score, digit = int64(0), plan.n_digits
            while digit:
                digit -= 1
                score += score + ((words(digits)[_WORDS * digit + word] >> lane) & 1)
            row = tile * TILE_ROWS + 64 * word + lane
            key = (query.base + query.sign * score) << ROW_BITS | row
            if row < plan.n_rows and 0 <= key < query.limit and offer(query, key):
                keep_best(query, spare)
        word += 1
    return int64(0)


@helper
def _locate(plan: Any, number: int) -> tuple[int, int]:
    """An unzoned tile's number among all tiles, and its address."""
    block, place = words(plan.unzoned)[number >> 3], number & 7
    offset = place * (plan.n_bits + plan.n_digits) * TILE_BYTES
    return BLOCK_TILES * block + place, words(plan.blocks)[block] + offset


@helper
def _choose_planes(address: int, code: int, plan: Any) -> None:
    """List the planes that a query adds for its packed `code`, and then those of the zero count."""
    favour_size()
    query, offsets, ones = record_at(address, QUERY), words(address + QUERY_BYTES), int64(0)
    for bit in range(plan.n_bits):
        ones += (int64(pointer(code, np.uint8)[bit >> 3]) >> (~bit & 7)) & 1
    wanted = int64(2 * ones <= plan.n_bits)
    query.sign = 1 - 2 * wanted
    query.base = ones - query.sign * plan.n_bits
    count = int64(0)
    for bit in range(plan.n_bits):
        offsets[count] = bit * TILE_BYTES
        count += (int64(pointer(code, np.uint8)[bit >> 3]) >> (~bit & 7)) & 1 == wanted
    query.n_planes = count
    for digit in range(plan.n_digits):
        offsets[count + digit] = (plan.n_bits + digit) * TILE_BYTES

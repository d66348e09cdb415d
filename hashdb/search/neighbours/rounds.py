"""Search a part's cells with a group of queries.

Each cell gets a key: the cost of a row in it whose cosine with the query, seen from the centre, is
the part's setting. A query first seeds its bound from the cell with the lowest key. Then, in rounds
that grow, it visits the cells whose keys beat the bound, and compares the rows that survive.

Within a round all queries meet a cell while it is in the cache. A query always takes its cells in
the order of their numbers, so its hits do not depend on the others in its group.
"""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import int64, lowest_bit, pointer, record_at
from hashdb.kernels.jit import helper, inlined, summing_helper
from hashdb.kernels.planes import TILE_ROWS
from hashdb.search.neighbours.costs import squared_length
from hashdb.search.neighbours.lists import lowest_key, marks_at_most, take_lowest
from hashdb.search.neighbours.sketches import LIKELY_SLACK, compare_slots
from hashdb.search.neighbours.state import (
    MATRIX,
    PLAN,
    QUERY,
    QUERY_BYTES,
    locate,
    stall,
)
from hashdb.search.neighbours.visit import SURVIVOR_BYTES, SURVIVOR_ROOM, VISIT_BYTES, visit

SEEN_BITS = 9
TAKEN_AT = VISIT_BYTES  # where in the call's scratch memory the slots to compare are listed
ROUND_BYTES = TAKEN_AT + 4 * SURVIVOR_ROOM
_FIRST_ROUND, _GROWTH = 8, 3


@inlined
def slot_work(call: Any) -> int:
    """About the nanoseconds that it takes to fetch and compare one slot."""
    return 10 + record_at(call.plan, PLAN).n_features // 16


@inlined
def _cell_work(part: Any) -> int:
    return 200 + 2 * record_at(part.centres, MATRIX).width


@summing_helper
def write_keys(is_ip: bool, part: Any, query: Any, products: int) -> None:
    """Turn the query's products with the centres into the cells' keys."""
    keys, lengths = pointer(products, np.float32), pointer(part.lengths, np.float32)
    lows, highs = pointer(part.lows, np.float32), pointer(part.highs, np.float32)
    cosine, n_planes = np.float32(part.cosine), record_at(part.centres, MATRIX).width
    if is_ip:
        for cell in range(part.n_cells):
            keys[cell] = -keys[cell] - cosine * highs[cell]
        return
    own = np.float32(squared_length(query.projected, n_planes) + query.outside**2)
    for cell in range(part.n_cells):
        gap = max(own + lengths[cell] - np.float32(2) * keys[cell], np.float32(0))
        along = cosine * np.sqrt(gap)
        rho = min(max(along, lows[cell]), highs[cell])
        keys[cell] = gap + rho * (rho - np.float32(2) * along)


@helper
def seed(call: Any, part: Any, query: Any, keys: int) -> None:
    """Compare the best rows of the first cells until k are known. Then list the cells to visit."""
    values, cells = pointer(keys, np.float32), pointer(query.cells, np.int32)
    listed_keys, n_cut_short = pointer(query.cell_keys, np.float32), 0
    while query.n_uppers < call.k and not (query.stalled or query.flat):
        key, first = lowest_key(keys, part.n_cells), 0
        query.work += 3 * _cell_work(part)
        if not key < np.inf or query.work > call.flat_work:
            query.flat = True
            break
        while not marks_at_most(keys, first, part.n_cells, key):
            first += 64
        cell = first + lowest_bit(marks_at_most(keys, first, part.n_cells, key))
        values[cell], address = np.inf, locate(part.cells, cell)
        if address < 0:
            stall(call, query, address)
        elif visit(call, part, query, address, int64(0), call.k + call.k // 2 + 6):
            cells[n_cut_short], listed_keys[n_cut_short] = cell, key
            n_cut_short += 1
        _compare_survivors(call, part, query, np.inf)
    query.n_cells = 0
    if query.stalled or query.flat:
        return
    limit, count = np.float32((query.local - query.offset) / query.factor), 0
    for place in range(n_cut_short):  # their other rows are still to be met, and soon
        values[cells[place]] = min(listed_keys[place], lowest_key(keys, part.n_cells), limit)
    for first in range(0, part.n_cells, 64):
        marks = marks_at_most(keys, first, part.n_cells, limit)
        while marks:
            cells[count] = first + lowest_bit(marks)
            listed_keys[count] = values[cells[count]]
            count += 1
            marks &= marks - 1
    query.n_cells = count


@helper
def visit_in_rounds(call: Any, part: Any, queries: int, n_queries: int, room: int) -> None:
    """Visit the cells that `seed` listed. `room` holds two int32 for each, and one a cell."""
    wanted, total = _FIRST_ROUND, 0
    for number in range(n_queries):
        total += record_at(queries + number * QUERY_BYTES, QUERY).n_cells
    visits = pointer(room, np.int32)  # each is a cell times the number of queries, plus a query
    while True:
        count = 0
        for number in range(n_queries):
            query = record_at(queries + number * QUERY_BYTES, QUERY)
            if query.n_cells:
                limit = (query.local - query.offset) / query.factor
                taken, query.n_cells = take_lowest(
                    query.cell_keys, query.cells, query.n_cells, limit, wanted, room + 4 * count
                )
                query.work += taken * _cell_work(part)
                query.flat = query.work > call.flat_work
                if query.flat or query.stalled:
                    taken = query.n_cells = 0
                for place in range(count, count + taken):
                    visits[place] = visits[place] << 16 | number
                count += taken
        if not count:
            return
        ordered = room if n_queries == 1 else _by_cell(room, count, part.n_cells, room + 4 * total)
        _visit_all(call, part, queries, ordered, count)
        for number in range(n_queries):
            query = record_at(queries + number * QUERY_BYTES, QUERY)
            _compare_survivors(call, part, query, query.bound)
        wanted *= _GROWTH


@inlined
def _by_cell(visits: int, count: int, n_cells: int, out: int) -> int:
    """Sort visits by counting. Returns `out`, where they then lie."""
    given, ordered = pointer(visits, np.int32), pointer(out, np.int32)
    starts = pointer(out + 4 * count, np.int32)
    for cell in range(n_cells + 1):
        starts[cell] = 0
    for place in range(count):
        starts[(given[place] >> 16) + 1] += 1
    for cell in range(n_cells):
        starts[cell + 1] += starts[cell]
    for place in range(count):
        ordered[starts[given[place] >> 16]] = given[place]
        starts[given[place] >> 16] += 1
    return out


@inlined
def _visit_all(call: Any, part: Any, queries: int, visits: int, count: int) -> None:
    """The first visit of a cell prefetches the next cell."""
    listed, end = pointer(visits, np.int32), 0
    for place in range(count):
        cell, ahead = int64(listed[place]) >> 16, 0
        if place == end:
            while end < count and listed[end] >> 16 == cell:
                end += 1
            if end < count:
                ahead = max(locate(part.cells, int64(listed[end]) >> 16), 0)
        query = record_at(queries + (listed[place] & 0xFFFF) * QUERY_BYTES, QUERY)
        address = locate(part.cells, cell)
        if address < 0:
            stall(call, query, address)
            continue
        if query.n_survivors > SURVIVOR_ROOM - TILE_ROWS:
            _compare_survivors(call, part, query, query.bound)
        visit(call, part, query, address, ahead, int64(0))


@helper
def _compare_survivors(call: Any, part: Any, query: Any, bound: float) -> None:
    """Compare them, the most promising first, until the others cannot beat the falling bound.

    With an infinite `bound`, compare them all.
    """
    taken, seen = pointer(call.scratch + TAKEN_AT, np.int32), pointer(query.seen, np.int32)
    slots, wanted = query.survivors + SURVIVOR_BYTES, 2 * call.k
    while query.n_survivors:
        limit = np.inf
        if bound < np.inf:
            limit = (query.bound - query.offset) / query.factor
        else:
            wanted = SURVIVOR_ROOM
        count, query.n_survivors = take_lowest(
            query.survivors, slots, query.n_survivors, limit, wanted, call.scratch + TAKEN_AT
        )
        fresh = 0
        for place in range(count):
            slot = taken[place]
            memory = (int64(slot) * 0x9E3779B1 >> 20) & ((1 << SEEN_BITS) - 1)
            taken[fresh] = slot
            fresh += seen[memory] != slot
            seen[memory] = slot
        query.work += fresh * slot_work(call)
        compare_slots(call, part, query, call.scratch + TAKEN_AT, fresh, LIKELY_SLACK, True)
        wanted *= _GROWTH

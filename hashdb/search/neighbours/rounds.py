"""Search a part's cells with a group of queries.

A query takes the cells in the order of their keys: the cost of a row that leans towards the query
by a typical amount. The first cell's best rows seed its bound. It then goes on, in rounds that
grow, while either of two rules holds for the next cell:

- Reach: the cell's key is within some distance of the k-th cost, which shrinks as cells are
  visited. This is the cheaper rule for queries like the data.
- Patience: the cell's rank is within a multiple of that at which most of the best rows had been
  met. This needs no geometry, and so covers other queries, a large k and filters.

Within a round all queries meet a cell while it is in the cache. A query always takes a round's
cells in the order of their numbers, so its hits do not depend on the others in its group.
"""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import int64, pointer, record_at, words
from hashdb.kernels.jit import helper, inlined, summing_helper
from hashdb.kernels.planes import TILE_ROWS
from hashdb.search.neighbours.costs import squared_length
from hashdb.search.neighbours.layout import MAX_SLOTS
from hashdb.search.neighbours.lists import peek, set_key, start_queue, take_lowest
from hashdb.search.neighbours.sketches import LIKELY_SLACK, compare_slots
from hashdb.search.neighbours.state import (
    IP,
    MATRIX,
    PLAN,
    QUERY,
    QUERY_BYTES,
    SHELF,
    locate,
    prefetch_bytes,
    stall,
)
from hashdb.search.neighbours.visit import SURVIVOR_BYTES, SURVIVOR_ROOM, VISIT_BYTES, visit

SEEN_BITS = 9
_TAKEN = VISIT_BYTES  # where in the call's scratch memory the slots to compare are listed
ROUND_BYTES = _TAKEN + 4 * SURVIVOR_ROOM
MOST_IN_ROUND = 256  # cells for each query

_LEAN = 0.5  # the cosine of query and row, seen from the centre, that keys assume
_WIDE = 2  # times the typical radius of a cell
_FATIGUE = 0.06  # by which the reach shrinks when the rank grows by the factor e
# A query that lies further from its nearest centre than all of that centre's rows is unlike those
# that the part measured itself with. Each third of a radius further is one unit of strangeness,
# which adds this much reach and patience.
_STRANGE_REACH, _STRANGE_PATIENCE, _MOST_STRANGE = 0.15, 3.0, 2.0
_STRAGGLERS = 8  # one in this many of the best rows may have been met late
FIRST_ROUND, _GROWTH = 24, 3
_FEW_VISITS = 80  # are sorted by insertion


@inlined
def slot_work(call: Any) -> int:
    """About the nanoseconds that it takes to fetch and compare one slot."""
    return 10 + record_at(call.plan, PLAN).n_features // 16


@inlined
def _cell_work(part: Any) -> int:
    return 200 + 2 * record_at(part.centres, MATRIX).width


@summing_helper
def write_keys(is_ip: bool, part: Any, query: Any, products: int) -> None:
    """Queue the cells for a query, given its products with their centres.

    The nearest centre comes first, since a copy of the query would be filed there. Under the inner
    product, a cell comes sooner if one of its rows lies unusually far out.
    """
    keys, given = pointer(query.keys, np.float32), pointer(products, np.float32)
    lows, highs = pointer(part.lows, np.float32), pointer(part.highs, np.float32)
    lengths, n_planes = pointer(part.lengths, np.float32), record_at(part.centres, MATRIX).width
    if is_ip:
        for cell in range(part.n_cells):
            excess = max(highs[cell] - np.float32(_WIDE * part.radius), np.float32(0))
            keys[cell] = -given[cell] - np.float32(_LEAN) * excess
        start_queue(query.keys, part.n_cells)
        query.least_kth = -np.inf
        return
    own = np.float32(squared_length(query.projected, n_planes) + query.outside**2)
    for cell in range(part.n_cells):
        keys[cell] = max(own + lengths[cell] - np.float32(2) * given[cell], np.float32(0))
    start_queue(query.keys, part.n_cells)
    nearest, position = peek(query.keys, part.n_cells)
    beyond = np.sqrt(np.float64(nearest)) / max(highs[position], 1e-30) - 1
    query.strangeness = min(max(3 * beyond, query.strangeness), _MOST_STRANGE)
    home = nearest + np.float32(1e-6) * own
    for cell in range(part.n_cells):
        along = np.float32(_LEAN) * np.sqrt(keys[cell])
        rho = min(max(along, lows[cell]), highs[cell])
        key = keys[cell] + rho * (rho - np.float32(2) * along)
        keys[cell] = key if keys[cell] > home else np.float32(0)
    start_queue(query.keys, part.n_cells)
    query.least_kth = (1 - _LEAN**2) * nearest


@helper
def seed(call: Any, part: Any, query: Any, room: int) -> None:
    """Compare the best rows of the first cells until k are known.

    A cell that had more to give goes back into the queue. `room` holds a pair for each cell.
    """
    favour_size()
    n_returned = 0
    while query.n_uppers < call.k and not (query.stalled or query.flat):
        key, cell = peek(query.keys, part.n_cells)
        address = locate(part.cells, cell)
        query.work += 2 * _cell_work(part)
        if not key < np.inf or query.work > call.flat_work:
            query.flat = True
        elif address < 0:
            stall(call, query, address)
        else:
            set_key(query.keys, part.n_cells, cell, np.inf)
            query.n_visited, query.rank = query.n_visited + 1, query.rank + 1
            wanted = call.k + call.k // 2 + 6
            prefetch_bytes(address, record_at(part.cells, SHELF).item_bytes)
            if visit(call, part, query, address, wanted, query.rank, int64(0), int64(0)):
                words(room)[2 * n_returned], pointer(room, np.float64)[2 * n_returned + 1] = (
                    cell,
                    key,
                )
                n_returned += 1
            _compare_survivors(call, part, query, np.inf)
    for place in range(0, 2 * n_returned, 2):
        set_key(query.keys, part.n_cells, words(room)[place], pointer(room, np.float64)[place + 1])
    query.rank = max(query.rank - n_returned, 0)
    query.next_key, query.next_cell = peek(query.keys, part.n_cells)


@helper
def visit_in_rounds(
    call: Any, part: Any, queries: int, n_queries: int, room: int, count: int
) -> None:
    """Make the `count` visits that are listed at `room`, and then further rounds.

    `room` holds 2 * MOST_IN_ROUND words for each query, and one for each cell.
    """
    favour_size()
    wanted = FIRST_ROUND
    while count:
        ordered = _by_cell(room, count, part.n_cells, room + 8 * MOST_IN_ROUND * n_queries)
        _visit_all(call, part, queries, ordered, count)
        wanted, count = min(_GROWTH * wanted, MOST_IN_ROUND), int64(0)
        for number in range(n_queries):
            query = record_at(queries + number * QUERY_BYTES, QUERY)
            _compare_survivors(call, part, query, query.bound)
            count += plan_round(call, part, query, wanted, number, room + 8 * count)


@helper
def plan_round(call: Any, part: Any, query: Any, wanted: int, number: int, out: int) -> int:
    """List at `out` up to `wanted` visits for which a rule holds, and count them.

    A visit is one word: its cell, its query's `number` and its rank, the last two in 20 bits each.
    """
    favour_size()
    if query.flat or query.stalled or query.finished:
        return 0
    # Rows that this part has to offer matter less, the better those of other parts are.
    kth = max(((query.local + query.bound) / 2 - query.offset) / query.factor, query.least_kth)
    if record_at(call.plan, PLAN).metric == IP:
        unit = part.radius
    else:
        unit = 2 * np.sqrt(kth * min(kth, part.radius**2))
    if query.n_visited > 2 * query.rank + 1:  # the allowed rows lie elsewhere
        query.strangeness = max(query.strangeness, 1.0)
    patience = part.patience + _STRANGE_PATIENCE * query.strangeness
    patient, count = patience * _rank_of_most(query.uppers, call.k), 0
    while count < wanted and query.next_key < np.inf:
        rank = query.rank + count + 1
        reach = (
            part.reach + _STRANGE_REACH * query.strangeness - _FATIGUE * np.log(np.float32(rank))
        )
        if rank > patient and query.next_key > kth + unit * reach:
            break
        words(out)[count] = query.next_cell << 40 | number << 20 | rank
        count += 1
        set_key(query.keys, part.n_cells, query.next_cell, np.inf)
        query.next_key, query.next_cell = peek(query.keys, part.n_cells)
    query.n_visited, query.rank = query.n_visited + count, query.rank + count
    query.work += count * _cell_work(part)
    query.flat, query.finished = query.work > call.flat_work, not count
    return 0 if query.flat else count


@helper
def _rank_of_most(uppers: int, k: int) -> int:
    """The least rank by which all but the stragglers of the best k rows had been met."""
    favour_size()
    ranks, low, high = words(uppers + 8), 0, 1
    for place in range(0, 2 * k, 2):
        high = max(high, ranks[place])
    while high - low > 1:
        middle, later = (low + high) >> 1, 0
        for place in range(0, 2 * k, 2):
            later += ranks[place] > middle
        low, high = (middle, high) if later > k // _STRAGGLERS else (low, middle)
    return high


@inlined
def _by_cell(visits: int, count: int, n_cells: int, out: int) -> int:
    """Sort visits by their cells. Returns `out`, where they then lie."""
    given, ordered, starts = words(visits), words(out), words(out + 8 * count)
    if count <= _FEW_VISITS:
        for place in range(count):
            gap = place
            while gap and ordered[gap - 1] > given[place]:
                ordered[gap] = ordered[gap - 1]
                gap -= 1
            ordered[gap] = given[place]
        return out
    for cell in range(n_cells + 1):
        starts[cell] = 0
    for place in range(count):
        starts[(given[place] >> 40) + 1] += 1
    for cell in range(n_cells):
        starts[cell + 1] += starts[cell]
    for place in range(count):
        ordered[starts[given[place] >> 40]] = given[place]
        starts[given[place] >> 40] += 1
    return out


@inlined
def _visit_all(call: Any, part: Any, queries: int, visits: int, count: int) -> None:
    """The visits of one cell share the prefetching of the next, and each prefetches a query."""
    listed, end, ahead, n_lines = words(visits), 0, int64(0), int64(0)
    size, n_planes = record_at(part.cells, SHELF).item_bytes, record_at(part.centres, MATRIX).width
    for place in range(count):
        cell = listed[place] >> 40
        if place == end:
            while end < count and listed[end] >> 40 == cell:
                end += 1
            ahead = locate(part.cells, listed[end] >> 40) if end < count else 0
            n_lines = (size // 64 - 1) // (end - place) + 1 if ahead > 0 else 0
        if place + 2 < count:
            later = queries + (listed[place + 2] >> 20 & 0xFFFFF) * QUERY_BYTES
            prefetch_bytes(later, QUERY_BYTES)
        if place + 1 < count:
            following = record_at(
                queries + (listed[place + 1] >> 20 & 0xFFFFF) * QUERY_BYTES, QUERY
            )
            prefetch_bytes(following.projected, 4 * n_planes)
        query = record_at(queries + (listed[place] >> 20 & 0xFFFFF) * QUERY_BYTES, QUERY)
        address = locate(part.cells, cell)
        if address < 0:
            stall(call, query, address)
            continue
        if query.n_survivors > SURVIVOR_ROOM - TILE_ROWS:
            _compare_survivors(call, part, query, query.bound)
        visit(call, part, query, address, int64(0), listed[place] & 0xFFFFF, ahead, n_lines)
        ahead += 64 * n_lines


@helper
def _compare_survivors(call: Any, part: Any, query: Any, bound: float) -> None:
    """Compare them, the most promising first, until the others cannot beat the falling bound.

    With an infinite `bound`, compare them all.
    """
    favour_size()
    taken, seen = pointer(call.scratch + _TAKEN, np.int32), pointer(query.seen, np.int32)
    slots, wanted = query.survivors + SURVIVOR_BYTES, 2 * call.k
    while query.n_survivors:
        limit = np.inf
        if bound < np.inf:
            limit = (query.bound - query.offset) / query.factor
        else:
            wanted = SURVIVOR_ROOM
        count, query.n_survivors = take_lowest(
            query.survivors, slots, query.n_survivors, limit, wanted, call.scratch + _TAKEN
        )
        fresh = 0
        for place in range(count):
            slot = taken[place] & (MAX_SLOTS - 1)
            memory = (int64(slot) * 0x9E3779B1 >> 20) & ((1 << SEEN_BITS) - 1)
            taken[fresh] = taken[place]
            fresh += seen[memory] != slot
            seen[memory] = slot
        query.work += fresh * slot_work(call)
        compare_slots(call, part, query, call.scratch + _TAKEN, fresh, LIKELY_SLACK, fresh > 0)
        wanted *= _GROWTH

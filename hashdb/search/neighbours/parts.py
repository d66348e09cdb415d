"""Search one part with a group of queries: by its cells, or where that is cheaper, slot by slot."""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import int64, pointer, popcount, record_at, words
from hashdb.kernels.jit import helper, inlined, summing_helper
from hashdb.search.neighbours.best import PAIR_BYTES, pending_room, settle
from hashdb.search.neighbours.flat import RUN_ROWS, next_run
from hashdb.search.neighbours.layout import MAX_PLANES
from hashdb.search.neighbours.products import AT_ONCE, multiply, scratch_bytes
from hashdb.search.neighbours.rounds import (
    ROUND_BYTES,
    SEEN_BITS,
    seed,
    slot_work,
    visit_in_rounds,
    write_keys,
)
from hashdb.search.neighbours.sketches import certain_slack, compare_slots
from hashdb.search.neighbours.space import length_outside, place
from hashdb.search.neighbours.state import (
    COSINE,
    IP,
    MATRIX,
    PLAN,
    QUERY,
    QUERY_BYTES,
    SPACE,
)
from hashdb.search.neighbours.visit import SURVIVOR_BYTES

_SLOTS_FOR_A_HIT = 25  # about what a search by cells costs for each of its k hits
_FLAT_GROUP = 64


@inlined
def _lines(size: int) -> int:
    return (size + 63) & -64


@helper
def part_bytes(plan: Any, k: int, n_queries: int) -> tuple[int, int, int]:
    """The sizes of what a search of parts needs: once, for each query, and for lists of cells."""
    shared = ROUND_BYTES + _lines(scratch_bytes(max(plan.n_features, MAX_PLANES)))
    shared += 4 * AT_ONCE * (plan.most_cells + 64) + 24 * RUN_ROWS
    own = (k + pending_room(k)) * PAIR_BYTES + (4 << SEEN_BITS) + 2 * SURVIVOR_BYTES
    own = _lines(own) + _lines(4 * plan.n_features) + 4 * MAX_PLANES
    return _lines(shared), own, 16 * (plan.most_cells + 64) * (n_queries + 1)


@helper
def search_part(call: Any, part: Any, queries: int, n_queries: int, own: int, lists: int) -> None:
    """Leave in each query's hits the best rows so far, with those of this part."""
    plan, space = record_at(call.plan, PLAN), record_at(part.space, SPACE)
    n_planes, n_products = (
        record_at(part.centres, MATRIX).width,
        record_at(part.centres, MATRIX).n_rows,
    )
    call.flat_work = _count_allowed(call.allowed, part.start, part.stop) * slot_work(call)
    if not call.flat_work:
        return
    flat = part.exact or call.flat_work < _SLOTS_FOR_A_HIT * call.k * slot_work(call)
    placed, projected = own, own + n_queries * _lines(4 * plan.n_features)
    others = projected + 4 * MAX_PLANES * n_queries
    size = (call.k + pending_room(call.k)) * PAIR_BYTES + (4 << SEEN_BITS) + 2 * SURVIVOR_BYTES
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        query.placed = placed + 4 * plan.n_features * number
        query.projected = projected + 4 * n_planes * number
        query.seen = others + number * _lines(size)
        query.uppers = query.seen + (4 << SEEN_BITS)
        query.pending = query.uppers + call.k * PAIR_BYTES
        query.survivors = query.pending + pending_room(call.k) * PAIR_BYTES
        query.n_uppers = query.n_pending = query.n_survivors = query.n_cells = query.work = 0
        query.local = np.inf
        _place_query(plan.metric, space, query)
        query.flat = flat or query.size != query.size
    multiplying = call.scratch + ROUND_BYTES
    products = multiplying + _lines(scratch_bytes(max(plan.n_features, MAX_PLANES)))
    cells, keys = lists, lists + 4 * (plan.most_cells + 64) * n_queries
    for first in range(0, 0 if flat else n_queries, AT_ONCE):
        count, leader = (
            min(AT_ONCE, n_queries - first),
            record_at(queries + first * QUERY_BYTES, QUERY),
        )
        multiply(space.basis, leader.placed, count, leader.projected, multiplying)
        multiply(part.centres, leader.projected, count, products, multiplying)
        for number in range(count):
            query = record_at(queries + (first + number) * QUERY_BYTES, QUERY)
            query.outside = length_outside(space, query.size, query.projected, n_planes)
            query.cells, query.cell_keys = cells, keys
            for memory in range(1 << SEEN_BITS):
                pointer(query.seen, np.int32)[memory] = -1
            write_keys(plan.metric == IP, part, query, products + 4 * n_products * number)
            seed(call, part, query, products + 4 * n_products * number)
            cells, keys = cells + 4 * query.n_cells, keys + 4 * query.n_cells
    visit_in_rounds(call, part, queries, n_queries, lists + 8 * (plan.most_cells + 64) * n_queries)
    runs = products + 4 * AT_ONCE * (plan.most_cells + 64)
    _compare_all(call, part, queries, n_queries, lists, runs)
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        if not query.stalled:
            settle(call, query)
        query.bound = pointer(query.hits, np.float64)[0] if query.n_hits == call.k else np.inf


@helper
def _count_allowed(allowed: int, start: int, stop: int) -> int:
    """Not too few, and exact but for the rows that share a word with the range's ends."""
    if not allowed:
        return stop - start
    count = 0
    for word in range(start >> 6, (stop + 63) >> 6):
        count += popcount(words(allowed)[word])
    return count


@summing_helper
def _place_query(metric: int, space: Any, query: Any) -> None:
    """Under the inner product only a query's direction matters, and the mean adds a constant."""
    if metric != IP:
        query.size = place(space, query.vector, query.length, query.placed)
        query.offset, query.factor = 0.0, (0.5 if metric == COSINE else 1.0) / space.scale**2
        return
    values, mean = pointer(query.vector, np.float32), pointer(space.mean, np.float64)
    placed, length, product = pointer(query.placed, np.float32), np.sqrt(query.length), 0.0
    inverse = 1 / length if length else 0.0
    for feature in range(space.n_features):
        placed[feature] = values[feature] * inverse
        product += values[feature] * mean[feature]
    query.size, query.offset, query.factor = (
        1.0 if length else np.nan,
        -product,
        length / space.scale,
    )


@helper
def _compare_all(call: Any, part: Any, queries: int, n_queries: int, room: int, runs: int) -> None:
    """Compare the flat queries with every allowed slot, which makes their hits exact."""
    flat, n_flat = words(room), 0
    for number in range(n_queries):
        flat[n_flat] = queries + number * QUERY_BYTES
        n_flat += record_at(flat[n_flat], QUERY).flat and not record_at(flat[n_flat], QUERY).stalled
    slack = certain_slack(record_at(call.plan, PLAN).n_features)
    slots = runs + 16 * RUN_ROWS
    for first in range(0, n_flat, _FLAT_GROUP):
        start = part.start
        while start < part.stop and call.n_missing < call.missing_room:
            count, start = next_run(call.allowed, start, part.stop, runs)
            n_slots = 0
            for position in range(count):
                slot = words(runs)[position] - part.start
                pointer(slots, np.int32)[n_slots] = slot = (
                    int64(pointer(part.slots, np.int32)[slot]) if part.slots else slot
                )
                n_slots += slot >= 0
            for number in range(first, min(first + _FLAT_GROUP, n_flat)):
                query = record_at(flat[number], QUERY)
                compare_slots(call, part, query, slots, n_slots, slack, number == first)
    for number in range(n_flat):
        record_at(flat[number], QUERY).work += call.flat_work

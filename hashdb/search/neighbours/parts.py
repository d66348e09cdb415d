"""Search one part with a group of queries: by its cells, or where that is cheaper, slot by slot."""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import int64, pointer, popcount, record_at, words
from hashdb.kernels.jit import helper, inlined, summing_helper
from hashdb.search.neighbours.best import PAIR_BYTES, pending_room, settle
from hashdb.search.neighbours.flat import RUN_ROWS, next_run
from hashdb.search.neighbours.layout import MAX_PLANES
from hashdb.search.neighbours.lists import queue_bytes
from hashdb.search.neighbours.products import AT_ONCE, multiply, scratch_bytes
from hashdb.search.neighbours.rounds import (
    FIRST_ROUND,
    MOST_IN_ROUND,
    ROUND_BYTES,
    SEEN_BITS,
    plan_round,
    seed,
    slot_work,
    visit_in_rounds,
    write_keys,
)
from hashdb.search.neighbours.sketches import certain_slack, compare_slots
from hashdb.search.neighbours.space import length_outside, place
from hashdb.search.neighbours.state import (
    CALIBRATED_K,
    COSINE,
    IP,
    MATRIX,
    PLAN,
    QUERY,
    QUERY_BYTES,
    SPACE,
)
from hashdb.search.neighbours.visit import SURVIVOR_BYTES

# About what a search by cells costs for each of its k hits. Checking for repeats adds k / 10.
_SLOTS_FOR_A_HIT = 25
_FLAT_GROUP = 64
# A large k or a narrow filter reaches deeper than the part has measured, and takes more care.
_DEEP, _DEEP_STRANGENESS = 1.5, 0.3


@inlined
def _lines(size: int) -> int:
    return (size + 63) & -64


@inlined
def _own_bytes(k: int) -> int:
    """What a query needs for `seen`, `uppers`, `pending` and `survivors`."""
    return _lines((4 << SEEN_BITS) + (k + pending_room(k)) * PAIR_BYTES + 2 * SURVIVOR_BYTES)


@helper
def part_bytes(plan: Any, k: int, n_queries: int) -> tuple[int, int, int]:
    """The memory that a search of parts needs: once, for each query, and for all their queues."""
    shared = ROUND_BYTES + _lines(scratch_bytes(max(plan.n_features, MAX_PLANES)))
    shared += 24 * RUN_ROWS + 4 * AT_ONCE * _lines(plan.most_cells)
    own = _own_bytes(k) + _lines(4 * plan.n_features) + 4 * MAX_PLANES
    queues = n_queries * (queue_bytes(plan.most_cells) + 16 * MOST_IN_ROUND)
    return shared, own, queues + 16 * plan.most_cells + 128


@helper
def search_part(call: Any, part: Any, queries: int, n_queries: int, own: int, queues: int) -> None:
    """Leave in each query's hits the best rows so far, with those of this part.

    `own` and `queues` are the addresses of the memory that `part_bytes` asked for.
    """
    favour_size()
    plan, space = record_at(call.plan, PLAN), record_at(part.space, SPACE)
    centres, n_allowed = (
        record_at(part.centres, MATRIX),
        _count_allowed(call.allowed, part.start, part.stop),
    )
    if not n_allowed:
        return
    call.flat_work, call.share = n_allowed * slot_work(call), min(n_allowed / part.n_slots, 1.0)
    flat = part.exact or n_allowed < (_SLOTS_FOR_A_HIT + call.k // 10) * call.k
    strangeness = _DEEP_STRANGENESS * (call.k > _DEEP * CALIBRATED_K * call.share)
    projected = own + n_queries * _lines(4 * plan.n_features)
    others, room = (
        projected + 4 * MAX_PLANES * n_queries,
        queues + n_queries * queue_bytes(part.n_cells),
    )
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        query.placed = own + 4 * plan.n_features * number
        query.projected = projected + 4 * centres.width * number
        query.keys = queues + number * queue_bytes(part.n_cells)
        query.seen = others + number * _own_bytes(call.k)
        query.uppers = query.seen + (4 << SEEN_BITS)
        query.pending = query.uppers + call.k * PAIR_BYTES
        query.survivors = query.pending + pending_room(call.k) * PAIR_BYTES
        query.n_uppers = query.n_pending = query.n_survivors = query.work = 0
        query.n_visited = query.rank = query.finished = 0
        query.local, query.strangeness = np.inf, strangeness
        _place_query(plan.metric, space, query)
        query.flat = flat or query.size != query.size
    multiplying = call.scratch + ROUND_BYTES
    runs = multiplying + _lines(scratch_bytes(max(plan.n_features, MAX_PLANES)))
    products, n_visits = runs + 24 * RUN_ROWS, int64(0)
    for first in range(0, 0 if flat else n_queries, AT_ONCE):
        count, leader = (
            min(AT_ONCE, n_queries - first),
            record_at(queries + first * QUERY_BYTES, QUERY),
        )
        multiply(space.basis, leader.placed, count, leader.projected, multiplying)
        multiply(part.centres, leader.projected, count, products, multiplying)
        for number in range(count):
            query = record_at(queries + (first + number) * QUERY_BYTES, QUERY)
            if not query.flat:
                query.outside = length_outside(space, query.size, query.projected, centres.width)
                for memory in range(1 << SEEN_BITS):
                    pointer(query.seen, np.int32)[memory] = -1
                write_keys(plan.metric == IP, part, query, products + 4 * centres.n_rows * number)
                seed(call, part, query, room + 8 * n_visits)
                arguments = int64(FIRST_ROUND), first + number, room + 8 * n_visits
                n_visits += plan_round(call, part, query, *arguments)
    visit_in_rounds(call, part, queries, n_queries, room, n_visits)
    _compare_all(call, part, queries, n_queries, room, runs)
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
    favour_size()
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

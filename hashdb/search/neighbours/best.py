"""A query's best k rows so far. Of rows with equal costs, the oldest wins.

A heap is an array of pairs, a float64 cost and then an int64 row, with the worst pair first.
"""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import pointer, record_at, words
from hashdb.kernels.jit import helper, inlined
from hashdb.search.neighbours.costs import exact_cost
from hashdb.search.neighbours.state import PLAN, SHELF, locate, prefetch_bytes, stall

PAIR_BYTES = 16
_MOST_PREFETCHED = 4096


@inlined
def pending_room(k: int) -> int:
    """How many pending rows a query collects before it measures them."""
    return 4 * k + 64


@inlined
def _is_worse(cost: float, row: int, other_cost: float, other_row: int) -> bool:
    return (cost > other_cost) | ((cost == other_cost) & (row > other_row))


@helper
def push(heap: int, count: int, k: int, cost: float, row: int) -> int:
    """Offer a pair to a heap that holds `count` pairs and keeps k. Returns the new count."""
    costs, rows = pointer(heap, np.float64), words(heap + 8)
    place = count
    if count < k:
        while place and _is_worse(cost, row, costs[(place - 1) & -2], rows[(place - 1) & -2]):
            costs[2 * place], rows[2 * place] = costs[(place - 1) & -2], rows[(place - 1) & -2]
            place = (place - 1) >> 1
        count += 1
    elif _is_worse(costs[0], rows[0], cost, row):
        place = 0
        while 2 * place + 1 < count:
            child = 4 * place + 2  # as an index of `costs`
            if child + 2 < 2 * count:
                child += 2 * _is_worse(costs[child + 2], rows[child + 2], costs[child], rows[child])
            if not _is_worse(costs[child], rows[child], cost, row):
                break
            costs[2 * place], rows[2 * place] = costs[child], rows[child]
            place = child >> 1
    else:
        return count
    costs[2 * place], rows[2 * place] = cost, row
    return count


@inlined
def pop(heap: int, count: int) -> tuple[float, int]:
    """Take the worst pair out of a heap that holds `count`."""
    costs, rows, last = pointer(heap, np.float64), words(heap + 8), count - 1
    cost, row = costs[0], rows[0]
    if last:
        push(heap, last, last, costs[2 * last], rows[2 * last])
    return cost, row


@inlined
def note_upper(call: Any, query: Any, upper: float, rank: int) -> None:
    """Count a row of the current part whose cost is at most `upper`, met in a cell of that rank."""
    if upper < query.local:
        query.n_uppers = push(query.uppers, query.n_uppers, call.k, upper, rank)
        if query.n_uppers == call.k:
            query.local = pointer(query.uppers, np.float64)[0]
            query.bound = min(query.bound, query.local)


@helper
def offer(call: Any, query: Any, record: int, row: int) -> None:
    """Measure a row's kept vector, and keep the row if it is among the best."""
    plan = record_at(call.plan, PLAN)
    cost = exact_cost(
        plan.metric, plan.vector_type, record, query.vector, plan.n_features, query.length
    )
    if query.floor < cost and (query.n_hits < call.k or cost <= query.bound):
        query.n_hits = push(query.hits, query.n_hits, call.k, cost, row)
        if query.n_hits == call.k:
            query.bound = min(query.bound, pointer(query.hits, np.float64)[0])


@helper
def prefetch_item(shelf: int, item: int) -> int:
    """Start loading an item into the cache, and return what `locate` does."""
    favour_size()
    address = locate(shelf, item)
    if address > 0:
        prefetch_bytes(address, min(record_at(shelf, SHELF).item_bytes, _MOST_PREFETCHED))
    return address


@helper
def settle(call: Any, query: Any) -> None:
    """Measure the pending rows that can still be among the best."""
    favour_size()
    lowers, rows = pointer(query.pending, np.float64), words(query.pending + 8)
    vectors, count = record_at(call.plan, PLAN).vectors, 0
    for place in range(0, 2 * query.n_pending, 2):
        lowers[count], rows[count] = lowers[place], rows[place]
        count += 2 * (lowers[place] <= query.bound)
    query.n_pending = 0
    for place in range(-6, count, 2):  # vectors are prefetched three rows ahead
        if place + 6 < count:
            prefetch_item(vectors, rows[place + 6])
        if place >= 0 and lowers[place] <= query.bound:
            record = locate(vectors, rows[place])
            if record < 0:
                stall(call, query, record)
            else:
                offer(call, query, record, rows[place])

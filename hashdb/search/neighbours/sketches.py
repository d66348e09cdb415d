"""Compare queries with a part's slots, by their sketches where the part has them.

A sketch is the int8 record of a placed vector. It is a quarter of the bytes to fetch, and bounds
the cost closely, so few float32 vectors are read.
"""

from typing import Any

import numpy as np

from hashdb.data.records import INT8_HEAD
from hashdb.kernels.intrinsics import int64, pointer, record_at, words
from hashdb.kernels.jit import helper, inlined, summing_helper
from hashdb.search.neighbours.best import note_upper, pending_room, prefetch_item, settle
from hashdb.search.neighbours.costs import cost_bounds, exact_cost
from hashdb.search.neighbours.layout import MAX_SLOTS, SLOT_BITS
from hashdb.search.neighbours.state import COSINE, IP, PLAN, locate, stall

_AHEAD = 6  # slots by which prefetching leads
_ROUNDING = 1e-5  # of float32 sums, relative to the lengths in them

# A sketch moves a distance by more than one of its steps in 3 of 10,000 comparisons.
LIKELY_SLACK = 1.0


@inlined
def certain_slack(n_features: int) -> float:
    """The most steps by which a sketch can move a distance: half a step in every feature."""
    return 0.501 * np.sqrt(n_features)


@helper
def compare_slots(
    call: Any, part: Any, query: Any, slots: int, count: int, slack: float, prefetching: bool
) -> None:
    """Bound the costs of the int32 slots at an address, and keep the promising ones pending.

    Above its slot, an entry may have the rank of the cell in which the slot was met.
    """
    plan, listed = record_at(call.plan, PLAN), pointer(slots, np.int32)
    for place in range(-_AHEAD if prefetching else 0, count):
        if prefetching and place + _AHEAD < count:
            later = int64(listed[place + _AHEAD]) & (MAX_SLOTS - 1)
            prefetch_item(
                part.sketches or plan.vectors, later if part.sketches else _row(part, later)
            )
        if place < 0:
            continue
        slot, lower, upper = int64(listed[place]) & (MAX_SLOTS - 1), np.nan, np.nan
        record = (
            locate(part.sketches, slot) if part.sketches else locate(plan.vectors, _row(part, slot))
        )
        asking = query.vector, plan.n_features, query.length
        if record > 0 and part.sketches:
            lower, upper = _bounds(plan.metric, record, query, plan.n_features, slack)
        elif record > 0:
            lower, upper = cost_bounds(plan.metric, plan.vector_type, record, *asking)
        if record > 0 and not query.floor < lower <= upper:  # the bounds cannot tell
            record = locate(plan.vectors, _row(part, slot))
            if record > 0:
                lower = upper = exact_cost(plan.metric, plan.vector_type, record, *asking)
        if record < 0:
            stall(call, query, record)
        elif lower > query.floor and (lower <= query.bound or upper < query.local):
            _keep(call, query, _row(part, slot), lower, upper, int64(listed[place]) >> SLOT_BITS)


@inlined
def _row(part: Any, slot: int) -> int:
    return part.start + (int64(pointer(part.rows, np.int32)[slot]) if part.rows else slot)


@helper
def _keep(call: Any, query: Any, row: int, lower: float, upper: float, rank: int) -> None:
    if lower <= query.bound:
        if query.n_visited and (
            _lists(query.pending, query.n_pending, row) or _lists(query.hits, query.n_hits, row)
        ):
            return  # it came through another cell
        pointer(query.pending, np.float64)[2 * query.n_pending] = lower
        words(query.pending + 8)[2 * query.n_pending] = row
        query.n_pending += 1
    note_upper(call, query, upper, rank)
    if query.n_pending == pending_room(call.k):
        settle(call, query)


@helper
def _lists(pairs: int, count: int, row: int) -> bool:
    """Whether an array of pairs has the row."""
    found = False
    for place in range(count):
        found |= words(pairs + 8)[2 * place] == row
    return found


@summing_helper
def _bounds(
    metric: int, sketch: int, query: Any, n_features: int, slack: float
) -> tuple[float, float]:
    """The least and the most that the true cost can be. NaN if either vector has no place."""
    own, levels = pointer(query.placed, np.float32), pointer(sketch + INT8_HEAD, np.uint8)
    low, step = pointer(sketch, np.float32)[0], pointer(sketch, np.float32)[1]
    total = np.float32(0)
    if metric == IP:
        for feature in range(n_features):
            total += own[feature] * (low + step * np.float32(levels[feature]))
        error = (
            slack * step + _ROUNDING * (abs(low) + 255 * step) * np.sqrt(n_features) * query.size
        )
        least, most = -total - error, error - total
    else:
        for feature in range(n_features):
            gap = (low - own[feature]) + step * np.float32(levels[feature])
            total += gap * gap
        distance = np.float64(np.sqrt(total))
        error = slack * step + _ROUNDING * (distance + query.size) + 1e-18
        # Rounding also lengthens a distance, which shows between a vector and its close copies.
        least = max(distance - error, 0.0) ** 2 - n_features * np.float64(step) ** 2 / 4
        most = (distance + error) ** 2
    rounding = 1e-14 * (abs(query.offset) + (metric == COSINE))
    return (
        query.offset + query.factor * least - rounding,
        query.offset + query.factor * most + rounding,
    )

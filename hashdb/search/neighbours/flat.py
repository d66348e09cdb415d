"""Compare queries with every allowed row in a range, by the rows' kept vectors."""

from typing import Any

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import lowest_bit, record_at, words
from hashdb.kernels.jit import helper
from hashdb.search.neighbours.best import offer, prefetch_item
from hashdb.search.neighbours.costs import cost_bounds
from hashdb.search.neighbours.state import PLAN, QUERY, QUERY_BYTES, locate, stall

RUN_ROWS = 64


@helper
def next_run(allowed: int, start: int, stop: int, out: int) -> tuple[int, int]:
    """List at `out` the next allowed rows from `start` on, fewer than twice RUN_ROWS.

    Returns how many there are, and the row at which to go on.
    """
    favour_size()
    count = 0
    while start < stop and count < RUN_ROWS:
        first = start & -64
        bits = (words(allowed)[start >> 6] if allowed else -1) & (-1 << (start & 63))
        if stop - first < 64:
            bits &= (1 << (stop - first)) - 1
        while bits:
            words(out)[count] = first + lowest_bit(bits)
            count += 1
            bits &= bits - 1
        start = first + 64
    return count, start


@helper
def scan_vectors(call: Any, queries: int, n_queries: int, start: int, stop: int) -> None:
    """All queries meet a row while its vector is in the cache."""
    favour_size()
    plan, rows = record_at(call.plan, PLAN), words(call.scratch)
    vectors = plan.vectors
    while start < stop and call.n_missing < call.missing_room:
        count, start = next_run(call.allowed, start, stop, call.scratch)
        for place in range(count):
            if place + 2 < count and rows[place + 2] != rows[place + 1] + 1:
                prefetch_item(vectors, rows[place + 2])
            record = locate(vectors, rows[place])
            for number in range(n_queries):
                query = record_at(queries + number * QUERY_BYTES, QUERY)
                if record < 0:
                    stall(call, query, record)
                    continue
                form = plan.metric, plan.vector_type, record, query.vector, plan.n_features
                if not cost_bounds(*form, query.length)[0] > query.bound:
                    offer(call, query, record, rows[place])

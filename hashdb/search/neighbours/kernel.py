"""The kernel that answers queries: each part in turn, and then the rows that belong to none."""

import numpy as np

from hashdb.kernels.intrinsics import address_of, pointer, record_at
from hashdb.kernels.jit import kernel
from hashdb.search.neighbours.best import PAIR_BYTES, pop
from hashdb.search.neighbours.costs import distance_and_score, squared_length
from hashdb.search.neighbours.flat import RUN_ROWS, scan_vectors
from hashdb.search.neighbours.parts import part_bytes, search_part
from hashdb.search.neighbours.state import (
    CALIBRATED_K,
    CALL,
    PART,
    PART_BYTES,
    PLAN,
    QUERY,
    QUERY_BYTES,
)

NOT_FINITE = -1
STALLED = -1
_CALL_BYTES = CALL.itemsize
_FLAT_GROUP = 16  # queries that fit the first-level cache beside a row


@kernel
def nearest(
    plan_address: int,
    parts: int | None,
    allowed: int,
    vectors: np.ndarray,
    rows: np.ndarray,
    shown: np.ndarray,
    missing: np.ndarray,
    trial: int,
) -> int:
    """Write each query's best rows, and their distances and scores into the two halves of `shown`.

    `parts` is the address of the plan's parts; with None, their code is not even compiled. There
    must be enough allowed rows to fill `rows`.

    `trial` is 0, or the address of k + 2 float64 values for each query. The first is its floor. The
    kernel writes its work into the second, and then its hits' costs, or infinity if they run out.

    Returns NOT_FINITE if a query is, and else how many keys of unverified blocks it has listed in
    `missing`. A query that needed one of those has STALLED as its first row.
    """
    plan = record_at(plan_address, PLAN)
    n_queries, width = rows.shape
    k, shared, own, queues = width, 16 * RUN_ROWS, 0, 0
    if parts is not None:
        k = max(width, CALIBRATED_K)  # fewer hits would make the bounds too tight
        shared, own, queues = part_bytes(plan, k, n_queries)
    own += QUERY_BYTES + k * PAIR_BYTES
    arena = np.empty(_CALL_BYTES + 128 + shared + n_queries * own, np.uint8)
    queue_arena = np.empty(queues, np.uint8)  # apart, since the allocator reuses only modest sizes
    call = record_at(address_of(arena), CALL)
    call.plan, call.allowed, call.k = plan_address, allowed, k
    call.missing, call.n_missing, call.missing_room = address_of(missing), 0, len(missing)
    call.scratch = (address_of(arena) + _CALL_BYTES + 63) & -64
    queries = call.scratch + shared
    hits = queries + n_queries * QUERY_BYTES
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        query.vector = address_of(vectors) + 4 * plan.n_features * number
        query.length = squared_length(query.vector, plan.n_features)
        if not query.length < np.inf:
            return NOT_FINITE
        query.hits = hits + number * k * PAIR_BYTES
        query.n_hits = query.stalled = query.work = 0
        query.floor = pointer(trial, np.float64)[number * (width + 2)] if trial else -np.inf
        query.bound = np.inf
    if parts is not None:
        rest = (hits + n_queries * k * PAIR_BYTES + 63) & -64
        for number in range(plan.n_parts):
            part = record_at(parts + number * PART_BYTES, PART)
            search_part(call, part, queries, n_queries, rest, (address_of(queue_arena) + 63) & -64)
    for first in range(0, n_queries, _FLAT_GROUP):
        size = min(_FLAT_GROUP, n_queries - first)
        scan_vectors(call, queries + first * QUERY_BYTES, size, plan.first_flat, plan.n_rows)
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        for rank in range(k - 1, -1, -1):
            cost, row = pop(query.hits, rank + 1) if rank < query.n_hits else (np.inf, 0)
            if rank < width:
                rows[number, rank] = row
                shown[0, number, rank], shown[1, number, rank] = distance_and_score(
                    plan.metric, cost
                )
                if trial:
                    pointer(trial, np.float64)[number * (width + 2) + 1] = query.work
                    pointer(trial, np.float64)[number * (width + 2) + 2 + rank] = cost
        if query.stalled or call.n_missing == call.missing_room:
            rows[number, 0] = STALLED
    n_missing = call.n_missing
    # The last use of an array frees it, and until here only addresses were used.
    arena[0] = len(queue_arena)
    return n_missing

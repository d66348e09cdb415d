"""The kernel that answers queries: each part in turn, and then the rows that belong to none."""

import numpy as np

from hashdb.kernels.intrinsics import address_of
from hashdb.kernels.jit import kernel
from hashdb.search.neighbours.best import PAIR_BYTES, pop
from hashdb.search.neighbours.costs import distance_and_score, squared_length
from hashdb.search.neighbours.flat import QUERY_BYTES, RUN_ROWS, scan_vectors
from hashdb.search.neighbours.state import CALL, PLAN, QUERY, record_at

NOT_FINITE = -1
_CALL_BYTES = CALL.itemsize
_FLAT_GROUP = 16  # queries that fit the first-level cache beside a row


@kernel
def nearest(
    plan_address: int,
    allowed: int,
    vectors: np.ndarray,
    rows: np.ndarray,
    shown: np.ndarray,
    missing: np.ndarray,
) -> int:
    """Write each query's best rows, and their distances and scores into the two halves of `shown`.

    There must be enough allowed rows to fill `rows`. Returns NOT_FINITE if a query is, and else
    how many keys of unverified blocks it listed in `missing`. A query that needed one of those
    has -1 as its first row.
    """
    plan = record_at(plan_address, PLAN)
    n_queries, k = rows.shape
    own_bytes = k * PAIR_BYTES
    arena = np.empty(_CALL_BYTES + 16 * RUN_ROWS + n_queries * (QUERY_BYTES + own_bytes), np.uint8)
    call = record_at(address_of(arena), CALL)
    call.plan, call.allowed, call.k = plan_address, allowed, k
    call.missing, call.n_missing, call.missing_room = address_of(missing), 0, len(missing)
    call.scratch = address_of(arena) + _CALL_BYTES
    queries = call.scratch + 16 * RUN_ROWS
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        query.vector = address_of(vectors) + 4 * plan.n_features * number
        query.length = squared_length(query.vector, plan.n_features)
        if not query.length < np.inf:
            return NOT_FINITE
        query.hits = queries + n_queries * QUERY_BYTES + number * own_bytes
        query.n_hits = query.stalled = 0
        query.floor, query.bound = -np.inf, np.inf
    for first in range(0, n_queries, _FLAT_GROUP):
        size = min(_FLAT_GROUP, n_queries - first)
        scan_vectors(call, queries + first * QUERY_BYTES, size, plan.first_flat, plan.n_rows)
    for number in range(n_queries):
        query = record_at(queries + number * QUERY_BYTES, QUERY)
        for rank in range(query.n_hits - 1, -1, -1):
            cost, rows[number, rank] = pop(query.hits, rank + 1)
            shown[0, number, rank], shown[1, number, rank] = distance_and_score(plan.metric, cost)
        if query.stalled or call.n_missing == call.missing_room:
            rows[number, 0] = -1
    n_missing = call.n_missing
    arena[0] = 0  # the last use of an array frees it, and until here only addresses were used
    return n_missing

"""The cost of a kept vector for a query: exactly in float64, or within bounds in float32."""

from typing import Any

import numpy as np

from hashdb.data.records import INT8_HEAD
from hashdb.kernels.intrinsics import address_of, pointer
from hashdb.kernels.jit import inlined, kernel, summing_helper
from hashdb.search.neighbours.state import COSINE, FLOAT16, FLOAT32, INT8, L2

_HALF_SCALE = np.float32(2.0**112)  # between the exponents of float16 and float32
_TINY = 1e-28  # sums of squares from here to its inverse lose nothing to the range of float32


@inlined
def kept_value(vector_type: int, record: int, feature: int, precision: Any) -> Any:
    """One value of the record at an address, worked out in float32 or float64.

    `data.records` describes the records.
    The compiler moves the test of `vector_type` out of a loop over the features.
    """
    if vector_type == FLOAT32:
        value = pointer(record, np.float32)[feature]
    elif vector_type == FLOAT16:  # numba has no such type, so its bits are moved to a float32's
        half = pointer(record, np.uint16)[feature]
        value = np.uint32((half & 0x8000) << 16 | (half & 0x7FFF) << 13).view(np.float32)
        value *= _HALF_SCALE
    else:
        head = pointer(record, np.float32)
        level = pointer(record + INT8_HEAD, np.uint8)[feature]
        value = np.float32(precision(head[0]) + precision(head[1]) * precision(level))
    return precision(value)


@summing_helper
def exact_cost(
    metric: int, vector_type: int, record: int, query: int, n_features: int, length: float
) -> float:
    """The cost of a record for the float32 `query`, whose squared length is `length`."""
    own = pointer(query, np.float32)
    total = theirs = 0.0
    if metric == L2:
        for feature in range(n_features):
            gap = kept_value(vector_type, record, feature, np.float64) - own[feature]
            total += gap * gap
        return total
    for feature in range(n_features):
        value = kept_value(vector_type, record, feature, np.float64)
        total += value * own[feature]
        theirs += value * value
    if metric != COSINE:
        return -total
    return max(1 - total / np.sqrt(theirs * length), 0.0) if total else 1.0


@summing_helper
def cost_bounds(
    metric: int, vector_type: int, record: int, query: int, n_features: int, length: float
) -> tuple[float, float]:
    """The least and the most that `exact_cost` can be, or NaN where float32 cannot say."""
    own, error = pointer(query, np.float32), 2e-6 + 1e-8 * n_features
    product = squares = np.float32(0)
    if metric == L2:
        for feature in range(n_features):
            gap = kept_value(vector_type, record, feature, np.float32) - own[feature]
            squares += gap * gap
    else:
        for feature in range(n_features):
            value = kept_value(vector_type, record, feature, np.float32)
            product += value * own[feature]
            squares += value * value
    if not (_TINY < squares < 1 / _TINY and _TINY < length < 1 / _TINY):
        return np.nan, np.nan
    size = np.sqrt(np.float64(squares))
    if metric == L2:
        slack = error * (size + (np.sqrt(length) if vector_type == INT8 else 0))
        return max(size - slack, 0.0) ** 2, (size + slack) ** 2
    scale = size * np.sqrt(length)
    if metric == COSINE:
        return 1 - product / scale - 2 * error, 1 - product / scale + 2 * error
    return -product - error * scale, error * scale - product


@summing_helper
def squared_length(vector: int, n_features: int) -> float:
    """That of the float32 values at an address."""
    total = 0.0
    for feature in range(n_features):
        value = np.float64(pointer(vector, np.float32)[feature])
        total += value * value
    return total


@inlined
def distance_and_score(metric: int, cost: float) -> tuple[float, float]:
    """What users are shown of a cost."""
    if metric == L2:
        return np.sqrt(cost), np.sqrt(cost)
    return cost, (1.0 if metric == COSINE else 0.0) - cost


@kernel
def measure(
    metric: int,
    vector_type: int,
    records: np.ndarray,
    queries: np.ndarray,
    distances: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Compare each query with the kept vectors at the addresses in its row of `records`."""
    n_features = queries.shape[1]
    for number in range(len(queries)):
        query = address_of(queries) + 4 * n_features * number
        length = squared_length(query, n_features)
        for hit in range(records.shape[1]):
            cost = exact_cost(metric, vector_type, records[number, hit], query, n_features, length)
            distances[number, hit], scores[number, hit] = distance_and_score(metric, cost)

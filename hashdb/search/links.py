"""Kernels that join linked rows into groups. `parent` is a union-find forest."""

from typing import Any

import numpy as np

from hashdb.intrinsics import pointer, popcount
from hashdb.jit import helper, kernel


@helper
def _root(parent: Any, item: int) -> int:
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item


@helper
def _join(parent: Any, first: int, second: int) -> None:
    first, second = _root(parent, first), _root(parent, second)
    parent[max(first, second)] = min(first, second)


@kernel
def link(parent: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for pair in range(len(first)):
        _join(parent, first[pair], second[pair])


def roots(parent: np.ndarray) -> np.ndarray:
    """Each item's group, named by its lowest member."""
    while not np.array_equal(above := parent[parent], parent):
        parent = above
    return parent


@kernel
def link_close_vectors(
    places: np.ndarray,
    reach: np.ndarray,
    codes: np.ndarray,
    radius: int,
    vectors: np.ndarray,
    scales: np.ndarray,
    n_features: int,
    limit: float,
    parent: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Link items within `radius` whose scaled vectors (given by address) are within `limit`.

    Item i is compared with those after it up to `reach[i]`, unless their `places` along a few
    directions already differ by more than `limit`. With room in `pairs`, lists every such pair
    instead, and returns how many there are, stopping one past the room.
    """
    found = 0
    same_until = np.arange(1, len(reach) + 1)  # items from i to here are already in one group
    for item in range(len(reach) - 1, -1, -1):
        other = item + 1
        while other < reach[item]:
            linked = len(pairs) == 0 and _root(parent, item) == _root(parent, other)
            if not linked:
                distance = 0
                for word in range(codes.shape[1]):
                    distance += popcount(codes[item, word] ^ codes[other, word])
                linked = distance <= radius
                for axis in range(places.shape[1] - 1):
                    gap = abs(places[item, axis] - places[other, axis])
                    linked &= gap <= limit + places[item, -1]
                linked = linked and _is_close(vectors, scales, item, other, n_features, limit)
            if linked and len(pairs):
                if found == len(pairs):
                    return found + 1
                pairs[found, 0], pairs[found, 1] = item, other
                found += 1
            elif linked:
                _join(parent, item, other)
                if same_until[item] == other:
                    same_until[item] = same_until[other]
                other = same_until[other] - 1
            other += 1
    return found


@helper
def _is_close(vectors: Any, scales: Any, one: int, two: int, n_features: int, limit: float) -> bool:
    first, second = pointer(vectors[one], np.float32), pointer(vectors[two], np.float32)
    total = 0.0
    for feature in range(n_features):
        total += (first[feature] * scales[one] - second[feature] * scales[two]) ** 2
        if total > limit * limit:
            return False
    return True

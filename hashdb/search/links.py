"""Kernels that join linked rows into groups. `parent` is a union-find forest."""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import address_of, pointer, popcount
from hashdb.kernels.jit import helper, kernel
from hashdb.search.neighbours.costs import kept_value

_CHUNK = 128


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
def link(parent: np.ndarray, pairs: np.ndarray) -> None:
    for pair in range(len(pairs)):
        _join(parent, pairs[pair, 0], pairs[pair, 1])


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
    form: tuple[int, int],
    limit: float,
    parent: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Link items within `radius` whose scaled vectors (given by address) are within `limit`.

    `form` is the type in which the vectors are kept, and their number of features.

    Item i is compared with those after it up to `reach[i]`, unless their `places` on a few
    axes are already further apart than `limit`. With room in `pairs`, lists every such pair
    instead, and returns how many there are, stopping one past the room.
    """
    found = 0
    same_until = np.arange(1, len(reach) + 1)  # items from i to here are already in one group
    gaps = np.empty(_CHUNK)
    for item in range(len(reach) - 1, -1, -1):
        other = chunk = chunk_end = item + 1
        furthest = (limit + places[-1, item]) ** 2
        while other < reach[item]:
            if other >= chunk_end:
                chunk, chunk_end = other, min(other + _CHUNK, reach[item])
                if not _near_on_axes(places, item, chunk, chunk_end - chunk, furthest, gaps):
                    other = chunk_end
                    continue
            linked = gaps[other - chunk] <= furthest
            if linked and (len(pairs) or _root(parent, item) != _root(parent, other)):
                distance = 0
                for word in range(codes.shape[1]):
                    distance += popcount(codes[item, word] ^ codes[other, word])
                linked = distance <= radius
                linked = linked and _is_close(vectors, scales, item, other, form, limit)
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
def _near_on_axes(places: Any, item: int, first: int, count: int, furthest: float, out: Any) -> int:
    """Write the squared gaps between an item and `count` others, and count the small ones."""
    for other in range(count):
        out[other] = 0.0
    for axis in range(len(places) - 1):
        own = places[axis, item]
        others = pointer(address_of(places) + 8 * (axis * places.shape[1] + first), np.float64)
        for other in range(count):
            out[other] += (others[other] - own) ** 2
    near = 0
    for other in range(count):
        near += out[other] <= furthest
    return near


@helper
def _is_close(vectors: Any, scales: Any, one: int, two: int, form: Any, limit: float) -> bool:
    vector_type, n_features = form
    total = 0.0
    for feature in range(n_features):
        first = kept_value(vector_type, vectors[one], feature, np.float64)
        second = kept_value(vector_type, vectors[two], feature, np.float64)
        total += (first * scales[one] - second * scales[two]) ** 2
        if total > limit * limit:
            return False
    return True

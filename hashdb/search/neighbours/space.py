"""The space in which a part sees vectors.

A vector is *placed* by normalising it under the cosine metric, taking away the part's mean and
scaling it to about unit length. It is then *projected* on the principal directions, which are
rotated at random so that all the projection's values matter alike.
"""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import address_of, pointer, record_at
from hashdb.kernels.jit import kernel, summing_helper
from hashdb.search.neighbours.costs import squared_length
from hashdb.search.neighbours.products import AT_ONCE, multiply, scratch_bytes
from hashdb.search.neighbours.state import SPACE

_LARGEST = 1e9  # up to this length, products of squares fit float32


@summing_helper
def place(space: Any, vector: int, length: float, out: int) -> float:
    """Place a vector whose squared length is `length`, and return its length there.

    The result is NaN if distances there say nothing exact about the vector: it is zero under the
    cosine metric, or so far out that it had to be drawn in.
    """
    values, mean = pointer(vector, np.float32), pointer(space.mean, np.float64)
    placed, scale = pointer(out, np.float32), space.scale
    inverse, total = 1 / np.sqrt(length) if space.normalises and length else 1.0, np.inf
    while total > _LARGEST**2:
        total = 0.0
        for feature in range(space.n_features):
            value = (values[feature] * inverse - mean[feature]) * scale
            placed[feature] = value
            total += value * value
        if total > _LARGEST**2:
            scale *= _LARGEST / 2 / np.sqrt(total)
    return np.sqrt(total) if scale == space.scale and (length or not space.normalises) else np.nan


@summing_helper
def length_outside(space: Any, size: float, projected: int, n_planes: int) -> float:
    """The length of what projecting has left out of a placed vector of length `size`."""
    lost = size * size - squared_length(projected, n_planes)
    return np.sqrt(lost) if lost > 0 and not space.complete else 0.0


@kernel
def transform(
    space_address: int,
    vectors: np.ndarray,
    placed: np.ndarray,
    projected: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Place and project vectors. A row of `lengths` gets a vector's size, and what lies outside."""
    space, width, n_planes = record_at(space_address, SPACE), vectors.shape[1], projected.shape[1]
    scratch = np.empty(scratch_bytes(width), np.uint8)
    for first in range(0, len(vectors), AT_ONCE):
        count = min(AT_ONCE, len(vectors) - first)
        for row in range(first, first + count):
            vector, out = (
                address_of(vectors) + 4 * width * row,
                address_of(placed) + 4 * width * row,
            )
            lengths[row, 0] = place(space, vector, squared_length(vector, width), out)
        out = address_of(projected) + 4 * n_planes * first
        multiply(
            space.basis, address_of(placed) + 4 * width * first, count, out, address_of(scratch)
        )
        for row in range(first, first + count):
            out = address_of(projected) + 4 * n_planes * row
            lengths[row, 1] = length_outside(space, lengths[row, 0], out, n_planes)
    scratch[0] = 0  # the last use of an array frees it, and until here only its address was used

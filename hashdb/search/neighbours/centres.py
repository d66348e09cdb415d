"""Find a part's centres by k-means, and which of them each row should be filed under."""

import numpy as np

from hashdb.kernels.intrinsics import address_of, pointer, record_at
from hashdb.kernels.jit import kernel, summing_helper
from hashdb.search.neighbours.lists import peek, queue_bytes, set_key, start_queue
from hashdb.search.neighbours.products import AT_ONCE, Matrix, multiply, scratch_bytes
from hashdb.search.neighbours.state import MATRIX

CHOICES = 8  # centres that a row is considered for: its own, and then others as an outsider
_SMALL, _LARGE = 0.45, 1.55  # times the mean size of a cluster
_NUDGE = 0.1


def choose_centres(
    centres: np.ndarray, points: np.ndarray, count: int, matrix: Matrix
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's `count` nearest centres in order, and how poorly each would serve it.

    The first choice scores 0. Another centre serves well if it is near, and if the way to it is at
    right angles to the way to the first: a query that misses the point through one is then likely
    to find it through the other (SOAR: Sun et al., 2023).
    """
    chosen = np.empty((len(points), count), np.int32)
    scores = np.zeros(chosen.shape, np.float32)
    lengths = np.einsum("ij,ij->i", centres, centres)
    _choose(matrix.address, centres, lengths, points, chosen, scores)
    return chosen, scores


def move_centres(
    centres: np.ndarray, sums: np.ndarray, counts: np.ndarray, examples: np.ndarray, balance: bool
) -> None:
    """Move each centre to the mean of its points, given as their sum and count, in place.

    To `balance`, the centres of the smallest clusters go to halve the largest. `examples` has a
    point of each cluster, along which to cut it.
    """
    used = counts > 0
    centres[used] = sums[used] / counts[used, None]
    if not balance:
        return
    order, mean = np.argsort(counts, kind="stable"), counts.mean()
    small, large = order[: len(order) // 2], order[::-1][: len(order) // 2]
    worthwhile = (counts[small] < _SMALL * mean) | (counts[large] > _LARGE * mean)
    worthwhile &= counts[large] > 2.5 * counts[small]
    small, large = small[worthwhile], large[worthwhile]
    nudge = _NUDGE * (examples[large] - centres[large])
    centres[small], centres[large] = centres[large] + nudge, centres[large] - nudge
    for moved in (small, large):  # they forget their past, so that they part quickly
        sums[moved], counts[moved] = 0, 0


@kernel
def add_points(
    points: np.ndarray,
    chosen: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    examples: np.ndarray,
) -> None:
    """Add each point to the sum and count of its chosen centre, and make it that one's example."""
    for row in range(len(points)):
        centre = chosen[row]
        counts[centre] += 1
        for plane in range(points.shape[1]):
            sums[centre, plane] += points[row, plane]
            examples[centre, plane] = points[row, plane]


@kernel
def _choose(
    matrix: int,
    centres: np.ndarray,
    lengths: np.ndarray,
    points: np.ndarray,
    chosen: np.ndarray,
    scores: np.ndarray,
) -> None:
    (n_centres, width), padded = centres.shape, record_at(matrix, MATRIX).n_rows
    products, scratch = (
        np.empty(AT_ONCE * padded, np.float32),
        np.empty(scratch_bytes(width), np.uint8),
    )
    costs = np.empty(queue_bytes(n_centres) // 4, np.float32)
    keys = address_of(costs)
    for first in range(0, len(points), AT_ONCE):
        count = min(AT_ONCE, len(points) - first)
        multiply(
            matrix,
            address_of(points) + 4 * width * first,
            count,
            address_of(products),
            address_of(scratch),
        )
        for row in range(first, first + count):
            own_products = pointer(address_of(products) + 4 * padded * (row - first), np.float32)
            point = address_of(points) + 4 * width * row
            for centre in range(n_centres):
                costs[centre] = lengths[centre] - np.float32(2) * own_products[centre]
            start_queue(keys, n_centres)
            for choice in range(chosen.shape[1]):
                chosen[row, choice] = centre = peek(keys, n_centres)[1]
                set_key(keys, n_centres, centre, np.inf)
                if choice:
                    own = address_of(centres) + 4 * width * chosen[row, 0]
                    other = address_of(centres) + 4 * width * centre
                    scores[row, choice] = _outsider_score(point, own, other, width)
    products[0] = costs[0] + scratch[0]  # the last use of an array frees it


@summing_helper
def _outsider_score(point: int, own: int, other: int, width: int) -> float:
    home = away = along = np.float32(0)
    for plane in range(width):
        value = pointer(point, np.float32)[plane]
        first, second = (
            value - pointer(own, np.float32)[plane],
            value - pointer(other, np.float32)[plane],
        )
        home += first * first
        away += second * second
        along += first * second
    length = np.float64(home) + 1e-30
    return (away + np.float64(along) ** 2 / length) / length

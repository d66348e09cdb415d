"""Which rows train each group of bits: the source of the ensemble's diversity."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat

import numpy as np
from sklearn.cluster import kmeans_plusplus

from hashdb.learn.geometry import spread
from hashdb.learn.supervision import Pairs, SharedLabels, squared_distances
from hashdb.learn.training import Training

PAPERS_SUBSET_SIZE = 5000
_DISTANCE_CELLS = 1 << 26
_SEED_CANDIDATES = 10_000
_MAX_CLASS_SHARE = 0.98


def draw_subsets(
    training: Training, usable: np.ndarray, diversity: str, size: int | None, count: int
) -> Iterator[np.ndarray]:
    """`count` arrays of row numbers out of `usable`. Left out, `size` shrinks with small data."""
    if size is None:
        parts = 8 if diversity.startswith("local") else 2
        size = min(PAPERS_SUBSET_SIZE, max(len(usable) // parts, 20))
    subsets = islice(DIVERSITIES[diversity](training, usable, min(size, len(usable)), count), count)
    if isinstance(training.supervision, Pairs):
        return map(training.supervision.with_partners, subsets)
    return subsets


def _disjoint(
    training: Training, usable: np.ndarray, size: int, count: int
) -> Iterator[np.ndarray]:
    """Deal disjoint subsets while they last, then shuffle again."""
    per_deal = min(count, len(usable) // size)
    while True:
        yield from training.rng.choice(usable, (per_deal, size), replace=False)


def _bootstrap(
    training: Training, usable: np.ndarray, size: int, count: int
) -> Iterator[np.ndarray]:
    return (training.rng.choice(usable, size) for _ in range(count))


def _same_rows(
    training: Training, usable: np.ndarray, size: int, count: int
) -> Iterator[np.ndarray]:
    return repeat(training.rng.choice(usable, size, replace=False))


def _local(
    training: Training,
    usable: np.ndarray,
    size: int,
    count: int,
    *,
    far_apart: bool = False,
    mixed: bool = False,
) -> Iterator[np.ndarray]:
    """ILH-local: a seed row and its nearest neighbours. One pass over the data serves many seeds.

    `far_apart` picks the seeds by k-means++, and `mixed` widens a subset that is nearly one class.
    """
    rng, mean = training.rng, training.linear_features().mean
    scale = spread(training.sample - mean)

    def read(rows: np.ndarray) -> np.ndarray:
        return (training.peek(rows) - mean) / scale

    n_candidates = min(len(usable), training.rows_in_memory(_SEED_CANDIDATES))
    seeds = rng.choice(usable, n_candidates, replace=False)
    if far_apart:
        seed = int(rng.integers(1 << 31))
        seeds = seeds[kmeans_plusplus(read(seeds), min(count, len(seeds)), random_state=seed)[1]]
    seeds, step = np.resize(seeds, count), max(1, _DISTANCE_CELLS // len(usable))
    for start in range(0, count, step):
        centres = read(seeds[start : start + step])
        distances = np.empty((len(centres), len(usable)), np.float32)
        for piece in training.pieces(usable):
            distances[:, piece] = squared_distances(centres, read(usable[piece]))
        for own in distances:
            if mixed:
                yield _mixed_neighbourhood(training, usable, own, size)
            else:
                yield usable[np.sort(np.argpartition(own, size - 1)[:size])]


def _mixed_neighbourhood(
    training: Training, usable: np.ndarray, distances: np.ndarray, size: int
) -> np.ndarray:
    """`size` of the nearest rows, drawn from ever more of them while they are nearly one class."""
    reach = size
    while True:
        near = np.sort(np.argpartition(distances, reach - 1)[:reach])
        rows = usable[training.rng.choice(near, size, replace=False)]
        if reach == len(usable) or not isinstance(training.supervision, SharedLabels):
            return rows
        if training.supervision.take(rows).class_sizes().max() <= _MAX_CLASS_SHARE * size:
            return rows
        reach = min(2 * reach, len(usable))


DIVERSITIES: dict[str, Callable[[Training, np.ndarray, int, int], Iterator[np.ndarray]]] = {
    "disjoint": _disjoint,
    "bootstrap": _bootstrap,
    "starts": _same_rows,
    "local": _local,
    "local-kmeans++": partial(_local, far_apart=True),
    "local-mixed": partial(_local, mixed=True),
}

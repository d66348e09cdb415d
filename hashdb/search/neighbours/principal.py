"""Choose a part's space from a sample of its vectors, and put vectors into it."""

from typing import NamedTuple

import numpy as np

from hashdb.kernels.blas import one_blas_thread
from hashdb.kernels.planes import parts
from hashdb.search.neighbours.layout import MAX_PLANES
from hashdb.search.neighbours.products import Matrix, aligned
from hashdb.search.neighbours.space import transform
from hashdb.search.neighbours.state import SPACE, filled

type Arrays = dict[str, np.ndarray]

_SHARE, _NEAR_SHARE = 0.93, 0.8  # of the spread, and of that between close rows, to keep
_NEAR_PAIRS = 256
_OUTLIER = 20  # times the median distance from the middle


class Placed(NamedTuple):
    """Vectors in a space. The `size` of one that has no place there is NaN."""

    placed: np.ndarray
    projected: np.ndarray
    size: np.ndarray
    outside: np.ndarray


class Space:
    """A space as `fit_space` described it, ready for kernels."""

    def __init__(self, arrays: Arrays) -> None:
        self._mean = aligned(arrays["mean"])
        self._basis = Matrix(arrays["basis"], arrays["basis_scales"])
        self.n_planes, self.n_features = arrays["basis"].shape
        self._record = filled(
            SPACE,
            normalises=int(arrays["normalises"]),
            n_features=self.n_features,
            mean=self._mean.ctypes.data,
            basis=self._basis.address,
            complete=self.n_planes >= self.n_features,
            scale=float(arrays["scale"]),
        )
        self.address: int = self._record.ctypes.data

    def put(self, vectors: np.ndarray) -> Placed:
        """Place and project float32 vectors."""
        placed, lengths = np.empty_like(vectors), np.empty((len(vectors), 2), np.float32)
        projected = np.empty((len(vectors), self.n_planes), np.float32)
        transform(self.address, vectors, placed, projected, lengths)
        return Placed(placed, projected, *lengths.T)


def sample_size(n_rows: int, n_features: int) -> int:
    """How many rows `fit_space` should see."""
    return min(n_rows, 8192, max((1 << 22) // n_features, 3 * MAX_PLANES))


@one_blas_thread()
def fit_space(sample: np.ndarray, normalises: bool, rng: np.random.Generator) -> Arrays:
    """The mean, the scale and the rotated principal directions of a sample in random order."""
    points = sample.astype(np.float64)
    if normalises:
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    gaps = np.linalg.norm(points - np.median(points[:_NEAR_PAIRS], axis=0), axis=1)
    if typical := np.median(gaps):
        points = points[gaps <= _OUTLIER * typical]
    mean = points.mean(axis=0)
    points -= mean
    scale = 1 / (np.sqrt(np.einsum("ij,ij", points, points) / len(points)) or 1)
    directions = _directions((points * scale).astype(np.float32), rng)
    n_planes = parts(len(directions), 64) * 64
    rotation = np.linalg.qr(rng.standard_normal((n_planes, len(directions)), np.float32))[0]
    basis = Matrix.near(rotation @ directions)
    settings = {"normalises": np.array(normalises), "scale": np.array(scale), "mean": mean}
    return settings | {"basis": basis.values, "basis_scales": basis.scales}


def _directions(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The fewest principal directions, in multiples of 64, that keep both kinds of spread.

    The spread between close rows matters where clusters lie far apart. Both are measured on rows
    that did not choose the directions.
    """
    n_features = points.shape[1]
    held_out, points = np.split(points, [min(_NEAR_PAIRS, len(points) // 4)])
    if n_features <= 64 or (not len(held_out) and n_features <= MAX_PLANES):
        return np.eye(n_features, dtype=np.float32)
    if n_features <= 2 * MAX_PLANES:
        axes = np.linalg.eigh(points.T @ points)[1].T[::-1][:MAX_PLANES]
    else:  # a random mix of the rows leans towards their principal directions
        mixed = points.T @ (points @ rng.standard_normal((n_features, MAX_PLANES), np.float32))
        span = np.linalg.qr(mixed)[0]
        within = points @ span
        axes = (span @ np.linalg.eigh(within.T @ within)[1]).T[::-1]
    costs = np.einsum("ij,ij->i", points, points) - 2 * held_out @ points.T
    near = held_out - points[costs.argmin(axis=1)]
    count = 0
    for rows, share in ((held_out, _SHARE), (near, _NEAR_SHARE)):
        kept = np.square(rows @ axes.T).sum(axis=0).cumsum()
        count = max(count, kept.searchsorted(share * np.square(rows).sum()) + 1)
    return axes[: parts(count, 64) * 64]

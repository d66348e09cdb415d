"""Linear algebra for bits that keep neighbourhoods. Rows are centred float32 throughout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hashdb.learn.supervision import squared_distances
from hashdb.model.features import Layer

_DENSE_DIMENSIONS = 1024
_MAX_AXES = 1024
_NEGLIGIBLE = 1e-6  # as a share of the largest variance: what float32 sums can resolve
_ROTATION_ROWS = 5000
_ROTATION_FLOPS = 1 << 34
_TRIAL_QUERIES = 400
_TRIAL_NEIGHBOURS = 4


class Recipe(NamedTuple):
    """A way to place hyperplanes."""

    axes_per_bit: float  # how many principal axes they span
    whitening: float  # an axis is divided by its deviation to this power
    iterations: int  # of ITQ's rotation
    staggered: bool  # whether they pass through random rows, and not the mean


# The first suits most embeddings and images. The last two suit few dimensions or tight clusters.
RECIPES = (
    Recipe(1.0, 0.25, 20, False),
    Recipe(0.75, 0.5, 0, False),
    Recipe(0.5, 0.25, 0, False),
    Recipe(1.0, 0.0, 0, False),
    Recipe(1.0, 0.5, 0, True),
    Recipe(1.0, 0.0, 0, True),
)


def spread(rows: np.ndarray) -> float:
    """The root mean square length of the rows, or 1 if all are zero."""
    return float(np.sqrt(np.einsum("ij,ij", rows, rows, dtype=np.float64) / len(rows))) or 1.0


def deviations(rows: np.ndarray) -> np.ndarray:
    """The root mean square of each column, or 1 where it is all zero."""
    values = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows))
    return np.where(values > 0, values, 1)


def principal_axes(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` directions of falling variance, as columns. At least one is returned."""
    rows = rows / spread(rows)
    if 2 * len(rows) <= min(rows.shape[1], 2 * _DENSE_DIMENSIONS):
        _, singular, transposed = np.linalg.svd(rows.astype(np.float64), full_matrices=False)
        variances, axes = singular[:count] ** 2, transposed[:count].T
    elif rows.shape[1] <= max(_DENSE_DIMENSIONS, 2 * min(count, _MAX_AXES)):
        variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64))
        variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    else:
        count, seed = min(count, _MAX_AXES, len(rows)), int(rng.integers(1 << 31))
        _, singular, transposed = randomized_svd(rows, count, n_iter=3, random_state=seed)
        variances, axes = singular**2, transposed.T
    rank = np.count_nonzero(variances > _NEGLIGIBLE * variances[0])
    return np.ascontiguousarray(axes[:, : max(1, rank)], np.float32)


def random_frame(n_axes: int, n_bits: int, rng: np.random.Generator) -> np.ndarray:
    """A random (n_axes, n_bits) matrix, orthonormal along its shorter side."""
    tall = np.linalg.qr(rng.standard_normal((max(n_axes, n_bits), min(n_axes, n_bits))))[0]
    return (tall if n_axes >= n_bits else tall.T).astype(np.float32)


def rotate_to_corners(rows: np.ndarray, frame: np.ndarray, iterations: int) -> np.ndarray:
    """Iterative quantisation (ITQ): turn `frame` so that `rows @ frame` lies near its signs."""
    rows = rows[:_ROTATION_ROWS] / spread(rows)
    cost = 4 * frame.size * (len(rows) + 10 * len(frame))
    for _ in range(min(iterations, max(3, _ROTATION_FLOPS // cost))):
        pull = rows.T @ np.sign(rows @ frame)
        left, _, right = np.linalg.svd(pull.astype(np.float64), full_matrices=False)
        frame = (left @ right).astype(np.float32)
    return frame


def itq_planes(
    rows: np.ndarray, axes: np.ndarray, n_bits: int, rng: np.random.Generator, iterations: int = 20
) -> np.ndarray:
    """The normals of `n_bits` hyperplanes within `axes`, turned by ITQ from a random start."""
    frame = random_frame(axes.shape[1], n_bits, rng)
    return axes @ rotate_to_corners(rows @ axes, frame, iterations)


def neighbourhood_bits(
    rows: np.ndarray, n_bits: int, rng: np.random.Generator, recipes: Sequence[Recipe] = RECIPES
) -> Layer:
    """Hyperplanes by the recipe that best keeps these rows' nearest neighbours.

    Scores have a deviation of 1. The rows must be in random order.
    """
    scale = spread(rows)
    rows = rows[: _ROTATION_ROWS + _TRIAL_QUERIES] / scale
    axes = principal_axes(rows, n_bits, rng)
    n_queries = min(_TRIAL_QUERIES, len(rows) // 4)
    queries, base = rows[:n_queries], rows[n_queries:]
    nearest = np.argpartition(
        squared_distances(queries, base), min(_TRIAL_NEIGHBOURS, len(base) - 1), axis=1
    )[:, :_TRIAL_NEIGHBOURS]
    components = rows @ axes
    queries, base = components[:n_queries], components[n_queries:]
    candidates = [_hyperplanes(base, n_bits, recipe, rng) for recipe in recipes]
    best = min(candidates, key=lambda bits: _rank_loss(bits(queries), bits(base), nearest))
    sizes = deviations(components @ best.weights)
    return Layer(axes @ best.weights / (sizes * scale), best.bias / sizes)


def discriminant_axes(rows: np.ndarray, differences: np.ndarray, count: int) -> np.ndarray:
    """Directions in which `rows` vary most against the `differences` between similar rows.

    The differences have a deviation of about 1 along each. Their covariance is shrunk towards a
    sphere, the more so the fewer they are.
    """
    width = rows.shape[1]
    total, within = (
        np.dot(part.T, part.astype(np.float64)) / len(part) for part in (rows, differences)
    )
    shrinkage = width / (width + len(differences))
    floor = (shrinkage * np.trace(within) + 1e-4 * np.trace(total)) / width or 1.0
    variances, axes = np.linalg.eigh((1 - shrinkage) * within + floor * np.eye(width))
    whitening = axes / np.sqrt(variances)
    order = np.linalg.eigh(whitening.T @ total @ whitening)[1][:, ::-1][:, :count]
    return (whitening @ order).astype(np.float32)


def _hyperplanes(rows: np.ndarray, n_bits: int, recipe: Recipe, rng: np.random.Generator) -> Layer:
    """For rows that are given in principal components."""
    axes = np.diag(deviations(rows) ** -recipe.whitening).astype(np.float32)
    axes = axes[:, : max(1, round(recipe.axes_per_bit * n_bits))]
    weights = itq_planes(rows, axes, n_bits, rng, recipe.iterations)
    if not recipe.staggered:
        return Layer(weights, np.zeros(n_bits))
    levels = (rng.permutation(n_bits) + 0.5) / n_bits
    ranked = np.sort(rows @ weights, axis=0)
    return Layer(weights, -ranked[(levels * len(rows)).astype(int), np.arange(n_bits)])


def _rank_loss(query_scores: np.ndarray, base_scores: np.ndarray, nearest: np.ndarray) -> float:
    """The summed log of the true neighbours' ranks by Hamming distance, with ties halved."""
    signs = [2 * (scores > 0).astype(np.float32) - 1 for scores in (query_scores, base_scores)]
    n_bins = base_scores.shape[1] + 1
    distances = ((n_bins - 1 - signs[0] @ signs[1].T) / 2).astype(np.int64)
    bins = distances + n_bins * np.arange(len(distances))[:, None]
    counts = np.bincount(bins.ravel(), minlength=n_bins * len(bins)).reshape(-1, n_bins)
    ranks = (np.cumsum(counts, axis=1) - counts / 2).ravel()
    return float(np.log(ranks[np.take_along_axis(bins, nearest, axis=1)] + _TRIAL_NEIGHBOURS).sum())

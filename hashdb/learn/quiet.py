"""Directions that part the classes but have too little variance to be principal components."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from hashdb.learn.geometry import deviations, principal_axes

_MAX_AXES = 64
_WHITENED_FEATURES = 4096  # beyond this, the covariance takes too long to compute
_RIDGES = (1e-2, 1e-11)  # as shares of the mean variance
_CHECKED_SHARE = 0.25
_LEAST_CORRELATION = 0.3
_LOUD_SHARE = 0.6  # an axis far weaker than the best loud one only invites overfitting
_CLEAR_GAIN = 1.1
_MOST_GAIN = 4


def quiet_axes(
    rows: np.ndarray, indicator: sparse.csr_array, loud: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Linear discriminants of what the orthonormal axes `loud` leave out. There may be none.

    With about as many features as rows, some directions part the classes by chance. So a part of
    the rows takes no hand in choosing them, and an axis stays only if it parts those rows too.

    The axes are scaled to stand beside loud ones of variance 1: the more they tell of the classes
    compared with those, the larger their share of the variance.
    """
    best, best_score = np.empty((rows.shape[1], 0), np.float32), 0.0
    is_checked = rng.random(len(rows)) < _CHECKED_SHARE
    if loud.shape[1] == rows.shape[1] or is_checked.all() or not is_checked.any():
        return best
    rows = rows - rows.mean(axis=0)
    sizes = np.maximum(indicator[~is_checked].sum(axis=0), 1)[:, None]
    centres = indicator[~is_checked].T @ rows[~is_checked] / sizes

    def correlations(axes: np.ndarray, part: np.ndarray) -> np.ndarray:
        values, expected = (rows @ axes)[part], indicator[part] @ (centres @ axes)
        return (values / deviations(values) * (expected / deviations(expected))).mean(axis=0)

    heard = correlations(loud @ principal_axes(centres @ loud, _MAX_AXES, rng), is_checked)
    least = max(_LEAST_CORRELATION, _LOUD_SHARE * heard.max(), 4 / is_checked.sum() ** 0.5)
    whole, rows = rows, rows - rows @ loud @ loud.T
    centres = indicator[~is_checked].T @ rows[~is_checked] / sizes
    for axes in _discriminants(rows, centres * np.sqrt(sizes), loud, rng):
        checked, fitted = correlations(axes, is_checked), correlations(axes, ~is_checked)
        holds = (checked > least) & (2 * checked**2 > fitted**2)
        # Where the loud axes leave only rounding error, an axis would amplify their own leakage.
        holds &= deviations(whole @ axes) < 2 * deviations(rows @ axes)
        if (score := float(np.square(checked[holds]).sum())) > _CLEAR_GAIN * best_score:
            best, best_score = (axes * checked / deviations(rows @ axes))[:, holds], score
    variance = loud.shape[1] / max(np.square(heard.clip(0)).sum(), best_score / _MOST_GAIN, 1e-9)
    return best * np.float32(max(variance, _MOST_GAIN) ** 0.5)


def _discriminants(
    rows: np.ndarray, centres: np.ndarray, loud: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The directions in which the centres differ most: as they are, then ever more whitened."""
    count = min(_MAX_AXES, max(len(centres) - 1, 1))
    yield principal_axes(centres, count, rng)
    if rows.shape[1] > min(_WHITENED_FEATURES, len(rows)):
        return
    precise = rows.astype(np.float64)
    covariance = precise.T @ precise / len(rows)
    del precise
    variance = np.trace(covariance) / len(covariance) or 1.0
    # What is left along the loud axes is rounding error, which whitening must not amplify.
    covariance += variance * (loud.astype(np.float64) @ loud.T)
    for ridge in _RIDGES:
        factor = np.linalg.cholesky(covariance + ridge * variance * np.eye(len(covariance)))
        whitened = linalg.solve_triangular(factor, centres.T, lower=True).T
        axes = linalg.solve_triangular(factor.T, principal_axes(whitened, count, rng))
        yield (axes - loud @ (loud.T @ axes)).astype(np.float32)

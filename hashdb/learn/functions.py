"""Hash functions: features that all bits share, and a linear classifier on them for each bit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from sklearn.svm import LinearSVC

from hashdb.learn.geometry import principal_axes, spread
from hashdb.learn.training import Training, require_same_kind
from hashdb.model.features import FeatureMap, Layer

_KERNEL_AXES = 128


class HashFunction(NamedTuple):
    """`fit(features, targets, C)` gives the weights followed by the bias."""

    n_anchors: int
    fit: Callable[[np.ndarray, np.ndarray, float], np.ndarray]
    C: float  # suits features scaled to a root mean square length of 1


def fit_svm(features: np.ndarray, targets: np.ndarray, C: float) -> np.ndarray:
    # The dual solver draws from LIBLINEAR's global random state, which threads would share.
    svm = LinearSVC(C=C, dual=False, tol=1e-3, random_state=0).fit(features, targets)
    return np.append(svm.coef_[0], svm.intercept_)


def fit_ridge(features: np.ndarray, targets: np.ndarray, C: float) -> np.ndarray:
    """Least squares with the SVM's penalty, for centred features."""
    gram = (features.T @ features).astype(np.float64) + np.eye(features.shape[1]) / (2 * C)
    return np.append(solve(gram, features.T @ targets, assume_a="sym"), targets.mean())


HASH_FUNCTIONS = {
    "linear-svm": HashFunction(0, fit_svm, 1.0),
    "kernel-svm": HashFunction(500, fit_svm, 30.0),
    "shared-ridge": HashFunction(1000, fit_ridge, 30.0),
}


def shared_features(training: Training, n_anchors: int) -> FeatureMap:
    """Gaussian bumps around random rows, beside the principal components; linear if no anchors."""
    if old := training.features:
        require_same_kind(old.gamma > 0 if n_anchors else not old.units)
        return old
    linear = training.linear_features()
    if n_anchors == 0:
        return linear
    centred = linear.project(training.sample)
    axes = principal_axes(centred, _KERNEL_AXES, training.rng)
    axes = axes / spread(centred @ axes)
    anchors = centred[:n_anchors] @ axes
    gamma = 1.0  # two random rows are a squared distance of 2 apart
    bumps = Layer(2 * gamma * anchors.T, -gamma * np.square(anchors).sum(axis=1))
    return FeatureMap(linear.mean, Layer(axes, np.zeros(axes.shape[1])), units=bumps, gamma=gamma)

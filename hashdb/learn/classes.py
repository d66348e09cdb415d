"""The default's shared features: a projection of the vector, and its class probabilities."""

from functools import partial

import numpy as np
from scipy import sparse

from hashdb.learn.geometry import deviations, discriminant_axes, principal_axes, spread
from hashdb.learn.network import train_classifier
from hashdb.learn.supervision import SharedLabels, squared_distances
from hashdb.learn.training import Training
from hashdb.model.features import FeatureMap, Layer

_TRAINING_ROWS = 100_000
_NETWORK_CLASSES = 512  # above this, a network is slow to train
_NETWORK_CLASS_ROWS = 20  # with fewer rows in the mean class, a network learns them by heart
_MAX_CLASSES = 8192
_AXIS_RANGE = (128, 512)
_CLASS_AXES = 32
_PROBE_ROWS = 2000
_RESCALING_GAIN = 0.03


def class_features(training: Training, labels: SharedLabels, n_bits: int) -> FeatureMap:
    """Fit the map. Some class must have two rows."""
    sizes = labels.class_sizes()
    n_classes = np.count_nonzero(sizes)
    use_network = n_classes <= min(_NETWORK_CLASSES, sizes.sum() // _NETWORK_CLASS_ROWS)
    rows, indicator = _balanced_sample(labels, _TRAINING_ROWS, _MAX_CLASSES, training.rng)
    mean = training.linear_features().mean
    scales = _column_scales(training, labels, mean)
    sample = (training.sample - mean) * scales
    axes = principal_axes(sample, int(np.clip(n_bits // 2, *_AXIS_RANGE)), training.rng)
    if axes.shape[1] < len(mean) and use_network:
        centres = np.zeros((indicator.shape[1], len(mean)), np.float32)
        for piece in training.pieces(rows):
            centres += indicator[piece].T @ ((training.peek(rows[piece]) - mean) * scales)
        axes = _add_class_axes(axes, centres / indicator.sum(axis=0)[:, None], training.rng)
    axes = axes / np.sqrt(deviations(sample @ axes))  # halfway to white
    axes *= np.sqrt(axes.shape[1]) / spread(sample @ axes.astype(np.float32))
    projection = _linear(scales[:, None] * axes)
    projected = np.vstack(
        [projection(training.take(rows[piece]) - mean) for piece in training.pieces(rows)]
    )
    if not use_network:
        training.report("training", 1, 1)
        return _nearest_centre(mean, projection, projected, indicator)
    report = partial(training.report, "training")
    return FeatureMap(
        mean, projection, *train_classifier(projected, indicator, training.rng, report)
    )


def _linear(weights: np.ndarray) -> Layer:
    return Layer(weights, np.zeros(weights.shape[1]))


def _balanced_sample(
    labels: SharedLabels, size: int, n_classes: int, rng: np.random.Generator
) -> tuple[np.ndarray, sparse.csr_array]:
    """About `size` rows of the `n_classes` largest classes, and their indicator matrix.

    Small classes are kept whole, and large ones are thinned to one common size.
    """
    sizes = labels.class_sizes()
    kept = np.lexsort((rng.random(len(sizes)), -sizes))[: min(n_classes, np.count_nonzero(sizes))]
    rising = sizes[kept][::-1]
    quota = ((size - np.cumsum(rising) + rising) / np.arange(len(kept), 0, -1)).max()
    chances = np.zeros(len(sizes), np.float32)
    chances[kept] = quota / sizes[kept]
    indices, starts = labels.labels.indices, labels.labels.indptr
    entries = np.flatnonzero(rng.random(len(indices), np.float32) < chances[indices])
    rows = np.unique(np.searchsorted(starts, entries, side="right") - 1)
    indicator = SharedLabels(labels.labels.take(rows)).indicator()
    return rows, indicator[:, np.unique(indices[entries])]


def _column_scales(training: Training, labels: SharedLabels, mean: np.ndarray) -> np.ndarray:
    """One factor for all columns, unless standardising them clearly suits the labels better."""
    centred = training.sample - mean
    common = np.full(len(mean), 1 / spread(centred), np.float32)
    standard = np.where(np.ptp(centred, axis=0) > 0, 1 / deviations(centred), 0).astype(np.float32)
    size = training.rows_in_memory(_PROBE_ROWS)
    rows, indicator = _balanced_sample(labels, size, size // 4, training.rng)
    probes = training.peek(rows) - mean
    queries = training.rng.permutation(len(rows))[: size // 2]
    similar = (indicator[queries] @ indicator.T).toarray() > 0

    def agreement(scales: np.ndarray) -> float:
        """How often a row's nearest neighbour shares a label with it."""
        distances = squared_distances(probes[queries] * scales, probes * scales)
        distances[np.arange(len(queries)), queries] = np.inf
        return float(similar[np.arange(len(queries)), distances.argmin(axis=1)].mean())

    return standard if agreement(standard) > agreement(common) + _RESCALING_GAIN else common


def _add_class_axes(axes: np.ndarray, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add the directions between classes that have too little variance to be principal."""
    missed = centres - centres @ axes @ axes.T
    if np.linalg.norm(missed) <= 0.01 * np.linalg.norm(centres):
        return axes
    count = min(_CLASS_AXES, len(centres) - 1, len(axes) - axes.shape[1])
    return np.hstack([axes, principal_axes(missed, max(1, count), rng)])


def _nearest_centre(
    mean: np.ndarray, projection: Layer, projected: np.ndarray, indicator: sparse.csr_array
) -> FeatureMap:
    """Linear discriminant analysis: Gaussian classes that share one covariance."""
    sizes = indicator.sum(axis=0)
    centres = indicator.T @ projected / sizes[:, None]
    rows, classes = indicator[:, sizes > 1].nonzero()
    classes = np.flatnonzero(sizes > 1)[classes]
    unbiased = np.sqrt(sizes / np.maximum(sizes - 1, 1))[classes, None]
    differences = (projected[rows] - centres[classes]) * unbiased
    axes = discriminant_axes(projected, differences, projected.shape[1])
    centres = centres @ axes
    # A centre of few rows is mostly noise along the axes where classes hardly differ.
    between = np.maximum(deviations(projected @ axes) ** 2 - 1, 0)
    centres *= between / (between + 1 / sizes[:, None])
    units = Layer(centres.T, -np.square(centres).sum(axis=1) / 2)
    return FeatureMap(mean, _linear(projection.weights @ axes), units=units)

"""The default's shared features: a projection of the vector, and its class probabilities."""

from functools import partial

import numpy as np
from scipy import sparse

from hashdb.learn.geometry import deviations, discriminant_axes, principal_axes, spread
from hashdb.learn.network import MAX_NOISE, train_classifier
from hashdb.learn.quiet import quiet_axes
from hashdb.learn.supervision import SharedLabels, squared_distances
from hashdb.learn.training import Training
from hashdb.model.features import FeatureMap, Layer

_TRAINING_ROWS = 100_000
_NETWORK_CLASSES = 512  # above this, a network is slow to train
_NETWORK_CLASS_ROWS = 20  # with fewer rows in the mean class, a network learns them by heart
_MAX_CLASSES = 8192
_AXIS_RANGE = (192, 256)
_MOST_AXES = 512  # for long codes
_KEPT_VARIANCE = 0.95
_DISCRIMINANT_ROWS = 10_000
_HELD_BACK_ROWS = 1000
_HELD_BACK_SHARE = 0.05
_PROBE_ROWS = 2000
_RESCALING_GAIN = 0.03


def class_features(training: Training, labels: SharedLabels, n_bits: int) -> FeatureMap:
    """Fit the map. Some class must have two rows."""
    sizes = labels.class_sizes()
    n_classes = np.count_nonzero(sizes)
    use_network = n_classes <= min(_NETWORK_CLASSES, sizes.sum() // _NETWORK_CLASS_ROWS)
    rows, indicator = _balanced_sample(labels, _TRAINING_ROWS, _MAX_CLASSES, training.rng)
    mean = training.linear_features().mean
    projection = _projection(training, labels, mean, n_bits)
    projected = np.vstack(
        [projection(training.take(rows[piece]) - mean) for piece in training.pieces(rows)]
    )
    held_back = _held_back(indicator, training.rng)
    if use_network:
        report = partial(training.report, "training")
        networks = train_classifier(projected, indicator, held_back, training.rng, report)
        features, early = (FeatureMap(mean, projection, *network) for network in networks)
        chances = early.activate(projected[held_back])
    else:
        axes, units = _nearest_centre(projected, indicator)
        features = FeatureMap(mean, _linear(projection.weights @ axes), units=units)
        axes, units = _nearest_centre(projected[~held_back], indicator[~held_back])
        early = FeatureMap(mean, _linear(projection.weights @ axes), units=units)
        chances = early.activate(projected[held_back] @ axes)
        training.report("training", 1, 1)
    training.rehearsal = (rows[held_back], chances) if held_back.any() else None
    return features


def _projection(training: Training, labels: SharedLabels, mean: np.ndarray, n_bits: int) -> Layer:
    """Principal components halfway to white, then any quiet directions that part the classes.

    The outputs have a mean variance of about 1.
    """
    scales = _column_scales(training, labels, mean)
    sample = (training.sample - mean) * scales
    fewest, most = np.maximum(_AXIS_RANGE, min(n_bits // 2, _MOST_AXES)).tolist()
    axes = principal_axes(sample, most, training.rng)
    sizes = deviations(sample @ axes)
    enough = np.cumsum(sizes**2).searchsorted(_KEPT_VARIANCE * spread(sample) ** 2) + 1
    axes, sizes = axes[:, : max(enough, fewest)], sizes[: max(enough, fewest)]
    levels = np.sqrt(sizes / sizes.mean())
    size = training.rows_in_memory(_DISCRIMINANT_ROWS)
    rows, indicator = _balanced_sample(labels, size, size // 4, training.rng)
    audible = axes[:, levels > MAX_NOISE]  # the others drown in the network's training noise
    quiet = quiet_axes((training.take(rows) - mean) * scales, indicator, audible, training.rng)
    axes = np.hstack([axes * levels / sizes, quiet]).astype(np.float32)
    return _linear(scales[:, None] * axes * (axes.shape[1] ** 0.5 / spread(sample @ axes)))


def _held_back(indicator: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Mark some rows at random, but not the first two of any class."""
    n_rows, by_class = indicator.shape[0], indicator.tocsc()
    marks = rng.random(n_rows) < min(_HELD_BACK_SHARE, _HELD_BACK_ROWS / n_rows)
    starts, ends = by_class.indptr[:-1], by_class.indptr[1:]
    marks[by_class.indices[np.concatenate([starts, np.minimum(starts + 1, ends - 1)])]] = False
    return marks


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


def _nearest_centre(projected: np.ndarray, indicator: sparse.csr_array) -> tuple[np.ndarray, Layer]:
    """Linear discriminant analysis: its axes, and on those the logits of Gaussian classes."""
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
    return axes, Layer(centres.T, -np.square(centres).sum(axis=1) / 2)

"""The default model, which learns its bits from classes, from pairs or from the rows alone."""

import numpy as np
from scipy import sparse

from hashdb.learn.classes import class_features
from hashdb.learn.geometry import (
    deviations,
    discriminant_axes,
    itq_planes,
    neighbourhood_bits,
    principal_axes,
    spread,
)
from hashdb.learn.labelled import class_bits, label_bit_count
from hashdb.learn.supervision import Pairs, SharedLabels, squared_distances
from hashdb.learn.training import Training, require_same_kind
from hashdb.model.features import FeatureMap, Layer

_ROWS_PER_BIT = 8  # with fewer, learned hyperplanes serve later rows worse than random ones
_PAIR_SHARE = 0.75
_PAIR_AXES = 256
_STAND_IN_PAIRS = 2000
_TRAINING_PAIRS = 50_000


def learn_default(
    training: Training, n_bits: int, label_share: float | None
) -> tuple[FeatureMap, Layer]:
    """Up to `n_bits` bits: fewer if the rows are too few to teach them all."""
    features, supervision, rng = training.features, training.supervision, training.rng
    labels = supervision.as_classes() if isinstance(supervision, Pairs) else supervision
    sizes = labels.class_sizes() if isinstance(labels, SharedLabels) else np.ones(1)
    # A class's first row says where the class lies. Only the others say what its rows share.
    n_repeats = int(np.maximum(sizes - 1, 0).sum())
    if isinstance(labels, SharedLabels) and n_repeats and label_share != 0:
        features = features or class_features(training, labels, n_bits)
        require_same_kind(bool(features.units))
    features = features or training.linear_features()
    require_same_kind(not features.gamma)
    projected = features.project(training.sample)
    if features.units:
        class_size = float(np.average(sizes, weights=sizes))  # that of a typical row's class
        n_label_bits = label_bit_count(n_bits, len(features.units), class_size)
        if label_share is not None:
            n_label_bits = round(label_share * n_bits)
        elif not training.features:
            n_label_bits = min(n_label_bits, n_repeats)
        n_others = training.learnable_bits(n_bits - n_label_bits, _ROWS_PER_BIT)
        return features, class_bits(features, projected, n_label_bits, n_others, rng)
    layers = [Layer.without_outputs(features.n_outputs)]
    if isinstance(supervision, Pairs):
        n_pair_bits = round(n_bits * (_PAIR_SHARE if label_share is None else label_share))
        if count := training.learnable_bits(n_pair_bits):
            layers.append(_pair_bits(training, supervision, features, count))
        n_bits -= n_pair_bits
    if count := training.learnable_bits(n_bits, _ROWS_PER_BIT):
        layers.append(neighbourhood_bits(projected, count, rng))
    training.report("training", 1, 1)
    return features, Layer.join(layers)


def _pair_bits(training: Training, pairs: Pairs, features: FeatureMap, n_bits: int) -> Layer:
    """ITQ in the linear metric that shortens similar pairs and lengthens dissimilar ones."""
    centred = features.project(training.sample)
    scales = (1 / np.maximum(deviations(centred), 1e-30)).astype(np.float32)
    scales[np.ptp(centred, axis=0) == 0] = 0
    axes = scales[:, None] * principal_axes(centred * scales, _PAIR_AXES, training.rng)
    projected = centred @ axes
    shuffled = projected - np.roll(projected, 1, axis=0)
    links = sparse.triu(pairs.matrix, format="coo")

    def differences(sign: int) -> np.ndarray:
        """Between paired rows. Neighbours or random pairs stand in for a kind that is missing."""
        chosen = training.rng.permutation(np.flatnonzero(links.data == sign))[:_TRAINING_PAIRS]
        parts = [
            (training.take(links.row[chosen[piece]]) - training.take(links.col[chosen[piece]]))
            @ axes
            for piece in training.pieces(chosen)
        ]
        if parts or sign < 0:
            return np.vstack(parts or [shuffled])
        some = centred[:_STAND_IN_PAIRS] / spread(centred)
        nearest = np.argpartition(squared_distances(some, some), 1, axis=1)[:, 1]
        return projected[: len(some)] - projected[nearest]

    near, far = differences(1), differences(-1)
    far = np.vstack([far, shuffled[: len(projected.T)]])  # few pairs span few directions
    metric = discriminant_axes(far, near, n_bits)
    gains = deviations(far @ metric) / deviations(np.vstack([near, shuffled[:1]]) @ metric)
    metric = (metric * np.sqrt(np.maximum(1 - 1 / gains**2, 0.01))).astype(np.float32)
    planes = itq_planes(projected, metric, n_bits, training.rng)
    return Layer(axes @ planes / deviations(projected @ planes), np.zeros(n_bits))

"""The default model: a bit's score is hyperplane(x) + Σ p(class | x) · shift(class).

In label bits the shifts split the classes in two, and decide wherever the classifier is confident.
In neighbourhood bits they move the hyperplane towards each class's centre, which tells apart the
rows of one class. On a novel row all probabilities are small, and only the hyperplanes remain.
"""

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
from hashdb.learn.supervision import Pairs, SharedLabels, squared_distances
from hashdb.learn.training import Training, require_same_kind
from hashdb.model.features import FeatureMap, Layer

_LABEL_BIT_WEIGHT = 0.35  # a label bit's hyperplane against its classes, by their deviations
_CENTRING = 0.7  # the share of a row's class centre that neighbourhood bits subtract
_BITS_PER_DOUBLING = 4  # label bits needed for each doubling of the number of classes
_SEARCHED_CLASSES = 256
_SPLIT_TRIALS = 64
_BLOCK_ROWS = 1000
_PAIR_SHARE = 0.75
_PAIR_AXES = 256
_STAND_IN_PAIRS = 2000
_TRAINING_PAIRS = 50_000


def learn_default(
    training: Training, n_bits: int, label_share: float | None
) -> tuple[FeatureMap, Layer]:
    features, supervision = training.features, training.supervision
    labels = supervision.as_classes() if isinstance(supervision, Pairs) else supervision
    if isinstance(labels, SharedLabels) and label_share != 0 and labels.class_sizes().max() > 1:
        features = features or class_features(training, labels, n_bits)
        require_same_kind(bool(features.units))
    features = features or training.linear_features()
    require_same_kind(not features.gamma)
    projected = features.project(training.sample)
    if features.units:
        return features, _class_bits(features, projected, n_bits, label_share, training.rng)
    layers, n_pair_bits = [], 0
    if isinstance(supervision, Pairs):
        n_pair_bits = round(n_bits * (_PAIR_SHARE if label_share is None else label_share))
        if n_pair_bits:
            layers.append(_pair_bits(training, supervision, features, n_pair_bits))
    if n_pair_bits < n_bits:
        layers.append(neighbourhood_bits(projected, n_bits - n_pair_bits, training.rng))
    training.report("training", 1, 1)
    return features, Layer.join(layers)


def class_splits(n_classes: int, n_bits: int, rng: np.random.Generator) -> np.ndarray:
    """Balanced ±1 columns. Each is the best of some trials at parting the closest classes."""
    halves = np.where(np.arange(n_classes) % 2, 1.0, -1.0)[:, None]
    sides = rng.permuted(np.tile(halves, n_bits), axis=0)
    if n_classes <= _SEARCHED_CLASSES:
        agreement = np.where(np.eye(n_classes), -np.inf, 0)
        for bit in range(n_bits):
            closeness = np.exp(0.5 * (agreement - agreement.max(initial=-n_bits)))
            trials = rng.permuted(np.tile(halves, _SPLIT_TRIALS), axis=0)
            sides[:, bit] = trials[:, ((closeness @ trials) * trials).sum(axis=0).argmin()]
            agreement += np.outer(sides[:, bit], sides[:, bit])
    return sides * rng.choice([-1, 1], n_bits)


def _class_bits(
    features: FeatureMap,
    projected: np.ndarray,
    n_bits: int,
    label_share: float | None,
    rng: np.random.Generator,
) -> Layer:
    n_classes = len(features.units)
    if label_share is None:
        needed = round(_BITS_PER_DOUBLING * np.log2(n_classes))
        n_label_bits = max(-(-n_bits // 2), min(needed, n_bits - n_bits // 8))
    else:
        n_label_bits = round(label_share * n_bits)
    blocks = np.array_split(projected, -(-len(projected) // _BLOCK_ROWS))
    chances = sparse.vstack([_likely_classes(features, block) for block in blocks])
    # Undo the projection's whitening: its columns are orthogonal where a network reads them.
    unwhiten = 1 / deviations(features.projection.weights) if features.hidden else np.ones(1)
    unwhiten = (unwhiten / unwhiten.max()).astype(np.float32)
    layers = []
    if n_label_bits:
        axes = principal_axes(projected, n_label_bits, rng)
        planes = itq_planes(projected, axes, n_label_bits, rng)
        sides = class_splits(n_classes, n_label_bits, rng)
        planes *= _LABEL_BIT_WEIGHT * deviations(chances @ sides) / deviations(projected @ planes)
        layers.append(Layer(np.vstack([planes, sides]), np.zeros(n_label_bits)))
    if n_label_bits < n_bits:
        centres = _CENTRING * (chances.T @ projected) / (chances.sum(axis=0)[:, None] + 1)
        residuals = (projected - chances @ centres) * unwhiten
        offset = residuals.mean(axis=0)
        bits = neighbourhood_bits(residuals - offset, n_bits - n_label_bits, rng)
        planes = unwhiten[:, None] * bits.weights
        layers.append(Layer(np.vstack([planes, -centres @ planes]), bits(-offset)))
    return Layer.join(layers)


def _likely_classes(features: FeatureMap, projected: np.ndarray) -> sparse.csr_array:
    chances = features.activate(projected)
    return sparse.csr_array(np.where(chances > 0.01, chances, 0))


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

"""The default's bits on a classifier: a score is hyperplane(x) + Σ p(class | x) · shift(class).

- In label bits the shifts split the classes in two, and decide wherever the classifier is
  confident. On a novel row all probabilities are small, and only the hyperplanes remain.
- Novelty bits are set where the probabilities add up to less than they do on most training rows.
  They keep a new class apart from the known class that it resembles.
- In neighbourhood bits the shifts move the hyperplane towards each class's centre, which tells
  apart the rows of one class.
"""

import numpy as np
from scipy import sparse

from hashdb.learn.geometry import (
    RECIPES,
    deviations,
    itq_planes,
    neighbourhood_bits,
    principal_axes,
)
from hashdb.model.features import FeatureMap, Layer

# A label bit's hyperplane against its classes, by their deviations. A network gets the second
# over the root of the number of classes, as more classes leave less room for a wrong bit.
_MOST_PLANE_WEIGHT, _PLANE_WEIGHT = 0.35, 0.6
_CENTRING = 0.9  # the share of a row's class centre that neighbourhood bits subtract
_LABEL_SHARES = (7 / 16, 11 / 16)
_CLASS_BITS = 4  # label bits that tell the classes apart, for each doubling of their number
_ROW_BITS = 2.5  # neighbourhood bits that tell a class's rows apart, for each doubling of those
_NOVELTY_BITS = 6  # one in this many of the bits that follow the labels
_NOVEL_QUANTILES = (0.005, 0.3)
_UNWHITENING = 0.5
_CLASS_WHITENING = 0.25
_SEARCHED_CLASSES = 256
_SPLIT_SWEEPS = 3
_ALIGNMENT = 0.15
_BLOCK_ROWS = 1000


def label_bit_count(n_bits: int, n_classes: int, class_size: float) -> int:
    """How many bits follow the labels, if the user does not say.

    They must outweigh the scatter of the other bits, which grows with the root of the length, but
    leave enough of those for a class of `class_size` rows. Short codes serve the classes first.
    """
    doublings = np.log2(max(n_classes, 2))
    wanted = min(doublings * (0.75 * n_bits) ** 0.5, n_bits - _ROW_BITS * np.log2(class_size))
    usual = np.ceil(np.clip(wanted, *np.multiply(_LABEL_SHARES, n_bits)))
    return int(max(usual, min(round(_CLASS_BITS * doublings), n_bits - n_bits // 8)))


def class_bits(
    features: FeatureMap,
    projected: np.ndarray,
    n_label_bits: int,
    n_neighbourhood_bits: int,
    rng: np.random.Generator,
) -> Layer:
    """Bits on `features`, from a sample of its `projected` rows. Some label bits mark novelty."""
    blocks = np.array_split(projected, -(-len(projected) // _BLOCK_ROWS))
    likely, totals = zip(*(_likely_classes(features, block) for block in blocks), strict=True)
    chances = sparse.vstack(likely)
    centres = (chances.T @ projected) / (chances.sum(axis=0)[:, None] + 1)
    metric = _metric(features, projected - chances @ centres)
    layers = [Layer.without_outputs(features.n_outputs)]
    n_novelty_bits = n_label_bits // _NOVELTY_BITS if features.hidden and n_label_bits > 16 else 0
    if count := n_label_bits - n_novelty_bits:
        rows = projected @ metric
        planes = metric @ itq_planes(rows, principal_axes(rows, count, rng), count, rng)
        sides = class_splits(centres @ planes, rng)
        weight = _PLANE_WEIGHT / len(centres) ** 0.5 if features.hidden else _MOST_PLANE_WEIGHT
        weight = min(weight, _MOST_PLANE_WEIGHT)
        planes *= weight * deviations(chances @ sides) / deviations(projected @ planes)
        layers.append(Layer(np.vstack([planes, sides]), np.zeros(count)))
    if n_novelty_bits:
        weights = np.zeros((features.n_outputs, n_novelty_bits))
        weights[len(features.projection) :] = -1
        levels = np.geomspace(*_NOVEL_QUANTILES, n_novelty_bits)
        layers.append(Layer(weights, np.quantile(np.concatenate(totals), levels)))
    if n_neighbourhood_bits:
        residuals = (projected - _CENTRING * (chances @ centres)) @ metric
        offset = residuals.mean(axis=0)
        # ITQ's bits add least scatter to the label bits, but it needs more dimensions than bits.
        recipes = RECIPES[:1] if len(metric) > n_neighbourhood_bits else RECIPES
        bits = neighbourhood_bits(residuals - offset, n_neighbourhood_bits, rng, recipes)
        planes = metric @ bits.weights
        layers.append(Layer(np.vstack([planes, -_CENTRING * centres @ planes]), bits(-offset)))
    return Layer.join(layers)


def class_splits(margins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """±1 for each class and bit, such that every two classes differ in many bits.

    `margins` say how far each class lies on one side of each bit's hyperplane. A class leaves that
    side only to get away from classes with a similar code, so that a row of doubtful class, whose
    bits follow the hyperplanes, still lands near its own.
    """
    n_classes, n_bits = margins.shape
    sides = np.where(margins > np.median(margins, axis=0), 1.0, -1.0)
    if n_classes > _SEARCHED_CLASSES:
        return rng.permuted(sides, axis=0)
    pulls = _ALIGNMENT * margins / deviations(margins)
    agreement = sides @ sides.T
    np.fill_diagonal(agreement, -4 * n_bits)
    for bit in np.tile(np.arange(n_bits), _SPLIT_SWEEPS):
        side = sides[:, bit]
        agreement -= np.outer(side, side)
        rivals = np.exp((agreement - agreement.max(axis=1, keepdims=True)) * 2 / n_bits**0.5)
        np.fill_diagonal(rivals, 0)
        rivals /= np.maximum(rivals.sum(axis=1, keepdims=True), 1)
        rivals = (rivals + rivals.T) / 2
        for one in rng.permutation(n_classes):
            side[one] = 1 if pulls[one, bit] > rivals[one] @ side else -1
        agreement += np.outer(side, side)
    return sides


def _likely_classes(
    features: FeatureMap, projected: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """The rows' larger class probabilities, and the sum of all."""
    chances = features.activate(projected)
    return sparse.csr_array(np.where(chances > 0.01, chances, 0)), chances.sum(axis=1)


def _metric(features: FeatureMap, residuals: np.ndarray) -> np.ndarray:
    """A map from the projection to the space in which the hyperplanes are placed.

    It undoes part of the whitening that the network wants, and shrinks the directions in which the
    rows of one class differ most. Linear discriminant analysis has done the latter already.
    """
    if not features.hidden:
        return np.eye(residuals.shape[1], dtype=np.float32)
    scales = deviations(features.projection.weights) ** -_UNWHITENING
    scales = (scales / scales.max()).astype(np.float32)
    residuals = residuals * scales
    variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64))
    variances = variances / (variances.mean() or 1) + 0.3
    return (scales[:, None] * axes * variances**-_CLASS_WHITENING).astype(np.float32)

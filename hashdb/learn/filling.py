"""Random hyperplanes, for the bits that a few training rows cannot teach.

A handful of rows spans a handful of directions. Bits that were all learned from them would be
blind to every other way in which later rows differ.
"""

from dataclasses import replace

import numpy as np

from hashdb.learn.geometry import principal_axes, random_frame, spread
from hashdb.learn.training import Training
from hashdb.model.features import FeatureMap, Layer

_FAINT = 1e-4  # new columns this small leave the distances to a kernel's anchors as they were
_DAMPED_AXES = 32
_DAMPING = 0.35


def fill_with_random_bits(
    features: FeatureMap, learned: Layer, n_bits: int, training: Training
) -> tuple[FeatureMap, Layer]:
    """Extend a model to `n_bits` bits. A map with a projection gains a column for each."""
    count = n_bits - len(learned)
    if not count:
        return features, learned
    planes = _random_planes(training.sample, features.mean, count, training.rng)
    if not features.projection:
        return features, Layer.join([learned, planes])
    width, faint = len(features.projection), Layer(planes.weights * _FAINT, planes.bias)
    projection = Layer.join([features.projection, faint])
    if features.hidden:
        hidden, units = _ignoring(features.hidden, width, count), features.units
    else:
        hidden, units = features.hidden, _ignoring(features.units, width, count)
    features = replace(features, projection=projection, hidden=hidden, units=units)
    added = Layer(np.eye(features.n_outputs, count, -width) / _FAINT, np.zeros(count))
    return features, Layer.join([_ignoring(learned, width, count), added])


def _random_planes(
    rows: np.ndarray, mean: np.ndarray, count: int, rng: np.random.Generator
) -> Layer:
    """Random hyperplanes through the mean, as a layer on `x - mean`, with scores of about ±1.

    They lean away from the directions that the rows span. Those are likely to have the most
    variance, which would make all bits alike, and the mean of a few rows is least sure along them.
    """
    normals = random_frame(len(mean), count, rng)
    spanned = principal_axes(rows, _DAMPED_AXES, rng)
    normals -= _DAMPING * spanned @ (spanned.T @ normals)
    scale = spread(rows - mean if np.ptp(rows, axis=0).any() else rows)
    return Layer(normals / spread(normals.T) * len(mean) ** 0.5 / scale, np.zeros(count))


def _ignoring(layer: Layer, position: int, count: int) -> Layer:
    """The same layer, with `count` inputs that it does not read inserted at `position`."""
    return Layer(np.insert(layer.weights, [position] * count, 0, axis=0), layer.bias)

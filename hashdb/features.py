"""The part of a model that all its bits share."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Turns a vector x into the features of which every bit's score is a linear function.

    With z = (x - mean) @ projection and a = z @ hidden + hidden_bias, the features are z followed
    by the hidden units: max(a, 0), or the Gaussian bumps exp(a - gamma |z|²) if gamma is positive.
    A map with no hidden units has no projection either, and its features are x - mean.
    """

    mean: np.ndarray
    projection: np.ndarray
    hidden: np.ndarray
    hidden_bias: np.ndarray
    gamma: float = 0.0

    @classmethod
    def centring(cls, mean: np.ndarray) -> "FeatureMap":
        """The map of a linear model."""
        return cls(mean, np.zeros((len(mean), 0)), np.zeros((0, 0)), np.zeros(0))

    def __post_init__(self) -> None:
        for name in ("mean", "projection", "hidden", "hidden_bias"):
            object.__setattr__(self, name, frozen_floats(getattr(self, name)))
        object.__setattr__(self, "gamma", float(self.gamma))
        if not (
            self.mean.ndim == self.hidden_bias.ndim == 1
            and self.hidden.ndim == 2
            and len(self.mean) > 0
            and self.projection.shape == (len(self.mean), len(self.hidden))
            and self.hidden.shape[1] == self.n_units
            and (len(self.hidden) == 0) == (self.n_units == 0)
            and 0 <= self.gamma < np.inf
        ):
            raise ValueError("the shapes of the model's layers do not fit together")

    @property
    def n_units(self) -> int:
        return len(self.hidden_bias)

    @property
    def n_outputs(self) -> int:
        return len(self.hidden) + self.n_units if self.n_units else len(self.mean)

    def project(self, X: np.ndarray) -> np.ndarray:
        """The linear features z."""
        return (X - self.mean) @ self.projection if self.n_units else X - self.mean

    def expand(self, projected: np.ndarray) -> np.ndarray:
        """All features, from z. For training: BLAS rounds differently from the encoder."""
        if not self.n_units:
            return projected
        units = projected @ self.hidden + self.hidden_bias
        if self.gamma:
            lengths = np.square(projected).sum(axis=1, keepdims=True)
            units = np.exp(np.minimum(units - self.gamma * lengths, 0))
        return np.hstack([projected, np.maximum(units, 0, out=units)])


def frozen_floats(values: np.ndarray) -> np.ndarray:
    """A read-only float32 copy."""
    with np.errstate(over="ignore"):
        array = np.array(values, np.float32, order="C")
    if not np.isfinite(array).all():
        raise ValueError("the model's weights are not finite; rescale the vectors towards 1")
    array.flags.writeable = False
    return array

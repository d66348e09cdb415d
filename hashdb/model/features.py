"""The part of a model that all its bits share."""

from dataclasses import dataclass, field

import numpy as np

LOWEST_EXPONENT = -40.0  # keeps products clear of subnormal numbers, which are slow


@dataclass(frozen=True, eq=False)
class Layer:
    """The affine map `inputs @ weights + bias`, in read-only float32."""

    weights: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    bias: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", frozen_floats(self.weights))
        object.__setattr__(self, "bias", frozen_floats(self.bias))
        if self.weights.ndim != 2 or self.weights.shape[1:] != self.bias.shape:
            raise ValueError(f"weights {self.weights.shape} do not fit biases {self.bias.shape}")

    def __len__(self) -> int:
        return len(self.bias)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights + self.bias

    def select(self, outputs: np.ndarray | slice) -> Layer:
        return Layer(self.weights[:, outputs], self.bias[outputs])

    @classmethod
    def without_outputs(cls, n_inputs: int) -> Layer:
        return cls(np.zeros((n_inputs, 0)))

    @classmethod
    def join(cls, layers: list[Layer]) -> Layer:
        """One layer with the outputs of all, in order."""
        weights = np.hstack([layer.weights for layer in layers])
        return cls(weights, np.concatenate([layer.bias for layer in layers]))


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Turns a vector x into the features of which every bit's score is a linear function.

    A linear model has no layers, and its features are x - mean. Otherwise they are
    z = projection(x - mean), followed by units computed from a = units(max(hidden(z), 0)), or
    from a = units(z) if there is no hidden layer:

    - with gamma = 0, class probabilities exp(a) / (1 + Σ exp(a)), the rest being "none of these";
    - with gamma > 0, Gaussian bumps exp(a - gamma |z|²).

    The methods use BLAS, which rounds differently from the encoder.
    """

    mean: np.ndarray
    projection: Layer = field(default_factory=Layer)
    hidden: Layer = field(default_factory=Layer)
    units: Layer = field(default_factory=Layer)
    gamma: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", frozen_floats(self.mean))
        object.__setattr__(self, "gamma", float(self.gamma))
        if self.mean.ndim != 1 or len(self.mean) == 0 or not 0 <= self.gamma < np.inf:
            raise ValueError("a model needs a mean vector and a finite gamma")
        width = len(self.mean)
        for layer in self.layers:
            if len(layer.weights) != (width if layer else 0):
                raise ValueError("the shapes of the model's layers do not fit together")
            width = len(layer) or width
        if bool(self.projection) != bool(self.units) or (self.hidden and not self.units):
            raise ValueError("a layer of the model is missing")

    @property
    def layers(self) -> tuple[Layer, Layer, Layer]:
        return self.projection, self.hidden, self.units

    @property
    def n_outputs(self) -> int:
        return len(self.projection) + len(self.units) or len(self.mean)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        projected = self.project(X)
        return np.hstack([projected, self.activate(projected)]) if self.units else projected

    def project(self, X: np.ndarray) -> np.ndarray:
        """The linear features: z, or x - mean."""
        return self.projection(X - self.mean) if self.projection else X - self.mean

    def activate(self, projected: np.ndarray) -> np.ndarray:
        """The units, from z."""
        sums = self.units(np.maximum(self.hidden(projected), 0) if self.hidden else projected)
        if self.gamma:
            sums -= self.gamma * np.square(projected).sum(axis=1, keepdims=True)
            return np.exp(np.clip(sums, LOWEST_EXPONENT, 0))
        top = sums.max(axis=1, keepdims=True, initial=0)
        odds = np.exp(np.maximum(sums - top, LOWEST_EXPONENT))
        return odds / (odds.sum(axis=1, keepdims=True) + np.exp(-top))

    def novelty(self, X: np.ndarray) -> np.ndarray:
        """Each row's probability of "none of these", for a map whose units are classes."""
        with np.errstate(over="ignore", invalid="ignore"):  # a huge row is simply novel
            return np.nan_to_num(1 - self.activate(self.project(X)).sum(axis=1), nan=1)


def frozen_floats(values: np.ndarray) -> np.ndarray:
    """A read-only float32 copy."""
    with np.errstate(over="ignore"):
        array = np.array(values, np.float32, order="C")
    if not np.isfinite(array).all():
        raise ValueError("the model's weights are not finite; rescale the vectors towards 1")
    array.flags.writeable = False
    return array

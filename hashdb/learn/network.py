"""A classifier with one hidden layer, trained by Adam for a fixed number of steps.

scikit-learn's has no input noise, falling step size or soft targets, and each of them counts here.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from hashdb.learn.supervision import squared_distances
from hashdb.model.features import LOWEST_EXPONENT, Layer

_BATCH_ROWS = 256
_EPOCHS = 40
_STEP_RANGE = (100, 1500)
_UNIT_RANGE = (128, 512)
_WARM_UP_STEPS = 20
_WEIGHT_DECAY = 0.1
_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99
_MAX_NOISE = 0.5
_MAX_RARITY = 2
_NOISE_ROWS = 4096
_TEMPERATURE = 1.5
_NOVEL_SHARE = 0.02
_BLENDED_SHARE = 3 / 16


def train_classifier(
    rows: np.ndarray,
    indicator: sparse.csr_array,
    rng: np.random.Generator,
    report: Callable[[int, int], None],
) -> tuple[Layer, Layer]:
    """The hidden layer and the logits, for rows whose columns have a mean variance of 1.

    A row's labels share its probability. Rare classes are drawn more often, with more noise. The
    logits are shifted so that nearly every training row has one above zero: a row with none is
    novel.
    """
    n_steps = int(np.clip(_EPOCHS * len(rows) // _BATCH_ROWS, *_STEP_RANGE))
    n_units = int(np.clip(len(rows) // 4, *_UNIT_RANGE))
    batch_rows = min(_BATCH_ROWS, 2 * len(rows))
    targets = sparse.diags_array(1 / indicator.sum(axis=1)) @ indicator
    chances = targets @ (1 / np.sqrt(np.maximum(indicator.sum(axis=0), 1, dtype=np.float64)))
    batches = rng.choice(len(rows), (n_steps, batch_rows), p=chances / chances.sum())
    rarity = np.sqrt(chances / np.median(chances)).clip(1, _MAX_RARITY).astype(np.float32)[:, None]
    n_blends = int(_BLENDED_SHARE * batch_rows)
    # Blends are drawn evenly: those of a rare class would crowd out its own few rows.
    batches[:, : 2 * n_blends] = rng.integers(len(rows), size=(n_steps, 2 * n_blends))
    noise = rng.standard_normal((_NOISE_ROWS, rows.shape[1]), np.float32) * _noise_size(rows, rng)
    parameters = [
        rng.standard_normal((rows.shape[1], n_units), np.float32) / rows.shape[1] ** 0.5,
        rng.standard_normal(n_units, np.float32) / rows.shape[1] ** 0.5,
        np.zeros((n_units, indicator.shape[1]), np.float32),
        np.zeros(indicator.shape[1], np.float32),
    ]
    moments = [(np.zeros_like(values), np.zeros_like(values)) for values in parameters]
    peak_rate = 4e-3 * (_STEP_RANGE[1] / n_steps) ** 0.75
    for step, batch in enumerate(batches):
        inputs = rows[batch] + rarity[batch] * noise[rng.integers(len(noise), size=batch_rows)]
        wanted = targets[batch].toarray()
        _blend(inputs, wanted, n_blends)
        gradients = _gradients(parameters, inputs, wanted)
        rate = peak_rate * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / n_steps)
        for values, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            _adam_step(values, gradient, mean, square, rate, step + 1)
        if (step + 1) % 50 == 0 or step + 1 == n_steps:
            report(step + 1, n_steps)
    hidden, logits = Layer(*parameters[:2]), Layer(*parameters[2:])
    probes = rows[batches.ravel()[:_NOISE_ROWS]]
    best = logits(np.maximum(hidden(probes + noise[: len(probes)]), 0)).max(axis=1)
    bias = logits.bias - np.quantile(best, _NOVEL_SHARE)
    return hidden, Layer(logits.weights / _TEMPERATURE, bias / _TEMPERATURE)


def _noise_size(rows: np.ndarray, rng: np.random.Generator) -> float:
    """Per column: enough to move a row most of the way to its nearest neighbour."""
    sample = rows[rng.permutation(len(rows))[:2000]]
    nearest = np.partition(squared_distances(sample[:200], sample), 1, axis=1)[:, 1]
    return min(_MAX_NOISE, 0.75 * float(np.median(nearest) / rows.shape[1]) ** 0.5)


def _blend(inputs: np.ndarray, targets: np.ndarray, count: int) -> None:
    """Blend a batch's first `count` rows with the next. A blend of unlike rows has no class.

    Having seen such rows, the network is less sure of itself on classes that it never saw.
    """
    own, other = slice(count), slice(count, 2 * count)
    inputs[own] = (inputs[own] + inputs[other]) * 0.5**0.5
    targets[own] *= (targets[own] * targets[other]).any(axis=1, keepdims=True)


def _gradients(
    parameters: list[np.ndarray], inputs: np.ndarray, targets: np.ndarray
) -> list[np.ndarray]:
    """Of the mean cross-entropy, in the order of `parameters`. "No class" has a logit of 0."""
    hidden_weights, hidden_bias, class_weights, class_bias = parameters
    hidden = inputs @ hidden_weights
    hidden += hidden_bias
    np.maximum(hidden, 0, out=hidden)
    logits = hidden @ class_weights + class_bias
    top = logits.max(axis=1, keepdims=True, initial=0)
    odds = np.exp(np.maximum(logits - top, LOWEST_EXPONENT / 2))
    errors = (odds / (odds.sum(axis=1, keepdims=True) + np.exp(-top)) - targets) / len(inputs)
    hidden_errors = errors @ class_weights.T
    hidden_errors *= hidden > 0
    return [
        inputs.T @ hidden_errors,
        hidden_errors.sum(axis=0),
        hidden.T @ errors,
        errors.sum(axis=0),
    ]


def _adam_step(
    values: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    rate: float,
    step: int,
) -> None:
    mean += (1 - _MOMENTUM) * (gradient - mean)
    square += (1 - _SQUARE_MOMENTUM) * (gradient * gradient - square)
    correction = (1 - _SQUARE_MOMENTUM**step) ** 0.5 / (1 - _MOMENTUM**step)
    values *= 1 - rate * _WEIGHT_DECAY
    values -= rate * correction * mean / (np.sqrt(square) + 1e-8)

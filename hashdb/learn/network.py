"""A classifier with one hidden layer, trained by Adam for a fixed number of steps.

scikit-learn's has no input noise, falling step size, soft targets or choice of rows, and each of
them counts here.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hashdb.learn.supervision import squared_distances
from hashdb.model.features import LOWEST_EXPONENT, Layer

MAX_NOISE = 0.5
_BATCH_RANGE = (256, 512)
_EPOCHS = 75
_STEP_RANGE = (100, 1800)
_UNIT_RANGE = (128, 512)
_ROUND_STEPS = 25  # batches are drawn for this many steps at once
_PEAK_RATE = 5.5e-3
_WARM_UP_STEPS = 20
_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99
_MAX_RARITY = 2
_NOISE_ROWS = 4096
_HELD_BACK_STEPS = 0.8  # the share of the steps that pass without the rows that are held back
_TEMPERATURE = 1.5
_NOVEL_SHARE = 0.002


class _Regimen(NamedTuple):
    """How hard the network is pressed to fit every row."""

    weight_decay: float
    blended_share: float  # of each batch
    noise: float  # as a multiple of the size that suits the rows
    noise_fall: float  # by the last step, as a share of the first step's noise
    hard_row_weight: float  # by the last step, how many times more often a wrong row is drawn


# Many rows are each drawn only a few times, and the risk is that they stay wrong. The training rows
# are usually those that get stored, so each would be a wrong hit in searches of another class. Few
# rows get learned anyway, and the risk is that they are learned by heart, wrong labels included.
_REGIMENS = {  # by the number of epochs
    15: _Regimen(0.1, 3 / 16, 1, 0.7, 10),
    30: _Regimen(0.4, 1 / 3, 1, 0, 0),
    _EPOCHS: _Regimen(0.4, 1 / 3, 1.15, 0, 0),
}

type Network = tuple[Layer, Layer]
"""The hidden layer and the logits."""


def train_classifier(
    rows: np.ndarray,
    indicator: sparse.csr_array,
    held_back: np.ndarray,
    rng: np.random.Generator,
    report: Callable[[int, int], None],
) -> tuple[Network, Network]:
    """Train on rows whose columns have a mean variance of 1. A row's labels share its probability.

    The rows marked in `held_back` join late. Returns the final network, and the one just before
    they joined, which shows how new rows will fare.

    Rare classes are drawn more often, with more noise.
    """
    batch_rows = min(int(np.clip(len(rows) // 16, *_BATCH_RANGE)), 2 * len(rows))
    n_steps = int(np.clip(_EPOCHS * len(rows) // batch_rows, *_STEP_RANGE))
    epochs, settings = n_steps * batch_rows / len(rows), np.transpose(list(_REGIMENS.values()))
    regimen = _Regimen(*(float(np.interp(epochs, list(_REGIMENS), ends)) for ends in settings))
    n_blends = int(regimen.blended_share * batch_rows)
    targets = (sparse.diags_array(1 / indicator.sum(axis=1)) @ indicator).astype(np.float32)
    chances = targets @ (1 / np.sqrt(np.maximum(indicator.sum(axis=0), 1, dtype=np.float64)))
    rarity = np.sqrt(chances / np.median(chances)).clip(1, _MAX_RARITY).astype(np.float32)[:, None]
    noise = rng.standard_normal((_NOISE_ROWS + batch_rows, rows.shape[1]), np.float32)
    noise *= regimen.noise * _noise_size(rows, rng)
    n_units = int(np.clip(len(rows) // 4, *_UNIT_RANGE))
    adam = _Adam(_first_parameters(rows.shape[1], n_units, indicator.shape[1], rng))
    peak_rate = _PEAK_RATE * (_STEP_RANGE[1] / n_steps) ** 0.5
    probes = rows[rng.permutation(np.flatnonzero(~held_back))[:_NOISE_ROWS]]
    errors = np.ones(len(rows), np.float32)

    def batches(steps: range, joined: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        for first in steps[::_ROUND_STEPS]:
            weights = joined * chances * (1 + regimen.hard_row_weight * first / n_steps * errors)
            weights[held_back] *= 1 / (1 - _HELD_BACK_STEPS)  # to catch up
            shape = min(_ROUND_STEPS, steps.stop - first), batch_rows
            drawn = rng.choice(len(rows), shape, p=weights / weights.sum())
            # Blends are drawn evenly: those of a rare class would crowd out its own few rows.
            drawn[:, : 2 * n_blends] = rng.choice(
                np.flatnonzero(joined), (len(drawn), 2 * n_blends)
            )
            yield from enumerate(drawn, first)
            report(first + len(drawn), n_steps)

    def train(steps: range, joined: np.ndarray) -> Network:
        for step, batch in batches(steps, joined):
            loudness = rarity[batch] * (1 - regimen.noise_fall * step / n_steps)
            inputs = loudness * noise[rng.integers(_NOISE_ROWS) :][:batch_rows]
            inputs += rows[batch]
            wanted = targets[batch].toarray()
            _blend(inputs, wanted, n_blends)
            gradients, missed = _gradients(adam.parameters, inputs, wanted)
            errors[batch[n_blends:]] = missed[n_blends:]
            rate = peak_rate * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / n_steps)
            adam.step(gradients, rate, regimen.weight_decay)
        return _as_network(adam.parameters, probes)

    late = int(_HELD_BACK_STEPS * n_steps)
    early = train(range(late), ~held_back)
    return train(range(late, n_steps), np.ones(len(rows), bool)), early


def _first_parameters(
    n_inputs: int, n_units: int, n_classes: int, rng: np.random.Generator
) -> list[np.ndarray]:
    return [
        rng.standard_normal((n_inputs, n_units), np.float32) / n_inputs**0.5,
        rng.standard_normal(n_units, np.float32) / n_inputs**0.5,
        np.zeros((n_units, n_classes), np.float32),
        np.zeros(n_classes, np.float32),
    ]


def _as_network(parameters: list[np.ndarray], probes: np.ndarray) -> Network:
    """Shift the logits so that nearly every probe has one above 0. A row with none is novel."""
    hidden, logits = Layer(*parameters[:2]), Layer(*parameters[2:])
    best = logits(np.maximum(hidden(probes), 0)).max(axis=1)
    bias = logits.bias - np.quantile(best, _NOVEL_SHARE)
    return hidden, Layer(logits.weights / _TEMPERATURE, bias / _TEMPERATURE)


def _noise_size(rows: np.ndarray, rng: np.random.Generator) -> float:
    """Per column: enough to move a row most of the way to its nearest neighbour."""
    sample = rows[rng.permutation(len(rows))[:2000]]
    nearest = np.partition(squared_distances(sample[:200], sample), 1, axis=1)[:, 1]
    return min(MAX_NOISE, 0.75 * float(np.median(nearest) / rows.shape[1]) ** 0.5)


def _blend(inputs: np.ndarray, targets: np.ndarray, count: int) -> None:
    """Blend a batch's first `count` rows with the next. A blend of unlike rows has no class.

    Having seen such rows, the network is less sure of itself on classes that it never saw.
    """
    own, other = slice(count), slice(count, 2 * count)
    inputs[own] = (inputs[own] + inputs[other]) * 0.5**0.5
    targets[own] *= (targets[own] * targets[other]).any(axis=1, keepdims=True)


def _gradients(
    parameters: list[np.ndarray], inputs: np.ndarray, targets: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Of the mean cross-entropy, in the order of `parameters`. "No class" has a logit of 0.

    Also returns how much probability each row's labels lack.
    """
    hidden_weights, hidden_bias, class_weights, class_bias = parameters
    hidden = inputs @ hidden_weights
    hidden += hidden_bias
    np.maximum(hidden, 0, out=hidden)
    logits = hidden @ class_weights + class_bias
    top = logits.max(axis=1, keepdims=True, initial=0)
    odds = np.exp(np.maximum(logits - top, LOWEST_EXPONENT / 2))
    errors = odds / (odds.sum(axis=1, keepdims=True) + np.exp(-top)) - targets
    missed = -np.minimum(errors, 0).sum(axis=1)
    errors /= len(inputs)
    hidden_errors = errors @ class_weights.T
    hidden_errors *= hidden > 0
    gradients = [
        inputs.T @ hidden_errors,
        hidden_errors.sum(axis=0),
        hidden.T @ errors,
        errors.sum(axis=0),
    ]
    return gradients, missed


class _Adam:
    """Adam with weight decay. It works in place, as new arrays would double its time."""

    def __init__(self, parameters: list[np.ndarray]) -> None:
        self.parameters, self._n_steps = parameters, 0
        self._sums = [(np.zeros_like(values), np.zeros_like(values)) for values in parameters]

    def step(self, gradients: list[np.ndarray], rate: float, weight_decay: float) -> None:
        """Move the parameters. The gradients are used up as working space."""
        self._n_steps += 1
        count = (1 - _MOMENTUM**self._n_steps) / (1 - _MOMENTUM)
        square_count = (1 - _SQUARE_MOMENTUM**self._n_steps) / (1 - _SQUARE_MOMENTUM)
        for values, work, (total, squares) in zip(
            self.parameters, gradients, self._sums, strict=True
        ):
            total *= _MOMENTUM
            total += work
            squares *= _SQUARE_MOMENTUM
            squares += np.square(work, out=work)
            np.sqrt(squares, out=work)
            work += 1e-7
            np.divide(total, work, out=work)
            work *= rate * square_count**0.5 / count
            values *= 1 - rate * weight_decay
            values -= work

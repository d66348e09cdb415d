"""From the labels of a query's neighbours to an answer, and the chance that it is right.

The neighbours vote, the nearer ones with more weight. The winner's share of the vote is a poor
confidence, because a query that lies far from every row often has unanimous neighbours. So
`calibrate` fits a logistic regression on queries whose labels are known, which reads the
distances as well as the shares.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.labels import factorize

_SHARPNESSES = (
    0.05,
    1.0,
    2.0,
    4.0,
    8.0,
)  # the first is a plain vote, with ties going to the nearer
_PLAIN_WEIGHTS = np.array([0.0, 1.0, 0.0, 0.0, 0.0])  # these give the share of the vote alone
_PRIOR_STRENGTH = 2.0
_NEWTON_STEPS = 12
_UNUSUAL_SHARE = 0.05


@dataclass(frozen=True, slots=True, eq=False)
class Classification:
    """What `classify` returns: arrays for a batch of queries, and plain values for a single one.

    Attributes
    ----------
    labels : ndarray, or int or str
        Each query's label, or None if no labelled row passed the filter. Where rows have several
        labels, a list of those that won over half of the vote, and at least the best one.
    confidence : ndarray or float
        The chance, from 0 to 1, that the answer is right. For a list, that all its labels are.
    """

    labels: Any
    confidence: Any


class Neighbours(NamedTuple):
    """Two arrays of shape (queries, k), nearest first. A label is one value or a list of them."""

    distances: np.ndarray
    labels: np.ndarray


class Calibration(NamedTuple):
    """How to weigh neighbours, and how to turn the outcome of a vote into a confidence.

    The farthest voter weighs `exp(-sharpness)` times the nearest. `reaches` are the known queries'
    mean distances to their voters, ascending, and `unit` is the scale on which those vary.
    """

    sharpness: float = 4.0
    reaches: np.ndarray = np.empty(0)
    unit: float = 1.0
    weights: np.ndarray = _PLAIN_WEIGHTS


class _Tally(NamedTuple):
    """One entry for each label that a query's neighbours have, ordered by query, then best first.

    `firsts` are the queries' first entries, and `nearest` is the label's smallest distance.
    """

    labels: np.ndarray
    queries: np.ndarray
    shares: np.ndarray
    nearest: np.ndarray
    firsts: np.ndarray
    is_answer: np.ndarray
    multi: bool


def vote(
    neighbours: Neighbours, calibration: Calibration, ceiling: np.ndarray | None = None
) -> Classification:
    """Each query's answer. Every neighbour must have a label.

    No confidence is above its `ceiling`: by default the `usualness` of the voters' mean distance.
    """
    n_queries = len(neighbours.distances)
    if not neighbours.distances.size:
        return Classification(np.full(n_queries, None), np.zeros(n_queries))
    tally = _tally(neighbours, calibration.sharpness)
    chances = _logistic(_evidence(tally, neighbours.distances, calibration) @ calibration.weights)
    if len(known := calibration.reaches):
        reaches = neighbours.distances.mean(axis=1)
        beyond_all = np.maximum(reaches - known[-1], 0) / calibration.unit
        ceiling = usualness(reaches, known) if ceiling is None else ceiling
        chances = np.minimum(chances, ceiling * np.exp(-(beyond_all**2) / 8))
    return Classification(_answers(tally), chances)


def usualness(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """1, or less for a value that is among the largest few of the ascending `known` ones.

    The regression has seen only queries of the stored classes. Few of those lie that far out, but
    most queries of other classes do, so there it is not to be trusted.
    """
    as_large = len(known) - known.searchsorted(values)
    return np.minimum((as_large + 0.5) / (len(known) + 0.5) / _UNUSUAL_SHARE, 1)


def calibrate(neighbours: Neighbours, truth: np.ndarray) -> Calibration:
    """Fit the vote to queries whose labels are `truth`. None may be among its own neighbours."""
    if not neighbours.distances.size:
        return Calibration()
    distances = neighbours.distances
    known = [set(labels) if isinstance(labels, list) else {labels} for labels in truth.tolist()]

    def judge(sharpness: float) -> tuple[_Tally, np.ndarray]:
        tally = _tally(neighbours, sharpness)
        entries = zip(tally.queries.tolist(), tally.labels.tolist(), strict=True)
        is_right = np.array([label in known[query] for query, label in entries])
        return tally, np.logical_and.reduceat(is_right | ~tally.is_answer, tally.firsts)

    outcomes = {sharpness: judge(sharpness) for sharpness in _SHARPNESSES}

    def sure_gain(sharpness: float) -> float:
        """The answers that it gets right and a plain vote does not, less what luck could give."""
        changes = outcomes[sharpness][1].astype(int) - outcomes[_SHARPNESSES[0]][1]
        return changes.sum() - 1.5 * np.count_nonzero(changes) ** 0.5

    sharpness = max(outcomes, key=sure_gain)
    tally, all_right = outcomes[sharpness]
    reaches = np.sort(distances.mean(axis=1))
    typical, far = np.quantile(reaches, [0.5, 1 - _UNUSUAL_SHARE]).tolist()
    # A few queries show little of the spread, and Hamming distances come in steps of 1.
    step = float(distances.dtype.kind in "iu")
    unit = max((far - typical) / 2, abs(typical) / len(truth), step) or 1.0
    calibration = Calibration(sharpness, reaches, unit)
    weights = _fit_logistic(_evidence(tally, distances, calibration), all_right)
    return calibration._replace(weights=weights)


def _tally(neighbours: Neighbours, sharpness: float) -> _Tally:
    distances, labels = neighbours.distances.astype(np.float64), neighbours.labels.ravel()
    beyond_nearest = distances - distances[:, :1]
    weights = np.exp(-sharpness * beyond_nearest / np.maximum(beyond_nearest[:, -1:], 1e-300))
    weights /= weights.sum(axis=1, keepdims=True)
    voters, multi = np.arange(len(labels)), isinstance(labels[0], list)
    if multi:
        voters = np.repeat(voters, [len(own) for own in labels])
        labels = np.array(list(chain.from_iterable(labels)), object)
    classes, numbers = factorize(labels)
    keys = voters // distances.shape[1] * len(classes) + numbers
    keys, first_votes, entries = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(entries, weights.ravel()[voters])
    queries, numbers = np.divmod(keys, len(classes))
    order = np.lexsort((first_votes, -shares.round(9), queries))
    firsts = queries.searchsorted(np.arange(len(distances)))
    is_answer = shares[order] > 0.5 + 1e-9
    is_answer[firsts] = True
    nearest = distances.ravel()[voters[first_votes[order]]]
    return _Tally(
        classes[numbers[order]], queries, shares[order], nearest, firsts, is_answer, multi
    )


def _answers(tally: _Tally) -> np.ndarray:
    if not tally.multi:
        return tally.labels[tally.firsts]
    ends = tally.firsts + np.add.reduceat(tally.is_answer, tally.firsts)
    lists = (
        tally.labels[first:end].tolist() for first, end in zip(tally.firsts, ends, strict=True)
    )
    return np.fromiter(lists, object, len(ends))


def _evidence(tally: _Tally, distances: np.ndarray, calibration: Calibration) -> np.ndarray:
    """The regression's inputs. They compare the answer's weakest label with the best loser."""
    weakest = tally.firsts + np.add.reduceat(tally.is_answer, tally.firsts) - 1
    loser = (weakest + 1) % len(tally.queries)
    has_loser = ~tally.is_answer[loser]
    share, k = tally.shares[weakest], distances.shape[1]
    lead = np.where(has_loser, tally.nearest[loser], distances[:, -1]) - tally.nearest[weakest]
    evidence = np.ones((len(distances), len(_PLAIN_WEIGHTS)))
    evidence[:, 1] = np.log((k * share + 0.5) / (k * (1 - share) + 0.5))
    evidence[:, 2] = 2 * has_loser * tally.shares[loser] / share
    evidence[:, 3] = np.arcsinh(lead / calibration.unit)
    typical = calibration.reaches[len(calibration.reaches) // 2] if len(calibration.reaches) else 0
    evidence[:, 4] = np.arcsinh((distances.mean(axis=1) - typical) / calibration.unit)
    return evidence


def _fit_logistic(evidence: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """By Newton's method, with a penalty that keeps a small sample near the plain share."""
    weights, penalty = np.zeros(len(_PLAIN_WEIGHTS)), _PRIOR_STRENGTH * np.eye(len(_PLAIN_WEIGHTS))
    for _ in range(_NEWTON_STEPS):
        chances = _logistic(evidence @ weights)
        slope = evidence.T @ (outcomes - chances) - penalty @ (weights - _PLAIN_WEIGHTS)
        curvature = evidence.T * (chances * (1 - chances)) @ evidence + penalty
        weights += np.linalg.solve(curvature, slope)
    return weights


def _logistic(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2

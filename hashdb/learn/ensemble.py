"""The papers' procedure: independent groups of bits, each trained on its own subset."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from hashdb.kernels.blas import one_blas_thread
from hashdb.learn.functions import HASH_FUNCTIONS, shared_features
from hashdb.learn.geometry import spread
from hashdb.learn.solvers import SOLVERS, Problem, import_maxflow, signs
from hashdb.learn.subsets import draw_subsets
from hashdb.learn.supervision import SharedLabels, Supervision
from hashdb.learn.training import Training
from hashdb.model.features import FeatureMap, Layer


@dataclass(frozen=True)
class Procedure:
    """The checked options of `ILH` and `KSH`."""

    solver: str = "icm"
    hash_function: str = "linear-svm"
    diversity: str = "disjoint"
    subset_size: int | None = None
    max_features: float = 1.0
    n_pairs: int = 100
    C: float | None = None
    group_bits: int = 1


def group_sizes(n_bits: int, group_bits: int) -> list[int]:
    return [min(group_bits, n_bits - start) for start in range(0, n_bits, group_bits)]


def learn_ensemble(
    training: Training, n_bits: int, procedure: Procedure, n_jobs: int | None
) -> tuple[FeatureMap, Layer]:
    """A task carries its subset and its own seed, so the result is the same on any workers."""
    if procedure.solver in ("cut", "mac"):
        import_maxflow()
    if not (n_bits := training.learnable_bits(n_bits)):
        return training.nothing_learned()
    features = shared_features(training, HASH_FUNCTIONS[procedure.hash_function].n_anchors)
    sizes = group_sizes(n_bits, procedure.group_bits)
    seeds = training.rng.integers(1 << 62, size=len(sizes)).tolist()
    usable = training.supervision.usable_rows()
    subsets = draw_subsets(training, usable, procedure.diversity, procedure.subset_size, len(sizes))

    def tasks() -> Iterator[Any]:
        for size, seed, rows in zip(sizes, seeds, subsets, strict=True):
            supervision = training.supervision.take(rows)
            yield delayed(train_group)(
                training.take(rows), supervision, features, procedure, size, seed
            )

    # max_nbytes=None: joblib would otherwise keep every task's rows in a file until the end.
    groups: list[Layer] = []
    for group in Parallel(n_jobs, return_as="generator", batch_size=1, max_nbytes=None)(tasks()):
        groups.append(group)
        training.report("training bits", sum(sizes[: len(groups)]), n_bits)
    return features, Layer.join(groups)


def make_problem(
    X: np.ndarray,
    values: np.ndarray,
    supervision: Supervision,
    procedure: Procedure,
    rng: np.random.Generator,
) -> Problem:
    """The first bit's problem for rows `X`, whose centred and scaled features are `values`."""
    function = HASH_FUNCTIONS[procedure.hash_function]

    def fit(targets: np.ndarray) -> np.ndarray:
        if targets.min() == targets.max():
            return np.append(np.zeros(values.shape[1]), targets[0])
        return function.fit(values, targets, procedure.C or function.C)

    affinity = supervision.affinity(X, procedure.n_pairs, rng)
    return Problem(values, affinity, _start(values, supervision, rng), fit, rng)


def train_group(
    X: np.ndarray,
    supervision: Supervision,
    features: FeatureMap,
    procedure: Procedure,
    n_bits: int,
    seed: int,
) -> Layer:
    """Train `n_bits` coupled bits: each solves for the affinity that the earlier ones left over."""
    rng = np.random.default_rng(seed)
    weights, bias = np.zeros((features.n_outputs, n_bits)), np.zeros(n_bits)
    n_columns = max(1, round(procedure.max_features * features.n_outputs))
    columns = np.sort(rng.permutation(features.n_outputs)[:n_columns])
    with one_blas_thread():
        values = features(X)[:, columns]
        centre = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        scale = spread(values - centre)
        problem = make_problem(X, (values - centre) / scale, supervision, procedure, rng)
        residual = problem.affinity.tocoo(copy=True)
        for bit in range(n_bits):
            solved = _informative(problem, SOLVERS[procedure.solver](problem).weights)
            weights[columns, bit] = solved[:-1] / scale
            bias[bit] = solved[-1] - centre @ weights[columns, bit]
            if bit + 1 < n_bits:
                codes = signs(problem.scores(solved))
                residual.data -= codes[residual.row] * codes[residual.col] / n_bits
                start = _start(problem.features, supervision, rng)
                problem = replace(problem, affinity=residual.tocsr(), start=start)
    return Layer(weights, bias)


def _start(values: np.ndarray, supervision: Supervision, rng: np.random.Generator) -> np.ndarray:
    """Random codes. Without classes to gather them, they would settle into patches that no hash
    function can fit, so there they come from a random hyperplane."""
    if isinstance(supervision, SharedLabels):
        return signs(rng.standard_normal(len(values)))
    return signs(values @ rng.standard_normal(values.shape[1], np.float32))


def _informative(problem: Problem, weights: np.ndarray) -> np.ndarray:
    """Scale a bit's scores to a deviation of 1, and make a constant bit cut its subset in half."""
    scores = problem.scores(weights)
    if np.ptp(signs(scores)) == 0:
        if np.ptp(scores) == 0:
            weights = problem.rng.standard_normal(len(weights))
        weights[-1] -= np.median(problem.scores(weights))
    return weights / (problem.scores(weights).std() or 1)

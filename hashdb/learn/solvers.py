"""Ways to learn one bit: maximise z A z over the ±1 outputs z of a hash function.

The papers write "minimise", with +1 for similar pairs. Their Laplacian loss is a constant minus
this form, so it is the maximum that keeps similar rows together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import eigsh

from hashdb.learn.descent import best_step, find_blocks, flip_until_stable

_MAX_SWEEPS = 10
_FIRST_PENALTY = 0.05  # of MAC, as a share of the mean row's total affinity
_PENALTY_GROWTH = 1.4
_DENSE_ROWS = 64
_LPP_RIDGE = 1e-3
_SMOOTHING_STEPS = 30


@dataclass(frozen=True)
class Problem:
    """One bit's training set.

    `features` are centred, `affinity` is symmetric with an empty diagonal, `start` holds ±1 codes
    to start from, and `fit(targets)` returns a classifier's weights followed by its bias.
    """

    features: np.ndarray
    affinity: sparse.csr_array
    start: np.ndarray
    fit: Callable[[np.ndarray], np.ndarray]
    rng: np.random.Generator

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return self.features @ weights[:-1].astype(self.features.dtype) + weights[-1]


class Solution(NamedTuple):
    """The weights followed by the bias, and the codes they were fitted to, if any were."""

    weights: np.ndarray
    targets: np.ndarray | None = None


def signs(scores: np.ndarray) -> np.ndarray:
    return np.where(scores > 0, 1.0, -1.0)


def objective(affinity: sparse.csr_array, codes: np.ndarray) -> float:
    """z A z: higher is better."""
    return float(codes @ (affinity @ codes))


def import_maxflow() -> ModuleType:
    try:
        import maxflow
    except ImportError as error:
        raise ImportError(
            "the solvers 'cut' and 'mac' need PyMaxflow, which is GPL and so optional; install "
            "hashdb's extra 'cut' (or pip install PyMaxflow), or use solver='icm'"
        ) from error
    return maxflow


def icm_codes(
    affinity: sparse.csr_array, start: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Codes that no single flip improves."""
    codes = start.astype(np.float64)
    flip_until_stable(*_arrays(affinity), codes, rng.permutation(len(codes)))
    return codes


def submodular_blocks(affinity: sparse.csr_array, rng: np.random.Generator) -> list[np.ndarray]:
    """A partition of the rows in which no block holds a dissimilar pair."""
    blocks = np.full(affinity.shape[0], -1)
    find_blocks(*_arrays(affinity), rng.permutation(len(blocks)), blocks)
    return np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1])


def cut_codes(
    affinity: sparse.csr_array,
    start: np.ndarray,
    rng: np.random.Generator,
    field: np.ndarray | None = None,
) -> np.ndarray:
    """Raise z A z + 2 field · z by solving one block at a time exactly, with a minimum cut."""
    maxflow = import_maxflow()
    codes = start.astype(np.float64)
    blocks = [(rows, affinity[rows]) for rows in submodular_blocks(affinity, rng)]
    inner = [links[:, rows] for rows, links in blocks]
    upper = [sparse.triu(inside, format="coo") for inside in inner]
    for _ in range(_MAX_SWEEPS):
        before = codes.copy()
        for (rows, links), inside, edges in zip(blocks, inner, upper, strict=True):
            pull = links @ codes - inside @ codes[rows] + (0 if field is None else field[rows])
            graph = maxflow.GraphFloat(len(rows), edges.nnz)
            nodes = graph.add_nodes(len(rows))
            if edges.nnz:
                graph.add_edges(edges.row, edges.col, edges.data, edges.data)
            graph.add_grid_tedges(nodes, np.maximum(pull, 0), np.maximum(-pull, 0))
            graph.maxflow()
            best, now = signs(~graph.get_grid_segments(nodes)), codes[rows]
            if np.array_equal(best, now):
                continue
            if objective(inside, best) + 2 * pull @ (best - now) > objective(inside, now) + 1e-9:
                codes[rows] = best
        if np.array_equal(codes, before):
            break
    return codes


def relaxed_codes(
    affinity: sparse.csr_array, start: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The signs of the affinity's largest eigenvector."""
    if affinity.nnz == 0:
        return start
    if len(start) <= _DENSE_ROWS:
        return signs(_largest_eigenvector(affinity.toarray()))
    guess = rng.standard_normal(len(start))
    return signs(eigsh(affinity, 1, which="LA", v0=guess, tol=1e-6)[1][:, 0])


def coordinate_sweep(features: np.ndarray, affinity: sparse.csr_array, weights: np.ndarray) -> bool:
    """Set each weight, then the bias, to its exact optimum, in place. Says whether any moved."""
    arrays, moved = _arrays(affinity), False
    scores = features @ weights[:-1] + weights[-1]
    for position in range(len(weights)):
        column = features[:, position] if position < features.shape[1] else np.ones(len(scores))
        codes, moves = signs(scores), []
        for direction in (1, -1):
            rows = np.flatnonzero(direction * column * codes < 0)
            steps = np.abs(scores[rows] / column[rows])
            order = np.argsort(steps)
            gain, step = best_step(*arrays, codes, rows[order], steps[order])
            moves.append((gain, direction * step))
        if step := max(moves)[1]:
            weights[position] += step
            scores += np.float64(step) * column
            moved = True
    return moved


def _two_steps(find_codes: Callable[..., np.ndarray], problem: Problem) -> Solution:
    targets = find_codes(problem.affinity, problem.start, problem.rng)
    return Solution(problem.fit(targets), targets)


def _mac(problem: Problem) -> Solution:
    """The method of auxiliary coordinates: a growing penalty pulls codes and function together.

    The first round has no penalty, and so is the two-step method. It ends when the function
    reproduces the codes, and returns that last function, which may be worse than an earlier one.
    """
    affinity = problem.affinity
    weights, targets = _two_steps(cut_codes, problem)
    assert targets is not None
    # Beyond a row's total affinity, the penalty alone decides its code.
    degrees = abs(affinity).sum(axis=1)
    penalty = _FIRST_PENALTY * degrees.mean()
    while 0 < penalty <= _PENALTY_GROWTH * degrees.max():
        outputs = signs(problem.scores(weights))
        pulled = cut_codes(affinity, targets, problem.rng, penalty * outputs)
        if np.array_equal(pulled, outputs):
            return Solution(weights, pulled)
        if not np.array_equal(pulled, targets):
            weights, targets = problem.fit(pulled), pulled
        penalty *= _PENALTY_GROWTH
    return Solution(weights, targets)


def _alternating(problem: Problem) -> Solution:
    weights = np.append(problem.rng.standard_normal(problem.features.shape[1]), 0)
    for _ in range(_MAX_SWEEPS):
        if not coordinate_sweep(problem.features, problem.affinity, weights):
            break
    return Solution(weights)


def _relaxed_weights(problem: Problem, *, lpp: bool) -> Solution:
    """Maximise w X A Xᵀ w with |w| = 1, or for LPP with |Xᵀ w| = 1 and a small ridge."""
    features = problem.features
    pull = features.T @ (problem.affinity.astype(features.dtype) @ features)
    metric = None
    if lpp:
        metric = (features.T @ features).astype(np.float64)
        metric += _LPP_RIDGE * (np.trace(metric) / len(metric) or 1) * np.eye(len(metric))
    return Solution(np.append(_largest_eigenvector(pull.astype(np.float64), metric), 0))


def _smoothed(problem: Problem) -> Solution:
    """KSH's step: refine the LPP direction with tanh in place of the sign."""
    affinity, first = problem.affinity, _relaxed_weights(problem, lpp=True).weights
    first *= 2 / (problem.scores(first).std() or 1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        soft = np.tanh(problem.scores(weights))
        pull = affinity @ soft / max(affinity.nnz, 1)
        slopes = (2 * pull * (1 - soft**2)).astype(problem.features.dtype)
        return -soft @ pull, -np.append(slopes @ problem.features, slopes.sum()).astype(np.float64)

    options = {"maxiter": _SMOOTHING_STEPS}
    last = optimize.minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x
    return Solution(max(first, last, key=lambda w: objective(affinity, signs(problem.scores(w)))))


def _largest_eigenvector(matrix: np.ndarray, metric: np.ndarray | None = None) -> np.ndarray:
    return linalg.eigh(matrix, metric)[1][:, -1]


def _arrays(affinity: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In fixed types, so that the kernels compile once."""
    return (
        affinity.indptr.astype(np.int64, copy=False),
        affinity.indices.astype(np.int32, copy=False),
        affinity.data.astype(np.float64, copy=False),
    )


SOLVERS: dict[str, Callable[[Problem], Solution]] = {
    "cut": partial(_two_steps, cut_codes),
    "mac": _mac,
    "alternating": _alternating,
    "icm": partial(_two_steps, icm_codes),
    "relaxed-codes": partial(_two_steps, relaxed_codes),
    "relaxed-weights": partial(_relaxed_weights, lpp=False),
    "relaxed-lpp": partial(_relaxed_weights, lpp=True),
    "smoothed": _smoothed,
}

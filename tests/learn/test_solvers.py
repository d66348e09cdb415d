"""Each solver against brute force or a dense solve, on problems small enough for either."""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

from hashdb import ILH, KSH
from hashdb.learn.functions import fit_ridge, fit_svm
from hashdb.learn.solvers import (
    SOLVERS,
    Problem,
    coordinate_sweep,
    cut_codes,
    icm_codes,
    relaxed_codes,
    submodular_blocks,
)

SEEDS = range(8)


def random_affinity(n_rows, rng, values=(-1, 0, 1)):
    upper = np.triu(rng.choice(values, (n_rows, n_rows)), 1).astype(float)
    return upper + upper.T


def all_codes(n_rows):
    return np.array(list(product([-1.0, 1.0], repeat=n_rows)))


def value(A, codes, field=0):
    return ((codes @ A + 2 * field) * codes).sum(axis=-1)


def outputs(X, weights):
    return np.where(X @ weights[:-1] + weights[-1] > 0, 1.0, -1.0)


def problem(X, A, rng):
    X = X - X.mean(axis=0)
    start = rng.choice([-1.0, 1.0], len(X))
    return Problem(X, sparse.csr_array(A), start, lambda targets: fit_svm(X, targets, 1.0), rng)


def noisy_problem(seed):
    """Four overlapping classes, which no hyperplane splits cleanly."""
    rng = np.random.default_rng(seed)
    y = np.arange(60) % 4
    A = np.where(y[:, None] == y, 1, -1) * abs(random_affinity(60, rng, (0, 1)))
    return problem(rng.standard_normal((4, 5))[y] + rng.standard_normal((60, 5)), A, rng), A


@pytest.mark.parametrize("seed", SEEDS)
def test_icm_ends_where_no_flip_helps(seed):
    rng = np.random.default_rng(seed)
    A, start = random_affinity(25, rng), rng.choice([-1.0, 1.0], 25)
    codes = icm_codes(sparse.csr_array(A), start, rng)
    assert value(A, codes) > value(A, start)
    assert value(A, codes * (1 - 2 * np.eye(25))).max() <= value(A, codes)


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_cover_the_rows_and_hold_no_dissimilar_pair(seed):
    rng = np.random.default_rng(seed)
    A = random_affinity(40, rng, (-1, 1, 1, *[0] * 4 * seed))
    blocks = submodular_blocks(sparse.csr_array(A), rng)
    assert sorted(np.concatenate(blocks)) == list(range(40))
    assert all(A[np.ix_(rows, rows)].min() >= 0 for rows in blocks)
    assert len(blocks) <= 20


@pytest.mark.parametrize("seed", SEEDS)
def test_cut_is_exact_without_dissimilar_pairs(seed):
    rng = np.random.default_rng(seed)
    A, field = random_affinity(11, rng, (0, 0, 0.4, 1)), 3 * rng.standard_normal(11)
    codes = cut_codes(sparse.csr_array(A), rng.choice([-1.0, 1.0], 11), rng, field)
    assert value(A, codes, field) == pytest.approx(value(A, all_codes(11), field).max())


@pytest.mark.parametrize("seed", SEEDS)
def test_cut_ends_where_no_block_can_do_better(seed):
    rng = np.random.default_rng(seed)
    A, start = random_affinity(16, rng, (-1, 0, 1, 1)), rng.choice([-1.0, 1.0], 16)
    codes = cut_codes(sparse.csr_array(A), start, np.random.default_rng(0))
    for rows in submodular_blocks(sparse.csr_array(A), np.random.default_rng(0)):
        trials = np.tile(codes, (2 ** len(rows), 1))
        trials[:, rows] = all_codes(len(rows))
        assert value(A, trials).max() == value(A, codes)


@pytest.mark.parametrize("n_rows", [20, 150], ids=["dense", "lanczos"])
def test_relaxed_codes_are_the_signs_of_the_top_eigenvector(n_rows):
    rng = np.random.default_rng(0)
    A = random_affinity(n_rows, rng)
    codes = relaxed_codes(sparse.csr_array(A), np.ones(n_rows), rng)
    assert abs(codes @ np.sign(np.linalg.eigh(A)[1][:, -1])) == n_rows


@pytest.mark.parametrize("solver", ["relaxed-weights", "relaxed-lpp"])
def test_relaxed_weights_match_a_dense_solve(solver):
    task, A = noisy_problem(0)
    X = task.features
    metric = X.T @ X if solver == "relaxed-lpp" else np.eye(5)
    values, vectors = np.linalg.eig(np.linalg.solve(metric, X.T @ A @ X))
    weights = SOLVERS[solver](task).weights[:-1]
    cosine = weights @ vectors[:, values.argmax()] / np.linalg.norm(weights)
    assert abs(cosine) == pytest.approx(1, abs=1e-4)


def test_lpp_survives_a_singular_covariance():
    task, A = noisy_problem(0)
    X = np.hstack([task.features, task.features[:, :1], np.zeros((60, 1))])
    plain = outputs(task.features, SOLVERS["relaxed-lpp"](task).weights)
    padded = outputs(X, SOLVERS["relaxed-lpp"](problem(X, A, task.rng)).weights)
    assert abs(plain @ padded) == 60


def best_along(X, A, weights, position):
    """The objective's maximum over one weight, by trying a value between each two sign changes."""
    column = np.append(X, np.ones((len(X), 1)), axis=1)[:, position]
    scores = X @ weights[:-1] + weights[-1]
    edges = np.sort(-scores[column != 0] / column[column != 0])
    edges = np.unique(np.round([edges[0] - 1, *edges, edges[-1] + 1], 9))
    return value(A, np.sign(scores + (edges[1:] + edges[:-1])[:, None] / 2 * column)).max()


@pytest.mark.parametrize("seed", SEEDS)
def test_coordinate_descent_ends_at_the_exact_optimum_of_every_weight(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (30, 4)).astype(float) if seed % 2 else rng.standard_normal((30, 4))
    A, weights = random_affinity(30, rng), rng.standard_normal(5)
    while True:
        reachable = best_along(X, A, weights, 0)
        moved = coordinate_sweep(X, sparse.csr_array(A), weights)
        assert value(A, outputs(X, weights)) >= reachable
        if not moved:
            break
    reached = value(A, outputs(X, weights))
    assert [best_along(X, A, weights, position) for position in range(5)] == [reached] * 5


def gains_over(start, better):
    def reached(solver, seed):
        task, A = noisy_problem(seed)
        return value(A, outputs(task.features, SOLVERS[solver](task).weights))

    return [reached(better, seed) - reached(start, seed) for seed in range(12)]


def test_smoothing_improves_on_its_start():
    gains = gains_over("relaxed-lpp", "smoothed")
    assert min(gains) >= 0 and max(gains) > 0


def test_mac_beats_the_cut_on_average():
    assert np.mean(gains_over("cut", "mac")) > 0


@pytest.mark.parametrize("seed", range(6))
def test_mac_returns_its_last_function_and_that_reproduces_its_codes(seed):
    task, fitted = noisy_problem(seed)[0], []

    def fit(targets):
        fitted.append(task.fit(targets))
        return fitted[-1]

    weights, targets = SOLVERS["mac"](replace(task, fit=fit))
    assert weights is fitted[-1]
    assert_array_equal(outputs(task.features, weights), targets)


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_finds_the_best_codes_of_two_clear_classes(solver):
    """With the papers' sign, similar rows would be pushed apart."""
    rng = np.random.default_rng(0)
    sides = np.repeat([-1.0, 1.0], 6)
    A = np.outer(sides, sides) - np.eye(12)
    task = problem(rng.standard_normal((12, 3)) + 4 * sides[:, None], A, rng)
    codes = outputs(task.features, SOLVERS[solver](task).weights)
    assert value(A, codes) == value(A, all_codes(12)).max()


def test_hash_functions_minimise_their_losses():
    task, _ = noisy_problem(0)
    X, targets = task.features, task.start
    full = np.column_stack([X, np.ones(60)])
    stacked = np.vstack([full, np.eye(5, 6) / np.sqrt(2 * 0.1)])
    expected = np.linalg.lstsq(stacked, np.append(targets, np.zeros(5)))[0]
    assert_allclose(fit_ridge(X, targets, 0.1), expected, atol=1e-9)

    def squared_hinge(w):
        return w @ w / 2 + 0.1 * (np.maximum(1 - targets * (full @ w), 0) ** 2).sum()

    expected = optimize.minimize(squared_hinge, np.zeros(6)).x
    assert_allclose(fit_svm(X, targets, 0.1), expected, atol=1e-3)


def test_only_cut_and_mac_need_pymaxflow(monkeypatch):
    X, y = np.random.default_rng(0).standard_normal((40, 3)), np.arange(40) % 2
    models = [ILH(4), ILH(4, solver="icm"), KSH(4)]
    expected = [model.set_params(random_state=0).fit_transform(X, y) for model in models]
    monkeypatch.setitem(sys.modules, "maxflow", None)
    for model, codes in zip(models, expected, strict=True):
        assert_array_equal(model.fit_transform(X, y), codes)
    for solver in ("cut", "mac"):
        with pytest.raises(ImportError, match=r"PyMaxflow.*extra 'cut'"):
            ILH(4, solver=solver).fit(X, y)

"""ICIP 2017, figures 1 and 2: how well each solver learns one bit, and what that is worth."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
from sklearn.svm import SVC

from hashdb.data.codes import unpack
from hashdb.learn.ensemble import Procedure, make_problem
from hashdb.learn.solvers import SOLVERS, Problem, Solution, objective, signs
from hashdb.learn.supervision import parse_supervision
from tools.experiments.panels import Panel
from tools.experiments.tasks import Setup, Task, by_class

PAPERS_SOLVERS = ("cut", "mac", "alternating", "relaxed-codes", "relaxed-weights", "relaxed-lpp")
AGREEMENT = "z A z, as a share of the pairs"


def solvers(setup: Setup) -> list[Panel]:
    task, lengths = by_class(setup), setup.lengths(1, 2, 4, 8, 16, 32, 64)
    bits = range(lengths[-1])
    weights, objectives = defaultdict(list), defaultdict(list)
    for problem in _problems(task, len(bits)):
        for solver in PAPERS_SOLVERS:
            solution = _solve(problem, solver)
            weights[solver].append(solution.weights)
            objectives[solver].append(_agreement(problem, problem.scores(solution.weights)))
    alone, together, likeness = {}, {}, {}
    for solver in PAPERS_SOLVERS:
        planes = np.array(weights[solver], np.float32)
        codes = task.encode(lambda X, w=planes: np.packbits(X @ w[:, :-1].T + w[:, -1] > 0, axis=1))
        alone[solver] = [task.precision(codes.select([bit])) for bit in bits]
        together[solver] = task.prefix_precisions(codes, bits, lengths)
        likeness[solver] = np.abs(np.corrcoef(unpack(codes.base, len(bits)).T).diagonal(1))
    return [
        Panel("spreads", "One bit's objective", AGREEMENT, dict(objectives)),
        Panel("spreads", "One bit alone", task.measure, alone),
        Panel("spreads", "Each bit against the next", "absolute correlation", likeness),
        Panel("lines", "The bits together", task.measure, together, lengths),
    ]


def gap(setup: Setup) -> list[Panel]:
    series = defaultdict(list)
    for problem in _problems(by_class(setup), setup.bits(32)):
        for solver in "cut", "relaxed-codes":
            weights, targets = _solve(problem, solver)
            outputs = {
                "targets": targets,
                "kernel SVM": SVC(C=10).fit(problem.features, targets).predict(problem.features),
                "linear SVM": problem.scores(weights),
            }
            for name, scores in outputs.items():
                series[f"{solver}: {name}"].append(_agreement(problem, scores))
    return [Panel("spreads", "Targets and the functions fitted to them", AGREEMENT, dict(series))]


def _problems(task: Task, count: int) -> Iterator[Problem]:
    rng = np.random.default_rng(0)
    supervision = parse_supervision(len(task.X), task.y, None, None)
    for _ in range(count):
        rows = rng.choice(len(task.X), task.subset_size, replace=False)
        yield make_problem(task.X[rows], task.X[rows], supervision.take(rows), Procedure(), rng)


def _solve(problem: Problem, solver: str) -> Solution:
    """Every solver gets the same random numbers for a problem, so MAC's first round is the cut."""
    return SOLVERS[solver](replace(problem, rng=deepcopy(problem.rng)))


def _agreement(problem: Problem, scores: np.ndarray) -> float:
    return objective(problem.affinity, signs(scores)) / problem.affinity.nnz

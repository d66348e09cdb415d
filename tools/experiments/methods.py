"""Each method's codes for a task. They are cached, so experiments share their fitted models."""

from functools import cache

import numpy as np

from hashdb import ILH, ITQ, KSH, LSH, PCAHash
from hashdb.data.labels import parse_labels
from hashdb.learn.ensemble import Procedure
from hashdb.learn.supervision import parse_supervision
from hashdb.quality.pruning import sample_size, select_bits_greedily
from tools.experiments import baselines
from tools.experiments.tasks import MOST_BITS, Codes, Task

BASELINE_ROWS = 5000


@cache
def fitted(task: Task, model_class, n_bits: int, **options) -> Codes:
    model = model_class(n_bits, random_state=0, **options).fit(task.X, task.y)
    return task.encode(model.transform)


def papers_model(task: Task, model_class, n_bits: int, **options) -> Codes:
    """Min-cut and a linear SVM per bit, unless `options` say otherwise."""
    recipe = {"solver": "cut", "hash_function": "linear-svm", "subset_size": task.subset_size}
    return fitted(task, model_class, n_bits, **recipe | options)


def pool(task: Task, diversity: str = "disjoint") -> Codes:
    """ILH's bits are independent, so the first b of the longest code are a model of b bits."""
    return papers_model(task, ILH, task.setup.bits(MOST_BITS), diversity=diversity)


@cache
def greedy_bits(task: Task, pool_size: int, n_queries: int) -> list[int]:
    """The first `pool_size` bits of the pool, in the order that selection gives them."""
    codes = pool(task).select(range(pool_size))
    rows = np.random.default_rng(0).permutation(len(codes.base))[: sample_size(pool_size)]
    return select_bits_greedily(
        *(codes.base[rows], parse_labels(task.y[rows], len(rows)), pool_size, pool_size),
        k=task.k,
        queries=codes.selectors[:n_queries],
        query_labels=parse_labels(task.selector_y[:n_queries], n_queries),
        population=len(codes.base),
    )


def _pruned(task: Task, n_bits: int) -> Codes:
    order = greedy_bits(task, task.setup.bits(MOST_BITS), len(task.selectors))
    return pool(task).select(order[:n_bits])


def _baseline(task: Task, train, n_bits: int) -> Codes:
    return task.encode(train(task.X[: task.setup.rows(BASELINE_ROWS)], n_bits))


def _bre(task: Task, n_bits: int) -> Codes:
    rows = np.arange(task.subset_size)
    supervision = parse_supervision(len(task.X), task.y, None, None).take(rows)
    affinity = supervision.affinity(task.X[rows], Procedure.n_pairs, np.random.default_rng(0))
    return task.encode(baselines.reconstructive_embedding(task.X[rows], affinity, n_bits))


METHODS = {
    "ILH-prune": _pruned,
    "ILH-local": lambda task, b: pool(task, "local").select(range(b)),
    "ILH": lambda task, b: pool(task).select(range(b)),
    "KSHcut": lambda task, b: papers_model(task, KSH, b),
    "KSH": lambda task, b: papers_model(task, KSH, b, solver="smoothed"),
    "BRE": _bre,
    "STH": lambda task, b: _baseline(task, baselines.self_taught_hashing, b),
    "SH": lambda task, b: _baseline(task, baselines.spectral_hashing, b),
    "BA": lambda task, b: _baseline(task, baselines.binary_autoencoder, b),
    "ITQ": lambda task, b: fitted(task, ITQ, b),
    "tPCA": lambda task, b: fitted(task, PCAHash, b),
    "LSH": lambda task, b: fitted(task, LSH, b),
    "hashdb's default": lambda task, b: fitted(task, ILH, b),
}


@cache
def precision_of(task: Task, method: str, n_bits: int) -> float:
    return task.precision(METHODS[method](task, n_bits))


def precisions(task: Task, methods, lengths) -> dict[str, list[float]]:
    return {method: [precision_of(task, method, b) for b in lengths] for method in methods}

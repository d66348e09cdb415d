"""ICDM 2016, figures 5 and 6: the methods side by side, and what needs no hashing at all."""

from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from tools.experiments.baselines import predicted_class
from tools.experiments.methods import METHODS, precisions
from tools.experiments.panels import Panel
from tools.experiments.tasks import MOST_BITS, Setup, Task, by_class, by_nearness, deformed


def short_codes(setup: Setup) -> list[Panel]:
    panels, lengths = [], setup.lengths(16, 32)
    for task in by_class(setup), deformed(setup):
        series = precisions(task, METHODS, lengths)
        series |= {name: [value] * len(lengths) for name, value in _without_hashing(task).items()}
        panels.append(Panel("dots", task.name, task.measure, series, lengths))
    return panels


def long_codes(setup: Setup) -> list[Panel]:
    lengths = setup.lengths(128, MOST_BITS)
    rivals = {
        by_nearness(setup): [method for method in METHODS if method != "ILH-prune"],
        deformed(setup): ["ILH-local", "ILH", "LSH", "hashdb's default"],
    }
    return [
        Panel("dots", task.name, task.measure, precisions(task, methods, lengths), lengths)
        for task, methods in rivals.items()
    ]


def _without_hashing(task: Task) -> dict[str, float]:
    classifiers = {
        "class by logistic regression": LogisticRegression(alpha=0.1, max_iter=1000),
        "class by a neural network": MLPClassifier(256, tol=0.01, random_state=0),
    }
    rows = slice(task.setup.rows(60_000))
    return {"exact float search": task.float_precision()} | {
        name: task.precision(task.encode(predicted_class(classifier, task.X[rows], task.y[rows])))
        for name, classifier in classifiers.items()
    }

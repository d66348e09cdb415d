"""Recall at the default setting, under the conditions that could spoil it. Nothing is timed.

    python -m tools.bench.recall definitions.npz:cosine fashion patches.npz:ip

`Other` queries are a set's own where it has some, and else the midpoints of two queries. A `far`
filter keeps the rows that lie least in one direction, for the queries that lie most in it.
"""

import argparse

import numpy as np

from hashdb import HashIndex
from tools.bench.data import scratch
from tools.bench.timing import row, table
from tools.bench.truth import Truth, load

_FEW = 200  # queries for the cases that are slow to judge


def measure(index, X, queries, metric):
    """Each case's name and recall. It deletes rows."""
    Q, rng = queries["Xq"], np.random.default_rng(0)
    few, along = Q[:_FEW], X[0] - X.mean(axis=0)
    places, luck = (X @ along).argsort().argsort() / len(X), rng.random(len(X))

    def recall(Q, k=10, allowed=None, **options):
        ids = None if allowed is None else np.flatnonzero(allowed)
        return Truth(X, Q, k, metric, allowed).recall(index.search(Q, k, ids=ids, **options).ids)

    truth = Truth(X, Q, metric=metric)
    for wanted in (0.98, 0.9, 0.95, 0.99):
        name = "Default" if wanted == 0.98 else f"`recall={wanted}`"
        yield name, truth.recall(index.search(Q, recall=wanted).ids)
    yield "Other queries", recall(queries.get("Xo", (few + Q[_FEW : 2 * _FEW]) / 2))
    for k, some in ((1, Q), (100, few), (1000, few[:50])):
        yield f"k = {k:,}", recall(some, k)
    for share in (0.001, 0.05, 0.2, 0.9):
        yield f"Filter keeps {100 * share:g}%", recall(few, allowed=luck < share)
    for share in (0.1, 0.5):
        nearest = Q[np.argsort(-(Q @ along))[:_FEW]]
        yield f"Far filter keeps {share:.0%}", recall(nearest, allowed=places < share)
    left, truth = luck >= 0.7, Truth(X, few, metric=metric, allowed=luck >= 0.7)
    for ids in np.array_split(np.flatnonzero(~left), 20):
        index.delete(ids)
    yield "70% deleted", truth.recall(index.search(few).ids)


def main():
    parser = argparse.ArgumentParser(description="Measure recall under hard conditions.")
    parser.add_argument("sets", nargs="+", help="fashion or a file, then perhaps :metric")
    parser.add_argument("--batch", type=int, help="add this many rows at a time to an empty index")
    options = parser.parse_args()
    titles, columns = [], []
    for name in options.sets:
        name, _, metric = name.partition(":")
        title, X, queries = load(name)
        with (
            scratch() as folder,
            HashIndex.create(folder / "index", metric=metric or "l2") as index,
        ):
            for start in range(0, len(X), options.batch or len(X)):
                index.add(X[start : start + (options.batch or len(X))])
            titles.append(f"{title}, {index.metric}")
            columns.append(dict(measure(index, X, queries, index.metric)))
    table("Recall", *titles)
    for case in columns[0]:
        row(case, *(f"{column[case]:.3f}" for column in columns))


if __name__ == "__main__":
    main()

"""Data for the benchmarks of true neighbours, and those neighbours by plain NumPy."""

from pathlib import Path

import numpy as np

from tools.datasets import fashion_mnist

N_QUERIES = 1000


def load(name):
    """A set's title, rows and queries by kind. `name` is `fashion` or an `.npz` file."""
    if name == "fashion":
        X, _, Xq, _ = fashion_mnist(N_QUERIES)
        return "Fashion-MNIST", X.astype(np.float32), {"Xq": Xq.astype(np.float32)}
    with np.load(name) as file:
        queries = {
            kind: file[kind][:N_QUERIES].astype(np.float32) for kind in ("Xq", "Xo") if kind in file
        }
        return Path(name).stem, file["X"].astype(np.float32), queries


class Truth:
    """Judges hits for some queries. A hit that ties with the k-th true neighbour is right."""

    def __init__(self, X, Q, k=10, metric="l2", allowed=None):
        self._X, self._Q, self._metric = X, Q, metric
        rows = np.arange(len(X)) if allowed is None else np.flatnonzero(allowed)
        best, costs = np.empty((len(Q), 0), np.int64), np.empty((len(Q), 0), np.float32)
        mean = X[:: len(X) // 1000 + 1].mean(axis=0) if metric == "l2" else 0
        for some in np.split(rows, range(20_000, len(rows), 20_000)):
            points = X[some] - mean
            squares, products = np.einsum("ij,ij->i", points, points), (Q - mean) @ points.T
            rough = squares - 2 * products if metric == "l2" else -products
            if metric == "cosine":
                rough /= np.sqrt(np.maximum(squares, 1e-30))
            costs, best = (
                np.hstack([costs, rough]),
                np.hstack([best, np.broadcast_to(some, rough.shape)]),
            )
            kept = np.argpartition(costs, min(2 * k, costs.shape[1] - 1), axis=1)[:, : 2 * k]
            costs, best = np.take_along_axis(costs, kept, 1), np.take_along_axis(best, kept, 1)
        self._kth = np.sort(self._costs(best), axis=1)[:, min(k, len(rows)) - 1, None]

    def recall(self, ids):
        """That of a row of row numbers for each query, with -1 for none."""
        return float(
            np.mean((self._costs(ids) <= self._kth + 1e-9 * np.abs(self._kth)) & (ids >= 0))
        )

    def _costs(self, ids):
        costs = np.empty(ids.shape)
        for query, rows, out in zip(self._Q.astype(np.float64), ids, costs, strict=True):
            points = self._X[rows].astype(np.float64)
            out[:] = (
                np.square(points - query).sum(axis=1) if self._metric == "l2" else -(points @ query)
            )
            if self._metric == "cosine":
                out /= np.maximum(np.linalg.norm(points, axis=1), 1e-300)
        return costs

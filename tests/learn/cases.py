"""Small data sets, and plain NumPy measures of what codes retrieve."""

from functools import cache

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits


@cache
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], y[order]


def blobs(n_rows, n_features, n_classes, spread=1.0):
    """Unit Gaussians whose centres have the deviation `spread`. Classes take turns."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    centres = spread * rng.standard_normal((n_classes, n_features))
    return centres[y] + rng.standard_normal((n_rows, n_features)), y


def bits(model, X):
    return np.unpackbits(model.transform(X), axis=1, count=model.encoder_.n_bits)


def hamming(model, Q, X):
    queries, rows = (bits(model, part).astype(np.float32) for part in (Q, X))
    return queries @ (1 - rows).T + (1 - queries) @ rows.T


def precision(distances, relevant, k):
    """The share of relevant rows in the top k, over all orders of the rows tied at the cut-off."""
    cutoff = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
    nearer, tied = distances < cutoff, distances == cutoff
    from_ties = (k - nearer.sum(axis=1)) * (tied & relevant).sum(axis=1) / tied.sum(axis=1)
    return ((nearer & relevant).sum(axis=1) + from_ties).mean() / k


def held_out_precision(model, X, y, k, n_queries=200):
    """Of a fitted model, with the first rows as queries and the rest as the base set."""
    distances = hamming(model, X[:n_queries], X[n_queries:])
    return precision(distances, y[:n_queries, None] == y[n_queries:], k)


def neighbours_found(model, Q, X, k):
    """The share of the 10 true neighbours that are in the top k."""
    true = cdist(Q, X).argsort(axis=1).argsort(axis=1) < 10
    return precision(hamming(model, Q, X), true, k) * k / 10

"""The papers' competitors that hashdb does not offer. Each returns a function that encodes rows.

All but spectral hashing use linear hash functions, as in the papers' comparisons.
"""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.manifold import spectral_embedding
from sklearn.neighbors import kneighbors_graph

from hashdb import ITQ
from hashdb.data.codes import unpack
from hashdb.learn.solvers import coordinate_sweep, signs
from tools.experiments.tasks import Encode


def spectral_hashing(X: np.ndarray, n_bits: int) -> Encode:
    """SH: the slowest cosines across the bounding box of rows given in principal components."""
    low, span = X.min(axis=0), np.ptp(X, axis=0)
    frequencies = np.pi * np.arange(1, n_bits + 1, dtype=np.float32)[:, None] / span
    slowest = np.argsort(frequencies, axis=None)[:n_bits]
    axes, chosen = slowest % X.shape[1], frequencies.ravel()[slowest]
    return lambda rows: _pack(np.cos((rows[:, axes] - low[axes]) * chosen))


def self_taught_hashing(X: np.ndarray, n_bits: int) -> Encode:
    """STH: cut a Laplacian eigenmap of the neighbour graph at its medians, then learn the cuts."""
    graph = kneighbors_graph(X, 25)
    embedding = spectral_embedding(graph.maximum(graph.T), n_components=n_bits, random_state=0)
    return _linear(X, signs(embedding - np.median(embedding, axis=0)))


def reconstructive_embedding(X: np.ndarray, affinity: sparse.csr_array, n_bits: int) -> Encode:
    """BRE: make Hamming distance / n_bits 0 for similar pairs and 1 for dissimilar ones.

    With the other bits fixed, that squared error is a quadratic form in one bit, whose weights
    take exact coordinate steps from a random start.
    """
    weights = np.random.default_rng(0).standard_normal((n_bits, X.shape[1] + 1))
    weights[:, -1] = 0
    residual = affinity.tocoo(copy=True)

    def agreement(plane):
        codes = signs(X @ plane[:-1] + plane[-1])
        return codes[residual.row] * codes[residual.col] / n_bits

    for plane in weights:
        residual.data -= agreement(plane)
    for _ in range(3):
        for plane in weights:
            residual.data += agreement(plane)
            coordinate_sweep(X, residual.tocsr(), plane)
            residual.data -= agreement(plane)
    planes = weights.astype(np.float32)
    return lambda rows: _pack(rows @ planes[:, :-1].T + planes[:, -1])


def binary_autoencoder(X: np.ndarray, n_bits: int) -> Encode:
    """BA: from ITQ's codes, alternate between encoder and decoder, and the codes one bit at a time.

    A growing penalty pulls the codes towards the encoder's output.
    """
    codes = signs(unpack(ITQ(n_bits, random_state=0).fit_transform(X), n_bits))
    for penalty in 1e-4 * 2.0 ** np.arange(10):
        outputs = signs(unpack(_linear(X, codes)(X), n_bits))
        decoder = LinearRegression().fit(codes, X)
        residual = X - decoder.predict(codes)
        for bit, atom in enumerate(decoder.coef_.T):
            pull = residual @ atom + codes[:, bit] * (atom @ atom) + penalty * outputs[:, bit]
            flipped = np.flatnonzero(pull * codes[:, bit] < 0)
            residual[flipped] += 2 * np.outer(codes[flipped, bit], atom)
            codes[flipped, bit] *= -1
    return _linear(X, codes)


def predicted_class(classifier, X: np.ndarray, y: np.ndarray) -> Encode:
    """One bit per class, so all other classes are equally far away."""
    classifier.fit(X, y)
    return lambda rows: _pack(classifier.predict(rows)[:, None] == classifier.classes_)


def _linear(X: np.ndarray, targets: np.ndarray) -> Encode:
    """Least-squares classifiers, for all bits in one solve."""
    model = Ridge(alpha=0.1).fit(X, targets)
    return lambda rows: _pack(model.predict(rows).reshape(len(rows), -1))


def _pack(scores: np.ndarray) -> np.ndarray:
    return np.packbits(scores > 0, axis=1)

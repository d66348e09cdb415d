"""Plain NumPy twins of the scoring kernels."""

import numpy as np

from hashdb.data.labels import parse_labels


def labelled_bits(n_rows, n_bits, n_classes, seed=0, noise=0.3):
    """Noisy copies of one random code per class, unpacked, and their classes."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    centres = rng.integers(2, size=(n_classes, n_bits), dtype=np.uint8)
    return centres[y] ^ (rng.random((n_rows, n_bits)) < noise * rng.random(n_bits) * 2), y


def pack(bits):
    return np.packbits(bits, axis=1)


def labels_of(y):
    return parse_labels(y, len(y))


def distances(queries, rows):
    return (queries[:, None] != rows[None]).sum(axis=2)


def without_self(matrix):
    """Drop column i from row i, for queries that are the first rows."""
    return matrix[~np.eye(*matrix.shape, dtype=bool)].reshape(len(matrix), -1)


def hits(distance, relevant, k):
    """Each query's relevant rows in its top k, averaged over the ties."""
    cutoff = np.sort(distance, axis=1)[:, [k - 1]]
    nearer, tied = distance < cutoff, distance == cutoff
    share = (tied & relevant).sum(axis=1) / tied.sum(axis=1)
    return (nearer & relevant).sum(axis=1) + (k - nearer.sum(axis=1)) * share

"""Search in plain NumPy, and codes to try it on."""

import operator

import numpy as np

from hashdb import HashIndex

COMPARISONS = {
    "$eq": operator.eq,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$in": lambda value, operand: value in operand,
}


def random_codes(rng, n_rows, n_bits, ones=0.5):
    return np.packbits(rng.random((n_rows, n_bits)) < ones, axis=1)


def clustered_codes(rng, n_rows, n_bits, n_clusters=12, noise=0.06):
    """Noisy copies of a few codes, as a model trained on labels gives them."""
    centres = np.random.default_rng(n_bits).random((n_clusters, n_bits)) < 0.5
    flips = rng.random((n_rows, n_bits), np.float32) < noise
    return np.packbits(centres[rng.integers(n_clusters, size=n_rows)] ^ flips, axis=1)


def hamming(codes, query):
    return np.bitwise_count(codes ^ query).sum(axis=1, dtype=np.int64)


def ranked(codes, query, allowed=None):
    """The distances and positions of all allowed codes, in the promised order."""
    distances = hamming(codes, query)
    order = np.argsort(distances, kind="stable")
    if allowed is not None:
        order = order[allowed[order]]
    return distances[order], order


def assert_top_k(hits, codes, queries, k, allowed=None, ids=None):
    assert len(hits.ids) == len(queries)
    for distances, found, query in zip(*hits, queries, strict=True):
        expected, order = ranked(codes, query, allowed)
        np.testing.assert_array_equal(distances, expected[:k])
        np.testing.assert_array_equal(found, order[:k] if ids is None else ids[order[:k]])


def assert_within(results, codes, queries, radius, allowed=None):
    for hits, query in zip(results, queries, strict=True):
        expected, order = ranked(codes, query, allowed)
        np.testing.assert_array_equal(hits.distances, expected[expected <= radius])
        np.testing.assert_array_equal(hits.ids, order[expected <= radius])


def index_of(path, codes, n_bits=None, threads=None, **fields):
    """A reopened index that holds the codes."""
    with HashIndex.create(path, n_bits=n_bits or 8 * codes.shape[1]) as index:
        index.add(codes=codes, **fields)
    return HashIndex.open(path, threads=threads)

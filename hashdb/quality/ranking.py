"""Precision, recall and average precision, from how many rows lie at each distance."""

import numpy as np

from hashdb.kernels.planes import parts
from hashdb.kernels.threads import map_threads
from hashdb.quality.histograms import Base, histograms
from hashdb.quality.truth import Queries

_BATCH = 64
_EXACT_HARMONICS = np.concatenate([[0], np.cumsum(1 / np.arange(1, 1024))])


def figures(base: Base, queries: Queries, k: int, threads: int) -> np.ndarray:
    """Each query's precision and recall at k and its average precision, as three rows."""
    size = min(_BATCH, parts(len(queries), threads))

    def measure(start: int) -> np.ndarray:
        rows, hits = histograms(base, queries, slice(start, start + size))
        return figures_from_counts(rows, hits, k)

    return np.hstack(map_threads(measure, range(0, len(queries), size), threads))


def counts(base: Base, queries: Queries, threads: int) -> np.ndarray:
    """The `histograms` of all the queries."""
    size = min(_BATCH, parts(len(queries), threads))
    batches = [slice(start, start + size) for start in range(0, len(queries), size)]
    return np.hstack(map_threads(lambda batch: histograms(base, queries, batch), batches, threads))


def precision(codes: np.ndarray, queries: Queries, k: int, threads: int) -> float:
    return float(figures(Base.of(codes), queries, k, threads)[0].mean())


def figures_from_counts(rows: np.ndarray, hits: np.ndarray, k: int) -> np.ndarray:
    """`figures` from how many `rows` and relevant `hits` lie at each distance from each query.

    A place j in a tie of n rows with h hits holds a hit with chance h / n, and then each of the
    j - 1 places before it does with chance (h - 1) / (n - 1). That sums to harmonic numbers.
    """
    rows_before, hits_before = rows.cumsum(axis=1) - rows, hits.cumsum(axis=1) - hits
    chance = hits / np.maximum(rows, 1)
    found = (np.clip(k - rows_before, 0, rows) * chance).sum(axis=1)
    chance_again = (hits - 1) / np.maximum(rows - 1, 1)
    reciprocal_ranks = _harmonic(rows_before + rows) - _harmonic(rows_before)
    constant = hits_before + 1 - chance_again * (rows_before + 1)
    precisions = (chance * (chance_again * rows + constant * reciprocal_ranks)).sum(axis=1)
    relevant = np.maximum(hits.sum(axis=1), 1)
    return np.stack([found / k, found / relevant, precisions / relevant])


def _harmonic(n: np.ndarray) -> np.ndarray:
    """1 + 1/2 + ... + 1/n. Past the table, the series is exact to double precision."""
    size = len(_EXACT_HARMONICS)
    large = np.maximum(n, size).astype(np.float64)
    series = np.log(large) + np.euler_gamma + 1 / (2 * large) - 1 / (12 * large**2)
    series += 1 / (120 * large**4)
    return np.where(n < size, _EXACT_HARMONICS[np.minimum(n, size - 1)], series)

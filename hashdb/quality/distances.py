"""What the scoring kernels share: layouts of the codes, distances and cut-offs."""

import numpy as np

from hashdb.data.codes import as_words
from hashdb.kernels.intrinsics import popcount
from hashdb.kernels.jit import helper
from hashdb.kernels.planes import code_tiles, parts

_BATCH = 64


def word_columns(codes: np.ndarray) -> np.ndarray:
    """Word 0 of every code, then word 1, and so on: the layout that `fill_distances` reads."""
    return np.ascontiguousarray(as_words(codes).T)


def bit_columns(codes: np.ndarray, n_bits: int) -> np.ndarray:
    """For each bit, a bitmap of the rows that have it set, 64 rows to a word."""
    words = code_tiles(codes, n_bits).view(np.uint64).transpose(1, 0, 2).reshape(n_bits, -1)
    return np.ascontiguousarray(words[:, : parts(len(codes), 64)])


def query_batches(n_queries: int) -> list[slice]:
    """Tasks for the threads. They do not depend on the thread count, so neither do float sums."""
    return [slice(start, start + _BATCH) for start in range(0, n_queries, _BATCH)]


@helper
def fill_distances(columns: np.ndarray, query: np.ndarray, distances: np.ndarray) -> None:
    for row in range(len(distances)):
        distances[row] = 0
    for position in range(len(columns)):
        column, word = columns[position], query[position]
        for row in range(len(distances)):
            distances[row] += popcount(column[row] ^ word)


@helper
def first_reaching(counts: np.ndarray, k: int) -> int:
    """The distance that holds the k-th row, given how many rows lie at each. Clears `counts`."""
    cutoff = within = 0
    for distance in range(len(counts)):
        within += counts[distance]
        cutoff += within < k
        counts[distance] = 0
    return cutoff


@helper
def share_of_ties(k: int, rows_before: int, hits_before: int, rows: int, hits: int) -> float:
    """The mean hits in the top k, given the totals before and after the distance that holds k."""
    return hits_before + (k - rows_before) * (hits - hits_before) / (rows - rows_before)

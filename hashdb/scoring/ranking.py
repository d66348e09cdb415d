"""Precision, recall and average precision, from how many rows lie at each distance."""

from collections.abc import Sequence

import numpy as np

from hashdb.codes import as_words, select_bits, unpack
from hashdb.jit import helper, kernel
from hashdb.planes import parts
from hashdb.scoring.distances import (
    fill_distances,
    find_cutoff,
    query_batches,
    share_of_ties,
    word_columns,
)
from hashdb.scoring.histograms import Base, histograms
from hashdb.scoring.truth import Queries
from hashdb.threads import map_threads

_BATCH = 64
_TILE_ROWS = 2048
_EXACT_HARMONICS = np.concatenate([[0], np.cumsum(1 / np.arange(1, 1024))])


def figures(base: Base, queries: Queries, k: int, threads: int) -> np.ndarray:
    """Each query's precision and recall at k and its average precision, as three rows."""
    size = min(_BATCH, parts(len(queries), threads))

    def measure(start: int) -> np.ndarray:
        rows, hits = histograms(base, queries, slice(start, start + size))
        return _figures(rows, hits, k)

    return np.hstack(map_threads(measure, range(0, len(queries), size), threads))


def precision(codes: np.ndarray, queries: Queries, k: int, threads: int) -> float:
    return float(figures(Base.of(codes), queries, k, threads)[0].mean())


def precision_curve(
    codes: np.ndarray, queries: Queries, bits: Sequence[int], k: int, threads: int, known: int = 0
) -> list[float]:
    """The precision at k with the first 1, 2, ... of `bits`, less the first `known` figures."""
    old, new = bits[:known], bits[known:]
    rows = word_columns(select_bits(codes, old)), np.ascontiguousarray(_bits_at(codes, new).T)
    words, query_bits = as_words(select_bits(queries.codes, old)), _bits_at(queries.codes, new)

    def count(batch: slice) -> np.ndarray:
        hits = np.zeros(len(new))
        asked = words[batch], query_bits[batch], queries.kinds[batch]
        _add_curves(rows, asked, queries.masks, k, queries.own, hits)
        return hits

    hits = np.sum(map_threads(count, query_batches(len(queries)), threads), axis=0)
    return (hits / (k * len(queries))).tolist()


def _bits_at(codes: np.ndarray, bits: Sequence[int]) -> np.ndarray:
    return unpack(select_bits(codes, bits), len(bits))


def _figures(rows: np.ndarray, hits: np.ndarray, k: int) -> np.ndarray:
    """`figures` from the histograms.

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


@kernel
def _add_curves(
    stored: tuple[np.ndarray, ...],
    asked: tuple[np.ndarray, ...],
    masks: np.ndarray,
    k: int,
    own: int,
    curve: np.ndarray,
) -> None:
    """Add each query's hits after each bit to `curve`. One bit moves the cut-off by at most 1.

    Rows and queries each come as words of the bits to start from, and a byte per bit to add.
    """
    word_rows, columns = stored
    words, queries, kinds = asked
    n_rows = columns.shape[1]
    relevant, distances = np.empty(n_rows, np.uint8), np.empty(n_rows, np.int16)
    for query in range(len(queries)):
        mask = masks[kinds[query]]
        for row in range(n_rows):
            relevant[row] = (mask[row >> 6] >> np.uint64(row & 63)) & np.uint64(1)
        fill_distances(word_rows, words[query], distances)
        cutoff = find_cutoff(distances, 64 * len(word_rows), k + own)
        for position in range(len(columns)):
            column, bit = columns[position], queries[query, position]
            for row in range(n_rows):
                distances[row] += column[row] ^ bit
            rows, hits = _count_within(distances, relevant, cutoff, own)
            if rows < k:
                cutoff += 1
                rows_before, hits_before = rows, hits
                rows, hits = _count_within(distances, relevant, cutoff, own)
            else:
                rows_before, hits_before = _count_within(distances, relevant, cutoff - 1, own)
            curve[position] += share_of_ties(k, rows_before, hits_before, rows, hits)


@helper
def _count_within(
    distances: np.ndarray, relevant: np.ndarray, radius: int, own: int
) -> tuple[int, int]:
    if radius < 0:
        return 0, 0
    total_rows = total_hits = -own
    limit = np.int16(radius)
    for start in range(0, len(distances), _TILE_ROWS):
        tile, marks = distances[start : start + _TILE_ROWS], relevant[start : start + _TILE_ROWS]
        rows = hits = np.int16(0)  # short counters fill more vector lanes
        for row in range(len(tile)):
            inside = np.int16(tile[row] <= limit)
            rows = np.int16(rows + inside)
            hits = np.int16(hits + (inside & marks[row]))
        total_rows += int(rows)
        total_hits += int(hits)
    return total_rows, total_hits

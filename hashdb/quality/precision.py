"""How well codes retrieve rows of the same label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, whole_number
from hashdb.data.labels import Labels
from hashdb.quality.histograms import Base
from hashdb.quality.ranking import counts, figures
from hashdb.quality.truth import LabelSets, Queries

_ROUND_CUTOFFS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_QUERIES_AT_ONCE = 512
_MASK_BYTES = 1 << 26


@dataclass(frozen=True, slots=True)
class Evaluation:
    """How well searches find the rows that share a label with the query.

    Each figure is the mean over the queries, and over all orders of the rows at equal distance.

    Attributes
    ----------
    precision : float
        The share of the top `k` hits that are relevant.
    recall : float
        The share of all relevant rows that are in the top `k`.
    map : float
        The mean average precision: over the whole ranking by Hamming distance, and over the top `k`
        by vectors.
    k : int
        The cut-off.
    n_queries : int
        How many queries had a label, and so were scored.
    """

    precision: float
    recall: float
    map: float
    k: int
    n_queries: int

    def __str__(self) -> str:
        return (
            f"precision {self.precision:.3f} and recall {self.recall:.3f} at k = {self.k:,}, "
            f"mAP {self.map:.3f}, over {self.n_queries:,} queries"
        )


def default_k(labels: Labels, population: int | None = None) -> int:
    """A round cut-off, at most 1,000 and at most half of a typical row's class.

    Pass `population` when the labels are a uniform sample of that many rows.
    """
    if not len(labels.indices):
        return 1
    others = np.median(np.bincount(labels.indices)[labels.indices]) - 1
    size = 1 + others * (population or len(labels)) / len(labels)
    return max(k for k in _ROUND_CUTOFFS if k <= max(size / 2, 1))


def evaluate(
    base: Base,
    rows_with: Callable[[Any], np.ndarray],
    query_codes: np.ndarray,
    query_labels: Labels,
    k: int,
    threads: int,
    progress: Progress | None = None,
) -> Evaluation:
    """Rank the base for each query. A row is relevant if it shares a label with the query.

    `rows_with(label)` is a bitmap like `base.live`. Queries without a label are left out, and one
    whose label no row has scores 0. k stops at the number of rows.
    """
    k = min(whole_number("k", k, 1), int(np.bitwise_count(base.live).sum()))
    codes, labels = labelled_queries(query_codes, query_labels)
    results, done = np.empty((3, len(codes))), 0
    for some, queries in _with_truth(base, rows_with, codes, labels):
        results[:, some] = figures(base, queries, k, threads)
        done += len(some)
        if progress:
            progress("evaluating", done, len(codes))
    precision, recall, mean_average = results.mean(axis=1).tolist()
    return Evaluation(precision, recall, mean_average, k, len(codes))


def labelled_queries(codes: np.ndarray, labels: Labels) -> tuple[np.ndarray, Labels]:
    """The queries that have a label, of which there must be one."""
    labelled = np.flatnonzero(labels.counts)
    if not len(labelled):
        raise ValueError("no query has a label; pass queries with their labels")
    return codes[labelled], labels.take(labelled)


def count_by_distance(
    base: Base,
    rows_with: Callable[[Any], np.ndarray],
    codes: np.ndarray,
    labels: Labels,
    threads: int,
) -> np.ndarray:
    """The histograms behind `evaluate`, for labelled queries. Those of several bases add up."""
    found = np.empty((2, len(codes), base.n_bits + 1), np.int64)
    for some, queries in _with_truth(base, rows_with, codes, labels):
        found[:, some] = counts(base, queries, threads)
    return found


def _with_truth(
    base: Base, rows_with: Callable[[Any], np.ndarray], codes: np.ndarray, labels: Labels
) -> Iterator[tuple[np.ndarray, Queries]]:
    """The positions of some queries at a time, and those queries with their relevant rows."""
    sets, step = LabelSets.of(labels), max(_MASK_BYTES // base.live.nbytes, 1)
    rows_with = lru_cache(step)(rows_with)
    for start in range(0, len(sets), step):
        masks = np.zeros((min(step, len(sets) - start), len(base.live)), np.uint64)
        for kind, mask in enumerate(masks, start):
            for label in sets.labels(kind):
                mask |= rows_with(label)
        asked = np.flatnonzero((start <= sets.kinds) & (sets.kinds < start + step))
        for some in np.split(asked, range(_QUERIES_AT_ONCE, len(asked), _QUERIES_AT_ONCE)):
            yield some, Queries(codes[some], sets.kinds[some] - start, masks, own=0)

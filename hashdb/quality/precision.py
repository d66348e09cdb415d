"""How well codes retrieve rows of the same label, and how well they use their bits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, whole_number
from hashdb.data.codes import as_keys
from hashdb.data.labels import Labels
from hashdb.kernels.intrinsics import popcount
from hashdb.kernels.jit import kernel
from hashdb.quality.distances import bit_columns
from hashdb.quality.histograms import Base
from hashdb.quality.ranking import figures
from hashdb.quality.truth import LabelSets, Queries

_ROUND_CUTOFFS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
HEALTH_ROWS = 100_000  # a sample of this many rows tells how the bits are used
_QUERIES_AT_ONCE = 512
_MASK_BYTES = 1 << 26
_CORRELATION_BITS = 1 << 25


@dataclass(frozen=True, slots=True)
class Evaluation:
    """Precision and recall at `k`, and mean average precision over the whole ranking.

    Each is the mean over `n_queries` queries and over all orders of rows at equal distance.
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
    labelled = np.flatnonzero(query_labels.counts)
    if not len(labelled):
        raise ValueError("no query has a label; pass queries with their labels")
    sets, codes = LabelSets.of(query_labels.take(labelled)), query_codes[labelled]
    step = max(_MASK_BYTES // base.live.nbytes, 1)
    rows_with = lru_cache(step)(rows_with)
    results, done = np.empty((3, len(codes))), 0
    for start in range(0, len(sets), step):
        masks = np.zeros((min(step, len(sets) - start), len(base.live)), np.uint64)
        for kind, mask in enumerate(masks, start):
            for label in sets.labels(kind):
                mask |= rows_with(label)
        asked = np.flatnonzero((start <= sets.kinds) & (sets.kinds < start + step))
        for some in np.split(asked, range(_QUERIES_AT_ONCE, len(asked), _QUERIES_AT_ONCE)):
            queries = Queries(codes[some], sets.kinds[some] - start, masks, own=0)
            results[:, some] = figures(base, queries, k, threads)
            done += len(some)
            if progress:
                progress("evaluating", done, len(codes))
    precision, recall, mean_average = results.mean(axis=1).tolist()
    return Evaluation(precision, recall, mean_average, k, len(codes))


def crowd_sizes(codes: np.ndarray) -> np.ndarray:
    """How many rows have each distinct code."""
    return np.unique(as_keys(codes), return_counts=True)[1]


def code_health(codes: np.ndarray, n_bits: int) -> dict[str, Any]:
    """Signs of wasted bits, as plain JSON values.

    `balance` is each bit's share of ones, ideally 0.5. The correlations are absolute, over pairs
    of bits that vary. `collision_share` is the share of rows whose code another row has too.
    """
    n_rows = len(codes)
    both = np.zeros((n_bits, n_bits), np.int32)
    step = _CORRELATION_BITS // n_bits
    for start in range(0, n_rows, step):
        _count_pairs(bit_columns(codes[start : start + step], n_bits), both)
    ones = both.diagonal().astype(np.float64)
    balance = ones / max(n_rows, 1)
    varies = (ones > 0) & (ones < n_rows)
    correlations = _pair_correlations(both[np.ix_(varies, varies)], ones[varies], n_rows)
    crowds = crowd_sizes(codes)
    return {
        "rows": n_rows,
        "balance": balance.round(4).tolist(),
        "constant_bits": np.flatnonzero(~varies).tolist() if n_rows > 1 else [],
        "mean_correlation": float(correlations.mean()) if len(correlations) else 0.0,
        "max_correlation": float(correlations.max(initial=0)),
        "distinct_codes": len(crowds),
        "largest_collision": int(crowds.max(initial=0)),
        "collision_share": float(crowds[crowds > 1].sum() / max(n_rows, 1)),
    }


@kernel
def _count_pairs(columns: np.ndarray, both: np.ndarray) -> None:
    """Add to the lower triangle of `both` the rows that have two bits set."""
    for first in range(len(columns)):
        for second in range(first + 1):
            count = 0
            for word in range(columns.shape[1]):
                count += popcount(columns[first, word] & columns[second, word])
            both[first, second] += count


def _pair_correlations(both: np.ndarray, ones: np.ndarray, n_rows: int) -> np.ndarray:
    spread = np.sqrt(ones * (n_rows - ones))
    pairs = [
        (n_rows * both[bit, :bit].astype(np.float64) - ones[bit] * ones[:bit])
        / (spread[bit] * spread[:bit])
        for bit in range(len(ones))
    ]
    return np.abs(np.concatenate([[], *pairs])).clip(max=1)

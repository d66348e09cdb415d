"""How well packed codes retrieve rows of the same label, and how well they use their bits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hashdb.arguments import whole_number
from hashdb.codes import as_words, unpack
from hashdb.labels import Labels
from hashdb.scoring.ranking import Histograms
from hashdb.scoring.truth import LabelSets
from hashdb.threads import core_count

_ROUND_CUTOFFS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_SLICE_ROWS = 1 << 16
_SLICE_BYTES = 1 << 20
_CORRELATION_BITS = 1 << 24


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
    base: Iterable[tuple[np.ndarray, Labels]],
    query_codes: np.ndarray,
    query_labels: Labels,
    k: int,
    *,
    stored: bool = False,
    threads: int | None = None,
) -> Evaluation:
    """Rank the base, given in chunks, for each query. A row is relevant if it shares a label.

    Queries without a label are left out, and one whose label no row has scores 0. `stored` says
    that every query is a row of the base, which it then skips. k stops at the number of rows.
    """
    k = whole_number("k", k, 1)
    labelled = np.flatnonzero(query_labels.counts)
    if not len(labelled):
        raise ValueError("no query has a label; pass queries with their labels")
    sets = LabelSets.of(query_labels.take(labelled))
    histograms = Histograms(query_codes[labelled], int(stored), threads or core_count())
    step = min(_SLICE_ROWS, _SLICE_BYTES // query_codes.shape[1])
    n_rows = n_labels = 0
    for codes, labels in base:
        for start in range(0, len(codes), step):
            rows = np.arange(start, min(start + step, len(codes)))
            histograms.add(codes[start : start + step], sets.kinds, sets.masks(labels.take(rows)))
        n_rows += len(codes)
        n_labels += len(labels.indices)
    if not n_labels:
        raise ValueError("no stored row has a label; add rows with labels=, or update them")
    if n_rows <= stored:
        raise ValueError("a single stored row has no other to find; add rows, or pass queries")
    k = min(k, n_rows - stored)
    precision, recall, mean_average = histograms.figures(k)
    return Evaluation(precision, recall, mean_average, k, len(labelled))


def code_health(codes: np.ndarray, n_bits: int) -> dict[str, Any]:
    """Signs of wasted bits, as plain JSON values.

    `balance` is each bit's share of ones, ideally 0.5. The correlations are absolute, over pairs
    of bits that vary. `collision_share` is the share of rows whose code another row has too.
    """
    n_rows = len(codes)
    ones, both = np.zeros(n_bits), np.zeros((n_bits, n_bits), np.float32)
    step = _CORRELATION_BITS // n_bits
    for start in range(0, n_rows, step):
        bits = unpack(codes[start : start + step], n_bits).astype(np.float32)
        ones += bits.sum(axis=0)
        both += bits.T @ bits
    balance = ones / max(n_rows, 1)
    varies = (ones > 0) & (ones < n_rows)
    correlations = _pair_correlations(both[np.ix_(varies, varies)], ones[varies], n_rows)
    crowds = _crowd_sizes(codes)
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


def _pair_correlations(both: np.ndarray, ones: np.ndarray, n_rows: int) -> np.ndarray:
    spread = np.sqrt(ones * (n_rows - ones))
    pairs = [
        (n_rows * both[bit, :bit].astype(np.float64) - ones[bit] * ones[:bit])
        / (spread[bit] * spread[:bit])
        for bit in range(len(ones))
    ]
    return np.abs(np.concatenate([[], *pairs])).clip(max=1)


def _crowd_sizes(codes: np.ndarray) -> np.ndarray:
    words = as_words(codes)
    keys = words if words.shape[1] == 1 else words.view(f"V{8 * words.shape[1]}")
    return np.unique(keys, return_counts=True)[1]

"""Choose which bits of a code to keep, and report what the shorter code will find."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief, whole_number
from hashdb.data.codes import code_bytes
from hashdb.data.labels import Labels
from hashdb.kernels.threads import core_count
from hashdb.quality.curve import Curve, precision_curve
from hashdb.quality.precision import default_k
from hashdb.quality.ranking import precision
from hashdb.quality.selection import SCORES, greedy_order
from hashdb.quality.trial import Trial, with_given_queries, with_stored_queries
from hashdb.quality.truth import Queries

_SAMPLE_ROWS = 1 << 16
_SAMPLE_BITS = 1 << 25
_SELECT_QUERIES = 2000
_NEIGHBOURS = 50
_STEADY_K = 10
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class PruneReport:
    """The bits to keep, and their precision at `k` on queries that did not choose them.

    `kept_bits` are positions in the code of `bits_before` bits, in their new order, and `curve`
    is the precision with the first 1, 2, ... of them. `truth` is "labels", or "neighbours" under
    the whole code. `held_out` is False if every query had trained the model. `shortens` is False
    if no shorter code keeps enough, and then all bits stay in place.
    """

    kept_bits: list[int]
    bits_before: int
    n_bits: int
    curve: list[float]
    precision_before: float
    precision_after: float
    k: int
    truth: str
    held_out: bool
    shortens: bool
    applied: bool = False
    note: str = ""
    model_digest: str | None = None  # of the model whose bits were scored

    def __str__(self) -> str:
        measure = f"precision at {self.k:,} by {self.truth}"
        if not self.shortens:
            return f"Kept {self.n_bits} bits: {measure} is {self.precision_before:.3f}. {self.note}"
        return (
            f"{'Pruned' if self.applied else 'Would prune'} {self.bits_before} bits to "
            f"{self.n_bits}: {measure} goes from {self.precision_before:.3f} to "
            f"{self.precision_after:.3f}. {self.note}"
        ).rstrip()


def sample_size(code_bits: int) -> int:
    """The most rows worth scoring with."""
    return min(_SAMPLE_ROWS, _SAMPLE_BITS // code_bits)


def select_bits_greedily(
    codes: np.ndarray,
    labels: Labels | None,
    code_bits: int,
    n_bits: int,
    *,
    k: int | None = None,
    queries: np.ndarray | None = None,
    query_labels: Labels | None = None,
    trained: np.ndarray | None = None,
    population: int | None = None,
    score: str = "precision",
    n_queries: int = _SELECT_QUERIES,
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[int]:
    """The best `n_bits` of `code_bits`, best first, chosen with up to `n_queries` queries.

    The other arguments are those of `plan_prune`.
    """
    n_bits = whole_number("n_bits", n_bits, 1, code_bits)
    _check_score(score)
    threads = threads or core_count()
    trial = _make_trial(codes, labels, queries, query_labels, trained, n_queries, report=False)
    _, sample_k = _cutoffs(trial, k, len(codes), population)
    order = _order(trial, code_bits, sample_k, score, threads, progress, n_bits)
    return list(islice(order, n_bits))


def plan_prune(
    codes: np.ndarray,
    labels: Labels | None,
    code_bits: int,
    *,
    n_bits: int | None = None,
    keep: float | None = None,
    k: int | None = None,
    queries: np.ndarray | None = None,
    query_labels: Labels | None = None,
    trained: np.ndarray | None = None,
    population: int | None = None,
    score: str = "precision",
    threads: int | None = None,
    progress: Progress | None = None,
) -> PruneReport:
    """Choose `n_bits` bits, or the fewest bytes of them that keep the share `keep` of precision.

    `codes` are the stored rows, or a uniform sample of `population` of them. `queries` are packed
    codes, and `trained` marks those that trained the model. Left out, the queries are stored rows:
    then `trained` marks those, and others are preferred.
    """
    n_bits = _check_goal(n_bits, keep, code_bits)
    _check_score(score)
    threads = threads or core_count()
    trial = _make_trial(codes, labels, queries, query_labels, trained, _SELECT_QUERIES, report=True)
    k, sample_k = _cutoffs(trial, k, len(codes), population)
    judges = trial.queries(slice(trial.n_report), sample_k, threads)
    before = precision(trial.codes, judges, sample_k, threads)
    order = _order(trial, code_bits, sample_k, score, threads, progress, n_bits)
    if keep is None:
        kept = list(islice(order, n_bits))
        curve = precision_curve(trial.codes, judges, kept, sample_k, threads)
    else:
        kept, curve = _fewest_bytes(
            order, trial.codes, code_bits, judges, sample_k, keep * before, threads
        )
    shortens = len(kept) < code_bits
    notes = _notes(trial, unused_labels=queries is None and labels is not None)
    if k < (stride := (population or 0) // len(codes)):
        notes.append(f"A sample of the rows gives these figures, so they hold for k = {stride:,}.")
    if not shortens:
        notes.insert(0, f"No code a byte shorter keeps {keep} of that, so nothing changes.")
    return PruneReport(
        kept_bits=kept,
        bits_before=code_bits,
        n_bits=len(kept),
        curve=curve,
        precision_before=before,
        precision_after=curve[-1] if shortens else before,
        k=k,
        truth="neighbours" if trial.labels is None else "labels",
        held_out=not trial.trained[: trial.n_report].all(),
        shortens=shortens,
        note=" ".join(notes),
    )


def _check_goal(n_bits: Any, keep: Any, code_bits: int) -> int | None:
    if (n_bits is None) == (keep is None):
        raise ValueError("pass either n_bits, such as 16, or keep, such as keep=0.98")
    if n_bits is None:
        if isinstance(keep, bool) or not isinstance(keep, Real):
            raise TypeError(f"keep must be a share such as 0.98, got {brief(keep)}")
        if not 0 < float(keep) <= 1:
            raise ValueError(f"keep must be above 0 and at most 1, got {keep}")
        return None
    n_bits = whole_number("n_bits", n_bits, 1)
    longest = _longest_shorter(code_bits)
    if n_bits > longest:
        mend = f"pass n_bits of at most {longest}" if longest else "one byte is the least"
        raise ValueError(f"pruning {code_bits} bits to {n_bits} saves no byte per code; {mend}")
    return n_bits


def _longest_shorter(code_bits: int) -> int:
    return 8 * (code_bytes(code_bits) - 1)


def _check_score(score: Any) -> None:
    if score not in list(SCORES):
        raise ValueError(f"score must be one of {', '.join(SCORES)}, got {brief(score)}")


def _make_trial(
    codes: np.ndarray,
    labels: Labels | None,
    queries: np.ndarray | None,
    query_labels: Labels | None,
    trained: np.ndarray | None,
    n_select: int,
    report: bool,
) -> Trial:
    if len(codes) < 2:
        raise ValueError(f"choosing bits takes at least 2 rows, got {len(codes)}; add rows first")
    if trained is None:
        trained = np.zeros(len(codes if queries is None else queries), bool)
    if queries is not None:
        return with_given_queries(codes, labels, queries, query_labels, trained, n_select, report)
    if query_labels is not None:
        raise ValueError("labels belong to queries; pass both, or neither to use the stored labels")
    return with_stored_queries(codes, labels, trained, n_select, report)


def _cutoffs(trial: Trial, k: int | None, n_sample: int, population: int | None) -> tuple[int, int]:
    """k among all stored rows, and the k that reaches as far among the rows searched here."""
    population = population or n_sample
    share, most = len(trial.codes) / population, len(trial.codes) - trial.own
    # With every row among the top k all bits would score alike, so such a k counts as not given.
    if k is None or (k := whole_number("k", k, 1)) >= population - trial.own:
        if trial.labels is None:
            k = round(np.clip(len(trial.codes) // 20, 1, _NEIGHBOURS) / share)
        else:
            steady = min(_STEADY_K, default_k(trial.labels))
            k = max(default_k(trial.labels, population), round(steady / share))
    k = min(k, population - trial.own)
    return k, min(max(round(k * share), 1), most)


def _order(
    trial: Trial,
    code_bits: int,
    k: int,
    score: str,
    threads: int,
    progress: Progress | None,
    total: int | None,
) -> Iterator[int]:
    queries = trial.queries(slice(trial.n_report, None), k, threads)
    for done, bit in enumerate(greedy_order(trial.codes, code_bits, queries, k, score, threads), 1):
        if progress:
            progress("selecting bits", done, total)
        yield bit


def _fewest_bytes(
    order: Iterator[int],
    codes: np.ndarray,
    code_bits: int,
    judges: Queries,
    k: int,
    target: float,
    threads: int,
) -> tuple[list[int], list[float]]:
    """The first bits of `order` that reach `target` in the fewest bytes, and their curve.

    If no byte is saved, all bits stay in place. Bits that only fill the last byte cost nothing, so
    they stay as long as the target holds.
    """
    longest = _longest_shorter(code_bits) if target > 0 else 0
    curve = Curve(codes, judges, k, longest, threads)
    while len(curve.bits) < longest:
        curve.extend(list(islice(order, 8)))
        enough = np.flatnonzero(np.array(curve.values) >= target - _ROUNDING)
        if len(enough):
            return curve.bits[: enough[-1] + 1], curve.values[: enough[-1] + 1]
    del curve  # its planes may take 100 MB
    bits = list(range(code_bits))
    return bits, precision_curve(codes, judges, bits, k, threads)


def _notes(trial: Trial, unused_labels: bool) -> list[str]:
    trained = trial.trained[: trial.n_report]
    if trial.labels is None:
        return ["The stored labels are too few or too alike to score with."] * unused_labels
    if not trained.any():
        return []
    some = "All" if trained.all() else f"{np.count_nonzero(trained):,} of the"
    return [
        f"{some} {len(trained):,} queries trained the model, which flatters these figures; "
        "pass fresh queries with their labels for fair ones."
    ]

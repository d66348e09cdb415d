"""Choose which bits of a code to keep, and report what the shorter code will find."""

from collections.abc import Iterator
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief, whole_number
from hashdb.data.codes import code_bytes, select_bits
from hashdb.data.labels import Labels
from hashdb.errors import argument
from hashdb.kernels.threads import core_count
from hashdb.quality.curve import Curve, precision_curve
from hashdb.quality.health import collision_share, crowd_sizes, self_found_share
from hashdb.quality.precision import default_k
from hashdb.quality.ranking import precision
from hashdb.quality.report import NEIGHBOURS, PruneReport
from hashdb.quality.selection import SCORES, greedy_order
from hashdb.quality.trial import Trial, with_given_queries, with_stored_queries

_SAMPLE_ROWS = 1 << 16
_SAMPLE_BITS = 1 << 25
_SELECT_QUERIES = 2000
_UNLABELLED_K = 50
_STEADY_K = 10
_ROUNDING = 1e-9


class _Measure:
    """Precision at `k` in a trial: which bits serve it best, and what given bits reach."""

    def __init__(self, trial: Trial, k: int, threads: int) -> None:
        self.trial, self.k, self._threads = trial, k, threads
        self._judges = trial.queries(slice(trial.n_report), k, threads)

    def of_whole_code(self) -> float:
        return precision(self.trial.codes, self._judges, self.k, self._threads)

    def curve(self, most_bits: int) -> Curve:
        return Curve(self.trial.codes, self._judges, self.k, most_bits, self._threads)

    def of_prefixes(self, bits: list[int]) -> list[float]:
        return precision_curve(self.trial.codes, self._judges, bits, self.k, self._threads)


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
    keep_neighbours: float | None = None,
    k: int | None = None,
    queries: np.ndarray | None = None,
    query_labels: Labels | None = None,
    trained: np.ndarray | None = None,
    population: int | None = None,
    score: str = "precision",
    threads: int | None = None,
    progress: Progress | None = None,
) -> PruneReport:
    """Choose `n_bits` bits, or the fewest bytes that reach `keep` and `keep_neighbours`.

    `keep` is a share of the precision, and `keep_neighbours` of the whole code's top 10.
    `codes` are the stored rows, or a uniform sample of `population` of them. `queries` are packed
    codes, and `trained` marks those that trained the model. Left out, the queries are stored rows:
    then `trained` marks those, and others are preferred.
    """
    shares = {"keep": keep, "keep_neighbours": keep_neighbours}
    shares = {name: share for name, share in shares.items() if share is not None}
    n_bits = _check_goal(n_bits, shares, code_bits)
    _check_score(score)
    threads, population = threads or core_count(), population or len(codes)
    trial = _make_trial(codes, labels, queries, query_labels, trained, _SELECT_QUERIES, report=True)
    k, sample_k = _cutoffs(trial, k, len(codes), population)
    unlabelled = _make_trial(codes, None, queries, None, trained, _SELECT_QUERIES, report=True)
    relevance = _Measure(trial, sample_k, threads)
    nearness = _Measure(unlabelled, min(NEIGHBOURS, len(codes) - unlabelled.own), threads)
    before = relevance.of_whole_code()

    def order(measure: _Measure) -> Iterator[int]:
        return _order(measure.trial, code_bits, measure.k, score, threads, progress, n_bits)

    if n_bits is not None:
        kept = list(islice(order(relevance), n_bits))
    else:
        targets = {} if keep is None else {relevance: keep * before}
        targets |= {} if keep_neighbours is None else {nearness: keep_neighbours}
        kept = list(range(code_bits))
        for measure in reversed(targets):  # of two goals, either one's order may meet both sooner
            kept = _fewest_bytes(order(measure), targets, _longest_shorter(len(kept))) or kept
    shortens, curve = len(kept) < code_bits, relevance.of_prefixes(kept)
    notes = _notes(trial, unused_labels=queries is None and labels is not None)
    if population > len(codes):
        notes.append(f"Neighbours and collisions are those among {len(codes):,} sampled rows.")
    if k < (stride := population // len(codes)):
        notes.append(f"The precision comes from that sample, so it holds for k = {stride:,}.")
    if not shortens:
        goal = " and ".join(argument(name, share) for name, share in shares.items())
        notes.insert(0, f"No code a byte shorter meets {goal}, so nothing changes.")
    crowds = crowd_sizes(codes), crowd_sizes(select_bits(codes, kept))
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
        neighbours_kept=nearness.of_prefixes(kept)[-1] if shortens else 1.0,
        collisions_before=collision_share(crowds[0]),
        collisions_after=collision_share(crowds[1]),
        self_found_before=self_found_share(crowds[0], NEIGHBOURS, population),
        self_found_after=self_found_share(crowds[1], NEIGHBOURS, population),
    )


def _check_goal(n_bits: Any, shares: dict[str, Any], code_bits: int) -> int | None:
    if (n_bits is None) == (not shares):
        raise ValueError(
            f"pass either {argument('n_bits', 16)} for a length, or what the shorter code must "
            f"keep: {argument('keep_neighbours', 0.7)}, {argument('keep', 0.98)} or both"
        )
    for name, share in shares.items():
        if isinstance(share, bool) or not isinstance(share, Real):
            raise TypeError(f"{argument(name)} must be a share such as 0.9, got {brief(share)}")
        if not 0 < float(share) <= 1:
            raise ValueError(f"{argument(name)} must be above 0 and at most 1, got {share}")
    if shares:
        return None
    n_bits = whole_number("n_bits", n_bits, 1)
    longest = _longest_shorter(code_bits)
    if n_bits > longest:
        mend = f"pass {argument('n_bits', longest)} or fewer" if longest else "a byte is the least"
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
            k = round(np.clip(len(trial.codes) // 20, 1, _UNLABELLED_K) / share)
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


def _fewest_bytes(order: Iterator[int], targets: dict[_Measure, float], longest: int) -> list[int]:
    """The first bits of `order` that reach every target in the fewest bytes.

    The list is empty if that takes more than `longest` bits. Bits that only fill the last byte cost
    nothing, so they stay as long as the targets hold.
    """
    if min(targets.values()) <= 0:  # any bits would keep a share of nothing
        return []
    curves = [(measure.curve(longest), target) for measure, target in targets.items()]
    bits: list[int] = []
    while len(bits) < longest:
        bits += islice(order, 8)
        enough = np.ones(len(bits), bool)
        for curve, target in curves:
            curve.extend(bits[-8:])
            enough &= np.array(curve.values) >= target - _ROUNDING
        if enough.any():
            return bits[: np.flatnonzero(enough)[-1] + 1]
    return []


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

"""What a prune is scored on: the rows searched, the queries and the cut-off."""

from dataclasses import dataclass

import numpy as np

from hashdb.data.labels import Labels
from hashdb.quality.truth import Queries, by_labels, by_neighbours

_FEW_LABELS = 100
_REPORT_QUERIES = 1000
_FEW_REPORT_QUERIES = 300


@dataclass(frozen=True, slots=True)
class Trial:
    """Search `codes` with `query_codes`; with no `labels`, for their neighbours by whole code.

    The queries are in random order. `trained` is True for those that trained the model, and `own`
    is 1 if they are rows of `codes`. The first `n_report` are kept from the selection.
    """

    codes: np.ndarray
    labels: Labels | None
    query_codes: np.ndarray
    query_labels: Labels | None
    trained: np.ndarray
    own: int
    n_report: int

    def queries(self, part: slice, k: int, threads: int) -> Queries:
        codes = self.query_codes[part]
        if self.labels is None or self.query_labels is None:
            return by_neighbours(self.codes, codes, k, self.own, threads)
        labels = self.query_labels.take(np.arange(len(self.query_codes))[part])
        queries = by_labels(self.labels, codes, labels, self.own)
        if not queries.masks.any():
            raise ValueError("no stored row shares a label with the queries; check their labels")
        return queries


def with_stored_queries(
    codes: np.ndarray, labels: Labels | None, trained: np.ndarray, n_select: int, report: bool
) -> Trial:
    """Draw queries from the rows, by label where the labels can tell good bits from bad."""
    usable = _rows_with_a_match(labels) if labels is not None else np.empty(0, np.int64)
    if labels is None or len(usable) < max(2, min(_FEW_LABELS, len(codes) // 2)):
        rows = _shuffled(np.arange(len(codes)))
        n_report = _report_size(len(rows)) if report else 0
        rows = rows[: n_report + n_select]
        return Trial(codes, None, codes[rows], None, trained[rows], 1, n_report)
    n_fresh = int(np.count_nonzero(~trained[usable]))
    n_report = _report_size(len(usable)) if report else 0
    if n_fresh:
        n_report = min(n_report, max(n_fresh, _FEW_REPORT_QUERIES))
    rows = _fresh_first(_shuffled(usable), labels, trained)[: n_report + n_select]
    return Trial(
        *_labelled(codes, labels), codes[rows], labels.take(rows), trained[rows], 1, n_report
    )


def with_given_queries(
    codes: np.ndarray,
    labels: Labels | None,
    query_codes: np.ndarray,
    query_labels: Labels | None,
    trained: np.ndarray,
    n_select: int,
    report: bool,
) -> Trial:
    rows = np.arange(len(query_codes))
    if query_labels is None:
        labels = None
    elif labels is None or not len(labels.indices):
        raise ValueError(
            "no stored row has a label; store labels, or leave out the queries' labels"
        )
    else:
        rows = np.flatnonzero(query_labels.counts)
        codes, labels = _labelled(codes, labels)
    if len(rows) < 1 + report:
        raise ValueError(
            f"got {len(rows)} usable queries; pass at least 2, labelled if you pass labels, "
            "or leave them out to score with stored rows"
        )
    n_report = _report_size(len(rows)) if report else 0
    rows = _shuffled(rows)[: n_report + n_select]
    chosen_labels = None if query_labels is None else query_labels.take(rows)
    return Trial(codes, labels, query_codes[rows], chosen_labels, trained[rows], 0, n_report)


def _shuffled(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)


def _report_size(n_queries: int) -> int:
    return min(_REPORT_QUERIES, max(1, n_queries // 3))


def _labelled(codes: np.ndarray, labels: Labels) -> tuple[np.ndarray, Labels]:
    """Rows without a label may well be right answers, so they are not searched as wrong ones."""
    rows = np.flatnonzero(labels.counts)
    return codes[rows], labels.take(rows)


def _rows_with_a_match(labels: Labels) -> np.ndarray:
    """The rows that share a label with some other labelled rows, but not with all of them."""
    sizes = np.bincount(labels.indices)[labels.indices]
    n_labelled = np.count_nonzero(labels.counts)
    if (sizes == n_labelled).any():
        return np.empty(0, np.int64)
    return np.unique(np.repeat(np.arange(len(labels)), labels.counts)[sizes > 1])


def _fresh_first(rows: np.ndarray, labels: Labels, trained: np.ndarray) -> np.ndarray:
    """Bring forward the rows that did not train the model, but only within their class.

    The classes keep their places, because rows added after training may all be of one new class.
    """
    classes = labels.indices[labels.indptr[rows]]
    reordered = np.empty_like(rows)
    reordered[np.argsort(classes, kind="stable")] = rows[np.lexsort((trained[rows], classes))]
    return reordered

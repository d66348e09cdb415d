"""`evaluate`: how well searches of an index find what they should."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import Progress, whole_number
from hashdb.data.filters import HAS_LABEL, has_any_label
from hashdb.data.labels import Labels
from hashdb.data.metrics import HAMMING
from hashdb.data.row_fields import parse_row_labels
from hashdb.data.vectors import Vectors, parse_vectors
from hashdb.errors import argument
from hashdb.operations.get import sample_rows
from hashdb.operations.search import (
    Request,
    plan_order,
    query_codes,
    search,
    selection,
    vector_metric,
)
from hashdb.quality import precision
from hashdb.quality.histograms import Base
from hashdb.quality.precision import Evaluation
from hashdb.quality.truth import require_kind
from hashdb.store.codes import code_blocks
from hashdb.store.columns import read_labels
from hashdb.store.database import Pin
from hashdb.store.flags import live_bitmap
from hashdb.store.header import Header
from hashdb.store.matching import matching_rows
from hashdb.store.snapshot import View

_SAMPLE_ROWS = 100_000
_NEIGHBOURS = 10
_STEP = 256

type Search = Callable[..., Any]
"""The `search` method of an index."""


class Subject(NamedTuple):
    """What `score` needs of an index, be it local or sharded.

    `count(where)` counts rows. `encode(Q, codes)` is as `encode_queries`. `sample_labels(n)` gives
    those of up to n random rows. `score_codes(codes, labels, k)` scores the Hamming ranking.
    """

    header: Header
    search: Search
    count: Callable[[Any], int]
    encode: Callable[[Any, Any], tuple[np.ndarray, bool]]
    sample_labels: Callable[[int], Labels | None]
    score_codes: Callable[[np.ndarray, Labels, int], Evaluation]


def evaluate(
    pin: Pin, request: Request, labels: Any, threads: int, progress: Progress | None
) -> Evaluation:
    """`score` on one commit of a local index."""

    def search_pinned(*arguments: Any, **options: Any) -> Any:
        return pin.read(search, Request(*arguments, **options), threads)

    def score_codes(view: View, codes: np.ndarray, labels: Labels, k: int) -> Evaluation:
        return precision.evaluate(*ranked_rows(view), codes, labels, k, threads, progress)

    subject = Subject(
        pin.read(lambda view: view.header),
        search_pinned,
        count=lambda where: pin.read(selection, where, None)[1],
        encode=lambda Q, codes: pin.read(query_codes, Q, codes, threads),
        sample_labels=lambda n: pin.read(lambda view: read_labels(view, sample_rows(view, n))),
        score_codes=partial(pin.read, score_codes),
    )
    return score(subject, request, labels, progress)


def score(subject: Subject, request: Request, labels: Any, progress: Progress | None) -> Evaluation:
    """Score the search that `request` describes. Its k is None for the default."""
    header = subject.header
    if labels is None:
        return neighbour_recall(subject.search, header, request, progress)
    by_codes = plan_order(header, request).metric == HAMMING
    queries: Any
    if by_codes:
        queries, single = subject.encode(request.Q, request.codes)
    else:
        queries, single = _parse_queries(header, request)
    labels = parse_row_labels(labels, len(queries), single, None)
    k = _cut_off(subject, labels, request.k)
    if by_codes:
        return subject.score_codes(queries, labels, k)
    return label_precision(subject.search, subject.count, queries, labels, k, request, progress)


def neighbour_recall(
    search: Search, header: Header, request: Request, progress: Progress | None
) -> Evaluation:
    """Recall against exact search of the kept vectors. A hit that ties with the k-th is right."""
    if not header.keep_vectors:
        raise ValueError(
            f"pass the queries' labels as {argument('labels')}, which say what counts as relevant; "
            "the index keeps no vectors to find their true neighbours in"
        )
    k = _NEIGHBOURS if request.k is None else whole_number("k", request.k, 1)
    queries = _parse_queries(header, request)[0]
    metric, found = plan_order(header, request).metric, []
    truth_metric = vector_metric(header, metric)
    sign = 1 if truth_metric == "l2" else -1
    for start in range(0, len(queries), _STEP):
        Q = queries.read(start, start + _STEP)
        codes = None if request.codes is None else np.atleast_2d(request.codes)[start:][:_STEP]
        truth = search(Q, k, metric=truth_metric, recall=1)
        if not truth.ids.size:
            raise ValueError("the index has no rows to evaluate against")
        hits = search(Q, k, codes=codes, metric=metric, recall=request.recall)
        scores = hits.scores
        if metric == HAMMING:  # reranking the same hits scores them, but in another order
            scored = search(Q, k, codes=codes, metric=truth_metric, rerank=k)
            ranks = hits.ids.argsort(axis=1).argsort(axis=1)
            places = np.take_along_axis(scored.ids.argsort(axis=1), ranks, axis=1)
            scores = np.take_along_axis(scored.scores, places, axis=1)
        found.append(sign * scores <= sign * truth.scores[:, -1:])
        if progress:
            progress("evaluating", start + len(Q), len(queries))
    relevant = np.concatenate(found)
    return _summary(relevant, np.full(len(relevant), relevant.shape[1]))


def label_precision(
    search: Search,
    count: Callable[[Any], int],
    queries: Vectors,
    labels: Labels,
    k: int,
    request: Request,
    progress: Progress | None,
) -> Evaluation:
    """How many hits of a search by vectors share a label with their query."""
    wanted = [_as_set(value) for value in labels.to_array()]
    labelled, relevant = np.flatnonzero(labels.counts), []
    if not len(labelled):
        raise ValueError("no query has a label")
    totals = {one: count(has_any_label(one)) for one in set(wanted) if one}
    for start in range(0, len(labelled), _STEP):
        some = labelled[start : start + _STEP]
        options = {"metric": request.metric, "recall": request.recall, "include": "labels"}
        for query, found in zip(some, search(queries.take(some), k, **options).labels, strict=True):
            relevant.append([not wanted[query].isdisjoint(_as_set(value)) for value in found])
        if progress:
            progress("evaluating", start + len(some), len(labelled))
    return _summary(np.array(relevant), np.array([totals[wanted[query]] for query in labelled]))


def _as_set(labels: Any) -> frozenset[Any]:
    return frozenset(labels if isinstance(labels, list) else [] if labels is None else [labels])


def _summary(relevant: np.ndarray, totals: np.ndarray) -> Evaluation:
    """`relevant` marks each query's right hits, and `totals` counts all its right rows."""
    n_queries, k = relevant.shape
    so_far = relevant.cumsum(axis=1)
    precisions = (relevant * so_far / np.arange(1, k + 1)).sum(axis=1)
    return Evaluation(
        precision=float(relevant.mean()),
        recall=float(np.mean(so_far[:, -1] / np.maximum(totals, 1))),
        map=float(np.mean(precisions / np.clip(totals, 1, k))),
        k=k,
        n_queries=n_queries,
    )


def _parse_queries(header: Header, request: Request) -> tuple[Vectors, bool]:
    if request.Q is None:
        raise ValueError("pass the query vectors to evaluate with")
    queries, single = parse_vectors(request.Q, header.n_features or None)
    if not len(queries):
        raise ValueError("there are no queries to evaluate with")
    return queries, single


def _cut_off(subject: Subject, labels: Labels, k: Any) -> int:
    """k or its default, once the stored labels have proved comparable with the queries'."""
    kind = subject.header.label_kind
    if kind is None or not subject.count(HAS_LABEL):
        raise ValueError(
            "the index has no labelled rows to evaluate against; add some with "
            + argument("labels")
        )
    require_kind(labels, kind)
    if k is not None:
        return whole_number("k", k, 1)
    sample = subject.sample_labels(_SAMPLE_ROWS)
    assert sample is not None
    return precision.default_k(sample, subject.header.n_live)


def ranked_rows(view: View) -> tuple[Base, Callable[[Any], np.ndarray]]:
    """The codes to rank, and a function that gives a bitmap of the rows with a label."""
    header = view.header

    def rows_with(label: Any) -> np.ndarray:
        return matching_rows(view, has_any_label([label]))

    base = Base(header.n_bits, code_blocks(view, slice(None)), view.once(live_bitmap))
    return base, rows_with

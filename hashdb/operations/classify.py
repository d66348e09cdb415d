"""`classify`: label queries by a vote of their stored neighbours.

The confidence is calibrated on probes: a sample of the stored rows, each asked for as a query with
itself left out. `answer` and `fit_calibration` need only a search function, so that they serve one
index and many shards alike.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import whole_number
from hashdb.data.filters import LABEL_FIELD
from hashdb.data.metrics import HAMMING
from hashdb.data.results import SearchResult
from hashdb.data.vectors import parse_vectors
from hashdb.errors import argument, call
from hashdb.model.encoder import Encoder
from hashdb.operations.get import count_rows, sample_rows, selected_rows
from hashdb.operations.stored_model import read_model
from hashdb.quality.voting import Calibration, Classification, Neighbours, calibrate, vote
from hashdb.store.codes import read_codes
from hashdb.store.columns import read_labels
from hashdb.store.database import Database
from hashdb.store.flags import bitmap_rows, read_flags
from hashdb.store.header import TRAINED, Header
from hashdb.store.ids import read_ids
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors

PROBES = 1000
LABELLED = {LABEL_FIELD: {"$exists": True}}
_WITNESSES = 32
_CHANGE = 0.1  # the share of the rows that may change before the calibration is fitted again
_LISTED_ROWS = 1 << 20

type Search = Callable[..., SearchResult]
"""The `search` method of an index."""


class Probes(NamedTuple):
    """A uniform sample of the labelled rows. `queries` are their codes or else their vectors."""

    ids: np.ndarray
    queries: np.ndarray
    labels: np.ndarray
    trained: np.ndarray


def classify(
    database: Database, search: Search, Q: Any, codes: Any, k: Any, where: Any
) -> Classification:
    """Classify with one index, whose calibrations are kept until its rows have changed."""
    k = whole_number("k", k, 1)
    header, kept = database.read(lambda view: (view.header, view.once(_kept_calibrations)))
    metric = search_metric(header, codes)

    def calibration() -> Calibration:
        if (metric, k) not in kept.fitted:
            model, probes = database.read(_model_and_probes, metric)
            kept.lifetime = len(probes.ids) // 10
            kept.fitted[metric, k] = fit_calibration(search, metric, k, model, probes)
        return kept.fitted[metric, k]

    return answer(search, metric, Q, codes, k, where, calibration)


def search_metric(header: Header, codes: Any) -> str:
    """What will order the neighbours. Refuses an index that has no labels to vote with."""
    if header.label_kind is None:
        raise ValueError(
            f"the index has no labels to classify with; add rows with {argument('labels')}, "
            f"or label the stored ones with {call('update')}"
        )
    return header.metric if codes is None else HAMMING


def answer(
    search: Search,
    metric: str,
    Q: Any,
    codes: Any,
    k: int,
    where: Any,
    calibration: Callable[[], Calibration],
) -> Classification:
    """Find the voters and count their votes. `calibration` is called only if there are any."""
    hits = _labelled_hits(search, Q, codes, k, where)
    neighbours = _neighbours(hits, metric, Q)
    result = vote(neighbours, calibration() if hits.ids.size else Calibration())
    if hits.ids.ndim == 1:
        return Classification(result.labels.tolist()[0], float(result.confidence[0]))
    return result


def fit_calibration(
    search: Search, metric: str, k: int, model: Encoder | None, probes: Probes
) -> Calibration:
    """Ask for each probe's k nearest other rows, and fit the vote to the outcome."""
    if len(probes.ids) < PROBES:
        probes = _with_a_match(probes)
    if not len(probes.ids):
        return Calibration()
    Q, codes = (None, probes.queries) if metric == HAMMING else (probes.queries, None)
    hits = _labelled_hits(search, Q, codes, k + 1 if metric == HAMMING else 2 * k + 1, None)
    distances, labels = _neighbours(hits, metric, Q)
    is_own = hits.ids == probes.ids[:, None]
    if metric != HAMMING:  # a stored copy of the probe would give its label away too
        own_distances = np.where(is_own, distances, -np.inf).max(axis=1, keepdims=True)
        is_own |= np.isclose(distances, own_distances, rtol=1e-6, atol=0)
    others = np.sort(is_own.argsort(axis=1, kind="stable")[:, : min(k, is_own.shape[1] - 1)])
    voters = (np.take_along_axis(array, others, axis=1) for array in (distances, labels))
    return calibrate(Neighbours(*voters), probes.labels)


def _with_a_match(probes: Probes) -> Probes:
    """Of all labelled rows, those whose label another has: left out, the rest can only be wrong."""
    labels = probes.labels.tolist()
    if labels and not isinstance(labels[0], list):
        _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return Probes(*(array[sizes[classes] > 1] for array in probes))
    return probes


def _labelled_hits(search: Search, Q: Any, codes: Any, k: int, where: Any) -> SearchResult:
    """The k nearest rows with a label. A filter on labels reads all of them, so it comes second."""
    find = partial(search, Q, k, codes=codes, include="labels")
    hits = find(where=where)
    assert hits.labels is not None
    if hits.labels.dtype == object and any(own in (None, []) for own in hits.labels.flat):
        return find(where={"$and": [where, LABELLED]} if where else LABELLED)
    return hits


def _neighbours(hits: SearchResult, metric: str, Q: Any) -> Neighbours:
    assert hits.labels is not None
    distances = np.atleast_2d(hits.distances)
    if metric == "ip" and distances.size:  # a query's length says nothing about its class
        chunks = (chunk.astype(np.float64) for _, chunk in parse_vectors(Q)[0].chunks())
        lengths = np.concatenate([np.linalg.norm(chunk, axis=1) for chunk in chunks])
        distances = distances / np.where(lengths > 0, lengths, 1)[:, None]
    return Neighbours(distances, np.atleast_2d(hits.labels))


def _model_and_probes(view: View, metric: str) -> tuple[Encoder | None, Probes]:
    labelled, rng = selected_rows(view, LABELLED), np.random.default_rng(0)
    # In a large index, only some of the bitmap's words are listed.
    labelled = labelled * (rng.random(len(labelled)) * count_rows(labelled) < _LISTED_ROWS)
    rows = np.sort(rng.permutation(bitmap_rows(labelled))[:PROBES])
    queries = (read_codes if metric == HAMMING else read_vectors)(view, rows)
    trained = read_flags(view, TRAINED, rows)
    return view.once(read_model), Probes(
        read_ids(view, rows), queries, _labels(view, rows), trained
    )


def _labels(view: View, rows: np.ndarray) -> np.ndarray:
    labels = read_labels(view, rows)
    return np.full(len(rows), None) if labels is None else labels.to_array()


@dataclass(slots=True)
class _Kept:
    """Calibrations by metric and k, and what the index was like when the first was fitted.

    `witnesses` are a few rows, whose `labels` show whether many have been relabelled. `lifetime` is
    a number of commits, which is small while there are few probes and a new fit is cheap.
    """

    header: Header
    model: Encoder | None
    txn_id: int
    witnesses: np.ndarray
    labels: np.ndarray
    lifetime: int = 0
    fitted: dict[tuple[str, int], Calibration] = field(default_factory=dict)

    def still_holds(self, view: View) -> bool:
        old, new = self.header, view.header
        added, deleted = new.n_rows - old.n_rows, abs(new.n_deleted - old.n_deleted)
        return (
            0 <= view.snapshot.txn_id - self.txn_id <= self.lifetime
            and view.once(read_model) is self.model
            and new.n_bits == old.n_bits
            and 0 <= added <= _CHANGE * old.n_live - deleted
            and np.mean(_labels(view, self.witnesses) != self.labels) <= _CHANGE
        )


def _kept_calibrations(view: View) -> _Kept:
    """Those of an earlier commit, if little has changed since. Call it through `view.once`."""
    kept = view.snapshot.lasting.get("calibrations")
    if kept is None or not kept.fitted or not kept.still_holds(view):
        rows = sample_rows(view, _WITNESSES)
        model, labels = view.once(read_model), _labels(view, rows)
        kept = _Kept(view.header, model, view.snapshot.txn_id, rows, labels)
        view.snapshot.lasting["calibrations"] = kept
    return kept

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
from hashdb.quality.voting import (
    Calibration,
    Classification,
    Neighbours,
    calibrate,
    usualness,
    vote,
)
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
WITNESSES = 32
CHANGE = 0.1  # the share of the rows that may change before the calibration is fitted again
_FILTERED_PROBES = 300  # each filter is calibrated on its own, so that must be quicker
_KEPT_CALIBRATIONS = 256
_FEW_PROBES = 100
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
        key = metric, k, repr(where or None)
        if (fitted := kept.fitted.get(key)) is None:
            probes = database.read(_read_probes, metric, where)
            fitted = fit_calibration(search, metric, k, kept.model, probes, where)
            if len(kept.fitted) >= _KEPT_CALIBRATIONS:
                kept.fitted.clear()
            kept.fitted[key], kept.lifetime = fitted, max(kept.lifetime, len(probes.ids) // 10)
        return fitted

    return answer(search, metric, Q, codes, k, where, calibration, kept.model)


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
    model: Encoder | None = None,
) -> Classification:
    """Find the voters and count their votes. `calibration` is called only if there are any."""
    hits = _labelled_hits(search, Q, codes, k, where)
    neighbours = _neighbours(hits, metric, Q)
    if not hits.ids.size:
        result = vote(neighbours, Calibration())
    elif metric == HAMMING and Q is not None and model is not None and len(model.novelties):
        # The model's classifier sees more of a new class than its codes can show.
        found = [model.features.novelty(chunk) for _, chunk in parse_vectors(Q)[0].chunks()]
        result = vote(neighbours, calibration(), usualness(np.concatenate(found), model.novelties))
    else:
        result = vote(neighbours, calibration())
    if hits.ids.ndim == 1:
        return Classification(result.labels.tolist()[0], float(result.confidence[0]))
    return result


def fit_calibration(
    search: Search, metric: str, k: int, model: Encoder | None, probes: Probes, where: Any = None
) -> Calibration:
    """Ask for each probe's k nearest other rows, and fit the vote to the outcome."""
    find = partial(_labelled_hits, search, where=where)
    if len(probes.ids) < probe_count(where):
        probes = _with_a_match(probes)
    if metric == HAMMING and model is not None and model.supervised and probes.trained.any():
        probes = _without_hindsight(find, model, probes)
    if not len(probes.ids):
        return Calibration()
    Q, codes = (None, probes.queries) if metric == HAMMING else (probes.queries, None)
    hits = find(Q, codes, k + 1 if metric == HAMMING else 2 * k + 1)
    distances, labels = _neighbours(hits, metric, Q)
    is_own = hits.ids == probes.ids[:, None]
    if metric != HAMMING:  # a stored copy of the probe would give its label away too
        own_distances = np.where(is_own, distances, -np.inf).max(axis=1, keepdims=True)
        is_own |= np.isclose(distances, own_distances, rtol=1e-6, atol=0)
    others = np.sort(is_own.argsort(axis=1, kind="stable")[:, : min(k, is_own.shape[1] - 1)])
    voters = (np.take_along_axis(array, others, axis=1) for array in (distances, labels))
    return calibrate(Neighbours(*voters), probes.labels)


def _without_hindsight(find: Search, model: Encoder, probes: Probes) -> Probes:
    """Replace the probes that trained the model, whose codes already hold their labels.

    The model remembers the codes that some rows had before it trained on them. Each stands in for
    the stored row that has its final code. A model that remembers none leaves only the other rows.
    """
    fresh = Probes(*(array[~probes.trained] for array in probes))
    if model.rehearsal is None:
        return fresh if len(fresh.ids) >= _FEW_PROBES else probes
    early, final = model.rehearsal[:, 0], model.rehearsal[:, 1]
    hits = find(None, final, 1)
    assert hits.labels is not None
    found = np.flatnonzero(hits.distances == 0)[: np.count_nonzero(probes.trained)]
    rehearsed = hits.ids.ravel()[found], early[found], hits.labels.ravel()[found], found < 0
    return Probes(*map(np.concatenate, zip(fresh, rehearsed, strict=True)))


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
        return find(where=_and_labelled(where))
    return hits


def _and_labelled(where: Any) -> Any:
    return {"$and": [where, LABELLED]} if where else LABELLED


def _neighbours(hits: SearchResult, metric: str, Q: Any) -> Neighbours:
    assert hits.labels is not None
    distances = np.atleast_2d(hits.distances)
    if metric == "ip" and distances.size:  # a query's length says nothing about its class
        chunks = (chunk.astype(np.float64) for _, chunk in parse_vectors(Q)[0].chunks())
        lengths = np.concatenate([np.linalg.norm(chunk, axis=1) for chunk in chunks])
        distances = distances / np.where(lengths > 0, lengths, 1)[:, None]
    return Neighbours(distances, np.atleast_2d(hits.labels))


def probe_count(where: Any) -> int:
    return _FILTERED_PROBES if where else PROBES


def probe_rows(view: View, where: Any = None) -> np.ndarray:
    """Some of the labelled rows that match, ascending, drawn uniformly with a fixed seed."""
    labelled, rng = selected_rows(view, _and_labelled(where)), np.random.default_rng(0)
    # In a large index, only some of the bitmap's words are listed.
    labelled = labelled * (rng.random(len(labelled)) * count_rows(labelled) < _LISTED_ROWS)
    return np.sort(rng.permutation(bitmap_rows(labelled))[: probe_count(where)])


def _read_probes(view: View, metric: str, where: Any) -> Probes:
    rows = probe_rows(view, where)
    queries = (read_codes if metric == HAMMING else read_vectors)(view, rows)
    trained = read_flags(view, TRAINED, rows)
    return Probes(read_ids(view, rows), queries, _labels(view, rows), trained)


def _labels(view: View, rows: np.ndarray) -> np.ndarray:
    labels = read_labels(view, rows)
    return np.full(len(rows), None) if labels is None else labels.to_array()


@dataclass(slots=True)
class _Kept:
    """Calibrations by metric, k and filter, and what the index was like when the first was fitted.

    `witnesses` are a few rows, whose `labels` show whether many have been relabelled. `lifetime` is
    a number of commits, which is small while there are few probes and a new fit is cheap.
    """

    header: Header
    model: Encoder | None
    txn_id: int
    witnesses: np.ndarray
    labels: np.ndarray
    lifetime: int = 0
    fitted: dict[tuple[str, int, str], Calibration] = field(default_factory=dict)

    def still_holds(self, view: View) -> bool:
        old, new = self.header, view.header
        added, deleted = new.n_rows - old.n_rows, abs(new.n_deleted - old.n_deleted)
        return (
            0 <= view.snapshot.txn_id - self.txn_id <= self.lifetime
            and view.once(read_model) is self.model
            and new.n_bits == old.n_bits
            and 0 <= added <= CHANGE * old.n_live - deleted
            and np.mean(_labels(view, self.witnesses) != self.labels) <= CHANGE
        )


def _kept_calibrations(view: View) -> _Kept:
    """Those of an earlier commit, if little has changed since. Call it through `view.once`."""
    kept = view.snapshot.lasting.get("calibrations")
    if kept is None or not kept.fitted or not kept.still_holds(view):
        rows = sample_rows(view, WITNESSES)
        model, labels = view.once(read_model), _labels(view, rows)
        kept = _Kept(view.header, model, view.snapshot.txn_id, rows, labels)
        view.snapshot.lasting["calibrations"] = kept
    return kept

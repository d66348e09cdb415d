"""`evaluate` and `classify`: the local operations, over the merged searches of the shards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hashdb.cluster import reading
from hashdb.cluster.folders import worker_threads
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, at_length, read_shard
from hashdb.data.arguments import Progress, whole_number
from hashdb.data.labels import Labels
from hashdb.data.metrics import HAMMING
from hashdb.errors import UnknownIdError
from hashdb.index import HashIndex
from hashdb.kernels.threads import core_count
from hashdb.operations import classify as local
from hashdb.operations.evaluate import Subject, ranked_rows, score
from hashdb.operations.search import Request, encode_queries
from hashdb.quality.precision import Evaluation, count_by_distance, labelled_queries
from hashdb.quality.ranking import figures_from_counts
from hashdb.quality.voting import Calibration, Classification
from hashdb.store.ids import read_ids
from hashdb.store.snapshot import View

_QUERIES_AT_ONCE = 2048
_KEPT_CALIBRATIONS = 32  # each holds the vectors of its probes


def evaluate(
    shards: Shards,
    state: State,
    search: Callable[..., Any],
    count: Callable[[Any], int],
    request: Request,
    labels: Any,
    progress: Progress | None,
) -> Evaluation:
    """`search` and `count` are those of the sharded index."""
    subject = Subject(
        state.header,
        search,
        count,
        encode=partial(encode_queries, state.header, state.model, threads=core_count()),
        sample_labels=lambda n: reading.sample_codes(shards, state, n).label_sets,
        score_codes=partial(_score_codes, shards, state, progress),
    )
    return score(subject, request, labels, progress)


def _score_codes(
    shards: Shards,
    state: State,
    progress: Progress | None,
    codes: np.ndarray,
    labels: Labels,
    k: int,
) -> Evaluation:
    """The shards' counts of rows at each distance add up to those of one index, ties included."""
    codes, labels = labelled_queries(codes, labels)
    k, figures = min(k, state.header.n_live), []
    for start in range(0, len(codes), _QUERIES_AT_ONCE):
        some = np.arange(start, min(start + _QUERIES_AT_ONCE, len(codes)))
        count = partial(
            at_length, state.header.n_bits, partial(_count, codes[some], labels.take(some))
        )
        filled = {number: () for number, own in enumerate(state.headers) if own.n_live}
        rows, hits = np.sum(shards.on_each(count, filled), axis=0)
        figures.append(figures_from_counts(rows, hits, k))
        if progress:
            progress("evaluating", start + len(some), len(codes))
    precision, recall, mean_average = np.hstack(figures).mean(axis=1).tolist()
    return Evaluation(precision, recall, mean_average, k, len(codes))


def _count(codes: np.ndarray, labels: Labels, index: HashIndex) -> np.ndarray:
    threads = worker_threads()
    return read_shard(
        index, lambda view: count_by_distance(*ranked_rows(view), codes, labels, threads)
    )


@dataclass
class Classifier:
    """Classifies by a sharded index, and keeps its calibrations until the rows have changed."""

    _kept: dict[tuple[str, int, str], _Fitted] = field(default_factory=dict)

    def classify(
        self,
        shards: Shards,
        state: State,
        search: Callable[..., Any],
        Q: Any,
        codes: Any,
        k: Any,
        where: Any,
    ) -> Classification:
        """`search` is that of the sharded index, and `where` a parsed filter or None."""
        k, metric = whole_number("k", k, 1), local.search_metric(state.header, codes)

        def calibration() -> Calibration:
            fitted = self._kept.get(key := (metric, k, repr(where)))
            if fitted is None or not fitted.still_holds(shards, state):
                probes = _probes(shards, state, metric, where)
                found = local.fit_calibration(search, metric, k, state.model, probes, where)
                if len(self._kept) >= _KEPT_CALIBRATIONS:
                    self._kept.clear()
                fitted = self._kept[key] = _Fitted(found, state, probes)
            return fitted.calibration

        return local.answer(search, metric, Q, codes, k, where, calibration, state.model)


@dataclass(frozen=True)
class _Fitted:
    calibration: Calibration
    state: State
    probes: local.Probes

    def still_holds(self, shards: Shards, state: State) -> bool:
        """Whether few rows have come or gone, and few of the first probes have another label."""
        old, new = self.state.header, state.header
        if old.commit == new.commit:
            return True
        changed = abs(new.n_rows - old.n_rows) + abs(new.n_deleted - old.n_deleted)
        if (
            new.n_bits != old.n_bits
            or changed > local.CHANGE * old.n_live
            or new.commit - old.commit > local.CHANGE * len(self.probes.ids)
        ):
            return False
        try:
            rows = reading.get(shards, state, self.probes.ids[: local.WITNESSES])
        except UnknownIdError:
            return False
        return bool(np.mean(rows.labels != self.probes.labels[: len(rows)]) <= local.CHANGE)


def _probes(shards: Shards, state: State, metric: str, where: Any) -> local.Probes:
    """Ids spread evenly over the shards, so equal samples of each are a uniform one of all."""
    ids = np.concatenate([own for own in shards.on_all(read_shard, _probe_ids, where) if len(own)])
    drawn = np.random.default_rng(0).permutation(ids)[: local.probe_count(where)]
    rows = reading.get(shards, state, drawn)
    queries = rows.codes if metric == HAMMING else rows.vectors
    assert queries is not None and rows.labels is not None
    return local.Probes(rows.ids, queries, rows.labels, rows.trained)


def _probe_ids(view: View, where: Any) -> np.ndarray:
    return read_ids(view, local.probe_rows(view, where))

"""Queries, and which rows are right answers to each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.codes import as_words
from hashdb.data.labels import Labels
from hashdb.kernels.jit import kernel
from hashdb.kernels.threads import map_threads
from hashdb.quality.distances import fill_distances, first_reaching, query_batches, word_columns


@dataclass(frozen=True, slots=True)
class Queries:
    """Row r is relevant to query q if bit `r % 64` of `masks[kinds[q], r // 64]` is set.

    `own` is 1 if each query is one of the rows, and 0 otherwise. Such a row is relevant and at
    distance 0 under any bits, so taking `own` from the counts there keeps it from finding itself.
    """

    codes: np.ndarray
    kinds: np.ndarray
    masks: np.ndarray
    own: int

    def __len__(self) -> int:
        return len(self.codes)

    def relevant_counts(self) -> np.ndarray:
        return np.bitwise_count(self.masks).sum(axis=1, dtype=np.int64)[self.kinds] - self.own


@dataclass(frozen=True, slots=True)
class LabelSets:
    """The distinct sets of labels among some queries, each query having at least one label.

    `kinds` gives each query's set. Set s is `classes[members[starts[s]:starts[s + 1]]]`.
    """

    kind: str | None
    classes: np.ndarray
    kinds: np.ndarray
    starts: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, labels: Labels) -> LabelSets:
        used, indices = np.unique(labels.indices, return_inverse=True)
        numbers: dict[tuple[int, ...], int] = {}
        kinds = [
            numbers.setdefault(tuple(sorted(row.tolist())), len(numbers))
            for row in np.split(indices, labels.indptr[1:-1])
        ]
        starts = np.cumsum([0, *map(len, numbers)])
        members = np.concatenate(list(numbers))
        return cls(labels.kind, labels.classes[used], np.array(kinds), starts, members)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def labels(self, kind: int) -> list[Any]:
        return self.classes[self.members[self.starts[kind] : self.starts[kind + 1]]].tolist()

    def masks(self, labels: Labels) -> np.ndarray:
        """For each set, the rows of `labels` that share a label with it, as in `Queries`."""
        words = -(-len(labels) // 64)
        by_class = np.zeros((len(self.classes), words), np.uint64)
        if len(labels.indices):
            classes = self._positions(labels)[labels.indices]
            rows = np.repeat(np.arange(len(labels)), labels.counts)[classes >= 0]
            places = classes[classes >= 0] * words + (rows >> 6)
            np.add.at(by_class.ravel(), places, np.uint64(1) << (rows & 63).astype(np.uint64))
        sizes = np.diff(self.starts)
        masks = by_class[self.members[self.starts[:-1]]]
        for slot in range(1, sizes.max()):
            masks[sizes > slot] |= by_class[self.members[self.starts[:-1][sizes > slot] + slot]]
        return masks

    def _positions(self, labels: Labels) -> np.ndarray:
        """Where each of the rows' classes is among the queries' classes, or -1."""
        require_kind(self, labels.kind)
        positions = np.searchsorted(self.classes, labels.classes).clip(max=len(self.classes) - 1)
        return np.where(self.classes[positions] == labels.classes, positions, -1)


def require_kind(asked: Labels | LabelSets, stored: str | None) -> None:
    """Labels of different kinds never match, which would pass for a precision of 0."""
    if asked.kind not in (None, stored):
        raise ValueError(
            f"the queries' labels are {asked.kind}, like {brief(asked.classes[0])}, but the "
            f"stored ones are {stored}; use the same kind"
        )


def by_labels(labels: Labels, query_codes: np.ndarray, query_labels: Labels, own: int) -> Queries:
    """A row is relevant if it shares a label with the query."""
    sets = LabelSets.of(query_labels)
    return Queries(query_codes, sets.kinds, sets.masks(labels), own)


def by_neighbours(
    codes: np.ndarray, query_codes: np.ndarray, k: int, own: int, threads: int
) -> Queries:
    """A row is relevant if it is among the k nearest under the whole code, or tied with them."""
    distinct, kinds = np.unique(as_words(query_codes), axis=0, return_inverse=True)
    columns = word_columns(codes)
    masks = np.zeros((len(distinct), -(-len(codes) // 64)), np.uint64)

    def mark(batch: slice) -> None:
        work = np.empty(len(codes), np.int16), np.zeros(64 * len(columns) + 1, np.int64)
        _mark_nearest(columns, distinct[batch], k + own, work, masks[batch])

    map_threads(mark, query_batches(len(distinct)), threads)
    return Queries(query_codes, kinds.ravel(), masks, own)


@kernel
def _mark_nearest(
    columns: np.ndarray,
    queries: np.ndarray,
    k: int,
    work: tuple[np.ndarray, ...],
    masks: np.ndarray,
) -> None:
    distances, counts = work
    for query in range(len(queries)):
        fill_distances(columns, queries[query], distances)
        for row in range(len(distances)):
            counts[distances[row]] += 1
        cutoff = first_reaching(counts, k)
        for row in range(len(distances)):
            if distances[row] <= cutoff:
                masks[query, row >> 6] |= np.uint64(1) << np.uint64(row & 63)

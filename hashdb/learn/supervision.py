"""What says that two rows are similar: shared labels, given pairs, or nearness.

Each kind has `take(rows)`, the supervision of a subset, and `affinity(X, n_pairs, rng)`: a sparse
symmetric matrix over the rows of X with +1 for similar pairs and -1 for dissimilar ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hashdb.data.arguments import brief
from hashdb.data.labels import Labels, parse_labels

_BLOCK_CELLS = 1 << 22
_CLASS_ROWS = 20  # in the mean group
_LARGEST_CLASS = 0.75
_CONTRADICTIONS = 0.01


@dataclass(frozen=True)
class SharedLabels:
    """Rows are similar if they share a label. Unlabelled rows are in no pair."""

    labels: Labels

    def usable_rows(self) -> np.ndarray:
        return np.flatnonzero(self.labels.counts)

    def take(self, rows: np.ndarray) -> SharedLabels:
        """Classes are renumbered, so that a worker is not sent the names of all."""
        taken = self.labels.take(rows)
        classes, indices = np.unique(taken.indices, return_inverse=True)
        return SharedLabels(Labels("int", classes, taken.indptr, indices, taken.multi))

    def indicator(self) -> sparse.csr_array:
        """Rows by classes, 1 where a row has the label."""
        labels = self.labels
        entries = np.ones(len(labels.indices), np.float32), labels.indices, labels.indptr
        return sparse.csr_array(entries, shape=(len(labels), len(labels.classes)))

    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.labels.indices, minlength=len(self.labels.classes))

    def affinity(self, X: np.ndarray, n_pairs: int, rng: np.random.Generator) -> sparse.csr_array:
        indicator = self.indicator()
        members = indicator.T.tocsr()
        return _sample_pairs(
            len(X), lambda block: (indicator[block] @ members).toarray() > 0, n_pairs, rng
        )


@dataclass(frozen=True)
class Pairs:
    """The user's own affinity. It is used whole."""

    matrix: sparse.csr_array

    def usable_rows(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.matrix.indptr))

    def take(self, rows: np.ndarray) -> Pairs:
        return Pairs(self.matrix[rows][:, rows])

    def affinity(self, X: np.ndarray, n_pairs: int, rng: np.random.Generator) -> sparse.csr_array:
        return self.matrix

    def as_classes(self) -> SharedLabels | None:
        """The groups that chains of similar pairs link, if they look like classes.

        They do if they are large, none holds most rows, and dissimilar pairs lie between them.
        """
        groups = connected_components(self.matrix > 0, directed=False)[1]
        sizes = np.bincount(groups)
        linked = sizes[sizes > 1]
        first, second = (self.matrix < 0).nonzero()
        if (
            linked.sum() < _CLASS_ROWS * max(len(linked), 1)
            or linked.max() > _LARGEST_CLASS * linked.sum()
            or np.count_nonzero(groups[first] == groups[second]) > _CONTRADICTIONS * len(first)
        ):
            return None
        return SharedLabels(parse_labels(np.where(sizes[groups] > 1, groups, -1), len(groups), -1))

    def with_partners(self, rows: np.ndarray) -> np.ndarray:
        """As many rows, each now followed by its partners: a random subset holds few pairs."""
        partners = self.matrix[rows]
        listed = np.insert(partners.indices, partners.indptr[:-1], rows)
        return listed[np.sort(np.unique(listed, return_index=True)[1])[: len(rows)]]


@dataclass(frozen=True)
class Neighbours:
    """A row is similar to its `count` nearest in the subset, by default the nearest 2%."""

    n_rows: int
    count: int | None = None

    def usable_rows(self) -> np.ndarray:
        return np.arange(self.n_rows)

    def take(self, rows: np.ndarray) -> Neighbours:
        return Neighbours(len(rows), self.count)

    def affinity(self, X: np.ndarray, n_pairs: int, rng: np.random.Generator) -> sparse.csr_array:
        count = min(self.count or max(5, len(X) // 50), (len(X) - 1) // 2)
        centred = X - X.mean(axis=0, dtype=np.float64)
        centred = (centred / (np.abs(centred).max() or 1)).astype(np.float32)

        def are_near(block: slice) -> np.ndarray:
            distances = squared_distances(centred[block], centred)
            return distances <= np.partition(distances, count, axis=1)[:, count, None]

        return _sample_pairs(len(X), are_near, n_pairs, rng)


Supervision = SharedLabels | Pairs | Neighbours


def parse_supervision(
    n_rows: int,
    y: Any,
    similar: Any,
    dissimilar: Any,
    unlabeled: Any = None,
    n_neighbors: int | None = None,
) -> Supervision:
    """Labels that tell no two rows apart count as none."""
    if similar is not None or dissimilar is not None:
        if y is not None:
            raise ValueError("got both labels and pairs; pass y, or similar= and dissimilar=")
        return _parse_pairs(n_rows, similar, dissimilar)
    if y is not None:
        if hasattr(y, "__array__") and not hasattr(y, "__iter__"):  # all that scikit-learn asks
            y = np.asarray(y)
        labels = parse_labels(y, n_rows, unlabeled)
        if np.count_nonzero(SharedLabels(labels).class_sizes()) > 1:
            return SharedLabels(labels)
    return Neighbours(n_rows, n_neighbors)


def class_names(supervision: Supervision) -> list[int | str]:
    """The labels that some row has."""
    if not isinstance(supervision, SharedLabels):
        return []
    return supervision.labels.classes[supervision.class_sizes() > 0].tolist()


def squared_distances(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Squared Euclidean distances, queries by rows. Accurate only for centred data."""
    distances = queries @ rows.T
    distances *= -2
    distances += np.einsum("ij,ij->i", rows, rows)
    distances += np.einsum("ij,ij->i", queries, queries)[:, None]
    return np.maximum(distances, 0, out=distances)


def _parse_pairs(n_rows: int, similar: Any, dissimilar: Any) -> Pairs:
    alike = _links(n_rows, _pair_list("similar", similar, n_rows))
    unlike = _links(n_rows, _pair_list("dissimilar", dissimilar, n_rows))
    both = np.transpose((alike * unlike).nonzero())
    if len(both):
        raise ValueError(f"pair {both[0].tolist()} is both similar and dissimilar; drop one")
    if alike.nnz + unlike.nnz == 0:
        raise ValueError("similar and dissimilar hold no pair of two different rows; add some")
    return Pairs(alike - unlike)


def _pair_list(name: str, pairs: Any, n_rows: int) -> np.ndarray:
    array = np.asarray([] if pairs is None else pairs)
    if array.size == 0:
        return np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise ValueError(f"{name} must be (m, 2) integer row numbers, got {brief(pairs)}")
    outside = array[(array < 0) | (array >= n_rows)]
    if len(outside):
        raise ValueError(f"{name} names row {outside[0]}, but rows run from 0 to {n_rows - 1}")
    return array.astype(np.int64)


def _links(n_rows: int, pairs: np.ndarray) -> sparse.csr_array:
    """The symmetric 0/1 matrix of the pairs, with no row paired with itself."""
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    one_way = sparse.csr_array((np.ones(len(first), bool), (first, second)), shape=(n_rows, n_rows))
    return (one_way + one_way.T).astype(np.float64)


def _sample_pairs(
    n_rows: int, are_similar: Callable[[slice], np.ndarray], n_pairs: int, rng: np.random.Generator
) -> sparse.csr_array:
    """Give each row `n_pairs` similar and as many dissimilar partners, or all that it has."""
    chosen: dict[bool, list[np.ndarray]] = {True: [], False: []}
    step = max(1, _BLOCK_CELLS // n_rows)
    for start in range(0, n_rows, step):
        similar = are_similar(slice(start, start + step))
        own = np.arange(len(similar))
        for kind, pairs in chosen.items():
            allowed = similar == kind
            allowed[own, own + start] = False
            rows, partners = np.divmod(_draw_per_row(allowed, n_pairs, rng), n_rows)
            pairs.append(np.column_stack([rows + start, partners]))
    return _links(n_rows, np.vstack(chosen[True])) - _links(n_rows, np.vstack(chosen[False]))


def _draw_per_row(allowed: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Flat positions of true cells: one from each of `count` equal strata of every row's."""
    count = min(count, allowed.shape[1])
    sizes = np.count_nonzero(allowed, axis=1)
    edges = (np.cumsum(sizes) - sizes)[:, None] + np.arange(count + 1) * sizes[:, None] // count
    low, widths = edges[:, :-1], np.diff(edges, axis=1)
    picks = low + (rng.random(low.shape) * widths).astype(np.int64)
    return np.flatnonzero(allowed)[picks[widths > 0]]

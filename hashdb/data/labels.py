"""Users' labels in one form, for the store, the learners and the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from hashdb.data.arguments import as_column, brief
from hashdb.data.column import DTYPES, Values, is_missing, join_values, parse_values

_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True, slots=True)
class Labels:
    """Row i has the classes `classes[indices[indptr[i]:indptr[i + 1]]]`, possibly none.

    `classes` is sorted and of one `kind`. `multi` says that the labels came as several per row.
    """

    kind: str | None
    classes: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    multi: bool

    @classmethod
    def from_pairs(cls, n: int, rows: np.ndarray, values: Values, multi: bool) -> Labels:
        """Give `values[i]` to row `rows[i]` of `n`. A row keeps the order of its labels."""
        rows, data = rows[values.present], values.data[values.present]
        classes, indices = factorize(data)
        if multi:
            first = np.unique(rows * len(classes) + indices, return_index=True)[1]
            first = first[np.lexsort((first, rows[first]))]
            rows, indices = rows[first], indices[first]
        indptr = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=n))])
        return cls(values.kind if len(data) else None, classes, indptr, indices, multi)

    @classmethod
    def of_one(cls, value: Values) -> Labels:
        """Like `from_pairs` for one row with one label or none, and much faster."""
        count = value.present.item()
        kind, indptr = value.kind if count else None, np.array([0, count])
        return cls(kind, value.data[:count], indptr, indptr[:count], False)

    @classmethod
    def concatenate(cls, pieces: Sequence[tuple[Labels | None, int]]) -> Labels | None:
        """Join pieces, each given as its labels, if it has any, and its number of rows."""
        owners, values, start, multi, kind = [], [], 0, False, None
        for labels, n_rows in pieces:
            if labels is not None:
                flat, kind = labels.classes[labels.indices], kind or labels.kind
                owners.append(start + np.repeat(np.arange(n_rows), labels.counts))
                values.append(
                    Values(labels.kind, flat, np.ones(len(flat), bool)).as_kind(kind, "labels")
                )
                multi |= labels.multi
            start += n_rows
        if not values:
            return None
        return cls.from_pairs(start, np.concatenate(owners), join_values(values), multi)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def counts(self) -> np.ndarray:
        """How many labels each row has."""
        return self.indptr[1:] - self.indptr[:-1]

    def take(self, rows: np.ndarray) -> Labels:
        """The labels of some rows, with the same class numbers."""
        counts = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.concatenate([[0], np.cumsum(counts)])
        entries = np.repeat(self.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1])
        return Labels(self.kind, self.classes, indptr, self.indices[entries], self.multi)

    def slot(self, position: int) -> Values:
        """Each row's label at `position`, missing where the row has fewer."""
        values = Values.missing(self.kind, len(self))
        has = self.counts > position
        values.data[has] = self.classes[self.indices[self.indptr[:-1][has] + position]]
        values.present[:] = has
        return values

    def to_array(self) -> np.ndarray:
        """One entry per row: its label or None, or with `multi` a list of labels."""
        if self.multi:
            flat, ends = self.classes[self.indices].tolist(), self.indptr.tolist()
            lists = (flat[ends[row] : ends[row + 1]] for row in range(len(self)))
            return np.fromiter(lists, object, len(self))
        first = self.slot(0)
        return first.data if first.present.all() else first.objects()


def factorize(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values of `data`, and each entry's position among them."""
    if data.dtype != object:
        return np.unique(data, return_inverse=True)
    items = data.tolist()
    distinct = sorted(dict.fromkeys(items))  # far faster than sorting every object
    position = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.array(distinct, object), np.fromiter(map(position.get, items), np.int64, len(items))


def parse_labels(labels: Any, n_rows: int, unlabeled: Any = None) -> Labels:
    """Read ints or text, lists of them, or an indicator matrix whose classes are its columns.

    None and NaN mean no label, and so does the value `unlabeled`, such as scikit-learn's -1.
    """
    if not (unlabeled is None or np.isscalar(unlabeled)):
        raise TypeError(f"unlabeled must be one value, such as -1, got {brief(unlabeled)}")
    if isinstance(labels, Labels):
        parsed = labels
    elif hasattr(labels, "tocoo"):
        if labels.ndim != 2 or not np.isin(labels.tocoo().data, (0, 1)).all():
            raise ValueError("sparse labels must be a matrix of 0 and 1, with a column per class")
        parsed = _from_indicator(labels.shape[0], *labels.nonzero())
    else:
        parsed = _from_column(as_column("labels", labels), unlabeled)
    if len(parsed) != n_rows:
        raise ValueError(f"got {len(parsed)} labels for {n_rows} rows; pass one entry per row")
    return parsed


def _from_column(column: np.ndarray, unlabeled: Any) -> Labels:
    n = len(column)
    if column.ndim > 2:
        raise ValueError(f"labels must have one or two dimensions, got shape {column.shape}")
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim == 2 and column.dtype != object and ((column == 0) | (column == 1)).all():
        return _from_indicator(n, *np.nonzero(column))  # the usual form, without a copy per cell
    if column.ndim == 2:
        rows, flat, multi = np.repeat(np.arange(n), column.shape[1]), column.ravel(), True
    elif column.dtype == object and any(issubclass(t, _SEVERAL) for t in set(map(type, column))):
        lists = [_as_list(entry) for entry in column]
        rows = np.repeat(np.arange(n), [len(entry) for entry in lists])
        flat, multi = np.fromiter(chain.from_iterable(lists), object), True
    else:
        rows, flat, multi = np.arange(n), column, False
    if unlabeled is not None and flat.dtype == object:  # it may be of another kind than the classes
        kept = (None if np.isscalar(item) and item == unlabeled else item for item in flat)
        flat = np.fromiter(kept, object, len(flat))
    values = _as_classes(parse_values("labels", flat))
    if unlabeled is not None:
        values = Values(values.kind, values.data, values.present & (values.data != unlabeled))
    has_sets = column.ndim == 1 and multi and not {set, frozenset}.isdisjoint(map(type, column))
    if (
        multi
        and not has_sets
        and _is_indicator(values, np.bincount(rows, minlength=n), column.ndim == 2)
    ):
        ones = values.present & (values.data == 1)
        return _from_indicator(n, *np.nonzero(ones.reshape(n, -1)))
    return Labels.from_pairs(n, rows, values, multi)


def _as_list(entry: Any) -> list[Any]:
    if isinstance(entry, set | frozenset):
        return sorted(entry, key=str)
    if isinstance(entry, _SEVERAL):
        return list(entry)
    return [] if is_missing(entry) else [entry]


def _is_indicator(values: Values, widths: np.ndarray, is_table: bool) -> bool:
    """Whether rows of only 0 and 1 have a column for each class, rather than list those two.

    They do if they are bools, if one repeats a value, or if they have no gap. The exception is
    lists that are all the same: one names the two classes, and several are refused.
    """
    if (
        values.kind not in ("int", "bool")
        or widths.max(initial=0) < 2
        or (widths != widths[0]).any()
    ):
        return False
    zeros, ones = (values.present & (values.data == bit) for bit in (0, 1))
    if ((zeros | ones) != values.present).any():
        return False
    repeats = any(marks.reshape(len(widths), -1).sum(axis=1).max() > 1 for marks in (zeros, ones))
    if repeats or values.kind == "bool" or not values.present.all():
        return repeats or values.kind == "bool"
    table = values.data.reshape(len(widths), -1)
    if is_table or (table != table[0]).any():
        return True
    if len(table) > 1:
        raise ValueError(
            f"every row's labels are {table[0].tolist()}, which could mark one class or name two; "
            "pass an array for an indicator matrix, or sets for the classes 0 and 1"
        )
    return False


def _from_indicator(n: int, rows: np.ndarray, columns: np.ndarray) -> Labels:
    values = Values("int", columns.astype(np.int64), np.ones(len(columns), bool))
    return Labels.from_pairs(n, rows.astype(np.int64), values, multi=True)


def _as_classes(values: Values) -> Values:
    """Whole floats, which is how pandas holds ints beside gaps, become ints."""
    if values.kind != "float":
        return values
    data = np.where(values.present, values.data, 0)
    broken = (data != np.round(data)) | (np.abs(data) > 2**53)
    if broken.any():
        raise ValueError(f"labels must be classes (ints or text), got {brief(data[broken][0])}")
    return Values("int", data.astype(DTYPES["int"]), values.present)

"""What calls return."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.column import Values
from hashdb.data.labels import Labels


class Checkpoint(NamedTuple):
    """A small value to store with a batch, provided that the stored one is still `previous`."""

    name: str
    value: Any
    previous: Any = None


@dataclass(eq=False)
class Rows:
    """Stored rows. `trained` marks those that the model was fitted on."""

    ids: np.ndarray
    codes: np.ndarray
    label_sets: Labels | None
    columns: dict[str, Values]
    vectors: np.ndarray | None
    trained: np.ndarray
    model_digest: str | None = None  # of the model that made the codes

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Rows(ids={self.ids!r})"

    @cached_property
    def labels(self) -> np.ndarray | None:
        """Each row's label or None, or its list of labels. None if the index has no labels."""
        return None if self.label_sets is None else self.label_sets.to_array()

    @cached_property
    def metadata(self) -> list[dict[str, Any]]:
        """A dict for each row, without its missing values."""
        return as_dicts(self.columns, len(self))

    def to_frame(self) -> Any:
        """A pandas DataFrame of id, hex code, label and the metadata columns."""
        own = {"id": self.ids, "code": _hex(self.codes), "label": self.labels}
        return _frame(own, self.metadata)


@dataclass(eq=False, slots=True)
class SearchResult:
    """Hits, best first: arrays of shape (k,) for one query and (queries, k) for a batch.

    Unpacks as `distances, ids`. `scores` come from `rerank` or `rescore`, the rest from `include`.
    """

    distances: np.ndarray
    ids: np.ndarray
    scores: np.ndarray | None = None
    labels: np.ndarray | None = None
    metadata: list[Any] | None = None
    codes: np.ndarray | None = None
    vectors: np.ndarray | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.distances, self.ids))

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each hit."""
        query, rank = np.indices(np.atleast_2d(self.ids).shape)
        own: dict[str, Any] = {
            "query": query,
            "rank": rank,
            "id": self.ids,
            "distance": self.distances,
        }
        optional = {"score": self.scores, "label": self.labels}
        columns: dict[str, Any] = {
            name: array.ravel() for name, array in (own | optional).items() if array is not None
        }
        if self.codes is not None:
            columns["code"] = _hex(self.codes.reshape(-1, self.codes.shape[-1]))
        metadata = self.metadata or []
        if self.ids.ndim == 2:
            metadata = [row for hits in metadata for row in hits]
        return _frame(columns, metadata)


def as_dicts(columns: dict[str, Values], n_rows: int) -> list[dict[str, Any]]:
    dicts: list[dict[str, Any]] = [{} for _ in range(n_rows)]
    for name, values in columns.items():
        rows = np.flatnonzero(values.present)
        for row, value in zip(rows.tolist(), values.data[rows].tolist(), strict=True):
            dicts[row][name] = value
    return dicts


def _hex(codes: np.ndarray) -> list[str]:
    return [code.tobytes().hex() for code in codes]


def _frame(own: dict[str, Any], metadata: list[dict[str, Any]]) -> Any:
    import pandas

    columns = {name: values for name, values in own.items() if values is not None}
    for name in dict.fromkeys(name for row in metadata for name in row):
        values = pandas.array([row.get(name) for row in metadata])  # keeps ints exact beside gaps
        columns[f"metadata.{name}" if name in columns else name] = values
    return pandas.DataFrame(columns)

"""Rows on their way from a file into an index, and the kinds that their columns take."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hashdb.ingestion.cells import common_kind
from hashdb.ingestion.table import BadRow


class Kinds(NamedTuple):
    """The kind of the ids, of the labels and of each metadata column; None where unknown."""

    id: str | None
    label: str | None
    columns: dict[str, str | None]

    def joined(self, other: Kinds) -> Kinds:
        """Kinds that hold the values of both."""
        columns = {
            name: common_kind([self.columns.get(name), other.columns.get(name)])
            for name in self.columns | other.columns
        }
        label = common_kind([self.label, other.label])
        return Kinds(common_kind([self.id, other.id]), label, columns)

    def settled(self, stored: Kinds) -> Kinds:
        """What to read surveyed columns as. An index's `stored` kinds win, but ints may widen."""
        columns = {}
        for name, found in self.columns.items():
            kept = stored.columns.get(name)
            widens = (kept, found) == ("int", "float")
            columns[name] = kept if kept and not widens else _AS_METADATA.get(found, found)
        label = (
            "list" if self.label == "list" else stored.label or _AS_LABEL.get(self.label, "text")
        )
        return Kinds(stored.id or ("int" if self.id == "int" else "text"), label, columns)


_AS_METADATA: dict[str | None, str | None] = {"whole": "float", "list": "text", "gaps": "text"}
_AS_LABEL: dict[str | None, str] = {"int": "int", "whole": "int"}


@dataclass(frozen=True)
class Batch:
    """Rows of one file, from its row `start` on."""

    start: int
    vectors: np.ndarray | None
    codes: np.ndarray | None
    ids: pa.Array | None
    labels: pa.Array | None
    metadata: dict[str, pa.Array]

    def __len__(self) -> int:
        matrix = self.codes if self.vectors is None else self.vectors
        return 0 if matrix is None else len(matrix)

    def __getitem__(self, rows: slice) -> Batch:
        parts = (self.vectors, self.codes, self.ids, self.labels)
        vectors, codes, ids, labels = (None if part is None else part[rows] for part in parts)
        metadata = {name: column[rows] for name, column in self.metadata.items()}
        return Batch(self.start + (rows.start or 0), vectors, codes, ids, labels, metadata)

    def checked(self) -> Batch:
        """The batch with its vectors as finite float32, or BadRow."""
        if self.vectors is None:
            return self
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(self.vectors, np.float32)
        if not np.isfinite(vectors).all():
            row, column = np.argwhere(~np.isfinite(vectors))[0]
            problem = f"number {column + 1} of the vector is {self.vectors[row, column]}"
            raise BadRow(row, f"{problem}; mend or remove the row")
        return replace(self, vectors=vectors)

    def arguments(self) -> dict[str, Any]:
        """The keywords of `HashIndex.add` and `upsert`."""
        return {
            "X": self.vectors,
            "codes": self.codes,
            "ids": self.ids,
            "labels": self.labels,
            "metadata": self.metadata,
        }

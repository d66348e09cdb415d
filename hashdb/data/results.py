"""What calls return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hashdb.data.column import Values, join_values
from hashdb.data.labels import Labels

if TYPE_CHECKING:
    import pandas


class Checkpoint(NamedTuple):
    """A small value to store with a write, provided that the stored one is still `previous`.

    Parameters
    ----------
    name : str
        What `HashIndex.checkpoint` reads it by.
    value : object
        Numbers, text, and lists or dicts of them, of at most 64 KiB.
    previous : object, optional
        The value that must be stored now. Left out, there must be none.
    """

    name: str
    value: Any
    previous: Any = None


@dataclass(eq=False)
class Rows:
    """Stored rows, as `get`, `batches` and `sample` give them and `add_rows` takes them.

    Read them through `ids`, `codes`, `labels`, `metadata`, `documents` and `vectors`.

    Parameters
    ----------
    ids : ndarray
        int64 or text.
    codes : ndarray
        A row of packed bits for each row. It is empty in an index without a model.
    label_sets : Labels or None
        The compact form behind `labels`.
    columns : dict
        The compact form behind `metadata`: a column for each key.
    vectors : ndarray or None
        float32, if the index keeps them.
    trained : ndarray
        Whether the model was fitted on each row.
    model_digest : str, optional
        Names the model that made the codes.
    documents : list, optional
        Each row's text, or None where it has none.
    """

    ids: np.ndarray
    codes: np.ndarray
    label_sets: Labels | None
    columns: dict[str, Values]
    vectors: np.ndarray | None
    trained: np.ndarray
    model_digest: str | None = None
    documents: list[str | None] | None = None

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

    def take(self, positions: np.ndarray) -> Rows:
        """Choose some of the rows.

        Parameters
        ----------
        positions : ndarray of int
            Which rows, in the order wanted.

        Returns
        -------
        Rows

        Raises
        ------
        IndexError
            If a position is past the end.
        """
        return Rows(
            self.ids[positions],
            self.codes[positions],
            None if self.label_sets is None else self.label_sets.take(positions),
            {name: values[positions] for name, values in self.columns.items()},
            None if self.vectors is None else self.vectors[positions],
            self.trained[positions],
            self.model_digest,
            take_documents(self.documents, positions),
        )

    @staticmethod
    def concatenate(pieces: Sequence[Rows]) -> Rows:
        """Put rows one after another.

        Parameters
        ----------
        pieces : sequence of Rows
            At least one. A field that a piece lacks is missing in its rows.

        Returns
        -------
        Rows

        Raises
        ------
        ValueError
            If the pieces' codes come from different models.
        TypeError
            If their labels are of different kinds.
        """
        if len(pieces) == 1:
            return pieces[0]
        digests = {piece.model_digest for piece in pieces} - {None}
        if len(digests) > 1:
            raise ValueError("the rows' codes come from different models")
        columns = {
            name: join_values(
                [piece.columns.get(name) or Values.missing(None, len(piece)) for piece in pieces]
            )
            for name in dict.fromkeys(name for piece in pieces for name in piece.columns)
        }
        vectors = [piece.vectors for piece in pieces if piece.vectors is not None and len(piece)]
        documents = None
        if any(piece.documents is not None for piece in pieces):
            documents = [text for p in pieces for text in p.documents or [None] * len(p)]
        return Rows(
            np.concatenate([piece.ids for piece in pieces]),
            np.concatenate([piece.codes for piece in pieces]),
            Labels.concatenate([(piece.label_sets, len(piece)) for piece in pieces]),
            columns,
            np.concatenate(vectors) if vectors else pieces[0].vectors,
            np.concatenate([piece.trained for piece in pieces]),
            next(iter(digests), None),
            documents,
        )

    def to_frame(self) -> pandas.DataFrame:
        """The rows as a table. It needs pandas.

        Returns
        -------
        pandas.DataFrame
            The columns id, code (as hex), label and document where there are any, and one for each
            metadata key. A key that has one of those names becomes `metadata.NAME`.
        """
        own = {"id": self.ids, "code": _hex(self.codes), "label": self.labels}
        return _frame(own, self.documents, self.metadata)


@dataclass(eq=False, slots=True)
class SearchResult:
    """Hits, best first: of shape (k,) for one query and (queries, k) for a batch.

    It unpacks as `distances, ids`. Fields that were not asked for are None.

    Parameters
    ----------
    distances : ndarray
        How far each hit is under the metric that was searched.
    ids : ndarray
        int64 or text.
    scores : ndarray, optional
        What `rerank` or `rescore` ordered the hits by.
    labels : ndarray, optional
        Each hit's label, or its list of labels.
    metadata : list, optional
        A dict for each hit. A batch has a list for each query.
    codes : ndarray, optional
        A row of packed bits for each hit.
    vectors : ndarray, optional
        Each hit's kept vector.
    documents : list, optional
        Each hit's text, or None where it has none. A batch has a list for each query.
    """

    distances: np.ndarray
    ids: np.ndarray
    scores: np.ndarray | None = None
    labels: np.ndarray | None = None
    metadata: list[Any] | None = None
    codes: np.ndarray | None = None
    vectors: np.ndarray | None = None
    documents: list[Any] | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.distances, self.ids))

    def to_frame(self) -> pandas.DataFrame:
        """The hits as a table. It needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each hit, with the columns query, rank, id, distance and what was included.
        """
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
            columns["code"] = _hex(self.codes.reshape(self.ids.size, self.codes.shape[-1]))
        documents, metadata = self.documents or [], self.metadata or []
        if self.ids.ndim == 2:
            documents, metadata = list(chain(*documents)), list(chain(*metadata))
        return _frame(columns, documents, metadata)


def take_documents(
    documents: list[str | None] | None, positions: np.ndarray
) -> list[str | None] | None:
    return None if documents is None else list(map(documents.__getitem__, positions.tolist()))


def as_dicts(columns: dict[str, Values], n_rows: int) -> list[dict[str, Any]]:
    dicts: list[dict[str, Any]] = [{} for _ in range(n_rows)]
    for name, values in columns.items():
        for row, value in zip(dicts, values.tolist(), strict=True):
            if value is not None:
                row[name] = value
    return dicts


def _hex(codes: np.ndarray) -> list[str] | None:
    return [code.tobytes().hex() for code in codes] if codes.shape[1] else None


def _frame(
    own: dict[str, Any], documents: list[Any] | None, metadata: list[dict[str, Any]]
) -> pandas.DataFrame:
    import pandas

    columns = {name: values for name, values in own.items() if values is not None}
    if any(text is not None for text in documents or ()):
        columns["document"] = documents
    for name in dict.fromkeys(name for row in metadata for name in row):
        items = np.fromiter((row.get(name) for row in metadata), object, len(metadata))
        values = pandas.array(items)  # keeps ints exact beside gaps
        columns[f"metadata.{name}" if name in columns else name] = values
    return pandas.DataFrame(columns)

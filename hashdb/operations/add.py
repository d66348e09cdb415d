"""`add` and `upsert`: check a batch of new rows, encode it and append it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief
from hashdb.data.codes import parse_codes
from hashdb.data.column import INT64_MAX, Values
from hashdb.data.labels import Labels
from hashdb.data.results import Rows
from hashdb.data.row_fields import (
    MAX_COLUMNS,
    Field,
    last_occurrences,
    parse_metadata,
    parse_new_ids,
    parse_row_labels,
)
from hashdb.data.vectors import Vectors, parse_vectors
from hashdb.errors import DuplicateIdError
from hashdb.kernels.threads import map_threads
from hashdb.model.encoder import TASK_ROWS, Encoder
from hashdb.operations.stored_model import current_codes, read_model, require_codes, require_model
from hashdb.store.columns import read_column, write_column
from hashdb.store.flags import live_bitmap
from hashdb.store.header import METADATA, Header
from hashdb.store.ids import NOT_FOUND, find_rows
from hashdb.store.rows import append_rows, chunk_rows, delete_rows, row_chunks
from hashdb.store.writer import Writer


@dataclass(frozen=True)
class NewRows:
    """New rows, checked as far as is possible without encoding them."""

    size: int
    vectors: Vectors | None
    codes: np.ndarray | None
    ids: np.ndarray | None
    labels: Labels | None
    fields: dict[str, Field]
    kept: np.ndarray | None  # the rows to store, if some ids repeat
    trained: np.ndarray | None = None  # which rows trained the model, where no vector can tell
    model_digest: str | None = None  # of the model that made the codes, if that is known

    def require_distinct_ids(self) -> None:
        if self.ids is not None and self.kept is not None:
            repeated = brief(np.delete(self.ids, self.kept)[0])
            raise DuplicateIdError(f"id {repeated} repeats in the batch; nothing was added")


def parse_batch(
    header: Header, X: Any, codes: Any, ids: Any, labels: Any, metadata: Any, unlabeled: Any
) -> NewRows:
    if X is None and codes is None:
        raise ValueError("pass vectors as X, or ready-made codes as codes=")
    if X is None and header.keep_vectors:
        raise ValueError("this index keeps vectors, so every row needs its vector in X")
    if X is not None and codes is not None and not header.keep_vectors:
        raise ValueError("pass either vectors as X or codes=, not both")
    vectors, single = (None, False) if X is None else parse_vectors(X, header.n_features or None)
    if codes is not None:
        require_codes(header)
        codes, single = parse_codes(codes, header.n_bits, header.original_bits)
    size = len(codes) if vectors is None else len(vectors)
    if codes is not None and len(codes) != size:
        raise ValueError(f"got {len(codes)} codes for {size} vectors")
    ids = None if ids is None else parse_new_ids(ids, header.id_kind, size)
    labels = parse_row_labels(labels, size, single, unlabeled)
    kept = None if ids is None else last_occurrences(ids)
    return NewRows(size, vectors, codes, ids, labels, parse_metadata(metadata, size), kept)


def parse_rows(header: Header, rows: Rows) -> NewRows:
    """Rows that are encoded already, by this index's model, as a batch."""
    if not isinstance(rows, Rows):
        raise TypeError(f"add_rows takes Rows, as get and batches give, got {brief(rows)}")
    vectors = rows.vectors if header.keep_vectors else None
    codes = rows.codes if header.n_bits and rows.codes.shape[1] else None
    batch = parse_batch(header, vectors, codes, rows.ids, rows.label_sets, None, None)
    fields = {name: Field(values, None) for name, values in rows.columns.items()}
    return replace(batch, fields=fields, trained=rows.trained, model_digest=rows.model_digest)


def insert(
    writer: Writer, batch: NewRows, upsert: bool, threads: int, progress: Progress | None
) -> np.ndarray:
    """Append a batch and return its ids. With `upsert`, rows that have those ids go."""
    header, read = writer.header, writer.database.read
    model = read(lambda view: view.once(read_model))
    if batch.size and model is not None and batch.model_digest not in (None, model.digest):
        raise ValueError("the rows' codes come from another model; add their vectors instead")
    if batch.vectors is not None and batch.codes is None and header.n_bits:
        require_model(model)
    if batch.vectors is not None and model is not None:
        model.parse(batch.vectors)
    if batch.vectors is not None and header.keep_vectors and batch.size:
        header.n_features = batch.vectors.n_features
    ids = next_ids(header, batch.size) if batch.ids is None else batch.ids
    if not upsert:
        batch.require_distinct_ids()
    stored = read(find_rows, ids) if batch.ids is not None else ids[:0]
    replaced = np.unique(stored[stored != NOT_FOUND])
    if len(replaced) and not upsert:
        taken = brief(ids[(stored != NOT_FOUND).argmax()])
        raise DuplicateIdError(f"id {taken} is already stored; nothing was added. Use upsert")
    columns = fit_columns(writer, batch.fields, batch.labels)
    delete_rows(writer, replaced)
    append_rows(writer, encoded_rows(header, batch, ids, columns, model, threads, progress))
    return ids


def next_ids(header: Header, count: int) -> np.ndarray:
    if header.id_kind == "text" and count:
        raise ValueError("this index has text ids, so every row needs one in ids=")
    if header.next_id + count > INT64_MAX + 1:
        raise ValueError(f"automatic ids would pass {INT64_MAX}; pass ids=")
    return np.arange(count) + min(header.next_id, INT64_MAX)


def fit_columns(
    writer: Writer, fields: dict[str, Field], labels: Labels | None
) -> dict[str, Values]:
    """Bring new values and the stored columns to one kind each, or refuse."""
    header, columns = writer.header, {}
    if labels is not None and header.label_kind:
        labels.slot(0).as_kind(header.label_kind, "the index's label column")
    if len(header.columns.keys() | fields.keys()) > MAX_COLUMNS:
        raise ValueError(f"an index has at most {MAX_COLUMNS} metadata columns")
    for name, (values, _) in fields.items():
        kind = header.columns.get(name) or values.kind
        if (kind, values.kind) == ("int", "float"):
            kind = "float"
            _widen(writer, name)
        header.columns[name] = kind
        columns[name] = values.as_kind(kind, f"column {brief(name)}")
    return columns


def _widen(writer: Writer, name: str) -> None:
    """Rewrite an int column as floats."""
    read = writer.database.read
    writer.drop(METADATA + name)
    for rows in row_chunks(read(lambda view: view.once(live_bitmap)), chunk_rows(writer.header)):
        values = read(read_column, METADATA + name, "int", rows)
        write_column(
            writer, METADATA + name, rows, values.as_kind("float", f"column {brief(name)}")
        )


def _read(batch: NewRows, rows: np.ndarray) -> np.ndarray:
    assert batch.vectors is not None
    in_order = batch.kept is None
    return batch.vectors.read(rows[0], rows[-1] + 1) if in_order else batch.vectors.take(rows)


def _encode(
    batch: NewRows, rows: np.ndarray, model: Encoder, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Codes and trained flags. A thread does all there is to do on a piece while it is in cache."""

    def piece(start: int) -> tuple[np.ndarray, np.ndarray]:
        vectors = _read(batch, rows[start : start + TASK_ROWS])
        return model.encode(vectors, threads=1), model.trained_on(vectors)

    codes, trained = zip(*map_threads(piece, range(0, len(rows), TASK_ROWS), threads), strict=True)
    return np.concatenate(codes), np.concatenate(trained)


def encoded_rows(
    header: Header,
    batch: NewRows,
    ids: np.ndarray,
    columns: dict[str, Values],
    model: Encoder | None,
    threads: int,
    progress: Progress | None,
) -> Iterator[Rows]:
    """Read and encode a batch a bounded piece at a time."""
    total = batch.size if batch.kept is None else len(batch.kept)
    step = chunk_rows(header, 0 if batch.vectors is None else batch.vectors.n_features)
    for start in range(0, total, step):
        stop = min(start + step, total)
        rows = np.arange(start, stop) if batch.kept is None else batch.kept[start:stop]
        vectors = None
        trained = np.zeros(len(rows), bool) if batch.trained is None else batch.trained[rows]
        if batch.vectors is not None and header.keep_vectors:
            vectors = _read(batch, rows)
        if not header.n_bits:
            codes = np.empty((len(rows), 0), np.uint8)
        elif batch.codes is None:
            codes, trained = _encode(batch, rows, require_model(model), threads)
        else:
            codes = current_codes(batch.codes.take(rows, axis=0), header, rows)
            if vectors is not None and model is not None:
                trained = model.trained_on(vectors)
        yield Rows(
            ids[rows],
            codes,
            None if batch.labels is None else batch.labels.take(rows),
            {name: values[rows] for name, values in columns.items()},
            vectors,
            trained,
        )
        if progress:
            progress("adding", stop, total)

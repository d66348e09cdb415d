"""`add` and `upsert`: check a batch of new rows, encode it and append it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief
from hashdb.data.codes import parse_codes
from hashdb.data.column import INT64_MAX, Values, common_kind
from hashdb.data.labels import Labels
from hashdb.data.metadata import MAX_COLUMNS, Field, column_kind, parse_metadata
from hashdb.data.results import Rows, take_documents
from hashdb.data.row_fields import (
    is_scalar,
    last_occurrences,
    parse_documents,
    parse_new_ids,
    parse_row_labels,
)
from hashdb.data.vectors import Vectors, parse_vectors
from hashdb.errors import DuplicateIdError, argument
from hashdb.kernels.threads import map_threads
from hashdb.model.encoder import TASK_ROWS, Encoder
from hashdb.operations.stored_model import current_codes, read_model, require_codes, require_model
from hashdb.store import rows as stored_rows
from hashdb.store.header import Header
from hashdb.store.ids import NOT_FOUND, find_rows, hash_ids, sort_hashes
from hashdb.store.rows import append_rows, chunk_rows, delete_rows
from hashdb.store.writer import Writer


@dataclass(slots=True)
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
    documents: list[str | None] | None = None
    hashes: np.ndarray | None = None  # of the ids, where it pays to compute them only once

    def take(self, positions: np.ndarray) -> NewRows:
        """Some of the rows, without their vectors."""
        ids = None if self.ids is None else self.ids[positions]
        return NewRows(
            len(positions),
            None,
            None if self.codes is None else self.codes[positions],
            ids,
            None if self.labels is None else self.labels.take(positions),
            {name: field.take(positions) for name, field in self.fields.items()},
            None if ids is None else last_occurrences(ids),
            None if self.trained is None else self.trained[positions],
            self.model_digest,
            take_documents(self.documents, positions),
        )

    def require_distinct_ids(self) -> None:
        if self.ids is not None and self.kept is not None:
            repeated = brief(np.delete(self.ids, self.kept)[0])
            raise DuplicateIdError(f"id {repeated} repeats in the batch; nothing was added")


def parse_batch(
    header: Header,
    X: Any,
    codes: Any,
    ids: Any,
    labels: Any,
    metadata: Any,
    unlabeled: Any,
    documents: Any = None,
) -> NewRows:
    """Check the arguments of `add`."""
    if X is None and codes is None:
        raise ValueError(f"pass vectors as X, or ready-made codes as {argument('codes')}")
    vectors, single = (None, False) if X is None else parse_vectors(X, header.n_features or None)
    if codes is not None:
        require_codes(header)
        codes, single = parse_codes(codes, header.n_bits, header.original_bits)
    size = len(codes) if vectors is None else len(vectors)
    if X is None and header.keep_vectors and size:
        raise ValueError("this index keeps vectors, so every row needs its vector in X")
    if X is not None and codes is not None and not header.keep_vectors:
        raise ValueError(f"pass either vectors as X or {argument('codes')}, not both")
    if codes is not None and len(codes) != size:
        raise ValueError(f"got {len(codes)} codes for {size} vectors")
    is_one_row = single and (ids is None or is_scalar(ids))
    ids = None if ids is None else parse_new_ids(ids, header.id_kind, size)
    hashes = hash_ids(ids) if ids is not None and ids.dtype == object and size > 1 else None
    return NewRows(
        size,
        vectors,
        codes,
        ids,
        parse_row_labels(labels, size, single, unlabeled),
        parse_metadata(metadata, size, is_one_row),
        None if ids is None or size < 2 else _last_occurrences(ids, hashes),
        documents=parse_documents(documents, size),
        hashes=hashes,
    )


def _last_occurrences(ids: np.ndarray, hashes: np.ndarray | None) -> np.ndarray | None:
    """Like `last_occurrences`, which then need look only at the ids that share a hash."""
    if hashes is None:
        return last_occurrences(ids)
    hashes, order = sort_hashes(hashes)
    pairs = np.flatnonzero(hashes[1:] == hashes[:-1])
    suspects = np.union1d(order[pairs], order[pairs + 1]) if len(pairs) else pairs
    last = last_occurrences(ids[suspects])
    return None if last is None else np.delete(np.arange(len(ids)), np.delete(suspects, last))


def parse_rows(header: Header, rows: Rows) -> NewRows:
    """Rows that are encoded already, by this index's model, as a batch."""
    if not isinstance(rows, Rows):
        raise TypeError(f"add_rows takes Rows, as get and batches give, got {brief(rows)}")
    vectors: Any = rows.vectors if header.keep_vectors else None
    codes = rows.codes if header.n_bits and rows.codes.shape[1] else None
    if not len(rows):
        vectors, codes = [], None
    batch = parse_batch(
        header, vectors, codes, rows.ids, rows.label_sets, None, None, rows.documents
    )
    fields = {name: Field(values, None) for name, values in rows.columns.items()}
    return replace(batch, fields=fields, trained=rows.trained, model_digest=rows.model_digest)


def insert(
    writer: Writer, batch: NewRows, upsert: bool, threads: int, progress: Progress | None
) -> np.ndarray:
    """Append a batch and return its ids. With `upsert`, rows that have those ids go."""
    header, read = writer.header, writer.database.read
    ids = next_ids(header, batch.size) if batch.ids is None else batch.ids
    fit_columns(header, batch.fields, batch.labels)
    if not batch.size:
        return ids
    model = read(lambda view: view.once(read_model))
    if model is not None and batch.model_digest not in (None, model.digest):
        raise ValueError("the rows' codes come from another model; add their vectors instead")
    if batch.vectors is not None and batch.codes is None and header.n_bits:
        require_model(model)
    if batch.vectors is not None and model is not None:
        model.parse(batch.vectors)
    if batch.vectors is not None and header.keep_vectors:
        header.n_features = batch.vectors.n_features
    if not upsert:
        batch.require_distinct_ids()
    if batch.ids is not None:
        stored = read(find_rows, ids, batch.hashes)
        replaced = stored[stored != NOT_FOUND]
        if len(replaced) and not upsert:
            taken = brief(ids[(stored != NOT_FOUND).argmax()])
            raise DuplicateIdError(f"id {taken} is already stored; nothing was added. Use upsert")
        delete_rows(writer, replaced if len(replaced) < 2 else np.unique(replaced))
    columns = {name: field.values for name, field in batch.fields.items()}
    chunks = encoded_rows(header, batch, ids, columns, model, threads, progress)
    is_small = batch.size <= stored_rows.SMALL_APPEND
    append_rows(writer, chunks, is_small, batch.hashes if batch.kept is None else None)
    writer.appended += batch.size
    return ids


def next_ids(header: Header, count: int) -> np.ndarray:
    """The automatic ids of `count` new rows."""
    if header.id_kind == "text" and count:
        raise ValueError(f"this index has text ids, so every row needs one in {argument('ids')}")
    require_id_room(header.next_id, count)
    return np.arange(count) + min(header.next_id, INT64_MAX)


def require_id_room(first: int, count: int) -> None:
    if first + count > INT64_MAX + 1:
        raise ValueError(f"automatic ids would pass {INT64_MAX}; pass {argument('ids')}")


def require_column_room(names: Collection[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise ValueError(
            f"an index has at most {MAX_COLUMNS} metadata columns; put keys that vary from row "
            "to row inside a dict"
        )


def fit_columns(header: Header, fields: dict[str, Field], labels: Labels | None) -> None:
    """Enter new columns and their kinds in the header. Refuses labels of another kind."""
    if labels is not None and header.label_kind not in (None, labels.kind):
        labels.slot(0).as_kind(header.label_kind, "the index's label column")
    for name, (values, _) in fields.items():
        known = header.columns.get(name)
        if known is None or known != values.kind:
            header.columns[name] = common_kind([known, column_kind(values)])
    require_column_room(header.columns)


def _read(batch: NewRows, rows: np.ndarray) -> np.ndarray:
    assert batch.vectors is not None
    in_order = batch.kept is None
    return batch.vectors.read(rows[0], rows[-1] + 1) if in_order else batch.vectors.take(rows)


def _encode(
    read: Callable[[slice], np.ndarray], n_rows: int, model: Encoder, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Codes and trained flags. A thread does all there is to do on a piece while it is in cache."""

    def piece(start: int) -> tuple[np.ndarray, np.ndarray]:
        vectors = read(slice(start, start + TASK_ROWS))
        return model.encode(vectors, threads=1), model.trained_on(vectors)

    if n_rows <= TASK_ROWS:
        return piece(0)
    codes, trained = zip(*map_threads(piece, range(0, n_rows, TASK_ROWS), threads), strict=True)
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
    n_features = 0 if batch.vectors is None else batch.vectors.n_features
    step = chunk_rows(header, n_features) if total > 1 else 1
    for start in range(0, total, step):
        stop = min(start + step, total)
        rows = np.arange(start, stop) if batch.kept is None else batch.kept[start:stop]
        codes, vectors, trained = _encode_chunk(header, batch, rows, model, threads)
        chunk = Rows(ids, codes, batch.labels, columns, vectors, trained, None, batch.documents)
        if len(rows) < batch.size:
            own = slice(start, stop) if batch.kept is None else rows
            chunk.ids, chunk.documents = ids[own], take_documents(batch.documents, rows)
            chunk.label_sets = None if batch.labels is None else batch.labels.take(rows)
            chunk.columns = {name: values[own] for name, values in columns.items()}
        yield chunk
        if progress:
            progress("adding", stop, total)


def _encode_chunk(
    header: Header, batch: NewRows, rows: np.ndarray, model: Encoder | None, threads: int
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Some rows' codes, their vectors if the index keeps them, and their trained flags."""
    kept = _read(batch, rows) if batch.vectors is not None and header.keep_vectors else None
    trained = np.zeros(len(rows), bool) if batch.trained is None else batch.trained[rows]

    def read(piece: slice) -> np.ndarray:
        return _read(batch, rows[piece]) if kept is None else kept[piece]

    if not header.n_bits:
        codes = np.empty((len(rows), 0), np.uint8)
    elif batch.codes is None:
        codes, trained = _encode(read, len(rows), require_model(model), threads)
    else:
        codes = current_codes(batch.codes.take(rows, axis=0), header, rows)
        if kept is not None and model is not None:
            trained = model.trained_on(kept)
    return codes, kept, trained

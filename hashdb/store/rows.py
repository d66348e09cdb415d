"""Whole rows: reading, appending, changing and deleting all their columns together."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from hashdb.data.codes import code_bytes
from hashdb.data.column import Values
from hashdb.data.records import block_items, from_records
from hashdb.data.results import Rows
from hashdb.store.blocks import corrupt
from hashdb.store.codes import append_codes, read_codes
from hashdb.store.columns import label_fields, read_labels
from hashdb.store.fields import read_documents, read_metadata, write_field
from hashdb.store.flags import bitmap_rows, read_flags, set_flags
from hashdb.store.header import (
    CHECKPOINTS,
    DELETED,
    DOCUMENTS,
    IDS,
    LABELS,
    MAX_ROWS,
    METADATA,
    MODEL,
    TAIL,
    TRAINED,
    VECTORS,
    Header,
)
from hashdb.store.ids import MAX_RUN, add_run, count_ids, put_ids, read_ids
from hashdb.store.packing import pack_each, unpack
from hashdb.store.snapshot import View, memory_at
from hashdb.store.tail import Entry, append_tail, read_tail
from hashdb.store.vectors import (
    append_records,
    append_vectors,
    read_records,
    read_vectors,
    vector_bytes,
)
from hashdb.store.writer import Writer

# A write goes to the tail if it adds so few rows, or changes so few values. The tail is folded
# once it has so many blocks, values or bytes; in a small index, sooner.
SMALL_APPEND, SMALL_UPDATE = 64, 4096
TAIL_BLOCKS, TAIL_VALUES, TAIL_BYTES = 1024, 8192, 2 << 20
FOLD_SECONDS = 0.2
_LEAST_TAIL_BYTES = 16 << 10
_CHUNK_BYTES = 16 << 20
_FOLD_SHIFT = 15  # a fold checks the time after each field's values in so many rows

Changes = dict[str, tuple[np.ndarray, Values]]
"""For each field, ascending rows and their new values."""


def row_bytes(header: Header) -> int:
    """How many bytes all rows take, deleted ones too, without what is derived from them."""
    own = (IDS, VECTORS, DOCUMENTS, LABELS, METADATA, TAIL)
    stored = sum(series.n_bytes for name, series in header.series.items() if name.startswith(own))
    return stored + header.n_rows * code_bytes(header.n_bits)


def chunk_rows(header: Header, n_features: int = 0) -> int:
    """How many rows to hold in memory at a time."""
    size = max(4 * max(n_features, header.n_features), row_bytes(header) // (header.n_rows or 1))
    size += 256 + code_bytes(header.n_bits) + 64 * len(header.columns)
    return 1 << max(_CHUNK_BYTES // size, 8).bit_length()


def row_chunks(bitmap: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """The rows that are set in a bitmap, `size` at a time."""
    rows, step = np.empty(0, np.int64), max(size // 64, 1024)
    for word in range(0, len(bitmap), step):
        rows = np.concatenate([rows, bitmap_rows(bitmap, word, step)])
        while len(rows) >= size:
            yield rows[:size]
            rows = rows[size:]
    if len(rows):
        yield rows


def read_rows(view: View, rows: np.ndarray, as_records: bool = False) -> Rows:
    """Everything about live rows. With `as_records`, vectors stay the bytes that are stored."""
    read_kept = read_records if as_records else _read_vector if len(rows) == 1 else read_vectors
    return Rows(
        read_ids(view, rows),
        read_codes(view, rows),
        read_labels(view, rows),
        read_metadata(view, rows),
        read_kept(view, rows) if view.header.keep_vectors else None,
        read_flags(view, TRAINED, rows),
        None,
        read_documents(view, rows),
    )


def _read_vector(view: View, rows: np.ndarray) -> np.ndarray:
    """Like `read_vectors` for one row, and several times faster."""
    size = vector_bytes(view.header)
    block, place = divmod(rows.item(), block_items(size))
    record = bytearray(memory_at(*view.place(VECTORS, block))[place * size :][:size])
    if len(record) != size:
        raise corrupt("a block of vectors is too short")
    return from_records(np.ndarray((1, size), np.uint8, record), view.header.vector_type)


def append_rows(
    writer: Writer, chunks: Iterable[Rows], is_small: bool, hashes: np.ndarray | None = None
) -> None:
    """Append rows whose ids are new, and whose columns the header names.

    The ids and fields of a small write go to the tail. `hashes` are those of all the ids, if the
    caller has them.
    """
    header, first = writer.header, writer.header.n_rows
    _make_way(writer, is_small)
    entries: list[np.ndarray] = []
    for chunk in chunks:
        start, fields = header.n_rows, fields_of(header, chunk, replace=False)
        if start + len(chunk) > MAX_ROWS:
            raise ValueError(f"an index holds at most {MAX_ROWS:,} rows; shard it")
        rows = np.arange(start, start + len(chunk))
        append_codes(writer, start, chunk.codes)
        if chunk.vectors is not None:
            is_records = chunk.vectors.dtype == np.uint8
            (append_records if is_records else append_vectors)(writer, start, chunk.vectors)
        set_flags(writer, TRAINED, rows[chunk.trained])
        stores_ids = not count_ids(header, start, chunk.ids)
        if is_small:
            columns = {field: values.tolist() for field, values in fields.items()}
            columns |= {IDS: chunk.ids.tolist()} if stores_ids else {}
            _append_new(writer, rows.tolist(), columns)
        else:
            for field, values in fields.items():
                write_field(writer, field, rows, values, new=True)
            if stores_ids:
                known = None if hashes is None else hashes[start - first :][: len(chunk)]
                entries.append(put_ids(writer, start, chunk.ids, known))
        header.n_rows += len(chunk)
        if sum(map(len, entries)) >= MAX_RUN // 2:
            header.runs, entries = add_run(writer, header.runs, np.concatenate(entries)), []
    if entries:
        header.runs = add_run(writer, header.runs, np.concatenate(entries))


def fields_of(header: Header, chunk: Rows, replace: bool) -> dict[str, Values]:
    """The rows' fields, for which the header is made ready. `replace` is as in `label_fields`."""
    fields = {METADATA + name: values for name, values in chunk.columns.items()}
    if chunk.label_sets is not None:
        fields |= label_fields(header, chunk.label_sets, replace)
    if chunk.documents is not None:
        fields |= document_field(header, chunk.documents)
    return fields


def document_field(header: Header, documents: list[str | None]) -> dict[str, Values]:
    """Documents as a field, for which the header is made ready; none if the index has no need."""
    header.has_documents |= documents.count(None) < len(documents)
    return {DOCUMENTS: Values.from_objects(documents)} if header.has_documents else {}


def change_rows(writer: Writer, changes: Changes) -> None:
    """Set or clear fields of live rows."""
    changes = {field: change for field, change in changes.items() if len(change[0])}
    is_small = sum(len(rows) for rows, _ in changes.values()) <= SMALL_UPDATE
    if changes:
        _make_way(writer, is_small)
    entries = []
    for field, (rows, values) in changes.items():
        if is_small:
            entries.append((field, rows.tolist(), pack_each(values.tolist())))
        else:
            write_field(writer, field, rows, values, new=False)
    append_tail(writer, entries)


def delete_rows(writer: Writer, rows: np.ndarray) -> None:
    """Delete ascending live rows."""
    header = writer.header
    if len(rows):
        if not header.n_deleted:
            header.lean_bytes = row_bytes(header) // header.n_rows
        set_flags(writer, DELETED, rows)
        header.n_deleted, header.remnants = header.n_deleted + len(rows), True
        writer.deleted += len(rows)


def drop_rows(writer: Writer) -> None:
    """Empty the index. Its model, its columns' names and kinds and its next id stay."""
    header = writer.header
    for name in header.series.keys() - {MODEL, CHECKPOINTS}:
        writer.drop(name)
    header.n_rows = header.n_deleted = header.counted = header.zones_tried = 0
    header.runs = header.zones = header.cells = ()
    header.parts, header.sweep, header.remnants = {}, None, False


def fold(writer: Writer, seconds: float = math.inf) -> None:
    """Move the tail's values into the columns. What is left after `seconds` starts a new tail.

    Call it before this commit adds to the tail.
    """
    if TAIL not in writer.header.series:
        return
    deadline = time.monotonic() + seconds
    header, fields = writer.header, dict(writer.database.read(read_tail).fields)
    writer.drop(TAIL)
    if edits := fields.pop(IDS, None):
        ids = Values.from_objects(list(map(unpack, edits.values()))).data
        header.runs = add_run(writer, header.runs, put_ids(writer, min(edits), ids))
    groups = [
        (field, list(rows))
        for field, edits in fields.items()
        for _, rows in groupby(sorted(edits), lambda row: row >> _FOLD_SHIFT)
    ]
    left: list[Entry] = []
    for number, (field, rows) in enumerate(sorted(groups, key=lambda group: -len(group[1]))):
        packed = list(map(fields[field].__getitem__, rows))
        if number and time.monotonic() > deadline:
            left.append((field, rows, packed))
        else:
            values = Values.from_objects(list(map(unpack, packed)))
            write_field(writer, field, np.array(rows), values, new=False)
    append_tail(writer, left)


def _append_new(writer: Writer, rows: list[int], columns: dict[str, list[object]]) -> None:
    """Put new rows' values in the tail. Gaps need no entry."""
    entries = []
    for field, items in columns.items():
        own = rows
        if None in items:
            own = [row for row, item in zip(rows, items, strict=True) if item is not None]
            items = [item for item in items if item is not None]
        if own:
            entries.append((field, own, pack_each(items)))
    append_tail(writer, entries)


def _make_way(writer: Writer, is_small: bool) -> None:
    """Fold the tail if it is full, or if a write to the columns would come out from under it."""
    series = writer.header.series.get(TAIL)
    if series is None:
        return
    if not is_small:
        fold(writer)
    elif series.n_blocks >= TAIL_BLOCKS or (
        series.n_bytes > _LEAST_TAIL_BYTES
        and (
            series.n_bytes > min(row_bytes(writer.header) // 4, TAIL_BYTES)
            or sum(map(len, writer.database.read(read_tail).fields.values())) >= TAIL_VALUES
        )
    ):
        fold(writer, FOLD_SECONDS)

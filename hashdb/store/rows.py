"""Whole rows: reading, appending and deleting all their columns together."""

from collections.abc import Iterable, Iterator

import numpy as np

from hashdb.data.codes import code_bytes
from hashdb.data.results import Rows
from hashdb.store.codes import append_codes, read_codes
from hashdb.store.columns import read_labels, read_metadata, write_column, write_labels
from hashdb.store.flags import bitmap_rows, read_flags, set_flags
from hashdb.store.header import (
    CHECKPOINTS,
    DELETED,
    MAX_ROWS,
    METADATA,
    MODEL,
    TRAINED,
    Header,
)
from hashdb.store.ids import MAX_RUN, add_run, append_ids, read_ids
from hashdb.store.snapshot import View
from hashdb.store.vectors import append_vectors, read_vectors
from hashdb.store.writer import Writer

_CHUNK_BYTES = 16 << 20


def chunk_rows(header: Header, n_features: int = 0) -> int:
    """How many rows to hold in memory at a time."""
    vector_bytes = 4 * max(n_features, header.n_features)
    row_bytes = 256 + code_bytes(header.n_bits) + vector_bytes + 64 * len(header.columns)
    return 1 << max(_CHUNK_BYTES // row_bytes, 64).bit_length()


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


def read_rows(view: View, rows: np.ndarray) -> Rows:
    return Rows(
        ids=read_ids(view, rows),
        codes=read_codes(view, rows),
        label_sets=read_labels(view, rows),
        columns=read_metadata(view, rows),
        vectors=read_vectors(view, rows) if view.header.keep_vectors else None,
        trained=read_flags(view, TRAINED, rows),
    )


def append_rows(writer: Writer, chunks: Iterable[Rows]) -> None:
    """Append rows whose ids are new and whose columns have the header's kinds."""
    header = writer.header
    entries: list[np.ndarray] = []
    for chunk in chunks:
        start = header.n_rows
        if start + len(chunk) > MAX_ROWS:
            raise ValueError(f"an index holds at most {MAX_ROWS:,} rows; optimize() or shard it")
        rows = np.arange(start, start + len(chunk))
        append_codes(writer, start, chunk.codes)
        if chunk.vectors is not None:
            append_vectors(writer, start, chunk.vectors)
        if chunk.label_sets is not None:
            write_labels(writer, rows, chunk.label_sets, replace=False)
        for name, values in chunk.columns.items():
            write_column(writer, METADATA + name, rows, values)
        set_flags(writer, TRAINED, rows[chunk.trained])
        entries.append(append_ids(writer, chunk.ids))
        header.n_rows += len(chunk)
        if sum(map(len, entries)) >= MAX_RUN // 2:
            add_run(writer, np.concatenate(entries))
            entries = []
    if any(map(len, entries)):
        add_run(writer, np.concatenate(entries))


def delete_rows(writer: Writer, rows: np.ndarray) -> None:
    """Delete ascending live rows."""
    set_flags(writer, DELETED, rows)
    writer.header.n_deleted += len(rows)


def drop_rows(writer: Writer) -> None:
    """Empty the index. Its model, its columns' kinds and its next id stay."""
    header = writer.header
    for name in header.series.keys() - {MODEL, CHECKPOINTS}:
        writer.drop(name)
    header.n_rows = header.n_deleted = header.counted = header.zones_tried = 0
    header.runs = header.zones = header.cells = ()

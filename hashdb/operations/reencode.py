"""`reencode`: replace the model, and with it every code."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from hashdb.data.arguments import Progress, brief
from hashdb.data.codes import code_bytes
from hashdb.data.row_fields import parse_ids
from hashdb.errors import argument
from hashdb.model.encoder import Encoder
from hashdb.operations.stored_model import read_model, write_model
from hashdb.operations.zones import drop_zones
from hashdb.store.cells import drop_parts
from hashdb.store.codes import append_codes
from hashdb.store.database import system_errors
from hashdb.store.flags import bitmap_rows, live_bitmap, set_flags
from hashdb.store.header import CODES, TRAINED, VECTORS
from hashdb.store.ids import NOT_FOUND, find_rows, read_ids
from hashdb.store.rows import chunk_rows
from hashdb.store.vectors import append_vectors, read_vectors
from hashdb.store.writer import Writer


def reencode(
    writer: Writer, model: Encoder, batches: Any, threads: int, progress: Progress | None
) -> None:
    header = writer.header
    if batches is None and not header.keep_vectors and header.n_live:
        raise ValueError(
            f"this index keeps no vectors; pass {argument('vectors')} as batches of (ids, X)"
        )
    if batches is None and header.n_features not in (0, model.n_features):
        raise ValueError(
            f"the model takes {model.n_features} features, but the kept vectors have "
            f"{header.n_features}; pass {argument('vectors')} as batches of (ids, X)"
        )
    old = writer.database.read(lambda view: view.once(read_model))
    if batches is None and old is not None and header.n_features:
        model.check_columns(old.columns)
    if isinstance(batches, tuple) and len(batches) == 2 and hasattr(batches[1], "shape"):
        raise TypeError("vectors= takes batches; put a single one in a list, as in [(ids, X)]")
    write_model(writer, model)
    header.original_bits, header.kept_bits = model.n_bits, ()
    start_codes(writer, model.n_bits)
    writer.drop(TRAINED)
    if batches is None and header.keep_vectors:
        for rows in spans(header.n_rows, chunk_rows(header), "encoding", progress):
            vectors = writer.reread(read_vectors, np.arange(rows.start, rows.stop))
            append_codes(writer, rows.start, model.encode(vectors, threads=threads))
            set_flags(writer, TRAINED, rows.start + np.flatnonzero(model.trained_on(vectors)))
    else:
        _encode_batches(writer, model, () if batches is None else batches, threads, progress)


def start_codes(writer: Writer, n_bits: int) -> None:
    writer.header.n_bits = n_bits
    writer.drop(CODES)
    drop_zones(writer)


def _encode_batches(
    writer: Writer, model: Encoder, batches: Iterable[Any], threads: int, progress: Progress | None
) -> None:
    """Batches come in any order, so codes gather in memory and kept vectors in a scratch file."""
    header, database = writer.header, writer.database
    codes = np.zeros((header.n_rows, code_bytes(model.n_bits)), np.uint8)
    trained = np.zeros(header.n_rows, bool)
    place = np.full(header.n_rows, NOT_FOUND)  # among the vectors received
    received = 0
    with tempfile.TemporaryFile(dir=database.path) as scratch:
        for batch in batches:
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise TypeError(f"vectors= takes batches, as in [(ids, X)], got {brief(batch)}")
            rows = database.read(find_rows, parse_ids(batch[0], header.id_kind))
            vectors = model.parse(batch[1])[0]
            if len(rows) != len(vectors):
                raise ValueError(f"a batch has {len(rows)} ids for {len(vectors)} vectors")
            for start, chunk in vectors.chunks():
                here = rows[start : start + len(chunk)]
                here, chunk = here[here != NOT_FOUND], chunk[here != NOT_FOUND]
                codes[here] = model.encode(chunk, threads=threads)
                trained[here] = model.trained_on(chunk)
                place[here] = np.arange(received, received + len(here))
                received += len(here)
                if header.keep_vectors:
                    with system_errors(database.path):
                        scratch.write(chunk.tobytes())
                        scratch.flush()
                if progress:
                    progress("encoding", min(received, header.n_live), header.n_live)
        live = bitmap_rows(database.read(lambda view: view.once(live_bitmap)))
        if len(left_out := live[place[live] == NOT_FOUND]):
            example = brief(database.read(read_ids, left_out[:1])[0])
            raise ValueError(f"vectors= leaves out {len(left_out)} rows, such as id {example}")
        append_codes(writer, 0, codes)
        set_flags(writer, TRAINED, np.flatnonzero(trained))
        if header.keep_vectors:
            _replace_vectors(writer, scratch, place, model.n_features)


def _replace_vectors(writer: Writer, scratch: IO[bytes], place: np.ndarray, width: int) -> None:
    header = writer.header
    header.n_features = width
    writer.drop(VECTORS)
    drop_parts(writer)
    with system_errors(writer.database.path):
        scratch.write(bytes(4 * width))  # a last vector, for deleted rows
        scratch.flush()
    received = np.memmap(scratch, np.float32, "r").reshape(-1, width)
    for rows in spans(header.n_rows, chunk_rows(header), "", None):
        append_vectors(writer, rows.start, received[place[rows.start : rows.stop]])


def spans(n_rows: int, size: int, stage: str, progress: Progress | None) -> Iterator[range]:
    for start in range(0, n_rows, size):
        yield range(start, min(start + size, n_rows))
        if progress:
            progress(stage, min(start + size, n_rows), n_rows)

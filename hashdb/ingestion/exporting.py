"""Write an index's rows as an ordinary file, with its model beside it."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.arguments import PathLike, Progress
from hashdb.data.codes import code_bytes
from hashdb.data.paths import require_writable
from hashdb.data.results import Rows
from hashdb.errors import ConflictError
from hashdb.index import HashIndex
from hashdb.ingestion.cells import as_text, is_list, is_text
from hashdb.ingestion.escaping import CODE, ID, LABEL, VECTOR, column_name, escape
from hashdb.ingestion.files import COMPRESSIONS, split_suffixes
from hashdb.ingestion.source import Source
from hashdb.ingestion.table import InputError
from hashdb.model.encoder import Encoder

EXPORT_FORMATS = ("parquet", "csv", "tsv", "jsonl")
_MODEL_SUFFIX = ".model"
_BATCH_ROWS = 1 << 16
_BATCH_VALUES = 1 << 22
_TYPES = {
    None: pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.large_string(),
}


@dataclass(frozen=True)
class ExportReport:
    """`model` is where the model was written, if the index has one and the rows went to a file."""

    rows: int
    model: Path | None


def export(
    index: HashIndex | PathLike,
    file: PathLike,
    *,
    where: Any = None,
    format: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write the rows to `file`, or with "-" to standard output, and the model to `file`.model.

    `build_from_files` makes the same index again from the two. A failed export leaves no file.
    """
    if not isinstance(index, HashIndex):
        with HashIndex.open(index, readonly=True) as opened:
            return export(
                opened, file, where=where, format=format, overwrite=overwrite, progress=progress
            )
    name = os.fspath(file)
    format, compression = _format(name, format)
    beside = None if name == "-" else Path(name + _MODEL_SUFFIX)
    for target in (Path(name), beside) if beside else ():
        require_writable(target, overwrite)
    model, total, written = index.model, index.count(where), 0
    schema = _schema(index)
    width = schema.field(VECTOR).type.list_size if VECTOR in schema.names else 1

    def tables() -> Iterator[pa.Table]:
        nonlocal written
        for rows in index.batches(min(_BATCH_ROWS, _BATCH_VALUES // width + 1), where=where):
            if written == 0 and (index.model is not model or _schema(index) != schema):
                raise ConflictError("the index changed as the export began; run it again")
            yield _table(rows, schema)
            written += len(rows)
            if progress:
                progress("exporting", written, max(total, written))

    with _output(name, compression) as stream:
        if format == "parquet":
            _write_parquet(stream, schema, tables())
        else:
            with _as_utf8(stream) as text:
                if format == "jsonl":
                    _write_json(text, tables())
                else:
                    _write_csv(text, schema, tables(), "," if format == "csv" else "\t")
        if beside and model:
            model.save(beside)
        elif beside:
            beside.unlink(missing_ok=True)  # an earlier export's
    return ExportReport(written, beside if model else None)


def exported_model(source: Source) -> Encoder:
    """The model that was exported with a file's codes, or FileNotFoundError."""
    if source.layout.code != CODE:
        raise FileNotFoundError(f"{source.name} is not an export")
    return Encoder.load(f"{source.file.path}{_MODEL_SUFFIX}")


def _format(name: str, given: str | None) -> tuple[str, str | None]:
    with suppress(InputError):
        format, compression = split_suffixes(name, given)
        if name == "-" and compression:
            raise ValueError("standard output is not compressed; pipe it through a compressor")
        if format in EXPORT_FORMATS:
            return format, compression
    known = ", ".join(EXPORT_FORMATS)
    raise ValueError(f"{name}: export writes {known}; name the file so, or set --format")


def _schema(index: HashIndex) -> pa.Schema:
    first = next(iter(index.batches(1)), None)
    fields = {ID: _TYPES[index.id_kind or "int"]}
    if first is not None and first.label_sets is not None:
        label = _TYPES[index.label_kind]
        fields[LABEL] = pa.list_(label) if first.label_sets.multi else label
    fields |= {column_name(name): _TYPES[kind] for name, kind in index.columns.items()}
    fields[CODE] = pa.binary(code_bytes(index.n_bits))
    if first is not None and first.vectors is not None:
        fields[VECTOR] = pa.list_(pa.float32(), first.vectors.shape[1])
    return pa.schema(fields)


def _table(rows: Rows, schema: pa.Schema) -> pa.Table:
    codes = pa.py_buffer(np.ascontiguousarray(rows.codes))
    columns = {
        ID: rows.ids,
        LABEL: rows.labels,
        CODE: pa.Array.from_buffers(schema.field(CODE).type, len(rows), [None, codes]),
    }
    if rows.vectors is not None:
        flat = pa.array(rows.vectors.ravel())
        columns[VECTOR] = pa.FixedSizeListArray.from_arrays(flat, rows.vectors.shape[1])
    for name, values in rows.columns.items():
        known = values.kind is not None
        columns[column_name(name)] = (
            pa.array(values.data, _TYPES[values.kind], ~values.present)
            if known
            else [None] * len(rows)
        )
    return pa.table(columns, schema)


@contextmanager
def _output(name: str, compression: str | None) -> Iterator[IO[bytes]]:
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(name).resolve()
    with TemporaryDirectory(prefix=".hashdb-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with COMPRESSIONS.get(compression or "", open)(draft, "wb") as stream:
            yield stream
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


@contextmanager
def _as_utf8(stream: IO[bytes]) -> Iterator[IO[str]]:
    text = TextIOWrapper(stream, "utf-8", newline="")
    try:
        yield text
    finally:
        text.detach()  # flushes, and leaves standard output open


def _write_parquet(stream: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    from pyarrow.parquet import ParquetWriter

    repeating = [name for name in schema.names if name not in (ID, CODE, VECTOR)]
    with ParquetWriter(stream, schema, use_dictionary=repeating) as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(
    text: IO[str], schema: pa.Schema, tables: Iterable[pa.Table], separator: str
) -> None:
    def cells(name: str, column: pa.Array) -> list[Any]:
        if name == CODE:  # without the prefix, a spreadsheet takes some codes for numbers
            return ["0x" + code.hex() for code in column.to_pylist()]
        if name == VECTOR:
            return _vector_texts(column)
        if is_list(column.type):
            return as_text(column).to_pylist()
        return (escape(column) if is_text(column.type) else column).to_pylist()

    writer = csv.writer(text, delimiter=separator)
    writer.writerow(escape(pa.array(schema.names)).to_pylist())
    for table in tables:
        columns = [cells(name, table[name].combine_chunks()) for name in schema.names]
        writer.writerows(zip(*columns, strict=True))


def _write_json(text: IO[str], tables: Iterable[pa.Table]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=bytes.hex).encode
    for table in tables:
        if VECTOR in table.column_names:
            rows = map(encode, table.drop_columns(VECTOR).to_pylist())
            vectors = _vector_texts(table[VECTOR].combine_chunks())
            pairs = zip(rows, vectors, strict=True)
            text.writelines(f'{row[:-1]}, "{VECTOR}": {vector}}}\n' for row, vector in pairs)
        else:
            text.writelines(encode(row) + "\n" for row in table.to_pylist())


def _vector_texts(vectors: pa.Array) -> list[str]:
    """Each number with the fewest digits that give the same float32 back."""
    numbers = vectors.cast(pa.list_(pa.float32())).cast(pa.list_(pa.string()))
    return [f"[{text}]" for text in pc.binary_join(numbers, ",").to_pylist()]

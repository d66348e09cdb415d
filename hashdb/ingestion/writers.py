"""Write stored rows as Parquet, CSV, TSV or JSON Lines, so that reading gives them back exactly."""

import csv
from codecs import getwriter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.arrow import to_python
from hashdb.data.results import Rows
from hashdb.errors import ConflictError
from hashdb.ingestion import escaping
from hashdb.ingestion.escaping import CODE, DOCUMENT, ID, LABEL, VECTOR, escape, tagged, to_json

Columns = dict[str, Any]
Types = dict[str, pa.DataType]
Batches = Callable[[str], Iterator[Columns]]
"""Makes a pass over the rows, under the name of a stage for progress."""

_TYPES: dict[Any, Any] = {"bool": pa.bool_(), "int": pa.int64(), "text": pa.large_string()}


def as_columns(rows: Rows, kinds: dict[str, Any], has_documents: bool) -> Columns:
    """Without a model the codes are empty, but their column still marks the file as an export."""
    columns: Columns = {ID: rows.ids, LABEL: rows.labels}
    for name in kinds:
        columns[escaping.column_name(name, has_documents)] = rows.columns[name].objects()
    width, data = rows.codes.shape[1], [None, pa.py_buffer(np.ascontiguousarray(rows.codes))]
    codes = pa.Array.from_buffers(pa.binary(width), len(rows), data)
    columns[CODE] = codes if width else codes.cast(pa.binary())
    if has_documents:
        columns[DOCUMENT] = np.array(rows.documents, object)
    if rows.vectors is not None and rows.vectors.shape[1]:
        flat = pa.array(rows.vectors.ravel())
        columns[VECTOR] = pa.FixedSizeListArray.from_arrays(flat, rows.vectors.shape[1])
    return {name: cells for name, cells in columns.items() if cells is not None}


def arrow_types(rows: Rows, kinds: dict[str, Any], label_kind: Any, has_documents: bool) -> Types:
    """Each column's type, or null where that depends on all its values."""
    columns = as_columns(rows, kinds, has_documents)
    own = {escaping.column_name(name, has_documents): kind for name, kind in kinds.items()}
    own = {ID: "text" if rows.ids.dtype == object else "int", DOCUMENT: "text"} | own
    own[LABEL] = None if rows.label_sets and rows.label_sets.multi else label_kind
    return {n: getattr(x, "type", _TYPES.get(own.get(n), pa.null())) for n, x in columns.items()}


def _write_parquet(stream: IO[bytes], types: Types, batches: Batches) -> None:
    """Lists, dicts and times get the Arrow type that holds all of a column's values, or JSON."""
    from pyarrow.parquet import ParquetWriter

    unsure = [name for name, type in types.items() if type == pa.null()]
    for columns in batches("surveying") if unsure else ():
        types = types | {name: _common_type(types[name], columns[name].tolist()) for name in unsure}
    repeating = [name for name in types if name not in (ID, CODE, DOCUMENT, VECTOR)]
    with ParquetWriter(stream, pa.schema(types), use_dictionary=repeating) as writer:
        for columns in batches("exporting"):
            for name in unsure:
                values = columns[name] = columns[name].tolist()
                if _common_type(types[name], values) != types[name]:
                    raise ConflictError("the index changed during the export; run it again")
                if types[name] == pa.json_():
                    columns[name] = [None if x is None else to_json(tagged(x)) for x in values]
            writer.write_table(pa.table(columns, writer.schema))


def _common_type(before: pa.DataType, values: list[Any]) -> pa.DataType:
    """A type that gives back both these values and those of the type `before`, or else JSON."""
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        cells = pa.array(values, pa.float64() if before == pa.float64() else None)
        type = pa.unify_schemas([pa.schema({"": t}) for t in (before, cells.type)]).field(0).type
        # Unifying would give a dict the keys of others, and Parquet has no dict without keys.
        fits = "struct<>" not in str(type) and ("struct" not in str(before) or type == before)
        is_float = type == pa.float64() and not any(isinstance(x, bool) for x in values)
        if fits and (is_float or to_json(to_python(cells.cast(type))) == to_json(values)):
            return type
    return pa.json_()


def _write_delimited(separator: str, stream: IO[bytes], types: Types, batches: Batches) -> None:
    def spell(value: Any) -> Any:
        if isinstance(value, str):
            return escape(value)
        if isinstance(value, bytes):  # without 0x, a spreadsheet takes some codes for numbers
            return "0x" + value.hex()
        if isinstance(value, list | dict | bool) or value in (np.inf, -np.inf):
            return to_json(tagged(value))
        return value.isoformat() if isinstance(value, date) else value

    writer = csv.writer(getwriter("utf-8")(stream), delimiter=separator)
    writer.writerow(map(escape, types))
    for columns in batches("exporting"):
        cells = [_texts(x) if n == VECTOR else map(spell, x.tolist()) for n, x in columns.items()]
        writer.writerows(zip(*cells, strict=True))


def _write_json(stream: IO[bytes], types: Types, batches: Batches) -> None:
    for columns in batches("exporting"):
        ends = ["}\n"] * len(columns[ID])
        if VECTOR in columns:
            ends = [f', "{VECTOR}": {text}}}\n' for text in _texts(columns.pop(VECTOR))]
        lists = {name: tagged(cells.tolist()) for name, cells in columns.items()}
        lists[CODE] = [code.hex() for code in lists[CODE]]
        for end, *row in zip(ends, *lists.values(), strict=True):
            stream.write((to_json(dict(zip(lists, row, strict=True)))[:-1] + end).encode())


def _texts(vectors: pa.Array) -> list[str]:
    """Each number with the fewest digits that give the same float32 back."""
    numbers = vectors.cast(pa.list_(pa.float32())).cast(pa.list_(pa.string()))
    return [f"[{text}]" for text in pc.binary_join(numbers, ",").to_pylist()]


WRITERS: dict[str, Callable[[IO[bytes], Types, Batches], None]] = {
    "parquet": _write_parquet,
    "csv": partial(_write_delimited, ","),
    "tsv": partial(_write_delimited, "\t"),
    "jsonl": _write_json,
}

"""The one mapping from Arrow's types to ours, for data frames and for every file format.

Importing this module imports PyArrow, which is slow, so import it where it is first needed.
"""

import json
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, _LISTS) and not types.is_map(type)


def is_text(type: pa.DataType) -> bool:
    return type in _TEXTS


def is_bytes(type: pa.DataType) -> bool:
    return type in _BYTES or types.is_fixed_size_binary(type)


def kind_of_type(type: pa.DataType) -> str | None:
    """What values of an Arrow type become. TypeError if they have no place here.

    The kinds are "bool", "int", "float", "text", "date", "time" (an instant), "list", "dict",
    "json" (any of these, row by row) and None (no value at all). Bytes, UUIDs and times of day
    become text.
    """
    if types.is_dictionary(type) or types.is_run_end_encoded(type):
        return kind_of_type(type.value_type)
    if types.is_null(type):
        return None
    if types.is_boolean(type) or type == pa.bool8():
        return "bool"
    if types.is_integer(type) or (types.is_decimal(type) and type.scale <= 0):
        return "int"
    if types.is_floating(type) or types.is_decimal(type):
        return "float"
    if is_text(type) or is_bytes(type) or types.is_time(type) or type == pa.uuid():
        return "text"
    if types.is_date(type):
        return "date"
    if types.is_timestamp(type):
        return "time"
    if is_list(type) or isinstance(type, pa.FixedShapeTensorType):
        return "list"
    if types.is_struct(type) or (types.is_map(type) and is_text(type.key_type)):
        return "dict"
    if isinstance(type, pa.JsonType):
        return "json"
    raise TypeError(f"values of the type {type} cannot be stored; make them numbers or text")


def decoded(column: Any) -> pa.Array:
    """One Arrow array with the same values, but no chunks, dictionary or other packing.

    `column` is anything that Arrow takes: its own arrays, NumPy's, or a pandas or Polars series.
    """
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        streams = hasattr(column, "__arrow_c_stream__")
        column = pa.chunked_array(column) if streams else pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(column.type):
        return decoded(pc.run_end_decode(column))
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.storage
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def plain(column: Any) -> pa.Array:
    """A column of single values in its kind's usual type. Nested ones are only decoded.

    Those types are bool, int64, float64, string, date32, and timestamps in microseconds. NaN
    becomes null. ValueError if an integer is outside int64.
    """
    cells = decoded(column)
    match kind_of_type(cells.type):
        case "bool":
            return (cells.storage if cells.type == pa.bool8() else cells).cast(pa.bool_())
        case "int":
            try:
                return cells.cast(pa.int64())
            except pa.ArrowInvalid:
                value = max(cells.drop_null().to_pylist(), key=abs)
                raise ValueError(f"{value} is outside int64; pass it as text") from None
        case "float":
            cells = _as_written(cells)
            return pc.if_else(pc.is_nan(cells), None, cells)
        case "text" if not is_text(cells.type):
            return pa.array(map(_spelled, cells.to_pylist()), pa.large_string())
        case "date":
            return cells.cast(pa.date32(), safe=False)
        case "time":
            return cells.cast(pa.timestamp("us", cells.type.tz), safe=cells.type.unit != "ns")
    return cells


def to_python(column: Any) -> list[Any]:
    """Each row's value: None, bool, int, float, str, date, datetime, or a list or dict of them."""
    cells = plain(column)
    kind = kind_of_type(cells.type)
    if kind == "json":
        return [None if text is None else json.loads(text) for text in cells.storage.to_pylist()]
    if kind not in ("list", "dict"):
        return cells.to_pylist()
    values: list[Any]
    if types.is_struct(cells.type):
        names, fields = cells.type.names, map(to_python, cells.flatten())
        values = [dict(zip(names, row, strict=True)) for row in zip(*fields, strict=True)]
        values = values or [{} for _ in range(len(cells))]
    elif types.is_map(cells.type):
        pairs = to_python(cells.cast(pa.list_(cells.type.field(0))))
        values = [dict(pair.values() for pair in row or ()) for row in pairs]
    else:
        items, sizes = to_python(cells.flatten()), cells.value_lengths().fill_null(0).to_pylist()
        values = [items[end - n : end] for n, end in zip(sizes, accumulate(sizes), strict=True)]
    for row in np.flatnonzero(cells.is_null()).tolist():
        values[row] = None
    return values


def to_numpy(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """A column's values, and which rows have one. Where none is, the value is a filler.

    The values are bool, int64 or float64 where the kind is, and else those of `to_python`.
    """
    cells = plain(column)
    kind = kind_of_type(cells.type)
    if kind in ("bool", "int", "float"):
        filled = cells.fill_null(False if kind == "bool" else 0) if cells.null_count else cells
        return filled.to_numpy(zero_copy_only=False), np.asarray(cells.is_valid())
    if kind == "text":
        return cells.to_numpy(zero_copy_only=False), np.asarray(cells.is_valid())
    values = to_python(cells)
    present = np.array([value is not None for value in values], bool)
    return np.fromiter(values, object, len(values)), present


def _as_written(cells: pa.Array) -> pa.Array:
    """The float64 that has the same shortest digits, so that a float32 19.99 equals 19.99."""
    if cells.type == pa.float16():  # Arrow would print it with the digits of a float32
        cells = pa.array(cells.to_numpy(zero_copy_only=False).astype(str))
    elif cells.type != pa.float64():
        cells = cells.cast(pa.string())
    return cells.cast(pa.float64())


def _spelled(value: Any) -> str | None:
    return value if value is None else value.hex() if isinstance(value, bytes) else str(value)

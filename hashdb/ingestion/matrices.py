"""Turn a chunk's vector and code columns into matrices."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.arguments import brief
from hashdb.data.arrow import is_bytes, is_list, is_text
from hashdb.data.codes import parse_codes
from hashdb.ingestion.cells import first_uncastable, to_arrow
from hashdb.ingestion.table import BadRow

_WRAPPERS = r"np\.\w+\(|array\(|tensor\(|,\s*dtype=[\w.]+|\)"


def vectors_from_column(name: str, cells: Any, width: int | None) -> np.ndarray:
    """From a matrix, a list per row, or lists written as text. `width` is what row 1 had."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub":
        return cells.reshape(len(cells), -1)
    lists = to_arrow(cells)
    _refuse_gaps(name, lists)
    if is_text(lists.type):
        lists = _split(name, lists)
    if not is_list(lists.type):
        raise ValueError(f"column {name!r} must hold lists of numbers, got {lists.type}")
    lengths = pc.list_value_length(lists).to_numpy()
    width = width or int(lengths[0])
    if width == 0 or (lengths != width).any():
        row = np.argmax((lengths != width) | (lengths == 0))
        expected = f", but row 1 has {width}" if width else ""
        raise BadRow(row, f"column {name!r} has {lengths[row]} numbers{expected}")
    try:
        return _numbers(name, lists.flatten()).reshape(len(lists), width)
    except BadRow as fault:
        raise BadRow(fault.position // width, str(fault)) from None


def vectors_from_columns(columns: dict[str, Any], decimal_comma: bool) -> np.ndarray:
    """From one column per dimension."""
    dimensions = []
    for name, column in columns.items():
        cells = to_arrow(column)
        if decimal_comma and is_text(cells.type):
            cells = pc.replace_substring(cells, ",", ".")
        dimensions.append(_numbers(name, cells))
    with np.errstate(over="ignore"):  # what overflows is refused later, as infinite
        return np.array(dimensions, np.float32).T


def codes_from_column(name: str, cells: Any, width: int | None) -> np.ndarray:
    """From packed bytes, bits, 64-bit words, hex text or lists of byte values."""
    if isinstance(cells, np.ndarray) and cells.dtype != object:
        return np.packbits(cells, axis=-1) if cells.dtype == bool else parse_codes(cells, 64)[0]
    cells = to_arrow(cells)
    _refuse_gaps(name, cells)
    if is_list(cells.type) or (is_text(cells.type) and cells[0].as_py().lstrip().startswith("[")):
        matrix = vectors_from_column(name, cells, None if is_list(cells.type) else width)
        if matrix.dtype in (bool, np.int8, np.uint64):
            return codes_from_column(name, matrix, width)
        if (odd := (matrix < 0) | (matrix > 255) | (matrix != np.round(matrix))).any():
            problem = f"column {name!r} must list bytes from 0 to 255, got {matrix[odd][0]}"
            raise BadRow(np.argmax(odd.any(axis=1)), problem)
        return matrix.astype(np.uint8)
    if pa.types.is_fixed_size_binary(cells.type):
        size = cells.type.byte_width
        return np.frombuffer(cells.buffers()[1], (np.uint8, size), len(cells), cells.offset * size)
    if cells.type in (pa.uint64(), pa.int64()):
        return parse_codes(cells.to_numpy().view(np.uint64), 64)[0]
    if not (is_text(cells.type) or is_bytes(cells.type)):
        raise ValueError(f"column {name!r} must hold hex text, bytes or uint64, got {cells.type}")
    with suppress(ValueError):
        if (codes := parse_codes(cells.to_pylist(), 64)[0]).shape[1] == (width or codes.shape[1]):
            return codes
    for row, cell in enumerate(cells.to_pylist()):
        try:
            length = parse_codes(cell, 64)[0].shape[1]
        except ValueError as error:
            raise BadRow(row, str(error)) from None
        if length != (width := width or length):
            break
    raise BadRow(row, f"code {brief(cell)} has {length} bytes, but row 1's has {width}")


def _split(name: str, cells: pa.Array) -> pa.Array:
    """Lists as JSON, Python, NumPy or PostgreSQL write them."""
    first = cells[0].as_py()
    if "..." in first:
        mend = (
            "NumPy shortened it when the file was written; write it with .tolist(), or as Parquet"
        )
        raise BadRow(0, f"column {name!r} holds only the ends of a vector: {mend}")
    if "(" in first.lstrip("( "):
        cells = pc.replace_substring_regex(cells, _WRAPPERS, "")
    cells = pc.ascii_trim(cells, "[](){}' \t\r\n")
    return pc.split_pattern(cells, ",") if "," in first else pc.ascii_split_whitespace(cells)


def _numbers(name: str, cells: pa.Array) -> np.ndarray:
    _refuse_gaps(name, cells)
    if not pa.types.is_primitive(cells.type) or pa.types.is_temporal(cells.type):
        if is_text(cells.type):
            with suppress(pa.ArrowInvalid):  # most files need no trimming, which is a pass more
                cells[:2].cast(pa.float32())
                return cells.cast(pa.float32()).to_numpy()
            cells = pc.ascii_trim(cells, " \t\r\n\"'")
        try:
            cells = cells.cast(pa.float32())
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            position = first_uncastable(cells, pa.float32()) or 0
            value = brief(cells[position].as_py())
            raise BadRow(position, f"column {name!r} has {value} where a number must be") from None
    return cells.to_numpy(zero_copy_only=False)


def _refuse_gaps(name: str, cells: pa.Array) -> None:
    if cells.null_count:
        position = pc.index(cells.is_null(), True).as_py()
        raise BadRow(position, f"column {name!r} lacks a value; fill it in or remove the row")

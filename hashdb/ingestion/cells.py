"""Turn the cells of ids, labels and metadata into typed Arrow columns, changing no value."""

import ast
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.arguments import brief
from hashdb.ingestion.table import BadRow

# Only spellings that a number would be written in count as one: 007 and +4420 are text.
_INTEGER = r"0|-?[1-9]\d{0,18}"
_WHOLE = r"(0|-?[1-9]\d{0,14})(\.0+)?|-?\d\.0{18}e\+00|-?\d\.\d0{17}e\+01|\d\.\d\d0{16}e\+02"
_FLOAT = r"-?(0|[1-9]\d{0,14}|((0|[1-9]\d*)?\.\d+|(0|[1-9]\d*)\.?)([eE][-+]?\d+)|(0|[1-9]\d*)?\.\d+|[iI]nf(inity)?)"
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
_PATTERNS = {
    "bool": "(?i:true|false)",
    "int": _INTEGER,
    "whole": _WHOLE,
    "float": _FLOAT,
    "list": rf"\[\s*(({_ITEM})([\s,]+({_ITEM}))*[\s,]*)?\]",
}
_GAPS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", r"\N"]
_ARROW_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64()}
NUMBERS = ("int", "whole", "float")


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.string_view())


def kind_of_type(type: pa.DataType) -> str | None:
    if pa.types.is_dictionary(type):
        return kind_of_type(type.value_type)
    if pa.types.is_null(type):
        return None
    if pa.types.is_boolean(type):
        return "bool"
    if pa.types.is_integer(type) or (pa.types.is_decimal(type) and type.scale == 0):
        return "int"
    if pa.types.is_floating(type) or pa.types.is_decimal(type):
        return "float"
    return "list" if is_list(type) else "text"


def kind_of_text(cells: pa.Array, decimal_comma: bool) -> str | None:
    """The narrowest kind that holds every cell. Words such as NA fit any kind."""
    if cells.null_count == len(cells):
        return None
    values = _bare(cells, decimal_comma).drop_null()
    if len(values) == 0:
        return "gaps"
    for kind in _PATTERNS:
        if all(pc.all(_matches(part, kind)).as_py() for part in (values[:1], values)):
            if kind == "int" and first_uncastable(values, pa.int64()) is not None:
                return "text"
            return kind
    return "list" if pc.any(_matches(values, "list")).as_py() else "text"


def spoilt_number(cells: pa.Array, decimal_comma: bool, numbers_before: int) -> int | None:
    """Where most cells are numbers, the first that is neither a number nor a code such as A12."""
    bare = _bare(cells, decimal_comma)
    numbers = _matches(bare, "float")
    if numbers.true_count + numbers_before <= numbers.false_count:
        return None
    codes = pc.match_substring_regex(pc.utf8_trim_whitespace(cells), r"^([\w+\-]*\w)?$")
    position = pc.index(pc.or_(numbers, codes), False).as_py()
    return None if position < 0 else position


def common_kind(kinds: Iterable[str | None]) -> str | None:
    found = set(kinds) - {None}
    if len(found) > 1:
        found.discard("gaps")
    if len(found) <= 1:
        return found.pop() if found else None
    if "list" in found:
        return "list"
    return max(found, key=NUMBERS.index) if found <= set(NUMBERS) else "text"


def to_arrow(cells: Any) -> pa.Array:
    """A plain Arrow array from a chunk's column. A matrix becomes a list per row."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind == "S":
            cells = np.char.decode(cells, "utf-8")
        elif cells.dtype == object:  # HDF5's text of any length
            cells = np.array([cell.decode() for cell in cells.ravel()]).reshape(cells.shape)
        flat = pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False).ravel())
        if cells.ndim == 1:
            return flat
        return pa.FixedSizeListArray.from_arrays(flat, int(np.prod(cells.shape[1:])))
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


def as_kind(name: str, cells: pa.Array, kind: str | None, decimal_comma: bool) -> pa.Array:
    """The cells as `kind`; refused, with its position, if one of them would change."""
    if kind is None or cells.null_count == len(cells):
        return pa.nulls(len(cells))
    if kind == "text":
        return as_text(cells)
    if kind == "list":
        if is_text(cells.type):
            return _list_array(name, [_parse_list(cell) for cell in cells.to_pylist()])
        return cells
    typed = cells
    if is_text(cells.type):
        typed = _bare(cells, decimal_comma)
        fits = _matches(typed, kind)
        if kind == "int" and not pc.all(fits).as_py():
            fits = pc.or_(fits, _matches(typed, "whole"))
            if pc.all(fits).as_py():
                typed = typed.cast(pa.float64())
        misfit = pc.index(fits, False).as_py()
        if misfit >= 0:
            raise _misfit(name, cells, misfit, kind)
    elif (kind_of_type(cells.type) == "bool") != (kind == "bool"):
        raise _misfit(name, cells, pc.index(cells.is_valid(), True).as_py(), kind)
    if pa.types.is_floating(typed.type):
        typed = typed.cast(pa.float64())
        typed = pc.if_else(pc.is_nan(typed), None, typed)
    try:
        return typed.cast(_ARROW_TYPES[kind])
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise _misfit(name, cells, first_uncastable(typed, _ARROW_TYPES[kind]) or 0, kind) from None


def first_uncastable(cells: pa.Array, type: pa.DataType) -> int | None:
    """Arrow refuses a cast without saying where, so halve the array until one cell is left."""
    try:
        cells.cast(type)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        if len(cells) <= 1:
            return 0
        half = len(cells) // 2
        left = first_uncastable(cells[:half], type)
        return half + (first_uncastable(cells[half:], type) or 0) if left is None else left
    return None


def _misfit(name: str, cells: pa.Array, position: int, kind: str) -> BadRow:
    value = brief(cells[position].as_py())
    return BadRow(position, f"column {name!r} holds {kind} values, so it cannot take {value}")


def _matches(cells: pa.Array, kind: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^({_PATTERNS[kind]})$")


def _bare(cells: pa.Array, decimal_comma: bool) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    if decimal_comma:  # a point there groups thousands, so it must not pass for a decimal point
        cells = pc.replace_substring(cells, ".", "_")
        cells = pc.replace_substring_regex(cells, r"^(-?\d+),(\d+([eE][-+]?\d+)?)$", r"\1.\2")
    return pc.if_else(pc.is_in(cells, pa.array(_GAPS)), None, cells)


def as_text(cells: pa.Array) -> pa.Array:
    """Dates become ISO text, bytes hex, and nested values JSON."""
    if is_text(cells.type):
        return cells
    if kind_of_type(cells.type) in _ARROW_TYPES or pa.types.is_temporal(cells.type):
        return cells.cast(pa.string())
    nested = partial(json.dumps, ensure_ascii=False, default=_scalar_text)
    spell: Callable[[Any], str] = nested if pa.types.is_nested(cells.type) else _scalar_text
    texts = [None if value is None else spell(value) for value in cells.to_pylist()]
    return pa.array(texts, pa.large_string())


def _scalar_text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _parse_list(cell: str | None) -> list[Any] | None:
    """A list as JSON, Python or NumPy prints it."""
    if cell is None or cell.strip() in _GAPS:
        return None
    if not re.fullmatch(_PATTERNS["list"], cell.strip()):
        return [int(cell) if re.fullmatch(_INTEGER, cell) else cell]
    try:
        return json.loads(cell)
    except ValueError:
        items = re.findall(_ITEM, cell)
        return [ast.literal_eval(item) if item[0] in "'\"" else int(item) for item in items]


def _list_array(name: str, lists: list[list[Any] | None]) -> pa.Array:
    try:
        return pa.array(lists)
    except pa.ArrowException, OverflowError:
        types = [{type(item) for item in items or ()} for items in lists]
        first = next(found for found in types if found)
        position = next((row for row, found in enumerate(types) if len(found | first) > 1), 0)
        problem = f"column {name!r} must list only integers or only text, got "
        raise BadRow(position, problem + brief(lists[position])) from None

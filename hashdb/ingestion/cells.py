"""Turn the cells of ids, labels, documents and metadata into typed columns, changing no value."""

import ast
import json
import re
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.arguments import brief
from hashdb.data.arrow import decoded, is_text, kind_of_type, plain, to_python
from hashdb.data.labels import parse_labels
from hashdb.ingestion.escaping import parse_time, to_json, untagged
from hashdb.ingestion.table import BadRow, Table

NUMBERS = ("int", "whole", "float")
# Only spellings that a number would be written in count as one: 007 and +4420 are text.
_PATTERNS = {
    "bool": "(?i:true|false)",
    "int": r"0|-?[1-9]\d{0,18}",
    "whole": r"(0|-?[1-9]\d{0,14})(\.0+)?|-?\d\.0{18}e\+00|-?\d\.\d0{17}e\+01|\d\.\d\d0{16}e\+02",
    "float": r"-?(0|[1-9]\d{0,14}|[1-8]\d{15}|((0|[1-9]\d*)?\.\d+|(0|[1-9]\d*)\.?)([eE][-+]?\d+)"
    r"|(0|[1-9]\d*)?\.\d+|[iI]nf(inity)?)",
    "time": r"\d{4}-[01]\d-[0-3]\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[-+]\d\d(:?\d\d){0,2})?)?",
    "nested": r"""(?s:\[\s*(([-'"\d\[{.]|np\.|(?i:true|false|null|none)).*)?\]|\{\s*(['"].*)?\})""",
    "long int": r"-?[1-9]\d{15,}",
    "blank": r"\s*",
    "word": r"[A-Za-z_+\-]*[A-Za-z_]",
    "code": r"[\w+\-]*\w",
    "text": "(?s:.*)",
}
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d[\d.e+\-]*+|True|False"""
_SPACED_LIST = re.compile(rf"\[\s*({_ITEM})(\s+({_ITEM}))*\s*\]")
_NUMPY_SCALAR = re.compile(rf"\bnp\.\w+\(({_ITEM})\)")
_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "NaT", r"\N")
_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64()}
_READERS: dict[str, Any] = {"bool": lambda text: text.lower() == "true", "int": int, "float": float}


def matches(cells: pa.Array, kind: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^({_PATTERNS[kind]})$")


def bare(cells: pa.Array, decimal_comma: bool = False) -> pa.Array:
    """Text without its outer spaces, with decimal points, and with words such as NA as null."""
    cells = pc.utf8_trim_whitespace(cells)
    if decimal_comma:  # a point there groups thousands, so it must not pass for a decimal point
        cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.(\d)", r"\1'\2")
        cells = pc.replace_substring_regex(cells, r"^(-?\d+),(\d+([eE][-+]?\d+)?)$", r"\1.\2")
    return pc.if_else(pc.is_in(cells, pa.array(_GAPS)), None, cells)


def to_arrow(cells: Any) -> pa.Array:
    """A plain Arrow array from a chunk's column. A matrix becomes a list for each row."""
    if not isinstance(cells, np.ndarray):
        return decoded(cells)
    if cells.dtype == object or cells.dtype.kind == "S":  # HDF5's text, or its lists of any length
        values = pa.array(cells.ravel().tolist())
        values = values.cast(pa.string()) if values.type == pa.binary() else values
    else:
        values = pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False).ravel())
    if cells.ndim == 1:
        return values
    return pa.FixedSizeListArray.from_arrays(values, int(np.prod(cells.shape[1:])))


def as_kind(name: str, cells: Any, kind: str | None, table: Table) -> pa.Array:
    """The cells as bool, int, float or text; BadRow for one that would change."""
    cells = typed = to_arrow(cells)
    own = kind_of_type(cells.type)
    if kind is None or cells.null_count == len(cells):
        return pa.nulls(len(cells))
    if kind == "text" and is_text(cells.type):
        return (
            pc.replace_substring_regex(cells, "^'", "", max_replacements=1)
            if table.escaped
            else cells
        )
    if kind == "text" and own in ("text", *_TYPES):
        return (cells if own == "int" else plain(cells)).cast(pa.large_string())
    if kind == "text":
        texts = [x.isoformat() if isinstance(x, date) else to_json(x) for x in to_python(cells)]
        return pa.array(texts, pa.large_string(), np.asarray(cells.is_null()))
    if is_text(cells.type):
        typed = bare(as_kind(name, cells, "text", table), table.decimal_comma)
        fits = matches(typed, kind)
        if kind == "int" and fits.false_count:
            fits = pc.or_(fits, matches(typed, "whole"))
            typed = typed if fits.false_count else typed.cast(pa.float64())
        if fits.false_count:
            raise _misfit(name, cells, pc.index(fits, False).as_py(), kind)
    elif own not in (["bool"] if kind == "bool" else NUMBERS):
        raise _misfit(name, cells, pc.index(cells.is_valid(), True).as_py(), kind)
    elif own != "int":
        typed = plain(cells)
    if (row := first_uncastable(typed, _TYPES[kind])) is not None:
        raise _misfit(name, cells, row, kind)
    return typed.cast(_TYPES[kind])


def as_metadata(name: str, cells: Any, kind: str | None, table: Table) -> Any:
    """An Arrow column, or an array of Python values. `kind` says how to read text that spells."""
    if name in table.types:
        cells = to_arrow(cells)
        if (own := kind_of_type(cells.type)) not in ("list", "dict", "json"):
            return plain(cells)
        values = (
            untagged(to_python(cells)) if table.is_export and own == "json" else to_python(cells)
        )
    elif kind in ("time", "nested", "mixed"):
        values = _parsed(name, cells, kind, table)
    else:
        return as_kind(name, cells, "float" if kind == "whole" else kind, table)
    return np.fromiter(values, object, len(values))


def as_ids(name: str, cells: Any, kind: str | None, table: Table) -> pa.Array:
    ids = as_kind(name, cells, kind, table)
    missing = pc.equal(ids, "").fill_null(True) if is_text(ids.type) else ids.is_null()
    if missing.true_count:
        raise BadRow(pc.index(missing, True).as_py(), "its id is missing")
    return ids


def as_labels(name: str, cells: Any, kind: str | None, table: Table, unlabeled: Any) -> pa.Array:
    """One label, or one list of them, for each row. `unlabeled` is the label that means none."""
    if kind != "nested":
        labels = as_kind(name, cells, kind, table)
        if is_text(labels.type) and name not in table.types and not table.is_export:
            labels = pc.utf8_trim_whitespace(labels)  # a stray space would make a class of its own
            labels = pc.if_else(pc.equal(labels, ""), None, labels)
        if unlabeled is None or labels.null_count == len(labels):
            return labels
        return pc.if_else(pc.equal(labels.cast(pa.string()), str(unlabeled)), None, labels)
    if isinstance(cells, np.ndarray) and cells.ndim > 1:  # perhaps a matrix of 0 and 1
        values = parse_labels(cells, len(cells)).to_array().tolist()
    elif name in table.types:
        values = to_python(to_arrow(cells))
    else:
        values = _parsed(name, cells, "labels", table)
    lists = [value if isinstance(value, list | None) else [value] for value in values]
    if unlabeled is not None:
        lists = [[x for x in row or () if str(x) != str(unlabeled)] for row in lists]
    try:
        return pa.array(lists)
    except pa.ArrowException, OverflowError:
        types = [{type(item) for item in items or ()} for items in lists]
        first = next(filter(None, types))
        row = next((row for row, found in enumerate(types) if len(found | first) > 1), 0)
        problem = f"column {name!r} must list only integers or only text, got {brief(lists[row])}"
        raise BadRow(row, problem) from None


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


def _misfit(name: str, cells: pa.Array, row: int, kind: str) -> BadRow:
    value = brief(cells[row].as_py())
    return BadRow(row, f"column {name!r} holds {kind} values, so it cannot take {value}")


def _parsed(name: str, cells: pa.Array, kind: str, table: Table) -> list[Any]:
    """Each cell as the time, list or dict, or if "mixed" any value, that it spells; else text."""

    def parse(cell: str | None, text: str | None) -> Any:
        if cell is None or text is None:
            return cell if kind == "mixed" else None
        if kind == "time" or (kind == "mixed" and re.fullmatch(_PATTERNS["time"], text)):
            return parse_time(text)
        if kind == "mixed" and not table.escaped:
            for own, read in _READERS.items():
                if re.fullmatch(_PATTERNS[own], text):
                    return read(text)
        if text[0] in "[{" or (text[0] not in "'\"" and (table.escaped or kind == "labels")):
            with suppress(ValueError):
                return untagged(json.loads(text)) if table.is_export else json.loads(text)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if _SPACED_LIST.fullmatch(text):  # NumPy's way, where Python would join 'a' 'b'
                return list(map(ast.literal_eval, re.findall(_ITEM, text)))
            if text[0] in "[{":
                return json.loads(json.dumps(ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text))))
        return cell.removeprefix("'") if table.escaped else text if kind == "labels" else cell

    values: list[Any] = []
    texts = bare(cells, table.decimal_comma and kind == "mixed")
    try:
        values.extend(map(parse, cells.to_pylist(), texts.to_pylist(), strict=True))
    except ValueError:
        raise _misfit(name, cells, len(values), "time") from None
    return values

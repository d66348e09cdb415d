"""Users' metadata as columns of plain values, checked before anything is written.

A plain value is None, a bool, an int of 64 bits, a float, a str, a date, a datetime, or a list or
a dict with text keys of such values. It is of exactly that type, never of a subclass.
"""

from collections.abc import Mapping
from datetime import date, datetime
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from hashdb.data.arguments import as_column, brief
from hashdb.data.column import (
    INT64_MAX,
    SCALAR_KINDS,
    Values,
    common_kind,
    is_missing,
    kind_of,
    parse_values,
    plain_text,
    widen_floats,
)
from hashdb.data.row_fields import MAX_TEXT_CHARACTERS, check_text

MAX_NAME_CHARACTERS = 255
MAX_COLUMNS = 1000
MAX_NESTING = 64
MAX_ITEMS = 100_000  # in all the lists and dicts of one value
MAX_VALUE_CHARACTERS = 16_000_000  # in all the texts and keys of one value

_KINDS = {**SCALAR_KINDS, date: "time", datetime: "time", list: "list", dict: "dict"}
COLUMN_KINDS = (None, "mixed", *dict.fromkeys(_KINDS.values()))
"""What `index.columns` can say of a column."""


class Field(NamedTuple):
    """A metadata column, and which rows mentioned it; None if all did."""

    values: Values
    given: np.ndarray | None

    def take(self, positions: slice | np.ndarray) -> Field:
        return Field(self.values[positions], None if self.given is None else self.given[positions])


def parse_metadata(metadata: Any, n_rows: int, single: bool = False) -> dict[str, Field]:
    """Read a dict of columns, a table, or a list with a dict for each row.

    In a dict of columns, a scalar or a dict stands for every row. If the caller gave a `single`
    row, so does a list.
    """
    if metadata is None:
        return {}
    if isinstance(metadata, Mapping):
        names = list(metadata)
    elif hasattr(metadata, "columns"):
        names = list(getattr(metadata, "column_names", metadata.columns))
    else:
        dicts = metadata if type(metadata) is list else as_column("metadata", metadata).tolist()
        return _from_dicts(dicts, n_rows)
    return {
        name: Field(_column(name, metadata[name], n_rows, single), None)
        for name in _checked_names(names)
    }


def column_kind(values: Values) -> str | None:
    """What `index.columns` calls a column that holds just these values."""
    if values.kind != "any":
        return values.kind if values.present.any() else None
    return common_kind(map(_KINDS.get, set(map(type, values.data[values.present].tolist()))))


def plain_scalar(value: Any) -> Any:
    """A bool, number, text, date or time as a plain value; NotImplemented for anything else.

    The size of an int is not checked.
    """
    if value is None or type(value) in SCALAR_KINDS:
        return value
    match kind_of(type(value)):
        case "bool":
            return bool(value)
        case "int":
            return int(value)
        case "float":
            return float(str(value) if isinstance(value, np.float32 | np.float16) else value)
        case "text":
            return plain_text(value)
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        return _times(np.array([value]))[0]
    if isinstance(value, datetime):  # pandas' Timestamp is one
        return value if type(value) is datetime else datetime.combine(value.date(), value.timetz())
    return date.fromordinal(value.toordinal()) if isinstance(value, date) else NotImplemented


def _from_dicts(dicts: list[Any], n_rows: int) -> dict[str, Field]:
    if len(dicts) != n_rows:
        raise ValueError(f"got metadata for {len(dicts)} rows, but there are {n_rows}")
    if set(map(type, dicts)) != {dict}:
        for row, entry in enumerate(dicts):
            if not (isinstance(entry, Mapping) or is_missing(entry)):
                raise TypeError(f"the metadata of row {row} must be a dict, got {brief(entry)}")
        dicts = [dict(entry) if isinstance(entry, Mapping) else {} for entry in dicts]
    names = _checked_names(list(dict.fromkeys(chain.from_iterable(dicts))))
    if sum(map(len, dicts)) == len(names) * n_rows:
        return {
            name: Field(_from_items(name, [row[name] for row in dicts]), None) for name in names
        }
    owners: dict[str, list[int]] = {name: [] for name in names}
    for row, entry in enumerate(dicts):
        for name in entry:
            owners[name].append(row)
    fields = {}
    for name, rows in owners.items():
        found, places = _from_items(name, [dicts[row][name] for row in rows]), np.array(rows)
        values, given = Values.missing(found.kind, n_rows), np.zeros(n_rows, bool)
        values[places], given[places] = found, True
        fields[name] = Field(values, given)
    return fields


def _column(name: str, column: Any, n_rows: int, single: bool) -> Values:
    if (
        isinstance(column, str | Mapping)
        or not (isinstance(column, Values) or hasattr(column, "__iter__"))
        or (single and isinstance(column, list | tuple))
        or (single and isinstance(column, np.ndarray) and column.shape[:1] != (1,))
    ):
        value = _from_items(name, [column])
        return value if n_rows == 1 else value[np.zeros(n_rows, np.int64)]
    values = _from_items(name, column) if type(column) is list else _from_array(name, column)
    if len(values) != n_rows:
        raise ValueError(
            f"{_what(name)} has {len(values)} values for {n_rows} rows; pass one for each row, "
            "or the metadata as a list with a dict for each row"
        )
    return values


def _from_array(name: str, column: Any) -> Values:
    if isinstance(column, Values):
        return _from_items(name, column.tolist()) if column.data.dtype == object else column
    is_arrow = hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__")
    if (is_arrow or hasattr(column, "__arrow_array__")) and not _holds_objects(column):
        from hashdb.data.arrow import to_numpy

        try:
            data, present = to_numpy(column)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{_what(name)}: {error}") from None
        if data.dtype == object:
            return _from_items(name, data.tolist())
        return Values(kind_of(data.dtype.type), data, present)
    array = as_column(_what(name), column)
    if array.dtype.kind == "M" and array.ndim == 1:
        return Values.from_objects(_times(array))
    if array.dtype == object or array.ndim > 1:
        return _from_items(name, list(array))
    return parse_values(_what(name), widen_floats(array) if array.dtype.kind == "f" else array)


def _holds_objects(column: Any) -> bool:
    """Whether a pandas or Polars column holds Python's own values, which Arrow would change."""
    return str(getattr(column, "dtype", "")).lower() == "object"


def _from_items(name: str, items: list[Any]) -> Values:
    types = set(map(type, items)) - {type(None)}
    if types == {str}:
        texts = list(filter(None, items))
        if max(map(len, texts), default=0) > MAX_TEXT_CHARACTERS or not all(
            map(str.isascii, texts)
        ):
            check_text(_what(name), texts, MAX_TEXT_CHARACTERS)
    elif types == {float}:
        items = [item if item == item else None for item in items]
    elif not types <= {bool, date, datetime} and types != {int}:
        cleaner = _Cleaner(name)
        items = list(map(cleaner.clean, items))
    try:
        return Values.from_objects(items)
    except OverflowError:
        raise _too_large(name, max(filter(None, items), key=abs)) from None


class _Cleaner:
    """Copies users' values as plain ones, and holds each to the limits."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.items = self.characters = 0

    def clean(self, value: Any) -> Any:
        self.items = self.characters = 0
        value = self._plain(value, 0)
        return None if type(value) is float and value != value else value

    def _plain(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self.characters += len(value)
            if len(value) > MAX_TEXT_CHARACTERS or not value.isascii():
                check_text(_what(self.name), [value], MAX_TEXT_CHARACTERS)
            if self.characters > MAX_VALUE_CHARACTERS:
                raise self._refusal(f"more than {MAX_VALUE_CHARACTERS:,} characters")
            return value
        if cls is int and not -INT64_MAX - 1 <= value <= INT64_MAX:
            raise _too_large(self.name, value)
        if cls is list or cls is dict:
            self.items += len(value)
            if depth == MAX_NESTING:
                raise self._refusal(f"more than {MAX_NESTING} levels of lists and dicts")
            if self.items > MAX_ITEMS:
                raise self._refusal(f"more than {MAX_ITEMS:,} items")
            if cls is list:
                return [self._plain(item, depth + 1) for item in value]
            return {self._key(key): self._plain(item, depth + 1) for key, item in value.items()}
        if value is None or cls in _KINDS:
            return value
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return self._plain(value[()], depth)
        if isinstance(value, list | tuple | np.ndarray):
            return self._plain(list(value[: MAX_ITEMS + 1]), depth)
        plain = dict(value) if isinstance(value, Mapping) else plain_scalar(value)
        if plain is NotImplemented:
            raise TypeError(
                f"{_what(self.name)} cannot hold {brief(value)}; metadata is made of bools, "
                "numbers, text, dates, datetimes, lists and dicts"
            )
        return self._plain(plain, depth)

    def _key(self, key: Any) -> str:
        if not isinstance(key, str | UUID):
            raise TypeError(f"{_what(self.name)} has the key {brief(key)}; keys must be text")
        return self._plain(key, 0)

    def _refusal(self, excess: str) -> ValueError:
        return ValueError(f"{_what(self.name)} has a value with {excess}")


def _times(array: np.ndarray) -> list[Any]:
    """NumPy's times as dates or datetimes, with None for NaT."""
    is_date = np.datetime_data(array.dtype)[0] in ("Y", "M", "W", "D")
    items = array.astype("M8[D]" if is_date else "M8[us]").tolist()
    if int in map(type, items):
        raise ValueError("a time must lie in the years 1 to 9999")
    return items


def _checked_names(names: list[Any]) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"got {len(names)} metadata columns; the limit is {MAX_COLUMNS}")
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be text, got {brief(name)}")
    if len(set(names)) < len(names):
        name = max(names, key=names.count)
        raise ValueError(f"two metadata columns are named {brief(name)}; rename one")
    check_text("column names", names, MAX_NAME_CHARACTERS)
    return list(map(plain_text, names))


def _what(name: str) -> str:
    return f"column {brief(name)}"


def _too_large(name: str, value: int) -> ValueError:
    return ValueError(f"{_what(name)} holds {brief(value)}, outside int64; pass it as text")

"""A typed column with gaps: the in-memory form of ids, labels and metadata."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np

from hashdb.data.arguments import as_column, brief

DTYPES: dict[str | None, Any] = {
    None: np.bool_,  # every value so far is missing
    "bool": np.bool_,
    "int": np.int64,
    "float": np.float64,
    "text": object,
    "any": object,  # only metadata: lists, dicts, dates, times, or values of several kinds
}
SCALAR_KINDS = {bool: "bool", int: "int", float: "float", str: "text"}
INT64_MAX = 2**63 - 1
_PANDAS_GAPS = ("NAType", "NaTType")


@dataclass(slots=True)
class Values:
    """One value per row. Where `present` is False, `data` holds a meaningless filler."""

    kind: str | None
    data: np.ndarray
    present: np.ndarray

    @classmethod
    def missing(cls, kind: str | None, n: int) -> Values:
        return cls(kind, np.zeros(n, DTYPES[kind]), np.zeros(n, bool))

    @classmethod
    def from_objects(cls, items: list[Any]) -> Values:
        """A column of plain Python values with None in the gaps, typed if they share a kind."""
        n, types = len(items), set(map(type, items))
        present = np.empty(n, bool)
        if type(None) in types:
            types.remove(type(None))
            present[:] = [item is not None for item in items]
        else:
            present.fill(True)
        if not types:
            return cls.missing(None, n)
        kind = SCALAR_KINDS.get(types.pop(), "any") if len(types) == 1 else "any"
        if DTYPES[kind] is not object and None in items:
            items = [0 if item is None else item for item in items]
        return cls(kind, np.fromiter(items, DTYPES[kind], n), present)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: slice | np.ndarray) -> Values:
        return Values(self.kind, self.data[rows], self.present[rows])

    def __setitem__(self, rows: slice | np.ndarray, other: Values) -> None:
        self.data[rows] = other.data
        self.present[rows] = other.present

    def objects(self) -> np.ndarray:
        """The values as Python objects, with None in the gaps."""
        return np.where(self.present, self.data.astype(object), np.array(None))

    def tolist(self) -> list[Any]:
        """Like `objects`, as a list."""
        pairs = zip(self.data.tolist(), self.present.tolist(), strict=True)
        return [value if present else None for value, present in pairs]

    def as_kind(self, kind: str | None, name: str) -> Values:
        """The same values as a column of `kind`; TypeError if that cannot hold them."""
        if kind == self.kind:
            return self
        if not self.present.any():
            return Values.missing(kind, len(self))
        if kind != "any":
            example = brief(self.data[self.present][0])
            raise TypeError(f"{name} holds {kind} values, so it cannot take {self.kind} {example}")
        return Values(kind, self.data.astype(object), self.present)


def join_values(parts: Sequence[Values]) -> Values:
    """One column after another. No value changes, so different kinds give the kind "any"."""
    kinds = {part.kind for part in parts if part.present.any()} or {parts[0].kind}
    kind = kinds.pop() if len(kinds) == 1 else "any"
    data = np.concatenate([part.as_kind(kind, "").data for part in parts])
    return Values(kind, data, np.concatenate([part.present for part in parts]))


def common_kind(kinds: Iterable[str | None]) -> str | None:
    """What `index.columns` calls a column that has held values of all these kinds."""
    distinct = set(kinds) - {None}
    if distinct == {"int", "float"}:
        return "float"
    return "mixed" if len(distinct) > 1 else next(iter(distinct), None)


def widen_floats(numbers: np.ndarray) -> np.ndarray:
    """The float64 values that print the same, so that a float32 19.99 equals 19.99."""
    if numbers.itemsize >= 8:
        return numbers.astype(np.float64, copy=False)
    distinct, positions = np.unique(numbers, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[positions]


def parse_values(name: str, values: Any) -> Values:
    """Type a user's ids or labels. None, NaN and pandas' NA are gaps; ints beside floats widen."""
    column = as_column(name, values)
    if column.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {column.shape}")
    if len(column) == 0:
        return Values.missing(None, 0)
    match column.dtype.kind:
        case "O":
            return _parse_objects(name, column)
        case "b":
            return Values("bool", column, np.ones(len(column), bool))
        case "u" if column.max() > INT64_MAX:
            raise ValueError(f"{name} holds {column.max()}, outside int64; pass it as text")
        case "i" | "u":
            return Values("int", column.astype(np.int64, copy=False), np.ones(len(column), bool))
        case "f":
            present = ~np.isnan(column)
            if not present.any():
                return Values.missing(None, len(column))
            return Values("float", column.astype(np.float64, copy=False), present)
    raise TypeError(f"{name} must hold bool, int, float or text, got dtype {column.dtype}")


def kind_of(cls: type) -> str | None:
    """The column kind that holds values of a Python or NumPy type, if any does."""
    for kind, types in (
        ("bool", (bool, np.bool_)),
        ("int", (int, np.integer)),
        ("float", (float, np.floating)),
        ("text", (str, UUID)),
    ):
        if issubclass(cls, types) and cls is not np.timedelta64:  # an integer to NumPy
            return kind
    return None


def plain_text(text: str | UUID) -> str:
    """A UUID's text, or the characters of a subclass of `str` such as an enum."""
    return str(text) if isinstance(text, UUID) else str.__str__(text)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64):
        return bool(value != value)
    return value is None or type(value).__name__ in _PANDAS_GAPS


def _parse_objects(name: str, column: np.ndarray) -> Values:
    items = column.tolist()
    present = np.ones(len(items), bool)
    types = set(map(type, items))
    if types == {str}:
        return Values("text", column, present)
    if not types <= {str, int, bool}:
        present = ~np.fromiter(map(is_missing, items), bool, len(items))
        items = column[present].tolist()
        types = set(map(type, items))
    if not items:
        return Values.missing(None, len(column))
    kinds = set(map(kind_of, types))
    if None in kinds or (len(kinds) > 1 and kinds != {"int", "float"}):
        raise _mixed_kinds(name, items)
    kind = "float" if "float" in kinds else kinds.pop()
    if kind == "text" and types != {str}:
        items = list(map(plain_text, items))
    if kind == "float" and "int" in kinds:
        _refuse_inexact(name, [int(item) for item in items if kind_of(type(item)) == "int"])
    data = np.zeros(len(column), DTYPES[kind])
    try:
        data[present] = np.fromiter(map(int, items) if kind == "int" else items, data.dtype)
    except OverflowError:
        value = brief(max(items, key=abs))
        raise ValueError(f"{name} holds {value}, outside int64; pass it as text") from None
    return Values(kind, data, present)


def _mixed_kinds(name: str, items: list[Any]) -> TypeError:
    examples = {kind_of(type(item)): brief(item) for item in reversed(items)}
    if None in examples:
        return TypeError(f"{name} must hold bool, int, float or text, got {examples[None]}")
    mix = " with ".join(f"{kind} {example}" for kind, example in examples.items())
    return TypeError(f"{name} mixes {mix}; use one kind")


def _refuse_inexact(name: str, integers: list[int]) -> None:
    for value in integers:
        if abs(value) > 2**1023 or float(value) != value:
            raise ValueError(f"{name} cannot hold both floats and {brief(value)} exactly")

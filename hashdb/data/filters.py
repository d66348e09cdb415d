"""Parse a `where=` dict into a small tree of conditions, typed like the columns they test."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import as_column, brief, in_any_order
from hashdb.data.column import INT64_MAX, is_missing, kind_of

LABEL_FIELD = "label"
MAX_DEPTH = 64
MAX_CONDITIONS = 10_000

Bound = tuple[Any, bool]
"""A place among a column's sorted values: a value, and whether it is after those equal to it."""

_EXTREMES: dict[str | None, tuple[Any, Any]] = {
    None: (False, True),
    "bool": (False, True),
    "int": (-INT64_MAX - 1, INT64_MAX),
    "float": (-math.inf, math.inf),
    "text": ("", None),  # None is after every text
}
_ORDERS = {  # operator: whether it gives the lower bound, and whether that is after equal values
    "$gt": (True, True),
    "$gte": (True, False),
    "$lt": (False, False),
    "$lte": (False, True),
}
_OPERATORS = ("$eq", "$ne", *_ORDERS, "$in", "$nin", "$exists")


class Between(NamedTuple):
    field: str
    kind: str | None
    low: Bound
    high: Bound


class Among(NamedTuple):
    field: str
    kind: str | None
    values: frozenset[Any]


class Not(NamedTuple):
    inner: Filter


class Combined(NamedTuple):
    every: bool  # or else any
    parts: list[Filter]


Filter = Between | Among | Not | Combined


def parse_filter(where: Any, kinds: Mapping[str, str | None]) -> Filter:
    """`kinds` gives the kind of each field that may be named."""
    return _Parser(kinds).parse(where, 1)


def has_value(field: str, kind: str | None) -> Between:
    low, high = _EXTREMES[kind]
    return Between(field, kind, (low, False), (high, True))


def is_one_of(field: str, kind: str | None, operands: Iterable[Any]) -> Among:
    places = [(_place(field, kind, operand), operand) for operand in operands]
    return Among(
        field, kind, frozenset(near for near, operand in places if near == _plain(operand))
    )


class _Parser:
    def __init__(self, kinds: Mapping[str, str | None]) -> None:
        self.kinds = kinds
        self.conditions = 0

    def parse(self, where: Any, depth: int) -> Filter:
        if not isinstance(where, Mapping):
            raise TypeError(
                f"a filter is a dict such as {{'price': {{'$lt': 5}}}}, got {brief(where)}"
            )
        if not where:
            raise ValueError("a filter needs at least one condition, got {}")
        if depth > MAX_DEPTH:
            raise ValueError(f"the filter is nested more than {MAX_DEPTH} deep; flatten it")
        parts: list[Filter] = []
        for key, value in where.items():
            self.conditions += 1
            if self.conditions > MAX_CONDITIONS:
                raise ValueError(f"the filter has more than {MAX_CONDITIONS} conditions; use $in")
            if key in ("$and", "$or"):
                if not isinstance(value, list | tuple) or not value:
                    raise ValueError(f"{key} takes a list of at least one filter")
                parts.append(
                    Combined(key == "$and", [self.parse(part, depth + 1) for part in value])
                )
            else:
                parts += self._field(key, value if isinstance(value, Mapping) else {"$eq": value})
        return parts[0] if len(parts) == 1 else Combined(True, parts)

    def _field(self, field: Any, tests: Mapping[Any, Any]) -> list[Filter]:
        if isinstance(field, str) and field.startswith("$"):
            raise ValueError(f"unknown operator {brief(field)}; filters combine with $and and $or")
        if field not in self.kinds:
            raise ValueError(
                f"unknown field {brief(field)}; the fields are {brief(list(self.kinds))}"
            )
        if not tests:
            raise ValueError(f"the filter on {brief(field)} needs an operator, got {{}}")
        return [_test(field, self.kinds[field], *test) for test in tests.items()]


def _test(field: str, kind: str | None, operator: Any, operand: Any) -> Filter:
    if operator in ("$eq", "$ne"):
        equal = is_one_of(field, kind, [operand])
        return equal if operator == "$eq" else Not(equal)
    if operator in ("$in", "$nin"):
        if isinstance(operand, str | bytes | Mapping) or not isinstance(operand, Iterable):
            raise TypeError(f"{operator} on {brief(field)} takes a list, got {brief(operand)}")
        among = is_one_of(field, kind, as_column(operator, in_any_order(operand)).tolist())
        return among if operator == "$in" else Not(among)
    everything = has_value(field, kind)
    if operator == "$exists":
        if not isinstance(operand, bool | np.bool_):
            raise TypeError(f"$exists on {brief(field)} takes True or False, got {brief(operand)}")
        return everything if operand else Not(everything)
    if operator not in _ORDERS:
        raise ValueError(f"unknown operator {brief(operator)}; use one of {' '.join(_OPERATORS)}")
    is_low, after = _ORDERS[operator]
    near = _place(field, kind, operand)
    bound = (near, after if kind is None or near == _plain(operand) else near < _plain(operand))
    return everything._replace(low=bound) if is_low else everything._replace(high=bound)


def _place(field: str, kind: str | None, operand: Any) -> Any:
    """The value of the column's kind that is next to the operand, with none between them."""
    given = kind_of(type(operand))
    if is_missing(operand):
        raise ValueError(f"cannot compare {brief(field)} with {operand}; use {{'$exists': False}}")
    if given is None:
        raise TypeError(f"cannot compare {brief(field)} with {brief(operand)}; for a list use $in")
    operand = _plain(operand)
    if kind is None or (kind == given and kind != "int"):
        return operand
    if {kind, given} - {"int", "float"}:
        raise TypeError(
            f"{brief(field)} holds {kind} values; cannot compare it with {brief(operand)}"
        )
    if kind == "float":
        return float(min(max(operand, -sys.float_info.max), sys.float_info.max))
    return math.floor(min(max(operand, -INT64_MAX - 1), INT64_MAX))


def _plain(value: Any) -> Any:
    """Python's own numbers compare ints with floats exactly; NumPy's round."""
    return value.item() if isinstance(value, np.generic) else value

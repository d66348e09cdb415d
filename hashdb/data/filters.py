"""Parse a `where=` dict into a small tree of tests."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import as_column, brief, in_any_order
from hashdb.data.column import is_missing
from hashdb.data.metadata import plain_scalar
from hashdb.data.row_fields import check_text

LABEL_FIELD = "label"
MAX_DEPTH = 64
MAX_CONDITIONS = 10_000
MAX_PATH_CHARACTERS = 1000

ORDERS = {  # operator: whether it gives the lower bound, and whether that is after equal values
    "$gt": (True, True),
    "$gte": (True, False),
    "$lt": (False, False),
    "$lte": (False, True),
}
_OPERATORS = ("$eq", "$ne", *ORDERS, "$in", "$nin", "$contains", "$exists", "$not")
COMPARABLE: dict[str | None, tuple[type, ...]] = {  # the operands that each kind compares with
    "bool": (bool,),
    "int": (int, float),
    "float": (int, float),
    "text": (str,),
    "time": (date, datetime),
}


class Condition(NamedTuple):
    """Holds for a row if any of its values in `field` passes. The field None is its labels.

    `operator` is "$exists", "$in" or one of ORDERS, and `operands` are plain values.
    """

    field: str | None
    operator: str
    operands: tuple[Any, ...] = ()


class Not(NamedTuple):
    inner: Filter


class Combined(NamedTuple):
    every: bool  # or else any
    parts: list[Filter]


Filter = Condition | Not | Combined


def parse_filter(where: Any, kinds: Mapping[str, str | None]) -> Filter:
    """Check a user's filter. `kinds` are those of the index's columns. A Filter passes as it is."""
    return _Parser(kinds).parse(where, 1)


def conditions(tree: Filter, negated: bool = False) -> Iterator[tuple[Condition, bool]]:
    """Each condition of a filter, and whether it stands under an odd number of negations."""
    if isinstance(tree, Condition):
        yield tree, negated
    elif isinstance(tree, Not):
        yield from conditions(tree.inner, not negated)
    else:
        for part in tree.parts:
            yield from conditions(part, negated)


HAS_LABEL = Condition(None, "$exists")


def has_any_label(labels: Iterable[Any]) -> Condition:
    """Holds for the rows that have one of these labels."""
    return Condition(None, "$in", tuple(map(plain_scalar, labels)))


def as_times(operands: Iterable[Any]) -> list[date]:
    """Those of the operands that are dates, datetimes or ISO 8601 text, as dates and datetimes."""
    times = []
    for operand in operands:
        if isinstance(operand, date):
            times.append(operand)
        elif type(operand) is str and operand[:4].isdigit():
            with suppress(ValueError):
                times.append(datetime.fromisoformat(operand))
    return times


class _Parser:
    def __init__(self, kinds: Mapping[str, str | None]) -> None:
        self.kinds = kinds
        self.conditions = 0

    def parse(self, where: Any, depth: int) -> Filter:
        if isinstance(where, Filter):
            return where
        if not isinstance(where, Mapping):
            raise TypeError(
                f"a filter is a dict such as {{'price': {{'$lt': 5}}}}, got {brief(where)}"
            )
        if not where:
            raise ValueError("a filter needs at least one condition, got {}")
        _check_depth(depth)
        parts: list[Filter] = []
        for key, value in where.items():
            if key in ("$and", "$or"):
                if not isinstance(value, list | tuple) or not value:
                    raise ValueError(f"{key} takes a list of at least one filter")
                parts.append(
                    Combined(key == "$and", [self.parse(part, depth + 1) for part in value])
                )
            elif key == "$not":
                parts.append(Not(self.parse(value, depth + 1)))
            else:
                self._check_field(key)
                parts.append(self._tests(key, value, depth))
        return _all_of(parts)

    def _check_field(self, field: Any) -> None:
        self.conditions += 1
        if self.conditions > MAX_CONDITIONS:
            raise ValueError(f"the filter has more than {MAX_CONDITIONS} conditions; use $in")
        if not isinstance(field, str):
            raise TypeError(f"a filter's field must be text, got {brief(field)}")
        if field.startswith("$") and not {field, field.split(".")[0]} & self.kinds.keys():
            raise ValueError(
                f"unknown operator {brief(field)}; filters combine with $and, $or and $not"
            )
        check_text("a filter's field", [field], MAX_PATH_CHARACTERS)

    def _tests(self, field: str, tests: Any, depth: int) -> Filter:
        if not isinstance(tests, Mapping):
            return self._test(field, "$eq", tests, depth)
        if not tests:
            raise ValueError(f"the filter on {brief(field)} needs an operator, got {{}}")
        _check_depth(depth)
        return _all_of([self._test(field, *test, depth) for test in tests.items()])

    def _test(self, field: str, operator: Any, operand: Any, depth: int) -> Filter:
        if operator not in _OPERATORS:
            raise ValueError(
                f"unknown operator {brief(operator)}; use one of {' '.join(_OPERATORS)}, or "
                f"reach into a dict with a dotted path such as {brief(field + '.key')}"
            )
        if operator == "$not":
            return Not(self._tests(field, operand, depth + 1))
        negated = operator in ("$ne", "$nin")
        if operator == "$exists":
            if not isinstance(operand, bool | np.bool_):
                raise TypeError(
                    f"$exists on {brief(field)} takes True or False, got {brief(operand)}"
                )
            condition, negated = Condition(field, operator), not operand
        else:
            given = _listed(field, operator, operand) if operator in ("$in", "$nin") else [operand]
            operands = tuple(_operand(field, item) for item in given)
            _check_kinds(field, self.kinds.get(field), operands)
            condition = Condition(field, operator if operator in ORDERS else "$in", operands)
        test: Filter = condition
        if field == LABEL_FIELD:
            test = Combined(False, [condition._replace(field=None), condition])
        return Not(test) if negated else test


def _all_of(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Combined(True, parts)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"the filter is nested more than {MAX_DEPTH} deep; flatten it")


def _listed(field: str, operator: str, operand: Any) -> list[Any]:
    if isinstance(operand, str | bytes | Mapping) or not isinstance(operand, Iterable):
        raise TypeError(f"{operator} on {brief(field)} takes a list, got {brief(operand)}")
    if type(operand) is list:
        return operand
    array = as_column(operator, in_any_order(operand))
    return list(array) if array.dtype.kind in "fM" else array.tolist()


def _operand(field: str, operand: Any) -> Any:
    if is_missing(operand):
        raise ValueError(f"cannot compare {brief(field)} with {operand}; use {{'$exists': False}}")
    plain = plain_scalar(operand)
    if plain is NotImplemented:
        raise TypeError(f"cannot compare {brief(field)} with {brief(operand)}; for a list use $in")
    if type(plain) is str and not plain.isascii():
        check_text(f"the filter on {brief(field)}", [plain], None)
    return plain


def _check_kinds(field: str, kind: str | None, operands: tuple[Any, ...]) -> None:
    """Refuse a test that no value of a column of one kind could pass, as it is a mistake."""
    types = COMPARABLE.get(kind)
    if types is None or not operands or any(type(operand) in types for operand in operands):
        return
    if kind != "time" or not as_times(operands):
        advice = "; pass a date, a datetime or ISO 8601 text" if kind == "time" else ""
        raise TypeError(
            f"{brief(field)} holds {kind} values; cannot compare it with "
            f"{brief(operands[0])}{advice}"
        )

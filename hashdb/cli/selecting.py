"""Ids and filters as they are typed on a command line, in the kinds that the index stores."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

_OPERATORS = {
    "!=": "$ne",
    "<=": "$lte",
    ">=": "$gte",
    "==": "$eq",
    "=": "$eq",
    "<": "$lt",
    ">": "$gt",
}
_CONDITION = re.compile(rf"\s*(.+?)\s*({'|'.join(_OPERATORS)})\s*(.*)", re.DOTALL)
_NO_PLAIN_VALUE = re.compile(r"""(['"]).*\1\s*|[=<>].*|.*(\s(and|or)\s|[&|,;]).*[=<>].*""", re.I)


def parse_ids(texts: Sequence[str], file: str | None, kind: str | None) -> list[Any]:
    texts = list(texts)
    if file is not None:
        with click.open_file(file, encoding="utf-8-sig") as lines:
            texts += filter(None, map(str.strip, lines))
    if kind == "text":
        return texts
    for text in texts:
        if not re.fullmatch("0|-?[1-9][0-9]*", text):
            raise ValueError(f"this index has integer ids, got {text!r}")
    return list(map(int, texts))


def parse_where(conditions: Sequence[str], stats: Mapping[str, Any]) -> Any:
    """One filter that requires every condition, or None if there are none."""
    kinds = {**stats["columns"], "label": stats["label_kind"]}
    filters = [_condition(text, kinds) for text in conditions]
    return {"$and": filters} if len(filters) > 1 else next(iter(filters), None)


def _condition(text: str, kinds: Mapping[str, str | None]) -> Any:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise click.UsageError(f"--where {text} is not valid JSON ({error}).") from None
    found = _CONDITION.fullmatch(text)
    if found is None:
        raise click.UsageError(f"--where takes NAME=VALUE, NAME<VALUE or JSON, got {text!r}.")
    name, sign, value = found.groups()
    if _NO_PLAIN_VALUE.fullmatch(value):  # as text it would match no row, and with != every row
        raise click.UsageError(
            f"--where takes one condition with no quotes around its value, got {text!r}. "
            "Repeat --where, or write the filter as JSON."
        )
    if kinds.get(name) == "text" and sign[0] in "<>" and not isinstance(_operand(value, None), str):
        raise ValueError(
            f"{name!r} holds text, which is ordered by letters, not as numbers; "
            "if that is meant, write the filter as JSON"
        )
    return {name: {_OPERATORS[sign]: _operand(value, kinds.get(name))}}


def _operand(text: str, kind: str | None) -> Any:
    """What fits no column's kind stays text, and the index then names the mismatch."""
    if kind == "text":
        return text
    if kind == "bool":
        return {"true": True, "false": False}.get(text.lower(), text)
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text

"""Ids and filters as they are typed on a command line, in the kinds that the index stores."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from hashdb.cli.output import printable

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
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:|$)")
_LOCAL_DATE = re.compile(r"\d\d?([./-])\d\d?\1\d{4}\b")


def parse_ids(texts: Sequence[str], file: str | None, index: Any) -> list[Any]:
    """The typed ids, then those in the file."""
    ids: list[Any] = list(texts)
    if index.id_kind != "text":
        for text in texts:
            if not re.fullmatch("0|-?[1-9][0-9]*", text):
                raise ValueError(f"this index has integer ids, got {text!r}")
        ids = list(map(int, texts))
    return ids if file is None else ids + _read_ids(file, index)


def _read_ids(name: str, index: Any) -> list[Any]:
    """Where a file's name tells no format, it has an id on each line."""
    from hashdb.ingestion import Kinds, read_files
    from hashdb.ingestion.files import FORMATS
    from hashdb.ingestion.loading import remembered

    if {*Path(name.lower()).suffixes[-2:]}.isdisjoint(FORMATS.keys() - {".txt"}):
        with click.open_file(name, encoding="utf-8-sig") as lines:
            return parse_ids(list(filter(None, map(str.strip, lines))), None, index)
    kinds = Kinds(index.id_kind, None, {})
    with read_files(name, kinds=kinds, purpose="id", usual=remembered(index)) as data:
        ids = [id for batch in data.batches() for id in batch.ids.to_pylist()]
        names = [source.layout.id for source in data.sources if source.unsure_header]
    return [name for name in names if name in index] + ids  # a stored id is no header


def parse_where(conditions: Sequence[str], index: Any) -> Any:
    """One filter that requires every condition, or None if there are none.

    A field that no row has is no error, but likely a typo, so it gets a notice.
    """
    if not conditions:
        return None
    # Read directly, since importing the readers of files would slow every search down.
    kinds, label = index.columns, (index.checkpoint("ingest/columns") or {}).get("label")
    kinds["label"] = "mixed" if "label" in kinds else index.label_kind
    filters = [_condition(text, kinds, label, index) for text in conditions]
    where = {"$and": filters} if len(filters) > 1 else filters[0]
    for name in index.absent_fields(where):
        known = ", ".join([*index.columns, *["label"] * bool(index.label_kind)][:20]) or "none"
        click.echo(printable(f"Note: no row has the field {name!r}. Fields: {known}."), err=True)
    return where


def _condition(text: str, kinds: Mapping[str, str | None], label: str | None, index: Any) -> Any:
    """`label` is the name that the labels had in the files, which stands for them here too."""
    alias = {} if label is None or label in kinds else {label: "label"}
    if text.lstrip().startswith("{"):
        try:
            return _renamed(json.loads(text), alias)
        except (ValueError, RecursionError) as error:
            raise click.UsageError(f"--where {text} is not valid JSON ({error}).") from None
    found = _CONDITION.fullmatch(text)
    if found is None:
        raise click.UsageError(f"--where takes NAME=VALUE, NAME<VALUE or JSON, got {text!r}.")
    name, sign, value = found.groups()
    name, operator = alias.get(name, name), _OPERATORS[sign]
    if _NO_PLAIN_VALUE.fullmatch(value):  # as text it would match no row, and with != every row
        raise click.UsageError(
            f"--where takes one condition with no quotes around its value, got {text!r}. "
            "Repeat --where, or write the filter as JSON."
        )
    kind, typed, orders = kinds.get(name), _typed(value), sign[0] in "<>"
    is_number = not isinstance(typed, str | bool)
    if kind == "text" and orders and (is_number or _misorders_times(index, name, value)):
        raise ValueError(
            f"{name!r} holds text, which is ordered by letters, not as numbers or times; "
            "if that is meant, write the filter as JSON"
        )
    if kind in ("text", "time"):
        return {name: {operator: value}}
    if kind in ("bool", "int", "float") or orders or typed == value:
        return {name: {operator: typed}}
    # A list, or a key in a dict, may hold either the number 7 or the text "7".
    is_plain = isinstance(typed, bool) or not re.match(r"[-+]?0\d|\+", value)
    return {name: {"$in" if operator == "$eq" else "$nin": [typed] * is_plain + [value]}}


def _renamed(where: Any, alias: dict[str, str]) -> Any:
    if isinstance(where, dict):
        return {alias.get(key, key): _renamed(part, alias) for key, part in where.items()}
    return [_renamed(part, alias) for part in where] if isinstance(where, list) else where


def _misorders_times(index: Any, name: str, value: str) -> bool:
    """Whether `value` is a time, and letters would not order it among a column's text."""
    if name == "label" or not (own := _ISO_TIME.match(value)):
        return bool(_LOCAL_DATE.match(value))
    rows = next(iter(index.batches(1, where={name: {"$gt": ""}})), None)
    stored = rows and _ISO_TIME.match(rows.metadata[0][name])
    return bool(rows) and (not stored or {own[1], stored[1]} == {"T", " "})


def _typed(text: str) -> Any:
    """The bool or the number that the text spells, or else the text."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text) if text.lower() != "nan" and "_" not in text else text
    return {"true": True, "false": False}.get(text.lower(), text)

"""Users' ids, labels and metadata, checked and typed before anything is written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import as_column, brief, in_any_order
from hashdb.data.column import DTYPES, Values, is_missing, kind_of, parse_values
from hashdb.data.filters import LABEL_FIELD
from hashdb.data.labels import Labels, parse_labels

MAX_ID_CHARACTERS = 4096
MAX_TEXT_CHARACTERS = 1_000_000
MAX_NAME_CHARACTERS = 255
MAX_COLUMNS = 1000
MAX_LABELS_PER_ROW = 1024


class Field(NamedTuple):
    """A metadata column, and which rows mentioned it; None if all did."""

    values: Values
    given: np.ndarray | None


def parse_ids(ids: Any, kind: str | None) -> np.ndarray:
    """Ids as int64, or as text in an object array. `kind` is the index's, if it has one yet."""
    values = parse_values("ids", [ids] if _is_scalar(ids) else in_any_order(ids))
    if len(values) == 0:
        return np.empty(0, DTYPES[kind or "int"])
    if not values.present.all():
        raise ValueError(f"the id at position {values.present.argmin()} is missing")
    if values.kind not in ("int", "text"):
        raise TypeError(f"ids must be integers or text, got {values.kind} {brief(values.data[0])}")
    if kind not in (None, values.kind):
        raise TypeError(f"this index has {kind} ids, got {values.kind} {brief(values.data[0])}")
    if values.kind == "text":
        _check_text("ids", values.data.tolist(), None)
    return np.array(values.data)  # never the caller's own array


def parse_new_ids(ids: Any, kind: str | None, n_rows: int) -> np.ndarray:
    parsed = parse_ids(ids if _is_scalar(ids) else as_column("ids", ids), kind)
    if len(parsed) != n_rows:
        raise ValueError(f"got {len(parsed)} ids for {n_rows} rows; pass one for each row")
    if parsed.dtype == object:
        texts = parsed.tolist()
        if "" in texts:
            raise ValueError(f"the id at position {texts.index('')} is empty")
        _check_text("ids", texts, MAX_ID_CHARACTERS)
    return parsed


def last_occurrences(ids: np.ndarray) -> np.ndarray | None:
    """The ascending positions of each id's last occurrence, or None if no id repeats."""
    if ids.dtype == object:
        if len(set(ids.tolist())) == len(ids):
            return None
        return np.sort(list(dict(zip(ids.tolist(), range(len(ids)), strict=True)).values()))
    if (ids[1:] > ids[:-1]).all() or np.diff(np.sort(ids)).all():
        return None
    return np.sort(len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1])


def parse_row_labels(labels: Any, n_rows: int, single: bool, unlabeled: Any) -> Labels | None:
    """Like `parse_labels`, but one label may stand for every row, and a single row take a list."""
    if labels is None:
        return None
    if _is_scalar(labels):
        labels = [labels] * n_rows
    elif single and (
        isinstance(labels, set | frozenset)
        or (isinstance(labels, list | tuple) and len(labels) != 1)
        or (isinstance(labels, np.ndarray) and labels.ndim == 1 and len(labels) != 1)
    ):
        labels = [labels]
    parsed = parse_labels(labels, n_rows, unlabeled)
    if parsed.counts.max(initial=0) > MAX_LABELS_PER_ROW:
        row = parsed.counts.argmax()
        raise ValueError(f"row {row} has more than {MAX_LABELS_PER_ROW} labels")
    if parsed.kind == "text":
        _check_text("labels", parsed.classes.tolist(), MAX_TEXT_CHARACTERS)
    return parsed


def parse_metadata(metadata: Any, n_rows: int) -> dict[str, Field]:
    """Read a dict of columns, a table, or a list of dicts. A scalar stands for every row."""
    if metadata is None:
        return {}
    if isinstance(metadata, Mapping):
        names = list(metadata)
    elif hasattr(metadata, "columns"):
        names = list(getattr(metadata, "column_names", metadata.columns))
    else:
        return _from_dicts(as_column("metadata", metadata).tolist(), n_rows)
    _check_names(names)
    return {name: Field(_column(name, metadata[name], n_rows), None) for name in names}


def _from_dicts(dicts: list[Any], n_rows: int) -> dict[str, Field]:
    if len(dicts) != n_rows:
        raise ValueError(f"got metadata for {len(dicts)} rows, but there are {n_rows}")
    entries: dict[Any, dict[int, Any]] = {}
    for row, entry in enumerate(dicts):
        if not (entry is None or isinstance(entry, Mapping)):
            raise TypeError(f"the metadata of row {row} must be a dict, got {brief(entry)}")
        for name, value in (entry or {}).items():
            entries.setdefault(name, {})[row] = value
    _check_names(list(entries))
    fields = {}
    for name, by_row in entries.items():
        rows, found = np.array(list(by_row)), _column(name, list(by_row.values()), len(by_row))
        values, given = Values.missing(found.kind, n_rows), np.zeros(n_rows, bool)
        values[rows], given[rows] = found, True
        fields[name] = Field(values, given)
    return fields


def _column(name: str, column: Any, n_rows: int) -> Values:
    what = f"column {brief(name)}"
    if is_missing(column) or _is_scalar(column):
        values = parse_values(what, [column])[np.zeros(n_rows, np.int64)]
    else:
        values = parse_values(what, column)
    if len(values) != n_rows:
        raise ValueError(f"{what} has {len(values)} values for {n_rows} rows")
    if values.kind == "text":
        _check_text(what, values.data[values.present].tolist(), MAX_TEXT_CHARACTERS)
    return values


def _check_names(names: list[Any]) -> None:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"got {len(names)} metadata columns; the limit is {MAX_COLUMNS}")
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be text, got {brief(name)}")
        if names.count(name) > 1:
            raise ValueError(f"two metadata columns are named {brief(name)}; rename one")
        if name == LABEL_FIELD:
            raise ValueError(
                "the column name 'label' is reserved; pass it as labels=, or rename it"
            )
        if not name or name.startswith("$"):
            raise ValueError(f"a column's name cannot be empty or start with $, got {brief(name)}")
    _check_text("column names", names, MAX_NAME_CHARACTERS)


def _check_text(what: str, texts: list[str], most: int | None) -> None:
    if most is not None and max(map(len, texts), default=0) > most:
        raise ValueError(f"{what}: {brief(max(texts, key=len))} has more than {most:,} characters")
    if not all(map(str.isascii, texts)):
        try:
            for text in texts:
                text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{what}: {brief(error.object)} is not valid Unicode") from None


def _is_scalar(value: Any) -> bool:
    return kind_of(type(value)) is not None

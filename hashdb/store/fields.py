"""A row's fields: its labels, its metadata and its document. Each is named like its series.

A metadata column has a *part* for each kind of value that it has held, and a row's value lies in
just one of them. So a new kind rewrites nothing. Short scalars lie in typed columns; dates and
times there are microseconds. All else lies in the part NESTED: as a payload, to be read back, and
as keys, to be filtered by.
"""

from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from hashdb.data.column import DTYPES, SCALAR_KINDS, Values
from hashdb.store.columns import cut_column, label_series, read_column, write_column
from hashdb.store.header import DOCUMENTS, LABELS, METADATA, NESTED, Header
from hashdb.store.packing import UTC_EPOCH, instant, pack_each
from hashdb.store.payloads import cut_payloads, read_payloads, write_payloads
from hashdb.store.postings import cut_keys, write_keys
from hashdb.store.snapshot import View
from hashdb.store.tail import read_tail
from hashdb.store.writer import Writer

SHORT_TEXT = 128  # characters; longer texts would make a block costly to rewrite
TIME_PARTS = ("date", "time", "utc")


def part_series(header: Header, column: str, part: str) -> str:
    """The name of a part's series; for NESTED, of its keys."""
    is_plain = part == header.parts[column][0] and not column.startswith("$")
    return METADATA + column if is_plain else f"{METADATA}${part}/{column}"


def part_kind(part: str) -> str:
    """The kind of the values in a typed part's blocks."""
    return "int" if part in TIME_PARTS else part


def read_metadata(view: View, rows: np.ndarray) -> dict[str, Values]:
    return {column: read_values(view, column, rows) for column in view.header.columns}


def read_values(view: View, column: str, rows: np.ndarray) -> Values:
    """One metadata column at some rows."""
    header, edits = view.header, read_tail(view).edits(METADATA + column, rows)
    parts = header.parts.get(column, ())
    if len(parts) == 1 and parts[0] in DTYPES and not edits:
        return read_column(view, part_series(header, column, parts[0]), parts[0], rows)
    items: list[Any] = [None] * len(rows)
    for number, part in enumerate(parts if len(edits) < len(rows) else ()):
        found = _read_part(view, column, part, rows)
        if number:
            found = [old if new is None else new for old, new in zip(items, found, strict=True)]
        items = found
    for position, value in edits:
        items[position] = value
    values, kind = Values.from_objects(items), header.columns[column]
    return values.as_kind(kind, column) if values.kind is None and kind in DTYPES else values


def read_documents(view: View, rows: np.ndarray) -> list[str | None]:
    documents = read_payloads(view, DOCUMENTS, rows)
    for position, text in read_tail(view).edits(DOCUMENTS, rows):
        documents[position] = text
    return documents


def write_field(writer: Writer, field: str, rows: np.ndarray, values: Values, new: bool) -> None:
    """Set or clear a field of ascending `rows` in its blocks. `new` rows have no value yet."""
    header = writer.header
    if new and not values.present.any():
        return
    if field == DOCUMENTS:
        write_payloads(writer, DOCUMENTS, rows, pack_each(values.tolist()))
    elif field.startswith(LABELS):
        write_column(writer, field, rows, values.as_kind(header.label_kind, "labels"))
    else:
        column, shares = field.removeprefix(METADATA), _split(values)
        if shares:
            header.parts[column] = tuple(dict.fromkeys((*header.parts.get(column, ()), *shares)))
        for part in shares if new else header.parts.get(column, ()):
            _write_part(writer, column, part, rows, shares.get(part))


def cut_fields(writer: Writer, n_rows: int) -> None:
    """Forget all rows from `n_rows` on."""
    header = writer.header
    cut_payloads(writer, DOCUMENTS, n_rows)
    for name in label_series(header):
        cut_column(writer, name, header.label_kind, n_rows)
    for column, parts in header.parts.items():
        for part in parts:
            name = part_series(header, column, part)
            if part == NESTED:
                cut_keys(writer, name, n_rows)
                cut_payloads(writer, _payload_series(column), n_rows)
            else:
                cut_column(writer, name, part_kind(part), n_rows)


def _payload_series(column: str) -> str:
    return f"{METADATA}$values/{column}"


def _read_part(view: View, column: str, part: str, rows: np.ndarray) -> list[Any]:
    if part == NESTED:
        return read_payloads(view, _payload_series(column), rows)
    values = read_column(view, part_series(view.header, column, part), part_kind(part), rows)
    if part == "utc":
        spans = Values("any", values.data.view("m8[us]"), values.present).tolist()
        return [None if span is None else UTC_EPOCH + span for span in spans]
    if part in TIME_PARTS:
        times = values.data.view("M8[us]")
        values.data = times.astype("M8[D]") if part == "date" else times
    return values.tolist()


def _write_part(
    writer: Writer, column: str, part: str, rows: np.ndarray, values: Values | None
) -> None:
    name = part_series(writer.header, column, part)
    if part == NESTED:
        items = values.tolist() if values else [None] * len(rows)
        write_keys(writer, name, rows, items)
        write_payloads(writer, _payload_series(column), rows, pack_each(items))
    else:
        write_column(writer, name, rows, values or Values.missing(part_kind(part), len(rows)))


def _split(values: Values) -> dict[str, Values]:
    """Each part's share of a column, as it is stored. Parts that get no value are left out."""
    if values.kind is None or not values.present.any():
        return {}
    if values.data.dtype != object:
        return {values.kind: values}
    positions = np.flatnonzero(values.present)
    items = values.data[positions].tolist()
    if values.kind == "text" and max(map(len, items)) <= SHORT_TEXT:
        return {"text": values}
    parts, shares = list(map(_part_of, items)), {}
    for part in dict.fromkeys(parts):
        own = positions[[other == part for other in parts]]
        share = shares[part] = Values.missing(
            "any" if part == NESTED else part_kind(part), len(values)
        )
        found = values.data[own]
        share.data[own] = list(map(instant, found)) if part in TIME_PARTS else found
        share.present[own] = True
    return shares


def _part_of(value: Any) -> str:
    cls = type(value)
    if cls is datetime:
        zone = value.tzinfo
        is_utc = zone is UTC or (isinstance(zone, ZoneInfo) and zone.key == "UTC")
        return "time" if zone is None else "utc" if is_utc else NESTED
    if cls is str and len(value) > SHORT_TEXT:
        return NESTED
    return "date" if cls is date else SCALAR_KINDS.get(cls, NESTED)

"""Metadata and labels: typed columns with gaps. A row's n-th label is in label column n."""

import numpy as np

from hashdb.data.column import Values
from hashdb.data.labels import Labels
from hashdb.store.encoding import decode_values, encode_values, gather
from hashdb.store.header import LABELS, METADATA
from hashdb.store.snapshot import View
from hashdb.store.spans import scattered
from hashdb.store.writer import Writer


def block_shift(kind: str | None) -> int:
    """A block has 2**shift rows; fewer of text, which is slower to rewrite."""
    return 10 if kind == "text" else 12


def read_column(view: View, name: str, kind: str | None, rows: np.ndarray) -> Values:
    shift = block_shift(kind)
    data, present = gather(view.table(name, rows >> shift).addresses, shift, kind, rows)
    return Values(kind, data, np.ones(len(rows), bool) if present is None else present)


def read_metadata(view: View, rows: np.ndarray) -> dict[str, Values]:
    return {
        name: read_column(view, METADATA + name, kind, rows)
        for name, kind in view.header.columns.items()
    }


def read_labels(view: View, rows: np.ndarray) -> Labels | None:
    header = view.header
    if not header.label_slots:
        return None
    positions, owners, found = np.arange(len(rows)), [], []
    for slot in range(header.label_slots):
        values = read_column(view, f"{LABELS}{slot}", header.label_kind, rows[positions])
        positions = positions[values.present]
        owners.append(positions)
        found.append(values.data[values.present])
    data = np.concatenate(found)
    values = Values(header.label_kind, data, np.ones(len(data), bool))
    return Labels.from_pairs(len(rows), np.concatenate(owners), values, header.multi_label)


def write_column(writer: Writer, name: str, rows: np.ndarray, values: Values) -> None:
    """Set the values of ascending `rows`."""
    for block, places, share in scattered(rows, 1 << block_shift(values.kind)):
        stored = writer.get(name, block)
        if stored is None and not values.present[share].any():
            continue
        old = decode_values(stored, values.kind) if stored else Values.missing(values.kind, 0)
        merged = Values.missing(values.kind, max(len(old), places[-1] + 1))
        merged[: len(old)] = old
        merged[places] = values[share]
        writer.put(name, block, encode_values(merged))


def write_labels(writer: Writer, rows: np.ndarray, labels: Labels, replace: bool) -> None:
    """Set the labels of ascending `rows`; with `replace`, of rows that may have some."""
    header = writer.header
    header.label_kind = header.label_kind or labels.kind
    needed = int(labels.counts.max(initial=0))
    header.label_slots = max(header.label_slots, needed)
    header.multi_label |= labels.multi
    for slot in range(header.label_slots if replace else needed):
        values = labels.slot(slot).as_kind(header.label_kind, "labels")
        write_column(writer, f"{LABELS}{slot}", rows, values)

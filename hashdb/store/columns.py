"""Typed columns with gaps, each one series of value blocks. Labels and metadata lie in them."""

import numpy as np

from hashdb.data.column import Values
from hashdb.data.labels import Labels
from hashdb.store.encoding import decode_values, encode_values, gather
from hashdb.store.header import LABELS, Header
from hashdb.store.snapshot import View
from hashdb.store.spans import scattered
from hashdb.store.tail import read_tail
from hashdb.store.writer import Writer


def block_shift(kind: str | None) -> int:
    """A block has 2**shift rows; fewer of text, which is slower to rewrite."""
    return 10 if kind == "text" else 12


def read_column(view: View, name: str, kind: str | None, rows: np.ndarray) -> Values:
    """The values that the blocks hold, whatever the tail says."""
    data, present = gather(view, name, block_shift(kind), kind, rows)
    if present is None:
        present = np.empty(len(rows), bool)
        present.fill(True)
    return Values(kind, data, present)


def write_column(writer: Writer, name: str, rows: np.ndarray, values: Values) -> None:
    """Set or clear the values of ascending `rows`."""
    block_rows = 1 << block_shift(values.kind)
    for block, places, share in scattered(rows, block_rows):
        new = values[share]
        if len(places) == block_rows:
            if new.present.any() or writer.get(name, block):
                writer.put(name, block, encode_values(new))
            continue
        stored = writer.get(name, block)
        old = decode_values(stored, values.kind) if stored else Values.missing(values.kind, 0)
        merged = Values.missing(values.kind, max(len(old), places[-1] + 1))
        merged[: len(old)] = old
        if new.present.any() or merged.present[places].any():
            merged[places] = new
            writer.put(name, block, encode_values(merged))


def cut_column(writer: Writer, name: str, kind: str | None, n_rows: int) -> None:
    """Forget all rows from `n_rows` on."""
    block, kept = divmod(n_rows, 1 << block_shift(kind))
    writer.truncate(name, block + (kept > 0))
    if stored := writer.get(name, block):
        writer.put(name, block, encode_values(decode_values(stored, kind)[:kept]))


def label_series(header: Header) -> list[str]:
    """The columns of labels. A row's n-th label is in the n-th."""
    return [f"{LABELS}{slot}" for slot in range(header.label_slots)]


def read_labels(view: View, rows: np.ndarray) -> Labels | None:
    header = view.header
    if not header.label_slots:
        return None
    if len(rows) == 1 and not header.multi_label:
        return Labels.of_one(_read_slot(view, f"{LABELS}0", rows))
    positions, owners, found = np.arange(len(rows)), [], []
    for name in label_series(header):
        values = _read_slot(view, name, rows[positions])
        positions = positions[values.present]
        owners.append(positions)
        found.append(values.data[values.present])
        if not len(positions):
            break
    data = np.concatenate(found)
    values = Values(header.label_kind, data, np.ones(len(data), bool))
    return Labels.from_pairs(len(rows), np.concatenate(owners), values, header.multi_label)


def read_label_array(view: View, rows: np.ndarray) -> np.ndarray:
    """What `Labels.to_array` gives for these rows, and faster where each has at most one label."""
    if view.header.label_slots and not view.header.multi_label:
        values = _read_slot(view, f"{LABELS}0", rows)
        return values.data if np.count_nonzero(values.present) == len(rows) else values.objects()
    labels = read_labels(view, rows)
    return np.full(len(rows), None) if labels is None else labels.to_array()


def label_fields(header: Header, labels: Labels, replace: bool) -> dict[str, Values]:
    """Labels as columns, for which the header is made ready. `replace` clears old ones."""
    header.label_kind = header.label_kind or labels.kind
    needed = int(labels.counts.max(initial=0))
    header.label_slots = max(header.label_slots, needed)
    header.multi_label |= labels.multi
    return {
        f"{LABELS}{slot}": labels.slot(slot).as_kind(header.label_kind, "the index's label column")
        for slot in range(header.label_slots if replace else needed)
    }


def _read_slot(view: View, name: str, rows: np.ndarray) -> Values:
    values = read_column(view, name, view.header.label_kind, rows)
    for position, label in read_tail(view).edits(name, rows):
        values.present[position] = label is not None
        if label is not None:
            values.data[position] = label
    return values

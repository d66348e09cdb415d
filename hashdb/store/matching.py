"""Evaluate a parsed filter on the stored columns, giving a bitmap of rows."""

from functools import reduce
from typing import Any

import numpy as np

from hashdb.data.column import DTYPES
from hashdb.data.filters import LABEL_FIELD, Among, Between, Combined, Filter, Not
from hashdb.store.blocks import corrupt
from hashdb.store.columns import block_shift, read_column
from hashdb.store.encoding import to_keys
from hashdb.store.flags import bitmap_words, live_bitmap, to_bitmap
from hashdb.store.header import LABELS, METADATA, Header
from hashdb.store.kernels import WRONG_KIND, mark_ranges
from hashdb.store.snapshot import View

_FEW_VALUES = 128  # beyond this, reading the column beats one comparison for each value
_CHUNK_ROWS = 1 << 16


def field_kinds(header: Header) -> dict[str, str | None]:
    return {**header.columns, LABEL_FIELD: header.label_kind}


def matching_rows(view: View, condition: Filter) -> np.ndarray:
    """A new bitmap of the live rows that match."""
    marks = _evaluate(view, condition)
    marks &= view.once(live_bitmap)
    return marks


def label_series(header: Header) -> list[str]:
    return [f"{LABELS}{slot}" for slot in range(header.label_slots)]


def mark_column(view: View, name: str, condition: Between | Among) -> np.ndarray:
    """A bitmap of the rows, deleted ones too, whose value in one series matches."""
    n_rows, kind = view.header.n_rows, condition.kind
    marks = np.zeros(bitmap_words(n_rows), np.uint64)
    if name not in view.header.series:
        return marks
    if isinstance(condition, Between):
        _mark_bounds(view, name, kind, [condition.low, condition.high], marks)
    elif len(condition.values) <= _FEW_VALUES:
        bounds = [(value, after) for value in condition.values for after in (False, True)]
        _mark_bounds(view, name, kind, bounds, marks)
    else:
        wanted = np.array(sorted(condition.values), DTYPES[kind])
        for start in range(0, n_rows, _CHUNK_ROWS):
            rows = np.arange(start, min(start + _CHUNK_ROWS, n_rows))
            values = read_column(view, name, kind, rows)
            if kind == "text":
                hits = np.fromiter(map(condition.values.__contains__, values.data), bool, len(rows))
            else:
                hits = wanted.take(wanted.searchsorted(values.data), mode="clip") == values.data
            chunk = to_bitmap(np.flatnonzero(hits & values.present), len(rows))
            marks[start // 64 :][: len(chunk)] = chunk
    return marks


def _evaluate(view: View, condition: Filter) -> np.ndarray:
    if isinstance(condition, Not):
        return ~_evaluate(view, condition.inner)
    if isinstance(condition, Combined):
        combine = np.bitwise_and if condition.every else np.bitwise_or
        return reduce(combine, (_evaluate(view, part) for part in condition.parts))
    if condition.field != LABEL_FIELD:
        return mark_column(view, METADATA + condition.field, condition)
    names = label_series(view.header) or [LABELS]
    return reduce(np.bitwise_or, (mark_column(view, name, condition) for name in names))


def _mark_bounds(
    view: View, name: str, kind: str | None, bounds: list[tuple[Any, bool]], marks: np.ndarray
) -> None:
    table = np.zeros((len(bounds), 3), np.int64)
    table[:, 2] = [after for _, after in bounds]
    if kind == "text":
        texts = [b"\xff" if value is None else value.encode() for value, _ in bounds]
        joined = np.frombuffer(b"".join(texts), np.uint8)
        table[:, 1] = list(map(len, texts))
        table[:, 0] = joined.ctypes.data + table[:, 1].cumsum() - table[:, 1]
    else:
        # The two zeros are equal, but have a key each.
        values = [value or (0.0 if after else -0.0) for value, after in bounds]
        table[:, 0] = to_keys(np.array(values if kind == "float" else list(map(int, values))))
    addresses = view.table(name).addresses
    if (
        mark_ranges(addresses, block_shift(kind), kind == "text", table, marks.view(np.int64))
        == WRONG_KIND
    ):
        raise corrupt(f"a block of {name} does not fit the header")

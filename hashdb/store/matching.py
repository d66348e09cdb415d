"""Evaluate a parsed filter on the stored columns and the tail, giving a bitmap of rows."""

import math
import operator
from array import array
from collections.abc import Collection
from itertools import accumulate
from typing import Any

import numpy as np

from hashdb.data.column import INT64_MAX, common_kind
from hashdb.data.filters import (
    COMPARABLE,
    LABEL_FIELD,
    ORDERS,
    Combined,
    Condition,
    Filter,
    Not,
    as_times,
)
from hashdb.store.blocks import corrupt
from hashdb.store.columns import block_shift, label_series
from hashdb.store.encoding import to_keys
from hashdb.store.fields import TIME_PARTS, part_kind, part_series, read_values
from hashdb.store.flags import bitmap_rows, bitmap_words, live_bitmap, to_bitmap
from hashdb.store.header import METADATA, NESTED, Header
from hashdb.store.kernels import WRONG_KIND
from hashdb.store.keys import Bound, doubtful_bounds, key_bounds, leaves, nearest_float
from hashdb.store.marking import mark_edits, mark_ranges
from hashdb.store.packing import instant
from hashdb.store.postings import KEY_SHIFT
from hashdb.store.snapshot import View
from hashdb.store.tail import read_tail

_EXTREMES: dict[str | None, tuple[Any, Any]] = {
    "bool": (False, True),
    "int": (-INT64_MAX - 1, INT64_MAX),
    "float": (-math.inf, math.inf),
    "text": (b"", b"\xff"),  # no UTF-8 has this byte
}
_COMPARE = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def field_kinds(header: Header) -> dict[str, str | None]:
    """What `parse_filter` checks the operands against."""
    label_kind = common_kind([header.label_kind, header.columns.get(LABEL_FIELD)])
    return {**header.columns, LABEL_FIELD: label_kind}


def matching_rows(view: View, tree: Filter, distrusted: Collection[str] = ()) -> np.ndarray:
    """A new bitmap of the live rows that match, and not just for lacking a `distrusted` field."""
    marks = _evaluate(view, tree, distrusted, False)
    marks &= view.once(live_bitmap)
    return marks


def mark_labels(view: View, name: str, condition: Condition) -> np.ndarray:
    """A bitmap of the rows, deleted ones too, whose label in one of the `label_series` passes."""
    marks, kind = _no_marks(view), view.header.label_kind
    _mark_part(view, name, kind, _typed_bounds(condition, kind), marks)
    _mark_tail(view, name, condition, "", marks)
    return marks


def _evaluate(view: View, tree: Filter, distrusted: Collection[str], negated: bool) -> np.ndarray:
    if isinstance(tree, Not):
        marks = _evaluate(view, tree.inner, distrusted, not negated)
        return np.invert(marks, out=marks)
    if isinstance(tree, Combined):
        combine = np.bitwise_and if tree.every else np.bitwise_or
        marks = _evaluate(view, tree.parts[0], distrusted, negated)
        for part in tree.parts[1:]:
            combine(marks, _evaluate(view, part, distrusted, negated), out=marks)
        return marks
    if negated and tree.field in distrusted:
        return ~_no_marks(view)
    return _mark_any_label(view, tree) if tree.field is None else _mark_path(view, tree.field, tree)


def _mark_any_label(view: View, condition: Condition) -> np.ndarray:
    marks, kind = _no_marks(view), view.header.label_kind
    bounds, edited = _typed_bounds(condition, kind), read_tail(view).fields
    for name in label_series(view.header):
        if name in edited:
            own = _no_marks(view)
            _mark_part(view, name, kind, bounds, own)
            _mark_tail(view, name, condition, "", own)
            marks |= own
        else:
            _mark_part(view, name, kind, bounds, marks)
    return marks


def _mark_path(view: View, field: str, condition: Condition) -> np.ndarray:
    """A dotted field may lead into several columns. In each row, the longest with a value wins."""
    ends = [end for end, letter in enumerate(field) if letter == "."] if "." in field else []
    marks = None
    for end in (*ends, len(field)):
        column, path = field[:end], field[end:]
        if column in view.header.columns:
            own = _mark_column(view, column, path, condition)
            if marks is not None:
                own |= marks & ~_mark_column(view, column, path, Condition(field, "$exists"))
            marks = own
    return _no_marks(view) if marks is None else marks


def _mark_column(view: View, column: str, path: str, condition: Condition) -> np.ndarray:
    header, marks = view.header, _no_marks(view)
    parts = header.parts.get(column, ())
    for part in parts:
        name = part_series(header, column, part)
        if part == NESTED:
            _mark_part(view, name, NESTED, _pack(key_bounds(condition, path)), marks)
        elif not path:
            _mark_part(view, name, part_kind(part), _typed_bounds(condition, part), marks)
    _mark_tail(view, METADATA + column, condition, path, marks)
    if doubtful := doubtful_bounds(condition, path):
        marks |= _mark_long_texts(view, column, path, condition, doubtful)
    return marks


def _mark_long_texts(
    view: View, column: str, path: str, condition: Condition, bounds: list[Bound]
) -> np.ndarray:
    """Read the values whose keys are too short to tell."""
    header, marks = view.header, _no_marks(view)
    if NESTED in header.parts.get(column, ()):
        _mark_part(view, part_series(header, column, NESTED), NESTED, _pack(bounds), marks)
    edited = read_tail(view).fields.get(METADATA + column, ())
    rows = np.union1d(bitmap_rows(marks), np.fromiter(edited, np.int64))
    compare, (operand,) = _COMPARE[condition.operator], condition.operands
    passes = [
        any(type(text) is str and compare(text, operand) for text in leaves(value).get(path, ()))
        for value in read_values(view, column, rows).tolist()
    ]
    return to_bitmap(rows[np.array(passes, bool)], header.n_rows)


def _no_marks(view: View) -> np.ndarray:
    return np.zeros(bitmap_words(view.header.n_rows), np.uint64)


class _Bounds:
    """The table that the kernels take, and the texts that it points to."""

    __slots__ = ("table", "texts")

    def __init__(self, values: Any, lengths: Any, afters: Any, texts: Any = None) -> None:
        self.table, self.texts = np.array([values, lengths, afters], np.int64).T.copy(), texts


def _pack(bounds: list[Bound]) -> _Bounds | None:
    """Bounds of bytes, or of numbers of one type, for the kernels; None if there are none."""
    if not bounds:
        return None
    values, afters = zip(*bounds, strict=True)
    if isinstance(values[0], bytes):
        texts, lengths = array("B", b"".join(values)), list(map(len, values))
        starts = list(accumulate(lengths[:-1], initial=texts.buffer_info()[0]))
        return _Bounds(starts, lengths, afters, texts)
    if isinstance(values[0], float):  # the two zeros are equal, but have a key each
        signed = [value or (0.0 if after else -0.0) for value, after in bounds]
        return _Bounds(to_keys(np.array(signed)), afters, afters)
    return _Bounds(values, afters, afters)


def _mark_part(
    view: View, name: str, kind: str | None, bounds: _Bounds | None, marks: np.ndarray
) -> None:
    if bounds is not None and name in view.header.series:
        shift, is_text = (
            KEY_SHIFT if kind == NESTED else block_shift(kind),
            kind in ("text", NESTED),
        )
        table = view.table(name).addresses
        if mark_ranges(table, shift, is_text, bounds.table, marks.view(np.int64)) == WRONG_KIND:
            raise corrupt(f"a block of {name} does not fit the header")


def _mark_tail(view: View, field: str, condition: Condition, path: str, marks: np.ndarray) -> None:
    tail = read_tail(view)
    if field in tail.fields and (bounds := _pack(key_bounds(condition, path))):
        mark_edits(tail.records(field), bounds.table, marks.view(np.int64))


def _typed_bounds(condition: Condition, part: str | None) -> _Bounds | None:
    """The ranges of a typed part's values that pass."""
    if part is None:
        return None
    kind, (_, test, given) = part_kind(part), condition
    low, high = _EXTREMES[kind]
    if test == "$exists":
        return _pack([(low, False), (high, True)])
    operands: list[Any] = [operand for operand in given if type(operand) in COMPARABLE[kind]]
    if part in TIME_PARTS:
        operands = list(map(instant, as_times(given)))
    elif kind == "text":
        operands = list(map(str.encode, operands))
    pairs = [(_nearest(kind, operand), operand) for operand in operands]
    if test == "$in":
        equal = sorted({near for near, operand in pairs if near == operand})
        return _pack([(value, after) for value in equal for after in (False, True)])
    if not pairs:
        return None
    (near, operand), (is_low, after) = pairs[0], ORDERS[test]
    bound = (near, after if near == operand else near < operand)
    return _pack([bound, (high, True)] if is_low else [(low, False), bound])


def _nearest(kind: str, operand: Any) -> Any:
    """The value of a kind that is next to the operand, with none between them."""
    if kind == "float":
        return operand if type(operand) is float else nearest_float(operand)
    return math.floor(min(max(operand, -INT64_MAX - 1), INT64_MAX)) if kind == "int" else operand

"""`delete`: remove rows by id or by filter."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.filters import conditions, parse_filter
from hashdb.data.row_fields import parse_ids
from hashdb.operations.get import has_field, selected_rows
from hashdb.store.flags import bitmap_rows, to_bitmap
from hashdb.store.ids import NOT_FOUND, find_rows
from hashdb.store.matching import field_kinds, matching_rows
from hashdb.store.rows import delete_rows
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer


def delete(writer: Writer, ids: Any, where: Any, known: Collection[str] = ()) -> int:
    """Delete what `rows_to_delete` gives, and return how many rows that is."""
    rows = writer.database.read(rows_to_delete, ids, where, known)
    delete_rows(writer, rows)
    return len(rows)


def rows_to_delete(view: View, ids: Any, where: Any, known: Collection[str] = ()) -> np.ndarray:
    """The ascending live rows that have the ids and match the filter.

    ValueError if some match only because no row has a field, unless it is among the `known`.
    """
    if (ids is None and where is None) or (isinstance(where, Mapping) and not where):
        raise ValueError("say which rows to delete, with ids or a filter that has a condition")
    if where is None:
        rows = find_rows(view, parse_ids(ids, view.header.id_kind))
        rows = rows[rows != NOT_FOUND]
        return rows if len(rows) < 2 else bitmap_rows(to_bitmap(rows, view.header.n_rows))
    tree = parse_filter(where, field_kinds(view.header))
    selected = selected_rows(view, tree, ids)
    tests = [test for test, is_negated in conditions(tree) if is_negated]
    negated = {test.field for test in tests if test.field is not None}
    absent = sorted(field for field in negated - set(known) if not has_field(view, field))
    if absent and (selected & ~matching_rows(view, tree, absent)).any():
        raise ValueError(
            f"no row has the field {brief(absent[0])}, and the filter would delete rows for "
            "lacking it; check its spelling. Nothing was deleted"
        )
    return bitmap_rows(selected)

"""`delete`: remove rows by id or by filter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hashdb.data.row_fields import (
    parse_ids,
)
from hashdb.operations.get import selected_rows
from hashdb.store.flags import bitmap_rows
from hashdb.store.ids import NOT_FOUND, find_rows
from hashdb.store.rows import delete_rows
from hashdb.store.writer import Writer


def delete(writer: Writer, ids: Any, where: Any) -> int:
    if (ids is None and where is None) or (isinstance(where, Mapping) and not where):
        raise ValueError("say which rows to delete, with ids or a filter that has a condition")
    read = writer.database.read
    if where is None:
        rows = np.unique(read(find_rows, parse_ids(ids, writer.header.id_kind)))
        rows = rows[rows != NOT_FOUND]
    else:
        rows = bitmap_rows(read(selected_rows, where, ids))
    delete_rows(writer, rows)
    return len(rows)

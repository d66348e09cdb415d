"""Finding rows by id and by filter, and reading them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.filters import parse_filter
from hashdb.data.results import Rows
from hashdb.data.row_fields import parse_ids
from hashdb.errors import UnknownIdError
from hashdb.operations.stored_model import model_digest
from hashdb.store.database import Database, Pin
from hashdb.store.flags import bitmap_rows, live_bitmap, to_bitmap
from hashdb.store.ids import NOT_FOUND, find_rows
from hashdb.store.matching import field_kinds, matching_rows
from hashdb.store.rows import read_rows, row_chunks
from hashdb.store.snapshot import View


def contains(view: View, ids: Any) -> np.ndarray:
    return find_rows(view, parse_ids(ids, view.header.id_kind)) != NOT_FOUND


def require_rows(view: View, ids: np.ndarray) -> np.ndarray:
    rows = find_rows(view, ids)
    if (unknown := rows == NOT_FOUND).any():
        raise UnknownIdError(f"id {brief(ids[unknown.argmax()])} is not in the index")
    return rows


def get(view: View, ids: Any) -> Rows:
    return _signed_rows(view, require_rows(view, parse_ids(ids, view.header.id_kind)))


def sample(view: View, size: int) -> Rows:
    return _signed_rows(view, sample_rows(view, size))


def _signed_rows(view: View, rows: np.ndarray) -> Rows:
    found = read_rows(view, rows)
    found.model_digest = model_digest(view)
    return found


def selected_rows(view: View, where: Any, ids: Any = None) -> np.ndarray:
    """A bitmap, not to be changed, of the live rows that match `where` and are among `ids`."""
    header = view.header
    if where is None or (isinstance(where, Mapping) and not where):
        selected = view.once(live_bitmap)
    else:
        selected = matching_rows(view, parse_filter(where, field_kinds(header)))
    if ids is None:
        return selected
    rows = find_rows(view, parse_ids(ids, header.id_kind))
    return selected & to_bitmap(rows[rows != NOT_FOUND], header.n_rows)


def count_rows(bitmap: np.ndarray) -> int:
    return int(np.bitwise_count(bitmap).sum())


def batches(database: Database, size: int, where: Any) -> Iterator[Rows]:
    with Pin(database) as pin:
        for rows in row_chunks(pin.read(selected_rows, where), size):
            yield pin.read(_signed_rows, rows)


def sample_rows(view: View, size: int) -> np.ndarray:
    """Up to `size` live rows, ascending, drawn uniformly with a fixed seed."""
    live, n_live = view.once(live_bitmap), view.header.n_live
    if size >= n_live:
        return bitmap_rows(live)
    ranks = np.sort(np.random.default_rng(0).choice(n_live, size, replace=False, shuffle=False))
    if not view.header.n_deleted:
        return ranks
    pieces, seen = [], 0
    for rows in row_chunks(live, 1 << 20):
        first, last = ranks.searchsorted([seen, seen + len(rows)])
        pieces.append(rows[ranks[first:last] - seen])
        seen += len(rows)
    return np.concatenate(pieces)

"""Finding rows by id and by filter, and reading them."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.filters import HAS_LABEL, LABEL_FIELD, Condition, conditions, parse_filter
from hashdb.data.results import Rows, as_dicts
from hashdb.data.row_fields import parse_ids
from hashdb.errors import UnknownIdError
from hashdb.operations.stored_model import model_digest
from hashdb.store.codes import read_codes
from hashdb.store.columns import read_label_array
from hashdb.store.database import Database, Pin
from hashdb.store.fields import read_documents, read_metadata
from hashdb.store.flags import bitmap_rows, live_bitmap, to_bitmap
from hashdb.store.ids import NOT_FOUND, find_rows
from hashdb.store.matching import field_kinds, matching_rows
from hashdb.store.rows import read_rows, row_chunks
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors

# The bitmaps of so many filters are kept for each commit, within so many bytes.
_KEPT_FILTERS, _KEPT_BYTES = 64, 32 << 20


def contains(view: View, ids: Any) -> np.ndarray:
    return find_rows(view, parse_ids(ids, view.header.id_kind)) != NOT_FOUND


def require_rows(view: View, ids: np.ndarray) -> np.ndarray:
    rows = find_rows(view, ids)
    if NOT_FOUND in (rows.tolist() if len(rows) < 64 else rows):
        raise UnknownIdError(f"id {brief(ids[rows.argmin()])} is not in the index")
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
    return selection(view, where, ids)[0]


def selection(view: View, where: Any, ids: Any = None) -> tuple[np.ndarray, int]:
    """What `selected_rows` gives, and how many rows it holds.

    Without `ids`, a filter that was used lately on this commit gives the very same bitmap.
    """
    header = view.header
    if where is None or (isinstance(where, Mapping) and not where):
        selected = view.once(live_bitmap), header.n_live
    else:
        selected = _filtered(view, where)
    if ids is None:
        return selected
    rows = find_rows(view, parse_ids(ids, header.id_kind))
    bitmap = selected[0] & to_bitmap(rows[rows != NOT_FOUND], header.n_rows)
    return bitmap, count_rows(bitmap)


def _filtered(view: View, where: Any) -> tuple[np.ndarray, int]:
    kept = view.snapshot.derived.setdefault(_filtered, {})
    try:
        key = pickle.dumps(where)  # as a name that tells True from 1; it is never loaded
    except Exception:  # a generator, say; parsing tells whether the filter is wrong
        key = None
    if (selected := kept.get(key)) is None:
        bitmap = matching_rows(view, parse_filter(where, field_kinds(view.header)))
        bitmap.flags.writeable = False
        selected = bitmap, count_rows(bitmap)
        if key is not None:
            if len(kept) >= min(_KEPT_FILTERS, _KEPT_BYTES // (bitmap.nbytes + len(key))):
                for oldest in list(kept)[: len(kept) // 2 + 1]:
                    kept.pop(oldest, None)
            kept[key] = selected
    return selected


def absent_fields(view: View, where: Any) -> list[str]:
    """The fields that a filter names and no live row has, in the filter's order."""
    if where is None or (isinstance(where, Mapping) and not where):
        return []
    tests = conditions(parse_filter(where, field_kinds(view.header)))
    fields = dict.fromkeys(test.field for test, _ in tests if test.field is not None)
    return [field for field in fields if not has_field(view, field)]


def has_field(view: View, field: str) -> bool:
    """Whether any live row has a value in what a filter calls `field`."""
    tests = [Condition(field, "$exists"), *[HAS_LABEL] * (field == LABEL_FIELD)]
    return any(matching_rows(view, test).any() for test in tests)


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


def _vectors(view: View, rows: np.ndarray) -> np.ndarray:
    if not view.header.keep_vectors:
        raise ValueError("cannot include vectors: the index was made without keep_vectors")
    return read_vectors(view, rows)


INCLUDES: dict[str, Callable[[View, np.ndarray], Any]] = {
    "labels": read_label_array,
    "metadata": lambda view, rows: as_dicts(read_metadata(view, rows), len(rows)),
    "documents": read_documents,
    "codes": read_codes,
    "vectors": _vectors,
}
"""What a search can include, and how each is read for some rows."""

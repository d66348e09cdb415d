"""Blocks of keys: for each key of `store.keys`, which of the block's rows have it.

    head      as in a value block with no ranks; then where the bitmaps lie, and how many postings
    entries   the distinct keys in order, as texts
    bitmaps   for each whole bucket of 256 postings, a bit for each row that is among them
    starts    uint32: how many postings come before each key's, and their total
    postings  uint16: each key's rows

A range of keys is a range of postings, and the bitmaps mark most of a long one at once.
"""

from itertools import chain
from typing import Any

import numpy as np

from hashdb.data.labels import factorize
from hashdb.store.encoding import block_head, join_entries, split_entries
from hashdb.store.kernels import HEAD_BYTES
from hashdb.store.keys import row_keys
from hashdb.store.marking import BITMAP_BYTES, BUCKET
from hashdb.store.spans import scattered
from hashdb.store.writer import Writer

KEY_SHIFT = 12
_ROWS = 1 << KEY_SHIFT


def write_keys(writer: Writer, name: str, rows: np.ndarray, values: list[Any]) -> None:
    """Replace the keys of ascending `rows` by those of their values, which may be None."""
    for block, places, share in scattered(rows, _ROWS):
        _replace(writer, name, block, places, list(map(row_keys, values[share])))


def cut_keys(writer: Writer, name: str, n_rows: int) -> None:
    """Forget all rows from `n_rows` on."""
    block, kept = divmod(n_rows, _ROWS)
    writer.truncate(name, block + (kept > 0))
    _replace(writer, name, block, np.arange(kept, _ROWS), [set()] * (_ROWS - kept))


def _replace(
    writer: Writer, name: str, block: int, places: np.ndarray, keys: list[set[bytes]]
) -> None:
    stored = writer.get(name, block)
    old_keys, old_entries, old_rows = _decode(stored)
    replaced = np.zeros(_ROWS, bool)
    replaced[places] = True
    stays = ~replaced[old_rows]
    if stays.all() and not any(keys):
        return
    used, old_entries = np.unique(old_entries[stays], return_inverse=True)
    every_key = chain(map(old_keys.__getitem__, used.tolist()), *keys)
    distinct, entries = factorize(np.fromiter(every_key, object))
    entries = np.concatenate([entries[old_entries], entries[len(used) :]])
    rows = np.concatenate([old_rows[stays], np.repeat(places, list(map(len, keys)))])
    writer.put(name, block, _encode(distinct.tolist(), np.sort(entries << KEY_SHIFT | rows)))


def _encode(keys: list[bytes], pairs: np.ndarray) -> bytes:
    """`pairs` are ascending numbers `entry << KEY_SHIFT | row`."""
    rows = (pairs % _ROWS).astype(np.uint16)
    starts = np.searchsorted(pairs, np.arange(len(keys) + 1) << KEY_SHIFT).astype(np.uint32)
    buckets = rows[: len(rows) // BUCKET * BUCKET].reshape(-1, BUCKET)
    bits = np.zeros((len(buckets), _ROWS), bool)
    np.put_along_axis(bits, buckets, True, axis=1)
    entries = join_entries(keys)
    entries += bytes(-len(entries) % 64)
    n_rows = int(rows.max()) + 1 if len(rows) else 0
    head = block_head(n_rows, len(keys), 0, True, HEAD_BYTES + len(entries), len(rows))
    bitmaps = np.packbits(bits, axis=1, bitorder="little")
    return b"".join((head, entries, bitmaps.tobytes(), starts.tobytes(), rows.tobytes()))


def _decode(block: bytes | None) -> tuple[list[bytes], np.ndarray, np.ndarray]:
    """The distinct keys, and each posting's entry and row."""
    if block is None:
        return [], np.empty(0, np.int64), np.empty(0, np.int64)
    _, n_keys, _, _, bitmaps_at, n_postings = np.frombuffer(block, np.int64, 6).tolist()
    starts_at = bitmaps_at + n_postings // BUCKET * BITMAP_BYTES
    starts = np.frombuffer(block, np.uint32, n_keys + 1, starts_at)
    rows = np.frombuffer(block, np.uint16, n_postings, starts_at + starts.nbytes)
    entries = np.repeat(np.arange(n_keys), np.diff(starts))
    return split_entries(block, HEAD_BYTES, n_keys), entries, rows.astype(np.int64)

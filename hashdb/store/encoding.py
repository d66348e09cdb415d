"""The bytes of a block of values, which ids, labels and metadata share.

    head      64 bytes: rows, entries, digits of a rank, whether the entries are text
    ranks     tiles of bit planes: 0 for a missing value, else the position of its entry plus 1
    entries   the distinct values in order: int64 keys, or uint32 offsets and then UTF-8

A block of ids has no ranks: its entries are simply its rows.
"""

from itertools import pairwise

import numpy as np

from hashdb.data.column import DTYPES, Values
from hashdb.data.labels import factorize
from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS, number_tiles, parts, tile_numbers
from hashdb.store.blocks import corrupt
from hashdb.store.kernels import HEAD_BYTES, MISSING, WRONG_KIND, gather_values, join_texts


def to_keys(numbers: np.ndarray) -> np.ndarray:
    """Bools, ints or floats as int64 keys that sort as they do."""
    if numbers.dtype != np.float64:
        return numbers.astype(np.int64, copy=False)
    return _flip_negatives(numbers.view(np.int64))


def from_keys(keys: np.ndarray, kind: str | None) -> np.ndarray:
    if kind == "float":
        return _flip_negatives(keys).view(np.float64)
    return keys.astype(DTYPES[kind], copy=False)


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    return bits ^ ((bits >> 63) & np.int64(2**63 - 1))


def encode_values(values: Values) -> bytes:
    is_text = values.kind == "text"
    data = values.data[values.present]
    entries, positions = factorize(data if is_text else to_keys(data))
    ranks = np.zeros(len(values), np.uint16)
    ranks[values.present] = positions + 1
    digits = max(len(entries).bit_length(), 1)
    body = _texts(list(map(str.encode, entries))) if is_text else entries.tobytes()
    return (
        _head(len(values), len(entries), digits, is_text)
        + number_tiles(ranks, digits).tobytes()
        + body
    )


def decode_values(block: bytes, kind: str | None) -> Values:
    n_rows, n_entries, digits, is_text = np.frombuffer(block, np.int64, 4).tolist()
    if is_text != (kind == "text"):
        raise corrupt(f"a block does not hold {kind} values")
    shape = (parts(n_rows, TILE_ROWS), digits, TILE_BYTES)
    tiles = np.frombuffer(block, np.uint8, shape[0] * digits * TILE_BYTES, HEAD_BYTES)
    ranks, start = tile_numbers(tiles.reshape(shape))[:n_rows], HEAD_BYTES + tiles.size
    if is_text:
        offsets = np.frombuffer(block, np.uint32, n_entries + 1, start).tolist()
        text = block[start + 4 * len(offsets) :]
        entries = np.array([0, *(text[a:b].decode() for a, b in pairwise(offsets))], object)
    else:
        entries = from_keys(np.append(0, np.frombuffer(block, np.int64, n_entries, start)), kind)
    return Values(kind, entries[ranks], ranks > 0)


def extend_ids(block: bytes | None, before: int, ids: np.ndarray | list[bytes]) -> bytes:
    """A block of ids with more after its first `before` rows. Without a block those are fillers."""
    count = before + len(ids)
    if isinstance(ids, np.ndarray):
        old = block[HEAD_BYTES:] if block else bytes(8 * before)
        return _head(count, count, 0, False) + old + ids.tobytes()
    if block is None:
        return _head(count, count, 0, True) + _texts(ids)
    split = HEAD_BYTES + 4 * (before + 1)
    offsets = _ends(ids) + np.uint32(len(block) - split)
    pieces = (block[HEAD_BYTES:split], offsets.tobytes(), block[split:], *ids)
    return b"".join((_head(count, count, 0, True), *pieces))


def gather(
    table: np.ndarray, shift: int, kind: str | None, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values at some rows of mapped blocks of 2**shift rows, and a mask if any is missing."""
    found = np.empty((2, len(rows)), np.int64)
    total, gaps = gather_values(table, shift, kind == "text", rows, found)
    if total == WRONG_KIND:
        raise corrupt(f"a block does not hold {kind} values")
    present = found[1] != MISSING if gaps else None
    if kind != "text":
        return from_keys(found[0], kind), present
    joined = np.empty(total + len(rows), np.uint8)
    join_texts(found, joined)
    texts = str(joined.data, "utf-8", "surrogateescape").split("\udcff")  # the separator
    return np.fromiter(texts, object, len(rows)), present


def _head(n_rows: int, n_entries: int, digits: int, is_text: bool) -> bytes:
    return (
        np.array([n_rows, n_entries, digits, is_text], np.int64).tobytes().ljust(HEAD_BYTES, b"\0")
    )


def _ends(texts: list[bytes]) -> np.ndarray:
    return np.fromiter(map(len, texts), np.uint32, len(texts)).cumsum(dtype=np.uint32)


def _texts(texts: list[bytes]) -> bytes:
    return b"".join((bytes(4), _ends(texts).tobytes(), *texts))

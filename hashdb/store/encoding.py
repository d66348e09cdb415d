"""The bytes of a block of values, which ids, labels and metadata share.

    head      64 bytes: rows, entries, digits of a rank, whether the entries are text
    ranks     tiles of bit planes: 0 for a missing value, else the position of its entry plus 1
    entries   the distinct values in order: int64 keys, or uint32 offsets and then UTF-8

A block of ids has no ranks: its entries are simply its rows.
"""

import struct
from itertools import pairwise

import numpy as np

from hashdb.data.column import DTYPES, Values
from hashdb.data.labels import factorize
from hashdb.data.row_fields import MAX_TEXT_CHARACTERS
from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS, number_tiles, parts, tile_numbers
from hashdb.store.blocks import corrupt
from hashdb.store.kernels import HEAD_BYTES, MISSING, UNVERIFIED, gather_values
from hashdb.store.snapshot import View

_NO_TEXTS = np.empty(0, np.uint8)
_USUAL_TEXT_BYTES = 48
_MOST_TEXT_BYTES = 4 * MAX_TEXT_CHARACTERS + 1  # with its separator; only damage gives more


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
    body = join_entries(list(map(str.encode, entries))) if is_text else entries.tobytes()
    return (
        block_head(len(values), len(entries), digits, is_text)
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
        texts = map(bytes.decode, split_entries(block, start, n_entries))
        entries = np.fromiter((0, *texts), object, n_entries + 1)
    else:
        entries = from_keys(np.append(0, np.frombuffer(block, np.int64, n_entries, start)), kind)
    return Values(kind, entries[ranks], ranks > 0)


def splice_ids(block: bytes | None, first: int, ids: np.ndarray, cut: bool = False) -> bytes:
    """A block of ids that has `ids` from its row `first` on, and with `cut` none after them.

    Ints before `first` that the block lacks become fillers.
    """
    block = block or block_head(0, 0, 0, False) + bytes(4 * (ids.dtype == object))
    had, stop = int.from_bytes(block[:8], "little"), first + len(ids)
    count = stop if cut else max(had, stop)
    head = block_head(count, count, 0, ids.dtype == object)
    if ids.dtype != object:
        old = block[HEAD_BYTES:].ljust(8 * first, b"\0")
        return b"".join((head, old[: 8 * first], ids.tobytes(), old[8 * stop : 8 * count]))
    offsets = np.frombuffer(block, np.uint32, had + 1, HEAD_BYTES)
    old = block[HEAD_BYTES + offsets.nbytes :]
    texts = ids.tolist()
    joined = "".join(texts)
    lengths = map(len, texts if joined.isascii() else map(str.encode, texts))
    ends = np.append(offsets[: first + 1], np.fromiter(lengths, np.uint32, len(texts)))
    ends[first:].cumsum(out=ends[first:])
    pieces = [old[: offsets[first]], joined.encode()]
    if count > stop:
        ends = np.append(ends, offsets[stop + 1 :] - offsets[stop] + ends[-1])
        pieces.append(old[offsets[stop] :])
    return b"".join((head, ends.tobytes(), *pieces))


def gather(
    view: View, name: str, shift: int, kind: str | None, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values at some rows of blocks of 2**shift rows, and a mask if any is missing."""
    n, is_text = len(rows), kind == "text"
    table, found = view.addresses(name), np.empty((2, n), np.int64)
    texts = np.empty(n * _USUAL_TEXT_BYTES, np.uint8) if is_text else _NO_TEXTS
    total, gaps = gather_values(table, shift, is_text, rows, found, texts)
    while total < 0 or (is_text and total > len(texts)):
        if total == UNVERIFIED:
            table = view.table(name, rows >> shift).addresses
        elif total < 0 or total > _MOST_TEXT_BYTES * n:
            raise corrupt(f"a block does not hold {kind} values")
        else:
            texts = np.empty(total, np.uint8)
        total, gaps = gather_values(table, shift, is_text, rows, found, texts)
    present = found[1] != MISSING if gaps else None
    if not is_text:
        return from_keys(found[0], kind), present
    pieces = str(texts.data[:total], "utf-8", "surrogateescape").split("\udcff")  # the separator
    return np.fromiter(pieces, object, n), present


def block_head(*fields: int) -> bytes:
    return struct.pack(f"<{len(fields)}q", *fields).ljust(HEAD_BYTES, b"\0")


def join_entries(entries: list[bytes], before: bytes = b"") -> bytes:
    """uint32 offsets, one more than there are entries, and then the entries."""
    ends = np.fromiter(map(len, entries), np.uint32, len(entries)).cumsum(dtype=np.uint32)
    return b"".join((before, bytes(4), ends.tobytes(), *entries))


def split_entries(block: bytes, start: int, count: int) -> list[bytes]:
    """The entries that `join_entries` laid out from the byte `start` on."""
    offsets = np.frombuffer(block, np.uint32, count + 1, start) + np.int64(start + 4 * count + 4)
    return [block[begin:end] for begin, end in pairwise(offsets.tolist())]

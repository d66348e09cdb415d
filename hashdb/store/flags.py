"""A bit for each row, stored only where one is set: deleted rows, and those that trained."""

from ctypes import c_uint8

import numpy as np

from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS, parts
from hashdb.store.header import DELETED
from hashdb.store.kernels import copy_rows, invert_flags
from hashdb.store.snapshot import View
from hashdb.store.spans import appended, scattered
from hashdb.store.writer import Writer

_SHIFT = 15
_BLOCK_ROWS = 1 << _SHIFT
_BLOCK_BYTES = _BLOCK_ROWS // 8
_CLEAR = bytes(_BLOCK_BYTES)


def set_flags(writer: Writer, name: str, rows: np.ndarray) -> None:
    """Set the flags of ascending `rows`."""
    for block, places, _ in scattered(rows, _BLOCK_ROWS):
        old = writer.get(name, block) or _CLEAR
        if len(places) == 1:
            new, place = bytearray(old), places.item()
            new[place >> 3] |= 1 << (place & 7)
            writer.put(name, block, new)
        else:
            bits = to_bitmap(places, _BLOCK_ROWS).view(np.uint8)
            writer.put(name, block, np.frombuffer(old, np.uint8) | bits)


def put_flags(writer: Writer, name: str, start: int, flags: np.ndarray) -> None:
    """Set or clear the flags of the rows from `start` on."""
    for block, before, share in appended(start, len(flags), _BLOCK_ROWS):
        old = writer.get(name, block) or _CLEAR
        bits = np.unpackbits(np.frombuffer(old, np.uint8), bitorder="little")
        bits[before : before + share.stop - share.start] = flags[share]
        if (new := np.packbits(bits, bitorder="little").tobytes()) != old:
            writer.put(name, block, new)


def cut_flags(writer: Writer, name: str, n_rows: int) -> None:
    """Forget all rows from `n_rows` on."""
    writer.truncate(name, parts(n_rows, _BLOCK_ROWS))
    put_flags(writer, name, n_rows, np.zeros(-n_rows % _BLOCK_ROWS, bool))


def written_flags(writer: Writer, name: str, rows: np.ndarray) -> np.ndarray:
    """The flags of rows that lie close together, as a write has left them so far."""
    first, last = rows.min() // _BLOCK_ROWS, rows.max() // _BLOCK_ROWS
    blocks = [writer.get(name, block) or _CLEAR for block in range(first, last + 1)]
    bits = np.unpackbits(np.frombuffer(b"".join(blocks), np.uint8), bitorder="little")
    return bits.view(bool)[rows - first * _BLOCK_ROWS]


def read_flags(view: View, name: str, rows: np.ndarray) -> np.ndarray:
    if name not in view.header.series:
        return np.zeros(len(rows), bool)
    if len(rows) == 1:
        return np.array([has_flag(view, name, rows.item())])
    blocks, places = rows >> _SHIFT, rows & (_BLOCK_ROWS - 1)
    addresses = view.table(name, blocks).addresses.take(blocks, mode="clip")
    found = np.empty((len(rows), 1), np.uint8)
    copy_rows(addresses + (places >> 3), found)
    return (found[:, 0] >> (places & 7)) & 1 == 1


def has_flag(view: View, name: str, row: int) -> bool:
    if name not in view.header.series:
        return False
    address = view.place(name, row >> _SHIFT)[0] + (row % _BLOCK_ROWS >> 3)
    return bool(c_uint8.from_address(address).value >> (row & 7) & 1)


def live_bitmap(view: View) -> np.ndarray:
    """A bit for each row that is not deleted. Call it through `view.once`."""
    n_rows = view.header.n_rows
    live = np.empty(bitmap_words(n_rows), np.uint64)
    if DELETED in view.header.series:
        invert_flags(view.table(DELETED).addresses, _BLOCK_BYTES // 8, n_rows, live)
    else:  # which spares a new index the compiling of that kernel
        live[: n_rows >> 6], live[n_rows >> 6 :] = 2**64 - 1, 0
        live[n_rows >> 6 :][:1] = (1 << n_rows % 64) - 1
    return live


def bitmap_words(n_rows: int) -> int:
    """A bitmap of rows is uint64 words that cover whole tiles."""
    return parts(n_rows, TILE_ROWS) * TILE_BYTES // 8


def to_bitmap(rows: np.ndarray, n_rows: int) -> np.ndarray:
    if 32 * len(rows) > n_rows:
        bits = np.zeros(64 * bitmap_words(n_rows), bool)
        bits[rows] = True
        return np.packbits(bits, bitorder="little").view(np.uint64)
    bitmap = np.zeros(bitmap_words(n_rows), np.uint64)
    np.bitwise_or.at(bitmap, rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64))
    return bitmap


def bitmap_rows(bitmap: np.ndarray, first_word: int = 0, n_words: int | None = None) -> np.ndarray:
    """The rows that are set in a bitmap, or in some of its words."""
    words = bitmap[first_word:][:n_words]
    used = np.flatnonzero(words)
    bits = np.flatnonzero(np.unpackbits(words[used].view(np.uint8), bitorder="little").view(bool))
    if len(used) < len(words):
        bits = (used[bits >> 6] << 6) | (bits & 63)
    return bits + 64 * first_word

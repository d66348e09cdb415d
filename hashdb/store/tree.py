"""A quick look at LMDB's B-trees, for the damage that LMDB would meet with a SIGBUS or ignore.

It runs at every open, and reads only the trees' own pages: about one for every 130 blocks. The
layout is that of LMDB 0.9 on a 64-bit machine.

`store.pages` has the thorough verification, by `lmdb.verify`. That cannot take this one's place:
it visits every page, at about 0.4 s for each GiB, and passes a file cut inside its last value.
"""

import os
import struct
import sys

import numpy as np

_PAGE = struct.Struct("=10xHH2x")  # flags, end of the nodes' offsets
_META = struct.Struct("=80xQ40xQQQ")  # roots of the free list and data, last page, transaction
_PAGE_BYTES_AT = 40
_BRANCH, _LEAF = 1, 2
_OWN_PAGES = 1  # a node's flag: its value lies on pages of its own
_PAGE_SIZES = (4096, 8192, 16384, 32768)
_NO_ROOT = 2**64 - 1
_TRIES = 3
_MAX_UNWRITTEN_BYTES = 64 << 20  # far more than a commit leaves free at the end


def find_damage(descriptor: int) -> str | None:
    """What is wrong with the newest commit, if anything. Call it in a read transaction."""
    for _ in range(_TRIES):  # a commit beside this may tear the reading of the meta pages
        if (damage := _look(descriptor)) is None:
            break
    return damage


def _look(descriptor: int) -> str | None:
    page_bytes = int.from_bytes(os.pread(descriptor, 4, _PAGE_BYTES_AT), sys.byteorder)
    if page_bytes not in _PAGE_SIZES:
        return "it has no page size"
    metas = os.pread(descriptor, 2 * page_bytes, 0)
    size = os.fstat(descriptor).st_size
    cut = f"it ends after {size:,} bytes, before its data does, as if truncated"
    if len(metas) < 2 * page_bytes:
        return cut
    older, newer = sorted((_META.unpack_from(metas, at) for at in (0, page_bytes)), key=_number)
    if _number(newer) - _number(older) > 1:  # LMDB might go back a commit, silently
        return "its two last commits are not consecutive"
    if newer[2] * page_bytes > size + _MAX_UNWRITTEN_BYTES:
        return cut
    pending, seen = [root for root in newer[:2] if root != _NO_ROOT], set()
    while pending:
        number = pending.pop()
        if (number + 1) * page_bytes > size:
            return cut
        page = os.pread(descriptor, page_bytes, number * page_bytes)
        kind, end = _PAGE.unpack_from(page)
        if number in seen or kind not in (_BRANCH, _LEAF):
            return f"page {number} does not belong in its tree"
        seen.add(number)
        try:
            children, last_page = _references(page, kind, end)
        except IndexError, ValueError:
            return f"page {number} is malformed"
        if (last_page + 1) * page_bytes > size:
            return cut
        pending += children
    return None


def _number(meta: tuple[int, ...]) -> int:
    return meta[3]


def _references(page: bytes, kind: int, end: int) -> tuple[list[int], int]:
    """A branch's children, and the last page that a leaf's values reach."""
    nodes = np.frombuffer(page[_PAGE.size : end], np.uint16).astype(np.int64)
    low, high, flags, key_bytes = _fields(page, nodes, np.uint16).astype(np.int64).T
    if kind == _BRANCH:
        return (low | high << 16 | flags << 32).tolist(), 0
    if (flags > _OWN_PAGES).any():
        raise ValueError("hashdb stores only plain values")
    large = flags == _OWN_PAGES
    first_pages = _fields(page, (nodes + 8 + key_bytes)[large], np.uint64)[:, 0]
    more_pages = (_PAGE.size - 1 + (low | high << 16)[large]) // len(page)
    return [], int((first_pages + more_pages).max(initial=0))  # as floats, which cannot wrap


def _fields(page: bytes, offsets: np.ndarray, dtype: type) -> np.ndarray:
    """The eight bytes at each offset, as a row of numbers."""
    return np.frombuffer(page, np.uint8)[offsets[:, None] + np.arange(8)].view(dtype)

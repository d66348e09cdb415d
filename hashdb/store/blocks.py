"""Keys and checksummed frames: how a block of bytes lies in LMDB."""

import struct
from typing import Any

from xxhash import xxh3_64_intdigest

from hashdb.errors import CorruptIndexError

HEADER_KEY = b"hashdb"
STAGED_KEY = b"staged"  # present while blocks exist that no header mentions
FRAME_BYTES = 48  # with LMDB's 16-byte page header, this aligns a payload to 64 bytes

_KEY = struct.Struct(">QI")
_FRAME = struct.Struct("<QQ32x")


def block_key(series_number: int, block: int) -> bytes:
    return _KEY.pack(series_number, block)


def split_key(key: bytes) -> tuple[int, int] | None:
    """The series' number and the block, or None for another kind of key."""
    return _KEY.unpack(key) if len(key) == _KEY.size else None


def frame(key: bytes, payload: Any, page_bytes: int = 0) -> bytearray:
    """Put a checksum and a length before the payload.

    Padding to half a page gives the value pages of its own. Unlike a value inside a B-tree page,
    it then keeps its address until it is rewritten.
    """
    size = memoryview(payload).nbytes
    padding = bytes(max(page_bytes // 2 - FRAME_BYTES - size, 0))
    value = bytearray().join((_FRAME.pack(0, size), payload, padding))
    _FRAME.pack_into(value, 0, _checksum(key, value), size)
    return value


def unframe(key: bytes, value: Any, what: str) -> memoryview:
    """The verified payload, without a copy."""
    if len(value) >= FRAME_BYTES:
        checksum, length = _FRAME.unpack_from(value)
        if checksum == _checksum(key, value) and length <= len(value) - FRAME_BYTES:
            return memoryview(value)[FRAME_BYTES : FRAME_BYTES + length]
    raise corrupt(f"{what} fails its checksum")


def payload_bytes(value: Any) -> int:
    """The length that a frame states, unverified."""
    return _FRAME.unpack_from(value)[1] if len(value) >= FRAME_BYTES else 0


def corrupt(cause: str) -> CorruptIndexError:
    return CorruptIndexError(f"the index is damaged: {cause}; restore it from a backup")


def _checksum(key: bytes, value: Any) -> int:
    return xxh3_64_intdigest(memoryview(value)[8:], seed=xxh3_64_intdigest(key))

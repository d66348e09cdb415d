"""Small named values that commit together with a batch, such as a position in a file."""

from typing import Any

import msgpack
import numpy as np
from xxhash import xxh3_64_intdigest

from hashdb.data.arguments import brief
from hashdb.data.results import Checkpoint
from hashdb.errors import ConflictError
from hashdb.store.header import CHECKPOINTS
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer

_BUCKETS = 256  # so that a write stays small beside many checkpoints
_MAX_BYTES = 64 << 10


def read_checkpoint(view: View, name: str) -> Any:
    bucket = view.block(CHECKPOINTS, _bucket(name))
    if bucket is None:
        view.table(CHECKPOINTS)  # raises if the block was lost, and not left out
    return _unpack(bucket).get(name)


def write_checkpoint(writer: Writer, checkpoint: Checkpoint) -> None:
    name, value, previous = checkpoint
    try:
        packed = msgpack.packb({"value": value, "previous": previous}, default=_plain)
    except OverflowError:
        raise ValueError(f"checkpoint {brief(name)} has an integer of over 64 bits") from None
    if len(packed) + len(name) > _MAX_BYTES:
        raise ValueError(f"checkpoint {brief(name)} is larger than {_MAX_BYTES} bytes")
    given = _unpack(packed)  # as they will read back: tuples become lists
    bucket = _unpack(writer.get(CHECKPOINTS, _bucket(name)))
    if bucket.get(name) != given["previous"]:
        raise ConflictError(
            f"checkpoint {brief(name)} is at {brief(bucket.get(name))}, not {brief(previous)}: "
            "another writer moved it; read it again and go on from there"
        )
    writer.put(CHECKPOINTS, _bucket(name), msgpack.packb({**bucket, name: given["value"]}))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, int):
        raise OverflowError
    raise TypeError(f"a checkpoint holds numbers, text, lists and dicts, got {brief(value)}")


def _bucket(name: str) -> int:
    if not isinstance(name, str):
        raise TypeError(f"a checkpoint's name must be text, got {brief(name)}")
    return xxh3_64_intdigest(name.encode()) % _BUCKETS


def _unpack(block: bytes | None) -> dict[str, Any]:
    return msgpack.unpackb(block, strict_map_key=False) if block else {}

"""Keys: bytes that stand for the values inside lists and dicts, and sort as those values do.

A key is its path's prefix, a letter for the value's kind, and the value. So every condition of a
filter is a few ranges of keys.
"""

import struct
import sys
from datetime import date
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_digest, xxh3_128_digest

from hashdb.data.filters import MAX_PATH_CHARACTERS, ORDERS, Condition, as_times
from hashdb.store.packing import instant

Bound = tuple[Any, bool]
"""A place among sorted values: a value, and whether the place is after those equal to it."""

TEXT_BYTES = 64  # a longer text is cut to this, and followed by its hash
_TOP = b"\0"  # the prefix of the column's own value; that of a path into it is a hash
_LAST = b"\xff" * (TEXT_BYTES + 17)  # after the rest of any key
_FLOAT = struct.Struct(">d")
_NUMBER = struct.Struct(">cQH")


def row_keys(value: Any) -> set[bytes]:
    """The keys of everything in one row's value."""
    if type(value) is not dict and type(value) is not list:
        return set() if value is None else {_TOP + _scalar_key(value)}
    if type(value) is list and set(map(type, value)) == {str}:  # tags, the usual case
        return {_TOP + _scalar_key(text) for text in value}
    keys = set()
    for path, scalars in leaves(value).items():
        prefix = _prefix(path)
        keys.update([prefix + _scalar_key(scalar) for scalar in scalars] or [prefix])
    return keys


def leaves(value: Any, path: str = "") -> dict[str, list[Any]]:
    """The scalars at each path, such as ".file.page", that holds anything but None.

    A list's elements lie at the list's own path. Where a key with a dot gives the same path as
    nested keys do, it wins.
    """
    found: dict[str, list[Any]] = {path: []}
    if type(value) is dict:
        for key in sorted(value, key=len):
            if value[key] is not None and len(path) + len(key) < MAX_PATH_CHARACTERS:
                found |= leaves(value[key], f"{path}.{key}")
    elif type(value) is list:
        for item in value:
            if type(item) is dict or type(item) is list:
                for inner, scalars in leaves(item, path).items():
                    found.setdefault(inner, []).extend(scalars)
            elif item is not None and item == item:
                found[path].append(item)
    elif value == value:
        found[path].append(value)
    else:  # NaN, which is as good as missing
        return {}
    return found


def key_bounds(condition: Condition, path: str) -> list[Bound]:
    """The ascending ranges, as pairs of bounds, of the keys that certainly pass at `path`."""
    prefix, (_, operator, operands) = _prefix(path), condition
    if operator == "$exists":
        return [(prefix, False), (prefix + _LAST, True)]
    times = as_times(operand for operand in operands if type(operand) is str)
    keys = sorted(set(map(_scalar_key, (*operands, *times))))
    if operator == "$in":
        return [(prefix + key, after) for key in keys for after in (False, True)]
    is_low, after = ORDERS[operator]
    bounds = []
    for key in keys:
        bound = (prefix + key, after)
        if len(key) > 1 + TEXT_BYTES:  # its hash says nothing of order; see `doubtful_bounds`
            bound = (prefix + key[: 1 + TEXT_BYTES] + (_LAST if is_low else b""), True)
        kind = prefix + key[:1]
        bounds += [bound, (kind + _LAST, True)] if is_low else [(kind, False), bound]
    return bounds


def doubtful_bounds(condition: Condition, path: str) -> list[Bound]:
    """The range of the long texts that begin like the condition's, whose keys can't be ordered."""
    if (
        condition.operator in ORDERS
        and len(key := _scalar_key(*condition.operands)) > 1 + TEXT_BYTES
    ):
        start = _prefix(path) + key[: 1 + TEXT_BYTES]
        return [(start, True), (start + _LAST, True)]
    return []


@lru_cache(1024)
def _prefix(path: str) -> bytes:
    return b"\1" + xxh3_64_digest(path.encode()) if path else _TOP


def _scalar_key(value: Any) -> bytes:
    if type(value) is str:
        text = value.encode()
        return b"s" + (
            text if len(text) <= TEXT_BYTES else text[:TEXT_BYTES] + xxh3_128_digest(text)
        )
    if type(value) is bool:
        return b"b1" if value else b"b0"
    if isinstance(value, date):
        return b"t" + (instant(value) + 2**63).to_bytes(8)
    # Ints and floats share one order: by the nearest float, and then by an int's distance from it.
    near, rest = value + 0.0 if type(value) is float else nearest_float(value), 0
    if type(value) is int:
        rest = min(max(value - int(near), -(2**15)), 2**15 - 1)
    bits = int.from_bytes(_FLOAT.pack(near))
    return _NUMBER.pack(b"n", bits ^ (2**64 - 1 if near < 0 else 2**63), rest + 2**15)


def nearest_float(number: int) -> float:
    """Like `float`, for an int of any size."""
    return float(min(max(number, -sys.float_info.max), sys.float_info.max))

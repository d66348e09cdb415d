"""Plain values as bytes: msgpack, with extension types for dates and datetimes."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgpack

NOTHING = msgpack.packb(None)
EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1) // _MICROSECOND
_EPOCH_DAY = EPOCH.toordinal()
_DATE, _DATETIME = 1, 2


def instant(time: date) -> int:
    """Microseconds since 1970. A date is its midnight, and a time without a zone counts as UTC."""
    if not isinstance(time, datetime):
        return (time.toordinal() - _EPOCH_DAY) * _DAY
    return (time - (EPOCH if time.utcoffset() is None else UTC_EPOCH)) // _MICROSECOND


def pack_each(values: Iterable[Any]) -> list[bytes]:
    """The bytes of each value."""
    return list(map(msgpack.Packer(default=_pack_time, buf_size=1024).pack, values))


def _pack_time(time: date) -> msgpack.ExtType:
    if not isinstance(time, datetime):
        return msgpack.ExtType(_DATE, time.isoformat().encode())
    zone = time.tzinfo.key if isinstance(time.tzinfo, ZoneInfo) else None
    return msgpack.ExtType(_DATETIME, f"{time.isoformat()} {zone or ''}".encode())


def _unpack_time(code: int, data: bytes) -> date:
    if code == _DATE:
        return date.fromisoformat(data.decode())
    text, zone = data.decode().split(" ", 1)
    time = datetime.fromisoformat(text)
    if zone:
        with suppress(ZoneInfoNotFoundError, OverflowError):  # the offset still gives the instant
            return time.astimezone(ZoneInfo(zone))
    return time


unpack = partial(msgpack.unpackb, ext_hook=_unpack_time)

"""What kernels need beyond numba's NumPy: raw memory, bit counts and arithmetic on tiles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from hashdb.kernels.emit import (
    WORD,
    AtLeast,
    Counters,
    call,
    load_plane,
    load_word,
    on_integers,
    plane_address,
    prefetch_line,
    store_plane,
)
from hashdb.kernels.jit import inlined, intrinsic
from hashdb.kernels.planes import MIN_DIGITS, TILE_BYTES

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Widens a number in a kernel. Wrap literals in it, or numba compiles a callee once for each."""


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """The memory at an integer address, indexable without bounds checks."""
    return _memory_as(types.CPointer(dtype.dtype), types.int64, dtype)


@intrinsic
def words(_: Any, address: Any) -> Any:
    """The int64 values at an address."""
    return _memory_as(types.CPointer(types.int64), types.int64)


@intrinsic
def record_at(_: Any, address: Any, dtype: Any) -> Any:
    """The record of a structured `dtype` that lies at an address."""
    return _memory_as(dtype.dtype, types.int64, dtype)


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """The address of an array's data. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, arguments[0]).data, WORD
        )

    return types.int64(array), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """The number of set bits."""
    return on_integers(lambda builder, value: builder.ctpop(value), 1)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return on_integers(lambda builder, value: builder.cttz(value, cgutils.false_bit), 1)


@intrinsic
def copy_bytes(_: Any, source: Any, target: Any, n_bytes: Any) -> Any:
    """Copy between two addresses. The ranges must not overlap."""

    def emit(builder: Any, source: Any, target: Any, n_bytes: Any) -> Any:
        into, out_of = (builder.inttoptr(place, cgutils.voidptr_t) for place in (target, source))
        cgutils.raw_memcpy(builder, into, out_of, n_bytes, 1)
        return target

    return on_integers(emit, 3)


@intrinsic
def take_ticket(_: Any, address: Any) -> Any:
    """Atomically add 1 to the int64 at `address` and return its old value."""

    def emit(builder: Any, address: Any) -> Any:
        counter = builder.inttoptr(address, WORD.as_pointer())
        return builder.atomic_rmw("add", counter, WORD(1), "monotonic")

    return on_integers(emit, 1)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to load the cache line at an address. An invalid address does no harm."""
    return on_integers(prefetch_line, 1)


@intrinsic
def add_planes(
    _: Any,
    tile: Any,
    offsets: Any,
    n_offsets: Any,
    start: Any,
    digits: Any,
    n_digits: Any,
    ahead: Any,
) -> Any:
    """For 512 rows at once: `digits = start + 2 * (the sum of some planes)`.

    The planes lie at `tile` plus each int64 at `offsets`. `start` and `digits` are numbers of
    `n_digits` adjacent planes, least significant first. Whatever lies `ahead` bytes past each plane
    is prefetched.
    """
    return on_integers(_add_planes, 7)


@intrinsic
def at_least(_: Any, digits: Any, n_digits: Any, value: Any, invert: Any, out: Any) -> Any:
    """Write to `out` a bit for each of 512 numbers that is at least `value`; zero if none is.

    With `invert` -1 instead of 0, mark the others.
    """
    return on_integers(_at_least, 5)


def _memory_as(result: Any, *argument_types: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(*argument_types), emit


def _add_planes(builder: Any, *arguments: Any) -> Any:
    tile, offsets, n_offsets, start, digits, n_digits, ahead = arguments

    def load(address: Any) -> Any:
        prefetch_line(builder, builder.add(address, ahead))
        return load_plane(builder, address)

    def start_digit(index: Any) -> Any:
        return load(plane_address(builder, start, index))

    def plane(index: Any) -> Any:
        return load(builder.add(tile, load_word(builder, offsets, index)))

    counters = Counters(builder, start_digit, digits, n_digits, MIN_DIGITS)
    counters.add_twice(plane, n_offsets)
    counters.store()
    return digits


def _at_least(builder: Any, *arguments: Any) -> Any:
    digits, n_digits, value, invert, out = arguments
    comparison = AtLeast(builder, value, n_digits)
    with cgutils.for_range(builder, n_digits) as loop:
        comparison.take(loop.index, load_plane(builder, plane_address(builder, digits, loop.index)))
    marks = comparison.marks(invert)
    store_plane(builder, marks, out)
    return call(builder, "llvm.vector.reduce.or.v8i64", WORD, marks)


@inlined
def lane_number(planes: int, n_digits: int, lane: int) -> int:
    """One row's number, from adjacent planes with its digits, least significant first."""
    number = 0
    for digit in range(n_digits - 1, -1, -1):  # as a sum of shifts, this becomes a slow gather
        number = 2 * number + ((words(planes + digit * TILE_BYTES)[lane >> 6] >> (lane & 63)) & 1)
    return number

"""What kernels need beyond numba's NumPy: raw memory, bit counts and arithmetic on tiles.

The tile operations emit generic 512-bit LLVM vectors, which compile to the best that the CPU has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from hashdb.kernels.jit import helper, inlined, intrinsic
from hashdb.kernels.planes import MIN_DIGITS, TILE_BYTES

LANES = 32  # codes that `close_lanes` compares at once

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Widens a number in a kernel. Around a constant, it spares compiling a callee for that value."""

_WORD, _HALF_WORD = ir.IntType(64), ir.IntType(32)
_TILE = ir.VectorType(_WORD, TILE_BYTES // 8)
_ZERO = ir.Constant(_TILE, None)


def _on_integers(emit: Callable[..., Any], count: int) -> Any:
    """The typing result of an intrinsic that takes `count` int64 values and returns one."""
    signature = types.int64(*[types.int64] * count)
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """The memory at an integer address, indexable without bounds checks."""
    result = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """The address of an array's data. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ptrtoint(
            context.make_array(array)(context, builder, arguments[0]).data, _WORD
        )

    return types.int64(array), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    return _on_integers(lambda builder, value: builder.ctpop(value), 1)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return _on_integers(lambda builder, value: builder.cttz(value, cgutils.false_bit), 1)


@intrinsic
def take_ticket(_: Any, address: Any) -> Any:
    """Atomically add 1 to the int64 at `address` and return its old value."""

    def emit(builder: Any, address: Any) -> Any:
        counter = builder.inttoptr(address, _WORD.as_pointer())
        return builder.atomic_rmw("add", counter, _WORD(1), "monotonic")

    return _on_integers(emit, 1)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    return _on_integers(_prefetch, 1)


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
    return _on_integers(_add_planes, 7)


@intrinsic
def at_least(_: Any, digits: Any, n_digits: Any, value: Any, invert: Any, out: Any) -> Any:
    """Write to `out` a bit for each of 512 numbers that is at least `value`; zero if none is.

    With `invert` -1 instead of 0, mark the others.
    """
    return _on_integers(_at_least, 5)


@intrinsic
def close_lanes(
    _: Any, codes: Any, stride: Any, query: Any, n_words: Any, cutoff: Any, out: Any
) -> Any:
    """A bit for each of LANES codes within `cutoff` of a query. Their distances go to `out`.

    All are in uint32 words. The codes' first words are adjacent, and the next `stride` bytes on.
    """
    return _on_integers(_close_lanes, 6)


def _tile_at(builder: Any, address: Any, index: Any = None) -> Any:
    if index is not None:
        address = builder.add(address, builder.mul(index, _WORD(TILE_BYTES)))
    return builder.inttoptr(address, _TILE.as_pointer())


def _prefetch(builder: Any, address: Any) -> Any:
    """Into the second-level cache, which can await more lines at once than the first."""
    place = builder.inttoptr(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *map(_HALF_WORD, (0, 2, 1)))
    return address


def _broadcast(builder: Any, word: Any, count: int = _TILE.count) -> Any:
    zero = ir.VectorType(word.type, count)(None)
    first = builder.insert_element(zero, word, _WORD(0))
    return builder.shuffle_vector(first, zero, ir.VectorType(_HALF_WORD, count)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _close_lanes(builder: Any, *arguments: Any) -> Any:
    codes, stride, query, n_words, cutoff, out = arguments
    lanes = ir.VectorType(_HALF_WORD, LANES)
    query = builder.inttoptr(query, _HALF_WORD.as_pointer())
    total = cgutils.alloca_once_value(builder, lanes(None))
    with cgutils.for_range(builder, n_words) as loop:
        address = builder.add(codes, builder.mul(loop.index, stride))
        theirs = builder.load(builder.inttoptr(address, lanes.as_pointer()), align=1)
        mine = _broadcast(builder, builder.load(builder.gep(query, [loop.index])), LANES)
        counts = _call(builder, f"llvm.ctpop.v{LANES}i32", lanes, builder.xor(theirs, mine))
        builder.store(builder.add(builder.load(total), counts), total)
    distances = builder.load(total)
    builder.store(distances, builder.inttoptr(out, lanes.as_pointer()), align=1)
    cutoffs = _broadcast(builder, builder.trunc(cutoff, _HALF_WORD), LANES)
    close = builder.bitcast(builder.icmp_signed("<=", distances, cutoffs), ir.IntType(LANES))
    return builder.zext(close, _WORD)


def _add_planes(builder: Any, *arguments: Any) -> Any:
    """A tree of carry-save adders: about five logic operations for each plane added."""
    tile, offsets, n_offsets, start, digits, n_digits, ahead = arguments
    offsets = builder.inttoptr(offsets, _WORD.as_pointer())

    def load(address: Any) -> Any:
        _prefetch(builder, builder.add(address, ahead))
        return builder.load(_tile_at(builder, address), align=1)

    def start_digit(index: Any) -> Any:
        return load(builder.add(start, builder.mul(index, _WORD(TILE_BYTES))))

    def high_digits() -> Any:
        return cgutils.for_range(builder, n_digits, start=_WORD(MIN_DIGITS))

    def carry_of(level: int, first: Any) -> Any:
        """Add 2**level planes into the digits below `level`, and return the carry out of them."""
        if level == 0:
            return load(builder.add(tile, builder.load(builder.gep(offsets, [first]))))
        left = carry_of(level - 1, first)
        right = carry_of(level - 1, builder.add(first, _WORD(1 << level - 1)))
        digit, odd = builder.load(low[level]), builder.xor(left, right)
        builder.store(builder.xor(digit, odd), low[level])
        return builder.or_(builder.and_(left, right), builder.and_(digit, odd))

    def half_add(digit_pointer: Any, carry_pointer: Any) -> None:
        digit, carry = builder.load(digit_pointer, align=1), builder.load(carry_pointer)
        builder.store(builder.xor(digit, carry), digit_pointer, align=1)
        builder.store(builder.and_(digit, carry), carry_pointer)

    def add_group(level: int, first: Any, carry: Any) -> None:
        builder.store(carry_of(level, first), carry)
        for digit in low[level + 1 :]:
            half_add(digit, carry)

    def carry_upward(carry: Any) -> None:
        with high_digits() as loop:
            half_add(_tile_at(builder, digits, loop.index), carry)

    # The low digits change with every plane and stay in registers; the high ones are in memory.
    low = [cgutils.alloca_once_value(builder, start_digit(_WORD(i))) for i in range(MIN_DIGITS)]
    with high_digits() as loop:
        builder.store(start_digit(loop.index), _tile_at(builder, digits, loop.index), align=1)
    top = MIN_DIGITS - 1
    carry = cgutils.alloca_once(builder, _TILE)
    with cgutils.for_range(builder, builder.lshr(n_offsets, _WORD(top))) as group:
        add_group(top, builder.shl(group.index, _WORD(top)), carry)
        carry_upward(carry)
    # The planes left over are too few to overflow the low digits more than once.
    overflow = cgutils.alloca_once_value(builder, _ZERO)
    for level in reversed(range(top)):
        has_group = cgutils.is_not_null(builder, builder.and_(n_offsets, _WORD(1 << level)))
        with builder.if_then(has_group):
            add_group(level, builder.and_(n_offsets, _WORD(-(2 << level))), carry)
            builder.store(builder.or_(builder.load(overflow), builder.load(carry)), overflow)
    carry_upward(overflow)
    for index, digit in enumerate(low):
        builder.store(builder.load(digit), _tile_at(builder, digits, _WORD(index)), align=1)
    return digits


def _at_least(builder: Any, *arguments: Any) -> Any:
    """`number >= value` is the carry out of `number + (2**n_digits - value)`."""
    digits, n_digits, value, invert, out = arguments
    ceiling = builder.shl(_WORD(1), n_digits)
    value = builder.select(builder.icmp_signed(">", value, ceiling), ceiling, value)
    addend = builder.sub(ceiling, value)
    carry = cgutils.alloca_once_value(builder, _ZERO)
    with cgutils.for_range(builder, n_digits) as loop:
        digit = builder.load(_tile_at(builder, digits, loop.index), align=1)
        bit = _broadcast(
            builder, builder.neg(builder.and_(builder.lshr(addend, loop.index), _WORD(1)))
        )
        old = builder.load(carry)
        either = builder.and_(builder.or_(digit, old), bit)
        builder.store(builder.or_(builder.and_(digit, old), either), carry)
    always = _broadcast(builder, builder.sext(builder.icmp_signed("<=", value, _WORD(0)), _WORD))
    marks = builder.xor(builder.or_(builder.load(carry), always), _broadcast(builder, invert))
    builder.store(marks, _tile_at(builder, out), align=1)
    return _call(builder, "llvm.vector.reduce.or.v8i64", _WORD, marks)


@helper
def words(address: int) -> Any:
    """The int64 values at an address."""
    return pointer(address, np.int64)


@inlined
def lane_number(planes: int, n_digits: int, lane: int) -> int:
    """One row's number, from adjacent planes with its digits, least significant first."""
    number = 0
    for digit in range(n_digits - 1, -1, -1):  # as a sum of shifts, this becomes a slow gather
        number = 2 * number + ((words(planes + digit * TILE_BYTES)[lane >> 6] >> (lane & 63)) & 1)
    return number

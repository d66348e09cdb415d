"""Intrinsics that work on all 512 rows of a cell at once, and on 64 floats at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hashdb.kernels.emit import (
    PLANE,
    WORD,
    ZERO,
    broadcast,
    call,
    full_add,
    load_plane,
    majority,
    on_integers,
    plane_address,
    prefetch_line,
    store_plane,
)
from hashdb.kernels.jit import intrinsic
from hashdb.kernels.planes import TILE_BYTES

DIGITS = 10  # of a row's sum, which stays below 1.35 times the 512 planes that a cell may have
GROUP = 8  # planes that are added in one pass of the loop


@intrinsic
def at_most(_: Any, address: Any, limit: Any) -> Any:
    """A bit for each of the 64 float32 values at an address that is at most `limit`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), 64)
        values = builder.load(builder.inttoptr(arguments[0], floats.as_pointer()), align=1)
        marks = builder.fcmp_ordered("<=", values, broadcast(builder, arguments[1], 64))
        return builder.bitcast(marks, WORD)

    return types.int64(types.int64, types.float32), emit


@intrinsic
def least(_: Any, address: Any) -> Any:
    """The least of the 64 float32 values at an address. None of them may be NaN."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), 64)
        values = builder.load(builder.inttoptr(arguments[0], floats.as_pointer()), align=1)
        result = call(builder, "llvm.vector.reduce.fmin.v64f32", floats.element, values)
        result.fastmath.update(["nnan", "nsz"])
        return result

    return types.float32(types.int64), emit


@intrinsic
def add_weighted(
    _: Any,
    planes: Any,
    flips: Any,
    ones: Any,
    n_ones: Any,
    twos: Any,
    n_twos: Any,
    digits: Any,
    ahead: Any,
    pace: Any,
) -> Any:
    """For 512 rows at once, sum the planes listed at `ones`, and twice those listed at `twos`.

    A list has `n_ones` or `n_twos` groups of GROUP uint16 values, each 8 times a plane's number.
    A plane is inverted if its int64 at `flips` is -1. The sums go to DIGITS planes at `digits`.
    For each group, `pace` cache lines from `ahead` on are prefetched. Returns where that stopped.
    """
    return on_integers(_add_weighted, 9)


@intrinsic
def reaching(_: Any, digits: Any, needed: Any, out: Any) -> Any:
    """Write to `out` a bit for each row whose sum is at least what its lane of 64 rows needs.

    `needed` has eight int64 values from 0 to 2**DIGITS - 1. Returns how many bits are set.
    """
    return on_integers(_reaching, 3)


def _add_weighted(builder: Any, *arguments: Any) -> Any:
    planes, flips, ones, n_ones, twos, n_twos, out, ahead, pace = arguments
    digits = [cgutils.alloca_once_value(builder, ZERO) for _ in range(DIGITS)]
    next_line = cgutils.alloca_once_value(builder, ahead)

    def carry_of(numbers: Any, first: Any, lowest: int, level: int) -> Any:
        """Add 2**level planes into the digits from `lowest` on, and return the carry out."""
        if level == 0:
            offset = builder.zext(builder.load(builder.gep(numbers, [first])), WORD)
            flip = builder.load(builder.inttoptr(builder.add(flips, offset), WORD.as_pointer()))
            plane = load_plane(builder, builder.add(planes, builder.shl(offset, WORD(3))))
            return builder.xor(plane, broadcast(builder, flip))
        left = carry_of(numbers, first, lowest, level - 1)
        right = carry_of(numbers, builder.add(first, WORD(1 << level - 1)), lowest, level - 1)
        total, carry = full_add(builder, builder.load(digits[lowest + level - 1]), left, right)
        builder.store(total, digits[lowest + level - 1])
        return carry

    top = GROUP.bit_length() - 1
    for lowest, (listed, n_groups) in enumerate([(ones, n_ones), (twos, n_twos)]):
        numbers = builder.inttoptr(listed, ir.IntType(16).as_pointer())
        with cgutils.for_range(builder, n_groups) as group:
            with cgutils.for_range(builder, pace):
                line = prefetch_line(builder, builder.load(next_line))
                builder.store(builder.add(line, WORD(TILE_BYTES)), next_line)
            carry = carry_of(numbers, builder.mul(group.index, WORD(GROUP)), lowest, top)
            for digit in digits[lowest + top :]:
                old = builder.load(digit)
                builder.store(builder.xor(old, carry), digit)
                carry = builder.and_(old, carry)
    for index, digit in enumerate(digits):
        store_plane(builder, builder.load(digit), plane_address(builder, out, WORD(index)))
    return builder.load(next_line)


def _reaching(builder: Any, digits: Any, needed: Any, out: Any) -> Any:
    """`sum >= needed` is the carry out of `sum + ~needed + 1`."""
    addend, carry = builder.not_(load_plane(builder, needed)), PLANE([-1] * PLANE.count)
    for index in range(DIGITS):
        at_top = builder.shl(addend, PLANE([63 - index] * PLANE.count))
        bit = builder.ashr(at_top, PLANE([63] * PLANE.count))
        digit = load_plane(builder, plane_address(builder, digits, WORD(index)))
        carry = majority(builder, carry, digit, bit)
    store_plane(builder, carry, out)
    counts = call(builder, "llvm.ctpop.v8i64", PLANE, carry)
    return call(builder, "llvm.vector.reduce.add.v8i64", WORD, counts)

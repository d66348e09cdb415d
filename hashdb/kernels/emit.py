"""Building blocks for intrinsics: the LLVM code that loads, adds and compares bit planes.

A plane is a generic 512-bit vector, which LLVM compiles to the widest instructions of the CPU.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from hashdb.kernels.jit import intrinsic
from hashdb.kernels.planes import MIN_DIGITS, TILE_BYTES

WORD, HALF_WORD = ir.IntType(64), ir.IntType(32)
PLANE = ir.VectorType(WORD, TILE_BYTES // 8)
ZERO = ir.Constant(PLANE, None)

_GROUP_LEVEL = 4
GROUP_PLANES = 1 << _GROUP_LEVEL  # how many planes are added at a time
# Truth tables for AVX-512's three-input logic instruction.
_PARITY, _MAJORITY, _CARRY_FROM_SUM = 0x96, 0xE8, 0xD4


@intrinsic
def favour_size(_: Any) -> Any:
    """Keep LLVM from unrolling and vectorising the calling function, so that it compiles sooner.

    Call it first in a function whose loops are short or already work on whole planes.
    """

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noimplicitfloat")  # stops the vectorisers
        return context.get_dummy_value()

    return types.none(), emit


def on_integers(emit: Callable[..., Any], count: int) -> Any:
    """The typing result of an intrinsic that takes `count` int64 values and returns one."""
    signature = types.int64(*[types.int64] * count)
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's built-in functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def broadcast(builder: Any, word: Any, count: int = PLANE.count) -> Any:
    """A vector of `count` copies of a word."""
    zero = ir.VectorType(word.type, count)(None)
    first = builder.insert_element(zero, word, WORD(0))
    return builder.shuffle_vector(first, zero, ir.VectorType(HALF_WORD, count)(None))


def prefetch_line(builder: Any, address: Any) -> Any:
    """Prefetch into the second-level cache, which can await more lines at once than the first."""
    place = builder.inttoptr(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *map(HALF_WORD, (0, 2, 1)))
    return address


def load_word(builder: Any, address: Any, index: Any) -> Any:
    """Element `index` of the int64 values at an address."""
    return builder.load(builder.gep(builder.inttoptr(address, WORD.as_pointer()), [index]))


def plane_address(builder: Any, address: Any, index: Any) -> Any:
    """The address of one of several adjacent planes."""
    return builder.add(address, builder.mul(index, WORD(TILE_BYTES)))


def load_plane(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, PLANE.as_pointer()), align=1)


def store_plane(builder: Any, plane: Any, address: Any) -> None:
    builder.store(plane, builder.inttoptr(address, PLANE.as_pointer()), align=1)


def full_add(builder: Any, digit: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """The sum's low bit and its carry, for 512 triples of bits."""
    if _has_ternary_logic():  # LLVM does not find these two instructions by itself
        total = _ternary(builder, _PARITY, digit, left, right)
        return total, _ternary(builder, _CARRY_FROM_SUM, left, right, total)
    odd = builder.xor(left, right)
    carry = builder.or_(builder.and_(left, right), builder.and_(digit, odd))
    return builder.xor(digit, odd), carry


def majority(builder: Any, first: Any, second: Any, third: Any) -> Any:
    """The carry of adding three planes."""
    if _has_ternary_logic():
        return _ternary(builder, _MAJORITY, first, second, third)
    either = builder.and_(builder.or_(first, second), third)
    return builder.or_(builder.and_(first, second), either)


def _has_ternary_logic() -> bool:
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+avx512f" in features.split(",")


def _ternary(builder: Any, table: int, *planes: Any) -> Any:
    return call(builder, "llvm.x86.avx512.pternlog.q.512", PLANE, *planes, HALF_WORD(table))


class Counters:
    """512 numbers of `n_digits` binary digits, with a plane for each digit.

    The lowest `n_low` digits change often and stay in registers. The others are kept in their
    place among the planes at the address `digits`. `start(index)` loads a digit's first value.
    """

    def __init__(
        self, builder: Any, start: Callable[[Any], Any], digits: Any, n_digits: Any, n_low: int
    ) -> None:
        self._builder, self._digits, self._n_digits = builder, digits, n_digits
        self._low = [cgutils.alloca_once_value(builder, ZERO) for _ in range(n_low)]
        self._each_low(lambda index, digit: builder.store(start(index), digit))
        with self._high() as loop:
            store_plane(builder, start(loop.index), plane_address(builder, digits, loop.index))

    def add_twice(
        self,
        plane: Callable[[Any], Any],
        count: Any,
        before_group: Callable[[Any, Any], None] = lambda first, stop: None,
    ) -> None:
        """Add 2 for each 1 in `plane(0)` to `plane(count - 1)`, by a tree of carry-save adders.

        `before_group(first, stop)` is emitted before each whole group of planes.
        """
        builder = self._builder
        with cgutils.for_range(builder, builder.lshr(count, WORD(_GROUP_LEVEL))) as group:
            first = builder.shl(group.index, WORD(_GROUP_LEVEL))
            before_group(first, builder.add(first, WORD(GROUP_PLANES)))
            self._carry_into(_GROUP_LEVEL + 1, self._add_group(plane, _GROUP_LEVEL, first))
        # The planes left over form at most one group of 8, 4, 2 and 1. Each leaves a carry.
        carries = [cgutils.alloca_once_value(builder, ZERO) for _ in range(_GROUP_LEVEL)]
        for level in reversed(range(_GROUP_LEVEL)):
            has_group = cgutils.is_not_null(builder, builder.and_(count, WORD(1 << level)))
            with builder.if_then(has_group):
                first = builder.and_(count, WORD(-(2 << level)))
                builder.store(self._add_group(plane, level, first), carries[level])
        carry = self._half_add(self._low[1], builder.load(carries[0]))
        for level in range(1, _GROUP_LEVEL):
            carry = self._full_add(self._low[level + 1], builder.load(carries[level]), carry)
        self._carry_into(_GROUP_LEVEL + 1, carry)

    def digit_by_digit(self, visit: Callable[[Any, Any], None]) -> None:
        """Emit `visit(index, plane)` for each digit from the lowest, and for all in registers."""
        builder = self._builder
        for index, digit in enumerate(self._low):
            visit(WORD(index), builder.load(digit))
        with self._high() as loop:
            visit(loop.index, load_plane(builder, plane_address(builder, self._digits, loop.index)))

    def store(self) -> None:
        """Write the digits from the registers to `digits`, which then holds the whole numbers."""
        builder = self._builder

        def store_digit(index: Any, digit: Any) -> None:
            store_plane(builder, builder.load(digit), plane_address(builder, self._digits, index))

        self._each_low(store_digit)

    def _add_group(self, plane: Callable[[Any], Any], level: int, first: Any) -> Any:
        """Add 2**level planes into digits 1 to `level`, and return the carry out of those."""
        if level == 0:
            return plane(first)
        left = self._add_group(plane, level - 1, first)
        right = self._add_group(plane, level - 1, self._builder.add(first, WORD(1 << level - 1)))
        return self._full_add(self._low[level], left, right)

    def _carry_into(self, lowest: int, carry: Any) -> None:
        builder = self._builder
        for digit in self._low[lowest:]:
            carry = self._half_add(digit, carry)
        rising = cgutils.alloca_once_value(builder, carry)
        with self._high() as loop:
            address = plane_address(builder, self._digits, loop.index)
            digit = builder.inttoptr(address, PLANE.as_pointer())
            builder.store(self._half_add(digit, builder.load(rising)), rising)

    def _half_add(self, digit: Any, plane: Any) -> Any:
        old = self._builder.load(digit, align=1)
        self._builder.store(self._builder.xor(old, plane), digit, align=1)
        return self._builder.and_(old, plane)

    def _full_add(self, digit: Any, left: Any, right: Any) -> Any:
        total, carry = full_add(self._builder, self._builder.load(digit), left, right)
        self._builder.store(total, digit)
        return carry

    def _each_low(self, emit: Callable[[Any, Any], Any]) -> None:
        """Emit something for each digit in a register, unless the numbers have no such digit."""
        for index, digit in enumerate(self._low):
            if index < MIN_DIGITS:
                emit(WORD(index), digit)
            else:
                with self._builder.if_then(
                    self._builder.icmp_signed(">", self._n_digits, WORD(index)), likely=True
                ):
                    emit(WORD(index), digit)

    def _high(self) -> Any:
        return cgutils.for_range(self._builder, self._n_digits, start=WORD(len(self._low)))


class AtLeast:
    """Compares 512 numbers of `n_digits` digits with one value.

    `number >= value` is the carry out of `number + (2**n_digits - value)`.
    """

    def __init__(self, builder: Any, value: Any, n_digits: Any) -> None:
        self._builder = builder
        ceiling = builder.shl(WORD(1), n_digits)
        value = builder.select(builder.icmp_signed(">", value, ceiling), ceiling, value)
        # Every number reaches a value of 0 or less. Adding all ones and a carry says so.
        always = builder.sext(builder.icmp_signed("<=", value, WORD(0)), WORD)
        self._addend = builder.or_(builder.sub(ceiling, value), always)
        self._carry = cgutils.alloca_once_value(builder, broadcast(builder, always))

    def take(self, index: Any, digit: Any) -> None:
        """Take in the numbers' next digit, from the lowest up."""
        builder = self._builder
        bit = broadcast(
            builder, builder.neg(builder.and_(builder.lshr(self._addend, index), WORD(1)))
        )
        builder.store(majority(builder, builder.load(self._carry), digit, bit), self._carry)

    def marks(self, invert: Any) -> Any:
        """A bit for each number that reaches the value. With `invert` -1, for each other one."""
        return self._builder.xor(self._builder.load(self._carry), broadcast(self._builder, invert))

"""The inner loop of a search on zones: one query against the few dozen codes of a zone.

Zones differ in size, so a loop over one would end in a mispredicted branch. Both intrinsics here do
a fixed amount of work instead, and repeat an earlier address where a zone is short.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from hashdb.kernels.emit import (
    HALF_WORD,
    WORD,
    broadcast,
    call,
    on_integers,
    prefetch_line,
)
from hashdb.kernels.jit import intrinsic

LANES = 64  # codes that `close_lanes` compares at once
PREFETCH_BYTES = 1024  # the most that `prefetch_range` fetches
_CHUNK_LANES, _LINE_BYTES = 16, 64
_CHUNK = ir.VectorType(HALF_WORD, _CHUNK_LANES)
_FEW_LINES = 9  # a full zone of 64-bit codes touches 9 cache lines


@intrinsic
def close_lanes(
    _: Any, codes: Any, n_codes: Any, stride: Any, query: Any, n_words: Any, cutoff: Any, out: Any
) -> Any:
    """A bit for each of the first LANES of `n_codes` codes that is within `cutoff` of a query.

    All are in uint32 words. The codes' first words are adjacent, and the next `stride` bytes on.
    Up to 60 bytes past the last code are read. If any is close, their distances go to `out`.
    """
    return on_integers(_close_lanes, 7)


@intrinsic
def prefetch_range(_: Any, address: Any, n_bytes: Any) -> Any:
    """Prefetch some bytes, or the first PREFETCH_BYTES of more."""
    return on_integers(_prefetch_range, 2)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return call(builder, "llvm.smin.i64", WORD, left, right)


def _close_lanes(builder: Any, *arguments: Any) -> Any:
    codes, n_codes, stride, query, n_words, cutoff, out = arguments
    firsts = range(0, LANES, _CHUNK_LANES)
    totals = [cgutils.alloca_once_value(builder, _CHUNK(None)) for _ in firsts]
    offsets = [
        builder.select(builder.icmp_signed("<", WORD(first), n_codes), WORD(4 * first), WORD(0))
        for first in firsts
    ]

    def chunk_at(address: Any, offset: Any) -> Any:
        return builder.inttoptr(builder.add(address, offset), _CHUNK.as_pointer())

    with cgutils.for_range(builder, n_words) as loop:
        word = builder.gep(builder.inttoptr(query, HALF_WORD.as_pointer()), [loop.index])
        mine = broadcast(builder, builder.load(word), _CHUNK_LANES)
        address = builder.add(codes, builder.mul(loop.index, stride))
        for offset, total in zip(offsets, totals, strict=True):
            differing = builder.xor(builder.load(chunk_at(address, offset), align=1), mine)
            counts = call(builder, f"llvm.ctpop.v{_CHUNK_LANES}i32", _CHUNK, differing)
            builder.store(builder.add(builder.load(total), counts), total)
    cutoffs, close = broadcast(builder, builder.trunc(cutoff, HALF_WORD), _CHUNK_LANES), WORD(0)
    for first, total in zip(firsts, totals, strict=True):
        passed = builder.icmp_signed("<=", builder.load(total), cutoffs)
        bits = builder.zext(builder.bitcast(passed, ir.IntType(_CHUNK_LANES)), WORD)
        close = builder.or_(close, builder.shl(bits, WORD(first)))
    unused = builder.sub(WORD(LANES), _smaller(builder, n_codes, WORD(LANES)))
    close = builder.and_(close, builder.lshr(WORD(-1), unused))
    with builder.if_then(cgutils.is_not_null(builder, close), likely=False):
        for first, total in zip(firsts, totals, strict=True):
            builder.store(builder.load(total), chunk_at(out, WORD(4 * first)), align=1)
    return close


def _prefetch_range(builder: Any, address: Any, n_bytes: Any) -> Any:
    last = builder.sub(_smaller(builder, n_bytes, WORD(PREFETCH_BYTES)), WORD(1))
    for line in range(_FEW_LINES):
        offset = _smaller(builder, WORD(line * _LINE_BYTES), last)
        prefetch_line(builder, builder.add(address, offset))
    rest = WORD(_FEW_LINES * _LINE_BYTES), last, WORD(_LINE_BYTES)
    with cgutils.for_range_slice(builder, *rest) as (offset, _):
        prefetch_line(builder, builder.add(address, offset))
    return address

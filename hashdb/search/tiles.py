"""The flat scan's inner loop: one query against tiles of 512 rows.

With z the row's count of zero bits, which the tile stores, the Hamming distance follows from the
score `z + 2 * (the row's ones among some planes)`:

    over the planes where the query has a 1:   distance = n_bits + ones(query) - score
    over the planes where the query has a 0:   distance = ones(query) - n_bits + score

A query takes the shorter list, so it reads at most half of the planes. All 512 scores are compared
with the cut-off at once. For codes of up to 85 bits they never leave the registers, unless a row
passes.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from hashdb.kernels.emit import (
    GROUP_PLANES,
    PLANE,
    WORD,
    ZERO,
    AtLeast,
    Counters,
    load_plane,
    load_word,
    on_integers,
    plane_address,
    prefetch_line,
    store_plane,
)
from hashdb.kernels.jit import intrinsic
from hashdb.kernels.planes import TILE_BYTES

_REGISTER_DIGITS = 7


@intrinsic
def first_close_tile(
    _: Any,
    tiles: Any,
    n_tiles: Any,
    n_bits: Any,
    n_digits: Any,
    offsets: Any,
    n_offsets: Any,
    least: Any,
    invert: Any,
    allowed: Any,
    digits: Any,
    marks: Any,
    ahead: Any,
    fetched: Any,
    n_fetched: Any,
) -> Any:
    """The position of the first of `n_tiles` adjacent tiles with a close row, or else `n_tiles`.

    Scores add the planes at the byte `offsets`. A row is close if its score is at least `least`,
    or below that if `invert` is -1, and if its bit is set in `allowed`, which may be 0 for all.
    That tile's scores go to `digits`, and a bit for each of its close rows to `marks`.

    For each tile, the planes at the offsets `fetched` are prefetched from `ahead` bytes on.
    """
    return on_integers(_first_close_tile, 14)


def _first_close_tile(builder: Any, *arguments: Any) -> Any:
    tiles, n_tiles, n_bits, n_digits, offsets, n_offsets, least, invert = arguments[:8]
    allowed, digits, marks, ahead, fetched, n_fetched = arguments[8:]
    few = builder.icmp_signed("<", n_digits, WORD(_REGISTER_DIGITS))
    compared_digits = builder.select(few, WORD(_REGISTER_DIGITS), n_digits)
    found = cgutils.alloca_once_value(builder, n_tiles)

    def any_set(plane: Any) -> Any:
        lanes = builder.icmp_unsigned("!=", plane, ZERO)
        return cgutils.is_not_null(builder, builder.bitcast(lanes, ir.IntType(PLANE.count)))

    def add_scores(tile: Any) -> Counters:
        zeros, later = plane_address(builder, tile, n_bits), builder.add(tile, ahead)

        def start(index: Any) -> Any:
            return load_plane(builder, plane_address(builder, zeros, index))

        def plane(index: Any) -> Any:
            return load_plane(builder, builder.add(tile, load_word(builder, offsets, index)))

        def prefetch(first: Any, stop: Any) -> None:
            stop = builder.select(builder.icmp_signed("<", stop, n_fetched), stop, n_fetched)
            with cgutils.for_range(builder, stop, start=first) as line:
                prefetch_line(builder, builder.add(later, load_word(builder, fetched, line.index)))

        # Prefetching a long list at once would stall the additions, so it is spread among them.
        prefetch(builder.and_(n_offsets, WORD(-GROUP_PLANES)), n_fetched)
        scores = Counters(builder, start, digits, n_digits, _REGISTER_DIGITS)
        scores.add_twice(plane, n_offsets, prefetch)
        return scores

    tile_bytes = builder.mul(builder.add(n_bits, n_digits), WORD(TILE_BYTES))
    with cgutils.for_range(builder, n_tiles) as loop:
        tile = builder.add(tiles, builder.mul(loop.index, tile_bytes))
        wanted = cgutils.alloca_once_value(builder, PLANE([-1] * PLANE.count))
        with builder.if_then(cgutils.is_not_null(builder, allowed)):
            builder.store(load_plane(builder, plane_address(builder, allowed, loop.index)), wanted)
        with builder.if_then(any_set(builder.load(wanted)), likely=True):
            scores, comparison = add_scores(tile), AtLeast(builder, least, compared_digits)
            scores.digit_by_digit(comparison.take)
            close = builder.and_(comparison.marks(invert), builder.load(wanted))
            with builder.if_then(any_set(close), likely=False):
                scores.store()
                store_plane(builder, close, marks)
                builder.store(loop.index, found)
                loop.do_break()
    return builder.load(found)

"""Halve a set of codes again and again, each time on the bit that says most about the others."""

from typing import Any

import numpy as np
from llvmlite import ir

from hashdb.kernels.emit import WORD, broadcast, call, favour_size, on_integers
from hashdb.kernels.intrinsics import (
    address_of,
    copy_bytes,
    int64,
    lowest_bit,
    pointer,
    popcount,
    words,
)
from hashdb.kernels.jit import helper, intrinsic, kernel

_SAMPLE_ROWS = 128  # a split is chosen on this many rows
_CANDIDATES = 64  # and among this many of the bits that vary
_SCRATCH_WORDS = _SAMPLE_ROWS + 4 * _CANDIDATES


def split(codes: np.ndarray, rows: np.ndarray, mask: int, most_rows: int) -> np.ndarray:
    """Reorder `codes`, in int64 words, and their uint32 `rows` into zones.

    A range is halved on one of the bits in each word's `mask`, keeping the rows' order, until it
    has at most `most_rows` or they agree on all of those bits. The result has an entry before each
    row and after the last: at the edge of a zone the depth of the split there, and elsewhere 0.
    """
    depths = np.zeros(len(codes) + 1, np.int16)
    depths[0] = depths[-1] = 1
    stops = np.full(64 * codes.shape[1] + 2, len(codes))  # each level fixes one more bit
    spares, scratch = (np.empty_like(codes), np.empty_like(rows)), np.empty(_SCRATCH_WORDS, "i8")
    _split(codes, rows, *spares, depths, stops, scratch, mask, most_rows)
    return depths


@kernel
def _split(
    codes: np.ndarray,
    rows: np.ndarray,
    spare_codes: np.ndarray,
    spare_rows: np.ndarray,
    depths: np.ndarray,
    stops: np.ndarray,
    scratch: np.ndarray,
    mask: int,
    most_rows: int,
) -> None:
    """Go through the ranges depth first. `stops` is the stack of their ends."""
    favour_size()
    n_words, start, depth = codes.shape[1], int64(0), int64(1)
    while depth:
        stop, first, bit = stops[depth - 1], address_of(codes) + 8 * n_words * start, int64(-1)
        if stop - start > most_rows:
            bit = _best_bit(first, stop - start, n_words, mask, address_of(scratch))
        if bit < 0:
            start, depth = stop, depth - 1
            continue
        # Each row is written to both sides, and only the right one moves on: a branch would be
        # mispredicted half of the time.
        mine, spare = words(first), words(address_of(spare_codes))
        numbers = pointer(address_of(rows) + 4 * start, np.uint32)
        spare_numbers = pointer(address_of(spare_rows), np.uint32)
        left = right = int64(0)
        for position in range(stop - start):
            side = (mine[position * n_words + (bit >> 6)] >> (bit & 63)) & 1
            for word in range(n_words):
                value = mine[position * n_words + word]
                mine[left * n_words + word] = spare[right * n_words + word] = value
            numbers[left] = spare_numbers[right] = numbers[position]
            left, right = left + 1 - side, right + side
        copy_bytes(address_of(spare_codes), first + 8 * n_words * left, 8 * n_words * right)
        copy_bytes(address_of(spare_rows), address_of(rows) + 4 * (start + left), 4 * right)
        stops[depth] = start + left
        depths[start + left] = max(int64(depths[start]), int64(depths[stop])) + 1
        depth += 1


@helper
def _best_bit(codes: int, n_rows: int, n_words: int, mask: int, scratch: int) -> int:
    """The bit that explains most of the other bits' variance, or -1 if no bit varies."""
    favour_size()
    size = min(n_rows, int64(_SAMPLE_ROWS))
    step, sample = n_rows // size * n_words, words(scratch)
    # For each candidate: its values in the sample, as two words, its ones there, and its position.
    columns = scratch + 8 * _SAMPLE_ROWS
    low, high = words(columns), words(columns + 8 * _CANDIDATES)
    ones, bits = words(columns + 16 * _CANDIDATES), words(columns + 24 * _CANDIDATES)
    count = turn = int64(0)
    while turn < n_words and count < _CANDIDATES:
        word, varying = (n_rows + turn) % n_words, int64(0)  # long codes start anywhere
        for row in range(_SAMPLE_ROWS):  # rows past the sample repeat the first, and so give 0
            sample[row] = words(codes)[row * step * int64(row < size) + word] ^ words(codes)[word]
            varying |= sample[row] & mask
        while varying and count < _CANDIDATES:
            shift = lowest_bit(varying)
            varying &= varying - 1
            low[count], high[count] = _column(scratch, shift), _column(scratch + 512, shift)
            ones[count] = popcount(low[count]) + popcount(high[count])
            bits[count] = 64 * word + shift
            count += 1
        turn += 1
    for unused in range(count, (count + 7) & -8):
        low[unused] = high[unused] = ones[unused] = int64(0)
    best = best_gain = int64(-1)
    for bit in range(count):
        explained = int64(0)
        for others in range(columns, columns + 8 * count, 64):
            explained += _squared_covariances(others, low[bit], high[bit], ones[bit], size)
        gain = explained // (ones[bit] * (size - ones[bit]))
        if gain > best_gain:
            best, best_gain = bits[bit], gain
    position = int64(0)
    while best < 0 and position < n_rows * n_words:  # rows outside the sample may differ
        word = position % n_words
        differing = (words(codes)[position] ^ words(codes)[word]) & mask
        best = 64 * word + lowest_bit(differing) if differing else best
        position += 1
    return best


@intrinsic
def _column(_: Any, address: Any, shift: Any) -> Any:
    """Bit `shift` of each of 64 adjacent words, as one word."""

    def emit(builder: Any, address: Any, shift: Any) -> Any:
        values = _load(builder, address, 64)
        bits = builder.and_(values, broadcast(builder, builder.shl(WORD(1), shift), 64))
        return builder.bitcast(builder.icmp_unsigned("!=", bits, values.type(None)), WORD)

    return on_integers(emit, 2)


@intrinsic
def _squared_covariances(_: Any, others: Any, low: Any, high: Any, ones: Any, size: Any) -> Any:
    """The sum of (size² × covariance)² between one candidate and eight adjacent others."""

    def emit(builder: Any, others: Any, *values: Any) -> Any:
        low, high, ones, size = (broadcast(builder, value, 8) for value in values)
        addresses = (builder.add(others, WORD(8 * _CANDIDATES * field)) for field in range(3))
        their_low, their_high, their_ones = (_load(builder, address, 8) for address in addresses)
        both = [
            call(builder, "llvm.ctpop.v8i64", mine.type, builder.and_(mine, theirs))
            for mine, theirs in ((low, their_low), (high, their_high))
        ]
        scaled = builder.sub(builder.mul(size, builder.add(*both)), builder.mul(ones, their_ones))
        return call(builder, "llvm.vector.reduce.add.v8i64", WORD, builder.mul(scaled, scaled))

    return on_integers(emit, 5)


def _load(builder: Any, address: Any, count: int) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(WORD, count).as_pointer()), align=1)

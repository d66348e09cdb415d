"""Split codes into zones of similar rows, and lay them out for `search.zones`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hashdb.data.codes import code_bytes
from hashdb.kernels.intrinsics import lowest_bit, popcount
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.planes import code_tiles, parts
from hashdb.search.zone_block import (
    MAX_ZONES,
    PADDING_BYTES,
    STARTS_BYTES,
    pack_kind,
    part_mask,
    row_bytes,
    starts_offset,
    unpack_kind,
    zones_offset,
)

ZONE_ROWS = 64
_LEAST_FILL = 0.7
_SAMPLE_WORDS = 2  # a split is chosen on 64 times as many rows
_CANDIDATES = 64  # and among this many of the bits that vary


def zone_blocks(
    words: np.ndarray, first_row: int, n_bits: int, part: int, n_parts: int
) -> Iterator[np.ndarray]:
    """One part's zone blocks for consecutive rows. The codes come `as_words`, and are reordered."""
    words, order = words.view(np.int64), np.arange(first_row, first_row + len(words), dtype="u4")
    depths = np.zeros(len(words) + 1, np.int16)
    mask = np.full(2, part_mask(part, n_parts), np.uint32).view(np.int64)[0]
    _split(words, order, depths, mask, ZONE_ROWS)
    bounds = np.flatnonzero(depths)
    ones = np.bitwise_and.reduceat(words, bounds[:-1]) & mask
    zeros = ~np.bitwise_or.reduceat(words, bounds[:-1]) & mask
    halves = words.view(np.uint32)[:, : parts(n_bits, 32)]
    for first, stop in pairwise(_block_ends(depths[bounds])):
        starts, span = bounds[first : stop + 1] - bounds[first], slice(bounds[first], bounds[stop])
        agreed = ones[first:stop], zeros[first:stop]
        kind = pack_kind(stop - first, part, n_parts)
        head = np.concatenate([[kind, starts[-1]], *map(np.bitwise_and.reduce, agreed)])
        columns = np.vstack([halves[span].T, order[span]])
        zones = np.empty(columns.size, np.uint32)
        zones[_places(starts, len(columns))] = columns
        yield np.concatenate(
            [
                _padded(head, starts_offset(n_bits)),
                _padded(starts.astype(np.uint32), STARTS_BYTES),
                *(code_tiles(bits.view(np.uint8), n_bits).ravel() for bits in agreed),
                _padded(zones, zones.nbytes + PADDING_BYTES),
            ]
        )


def zone_rows(block: bytes, n_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The codes and row numbers in a block that `zone_blocks` made."""
    n_zones, width = unpack_kind(np.frombuffer(block, np.int64, 1)[0])[0], row_bytes(n_bits) // 4
    starts = np.frombuffer(block, np.uint32, n_zones + 1, starts_offset(n_bits)).astype(np.int64)
    zones = np.frombuffer(block, np.uint32, offset=zones_offset(n_bits))
    columns = np.ascontiguousarray(zones[_places(starts, width)].T)
    return columns.view(np.uint8)[:, : code_bytes(n_bits)], columns[:, -1].astype(np.int64)


def _places(starts: np.ndarray, width: int) -> np.ndarray:
    """Where word w of each row lies, at `[w, row]`, when each zone has its rows word by word."""
    sizes = np.diff(starts)
    first_words = np.arange(starts[-1]) + np.repeat(starts[:-1] * (width - 1), sizes)
    return first_words + np.arange(width)[:, None] * np.repeat(sizes, sizes)


def _block_ends(depths: np.ndarray) -> Iterator[int]:
    """Cut between zones that parted early, so that a block's zones agree on many bits."""
    end, least = 0, int(_LEAST_FILL * MAX_ZONES)
    yield end
    while end + MAX_ZONES < len(depths) - 1:
        end += MAX_ZONES - int(depths[end + MAX_ZONES : end + least : -1].argmin())
        yield end
    yield len(depths) - 1


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([array.view(np.uint8), np.zeros(size - array.nbytes, np.uint8)])


@kernel
def _split(
    words: np.ndarray, rows: np.ndarray, depths: np.ndarray, mask: int, most_rows: int
) -> None:
    """Reorder `words` and `rows` into zones. Between two, `depths` gets the level of their split.

    A range is halved on one of the bits in each word's `mask`, keeping the rows' order, until it is
    small or its rows agree on all of those.
    """
    spare_words, spare_rows = np.empty(words.shape, np.int64), np.empty(len(rows), np.uint32)
    columns = np.empty((_CANDIDATES, _SAMPLE_WORDS + 2), np.int64)
    stops = np.empty(64 * words.shape[1] + 2, np.int64)  # each level fixes one more bit
    start, depth = np.int64(0), 1
    stops[0] = len(rows)
    depths[0] = depths[-1] = 1
    while depth:
        stop = stops[depth - 1]
        bit = _best_bit(words, start, stop, mask, columns) if stop - start > most_rows else -1
        if bit < 0:
            start, depth = stop, depth - 1
            continue
        left, right = start, 0
        for position in range(start, stop):
            side = (words[position, bit >> 6] >> (bit & 63)) & 1
            for word in range(words.shape[1]):
                words[left, word] = spare_words[right, word] = words[position, word]
            rows[left] = spare_rows[right] = rows[position]
            left, right = left + 1 - side, right + side
        for position in range(right):
            for word in range(words.shape[1]):
                words[left + position, word] = spare_words[position, word]
            rows[left + position] = spare_rows[position]
        stops[depth], depths[left] = left, max(depths[start], depths[stop]) + 1
        depth += 1


@helper
def _best_bit(words: Any, start: int, stop: int, mask: int, columns: Any) -> int:
    """The bit that explains most of the other bits' variance, or -1 if no bit varies.

    A row of `columns` is a candidate's values in a sample of the rows, its ones, and its position.
    """
    size = min(64 * _SAMPLE_WORDS, stop - start)
    step = (stop - start) // size
    count = 0
    for turn in range(words.shape[1]):
        word = (start + stop + turn) % words.shape[1]
        varying = 0
        for row in range(size):
            varying |= words[start + row * step, word] ^ words[start, word]
        varying &= mask
        while varying and count < _CANDIDATES:
            shift = lowest_bit(varying)
            varying &= varying - 1
            ones = 0
            for part in range(_SAMPLE_WORDS):
                column = 0
                for row in range(64 * part, min(64 * part + 64, size)):
                    column |= ((words[start + row * step, word] >> shift) & 1) << (row & 63)
                columns[count, part] = column
                ones += popcount(column)
            columns[count, _SAMPLE_WORDS], columns[count, -1] = ones, 64 * word + shift
            count += 1
    best, best_gain = -1, 0.0
    for candidate in range(count):
        ones, explained = columns[candidate, _SAMPLE_WORDS], 0
        for other in range(count):
            both = 0
            for part in range(_SAMPLE_WORDS):
                both += popcount(columns[candidate, part] & columns[other, part])
            covariance = size * both - ones * columns[other, _SAMPLE_WORDS]
            explained += covariance * covariance
        gain = explained / (ones * (size - ones))
        if gain > best_gain:
            best, best_gain = columns[candidate, -1], gain
    if best < 0:  # the sample is all one code, but other rows may differ
        for position in range(start, stop):
            for word in range(words.shape[1]):
                differing = (words[position, word] ^ words[start, word]) & mask
                if differing:
                    return 64 * word + lowest_bit(differing)
    return best

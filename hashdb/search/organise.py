"""Split codes into zones of similar rows, and lay them out for `search.zones`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hashdb.codes import as_words, unpack
from hashdb.intrinsics import lowest_bit, popcount
from hashdb.jit import helper, kernel
from hashdb.planes import TILE_BYTES, TILE_ROWS, code_tiles, parts, scan_tiles
from hashdb.search.zones import HEAD, MAX_TILES

ZONE_ROWS = 128
_SAMPLE_WORDS = 2  # a split is chosen on 64 times as many rows
_CANDIDATES = 64  # and among this many of the bits that vary
_MIN_CORRELATION = 0.5


def looks_clustered(sample: np.ndarray, n_bits: int) -> bool:
    """Whether bits go together or stay constant, as learned bits do and random ones do not."""
    signs = unpack(sample, min(n_bits, 128)).astype(np.float32) * 2 - 1
    products = signs.T @ signs / len(sample)
    by_chance = (len(products) - 1) / len(sample)
    return bool((products**2).sum(axis=1).mean() - 1 - by_chance > _MIN_CORRELATION)


def zone_blocks(codes: np.ndarray, rows: np.ndarray, n_bits: int) -> Iterator[np.ndarray]:
    """The zone blocks for `codes`, whose row numbers `rows` ascend."""
    words, order = as_words(codes).view(np.int64), rows.astype(np.uint32)
    ends = np.zeros(len(codes) + 1, bool)
    _split(words, order, ends, ZONE_ROWS)
    bounds = np.flatnonzero(ends)
    sizes = np.diff(bounds)
    ones = np.bitwise_and.reduceat(words, bounds[:-1])
    zeros = ~np.bitwise_or.reduceat(words, bounds[:-1])
    places = np.empty(len(sizes), np.int64)
    zone = 0
    while zone < len(sizes):
        here = slice(zone, zone + _place(sizes[zone:], places[zone:]))
        span = slice(bounds[here.start], bounds[here.stop])
        lanes = np.repeat(places[here] - bounds[here], sizes[here]) + np.arange(
            span.start, span.stop
        )
        head = np.zeros((), HEAD)
        head["n_zones"] = here.stop - here.start
        head["zone_tile"][: head["n_zones"]] = places[here] // TILE_ROWS
        tiles = _tiles(head, words[span], order[span], lanes, n_bits)
        yield np.concatenate(
            [head.reshape(1).view(np.uint8), *_summaries(ones[here], zeros[here], n_bits), tiles]
        )
        zone = here.stop


def _summaries(ones: np.ndarray, zeros: np.ndarray, n_bits: int) -> list[np.ndarray]:
    """The agreed bits of a whole block, padded to a plane's size, and the planes of its zones'."""
    overall = np.concatenate([np.bitwise_and.reduce(bits) for bits in (ones, zeros)]).view(np.uint8)
    planes = [code_tiles(bits.view(np.uint8), n_bits).ravel() for bits in (ones, zeros)]
    return [overall, np.zeros(-len(overall) % TILE_BYTES, np.uint8), *planes]


def _tiles(
    head: np.ndarray, words: np.ndarray, rows: np.ndarray, lanes: np.ndarray, n_bits: int
) -> np.ndarray:
    """Put each row in its lane, and note in `head` each tile's lowest row and its length."""
    n_tiles = parts(int(lanes.max()) + 1, TILE_ROWS)
    spread = np.zeros((n_tiles * TILE_ROWS, words.shape[1]), np.int64)
    numbers = np.full((n_tiles, TILE_ROWS), 0xFFFFFFFF, "<u4")
    spread[lanes], numbers.reshape(-1)[lanes] = words, rows
    head["n_tiles"] = n_tiles
    head["tiles"][:n_tiles, 0] = numbers.min(axis=1)
    head["tiles"][:n_tiles, 1] = np.bincount(lanes // TILE_ROWS)
    planes = scan_tiles(spread.view(np.uint8), n_bits).reshape(n_tiles, -1)
    return np.concatenate([planes, numbers.view(np.uint8)], axis=1).ravel()


@kernel
def _place(sizes: np.ndarray, places: np.ndarray) -> int:
    """Give consecutive zones their first lanes in one block, and return how many fit."""
    lane = 0
    for zone in range(len(sizes)):
        if lane % TILE_ROWS + sizes[zone] > TILE_ROWS:
            lane += TILE_ROWS - lane % TILE_ROWS
        if zone == TILE_ROWS or lane == MAX_TILES * TILE_ROWS:
            return zone
        places[zone] = lane
        lane += sizes[zone]
    return len(sizes)


@kernel
def _split(words: np.ndarray, rows: np.ndarray, ends: np.ndarray, zone_rows: int) -> None:
    """Reorder `words` and `rows` into zones, and mark in `ends` the positions between zones.

    A range is halved on one bit, keeping the rows' order, until it is small or all one code.
    """
    spare_words, spare_rows = np.empty(words.shape, np.int64), np.empty(len(rows), np.uint32)
    columns = np.empty((_CANDIDATES, _SAMPLE_WORDS + 2), np.int64)
    stops = np.empty(64 * words.shape[1] + 2, np.int64)  # each level fixes one more bit
    start, depth = np.int64(0), 1
    stops[0] = len(rows)
    ends[0] = True
    while depth:
        stop = stops[depth - 1]
        bit = _best_bit(words, start, stop, columns) if stop - start > zone_rows else -1
        if bit < 0:
            for position in range(start + TILE_ROWS, stop, TILE_ROWS):
                ends[position] = True
            ends[stop] = True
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
        stops[depth] = left
        depth += 1


@helper
def _best_bit(words: Any, start: int, stop: int, columns: Any) -> int:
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
                if words[position, word] != words[start, word]:
                    return 64 * word + lowest_bit(words[position, word] ^ words[start, word])
    return best

"""Form zones from codes, and lay them out in blocks (see `search.zone_block`)."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hashdb.kernels.planes import code_tiles, parts
from hashdb.search.splitting import split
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
_MIX = np.uint64(0x9E3779B97F4A7C15)
_LEAST_FILL = 0.7  # of a block, with zones


def zone_blocks(
    words: np.ndarray, first_row: int, n_bits: int, part: int, n_parts: int
) -> Iterator[np.ndarray]:
    """One part's zone blocks for consecutive rows. The codes come `as_words`, and are reordered."""
    words, order = words.view(np.int64), np.arange(first_row, first_row + len(words), dtype="u4")
    mask = np.full(2, part_mask(part, n_parts), np.uint32).view(np.int64)[0]
    depths = split(words, order, mask, ZONE_ROWS)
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


def zone_columns(block: bytes, n_bits: int) -> np.ndarray:
    """The rows in a block: a line for each uint32 word of their codes, and then their numbers."""
    n_zones = unpack_kind(np.frombuffer(block, np.int64, 1)[0])[0]
    starts = np.frombuffer(block, np.uint32, n_zones + 1, starts_offset(n_bits)).astype(np.int64)
    zones = np.frombuffer(block, np.uint32, offset=zones_offset(n_bits))
    return zones.take(_places(starts, row_bytes(n_bits) // 4))


def rows_digest(columns: Iterable[np.ndarray]) -> int:
    """A sum of 64-bit hashes of rows, given like `zone_columns`. Their order does not matter."""
    hashes: Any = np.uint64(1)
    for column in columns:
        hashes = hashes ^ column
        hashes *= _MIX
        hashes ^= hashes >> 32
    return int((hashes * _MIX).sum())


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

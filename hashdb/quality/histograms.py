"""How many rows lie at each distance from a query, counted on bit planes, 64 rows to a word."""

from dataclasses import dataclass

import numpy as np

from hashdb.data.codes import unpack
from hashdb.kernels.intrinsics import add_planes, address_of, lowest_bit, popcount
from hashdb.kernels.jit import kernel
from hashdb.kernels.planes import (
    BLOCK_TILES,
    TILE_BYTES,
    code_planes,
    parts,
    scan_tiles,
    score_digits,
)
from hashdb.quality.truth import Queries

_TILE_WORDS = TILE_BYTES // 8
_SPAN_TILES = 32
_SPAN_BYTES = 1 << 19


@dataclass(frozen=True, slots=True)
class Base:
    """The rows to rank: the addresses of their blocks of `scan_tiles`, and a bitmap of live rows.

    `memory` keeps the blocks alive, unless they lie in an index's map.
    """

    n_bits: int
    blocks: np.ndarray
    live: np.ndarray
    memory: np.ndarray | None = None

    @classmethod
    def of(cls, codes: np.ndarray) -> Base:
        n_bits = 8 * codes.shape[1]
        tiles = scan_tiles(codes, n_bits)
        firsts = np.arange(0, len(tiles), BLOCK_TILES)
        blocks = tiles.ctypes.data + firsts * code_planes(n_bits) * TILE_BYTES
        live = np.packbits(np.arange(64 * parts(len(codes), 64)) < len(codes), bitorder="little")
        return cls(n_bits, blocks, live.view(np.uint64), tiles)


def histograms(base: Base, queries: Queries, batch: slice) -> np.ndarray:
    """At [0, query, distance] the number of rows there, and at [1, ...] of relevant ones."""
    bits, n_digits = unpack(queries.codes[batch], base.n_bits), score_digits(base.n_bits)
    tile_bytes = code_planes(base.n_bits) * TILE_BYTES
    span = _TILE_WORDS * min(_SPAN_TILES, max(_SPAN_BYTES // tile_bytes, 4))
    counts = np.zeros((2, len(bits), 1 << n_digits), np.int64)
    digits, members = _cache_lines(2, n_digits + 1, span)
    work = np.empty(base.n_bits, np.int64), _cache_lines(n_digits, _TILE_WORDS), digits, members
    asked = bits, queries.kinds[batch], queries.masks
    _count(base.blocks, base.live, asked, work, counts)
    counts[:, :, 0] -= queries.own
    return counts[:, :, : base.n_bits + 1]


def _cache_lines(*shape: int) -> np.ndarray:
    """Words that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape))
    room = np.empty(size + _TILE_WORDS, np.uint64)
    return room[-room.ctypes.data % TILE_BYTES // 8 :][:size].reshape(shape)


@kernel
def _count(
    blocks: np.ndarray,
    live: np.ndarray,
    asked: tuple[np.ndarray, ...],
    work: tuple[np.ndarray, ...],
    counts: np.ndarray,
) -> None:
    """Every query takes a span of tiles while it is in cache.

    A row's score is its zeros plus twice its ones where the query has a 1, which makes its
    distance `n_bits + ones(query) - score`. The rows are split on the score's digits, depth
    first: `members[level]` are those that agree with `score` on all digits from `level` up.
    """
    query_bits, kinds, masks = asked
    planes, tile_digits, digits, members = work
    n_bits, n_digits, span = len(planes), len(tile_digits), digits.shape[1]
    tile_bytes = (n_bits + n_digits) * TILE_BYTES
    for start in range(0, len(live), span):
        width = min(span, len(live) - start)
        for word in range(width):
            members[n_digits, word] = live[start + word]
        for query in range(len(query_bits)):
            ones = 0
            for bit in range(n_bits):
                planes[ones] = bit * TILE_BYTES
                ones += query_bits[query, bit]
            for place in range((width + _TILE_WORDS - 1) // _TILE_WORDS):
                number = start // _TILE_WORDS + place
                tile = blocks[number // BLOCK_TILES] + number % BLOCK_TILES * tile_bytes
                zeros, out = tile + n_bits * TILE_BYTES, address_of(tile_digits)
                add_planes(tile, address_of(planes), ones, zeros, out, n_digits, tile_bytes)
                for level in range(n_digits):
                    for word in range(_TILE_WORDS):
                        digits[level, place * _TILE_WORDS + word] = tile_digits[level, word]
            relevant = masks[kinds[query], start:]
            score, level = 0, n_digits - 1
            while score < 1 << n_digits:
                flip, rows, hits = np.uint64((score >> level & 1) - 1), 0, 0
                for word in range(width):
                    agree = members[level + 1, word] & (digits[level, word] ^ flip)
                    members[level, word] = agree
                    rows += popcount(agree)
                    hits += popcount(agree & relevant[word])
                if rows and level:
                    level -= 1
                    continue
                distance = (n_bits + ones - score) % (1 << n_digits)  # the score may have wrapped
                counts[0, query, distance] += rows
                counts[1, query, distance] += hits
                score += 1 << level
                level = lowest_bit(score)

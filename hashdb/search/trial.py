"""Decide by trial queries whether zones pay on some codes, and on how many parts to form them."""

from math import ceil

import numpy as np

from hashdb.data.codes import as_words, unpack
from hashdb.search.memory import flat_searcher, zone_searcher
from hashdb.search.organise import zone_blocks
from hashdb.search.searcher import flat_work
from hashdb.search.zone_block import MAX_PARTS

_MIN_CORRELATION = 0.015  # random codes give 0 ± 0.001, and 1,000 clusters about 0.04
_PROBES, _PROBE_K = 64, 11  # a probe is a stored row, so it finds itself and ten more
# A zone agrees on about 14 bits. Few zones are within 3 of a query on those, and most within 5.
_GOOD_BOUND, _USELESS_BOUND = 3, 5
_PART_BITS = 12  # a part of fewer bits cannot tell enough zones apart
_PAYING_SHARE = 0.6  # of a flat scan's work
_CHEAP_WORK = 4_000  # a query that does less than this is dominated by the call around it


def looks_clustered(sample: np.ndarray, n_bits: int) -> bool:
    """Whether bits go together or stay constant, as learned bits do and random ones do not."""
    signs = unpack(sample, min(n_bits, 128)).astype(np.float32) * 2 - 1
    products = signs.T @ signs / len(sample)
    by_chance = (len(products) - 1) / len(sample)
    return bool((products**2).sum(axis=1).mean() - 1 - by_chance > _MIN_CORRELATION)


def try_zones(
    codes: np.ndarray, first_row: int, n_bits: int, n_rows: int
) -> tuple[int, list[np.ndarray]]:
    """The number of parts that suits the codes and their zone blocks; 0 if zones do not pay.

    The whole index has `n_rows`. Each part is another copy on disk, so one part is
    kept if it is cheap to search, or if more would not halve the work.
    """
    probes = codes[np.linspace(0, len(codes) - 1, _PROBES).astype(np.int64)]
    flat = flat_work(n_rows, n_bits, 1) * len(codes) / n_rows

    def attempt(n_parts: int) -> tuple[float, list[np.ndarray]]:
        blocks = [
            block
            for part in range(n_parts)
            for block in zone_blocks(as_words(codes), first_row, n_bits, part, n_parts)
        ]
        searcher = zone_searcher(blocks, len(codes), n_bits)
        for probe in probes:  # one that gives up has done at least half of this fallback's work
            searcher.nearest(probe[None], _PROBE_K, n_bits, 1, fallback_rows=4 * len(codes))
        return searcher.zone_work / _PROBES, blocks

    distances = flat_searcher(codes, n_bits).nearest(probes, _PROBE_K, n_bits, 1).distances
    radius = np.quantile(distances[_PROBE_K - 1 :: _PROBE_K], 0.9)
    most_parts = min(ceil(radius / _GOOD_BOUND), n_bits // _PART_BITS, MAX_PARTS)
    n_parts, (work, blocks) = 1, attempt(1)
    if work > _CHEAP_WORK and most_parts > 1 and radius < _USELESS_BOUND * most_parts:
        parted_work, parted_blocks = attempt(most_parts)
        if 2 * parted_work < work:
            n_parts, work, blocks = most_parts, parted_work, parted_blocks
    return (n_parts, blocks) if work < _PAYING_SHARE * flat + _CHEAP_WORK else (0, [])

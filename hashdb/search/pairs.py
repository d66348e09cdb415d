"""All pairs of codes within a radius, by multi-index hashing.

Deal the bits into `radius + 1` parts. Two codes within the radius then agree on a whole part, so
for each part only codes with the same bits there are compared.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.codes import as_words
from hashdb.kernels.intrinsics import address_of, lowest_bit
from hashdb.kernels.jit import kernel
from hashdb.kernels.planes import parts
from hashdb.kernels.threads import map_threads
from hashdb.search.lanes import LANES, close_lanes

_TASK_COMPARISONS = 1 << 22  # which also bounds the pairs that are held at once
_MIX = np.uint64(0x9E3779B97F4A7C15)


def close_pairs(
    codes: np.ndarray, n_bits: int, radius: int, threads: int, progress: Progress | None
) -> Iterator[np.ndarray]:
    """The positions of each pair of distinct `codes` within `radius`, a limited number at once."""
    if radius == 0 or len(codes) < 2:
        return
    words, masks = as_words(codes), _part_masks(n_bits, radius + 1)
    if 2 ** (n_bits // len(masks)) < 2 * len(masks):  # such short parts exclude too little
        masks = np.zeros_like(masks[:1])
    for part, mask in enumerate(masks):
        order, reach = _buckets(words & mask)
        planes = np.zeros((parts(n_bits, 32), len(codes) + LANES), np.uint32)
        planes[:, : len(codes)] = words[order].view(np.uint32).T[: len(planes)]
        compare = partial(_pairs_in, planes, reach, masks[: part + 1].view(np.uint32), radius)
        tasks = _tasks(reach)
        for first in range(0, len(tasks), 4 * threads):
            for pairs in map_threads(compare, tasks[first : first + 4 * threads], threads):
                yield order[pairs]
            if progress:
                done = part * len(codes) + tasks[first : first + 4 * threads][-1][1]
                progress("comparing codes", done, len(masks) * len(codes))


def _part_masks(n_bits: int, n_parts: int) -> np.ndarray:
    """Dealt in turn, because neighbouring bits of a learned code tend to say the same."""
    return as_words(np.packbits(np.arange(n_bits) % n_parts == np.arange(n_parts)[:, None], axis=1))


def _buckets(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that brings equal rows together, and where each row's bucket ends in it."""
    hashes = np.zeros(len(words), np.uint64)
    for column in words.T:
        hashes = (hashes ^ column) * _MIX
        hashes = (hashes ^ (hashes >> 32)) * _MIX
    keys = np.sort(hashes >> 32 << 32 | np.arange(len(words), dtype=np.uint64))
    ends = np.append(np.flatnonzero(np.diff(keys >> 32)) + 1, len(words))
    return (keys & 0xFFFFFFFF).view(np.int64), np.repeat(ends, np.diff(ends, prepend=0))


def _tasks(reach: np.ndarray) -> list[tuple[int, int, int]]:
    """Ranges of items with about the same number of comparisons, and that number."""
    before = np.append(0, np.cumsum(reach - np.arange(len(reach)) - 1))
    cuts = before.searchsorted(np.arange(0, before[-1], _TASK_COMPARISONS))
    edges = np.unique([0, *cuts, len(reach)]).tolist()
    return [(start, stop, before[stop] - before[start]) for start, stop in pairwise(edges)]


def _pairs_in(
    planes: np.ndarray, reach: np.ndarray, masks: np.ndarray, radius: int, task: tuple[int, ...]
) -> np.ndarray:
    start, stop, most = task
    room = np.empty((most, 2), np.uint32)
    return room[: _compare(planes, reach, masks, radius, start, stop, room)].copy()


@kernel
def _compare(
    planes: np.ndarray,
    reach: np.ndarray,
    masks: np.ndarray,
    radius: int,
    start: int,
    stop: int,
    out: np.ndarray,
) -> int:
    """List each item's pairs with the later ones in its bucket, and return how many there are.

    A pair belongs to the first part on which it agrees, and the last of `masks` is the current one.
    """
    n_words, stride = len(planes), 4 * planes.shape[1]
    scratch = np.empty(n_words + LANES, np.uint32)  # the item's code, then distances
    found = 0
    for item in range(start, stop):
        for word in range(n_words):
            scratch[word] = planes[word, item]
        code = address_of(scratch)
        for first in range(item + 1, reach[item], LANES):
            others, count = address_of(planes) + 4 * first, reach[item] - first
            close = close_lanes(others, count, stride, code, n_words, radius, code + 4 * n_words)
            while close:
                other = first + lowest_bit(close)
                close &= close - 1
                for part in range(len(masks)):
                    differing = 0
                    for word in range(n_words):
                        differing |= (scratch[word] ^ planes[word, other]) & masks[part, word]
                    if not differing:
                        out[found, 0], out[found, 1] = item, other
                        found += part == len(masks) - 1
                        break
    return found

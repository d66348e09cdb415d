"""Greedy forward selection of bits, without ranking every row for every candidate.

One more bit moves a row by at most 1, so only the band of rows within 1 of a query's cut-off
can enter or leave its top k. Summing the band's bits gives the outcome for all candidates at once.
Rows that agree on the chosen bits are summed beforehand into cells, and queries that agree on
them and on what is relevant share one band.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hashdb.data.codes import unpack
from hashdb.kernels.intrinsics import address_of, lowest_bit, prefetch
from hashdb.kernels.jit import helper, kernel
from hashdb.kernels.threads import map_threads
from hashdb.quality.distances import fill_distances, first_reaching, query_batches, share_of_ties
from hashdb.quality.truth import Queries

SCORES: dict[str, Callable[[int, np.ndarray], np.ndarray]] = {
    "precision": lambda k, relevant: np.full(len(relevant), 1 / k),
    "f1": lambda k, relevant: 2 / (k + relevant),
}
"""What one hit in the top k is worth to a query that has so many relevant rows."""

SINGLE_STEPS = 32
_CELL_ROWS = 255
_BAND = 3
_AHEAD = 8


def greedy_order(
    codes: np.ndarray, code_bits: int, queries: Queries, k: int, score: str, threads: int
) -> Iterator[int]:
    """Yield every bit, each time the one that scores best beside those before it.

    Among equals, the bit that is best alone wins. After `SINGLE_STEPS` bits, where one more
    changes little, a step takes the best few, so 4,096 bits need about 75 steps.
    """
    rows, asked = _Prefixes(codes, code_bits), _Prefixes(queries.codes, code_bits)
    worth = SCORES[score](k, queries.relevant_counts()) / len(queries)
    cutoffs = np.zeros(len(queries), np.int64)
    remaining = np.arange(code_bits)
    alone = None
    while len(remaining):
        scores = _score_candidates(rows, asked, queries, worth, k, cutoffs, threads).round(12)
        alone = scores if alone is None else alone
        ranked = remaining[np.lexsort((-alone[remaining], -scores[remaining]))]
        step = 1 if rows.length < SINGLE_STEPS else rows.length // 8
        for bit in ranked[:step].tolist():
            yield bit
            rows.extend(bit)
            asked.extend(bit)
        cutoffs += step
        remaining = np.sort(ranked[step:])


class _Prefixes:
    """Each code's chosen bits so far, packed in `words`. Equal prefixes share a `group`."""

    def __init__(self, codes: np.ndarray, code_bits: int) -> None:
        self.bits = unpack(codes, code_bits)
        self.length = 0
        self.group = np.zeros(len(codes), np.int64)
        self._words = np.zeros((code_bits // 64 + 1, len(codes)), np.uint64)

    @property
    def words(self) -> np.ndarray:
        return self._words[: -(-self.length // 64)]

    def extend(self, bit: int) -> None:
        column = self.bits[:, bit].copy()
        self._words[self.length // 64] |= column.astype(np.uint64) << np.uint64(self.length % 64)
        self.length += 1
        halves = 2 * self.group + column
        self.group = (np.cumsum(np.bincount(halves) > 0) - 1)[halves]


def _score_candidates(
    rows: _Prefixes,
    asked: _Prefixes,
    queries: Queries,
    worth: np.ndarray,
    k: int,
    cutoffs: np.ndarray,
    threads: int,
) -> np.ndarray:
    """The score with each bit added. Tightens `cutoffs` from upper bounds to the true values."""
    cell_of_row, firsts, sizes, ones = _make_cells(rows.bits, rows.group)
    cells = (np.ascontiguousarray(rows.words[:, firsts]), sizes, ones)
    members = (rows.bits, np.ones(len(rows.bits), np.uint8), cell_of_row, queries.masks)
    bands = asked.group * len(queries.masks) + queries.kinds
    batch_inputs = (np.ascontiguousarray(asked.words.T), asked.bits, queries.kinds, bands, worth)
    order = np.argsort(bands, kind="stable")

    def score(batch: slice) -> np.ndarray:
        # Allocating here is as fast as in the kernel, and spares a second of compiling.
        scores, room = np.zeros(rows.bits.shape[1]), len(rows.bits) + 1
        lists = np.empty(len(sizes), np.int16), np.empty(room, np.uint32), np.empty(room, np.int16)
        counts = np.zeros(rows.length + _BAND, np.int64)
        tables = np.empty((2, 2, _BAND, len(scores)), np.int32)
        work = (*lists, counts, *tables, cutoffs, scores)
        _score_batch(cells, members, batch_inputs, order[batch], k, queries.own, work)
        return scores

    return np.sum(map_threads(score, query_batches(len(order)), threads), axis=0)


def _make_cells(bits: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """Split groups into cells small enough to count in bytes.

    Returns each row's cell, and each cell's first row, size and count of ones at every bit.
    """
    open_cell = np.zeros(groups.max() + 1, np.int64)  # plus 1, so that 0 is none
    limit = len(open_cell) + len(bits) // _CELL_ROWS
    cell_of_row, firsts = np.zeros(len(bits), np.uint32), np.zeros(limit, np.int64)
    sizes, ones = np.zeros(limit, np.uint8), np.zeros((limit, bits.shape[1]), np.uint8)
    n_cells = _fill_cells(bits, groups, open_cell, (cell_of_row, firsts, sizes, ones))
    return cell_of_row, firsts[:n_cells], sizes[:n_cells], ones[:n_cells]


@kernel
def _fill_cells(
    bits: np.ndarray, groups: np.ndarray, open_cell: np.ndarray, out: tuple[np.ndarray, ...]
) -> int:
    cell_of_row, firsts, sizes, ones = out
    n_cells = 0
    for row in range(len(bits)):
        cell = open_cell[groups[row]] - 1
        if cell < 0 or sizes[cell] == _CELL_ROWS:
            cell = n_cells
            n_cells += 1
            open_cell[groups[row]] = n_cells
            firsts[cell] = row
        cell_of_row[row] = cell
        sizes[cell] += 1
        for bit in range(bits.shape[1]):
            ones[cell, bit] += bits[row, bit]
    return n_cells


@kernel
def _score_batch(
    cells: tuple[np.ndarray, ...],
    members: tuple[np.ndarray, ...],
    queries: tuple[np.ndarray, ...],
    batch: np.ndarray,
    k: int,
    own: int,
    work: tuple[np.ndarray, ...],
) -> None:
    """Sum into `scores` the worth of the batch's hits with each bit added."""
    cell_words, cell_sizes, cell_ones = cells
    row_bits, row_sizes, cell_of_row, masks = members
    words, query_bits, kinds, bands, worth = queries
    distances, near, near_distances, counts, rows, hits, cutoffs, scores = work
    band = cutoff = -1
    for position in range(len(batch)):
        query = batch[position]
        if bands[query] != band:
            band = bands[query]
            fill_distances(cell_words, words[query], distances)
            count = _list_cells(distances, cutoffs[query] + 1, near, near_distances)
            for place in range(count):
                counts[near_distances[place]] += cell_sizes[near[place]]
            cutoff = first_reaching(counts, k + own)
            _sum_band(near, near_distances, count, cell_sizes, cell_ones, cutoff, own, rows)
            mask = masks[kinds[query]]
            count = _list_relevant(distances, cell_of_row, mask, cutoff + 1, near, near_distances)
            _sum_band(near, near_distances, count, row_sizes, row_bits, cutoff, own, hits)
        cutoffs[query] = cutoff
        for bit in range(len(scores)):
            value = query_bits[query, bit]
            low = int(rows[value, 1, bit] < k)
            rows_before, hits_before = rows[value, low, bit], hits[value, low, bit]
            rows_after, hits_after = rows[value, low + 1, bit], hits[value, low + 1, bit]
            found = share_of_ties(k, rows_before, hits_before, rows_after, hits_after)
            scores[bit] += worth[query] * found


@helper
def _list_cells(
    distances: np.ndarray, radius: int, near: np.ndarray, near_distances: np.ndarray
) -> Any:
    """List the cells within `radius`. Each is written, and kept by counting it: no branch."""
    count = np.uint64(0)
    for cell in range(len(distances)):
        near[count] = cell
        count += np.uint64(distances[cell] <= radius)
    for position in range(count):
        near_distances[position] = distances[near[position]]
    return np.int64(count)


@helper
def _list_relevant(
    distances: np.ndarray,
    cell_of_row: np.ndarray,
    mask: np.ndarray,
    radius: int,
    near: np.ndarray,
    near_distances: np.ndarray,
) -> Any:
    count = np.uint64(0)
    for position in range(len(mask)):
        word = np.int64(mask[position])
        while word:
            row = np.uint64(64 * position + lowest_bit(word))
            distance = distances[cell_of_row[row]]
            near[count], near_distances[count] = row, distance
            count += np.uint64(distance <= radius)
            word &= word - 1
    return np.int64(count)


@helper
def _sum_band(
    near: np.ndarray,
    near_distances: np.ndarray,
    count: int,
    sizes: np.ndarray,
    source: np.ndarray,
    cutoff: int,
    own: int,
    within: np.ndarray,
) -> None:
    """At [value, level, bit], the rows within `cutoff - 1 + level` of a query once `bit` is added,
    if the query has `value` there: those that were nearer, and those at that level that agree.
    """
    n_bits, start, nearer = source.shape[1], address_of(source), 0
    for level in range(_BAND):
        within[0, level, 0] = 0  # the level's rows, until the last loop
        for bit in range(n_bits):
            within[1, level, bit] = 0
    for position in range(count):
        coming = start + n_bits * np.int64(near[min(position + _AHEAD, count - 1)])
        for line in range(min((n_bits + 63) // 64, 4)):
            prefetch(coming + 64 * line)
        member, level = near[position], near_distances[position] - cutoff + 1
        if level < 0:
            nearer += sizes[member]
        elif level < _BAND:
            within[0, level, 0] += sizes[member]
            for bit in range(n_bits):
                within[1, level, bit] += source[member, bit]
    for level in range(_BAND):
        size, before = within[0, level, 0], nearer - (own if cutoff - 1 + level >= 0 else 0)
        for bit in range(n_bits):
            within[0, level, bit] = before + size - within[1, level, bit]
            within[1, level, bit] += before
        nearer += size

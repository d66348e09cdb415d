"""Greedy forward selection of bits, without ranking every row for every candidate.

One more bit moves a row by at most 1, so only the band of rows within 1 of a query's cut-off
can enter or leave its top k. Summing the band's bits gives the outcome for all candidates at once.
Rows that agree on the chosen bits are summed beforehand into cells, and queries that agree on
them and on what is relevant share one band.
"""

from collections.abc import Callable, Iterator

import numpy as np

from hashdb.codes import unpack
from hashdb.intrinsics import lowest_bit
from hashdb.jit import helper, kernel
from hashdb.scoring.distances import fill_distances, query_batches, share_of_ties
from hashdb.scoring.truth import Queries
from hashdb.threads import map_threads

SCORES: dict[str, Callable[[int, np.ndarray], np.ndarray]] = {
    "precision": lambda k, relevant: np.full(len(relevant), 1 / k),
    "f1": lambda k, relevant: 2 / (k + relevant),
}
"""What one hit in the top k is worth to a query that has so many relevant rows."""

SINGLE_STEPS = 64
_CELL_ROWS = 255
_BAND = 3


def greedy_order(
    codes: np.ndarray, code_bits: int, queries: Queries, k: int, score: str, threads: int
) -> Iterator[int]:
    """Yield every bit, each time the one that scores best beside those before it.

    Among equals, the bit that is best alone wins. After `SINGLE_STEPS` bits, where one more
    changes little, a step takes the best few, so 4,096 bits need about 100 steps.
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
    cell_of_row, firsts, sizes, ones = _make_cells(rows.bits, rows.group, rows.group.max() + 1)
    cells = (np.ascontiguousarray(rows.words[:, firsts]), sizes, ones)
    members = (rows.bits, cell_of_row, queries.masks)
    bands = asked.group * len(queries.masks) + queries.kinds
    batch_inputs = (np.ascontiguousarray(asked.words.T), asked.bits, queries.kinds, bands, worth)
    order = np.argsort(bands, kind="stable")

    def score(batch: slice) -> np.ndarray:
        return _score_batch(cells, members, batch_inputs, order[batch], k, queries.own, cutoffs)

    return np.sum(map_threads(score, query_batches(len(order)), threads), axis=0)


@kernel
def _make_cells(bits: np.ndarray, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, ...]:
    """Split groups into cells small enough to count in bytes.

    Returns each row's cell, and each cell's first row, size and count of ones at every bit.
    """
    limit = n_groups + len(bits) // _CELL_ROWS
    open_cell = np.zeros(n_groups, np.int64)  # plus 1, so that 0 is none
    cell_of_row, firsts = np.zeros(len(bits), np.int64), np.zeros(limit, np.int64)
    sizes, ones = np.zeros(limit, np.int64), np.zeros((limit, bits.shape[1]), np.uint8)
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
        _add_row(ones, cell, bits, row)
    return cell_of_row, firsts[:n_cells], sizes[:n_cells], ones[:n_cells]


@kernel
def _score_batch(
    cells: tuple[np.ndarray, ...],
    members: tuple[np.ndarray, ...],
    queries: tuple[np.ndarray, ...],
    batch: np.ndarray,
    k: int,
    own: int,
    cutoffs: np.ndarray,
) -> np.ndarray:
    """Sum the worth of the batch's hits with each bit added.

    Level 0, 1, 2 of a band holds the rows at distance cut-off - 1, cut-off, cut-off + 1.
    `within[level]` counts the rows nearer than a level, and `ones[level]` sums the level's bits.
    """
    cell_words, sizes, cell_ones = cells
    row_bits, cell_of_row, masks = members
    words, query_bits, kinds, bands, worth = queries
    n_bits = row_bits.shape[1]
    scores = np.zeros(n_bits, np.float64)
    distances = np.zeros(len(sizes), np.int16)
    near = np.zeros(len(sizes) + 1, np.int64)
    row_ones = hit_ones = np.zeros((_BAND, n_bits), np.int32)
    rows_within = hits_within = np.zeros(_BAND + 1, np.int64)
    band = cutoff = -1
    for query in batch:
        if bands[query] != band:
            band = bands[query]
            fill_distances(cell_words, words[query], distances)
            n_near = _list_within(distances, cutoffs[query] + 1, near)
            cutoff = _find_cutoff(distances, sizes, near[:n_near], cutoffs[query] + 1, k + own)
            row_ones, rows_within = _sum_cells(distances, near[:n_near], sizes, cell_ones, cutoff)
            mask = masks[kinds[query]]
            hit_ones, hits_within = _sum_relevant(distances, mask, cell_of_row, row_bits, cutoff)
        cutoffs[query] = cutoff
        own_before = own if cutoff else 0
        for bit in range(n_bits):
            value = query_bits[query, bit]
            rows = _after(rows_within, row_ones, 1, bit, value) - own
            hits = _after(hits_within, hit_ones, 1, bit, value) - own
            if rows < k:
                rows_before, hits_before = rows, hits
                rows = _after(rows_within, row_ones, 2, bit, value) - own
                hits = _after(hits_within, hit_ones, 2, bit, value) - own
            else:
                rows_before = _after(rows_within, row_ones, 0, bit, value) - own_before
                hits_before = _after(hits_within, hit_ones, 0, bit, value) - own_before
            scores[bit] += worth[query] * share_of_ties(k, rows_before, hits_before, rows, hits)
    return scores


@helper
def _list_within(distances: np.ndarray, radius: int, near: np.ndarray) -> int:
    count = np.uint64(0)
    for cell in range(len(distances)):
        near[count] = cell
        count += np.uint64(distances[cell] <= radius)  # no branch to mispredict
    return np.int64(count)  # type: ignore[return-value]


@helper
def _find_cutoff(
    distances: np.ndarray, sizes: np.ndarray, near: np.ndarray, radius: int, k: int
) -> int:
    counts = np.zeros(radius + 1, np.int64)
    for cell in near:
        counts[distances[cell]] += sizes[cell]
    cutoff, within = 0, counts[0]
    while within < k:
        cutoff += 1
        within += counts[cutoff]
    return cutoff


@helper
def _sum_cells(
    distances: np.ndarray, near: np.ndarray, sizes: np.ndarray, cell_ones: np.ndarray, cutoff: int
) -> tuple[np.ndarray, np.ndarray]:
    ones, within = np.zeros((_BAND, cell_ones.shape[1]), np.int32), np.zeros(_BAND + 1, np.int64)
    for cell in near:
        _tally(ones, within, distances[cell] - cutoff + 1, sizes[cell], cell_ones, cell)
    return ones, _accumulate(within)


@helper
def _sum_relevant(
    distances: np.ndarray, mask: np.ndarray, cell_of_row: np.ndarray, bits: np.ndarray, cutoff: int
) -> tuple[np.ndarray, np.ndarray]:
    ones, within = np.zeros((_BAND, bits.shape[1]), np.int32), np.zeros(_BAND + 1, np.int64)
    for position in range(len(mask)):
        word = np.int64(mask[position])
        while word:
            row = 64 * position + lowest_bit(word)
            _tally(ones, within, distances[cell_of_row[row]] - cutoff + 1, 1, bits, row)
            word &= word - 1
    return ones, _accumulate(within)


@helper
def _tally(
    ones: np.ndarray, within: np.ndarray, level: int, size: int, source: np.ndarray, row: int
) -> None:
    if level < 0:
        within[0] += size
    elif level < _BAND:
        within[level + 1] += size
        _add_row(ones, level, source, row)


@helper
def _add_row(totals: np.ndarray, target: int, source: np.ndarray, row: int) -> None:
    for bit in range(source.shape[1]):
        totals[target, bit] += source[row, bit]


@helper
def _accumulate(counts: np.ndarray) -> np.ndarray:
    for level in range(_BAND):
        counts[level + 1] += counts[level]
    return counts


@helper
def _after(within: np.ndarray, ones: np.ndarray, level: int, bit: int, value: int) -> int:
    """The rows no farther than `level` once `bit` is added: the nearer, and those that agree."""
    return within[level] + ones[level, bit] if value else within[level + 1] - ones[level, bit]

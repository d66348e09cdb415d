"""The precision of a code as it grows, one bit at a time."""

from collections.abc import Sequence

import numpy as np

from hashdb.data.codes import select_bits, unpack
from hashdb.kernels.intrinsics import popcount
from hashdb.kernels.jit import kernel
from hashdb.kernels.threads import map_threads
from hashdb.quality.distances import bit_columns, query_batches, share_of_ties
from hashdb.quality.truth import Queries


class Curve:
    """`values` holds the precision at k with the first 1, 2, ... of `bits`, up to `most` bits.

    For each query it keeps every row's distance less the cut-off, in two's complement with a plane
    per digit: the last plane marks the rows that are nearer. One more plane marks the tied rows.
    """

    def __init__(
        self, codes: np.ndarray, queries: Queries, k: int, most: int, threads: int
    ) -> None:
        self.bits: list[int] = []
        self.values: list[float] = []
        self._codes, self._queries, self._k, self._threads = codes, queries, k, threads
        self._live = bit_columns(np.full((len(codes), 1), 255, np.uint8), 1)[0]
        self._planes = np.zeros((len(queries), most.bit_length() + 2, len(self._live)), np.uint64)
        self._planes[:, -1] = self._live
        self._cutoffs = np.zeros(len(queries), np.int64)

    def extend(self, bits: Sequence[int]) -> None:
        queries = self._queries
        rows = bit_columns(select_bits(self._codes, bits), len(bits)), self._live, queries.masks
        query_bits = unpack(select_bits(queries.codes, bits), len(bits))

        def count(batch: slice) -> np.ndarray:
            asked = query_bits[batch], queries.kinds[batch], self._planes[batch]
            hits, carry = np.zeros(len(bits)), np.empty_like(self._live)
            _add_bits(rows, asked, self._k, queries.own, (self._cutoffs[batch], carry, hits))
            return hits

        hits = np.sum(map_threads(count, query_batches(len(queries)), self._threads), axis=0)
        self.values += (hits / (self._k * len(queries))).tolist()
        self.bits += bits


def precision_curve(
    codes: np.ndarray, queries: Queries, bits: Sequence[int], k: int, threads: int
) -> list[float]:
    curve = Curve(codes, queries, k, len(bits), threads)
    curve.extend(bits)
    return curve.values


@kernel
def _add_bits(
    stored: tuple[np.ndarray, ...],
    asked: tuple[np.ndarray, ...],
    k: int,
    own: int,
    work: tuple[np.ndarray, ...],
) -> None:
    """Add each query's hits after each bit to `curve`.

    If enough rows stay within the cut-off, those that disagree on the bit gain 1. Otherwise the
    cut-off rises by 1, so those that agree lose 1.
    """
    columns, live, masks = stored
    query_bits, kinds, all_planes = asked
    cutoffs, carry, curve = work
    for query in range(len(kinds)):
        planes, relevant = all_planes[query], masks[kinds[query]]
        nearer, tied = planes[-2], planes[-1]
        for position in range(len(columns)):
            flip, within = np.uint64(-np.int64(query_bits[query, position])), -own
            for word in range(len(live)):
                within += popcount(nearer[word] | (tied[word] & ~(columns[position, word] ^ flip)))
            borrow = np.uint64(-np.int64(within < k))
            cutoffs[query] += within < k
            for word in range(len(live)):
                carry[word] = (columns[position, word] ^ flip ^ borrow) & live[word]
                tied[word] = live[word]
            for level in range(len(planes) - 1):
                digit = planes[level]
                for word in range(len(live)):
                    old = digit[word]
                    digit[word] = new = old ^ carry[word]
                    carry[word] &= old ^ borrow
                    tied[word] &= ~new
            rows_before = hits_before = -own if cutoffs[query] else 0
            rows = hits = -own
            for word in range(len(live)):
                inside = nearer[word] | tied[word]
                rows_before += popcount(nearer[word])
                hits_before += popcount(nearer[word] & relevant[word])
                rows += popcount(inside)
                hits += popcount(inside & relevant[word])
            curve[position] += share_of_ties(k, rows_before, hits_before, rows, hits)

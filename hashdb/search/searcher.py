"""Run the search kernel: choose zones or the flat scan, and spread the work over threads."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np

from hashdb.kernels.planes import BLOCK_ROWS, TILE_ROWS, code_planes, parts, score_digits
from hashdb.kernels.threads import map_threads, share
from hashdb.search.scan import GROUP, UNFINISHED, Plan, search
from hashdb.search.tiles import ROW_BITS

_ALLOWED, _TICKETS = map(Plan._fields.index, ("allowed", "tickets"))
_THREAD_WORK = 125_000  # planes to scan, 100 to 200 microseconds, that repay waking a thread
_ZONE_WORK = 8_000  # the same measure for a typical query on zones
_SPARE_WORK = 2_000  # zones give up after the work of a flat scan and this much more
_FIRST_RADIUS_K = 4096
_TASK_HITS = 1 << 22


class Hits(NamedTuple):
    """The hits of several queries, end to end, and how many each query has."""

    distances: np.ndarray
    rows: np.ndarray
    counts: np.ndarray

    def split(self) -> list[Hits]:
        ends = np.cumsum(self.counts).tolist()
        return [
            Hits(self.distances[start:end], self.rows[start:end], self.counts[query : query + 1])
            for query, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        ]


def join(pieces: list[Hits]) -> Hits:
    if len(pieces) == 1:
        return pieces[0]
    return Hits(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))


class Searcher:
    """Searches `n_rows` codes that lie in memory owned by the caller.

    `zones` has the address and head of each zone block that covers the first `zoned_rows` rows,
    and `blocks` the addresses of all flat blocks. `allowed` has a bit for each row that may be
    returned, padded to whole tiles.
    """

    def __init__(
        self,
        n_bits: int,
        n_rows: int,
        blocks: np.ndarray,
        allowed: np.ndarray | None = None,
        zones: np.ndarray | None = None,
        zoned_rows: int = 0,
    ) -> None:
        self.referenced: list[object] = [blocks, allowed]  # the plan has only addresses
        self._work = parts(n_rows - zoned_rows, TILE_ROWS) * code_planes(n_bits)
        self._zones = zones
        plan = Plan(
            n_bits=n_bits,
            n_digits=score_digits(n_bits),
            n_rows=n_rows,
            allowed=0 if allowed is None else allowed.ctypes.data,
            blocks=blocks.ctypes.data,
            first_block=zoned_rows // BLOCK_ROWS,
            tickets=0,
            n_zone_blocks=0 if zones is None else len(zones),
            budget=zoned_rows // TILE_ROWS * code_planes(n_bits) + _SPARE_WORK,
        )
        self._plan = np.array(plan)

    def restricted(self, allowed: np.ndarray | None) -> Searcher:
        """The same searcher for other allowed rows; None keeps these."""
        if allowed is None:
            return self
        other = copy(self)
        other.referenced, other._plan = [self, allowed], self._plan.copy()
        other._plan[_ALLOWED] = allowed.ctypes.data
        return other

    def nearest(self, codes: np.ndarray, k: int, radius: int, threads: int) -> Hits:
        """Each code's k nearest rows within `radius`, by distance and then by row.

        A query for which zones do not pay has no hits and the count UNFINISHED.
        """
        codes = codes.copy()  # one layout, so one compiled kernel
        zoned = self._zones is not None
        work = (self._work + _ZONE_WORK * zoned) * len(codes)
        threads = min(threads, work // _THREAD_WORK)
        if threads <= 1 or zoned or len(codes) > min(GROUP, 4 * threads):
            return self._split_queries(codes, k, radius, threads)
        plan, tickets = self._plan.copy(), np.zeros(1, np.int64)
        plan[_TICKETS] = tickets.ctypes.data
        return _merge(share(lambda: self._run(plan, codes, k, radius), threads), k)

    def _split_queries(self, codes: np.ndarray, k: int, radius: int, threads: int) -> Hits:
        plan, size = self._plan, _TASK_HITS // k + 1
        if threads > 1:  # a few tasks for each thread even out their speeds
            even = parts(len(codes), threads)
            size = min(size, even, parts(even, 4 * GROUP) * GROUP)
        if size >= len(codes):
            return self._run(plan, codes, k, radius)
        tasks = (codes[start : start + size] for start in range(0, len(codes), size))
        return join(map_threads(lambda task: self._run(plan, task, k, radius), tasks, threads))

    def _run(self, plan: np.ndarray, codes: np.ndarray, k: int, radius: int) -> Hits:
        room = len(codes) * k
        distances, rows = np.empty(room, np.int32), np.empty(room, np.int64)
        counts = np.empty(len(codes), np.int64)
        written = search(plan, self._zones, codes, k, radius, distances, rows, counts)
        if written < room:
            return Hits(distances[:written].copy(), rows[:written].copy(), counts)
        return Hits(distances, rows, counts)


def finish(hits: Hits, codes: np.ndarray, search_flat: Callable[[np.ndarray], Hits]) -> Hits:
    """`hits`, with the queries for which zones did not pay searched again."""
    if not (unfinished := hits.counts == UNFINISHED).any():
        return hits
    hits.counts[unfinished] = 0
    return _replace(hits, unfinished, search_flat(codes[unfinished]))


def within(find: Callable[[np.ndarray, int], Hits], codes: np.ndarray, n_rows: int) -> Hits:
    """All of a radius search's hits, from `find(codes, k)` with a k that proves large enough."""
    k = min(_FIRST_RADIUS_K, n_rows)
    hits = find(codes, k)
    while len(hits.rows) >= k and k < n_rows and (full := hits.counts == k).any():
        k = min(64 * k, n_rows)
        hits = _replace(hits, full, find(codes[full], k))
    return hits


def no_hits(n_queries: int) -> Hits:
    return Hits(np.empty(0, np.int32), np.empty(0, np.int64), np.zeros(n_queries, np.int64))


def _merge(pieces: list[Hits], k: int) -> Hits:
    """The best k for each query, from threads that each scanned some of the rows."""
    if len(pieces) == 1:
        return pieces[0]
    n_queries = len(pieces[0].counts)
    if n_queries > 1:
        by_query = zip(*(piece.split() for piece in pieces), strict=True)
        return join([_merge(list(same_query), k) for same_query in by_query])
    distances, rows, _ = join(pieces)
    best = np.argsort(distances.astype(np.int64) << ROW_BITS | rows, kind="stable")[:k]
    return Hits(distances[best], rows[best], np.array([len(best)]))


def _replace(hits: Hits, chosen: np.ndarray, better: Hits) -> Hits:
    """`hits`, with those of the `chosen` queries taken from `better`."""
    if chosen.all():
        return better
    counts = hits.counts.copy()
    counts[chosen] = better.counts
    kept, new = np.repeat(~chosen, hits.counts), np.repeat(chosen, counts)
    merged = Hits(np.empty(len(new), np.int32), np.empty(len(new), np.int64), counts)
    for target, old, fresh in zip(merged[:2], hits, better, strict=False):
        target[new], target[~new] = fresh, old[kept]
    return merged

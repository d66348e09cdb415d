"""Run the search kernels: size their tasks, and spread those over threads.

Work is counted in rough nanoseconds. It only chooses among ways that give the same hits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hashdb.data.codes import MAX_BITS
from hashdb.kernels.planes import (
    BLOCK_ROWS,
    BLOCK_TILES,
    TILE_BYTES,
    TILE_ROWS,
    code_planes,
    parts,
    score_digits,
)
from hashdb.kernels.threads import map_threads, share
from hashdb.search.query import PLAN, ROW_BITS, UNFINISHED, new_arena
from hashdb.search.scan import scan
from hashdb.search.zones import scratch_bytes, visit_zones

_TICKETS = list(PLAN.fields or ()).index("tickets")
_THREAD_WORK = 200_000  # repays waking a thread
_ZONE_WORK = 5_000  # of a typical query on zones
_SPARE_WORK = 5_000  # zones give up after the work of a flat scan and this much more
# Ctrl-C is served between tasks, so a task has limits on its queries, work and hits.
_TASK_QUERIES, _TASK_WORK, _TASK_HITS = 128, 100_000_000, 1 << 20
_CACHE_BYTES = 40 << 10  # of tiles that stay in the first-level cache
_FIRST_RADIUS_K = 4096
_ALL_PLANES = np.arange(code_planes(MAX_BITS)) * TILE_BYTES
_ALL_PLANES_ADDRESS = _ALL_PLANES.ctypes.data


class Hits(NamedTuple):
    """The hits of several queries, end to end, and how many each query has."""

    distances: np.ndarray
    rows: np.ndarray
    counts: np.ndarray

    def split(self) -> list[Hits]:
        """The hits of each query."""
        ends = np.cumsum(self.counts).tolist()
        return [
            Hits(self.distances[start:end], self.rows[start:end], self.counts[query : query + 1])
            for query, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        ]


def join(pieces: list[Hits]) -> Hits:
    """The hits of all the pieces' queries, in that order."""
    if len(pieces) == 1:
        return pieces[0]
    return Hits(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))


def flat_work(n_rows: int, n_bits: int, n_queries: int) -> int:
    """Each query's work in a flat scan. The queries share the cost of fetching the tiles."""
    n_planes = parts(n_rows, TILE_ROWS) * code_planes(n_bits)
    fetching = min(max(n_planes / 160_000, 0.7), 2.2)  # dearer as the tiles outgrow the cache
    return int(n_planes * (0.22 + fetching / n_queries))


class Searcher:
    """Searches `n_rows` codes that lie in memory owned by the caller.

    `zones` is a `block_table`, or None. `unzoned` has the ascending numbers of the blocks of tiles
    that it does not cover, and `blocks` the address of each of those at its number. `allowed` has
    a bit for each row that may be returned, padded to whole tiles, or is None for all.
    """

    def __init__(
        self,
        n_bits: int,
        n_rows: int,
        blocks: np.ndarray,
        unzoned: np.ndarray,
        zones: np.ndarray | None = None,
        allowed: np.ndarray | None = None,
    ) -> None:
        self.referenced: list[object] = [blocks, unzoned, zones, allowed]  # the plan has addresses
        self.zone_work = 0  # the total so far
        self._n_bits, self._n_rows = n_bits, n_rows
        self._flat_rows = len(unzoned) * BLOCK_ROWS
        if len(unzoned) and unzoned[-1] == n_rows // BLOCK_ROWS:  # the last block is not full
            self._flat_rows -= -n_rows % BLOCK_ROWS
        self._scratch_bytes = 0 if zones is None else scratch_bytes(n_bits, len(zones))
        fields = {
            "n_bits": n_bits,
            "n_digits": score_digits(n_bits),
            "n_rows": n_rows,
            "allowed": 0 if allowed is None else allowed.ctypes.data,
            "blocks": blocks.ctypes.data,
            "unzoned": unzoned.ctypes.data,
            "n_tiles": parts(self._flat_rows, TILE_ROWS),
            "pass_tiles": _pass_tiles(n_bits),
            "all_planes": _ALL_PLANES_ADDRESS,
            "tickets": 0,
            "zones": 0 if zones is None else zones.ctypes.data,
            "n_zone_blocks": 0 if zones is None else len(zones),
        }
        self._plan = np.array([fields[name] for name in PLAN.names or ()])

    def nearest(
        self, codes: np.ndarray, k: int, radius: int, threads: int, fallback_rows: int | None = None
    ) -> Hits:
        """Each code's k nearest rows within `radius`, by distance and then by row.

        If a flat scan of `fallback_rows`, by default of all rows, looks cheaper than a query's
        zones, it has no hits and the count UNFINISHED.
        """
        codes, n_queries = codes.copy(), len(codes)  # one layout, so one compiled kernel
        work, budget = flat_work(self._flat_rows, self._n_bits, n_queries), 0
        if self._scratch_bytes:
            work += _ZONE_WORK
            rows = self._n_rows if fallback_rows is None else fallback_rows
            # Only some queries of a batch will fall back, so they will share less.
            budget = flat_work(rows, self._n_bits, n_queries // 16 + 1) + _SPARE_WORK
        if n_queries == 1 and (budget or work < 2 * _THREAD_WORK):
            return self._run(self._plan, codes, k, radius, budget)
        threads = min(threads, work * n_queries // _THREAD_WORK)
        most_work = max(work, budget, 1)
        size = min(_TASK_QUERIES, _TASK_WORK // most_work + 1, _TASK_HITS // k + 1)
        if threads > 1 and not budget and n_queries <= min(size, 4 * threads):
            plan, tickets = self._plan.copy(), np.zeros(1, np.int64)
            plan[_TICKETS] = tickets.ctypes.data
            return _merge(share(lambda: self._run(plan, codes, k, radius, 0), threads), k)
        if threads > 1:  # each thread gets equally many tasks, of equal size
            size = parts(n_queries, threads * parts(n_queries, threads * size))
        if size >= n_queries:
            return self._run(self._plan, codes, k, radius, budget)

        def run_task(start: int) -> Hits:
            return self._run(self._plan, codes[start : start + size], k, radius, budget)

        return join(map_threads(run_task, range(0, n_queries, size), threads))

    def _run(self, plan: np.ndarray, codes: np.ndarray, k: int, radius: int, budget: int) -> Hits:
        arena, stride = new_arena(len(codes), self._n_bits, k)
        if budget:
            scratch = np.empty(self._scratch_bytes, np.uint8)
            self.zone_work += visit_zones(plan, codes, k, radius, arena, stride, scratch, budget)
        room = len(codes) * k
        distances, rows = np.empty(room, np.int32), np.empty(room, np.int64)
        counts = np.empty(len(codes), np.int64)
        written = scan(plan, codes, k, radius, arena, stride, budget > 0, distances, rows, counts)
        if written < room:
            return Hits(distances[:written].copy(), rows[:written].copy(), counts)
        return Hits(distances, rows, counts)


def _pass_tiles(n_bits: int) -> int:
    """How many tiles a batch passes over at a time: a power of two, so that it divides a block."""
    fitting = min(max(_CACHE_BYTES // (code_planes(n_bits) * TILE_BYTES), 1), BLOCK_TILES)
    return 1 << fitting.bit_length() - 1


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
    """The result of queries that find nothing."""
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

"""Exact Hamming search of one commit, on its zones where they pay and else by a flat scan."""

import numpy as np

from hashdb.kernels.planes import BLOCK_ROWS, TILE_ROWS, parts
from hashdb.operations.zones import gaps, zone_table
from hashdb.search.memory import flat_searcher
from hashdb.search.searcher import Hits, Searcher, finish, flat_work, no_hits, within
from hashdb.store.codes import code_blocks, read_codes
from hashdb.store.flags import bitmap_rows, live_bitmap
from hashdb.store.snapshot import View

_ZONE_SHARE = 256  # zones serve filters that keep at least one row in this many
_ROWS_PER_HIT = 400  # and a k of at most one row in this many
_FILTERS = 4  # how many are remembered for each commit
_COPY_BITS = 1 << 28  # the most that a filter's copy of the codes holds
# A copy's work, in the unit of `flat_work`: once, for each bit, and for each plane read.
_COPY_CALL_WORK, _COPY_BIT_WORK, _COPY_PLANE_WORK = 200_000, 1.5, 6


def nearest_codes(
    view: View, codes: np.ndarray, k: int, allowed: np.ndarray | None, n_allowed: int, threads: int
) -> Hits:
    """Each code's k nearest rows among the `n_allowed`, which must be at least k.

    `allowed` is a bitmap of live rows, or None for all of them. Searches with one and the same
    read-only bitmap get faster.
    """
    if not (k and len(codes)):
        return no_hits(len(codes))
    rows, few_hits = _rows(view, allowed, n_allowed), k * _ROWS_PER_HIT <= n_allowed
    return rows.nearest(view, codes, k, view.header.n_bits, few_hits, threads)


def codes_within(
    view: View,
    codes: np.ndarray,
    radius: int,
    allowed: np.ndarray | None,
    n_allowed: int,
    threads: int,
) -> Hits:
    """For each code, all allowed rows within `radius`."""
    if not (n_allowed and len(codes)):
        return no_hits(len(codes))
    rows, radius = _rows(view, allowed, n_allowed), min(radius, view.header.n_bits)
    return within(
        lambda some, k: rows.nearest(view, some, k, radius, True, threads), codes, n_allowed
    )


class _Rows:
    """The rows of one commit that a search may return, and the ways to search them.

    If they are few, a compact copy of their codes is quicker to scan than the index. It is made
    once the searches have lost as much work without it as making it takes.
    """

    def __init__(self, view: View, allowed: np.ndarray | None, n_allowed: int) -> None:
        header = view.header
        self._allowed, self._n_allowed, self._n_bits = allowed, n_allowed, header.n_bits
        self._has_zones = bool(header.zones) and n_allowed * _ZONE_SHARE >= header.n_rows
        self._may_copy = 2 * n_allowed <= header.n_rows and n_allowed * header.n_bits <= _COPY_BITS
        self._zoned: Searcher | None = None
        self._flat: Searcher | None = None
        self._copy: tuple[Searcher, np.ndarray] | None = None
        self._lost_work = 0

    def nearest(
        self, view: View, codes: np.ndarray, k: int, radius: int, few_hits: bool, threads: int
    ) -> Hits:
        """Each code's k nearest rows within `radius`. Zones are tried only for `few_hits`."""
        if not (few_hits and self._has_zones):
            return self._scan(view, codes, k, radius, threads)
        zoned = self._zoned = self._zoned or _zone_searcher(view, self._allowed)
        before = zoned.zone_work
        hits = zoned.nearest(codes, k, radius, threads)
        if self._may_copy:
            self._count_loss(view, zoned.zone_work - before, len(codes))
        if len(hits.rows) == k * len(codes):
            return hits
        return finish(hits, codes, lambda some: self._scan(view, some, k, radius, threads))

    def _scan(self, view: View, codes: np.ndarray, k: int, radius: int, threads: int) -> Hits:
        if self._may_copy:
            work = flat_work(view.header.n_rows, self._n_bits, len(codes))
            self._count_loss(view, work * len(codes), len(codes))
        if self._copy:
            searcher, rows = self._copy
            hits = searcher.nearest(codes, k, radius, threads)
            return Hits(hits.distances, rows[hits.rows].astype(np.int64), hits.counts)
        self._flat = self._flat or _flat_searcher(view, self._allowed)
        return self._flat.nearest(codes, k, radius, threads)

    def _count_loss(self, view: View, work: int, n_queries: int) -> None:
        """Note the work that some queries take without the copy, and make it if it is due."""
        with_copy = n_queries * flat_work(self._n_allowed, self._n_bits, n_queries)
        self._lost_work = max(self._lost_work + work - with_copy, 0)
        n_tiles = min(self._n_allowed, parts(view.header.n_rows, TILE_ROWS))
        each_bit = _COPY_BIT_WORK * self._n_allowed + _COPY_PLANE_WORK * n_tiles
        price = _COPY_CALL_WORK + self._n_bits * each_bit
        if self._allowed is not None and self._lost_work > price:
            rows = bitmap_rows(self._allowed)
            self._copy = flat_searcher(read_codes(view, rows), self._n_bits), rows.astype(np.uint32)
            self._may_copy = self._has_zones = False


def _rows(view: View, allowed: np.ndarray | None, n_allowed: int) -> _Rows:
    if allowed is None:
        return view.once(_live_rows)
    if allowed.flags.writeable:
        return _Rows(view, allowed, n_allowed)
    recent = view.once(_recent_filters)
    # An entry keeps its bitmap alive, so no other bitmap can have the same id.
    rows = recent.pop(id(allowed), None) or _Rows(view, allowed, n_allowed)
    recent[id(allowed)] = rows
    for oldest in list(recent)[:-_FILTERS]:
        recent.pop(oldest, None)
    return rows


def _recent_filters(_: View) -> dict[int, _Rows]:
    return {}


def _live_rows(view: View) -> _Rows:
    header = view.header
    return _Rows(view, view.once(live_bitmap) if header.n_deleted else None, header.n_live)


def _flat_searcher(view: View, allowed: np.ndarray | None) -> Searcher:
    header = view.header
    return Searcher(header.n_bits, header.n_rows, *view.once(_all_blocks), None, allowed)


def _zone_searcher(view: View, allowed: np.ndarray | None) -> Searcher:
    header = view.header
    return Searcher(header.n_bits, header.n_rows, *view.once(_zones_and_other_blocks), allowed)


def _all_blocks(view: View) -> tuple[np.ndarray, np.ndarray]:
    return code_blocks(view, slice(0, None)), np.arange(parts(view.header.n_rows, BLOCK_ROWS))


def _zones_and_other_blocks(view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    numbers: list[int] = []
    for gap in gaps(view.header, view.header.n_rows):
        numbers += range(gap.start // BLOCK_ROWS, parts(gap.stop, BLOCK_ROWS))
    unzoned = np.array(numbers, np.int64)
    return code_blocks(view, unzoned), unzoned, zone_table(view)

"""Exact Hamming search of one commit, on its zones where they pay and else by a flat scan."""

import numpy as np

from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.operations.zones import zone_table
from hashdb.search.searcher import Hits, Searcher, finish, no_hits, within
from hashdb.store.codes import code_blocks
from hashdb.store.flags import live_bitmap
from hashdb.store.snapshot import View

_ZONE_SHARE = 8  # zones serve filters that keep at least one row in this many
_ROWS_PER_HIT = 400  # and a k of at most one row in this many


def nearest_codes(
    view: View, codes: np.ndarray, k: int, allowed: np.ndarray | None, n_allowed: int, threads: int
) -> Hits:
    """Each code's k nearest rows among the `n_allowed`, which must be at least k.

    `allowed` is a bitmap of live rows, or None for all of them.
    """
    if not (k and len(codes)):
        return no_hits(len(codes))
    zoned = k * _ROWS_PER_HIT <= n_allowed and _zones_may_pay(view, n_allowed)
    return _nearest(view, zoned, allowed, codes, k, view.header.n_bits, threads)


def codes_within(
    view: View,
    codes: np.ndarray,
    radius: int,
    allowed: np.ndarray | None,
    n_allowed: int,
    threads: int,
) -> Hits:
    """For each code, all allowed rows within `radius`."""
    radius = min(radius, view.header.n_bits)

    def find(some: np.ndarray, k: int) -> Hits:
        return _nearest(view, _zones_may_pay(view, n_allowed), allowed, some, k, radius, threads)

    return within(find, codes, n_allowed) if n_allowed and len(codes) else no_hits(len(codes))


def _zones_may_pay(view: View, n_allowed: int) -> bool:
    return bool(view.header.zones) and n_allowed * _ZONE_SHARE >= view.header.n_rows


def _nearest(
    view: View,
    zoned: bool,
    allowed: np.ndarray | None,
    codes: np.ndarray,
    k: int,
    radius: int,
    threads: int,
) -> Hits:
    searcher = view.once(_zone_searcher if zoned else _flat_searcher).restricted(allowed)
    hits = searcher.nearest(codes, k, radius, threads)
    if not zoned or len(hits.rows) == k * len(codes):
        return hits
    return finish(
        hits, codes, lambda some: _nearest(view, False, allowed, some, k, radius, threads)
    )


def _flat_searcher(view: View) -> Searcher:
    header = view.header
    return Searcher(header.n_bits, header.n_rows, code_blocks(view, slice(0, None)), _live(view))


def _zone_searcher(view: View) -> Searcher:
    header, zoned_rows = view.header, sum(view.header.zones)
    blocks = code_blocks(view, slice(zoned_rows // BLOCK_ROWS, None))
    return Searcher(header.n_bits, header.n_rows, blocks, _live(view), zone_table(view), zoned_rows)


def _live(view: View) -> np.ndarray | None:
    return view.once(live_bitmap) if view.header.n_deleted else None

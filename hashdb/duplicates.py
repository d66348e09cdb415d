"""Groups or pairs of rows whose codes are within a radius, confirmed by their vectors if asked."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from hashdb.arguments import Progress, brief, whole_number
from hashdb.codes import as_words
from hashdb.models import read_model
from hashdb.search.links import link, link_close_vectors, roots
from hashdb.search.memory import flat_searcher, zone_searcher
from hashdb.search.organise import zone_blocks
from hashdb.search.searcher import Hits, Searcher, nearest, within
from hashdb.store.arrays import read_code_range, read_vectors, vector_addresses
from hashdb.store.database import Pin
from hashdb.store.flags import bitmap_rows, live_bitmap
from hashdb.store.ids import read_ids
from hashdb.store.rows import chunk_rows
from hashdb.store.snapshot import View
from hashdb.values import kind_of

MAX_PAIRS = 50_000_000
_HITS_AT_ONCE = 1 << 21
_DIRECTIONS = 7


def find_duplicates(
    pin: Pin,
    radius: Any,
    pairs: bool,
    confirm: Any,
    metric: str,
    threads: int,
    progress: Progress | None,
) -> list[np.ndarray] | np.ndarray:
    header = pin.read(lambda view: view.header)
    radius = min(whole_number("radius", radius, 0), header.n_bits)
    limit = pin.read(_vector_limit, confirm, metric)
    rows, codes = pin.read(_live_codes)
    distinct, code_of = _distinct(codes)
    links = _close_codes(distinct, header.n_bits, radius, threads, progress)
    if pairs and limit is None:
        found = _row_pairs(code_of, links)
    else:
        parent = np.arange(len(distinct))
        for first, second in links:
            link(parent, first, second)
        found = roots(parent)[code_of]
        if limit is not None:
            found = pin.read(_confirm, rows, codes, found, radius, limit, metric, pairs)
    if pairs:
        found.sort(axis=1)
        found = found[np.lexsort(found.T[::-1])]
        return pin.read(read_ids, rows[found].ravel()).reshape(-1, 2)
    members, ends = _groups(found)
    ids = pin.read(read_ids, rows[members])
    return [ids[start:end] for start, end in pairwise([0, *ends.tolist()])]


def _vector_limit(view: View, confirm: Any, metric: str) -> float | None:
    """The largest distance between confirmed vectors, which for cosine are normalised."""
    model = view.once(read_model)
    if confirm is None or confirm is False:
        if model is not None and model.supervised:
            raise ValueError(
                "this model was trained on labels, so equal codes mean the same class, not the "
                "same item; pass confirm= (the largest distance between duplicates' vectors) on "
                "an index with keep_vectors=True, or use a model trained without labels"
            )
        return None
    if not view.header.keep_vectors:
        raise ValueError("confirm= compares vectors, but the index was made without keep_vectors")
    if metric not in ("l2", "cosine"):
        raise ValueError(
            f"duplicates are confirmed by metric 'l2' or 'cosine', got {brief(metric)}"
        )
    if confirm is True:
        confirm = 0 if metric == "l2" else 1
    if kind_of(type(confirm)) not in ("int", "float"):
        raise TypeError(f"confirm must be a number, got {brief(confirm)}")
    if not (confirm >= 0 if metric == "l2" else -1 <= confirm <= 1):
        raise ValueError(f"confirm must be a distance, or for cosine from -1 to 1, got {confirm}")
    return float(confirm) if metric == "l2" else float(np.sqrt(2 - 2 * confirm)) + 1e-6


def _live_codes(view: View) -> tuple[np.ndarray, np.ndarray]:
    rows, codes = bitmap_rows(view.once(live_bitmap)), read_code_range(view, 0, view.header.n_rows)
    return rows, codes[rows] if view.header.n_deleted else codes


def _distinct(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes in order, and each row's position among them."""
    words = as_words(codes)
    keys = words if words.shape[1] == 1 else words.view(f"V{8 * words.shape[1]}")
    distinct, code_of = np.unique(keys[:, 0], return_inverse=True)
    as_bytes = distinct.view(np.uint8).reshape(len(distinct), 8 * words.shape[1])
    return as_bytes[:, : codes.shape[1]], code_of


def _close_codes(
    codes: np.ndarray, n_bits: int, radius: int, threads: int, progress: Progress | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each pair of distinct codes within `radius`, a bounded number at a time."""
    if radius == 0 or len(codes) < 2:
        return
    zoned = zone_searcher(list(zone_blocks(as_words(codes), 0, n_bits)), len(codes), n_bits)
    flat = cache(lambda: flat_searcher(codes, n_bits))

    def searchers() -> Iterator[Searcher]:
        yield zoned
        yield flat()

    def find(queries: np.ndarray, k: int) -> Hits:
        return nearest(searchers(), queries, k, radius, threads)

    start, size = 0, 2
    while start < len(codes):
        hits = within(find, codes[start : start + size], len(codes))
        first = np.repeat(np.arange(start, start + len(hits.counts)), hits.counts)
        once = first < hits.rows
        yield first[once], hits.rows[once]
        start += len(hits.counts)
        size = min(2 * size, 1 << 14, _HITS_AT_ONCE * len(hits.counts) // len(hits.rows) + 1)
        if progress:
            progress("comparing codes", start, len(codes))


def _row_pairs(code_of: np.ndarray, links: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Every pair of rows that share a code or have linked ones."""
    order, sizes = np.argsort(code_of, kind="stable"), np.bincount(code_of)
    starts, shared = np.cumsum(sizes) - sizes, np.flatnonzero(sizes > 1)

    def combinations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        counts = sizes[first] * sizes[second]
        pair = np.repeat(np.arange(len(first)), counts)
        left, right = np.divmod(
            np.arange(len(pair)) - (counts.cumsum() - counts)[pair], sizes[second][pair]
        )
        return order[np.stack([starts[first][pair] + left, starts[second][pair] + right], axis=1)]

    total = _check_pairs(int((sizes * (sizes - 1.0)).sum() / 2))
    equal = combinations(shared, shared)
    found = [equal[equal[:, 0] < equal[:, 1]]]
    for first, second in links:
        total = _check_pairs(total + int(sizes[first] @ sizes[second]))
        found.append(combinations(first, second))
    return np.concatenate(found)


def _check_pairs(count: int) -> int:
    if count > MAX_PAIRS:
        raise ValueError(f"there are more than {MAX_PAIRS:,} pairs; ask for groups instead")
    return count


def _groups(group_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of each group of two or more, end to end, oldest first; and where each ends."""
    members = np.flatnonzero(np.bincount(group_of)[group_of] > 1)
    oldest = np.full(len(group_of), len(group_of))
    np.minimum.at(oldest, group_of[members], members)
    keys = np.sort(oldest[group_of[members]] << 31 | members)
    ends = np.flatnonzero(np.diff(keys >> 31, append=-1)) + 1
    return keys & (2**31 - 1), ends


def _confirm(
    view: View,
    rows: np.ndarray,
    codes: np.ndarray,
    group_of: np.ndarray,
    radius: int,
    limit: float,
    metric: str,
    pairs: bool,
) -> np.ndarray:
    """Split groups by their vectors, which stay in the map: each row's new group, or the pairs.

    Vectors within `limit` are also that close along any direction, so a group is sorted along one
    and only nearby rows are compared.
    """
    members, ends = _groups(group_of)
    places, scales = _project(view, rows[members], metric)
    group = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    order = np.lexsort((places[:, 0], group))
    members, places, scales = members[order], places[order], scales[order]
    # Complex numbers sort by their real part first, which keeps each search inside its group.
    keys = group + 1j * places[:, 0]
    furthest = np.minimum(places[:, 0] + limit + places[:, -1], np.finfo(float).max)
    reach = keys.searchsorted(group + 1j * furthest, side="right")
    parent, room = np.arange(len(members)), np.empty((MAX_PAIRS if pairs else 0, 2), np.int64)
    words, addresses = (
        as_words(codes[members]).view(np.int64),
        vector_addresses(view, rows[members]),
    )
    count = link_close_vectors(
        places, reach, words, radius, addresses, scales, view.header.n_features, limit, parent, room
    )
    if pairs:
        return members[room[: _check_pairs(count)]]
    confirmed = np.arange(len(rows))
    confirmed[members] = members[roots(parent)]
    return confirmed


def _project(view: View, rows: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The vectors' places along a few directions, then their rounding slack; and their scales."""
    directions = np.random.default_rng(0).normal(size=(view.header.n_features, _DIRECTIONS))
    directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-30)
    places, scales = np.empty((len(rows), _DIRECTIONS + 1)), np.ones(len(rows))
    step = chunk_rows(view.header)
    for start in range(0, len(rows), step):
        here = slice(start, start + step)
        vectors = read_vectors(view, rows[here]).astype(np.float64)
        lengths = np.linalg.norm(vectors, axis=1)
        if metric == "cosine":
            scales[here] = 1 / np.where(lengths > 0, lengths, 1)
        places[here] = np.column_stack([vectors @ directions, 1e-9 * lengths]) * scales[here, None]
    return places, scales

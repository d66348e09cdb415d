"""Groups or pairs of rows whose codes are within a radius, confirmed by their vectors if asked."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief, whole_number
from hashdb.data.codes import as_keys, as_words
from hashdb.data.column import kind_of
from hashdb.operations.stored_model import read_model
from hashdb.search.links import link, link_close_vectors, roots
from hashdb.search.pairs import close_pairs
from hashdb.store.codes import read_code_range
from hashdb.store.database import Pin
from hashdb.store.flags import bitmap_rows, live_bitmap
from hashdb.store.ids import read_ids
from hashdb.store.rows import chunk_rows
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors, vector_addresses

MAX_PAIRS = 50_000_000
_AXES, _AXIS_SAMPLE = 16, 128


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
    links = close_pairs(distinct, header.n_bits, radius, threads, progress)
    if pairs and limit is None:
        found = _row_pairs(code_of, links)
    else:
        parent = np.arange(len(distinct))
        for linked in links:
            link(parent, linked)
        found = roots(parent)[code_of]
        if limit is not None:
            found = pin.read(_confirm, rows, codes, found, radius, limit, metric, pairs)
    if pairs:
        return pin.read(read_ids, rows[_sorted_pairs(found).ravel()]).reshape(-1, 2)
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
    distinct, code_of = np.unique(as_keys(codes), return_inverse=True)
    as_bytes = distinct.view(np.uint8).reshape(len(distinct), distinct.itemsize)
    return as_bytes[:, : codes.shape[1]], code_of


def _row_pairs(code_of: np.ndarray, links: Iterator[np.ndarray]) -> np.ndarray:
    """Every pair of rows that share a code or have linked ones, as `_pair_keys`."""
    order, sizes = np.argsort(code_of, kind="stable"), np.bincount(code_of)
    ends, places = np.cumsum(sizes), np.arange(len(order))

    def with_ranges(own: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _pair_keys(np.repeat(order[own], counts), order[_ranges(starts, counts)])

    later = np.repeat(ends, sizes) - places - 1
    total = _check_pairs(int(later.sum()))
    found = [with_ranges(places, places + 1, later)]
    for first, second in (pairs.T for pairs in links):
        total = _check_pairs(total + int(sizes[first] @ sizes[second]))
        own, other = _ranges(ends[first] - sizes[first], sizes[first]), second.repeat(sizes[first])
        found.append(with_ranges(own, ends[other] - sizes[other], sizes[other]))
    return np.concatenate(found)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from `starts[i]` on, end to end."""
    numbers = np.repeat(starts - (counts.cumsum() - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers


def _pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each pair of positions, which sorts by the lower and then the higher."""
    halves = np.empty((len(first), 2), "<u4")
    np.minimum(first, second, out=halves[:, 1], casting="unsafe")
    np.maximum(first, second, out=halves[:, 0], casting="unsafe")
    return halves.view("<u8")[:, 0]


def _sorted_pairs(keys: np.ndarray) -> np.ndarray:
    keys.sort()
    return keys.view("<u4").reshape(-1, 2)[:, ::-1]


def _check_pairs(count: int) -> int:
    if count > MAX_PAIRS:
        raise ValueError(f"there are more than {MAX_PAIRS:,} pairs; ask for groups instead")
    return count


def _groups(group_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of each group of two or more, end to end, oldest first; and where each ends."""
    members = np.flatnonzero(np.bincount(group_of)[group_of] > 1)
    oldest = np.full(len(group_of), len(group_of))
    np.minimum.at(oldest, group_of[members], members)
    leaders, members = _sorted_pairs(_pair_keys(oldest[group_of[members]], members)).T
    return members.astype(np.int64), np.flatnonzero(
        np.diff(leaders.astype(np.int64), append=-1)
    ) + 1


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
    order = np.lexsort((places[0], group))
    order = order[scales[order] > 0]  # a zero vector has no direction to share
    members, group, scales = members[order], group[order], scales[order]
    places = places.take(order, axis=1)
    # Complex numbers sort by their real part first, which keeps each search inside its group.
    keys = group + 1j * places[0]
    furthest = np.minimum(places[0] + limit + places[-1], np.finfo(float).max)
    reach = keys.searchsorted(group + 1j * furthest, side="right")
    parent = np.arange(len(members))
    room = np.empty((min(MAX_PAIRS, int((reach - parent).sum())) if pairs else 0, 2), np.uint32)
    words, addresses = (
        as_words(codes[members]).view(np.int64),
        vector_addresses(view, rows[members]),
    )
    count = link_close_vectors(
        places, reach, words, radius, addresses, scales, view.header.n_features, limit, parent, room
    )
    if pairs:
        return _pair_keys(*members[room[: _check_pairs(count)]].T)
    confirmed = np.arange(len(rows))
    confirmed[members] = members[roots(parent)]
    return confirmed


def _project(view: View, rows: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The vectors' places along a few axes at right angles, then their rounding slack; and scales.

    The axes are those on which a sample varies most, so that most pairs differ on them already.
    """

    def scaled(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = read_vectors(view, some).astype(np.float64)
        if metric != "cosine":
            return vectors, np.ones(len(some))
        lengths = np.linalg.norm(vectors, axis=1)
        scales = np.divide(1, lengths, out=np.zeros(len(some)), where=lengths > 0)
        return vectors * scales[:, None], scales

    if len(rows) == 0:
        return np.empty((2, 0)), np.empty(0)
    sample = scaled(rows[:: len(rows) // _AXIS_SAMPLE + 1])[0]
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:_AXES]
    places, scales = np.empty((len(axes) + 1, len(rows))), np.empty(len(rows))
    step = chunk_rows(view.header)
    for start in range(0, len(rows), step):
        here = slice(start, start + step)
        vectors, scales[here] = scaled(rows[here])
        places[:-1, here] = axes @ vectors.T
        places[-1, here] = 1e-9 * np.linalg.norm(vectors, axis=1)
    return places, scales

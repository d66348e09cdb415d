"""Which rows have kept vectors within a distance of each other: the second half of `duplicates`.

Both ways give, for positions among some rows, either each one's group or the keys of the pairs.
"""

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.codes import as_words
from hashdb.data.metrics import DEFAULT_RECALL
from hashdb.data.records import VECTOR_TYPES
from hashdb.operations.neighbours import nearest_vectors
from hashdb.search.groups import MAX_PAIRS, check_pairs, list_groups, pair_keys
from hashdb.search.links import link, link_close_vectors, roots
from hashdb.store.database import Pin
from hashdb.store.flags import to_bitmap
from hashdb.store.rows import chunk_rows
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors, vector_addresses

_AXES, _AXIS_SAMPLE = 16, 128
_FIRST_K, _MOST_K, _HITS_AT_ONCE = 10, 80, 1 << 16


def search_close(
    pin: Pin,
    rows: np.ndarray,
    limit: float,
    metric: str,
    pairs: bool,
    threads: int,
    progress: Progress | None,
) -> np.ndarray:
    """Search for each row's neighbours, and for more of them while all prove close."""
    allowed = to_bitmap(rows, pin.read(lambda view: view.header.n_rows))
    furthest = limit if metric == "l2" else limit**2 / 2
    parent, keys, n_keys = np.arange(len(rows)), [np.empty(0, np.uint64)], 0

    def close_hits(view: View, some: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of positions, and the positions that may have more close rows than k."""
        queries = read_vectors(view, rows[some])
        arguments = (k, metric, DEFAULT_RECALL, allowed, len(rows), threads)
        found, (distances, _) = nearest_vectors(view, queries, *arguments)
        found, close = rows.searchsorted(found), distances <= np.float32(min(furthest, 3e38))
        if metric == "cosine":  # a zero vector has no direction to share
            close &= queries.any(axis=1)[:, None]
        more = close[:, -1] & (k < len(rows))
        if not pairs:  # an older copy of the same vector links all that this one would
            more &= (distances[:, 0] > 0) | (found[:, 0] >= some)
        query, rank = np.nonzero(close & ~more[:, None] & (found != some[:, None]))
        return np.column_stack([some[query], found[query, rank]]), some[more]

    waiting, k, done = np.arange(len(rows)), _FIRST_K, 0
    while len(waiting):
        unfinished = []
        for some in np.array_split(
            waiting, min(len(waiting) * k // _HITS_AT_ONCE + 1, len(waiting))
        ):
            linked, more = pin.read(close_hits, some, k)
            if pairs:
                keys.append(pair_keys(*linked.T))
                n_keys += len(linked)
                check_pairs(n_keys // 2)  # most pairs are found from both ends
            else:
                link(parent, linked)
            unfinished.append(more)
            done += len(some) - len(more)
            if progress:
                progress("comparing", done, len(rows))
        waiting, k = np.concatenate(unfinished), 8 * k
        if not pairs and k > _MOST_K:  # in a crowd, sorting links rows without listing every pair
            groups = pin.read(sort_close, rows[waiting], limit, metric, False)
            link(parent, np.column_stack([waiting, waiting[groups]]))
            break
    return np.unique(np.concatenate(keys)) if pairs else roots(parent)


def sort_close(view: View, rows: np.ndarray, limit: float, metric: str, pairs: bool) -> np.ndarray:
    """Compare the rows exactly, as `split_groups` does within one group."""
    codes, group = np.zeros((len(rows), 1), np.uint8), np.zeros(len(rows), np.int64)
    return split_groups(view, rows, codes, group, 0, limit, metric, pairs)


def split_groups(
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
    members, ends = list_groups(group_of)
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
    form = VECTOR_TYPES.index(view.header.vector_type), view.header.n_features
    count = link_close_vectors(
        places, reach, words, radius, addresses, scales, form, limit, parent, room
    )
    if pairs:
        return pair_keys(*members[room[: check_pairs(count)]].T)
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

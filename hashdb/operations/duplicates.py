"""`duplicates`: groups or pairs of rows that are close by their codes, their vectors or both."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief, whole_number
from hashdb.data.codes import as_keys
from hashdb.data.column import kind_of
from hashdb.data.metrics import HAMMING, parse_metric
from hashdb.errors import argument
from hashdb.operations.close_vectors import search_close, sort_close, split_groups
from hashdb.operations.get import selected_rows
from hashdb.operations.neighbours import compare_rows
from hashdb.operations.stored_model import read_model, require_codes
from hashdb.search.groups import check_pairs, list_groups, pair_keys, sorted_pairs
from hashdb.search.links import link, roots
from hashdb.search.pairs import close_pairs
from hashdb.store.codes import read_code_range, read_codes
from hashdb.store.database import Pin
from hashdb.store.flags import bitmap_rows
from hashdb.store.ids import read_ids
from hashdb.store.rows import chunk_rows
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors

_ROUNDING = 1e-6  # between unit vectors that point the same way


def find_duplicates(
    pin: Pin,
    *,
    radius: Any,
    confirm: Any,
    metric: Any,
    where: Any,
    pairs: bool,
    distances: bool,
    threads: int,
    progress: Progress | None,
) -> list[np.ndarray] | np.ndarray | tuple[np.ndarray, np.ndarray]:
    """See `HashIndex.duplicates`."""
    header = pin.read(lambda view: view.header)
    if distances and not pairs:
        raise ValueError(f"{argument('distances', True)} needs {argument('pairs', True)}")
    metric = parse_metric(metric) or ("cosine" if header.metric == "cosine" else "l2")
    if confirm is None and radius is None and header.metric != HAMMING:
        confirm = True
    limit = pin.read(_vector_limit, confirm, metric)
    rows = bitmap_rows(pin.read(selected_rows, where))
    if radius is not None or limit is None:
        require_codes(header)
        radius = min(whole_number("radius", 0 if radius is None else radius, 0), header.n_bits)
        found = _by_codes(pin, rows, radius, limit, metric, pairs, threads, progress)
    elif header.cells and metric == header.metric and _cells_serve(limit, metric):
        found = search_close(pin, rows, limit, metric, pairs, threads, progress)
    else:
        found = pin.read(sort_close, rows, limit, metric, pairs)
    if not pairs:
        members, ends = list_groups(found)
        ids = pin.read(read_ids, rows[members])
        return [ids[start:end] for start, end in pairwise([0, *ends.tolist()])]
    paired = rows[sorted_pairs(found)]
    ids = pin.read(read_ids, paired.ravel()).reshape(-1, 2)
    if not distances:
        return ids
    pieces = np.split(paired, range(step := chunk_rows(header), len(paired), step))
    metric = HAMMING if limit is None else metric
    return ids, np.concatenate([pin.read(_distances, piece, metric) for piece in pieces])


def _by_codes(
    pin: Pin,
    rows: np.ndarray,
    radius: int,
    limit: float | None,
    metric: str,
    pairs: bool,
    threads: int,
    progress: Progress | None,
) -> np.ndarray:
    """Each row's group, or the keys of the pairs, as positions among `rows`."""
    header = pin.read(lambda view: view.header)
    codes = pin.read(read_code_range, 0, header.n_rows)
    codes = codes if len(rows) == len(codes) else codes[rows]
    distinct, code_of = _distinct(codes)
    links = close_pairs(distinct, header.n_bits, radius, threads, progress)
    if pairs and limit is None:
        return _row_pairs(code_of, links)
    parent = np.arange(len(distinct))
    for linked in links:
        link(parent, linked)
    group_of = roots(parent)[code_of]
    if limit is None:
        return group_of
    return pin.read(split_groups, rows, codes, group_of, radius, limit, metric, pairs)


def _cells_serve(limit: float, metric: str) -> bool:
    """Sorting finds equal vectors faster, and only it keeps zero vectors out of wide cosines."""
    return limit > 0 if metric == "l2" else _ROUNDING < limit < np.sqrt(2)


def _distances(view: View, pairs: np.ndarray, metric: str) -> np.ndarray:
    """Between the two rows of each pair."""
    first, second = pairs.T.copy()
    if metric == HAMMING:
        differing = read_codes(view, first) ^ read_codes(view, second)
        return np.bitwise_count(differing).sum(axis=1, dtype=np.int32)
    return compare_rows(view, read_vectors(view, first), second[:, None], metric)[0, :, 0]


def _vector_limit(view: View, confirm: Any, metric: str) -> float | None:
    """The largest distance between confirmed vectors, which for cosine are normalised."""
    model = view.once(read_model)
    if confirm is None or confirm is False:
        if model is not None and model.supervised:
            raise ValueError(
                "this model was trained on labels, so equal codes mean the same class, not the "
                f"same item; pass {argument('confirm')} (the largest distance between duplicates' "
                f"vectors) on an index with {argument('keep_vectors', True)}, or use a model "
                "trained without labels"
            )
        return None
    if not view.header.keep_vectors:
        raise ValueError(
            f"{argument('confirm')} compares vectors, but the index was made without "
            + argument("keep_vectors", True)
        )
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
    return float(confirm) if metric == "l2" else float(np.sqrt(2 - 2 * confirm)) + _ROUNDING


def _distinct(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes in order, and each row's position among them."""
    distinct, code_of = np.unique(as_keys(codes), return_inverse=True)
    as_bytes = distinct.view(np.uint8).reshape(len(distinct), distinct.itemsize)
    return as_bytes[:, : codes.shape[1]], code_of


def _row_pairs(code_of: np.ndarray, links: Iterator[np.ndarray]) -> np.ndarray:
    """Every pair of rows that share a code or have linked ones, as `pair_keys`."""
    order, sizes = np.argsort(code_of, kind="stable"), np.bincount(code_of)
    ends, places = np.cumsum(sizes), np.arange(len(order))

    def with_ranges(own: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return pair_keys(np.repeat(order[own], counts), order[_ranges(starts, counts)])

    later = np.repeat(ends, sizes) - places - 1
    total = check_pairs(int(later.sum()))
    found = [with_ranges(places, places + 1, later)]
    for first, second in (pairs.T for pairs in links):
        total = check_pairs(total + int(sizes[first] @ sizes[second]))
        own, other = _ranges(ends[first] - sizes[first], sizes[first]), second.repeat(sizes[first])
        found.append(with_ranges(own, ends[other] - sizes[other], sizes[other]))
    return np.concatenate(found)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from `starts[i]` on, end to end."""
    numbers = np.repeat(starts - (counts.cumsum() - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers

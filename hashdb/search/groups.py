"""Pairs and groups of items, in the order in which `duplicates` returns them."""

import numpy as np

MAX_PAIRS = 50_000_000


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each pair of positions, which sorts by the lower and then the higher."""
    halves = np.empty((len(first), 2), "<u4")
    np.minimum(first, second, out=halves[:, 1], casting="unsafe")
    np.maximum(first, second, out=halves[:, 0], casting="unsafe")
    return halves.view("<u8")[:, 0]


def sorted_pairs(keys: np.ndarray) -> np.ndarray:
    """The pairs that `pair_keys` stand for, in order. It sorts `keys` in place."""
    keys.sort()
    return keys.view("<u4").reshape(-1, 2)[:, ::-1]


def check_pairs(count: int) -> int:
    """`count`, unless that many pairs are too many."""
    if count > MAX_PAIRS:
        raise ValueError(f"there are more than {MAX_PAIRS:,} pairs; ask for groups instead")
    return count


def list_groups(group_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of each group of two or more, end to end, oldest first; and where each ends."""
    members = np.flatnonzero(np.bincount(group_of)[group_of] > 1)
    oldest = np.full(len(group_of), len(group_of))
    np.minimum.at(oldest, group_of[members], members)
    leaders, members = sorted_pairs(pair_keys(oldest[group_of[members]], members)).T
    return members.astype(np.int64), np.flatnonzero(
        np.diff(leaders.astype(np.int64), append=-1)
    ) + 1

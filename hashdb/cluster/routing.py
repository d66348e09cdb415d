"""Which shard each id belongs to."""

from typing import Any

import numpy as np

from hashdb.data.row_fields import parse_ids
from hashdb.store.ids import hash_ids


def shard_numbers(ids: np.ndarray, n_shards: int) -> np.ndarray:
    """This takes the hash's low bits; a shard's own lookup needs the top ones spread evenly."""
    return hash_ids(ids) % n_shards


def route(ids: np.ndarray, n_shards: int) -> list[np.ndarray]:
    """The positions of each shard's ids, ascending."""
    owners = shard_numbers(ids, n_shards)
    order = np.argsort(owners.astype(np.min_scalar_type(n_shards)), kind="stable")
    return np.split(order, np.bincount(owners, minlength=n_shards).cumsum()[:-1])


def split_ids(ids: Any, kind: str | None, n_shards: int) -> list[np.ndarray | None]:
    """Each shard's share of a user's ids. None stays None for every shard."""
    if ids is None:
        return [None] * n_shards
    ids = parse_ids(ids, kind)
    return [ids[own] for own in route(ids, n_shards)]

"""Rows by id, samples and counts, gathered from the shards."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from hashdb.cluster.rows import join, no_rows, route, take
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, at_length, header_of, merge_headers
from hashdb.data.results import Rows
from hashdb.data.row_fields import parse_ids
from hashdb.index import HashIndex

_SUMMED = ("rows", "deleted_rows", "unseen_label_rows", "zoned_rows", "file_bytes")
_MERGED = ("id_kind", "next_id", "label_kind", "multi_label", "columns")


def by_shard(ids: np.ndarray, n_shards: int) -> tuple[dict[int, list[np.ndarray]], np.ndarray]:
    """The ids of each shard that has any, and the order that puts their joined answers back."""
    positions = route(ids, n_shards)
    inputs = {number: [ids[own]] for number, own in enumerate(positions) if len(own)}
    return inputs, np.argsort(np.concatenate(positions))


def contains(shards: Shards, state: State, ids: Any) -> np.ndarray:
    inputs, order = by_shard(parse_ids(ids, state.header.id_kind), len(shards))
    return np.concatenate([np.empty(0, bool), *shards.on_each(HashIndex.contains, inputs)])[order]


def get(shards: Shards, state: State, ids: Any) -> Rows:
    inputs, order = by_shard(parse_ids(ids, state.header.id_kind), len(shards))
    pieces = shards.on_each(partial(at_length, state.header.n_bits, HashIndex.get), inputs)
    return take(join([no_rows(state.header), *pieces]), order)


def sample(shards: Shards, state: State, n: int) -> Rows:
    """Up to `n` rows; each shard gives its share."""
    total = max(state.header.n_live, 1)
    inputs = {number: [n * own.n_live // total] for number, own in enumerate(state.headers)}
    return join(shards.on_each(partial(at_length, state.header.n_bits, HashIndex.sample), inputs))


def stats(shards: Shards) -> dict[str, Any]:
    """In an unfinished prune, the code length is that of the shards that are done."""
    each, headers = zip(*shards.on_all(_stats_and_header), strict=True)
    header = merge_headers(headers)
    return {
        **min(each, key=lambda own: own["n_bits"]),
        **{name: sum(own[name] for own in each) for name in _SUMMED},
        **{name: getattr(header, name) for name in _MERGED},
        "bytes": dict(sum((Counter(own["bytes"]) for own in each), Counter())),
        "shards": [
            {
                "shard": shard.number,
                "worker": worker,
                "path": str(shard.folder),
                **{name: own[name] for name in ("rows", "n_bits", "file_bytes")},
            }
            for (shard, worker), own in zip(shards.places, each, strict=True)
        ],
    }


def _stats_and_header(index: HashIndex) -> tuple[dict[str, Any], Any]:
    return index.stats(), header_of(index)

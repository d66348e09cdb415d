"""Delete from the shards, with one commit in each."""

from functools import partial
from typing import Any

from hashdb.cluster.rows import route_ids
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State
from hashdb.data.filters import parse_filter
from hashdb.index import HashIndex
from hashdb.store.matching import field_kinds


def delete(shards: Shards, state: State, ids: Any, where: Any) -> int:
    if where:  # a shard that holds no value of a field yet would not refuse one of another kind
        parse_filter(where, field_kinds(state.header))
    inputs = route_ids(ids, state.header.id_kind, len(shards))
    return sum(shards.on_each(partial(HashIndex.delete, where=where), inputs))

"""Verify a sharded index: each shard by itself, and what must hold between them."""

from functools import partial

from xxhash import xxh3_128_digest

from hashdb.cluster.routing import shard_numbers
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import read_shard, read_state
from hashdb.data.arguments import brief
from hashdb.errors import CorruptIndexError
from hashdb.index import HashIndex
from hashdb.store.flags import live_bitmap
from hashdb.store.ids import read_ids
from hashdb.store.rows import row_chunks
from hashdb.store.snapshot import View

_BATCH_ROWS = 1 << 17


def check(shards: Shards) -> None:
    read_state(shards, None)
    numbers = {number: [number] for number in range(len(shards))}
    models = shards.on_each(partial(_check_shard, len(shards)), numbers)
    for (shard, _), model in zip(shards.places, models, strict=True):
        if model != models[0]:
            raise CorruptIndexError(f"{shard} has another model than shard 0")


def _check_shard(n_shards: int, index: HashIndex, number: int) -> bytes:
    """Returns a digest of the shard's model."""
    index.check()
    read_shard(index, _check_routing, number, n_shards)
    return xxh3_128_digest(b"" if index.model is None else index.model.to_bytes())


def _check_routing(view: View, number: int, n_shards: int) -> None:
    for rows in row_chunks(view.once(live_bitmap), _BATCH_ROWS):
        ids = read_ids(view, rows)
        if len(strays := ids[shard_numbers(ids, n_shards) != number]):
            raise CorruptIndexError(
                f"it holds id {brief(strays[0])}, which belongs in another shard"
            )

"""Verify a sharded index: each shard by itself, and what must hold between them."""

from functools import partial

from xxhash import xxh3_128_digest

from hashdb.cluster.routing import shard_numbers
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import read_state
from hashdb.data.arguments import brief
from hashdb.errors import CorruptIndexError
from hashdb.index import HashIndex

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
    for rows in index.batches(_BATCH_ROWS):
        if len(strays := rows.ids[shard_numbers(rows.ids, n_shards) != number]):
            raise CorruptIndexError(
                f"it holds id {brief(strays[0])}, which belongs in another shard"
            )
    return xxh3_128_digest(b"" if index.model is None else index.model.to_bytes())

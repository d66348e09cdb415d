"""What a sharded index must answer, in plain Python and NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest


def shard_of(id, n_shards=2):
    """The routing as docs/cluster.md gives it. Stored indexes depend on it never changing."""
    if isinstance(id, str):
        mixed = xxh3_64_intdigest(id.encode())
    else:
        mixed = int(id) * 0x9E3779B97F4A7C15 % 2**64
        mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return (mixed >> 33) % n_shards


def ids_in_shard(number, count=1):
    return [id for id in range(100) if shard_of(id) == number][:count]


def ranked(codes, ids, queries):
    """All distances and ids for each query: by distance, then shard, then age."""
    by_shard = np.argsort([shard_of(id) for id in ids], kind="stable")
    distances = np.bitwise_count(queries[:, None] ^ codes[by_shard]).sum(axis=2)
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(distances, order, 1), np.asarray(ids)[by_shard][order]


def write_parquet(folder, X, n_files, **columns):
    files = [folder / f"part-{number}.parquet" for number in range(n_files)]
    for file, rows in zip(files, np.array_split(np.arange(len(X)), n_files), strict=True):
        table = {name: np.asarray(values)[rows] for name, values in columns.items()}
        pq.write_table(pa.table({"vector": list(X[rows]), **table}), file)
    return files

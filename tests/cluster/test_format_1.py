"""A sharded index of format 1 opens whole, and takes the new kinds of rows.

The archive holds two shards as that release left them, after it had added `X` with a 32-bit LSH
model and the fields below, deleted the ids 7 and 8, and pruned to 16 bits. Never write it again.
"""

import tarfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from hashdb.cluster import ShardedIndex
from tests.cluster.reference import ranked

X = np.random.RandomState(0).normal(size=(60, 8)).astype(np.float32)


def test_shards_of_format_1_open_whole(client, tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path)
    index, ids = ShardedIndex.open(client, tmp_path), np.delete(np.arange(60), [7, 8])
    assert (index.metric, index.n_bits, len(index)) == ("hamming", 16, 58)
    rows, codes = index.get(ids), index.encode(X[ids])
    assert rows.metadata == [{"n": id, "name": f"row {id}"} for id in ids]
    assert_array_equal(rows.labels, ids % 3)
    assert_array_equal(index.search(X[ids], 58).ids, ranked(codes, ids, codes)[1])

    assert index.add(X[0], metadata={"n": ["a"]}, documents="new").tolist() == [60]  # one shard
    assert index.count({"$or": [{"n": "a"}, {"n": {"$lt": 3}}]}) == 4
    assert index.get([60, 0]).documents == ["new", None]
    index.check()

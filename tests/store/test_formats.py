"""An index in each released format still opens, whole. Never write a fixture again.

`write_fixture` made the one of format 1. For a new format, run it with a new path.
"""

import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from hashdb import ILH, Checkpoint, HashIndex
from tests.search.reference import assert_top_k

FIXTURES = Path(__file__).parents[1] / "fixtures"
N_SHOP, N_ZONED = 600, 4500


def shop_rows():
    """Plain arithmetic, because NumPy's random streams may change."""
    rows = np.arange(N_SHOP)
    vectors = (np.outer(rows, [3, 5, 7, 11]) % 13 + 20 * np.eye(4)[rows % 4]).astype(np.float32)
    labels = [[f"kind {row % 4}", "sale"][: row % 3] for row in range(N_SHOP)]
    metadata = [
        {"n": row - 300, "price": row / 4 - 9, "name": f"naïve {row % 7}", "odd": row % 2 == 1}
        if row % 5
        else {}
        for row in range(N_SHOP)
    ]
    return vectors, [f"sku-{row}" for row in rows], labels, metadata


def zoned_rows():
    """Clustered codes. Their first ids are automatic and the last are not."""
    rows = np.arange(N_ZONED)
    words = (rows % 5 * 0x3F3F0000 + rows * 7919 % 1021).astype(">u4")
    return words[:, None].view(np.uint8), np.where(rows < N_ZONED - 100, rows, -rows)


def write_fixture(folder):
    vectors, ids, labels, metadata = shop_rows()
    model = ILH(24, random_state=0).fit(vectors, np.arange(N_SHOP) % 4)
    with HashIndex.create(folder / "shop.hdb", model, keep_vectors=True) as index:
        place = Checkpoint("place", {"row": N_SHOP})
        index.add(vectors, ids=ids, labels=labels, metadata=metadata, checkpoint=place)
        index.prune(13)
        index.delete(ids[:10])
        index.vacuum()
        np.save(folder / "shop-codes.npy", index.encode(vectors))
    codes, ids = zoned_rows()
    with HashIndex.create(folder / "zoned.hdb", n_bits=32) as index:
        index.add(codes=codes[:-100])
        index.add(codes=codes[-100:], ids=ids[-100:])
        with patch("hashdb.operations.zones.MIN_ROWS", 1):
            index.optimize()
        index.vacuum()


@pytest.fixture(params=sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def test_a_pruned_model_and_every_kind_of_column(folder):
    vectors, ids, labels, metadata = shop_rows()
    codes = np.load(folder / "shop-codes.npy")
    with HashIndex.open(folder / "shop.hdb") as index:
        index.check()
        assert (len(index), index.n_bits, index.stats()["original_bits"]) == (N_SHOP - 10, 13, 24)
        assert index.checkpoint("place") == {"row": N_SHOP}
        rows = index.get(ids[10:])
        assert (rows.labels.tolist(), rows.metadata) == (labels[10:], metadata[10:])
        np.testing.assert_array_equal(rows.vectors, vectors[10:])
        np.testing.assert_array_equal(rows.codes, codes[10:])
        np.testing.assert_array_equal(index.encode(vectors), codes)
        assert index.model.trained_on(vectors).all()
        allowed = np.array([row.get("price", 0) > 50 for row in metadata])
        hits = index.search(vectors[:5], where={"price": {"$gt": 50}})
        assert_top_k(hits, codes, codes[:5], 10, allowed, np.array(ids))
        index.upsert(vectors[:20], ids=ids[:20], metadata=metadata[:20])
        assert len(index) == N_SHOP
        index.check()


def test_zones_and_integer_ids(folder):
    codes, ids = zoned_rows()
    with HashIndex.open(folder / "zoned.hdb") as index:
        index.check()
        assert index.stats()["zoned_rows"] == 4096
        np.testing.assert_array_equal(index.get(ids).codes, codes)
        assert_top_k(index.search(codes=codes[:7] ^ 1, k=10), codes, codes[:7] ^ 1, 10, ids=ids)

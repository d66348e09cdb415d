"""An index in each released format still opens, whole. Never write a fixture again.

`write_fixture` made them. For a new format, run it with a new path.
"""

import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from hashdb import ILH, Checkpoint, HashIndex
from hashdb.operations import cells, neighbours
from tests.operations.reference import assert_exact, recall_of
from tests.search.reference import assert_top_k

FIXTURES = Path(__file__).parents[1] / "fixtures"
N_SHOP, N_ZONED, N_NOTES = 600, 4500, 420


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


def note_rows():
    """Vectors that are long enough for sketches, documents, and metadata of every kind."""
    rows = np.arange(N_NOTES)
    vectors = np.outer(rows + 1, np.arange(1, 67) ** 2) % 431 + 500 * np.eye(66)[rows % 6]
    start = datetime(2024, 3, 1, 12, tzinfo=UTC)
    metadata = [
        {
            "tags": ["red", row][: row % 3],
            "at": start + timedelta(hours=row),
            "day": date(2024, 1, 1 + row % 28),
            "file": {"page": row % 9},
            "mixed": [row, "many", 0.5][row % 3],
        }
        for row in range(N_NOTES)
    ]
    return vectors.astype(np.float32), [f"note {row} ✓" for row in rows], metadata


def write_notes(path):
    """With a part whose rows are not in step, a draft, and a tail of small writes."""
    vectors, documents, metadata = note_rows()

    def add(rows, **options):
        index.add(vectors[rows], documents=documents[rows], metadata=metadata[rows], **options)

    with HashIndex.create(path, metric="cosine") as index:
        add(slice(380))
        index.delete(range(0, 380, 10))
        early = patch.object(neighbours, "EXACT_ROWS", 1)
        with early, patch.multiple(cells, TAIL_ROWS=(20, 20), SECONDS=1000):
            add(slice(380, 400))
        with patch.multiple(cells, TAIL_ROWS=(20, 20), SECONDS=1e-3, _ROW_SECONDS=0):
            for row in range(400, N_NOTES):
                add(slice(row, row + 1))
        assert [part[-1] for part in index._header().cells] == [1, 0]
        index._database.use(lambda file: file.copy(path.parent))
    (path.parent / "data.mdb").replace(path / "data.mdb")  # without its free pages


def write_fixture(folder):
    folder.mkdir()
    write_notes(folder / "notes.hdb")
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


@pytest.mark.parametrize(
    "source", sorted(FIXTURES.glob("*/notes.hdb")), ids=lambda path: path.parent.name
)
def test_cells_documents_and_nested_metadata(source, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 1)
    vectors, documents, metadata = note_rows()
    live = (np.arange(N_NOTES) % 10 > 0) | (np.arange(N_NOTES) >= 380)
    with HashIndex.open(shutil.copytree(source, tmp_path / "copy")) as index:
        index.check()
        assert (index.metric, index.stats()["cells"]["rows"]) == ("cosine", 362)
        rows = index.get(np.flatnonzero(live))
        assert rows.documents == [documents[row] for row in rows.ids]
        assert rows.metadata == [metadata[row] for row in rows.ids]
        np.testing.assert_array_equal(rows.vectors, vectors[live])
        where = {"tags": "red", "file.page": {"$lt": 2}, "at": {"$gte": "2024-03-02T12:00"}}
        assert index.count(where) == sum(row % 9 == 1 and row >= 24 for row in rows.ids)
        queries = vectors[:50] + 30
        assert_exact(index.search(queries, recall=1), vectors, queries, 10, "cosine", live)
        assert recall_of(index.search(queries).ids, vectors, queries, "cosine", live) >= 0.97
        monkeypatch.setattr(cells, "SECONDS", 1000)
        index.update([1], documents=["changed"])  # which finishes the draft
        assert index.stats()["cells"]["rows"] == live.sum()
        index.check()

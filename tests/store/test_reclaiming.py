"""Deleted rows go by themselves, and leave nothing behind in a vacuumed file or a backup."""

import numpy as np
import pytest

from hashdb import HashIndex
from hashdb.operations import cells, neighbours, upkeep
from hashdb.store.database import Database
from tests.trust.support import random_codes


def file_bytes(index):
    return index.stats()["file_bytes"]


@pytest.fixture
def written(monkeypatch):
    """The bytes of each commit from now on."""
    sizes, commit = [], Database.commit

    def counting(self, changes):
        sizes.append(sum(len(value or b"") for value in changes.values()))
        commit(self, changes)

    monkeypatch.setattr(Database, "commit", counting)
    return sizes


@pytest.mark.parametrize("batch", [20_000, 500])
def test_churn_levels_off(tmp_path, batch):
    rng, n = np.random.default_rng(0), 20_000
    codes, ids = random_codes(n), np.array([f"id {row}" for row in range(n)], object)
    texts = np.array([f"{row} " * 20 for row in range(n)], object)
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:
        index.add(codes=codes, ids=ids, documents=texts, metadata={"n": np.arange(n)})
        fresh = file_bytes(index)
        for _ in range(4 * n // batch):
            rows = rng.permutation(n)[:batch]
            index.upsert(
                codes=codes[rows], ids=ids[rows], documents=texts[rows], metadata={"n": rows}
            )
            assert index.stats()["deleted_rows"] < n
        assert file_bytes(index) < 3 * fresh
        assert index.get(ids).documents == texts.tolist()
        assert index.count({"n": {"$lt": 100}}) == 100
        index.check()


def test_one_large_row_that_is_replaced_again_and_again_is_reclaimed(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:
        index.add(codes=random_codes(5000))
        for version in range(40):
            index.upsert(codes=bytes(8), ids=7, documents=f"{version:05}" * 100_000)
        assert file_bytes(index) < 10 * 500_000
        assert index.get(7).documents == ["00039" * 100_000]


def test_the_cost_of_a_write_follows_its_row(tmp_path, written, monkeypatch):
    monkeypatch.setattr("hashdb.store.rows.TAIL_BLOCKS", 4)
    texts = [f"{row:05}" * 20_000 for row in range(100)]
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:
        index.add(codes=random_codes(100), documents=texts, metadata={"body": texts})
        written.clear()
        for row in range(12):
            index.add(codes=bytes(8), documents="short", metadata={"body": "short"})
            index.update(row, documents=texts[row][::-1])
        assert sum(written) < 12 * 4 * len(texts[0])
        assert index.get([0, 99, 100]).documents == [texts[0][::-1], texts[99], "short"]


@pytest.mark.parametrize("keep_vectors", [True, "int8"])
def test_cells_follow_a_sweep(tmp_path, monkeypatch, keep_vectors):
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 50)
    monkeypatch.setattr(cells, "TAIL_ROWS", (64, 64))
    monkeypatch.setattr(upkeep, "SWEEP_SECONDS", 0)
    monkeypatch.setattr(upkeep, "step_rows", lambda header: 150)
    rng = np.random.default_rng(0)
    X, alive, steps = rng.normal(size=(1500, 8)).astype(np.float32), np.ones(1500, bool), 0
    with HashIndex.create(tmp_path / "index", keep_vectors=keep_vectors) as index:
        kept = index.get(index.add(X)).vectors
        for round in range(30):
            gone = rng.choice(np.flatnonzero(alive), 1 if round else 600, replace=False)
            index.delete(gone)
            alive[gone] = False
            again = rng.choice(np.flatnonzero(alive), 5, replace=False)
            index.upsert(X[again], ids=again)
            steps += index._header().sweep is not None
            ids = np.flatnonzero(alive)
            assert np.array_equal(index.get(ids).vectors, kept[ids])
            assert (index.search(kept[ids[::9]], k=1).ids[:, 0] == ids[::9]).mean() > 0.95
            index.check()
        assert steps and index._header().cells and index.stats()["deleted_rows"] < 300


@pytest.mark.parametrize("n_rows", [10, 300])
@pytest.mark.parametrize("how", ["vacuum", "backup", "readonly", "immutable"])
def test_no_byte_of_a_deleted_row_remains(tmp_path, how, n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 6)).astype(np.float32)
    words = [f"SECRET{row}" if row in (3, 5) else f"plain{row}" for row in range(n_rows)]
    metadata = [{"a": word, "b": [word], "c": {word: 1}, "d": word * 50} for word in words]
    path = tmp_path / "index"
    with HashIndex.create(path, metric="l2") as index:
        index.add(X, ids=words, labels=words, documents=words, metadata=metadata)
        index.update(words[3], documents="SECRET again")
        index.delete([words[3], words[5]])
        if how == "vacuum":
            index.vacuum()
    assert how == "vacuum" or b"SECRET" in (path / "data.mdb").read_bytes()
    if how != "vacuum":
        with HashIndex.open(path, **({} if how == "backup" else {how: True})) as index:
            index.backup(path := tmp_path / "copy")
    stored = (path / "data.mdb").read_bytes()
    assert b"SECRET" not in stored and X[3].tobytes() not in stored and X[4].tobytes() in stored
    with HashIndex.open(path) as index:
        assert len(index) == n_rows - 2 and index.get("plain4").metadata == [metadata[4]]

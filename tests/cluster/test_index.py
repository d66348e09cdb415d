"""A sharded index answers as one index would."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hashdb import (
    ClosedIndexError,
    ConflictError,
    DuplicateIdError,
    HashIndex,
    IndexExistsError,
    IndexNotFoundError,
)
from hashdb.cluster import ShardedIndex
from tests.cluster.reference import ids_in_shard, ranked, shard_of


@pytest.fixture(scope="module")
def rows(digits):
    ids = np.array([f"row-{number}" for number in range(len(digits.X))], object)
    metadata = {"ink": digits.X.sum(axis=1), "odd": digits.y % 2 == 1}
    return {"ids": ids, "labels": digits.y, "metadata": metadata}


@pytest.fixture
def index(client, path, digits, rows):
    with ShardedIndex.create(client, path, digits.model) as index:
        index.add(digits.X, **rows)
        yield index


@pytest.fixture
def single(tmp_path, digits, rows):
    with HashIndex.create(tmp_path / "single", digits.model) as index:
        index.add(digits.X, **rows)
        yield index


def test_each_worker_has_an_ordinary_index_of_its_own_ids(machines, index, rows):
    for entry in index.stats()["shards"]:
        folder = machines.folder_of(entry["worker"])
        assert list((folder / index.path).iterdir()) == [folder / entry["path"]]
        with HashIndex.open(folder / entry["path"], readonly=True) as shard:
            expected = [id for id in rows["ids"] if shard_of(id) == entry["shard"]]
            assert next(shard.batches()).ids.tolist() == expected


@pytest.mark.parametrize("k", [1, 10, 5000])
def test_search_has_one_index_s_distances_and_the_documented_ties(index, single, digits, rows, k):
    distances, ids = ranked(digits.codes, rows["ids"], digits.codes[:20])
    hits = index.search(digits.X[:20], k)
    assert_array_equal(hits.distances, single.search(digits.X[:20], k).distances)
    assert_array_equal(hits.distances, distances[:, :k])
    assert_array_equal(hits.ids, ids[:, :k])
    assert_array_equal(index.search(codes=digits.codes[3].tobytes().hex(), k=k).ids, ids[3, :k])


def test_filters_allow_lists_and_included_fields(index, single, digits, rows):
    where = {"label": {"$in": [3, 4]}, "ink": {"$lt": 310}}
    chosen = np.isin(digits.y, [3, 4]) & (rows["metadata"]["ink"] < 310)
    assert index.count(where) == chosen.sum()
    chosen[900:] = False
    options = {
        "where": where,
        "ids": rows["ids"][:900],
        "include": np.array(["labels", "metadata", "codes"]),
    }
    distances, ids = ranked(digits.codes[chosen], rows["ids"][chosen], digits.codes[:5])
    hits = index.search(digits.X[:5], 7, **options)
    assert_array_equal(hits.ids, ids[:, :7])
    assert len(hits.to_frame()) == 35
    for query, near in enumerate(index.search_radius(digits.X[:5], 12, **options)):
        assert_array_equal(near.ids, ids[query][distances[query] <= 12])
        assert near.metadata == single.get(near.ids).metadata
        stored = single.get(hits.ids[query])
        assert hits.metadata[query] == stored.metadata
        assert_array_equal(hits.labels[query], stored.labels)
        assert_array_equal(hits.codes[query], stored.codes)
    assert index.search(digits.X[:2], ids=[], include="metadata").metadata == [[], []]
    assert index.search(digits.X[:0]).ids.size == 0
    assert index.search_radius(digits.X[:0], 3) == []
    assert "row-0" in index.search_radius(digits.X[0]).ids
    like = index.search(like=rows["ids"][:30], k=5)
    assert_array_equal(like.distances, single.search(like=rows["ids"][:30], k=5).distances)
    assert not (like.ids == rows["ids"][:30, None]).any()


def test_rescore_orders_the_merged_candidates(index, single, digits):
    ours, theirs = (one.search(digits.X[:4], 5, rescore=2000) for one in (index, single))
    assert_array_equal(ours.scores, theirs.scores)
    assert ours.codes is None


def test_evaluate_counts_ties_over_all_shards(index, single, digits):
    queries = digits.X[:150] + 1
    for k in (None, 7):
        ours, theirs = (one.evaluate(queries, digits.y[:150], k) for one in (index, single))
        assert astuple(ours) == pytest.approx(astuple(theirs))


def test_rows_that_are_read_remember_their_model(client, index, tmp_path, digits):
    other = digits.model.select(range(31, -1, -1))
    sharded = ShardedIndex.create(client, f"{index.path}-other", other)
    rows = index.get(["row-0", "row-1", "row-2", "row-3"])
    with HashIndex.create(tmp_path / "other", other) as local:
        for target in (local, sharded):
            for given in (rows, index.sample(9)):
                with pytest.raises(ValueError, match="another model"):
                    target.add_rows(given)
            assert target.add(digits.X[0]).tolist() == [0]  # not even the ids' kind was fixed
    assert index.delete(rows.ids) == 4
    index.add_rows(rows)
    assert index.get(rows.ids).to_frame().equals(rows.to_frame())


def test_batches_give_every_row_once_or_refuse_a_changed_index(index, digits, rows):
    found = list(index.batches(150, where={"odd": True}))
    expected = sorted(rows["ids"][digits.y % 2 == 1], key=shard_of)
    assert [id for batch in found for id in batch.ids] == expected
    assert max(map(len, found)) == 150 and found[0].model_digest == digits.model.digest
    with pytest.raises(ConflictError, match="changed"):
        for batch in index.batches(150):
            index.delete(batch.ids)


def test_get_contains_and_stats(index, single, rows):
    ids = rows["ids"][[700, 3, 3, 1500, 8, 9]]
    assert index.get(ids).to_frame().equals(single.get(ids).to_frame())
    assert index.get([]).codes.shape == (0, 4)
    assert index.contains(["row-5", "none", "row-6", "neither"]).tolist() == [1, 0, 1, 0]
    assert "row-5" in index and 5 not in index
    with pytest.raises(KeyError, match="'none'"):
        index.get(["row-1", "none"])
    ours, theirs = index.stats(health=True), single.stats(health=True)
    for name in theirs.keys() - {"bytes", "file_bytes"}:
        assert ours[name] == theirs[name]
    assert sum(shard["rows"] for shard in ours["shards"]) == len(index) == 1797


def test_upsert_delete_and_optimize(index, single, digits, rows):
    for one in (index, single):
        one.upsert(digits.X[10:14], ids=["row-0", "row-1", "new", "row-0"], labels=[7, 7, 7, 8])
    assert index.delete(["row-2", "row-3", "none"]) == single.delete(["row-2", "row-3"]) == 2
    assert index.delete(where={"odd": True}) == single.delete(where={"odd": True})
    index.optimize()
    index.check()
    left = next(single.batches())
    assert (len(index), index.stats()["deleted_rows"]) == (len(left), 0)
    assert index.get(left.ids).to_frame().equals(left.to_frame())


def test_a_refused_call_changes_no_shard(index, digits):
    X, fresh = digits.X[:8], [f"new-{number}" for number in range(8)]
    with_nan = X.copy()
    with_nan[7, 0] = np.nan
    refusals = [
        (DuplicateIdError, "row-4", lambda: index.add(X, ids=[*fresh[:7], "row-4"])),
        (DuplicateIdError, "repeats", lambda: index.add(X, ids=[*fresh[:7], "new-0"])),
        (ValueError, "text ids", lambda: index.add(X)),
        (ValueError, "row 7", lambda: index.add(with_nan, ids=fresh)),
        (ValueError, "features", lambda: index.add(X[:, :5], ids=fresh)),
        (TypeError, "'ink' holds float", lambda: index.delete(where={"ink": {"$ne": "a"}})),
        (
            KeyError,
            "'none'",
            lambda: index.update([*(f"row-{n}" for n in range(9)), "none"], labels=1),
        ),
        (TypeError, "label", lambda: index.update(["row-1", "row-2"], labels="a")),
        (TypeError, "label", lambda: index.add(X, ids=fresh, labels="a")),
        (ValueError, "needs ids", lambda: index.upsert(X, ids=None)),
        (ValueError, "which rows", index.delete),
        (ValueError, "which rows", lambda: index.delete(where={})),
        (ValueError, "size", lambda: index.delete(where={"size": {"$ne": 1}})),
        (ValueError, "keeps only their codes", lambda: index.search(X, metric="cosine")),
        (ValueError, "bytes each", lambda: index.search(codes=np.zeros(9, np.uint8))),
        (ValueError, "rerank", lambda: index.search(X, rerank=50)),
        (ValueError, "keep_vectors", lambda: index.search(X, include="vectors")),
        (ValueError, "pass query vectors", index.search),
    ]
    before = index.stats()
    for kind, message, call in refusals:
        with pytest.raises(kind, match=message):
            call()
    assert index.stats() == before


def test_columns_and_labels_that_only_one_shard_has_seen(client, path):
    (first, other), (second,) = ids_in_shard(0, 2), ids_in_shard(1)
    with ShardedIndex.create(client, path, n_bits=8) as index:
        assert index.search(codes="00").ids.size == 0
        index.add(codes="00", ids=[first], metadata={"size": 1, "big": 2**60 + 1})
        assert index.search(codes="00", where={"size": 1}).ids.tolist() == [first]
        index.add(codes="01", ids=[second], labels=[["a", "b"]], metadata=[{"size": 2.5}])
        with pytest.raises(TypeError, match="label"):
            index.add(codes="03", ids=[other], labels=[5])
        with pytest.raises(TypeError, match="label"):
            index.delete(where={"label": {"$ne": 5}})
        assert index.columns == {"size": "float", "big": "int"}
        assert index.get([first]).labels.tolist() == [[]]
        assert repr([row["size"] for row in index.get([second, first]).metadata]) == "[2.5, 1]"
        assert index.search(codes="00", include="labels").labels.tolist() == [[], ["a", "b"]]


def test_automatic_ids_count_up_and_are_never_shared_or_reused(client, path):
    codes = np.arange(10, dtype=np.uint8)[:, None]
    with ShardedIndex.create(client, path, n_bits=8) as index:
        assert index.add(codes=codes).tolist() == list(range(10))
        assert index.add(codes=codes[:0]).tolist() == []
        index.add(codes=codes[:1], ids=[99])
        index.delete([99])
        handles = [ShardedIndex.open(client, path) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            given = list(pool.map(lambda handle: handle.add(codes=codes), handles))
        assert sorted(np.concatenate(given)) == list(range(100, 140))
        assert_array_equal(index.get(np.concatenate(given)).codes, np.tile(codes, (4, 1)))


def test_a_large_batch(client, path):
    codes = np.random.default_rng(0).integers(0, 256, (40_000, 64), np.uint8)
    with ShardedIndex.create(client, path, n_bits=512) as index:
        assert_array_equal(index.get(index.add(codes=codes)[::97]).codes, codes[::97])


def test_prune_picks_one_set_of_bits_and_other_handles_follow(client, index, digits, rows):
    other = ShardedIndex.open(client, index.path)
    other.search(digits.X[0])
    planned = index.prune(16, dry_run=True)
    assert (index.n_bits, planned.applied, planned.truth) == (32, False, "labels")
    report = index.prune(16)
    assert report.applied and report.kept_bits == planned.kept_bits
    short = np.packbits(np.unpackbits(digits.codes, axis=1)[:, report.kept_bits], axis=1)
    expected = ranked(short, rows["ids"], short[:9])[1][:, :10]
    assert_array_equal(other.search(digits.X[:9]).ids, expected)
    assert_array_equal(other.search(codes=digits.codes[:9]).ids, expected)
    again = other.prune(8, queries=digits.X[1000:], labels=digits.y[1000:])
    assert again.held_out
    assert index.stats()["kept_bits"] == [report.kept_bits[bit] for bit in again.kept_bits]
    index.add(digits.X[:1], ids=["late"])
    assert_array_equal(index.get(["late"]).codes, index.get(["row-0"]).codes)
    assert not index.prune(keep=1).shortens


def test_create_never_overwrites_and_open_never_creates(client, index):
    with pytest.raises(IndexExistsError):
        ShardedIndex.create(client, index.path, n_bits=8)
    with pytest.raises(IndexNotFoundError, match="nowhere"):
        ShardedIndex.open(client, "nowhere")
    with pytest.raises(TypeError, match="Client"):
        ShardedIndex.open("nowhere", client)
    index.close()
    with pytest.raises(ClosedIndexError):
        len(index)
    assert len(ShardedIndex.open(client, index.path)) == 1797

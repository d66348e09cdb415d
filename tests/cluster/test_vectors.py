"""Shards that keep vectors find the neighbours that NumPy and one index find."""

from dataclasses import astuple
from uuid import uuid4

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from hashdb import LSH, DuplicateIdError, HashIndex
from hashdb.cluster import ShardedIndex
from hashdb.cluster.state import read_state
from tests.cluster.reference import ids_in_shard

rng = np.random.default_rng(0)
y = rng.integers(5, size=640)
points = (1.5 * rng.normal(size=(5, 12))[y] + rng.normal(size=(640, 12))).astype(np.float32)
X, Q = points[:600], points[600:]
ROWS = {
    "labels": y[:600],
    "metadata": {"n": np.arange(600)},
    "documents": [f"text {n}" for n in range(600)],
}
EVERYTHING = ["labels", "metadata", "documents", "codes", "vectors"]


@pytest.fixture(scope="module")
def both(all_machines, tmp_path_factory):
    """A sharded index and a single one with the same rows, which no test changes."""
    all_machines.start_missing()
    model = LSH(16, random_state=0).fit(X)
    sharded = ShardedIndex.create(all_machines.client, uuid4().hex, model, metric="cosine")
    with HashIndex.create(tmp_path_factory.mktemp("one") / "i", model, metric="cosine") as single:
        for index in (sharded, single):
            index.add(X, **ROWS)
        yield sharded, single


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    for one, other in zip(
        *(r if isinstance(r, list) else [r] for r in (ours, theirs)), strict=True
    ):
        for field, expected in zip(astuple(one), astuple(other), strict=True):
            if isinstance(expected, np.ndarray):
                assert_array_equal(field, expected, strict=True)
            else:
                assert field == expected


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_exact_search_equals_numpy(both, metric):
    costs = -Q @ X.T if metric == "ip" else cdist(Q, X, metric.replace("l2", "euclidean"))
    hits = both[0].search(Q, 20, metric=metric, recall=1)
    assert_array_equal(hits.ids, costs.argsort(axis=1)[:, :20])
    assert_allclose(hits.distances, np.sort(costs, axis=1)[:, :20], atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"Q": Q[0]},
        {"Q": Q, "k": 1000, "where": {"n": {"$lt": 70}}, "exclude": range(0, 600, 3)},
        {"Q": Q, "within": 0.1},
        {"Q": Q[0], "within": 0.1},
        {"Q": Q[:0]},
        {"Q": Q[:0], "within": 1},
        {"Q": Q[:2], "ids": []},
        {"like": 5},
        {"like": [5, 9, 5], "metric": "ip", "exclude": [1, 2]},
        {"like": [5, 9], "ids": [5, 6, 7]},
        {"like": [5, 9], "rerank": 600},
        {"Q": Q, "rerank": 600, "metric": "l2", "within": 2},
        {"Q": Q, "rescore": 600, "rerank": 600, "metric": "ip"},
    ],
)
def test_every_kind_of_search_gives_what_one_index_gives(both, options):
    assert_same(*(index.search(include=EVERYTHING, **options) for index in both))


def test_many_queries_go_in_chunks(both, monkeypatch):
    monkeypatch.setattr("hashdb.data.vectors._CHUNK_VALUES", 15 * 12)
    assert_same(*(index.search(da.from_array(Q), include="documents") for index in both))


@pytest.mark.parametrize("options", [{}, {"labels": y[600:]}])
def test_evaluate_gives_what_one_index_gives(both, options):
    ours, theirs = (index.evaluate(Q, **options) for index in both)
    assert astuple(ours) == pytest.approx(astuple(theirs))


def test_classify_gives_what_one_index_gives(both):
    ours, theirs = (index.classify(Q, where={"n": {"$gt": 309}}) for index in both)
    assert_array_equal(ours.labels, theirs.labels)
    assert_allclose(ours.confidence, theirs.confidence, atol=0.01)
    assert np.mean(ours.labels == y[600:]) > 0.9
    assert both[0].classify(Q[0]).labels == y[600]


def test_classify_is_less_sure_once_the_labels_are_shuffled(client, path):
    index = ShardedIndex.create(client, path)
    index.add(X, labels=y[:600])
    assert index.classify(Q).confidence.mean() > 0.8
    index.update(range(600), labels=np.random.default_rng(1).permutation(y[:600]))
    assert index.classify(Q).confidence.mean() < 0.35


def test_the_first_row_fixes_the_width_for_every_shard(client, path):
    (first,), (second,) = ids_in_shard(0), ids_in_shard(1)
    index, racer = ShardedIndex.create(client, path), ShardedIndex.open(client, path)
    assert (index.metric, index.keep_vectors, index.n_bits) == ("l2", True, 0)
    assert index.search(Q).ids.shape == (40, 0)
    empty = read_state(racer._shards, None)
    racer._state = lambda: empty  # it began its write before the other one
    index.add(X[0], ids=[second])
    for handle in (index, racer):
        with pytest.raises(ValueError, match="3 features"):
            handle.add(X[0, :3], ids=[first])
    assert_array_equal(index.search(Q[0], include="vectors").vectors, X[:1])
    assert index.stats(health=True)["n_features"] == 12
    with pytest.raises(ValueError, match="no model"):
        index.prune(8)


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_smaller_vectors_are_kept_as_one_index_keeps_them(client, path, tmp_path, kind):
    sharded = ShardedIndex.create(client, path, keep_vectors=kind)
    sharded.add(da.from_array(X, chunks=((250, 0, 350), 5)), **ROWS)
    with HashIndex.create(tmp_path / "one", keep_vectors=kind) as single:
        single.add(X, **ROWS)
        assert sharded.keep_vectors == kind
        assert_same(*(index.search(Q, include=EVERYTHING[:3]) for index in (sharded, single)))


def test_a_large_array_goes_in_steps_after_all_of_it_is_checked(client, path, monkeypatch):
    monkeypatch.setattr("hashdb.cluster.adding.SHARD_BYTES", 100 * 48)
    index, steps = ShardedIndex.create(client, path, keep_vectors="float16"), []
    index.add(X[0], ids=[599])
    with pytest.raises(DuplicateIdError, match="599"):
        index.add(X, ids=range(600))
    for rows in (X, X[:9]):
        with pytest.raises(ValueError, match="65504"):
            index.add(np.vstack([rows, 1e6 * X[:1]]))
    assert len(index) == 1
    stored = index.get(index.add(X, progress=lambda *step: steps.append(step[1]), **ROWS))
    assert (steps, stored.documents) == ([200, 400, 600], ROWS["documents"])
    assert_array_equal(stored.vectors, X.astype(np.float16))


def test_shards_with_cells_reach_the_recall(client, path):
    rng = np.random.default_rng(2)
    points = rng.normal(size=(50, 16))[rng.integers(50, size=20_200)] + rng.normal(
        size=(20_200, 16)
    )
    X, Q = points[:20_000], points[20_000:]
    index = ShardedIndex.create(client, path)
    index.add(X)
    index.optimize()
    assert index.stats()["cells"]["rows"] == 20_000
    truth = cdist(Q, X).argpartition(10, axis=1)[:, :10]
    for recall in (0.8, 0.98):
        found = (index.search(Q, recall=recall).ids[:, :, None] == truth[:, None]).any(axis=2)
        assert found.mean() >= recall - 0.01
    assert index.evaluate(Q).recall == pytest.approx(found.mean(), abs=0.002)

"""The arguments of `search`, and which order an index gets, on small indexes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb import LSH, HashIndex
from tests.operations.reference import METRICS, assert_exact, topics, true_distances

X, Q = topics(300, 20), topics(7, 20, seed=1)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "index"
    metadata = {"n": np.arange(len(X))}
    with HashIndex.build(path, X, metadata=metadata, model=LSH(32), metric="cosine") as built:
        yield built


@settings(max_examples=40)
@given(
    metric=st.sampled_from(METRICS),
    kept=st.sampled_from([True, "float16", "int8"]),
    shape=st.tuples(st.integers(1, 200), st.sampled_from([1, 2, 7, 33, 100, 1000])),
    k=st.sampled_from([1, 3, 10, 500]),
    scale=st.sampled_from([1e-3, 1, 1000]),
    seed=st.integers(0, 99),
)
def test_a_small_index_equals_numpy(tmp_path_factory, metric, kept, shape, k, scale, seed):
    rng = np.random.default_rng(seed)
    vectors = (scale * rng.standard_normal(shape))[rng.integers(shape[0], size=shape[0])]
    vectors[::7] = 0
    queries = np.vstack([vectors[:3], rng.standard_normal((3, shape[1]))]).astype(np.float32)
    path = tmp_path_factory.mktemp("small") / "index"
    with HashIndex.create(path, metric=metric, keep_vectors=kept) as index:
        stored = index.get(index.add(vectors)).vectors
        error = {True: 1e-7, "float16": 1e-3, "int8": 1 / 254}[kept]
        assert np.abs(stored - vectors).max() <= error * np.abs(vectors).max()
        assert_exact(index.search(queries, k), stored, queries, k, metric)
        assert index.keep_vectors == kept


@pytest.mark.parametrize(
    ("options", "metric", "kept"),
    [
        ({}, "l2", True),
        ({"keep_vectors": "int8"}, "l2", "int8"),
        ({"keep_vectors": False}, "hamming", False),
        ({"n_bits": 16}, "hamming", False),
        ({"random_state": 1}, "hamming", False),
        ({"model": LSH(16), "keep_vectors": True}, "hamming", True),
        ({"labels": np.arange(300) // 150}, "hamming", False),
        ({"labels": np.arange(300) // 150, "metric": "ip"}, "ip", True),
    ],
)
def test_what_build_makes(tmp_path, options, metric, kept):
    with HashIndex.build(tmp_path / "index", X, **options) as index:
        assert (index.metric, index.keep_vectors) == (metric, kept)
        assert index.search(codes=index.encode(X[0]), k=1).distances.tolist() == [0]
        if metric != "hamming":
            assert_exact(index.search(Q), index.get(range(300)).vectors, Q, 10, metric)


def test_an_empty_index_takes_vectors_and_later_a_model(tmp_path):
    with HashIndex.create(tmp_path / "index") as index:
        assert (index.metric, index.model, index.search(Q).ids.shape) == ("l2", None, (7, 0))
        index.add(X)
        for call in (
            lambda: index.encode(Q),
            lambda: index.search(Q, metric="hamming"),
            lambda: index.search_radius(Q, 1),
            lambda: index.duplicates(1),
            lambda: index.prune(8),
            lambda: index.add(X[0], codes="ff"),
        ):
            with pytest.raises(ValueError, match="no model"):
                call()
        with pytest.raises(ValueError, match="19 features, but 20"):
            index.add(X[:, 1:])
        index.check()
        index.reencode(LSH(24).fit(X))
        assert index.search(X[5], 1, metric="hamming").distances.tolist() == [0]
        assert_exact(index.search(Q), X, Q, 10, "l2")
        index.check()


@pytest.mark.parametrize("metric", METRICS)
def test_any_metric_works_and_scores_are_those_of_rerank(index, metric):
    hits = index.search(Q, metric=metric)
    assert_exact(hits, X, Q, 10, metric)
    reranked = index.search(Q, metric=metric, rerank=len(X))
    np.testing.assert_array_equal(hits.scores, reranked.scores)
    assert reranked.distances.dtype.kind == "i"


@pytest.mark.parametrize("metric", [*METRICS, "hamming"])
def test_like_exclude_and_within(index, metric):
    everything = index.search(X[[3, 9]], len(X), metric=metric)
    others = [ids[ids != own] for ids, own in zip(everything.ids, [3, 9], strict=True)]
    assert index.search(like=3, k=5, metric=metric).ids.tolist() == others[0][:5].tolist()
    np.testing.assert_array_equal(index.search(like=[3, 9], k=999, metric=metric).ids, others)
    left_out = [*everything.ids[0, :4], everything.ids[0, 0], 12345]
    hits = index.search(X[3], 999, exclude=left_out, metric=metric)
    np.testing.assert_array_equal(hits.ids, everything.ids[0, 4:])
    limit = everything.distances[0, 6]
    close = index.search(X[[3, 9]], 999, within=limit, metric=metric, include="metadata")
    for hits, (distances, ids) in zip(close, zip(*everything, strict=True), strict=True):
        assert hits.ids.tolist() == ids[distances <= limit].tolist()
        assert [row["n"] for row in hits.metadata] == hits.ids.tolist()


def test_like_a_row_that_the_filter_leaves_out(index):
    inside, outside = index.search(like=[1, 200], where={"n": {"$lt": 3}})
    assert (sorted(inside.ids), sorted(outside.ids)) == ([0, 2], [0, 1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Q": Q[:, 1:]}, "19 features, but 20"),
        ({"Q": Q * np.float32("nan")}, "row 0 holds NaN"),
        ({"Q": Q[0] * np.float32("inf")}, "must be finite"),
        ({"Q": Q, "metric": "L1"}, "metric must be one of"),
        ({"Q": Q, "recall": 0}, "above 0 and at most 1"),
        ({"Q": Q, "recall": 95}, "above 0 and at most 1"),
        ({"Q": Q, "recall": float("nan")}, "above 0 and at most 1"),
        ({"Q": Q, "recall": "high"}, "must be a number"),
        ({"Q": Q, "within": float("nan")}, "must be a distance"),
        ({"Q": Q, "like": 1}, "not both"),
        ({"like": 12345}, "not in the index"),
        ({}, "pass query vectors"),
        ({"codes": "00000000", "metric": "l2"}, "Hamming distance, not by l2"),
        ({"Q": Q, "rerank": 20, "metric": "hamming"}, "compares vectors"),
    ],
)
def test_bad_arguments(index, options, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        index.search(**options)


def test_a_vector_metric_needs_vectors(tmp_path):
    with pytest.raises(ValueError, match="must be kept"):
        HashIndex.build(tmp_path / "index", X, metric="l2", keep_vectors=False)
    with pytest.raises(ValueError, match="keep_vectors= must be"):
        HashIndex.create(tmp_path / "index", keep_vectors="int4")
    with HashIndex.build(tmp_path / "index", X, model=LSH(16)) as index:
        with pytest.raises(ValueError, match="keeps only their codes"):
            index.search(Q, metric="cosine")
        with pytest.raises(ValueError, match="keeps no vectors"):
            index.evaluate(Q)


def test_float16_refuses_what_it_cannot_hold(tmp_path):
    with HashIndex.create(tmp_path / "index", keep_vectors="float16") as index:
        with pytest.raises(ValueError, match="65504"):
            index.add([[1, 2], [3, 1e5]])
        assert len(index) == 0


def test_evaluate_without_labels_gives_recall(index):
    assert index.evaluate(Q).recall == 1
    truth = true_distances(X, Q, "cosine").argsort(axis=1)[:, :10]
    found = index.search(Q, metric="hamming").ids
    expected = np.mean([np.isin(ids, best) for ids, best in zip(found, truth, strict=True)])
    assert 0 < expected < 1
    assert index.evaluate(Q, metric="hamming").recall == pytest.approx(expected)


def test_evaluate_with_labels_follows_the_metric(tmp_path):
    labels, wanted = np.arange(len(X)) // 50, np.arange(len(Q)) % 6
    with HashIndex.create(tmp_path / "index") as index:
        index.add(X, labels=labels)
        right = labels[true_distances(X, Q, "l2").argsort(axis=1)[:, :20]] == wanted[:, None]
        result = index.evaluate(Q, wanted, 20)
        assert (result.precision, result.recall) == pytest.approx(
            (right.mean(), right.mean() * 0.4)
        )

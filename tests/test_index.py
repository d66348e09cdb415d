"""The main path on real vectors: build, reopen, add, search, rerank and reencode."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from hashdb import ILH, LSH, Checkpoint, ConflictError, HashIndex
from tests.search.reference import assert_top_k

X, Y = load_digits(return_X_y=True)
STORED, QUERIES = X[:1500], X[1500:]


@pytest.fixture(scope="module")
def model():
    return ILH(random_state=0).fit(STORED, Y[:1500])


@pytest.fixture
def index(tmp_path, model):
    with HashIndex.create(tmp_path / "index", model, keep_vectors=True) as index:
        index.add(STORED, labels=Y[:1500], metadata={"even": np.arange(1500) % 2 == 0})
        yield index


def test_build_is_more_relevant_than_float_search(tmp_path, model):
    HashIndex.build(tmp_path / "index", STORED, Y[:1500]).close()
    with HashIndex.open(tmp_path / "index") as index:
        hits = index.search(QUERIES, k=100)
        assert_top_k(hits, model.transform(STORED), model.transform(QUERIES), 100)
        exact = cdist(QUERIES, STORED).argsort(axis=1)[:, :100]
        assert (Y[hits.ids] == Y[1500:, None]).mean() > (Y[exact] == Y[1500:, None]).mean() + 0.1
        for vector in QUERIES[:20]:
            (new,) = index.add(vector)
            assert new in index.search_radius(vector, 0).ids


def test_a_new_process_searches_without_scikit_learn(index):
    program = """
import sys
from hashdb import HashIndex
with HashIndex.open(sys.argv[1], readonly=True) as index:
    print(index.search(index.get([7]).vectors[0], k=3).ids.tolist())
print(sorted({"sklearn", "dask", "pyarrow", "pandas"} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", program, index.path], text=True)
    assert output.splitlines() == [str(index.search(STORED[7], k=3).ids.tolist()), "[]"]


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_rerank_orders_the_candidates_by_the_metric(index, metric):
    queries, where = QUERIES[:30], {"even": True}
    exact = {
        "l2": cdist(queries, STORED),
        "cosine": 1 - cdist(queries, STORED, "cosine"),
        "ip": queries @ STORED.T,
    }[metric]
    candidates = index.search(queries, k=50, where=where).ids
    expected = np.sort(np.take_along_axis(exact, candidates, 1))
    hits = index.search(queries, k=5, where=where, rerank=50, metric=metric)
    best = expected[:, :5] if metric == "l2" else expected[:, :-6:-1]
    np.testing.assert_allclose(hits.scores, best, rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(exact, hits.ids, 1), best, rtol=1e-5)
    differing = index.encode(STORED)[hits.ids] ^ index.encode(queries)[:, None]
    np.testing.assert_array_equal(hits.distances, np.bitwise_count(differing).sum(axis=2))


def test_rescore_finds_more_true_neighbours(tmp_path):
    truth = cdist(QUERIES, STORED).argsort(axis=1)[:, :10]

    def recall(hits):
        return (hits.ids[:, :, None] == truth[:, None]).sum() / truth.size

    with HashIndex.build(tmp_path / "index", STORED, n_bits=32) as index:
        hits = index.search(QUERIES, rescore=100)
        assert (np.diff(hits.scores) >= 0).all()
        assert recall(hits) > recall(index.search(QUERIES)) + 0.03


@pytest.mark.parametrize("given", [False, True])
def test_reencode_switches_model_and_codes(index, given):
    longer = LSH(n_bits=100, random_state=0).fit(STORED)
    index.delete([3])
    batches = [(np.arange(700, 1500), STORED[700:]), (np.arange(700), STORED[:700])]
    index.reencode(longer, batches if given else None)
    codes, queries = longer.transform(STORED), longer.transform(QUERIES[:9])
    assert_top_k(index.search(QUERIES[:9]), codes, queries, 10, np.arange(1500) != 3)
    np.testing.assert_array_equal(index.get([4, 1499]).vectors, STORED[[4, 1499]])
    index.check()


def test_duplicates_are_confirmed_under_a_model_trained_on_labels(index):
    (copy,) = index.add(STORED[5])
    with pytest.raises(ValueError, match="confirm="):
        index.duplicates()
    assert [group.tolist() for group in index.duplicates(confirm=0)] == [[5, copy]]


def test_rows_pass_whole_to_another_index(tmp_path, index):
    with HashIndex.create(tmp_path / "copy", index.model, keep_vectors=True) as copy:
        for rows in index.batches(400, where={"label": {"$lt": 5}}):
            copy.add_rows(rows)
        ids = np.flatnonzero(Y[:1500] < 5)
        assert (len(copy), copy.next_id) == (len(ids), ids[-1] + 1)
        ours, theirs = copy.get(ids), index.get(ids)
        for name in ("codes", "labels", "vectors", "metadata", "trained"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_a_memory_map_is_read_in_pieces(tmp_path):
    shape = (200_000, 512)
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, shape)
    mapped[-1] = 1
    model = LSH(n_bits=16, random_state=0).fit(np.eye(512))
    with HashIndex.create(tmp_path / "index", model) as index:
        tracemalloc.start()
        index.add(mapped)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert index.search(np.ones(512), k=1).ids.tolist() == [shape[0] - 1]
    assert peak < mapped.nbytes / 4


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda index: index.add_rows([1]), "takes Rows"),
        (lambda index: index.apply_prune(None), "report of a dry run"),
        (lambda index: index.reencode(index.model, ([0, 1], X[:2])), "in a list"),
        (lambda index: index.add(X[0], checkpoint=("place", 2**70, None)), "64 bits"),
    ],
)
def test_misplaced_arguments_are_named(index, call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call(index)
    assert len(index) == len(STORED)


def test_what_one_model_made_is_refused_under_another(index):
    report, rows = index.prune(16, dry_run=True), index.get([5])
    index.reencode(LSH(n_bits=64, random_state=0).fit(STORED))
    with pytest.raises(ConflictError, match="another model"):
        index.apply_prune(report)
    with pytest.raises(ValueError, match="another model"):
        index.add_rows(rows, replace=True)
    assert index.n_bits == 64


def test_reencode_refuses_a_model_with_the_columns_in_another_order(tmp_path):
    frame = pd.DataFrame(STORED).add_prefix("pixel")
    index = HashIndex.build(tmp_path / "index", frame, model=LSH(), keep_vectors=True)
    with index, pytest.raises(ValueError, match="order the columns"):
        index.reencode(LSH().fit(frame.iloc[:, ::-1]))


def test_build_takes_unlabeled_from_the_model(tmp_path):
    labels = np.where(np.arange(300) % 2, Y[:300], -1)
    with HashIndex.build(tmp_path / "index", X[:300], labels, model=ILH(unlabeled=-1)) as index:
        assert -1 not in index.model.classes
        assert index.get([0, 1]).labels.tolist() == [None, Y[1]]


def test_words_that_fit_both_the_pruned_and_the_unpruned_width(tmp_path):
    words = np.random.default_rng(0).integers(2**64, size=(200, 2), dtype=np.uint64)
    with HashIndex.create(tmp_path / "index", n_bits=128) as index:
        index.add(codes=words)
        index.prune(64)
        with pytest.raises(ValueError, match="2-D"):
            index.search(codes=words[5])
        assert index.search(codes=words[5:6], k=1).ids.tolist() == [[5]]


def test_prune_does_not_score_with_a_k_that_takes_in_every_row(index):
    assert index.prune(16, k=5000, dry_run=True) == index.prune(16, dry_run=True)


def test_update_and_delete_commit_with_their_checkpoint(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=8) as index:
        index.add(codes=["00", "01"], metadata={"n": [0, 1]})
        index.update(0, metadata={"n": 5}, checkpoint=Checkpoint("step", 1))
        assert index.delete(where={"n": 9}, checkpoint=Checkpoint("step", 2, 1)) == 0
        assert index.checkpoint("step") == 2
        with pytest.raises(ConflictError):
            index.delete([1], checkpoint=Checkpoint("step", 2, 1))
        with pytest.raises(ConflictError):
            index.update(0, metadata={"n": 6}, checkpoint=Checkpoint("step", 1))
        assert index.get([0, 1]).metadata == [{"n": 5}, {"n": 1}]

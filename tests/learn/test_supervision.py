"""Affinities and subsets: who is paired with whom, and which rows train a bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from hashdb.data.vectors import Vectors
from hashdb.learn import supervision as module
from hashdb.learn.subsets import draw_subsets
from hashdb.learn.supervision import Neighbours, parse_supervision
from hashdb.learn.training import Training
from tests.learn.cases import blobs

X = np.random.default_rng(0).standard_normal((60, 3), np.float32)


def affinity(n_pairs, y=None, similar=None, dissimilar=None, **options):
    supervision = parse_supervision(len(X), y, similar, dissimilar, **options)
    return supervision.affinity(X, n_pairs, np.random.default_rng(0)).toarray()


def signed(similar):
    return np.where(similar, 1, -1) * (1 - np.eye(len(similar)))


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_CELLS", 7 * len(X))


def test_rows_are_similar_when_they_share_a_label():
    y = np.arange(60) % 3
    assert_array_equal(affinity(100, np.array(["a", "b", "c"])[y]), signed(y[:, None] == y))
    Y = np.eye(5, dtype=bool)[np.random.default_rng(0).integers(5, size=(60, 2))].any(axis=1)
    assert_array_equal(affinity(100, Y), signed(Y @ Y.T))


def test_sampled_affinity_is_symmetric_sparse_and_true():
    y = np.arange(60) % 3
    A = affinity(3, y)
    assert_array_equal(A, A.T)
    assert_array_equal(A[A != 0], signed(y[:, None] == y)[A != 0])
    for sign in (1, -1):
        assert (sign == A).sum(axis=1).min() >= 3
        assert (sign == A).sum() <= 2 * 3 * 60


def test_without_labels_the_nearest_rows_are_similar():
    near = cdist(X, X).argsort(axis=1).argsort(axis=1) <= 4
    A = affinity(100, n_neighbors=4)
    assert_array_equal(A, (signed(near) + signed(near).T) / 2)  # one-sided neighbours cancel


def test_pairs_are_symmetric_and_count_once():
    expected = np.zeros((60, 60))
    expected[[0, 1, 2, 59], [1, 0, 59, 2]] = [1, 1, -1, -1]
    assert_array_equal(affinity(1, None, [[0, 1], [1, 0], [4, 4]], [[59, 2]]), expected)


def test_chains_of_similar_pairs_are_classes_only_if_nothing_speaks_against_it():
    def classes(similar, dissimilar=None):
        return parse_supervision(60, None, similar, dissimilar).as_classes()

    chains = [[row, row + 2] for row in range(48)]
    assert classes(chains, [[0, 1]]).labels.to_array().tolist() == [0, 1] * 25 + [None] * 10
    assert classes(chains, [[0, 48]]) is None
    assert classes([*chains, [0, 1]]) is None
    assert classes(np.arange(60).reshape(30, 2)) is None
    assert classes(None, [[0, 1]]) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, [[0, 1]], [[1, 0]]), r"\[0, 1\] is both"),
        ((None, [[0, 60]], None), "row 60"),
        ((None, None, [[-1, 2]]), "row -1"),
        ((None, [0, 1], None), r"\(m, 2\) integer"),
        ((None, [[0.5, 1]], None), r"\(m, 2\) integer"),
        ((None, [[3, 3]], []), "no pair"),
        ((np.arange(60), [[0, 1]], None), "both labels and pairs"),
        ((np.arange(59), None, None), "59 labels for 60"),
    ],
)
def test_bad_supervision_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        parse_supervision(60, *arguments)


@pytest.mark.parametrize("y", [["a"] * 60, [None] * 60, ["a", None] * 30])
def test_labels_that_tell_no_rows_apart_count_as_none(y):
    assert isinstance(parse_supervision(60, y, None, None), Neighbours)


def test_minus_one_is_a_class_unless_declared_missing():
    y = np.arange(60) % 3 - 1
    assert len(parse_supervision(60, y, None, None).usable_rows()) == 60
    assert_array_equal(
        parse_supervision(60, y, None, None, -1).usable_rows(), np.flatnonzero(y + 1)
    )


def subsets(X, diversity, size, count, y=None, similar=None):
    supervision = parse_supervision(len(X), y, similar, None)
    training = Training(Vectors(X), supervision, np.random.default_rng(0))
    return np.array(list(draw_subsets(training, supervision.usable_rows(), diversity, size, count)))


def test_disjoint_subsets_are_dealt_again_when_they_run_out():
    drawn = subsets(X, "disjoint", 17, 7)
    assert drawn.shape == (7, 17)
    assert len(set(drawn[:3].flat)) == len(set(drawn[3:6].flat)) == 51
    assert len({frozenset(rows) for rows in drawn}) == 7


def test_bootstrap_repeats_rows_and_starts_repeats_the_subset():
    assert all(30 < len(set(rows)) < 50 for rows in subsets(X, "bootstrap", 60, 5))
    drawn = subsets(X, "starts", 20, 5)
    assert (drawn == drawn[0]).all() and len(set(drawn[0])) == 20


@pytest.mark.parametrize("diversity", ["local", "local-kmeans++"])
def test_a_local_subset_is_a_row_and_its_nearest(diversity):
    neighbourhoods = {frozenset(rows) for rows in cdist(X, X).argsort(axis=1)[:, :12]}
    drawn = {frozenset(rows) for rows in subsets(X, diversity, 12, 8)}
    assert len(drawn) > 5 and drawn <= neighbourhoods


def test_kmeans_seeds_reach_every_cluster():
    points, clusters = blobs(200, 8, 10, spread=50)
    assert sorted(clusters[subsets(points, "local-kmeans++", 20, 10)[:, 0]]) == list(range(10))


def test_a_local_subset_of_one_class_is_widened_only_if_asked():
    points, y = blobs(200, 8, 4, spread=50)
    assert all(len(set(y[rows])) > 1 for rows in subsets(points, "local-mixed", 20, 8, y))
    neighbourhoods = {frozenset(rows) for rows in cdist(points, points).argsort(axis=1)[:, :20]}
    assert {frozenset(rows) for rows in subsets(points, "local", 20, 8, y)} <= neighbourhoods


def test_a_subset_keeps_paired_rows_together():
    pairs = np.arange(60).reshape(30, 2)
    for rows in subsets(X, "disjoint", 10, 4, similar=pairs):
        assert set(rows) == set(rows ^ 1) and len(rows) == 10

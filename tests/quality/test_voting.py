from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hashdb.quality.voting import Calibration, Neighbours, calibrate, vote


def lists(rows):
    array = np.empty((len(rows), len(rows[0])), object)
    array[:] = [np.fromiter(row, object) for row in rows]
    return array


@given(st.integers(1, 6), st.integers(1, 12), st.sampled_from([0.05, 2.0]), st.integers(0, 999))
def test_the_heaviest_label_wins(n_queries, k, sharpness, seed):
    rng = np.random.default_rng(seed)
    distances, labels = np.sort(rng.random((n_queries, k))), rng.choice([*"abc"], (n_queries, k))
    result = vote(Neighbours(distances, labels.astype(object)), Calibration(sharpness))
    for query, (gaps, voters) in enumerate(zip(distances - distances[:, :1], labels, strict=True)):
        totals = Counter()
        for gap, label in zip(gaps, voters, strict=True):
            totals[label] += np.exp(-sharpness * gap / (gaps[-1] or 1))
        [(label, weight)] = totals.most_common(1)
        assert result.labels[query] == label
        assert result.confidence[query] == pytest.approx(
            (k * weight / totals.total() + 0.5) / (k + 1)
        )


def test_a_tie_goes_to_the_first_neighbour():
    neighbours = Neighbours(np.zeros((2, 4), int), np.array([[7, 3, 3, 7], [3, 7, 7, 3]]))
    assert vote(neighbours, Calibration()).labels.tolist() == [7, 3]


def test_several_labels_need_half_of_the_vote_each_but_the_best_always_stands():
    labels = lists([[["a", "b"], ["b", "a", "c"], ["b"]], [["c"], ["a"], ["b"]]])
    result = vote(Neighbours(np.zeros((2, 3)), labels), Calibration())
    assert result.labels.tolist() == [["b", "a"], ["c"]]


def test_unanimous_votes_are_trusted_as_far_as_their_distance_warrants():
    rng = np.random.default_rng(0)
    reach = rng.random(4000)
    truth = np.where(rng.random(4000) < 1 - 0.6 * reach, 1, 2)
    calibration = calibrate(Neighbours(reach[:, None].repeat(5, 1), np.ones((4000, 5), int)), truth)
    asked = Neighbours(np.array([[0.1], [0.5], [0.9], [3]]).repeat(5, 1), np.ones((4, 5), int))
    assert vote(asked, calibration).confidence == pytest.approx([0.94, 0.7, 0.46, 0], abs=0.06)


@pytest.mark.parametrize("nearest_is_right", [True, False])
def test_the_nearest_neighbour_weighs_more_only_where_that_helps(nearest_is_right):
    labels = np.tile([1, 2, 2, 2, 3], (50, 1))
    neighbours = Neighbours(np.tile([1.0, 8, 8, 9, 9], (50, 1)), labels)
    truth = labels[:, 0 if nearest_is_right else 1]
    assert np.array_equal(vote(neighbours, calibrate(neighbours, truth)).labels, truth)

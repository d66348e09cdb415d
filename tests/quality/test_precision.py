from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb.quality import precision as metrics
from hashdb.quality.histograms import Base
from hashdb.quality.precision import default_k
from tests.quality.reference import distances, hits, labelled_bits, labels_of, pack


def evaluate(bits, marks, query_bits, query_labels, k, threads=2):
    """`marks[row, label]` says which labels each row has."""
    padded = np.pad(marks, [(0, -len(marks) % 64), (0, 0)])

    def rows_with(label):
        return np.packbits(padded[:, label], bitorder="little").view(np.uint64)

    asked = pack(query_bits), labels_of(query_labels)
    return metrics.evaluate(Base.of(pack(bits)), rows_with, *asked, k, threads)


def one_hot(y):
    return y[:, None] == np.arange(10)


def average_precision(ranked):
    ranked = np.asarray(ranked)
    return (ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked].sum() / max(ranked.sum(), 1)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 8), st.integers(0, 99))
def test_figures_are_the_mean_over_every_order_of_the_ties(n_rows, n_bits, k, seed):
    bits, y = labelled_bits(n_rows + 1, n_bits, 2, seed)
    distance, relevant = distances(bits[:1], bits[1:])[0], y[1:] == y[0]
    ties = [permutations(relevant[distance == value]) for value in np.unique(distance)]
    rankings = np.array([np.concatenate(parts) for parts in product(*ties)])
    found = rankings[:, :k].sum(axis=1).mean()

    result = evaluate(bits[1:], one_hot(y[1:]), bits[:1], y[:1], k)
    assert result.k == min(k, n_rows)
    assert result.precision == pytest.approx(found / result.k)
    assert result.recall == pytest.approx(found / max(relevant.sum(), 1))
    assert result.map == pytest.approx(np.mean([average_precision(row) for row in rankings]))


def test_average_precision_of_a_long_ranking():
    y = np.repeat(np.arange(40) % 3, 200)
    bits = np.repeat(np.tri(40, 40, -1, dtype=np.uint8), 200, axis=0)
    result = evaluate(bits, one_hot(y), bits[:1], [1], 10)
    assert result.map == pytest.approx(average_precision(y == 1), abs=1e-12)


@pytest.mark.parametrize("n_bits", [1, 13, 21, 42, 64, 65, 130, 4096])
def test_every_length_with_the_nearest_and_farthest_codes(n_bits):
    bits, y = labelled_bits(601, n_bits, 7)
    bits[0], bits[1] = 0, 1
    distance, relevant = distances(bits[:20], bits), y[:20, None] == y
    for k in 1, 20, 600:
        found = hits(distance, relevant, k)
        result = evaluate(bits, one_hot(y), bits[:20], y[:20], k)
        assert result.precision == pytest.approx(found.mean() / k)
        assert result.recall == pytest.approx((found / relevant.sum(axis=1)).mean())


def test_same_figures_on_any_threads_and_with_room_for_one_mask(monkeypatch):
    bits, y = labelled_bits(300, 30, 7)
    arguments = bits, one_hot(y), bits[:150], y[:150], 20
    expected = evaluate(*arguments, threads=1)
    assert evaluate(*arguments, threads=5) == expected
    monkeypatch.setattr(metrics, "_MASK_BYTES", 1)
    assert evaluate(*arguments) == expected


def test_several_labels_and_many_blocks():
    bits, _ = labelled_bits(70_001, 9, 4)
    marks = np.random.default_rng(1).random((len(bits), 6)) < 0.2
    asked = np.flatnonzero(marks[:20].any(axis=1))
    found = hits(distances(bits[asked], bits), marks[asked] @ marks.T, 500)

    result = evaluate(bits, marks, bits[:20], marks[:20], 500)
    assert result.n_queries == len(asked) < 20
    assert result.precision == pytest.approx(found.mean() / 500)


@pytest.mark.parametrize(
    ("class_size", "population", "k"),
    [(1, None, 1), (1, 10**6, 1), (4, None, 2), (130, None, 50), (6000, None, 1000), (5, 600, 20)],
)
def test_default_k_fits_the_classes(class_size, population, k):
    assert default_k(labels_of(np.repeat(np.arange(10), class_size)), population) == k

import json
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb.metrics import code_health, default_k, evaluate
from tests.scoring.reference import distances, hits, labelled_bits, labels_of, pack, without_self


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

    result = evaluate([(pack(bits[1:]), labels_of(y[1:]))], pack(bits[:1]), labels_of(y[:1]), k)
    assert result.k == min(k, n_rows)
    assert result.precision == pytest.approx(found / result.k)
    assert result.recall == pytest.approx(found / max(relevant.sum(), 1))
    assert result.map == pytest.approx(np.mean([average_precision(row) for row in rankings]))


def test_average_precision_of_a_long_ranking():
    y = np.repeat(np.arange(40) % 3, 200)
    bits = np.repeat(np.tri(40, 40, -1, dtype=np.uint8), 200, axis=0)
    result = evaluate([(pack(bits), labels_of(y))], pack(bits[:1]), labels_of([1]), 10)
    assert result.map == pytest.approx(average_precision(y == 1), abs=1e-12)


@pytest.mark.parametrize("n_bits", [1, 13, 64, 65, 130, 4096])
@pytest.mark.parametrize("stored", [False, True])
def test_chunks_with_their_own_classes_and_missing_labels(n_bits, stored):
    bits, y = labelled_bits(301, n_bits, 7)
    names = [None if row >= 290 else f"class {label}" for row, label in enumerate(y)]
    edges = [(0, 2), (2, 2), (2, 290), (290, 301)]
    base = ((pack(bits[start:stop]), labels_of(names[start:stop])) for start, stop in edges)
    others = without_self if stored else np.asarray
    relevant = others((y[:70, None] == y) & (np.arange(301) < 290))
    found = hits(others(distances(bits[:70], bits)), relevant, 20)

    result = evaluate(base, pack(bits[:70]), labels_of(names[:70]), 20, stored=stored, threads=3)
    assert result.precision == pytest.approx(found.mean() / 20)
    assert result.recall == pytest.approx((found / relevant.sum(axis=1)).mean())


def test_several_labels_and_a_chunk_longer_than_a_slice():
    bits, _ = labelled_bits(70_001, 9, 4)
    marks = np.random.default_rng(1).random((len(bits), 6)) < 0.2
    asked = np.flatnonzero(marks[:20].any(axis=1))
    found = hits(distances(bits[asked], bits), marks[asked] @ marks.T, 500)

    result = evaluate([(pack(bits), labels_of(marks))], pack(bits[:20]), labels_of(marks[:20]), 500)
    assert result.n_queries == len(asked) < 20
    assert result.precision == pytest.approx(found.mean() / 500)


@pytest.mark.parametrize(
    ("stored", "asked", "k", "message"),
    [
        ([1, 2], [None], 1, "no query has a label"),
        ([None, None], [1], 1, "no stored row has a label"),
        ([], [1], 1, "no stored row has a label"),
        ([1, 2], ["1"], 1, "labels are text, like '1', but the stored ones are int"),
        ([1, 2], [1], 0, "k must be at least 1"),
    ],
)
def test_refusals(stored, asked, k, message):
    base = [(np.zeros((len(stored), 1), np.uint8), labels_of(stored))]
    with pytest.raises(ValueError, match=message):
        evaluate(base, np.zeros((1, 1), np.uint8), labels_of(asked), k)


@pytest.mark.parametrize(
    ("class_size", "population", "k"),
    [(1, None, 1), (1, 10**6, 1), (4, None, 2), (130, None, 50), (6000, None, 1000), (5, 600, 20)],
)
def test_default_k_fits_the_classes(class_size, population, k):
    assert default_k(labels_of(np.repeat(np.arange(10), class_size)), population) == k


def test_code_health():
    bits, _ = labelled_bits(500, 70, 3, noise=0.02)
    bits[:, 5] = 1
    correlations = np.abs(np.corrcoef(bits[:, bits.std(axis=0) > 0].T))
    pairs = correlations[np.triu_indices_from(correlations, 1)]
    crowds = np.unique(bits, axis=0, return_counts=True)[1]

    health = json.loads(json.dumps(code_health(pack(bits), 70)))
    assert health["balance"] == pytest.approx(bits.mean(axis=0))
    assert health["constant_bits"] == np.flatnonzero(bits.std(axis=0) == 0).tolist()
    assert health["mean_correlation"] == pytest.approx(pairs.mean())
    assert health["max_correlation"] == pytest.approx(pairs.max())
    assert (health["distinct_codes"], health["largest_collision"]) == (len(crowds), crowds.max())
    assert health["collision_share"] == pytest.approx(1 - (crowds == 1).sum() / 500)


@pytest.mark.parametrize("n_rows", [0, 1])
def test_code_health_of_next_to_nothing(n_rows):
    health = code_health(np.zeros((n_rows, 2), np.uint8), 9)
    assert json.loads(json.dumps(health, allow_nan=False))["distinct_codes"] == n_rows

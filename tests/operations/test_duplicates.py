"""Duplicates against all pairs in NumPy and SciPy's connected components."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from hashdb import HashIndex
from tests.search.reference import clustered_codes, hamming, index_of, random_codes


def assert_links(index, linked, *arguments, **options):
    pairs = index.duplicates(*arguments, pairs=True, **options)
    np.testing.assert_array_equal(pairs, np.argwhere(np.triu(linked, 1)))
    group_of = connected_components(linked)[1]
    groups = [np.flatnonzero(group_of == group).tolist() for group in np.unique(group_of)]
    found = [group.tolist() for group in index.duplicates(*arguments, **options)]
    assert found == sorted(group for group in groups if len(group) > 1)


@pytest.mark.parametrize("make", [random_codes, clustered_codes])
@pytest.mark.parametrize("n_bits", [3, 17, 64, 130])
def test_groups_and_pairs(tmp_path, make, n_bits):
    rng = np.random.default_rng(n_bits)
    codes = make(rng, 900, n_bits)
    codes = np.vstack([codes, codes[:300] ^ random_codes(rng, 300, n_bits, 1.5 / n_bits)])
    live = rng.random(len(codes)) < 0.9
    distances = np.array([hamming(codes, code) for code in codes])
    with index_of(tmp_path / "index", codes, n_bits) as index:
        index.delete(np.flatnonzero(~live))
        for radius in (0, 1, 2, 3, 9, 40):
            assert_links(index, (distances <= radius) & np.outer(live, live), radius)


@pytest.mark.parametrize(("metric", "confirm"), [("l2", 0), ("l2", 0.21), ("cosine", 0.995)])
def test_confirmed_by_vectors(tmp_path, metric, confirm):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(150, 6)).astype(np.float32)[rng.integers(150, size=700)]
    vectors[::2] += rng.normal(scale=0.06, size=(350, 6))
    codes = random_codes(rng, 700, 4)
    if metric == "l2":
        close = cdist(vectors, vectors) <= confirm
    else:
        close = 1 - cdist(vectors, vectors, "cosine") >= confirm
    linked = close & (np.array([hamming(codes, code) for code in codes]) <= 1)
    with HashIndex.create(tmp_path / "index", n_bits=4, keep_vectors=True) as index:
        index.add(vectors, codes=codes)
        assert_links(index, linked, 1, confirm=confirm, metric=metric)


def test_a_million_rows_with_one_code(tmp_path):
    with index_of(tmp_path / "index", np.zeros((10**6, 8), np.uint8)) as index:
        tracemalloc.start()
        groups = index.duplicates(2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_array_equal(groups, [np.arange(10**6)])
        assert peak < 200e6
        with pytest.raises(ValueError, match="ask for groups"):
            index.duplicates(pairs=True)


def test_an_empty_index_has_none(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=8) as index:
        assert index.duplicates(2) == []
        assert index.duplicates(2, pairs=True).shape == (0, 2)


def test_a_zero_vector_is_like_no_other(tmp_path):
    vectors = [[0, 0], [1, 0], [-1, 0], [2, 0]]
    with HashIndex.create(tmp_path / "index", n_bits=8, keep_vectors=True) as index:
        index.add(vectors, codes=np.zeros((4, 1), np.uint8))
        assert index.duplicates(confirm=0.5, metric="cosine")[0].tolist() == [1, 3]

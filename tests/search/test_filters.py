"""A narrow filter that is used again gets a copy of its rows' codes, which changes no result."""

import numpy as np
import pytest

from hashdb.operations import hamming
from tests.search.reference import (
    assert_top_k,
    assert_within,
    clustered_codes,
    index_of,
    random_codes,
)


@pytest.fixture
def copies(monkeypatch):
    """The number of rows in each copy that is made."""
    sizes, make = [], hamming.flat_searcher
    monkeypatch.setattr(
        hamming, "flat_searcher", lambda codes, bits: sizes.append(len(codes)) or make(codes, bits)
    )
    return sizes


@pytest.mark.parametrize("make_codes", [random_codes, clustered_codes])
def test_a_filter_is_copied_once_it_has_been_used_enough(tmp_path, copies, make_codes):
    rng = np.random.default_rng(0)
    codes, lot = make_codes(rng, 100_000, 40), rng.integers(50, size=100_000)
    queries, where, allowed = random_codes(rng, 3, 40), {"lot": 7}, lot == 7
    with index_of(tmp_path / "index", codes, metadata={"lot": lot}) as index:
        assert_top_k(index.search(codes=queries, where=where), codes, queries, 10, allowed)
        assert copies == []
        for _ in range(200):
            index.search(codes=queries[0], where=where)
        assert copies == [allowed.sum()]
        for k in (1, 10, 5000):
            assert_top_k(index.search(codes=queries, k=k, where=where), codes, queries, k, allowed)
        found = index.search_radius(codes=queries, radius=14, where=where)
        assert_within(found, codes, queries, 14, allowed)

        nearest = index.search(codes=queries, where=where).ids[:, 0]
        index.delete(nearest)
        allowed[nearest] = False
        assert_top_k(index.search(codes=queries, where=where), codes, queries, 10, allowed)


def test_a_large_batch_copies_at_once_unless_the_filter_is_wide(tmp_path, copies):
    codes = random_codes(np.random.default_rng(0), 50_000, 64)
    with index_of(tmp_path / "index", codes) as index:
        for ids in (np.arange(100, 50_000), np.arange(0, 50_000, 100)):
            hits = index.search(codes=codes[ids[:500]], ids=ids, k=1)
            np.testing.assert_array_equal(hits.ids[:, 0], ids[:500])
    assert copies == [500]

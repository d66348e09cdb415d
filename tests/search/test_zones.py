"""Zones skip rows, and must change no result."""

import numpy as np
import pytest

from hashdb import HashIndex
from tests.search.reference import (
    assert_top_k,
    assert_within,
    clustered_codes,
    index_of,
    random_codes,
)


def zoned_rows(index):
    return index.stats()["zoned_rows"]


def mixed_queries(rng, codes, n_bits):
    """Stored codes, others like them, and some far from every cluster."""
    stored = codes[rng.integers(len(codes), size=3)]
    return np.vstack([stored, clustered_codes(rng, 4, n_bits), random_codes(rng, 2, n_bits)])


@pytest.mark.parametrize("n_bits", [13, 16, 21, 22, 63, 64, 65, 130, 256, 257, 700])
def test_every_zone_that_matters_is_visited(tmp_path, n_bits, monkeypatch):
    monkeypatch.setattr("hashdb.operations.zones.MIN_ROWS", 1)
    monkeypatch.setattr("hashdb.search.searcher._SPARE_WORK", 10**9)  # never fall back to flat
    monkeypatch.setattr("hashdb.operations.hamming._ROWS_PER_HIT", 1)
    rng = np.random.default_rng(n_bits)
    codes = clustered_codes(rng, 9000, n_bits, noise=0.01)
    queries = mixed_queries(rng, codes, n_bits)
    with index_of(tmp_path / "index", codes, n_bits) as index:
        index.optimize()
        assert zoned_rows(index) == 8192
        for k in (1, 10, 700, 9000):
            assert_top_k(index.search(codes=queries, k=k), codes, queries, k)


@pytest.mark.parametrize("n_bits", [16, 64, 100])
def test_with_filters_and_deletes(tmp_path, n_bits):
    rng = np.random.default_rng(n_bits)
    codes, lot = clustered_codes(rng, 140_000, n_bits, noise=0.02), rng.random(140_000)
    queries = mixed_queries(rng, codes, n_bits)
    with index_of(tmp_path / "index", codes, n_bits, metadata={"lot": lot}) as index:
        assert 0 < zoned_rows(index) < len(codes)
        for k in (1, 10, 1000, 50_000):
            assert_top_k(index.search(codes=queries, k=k), codes, queries, k)
        live = rng.random(len(codes)) < 0.7
        index.delete(np.flatnonzero(~live))
        for share in (1, 0.3, 0.01):
            where, allowed = {"lot": {"$lt": share}}, live & (lot < share)
            assert_top_k(index.search(codes=queries, where=where), codes, queries, 10, allowed)
            found = index.search_radius(codes=queries, radius=n_bits // 10, where=where)
            assert_within(found, codes, queries, n_bits // 10, allowed)
        index.optimize()
        assert zoned_rows(index) > 0
        assert_top_k(index.search(codes=queries, k=100), codes, queries, 100, live)
        index.check()


def test_a_filter_that_removes_the_querys_own_cluster(tmp_path):
    rng = np.random.default_rng(0)
    codes = clustered_codes(rng, 100_000, 64, n_clusters=3)
    far = np.bitwise_count(codes ^ codes[0]).sum(axis=1) > 20
    with index_of(tmp_path / "index", codes, metadata={"far": far}) as index:
        assert_top_k(index.search(codes=codes[:6], where={"far": True}), codes, codes[:6], 10, far)


def test_adds_alone_keep_an_index_organised(tmp_path):
    rng = np.random.default_rng(1)
    codes = clustered_codes(rng, 300_000, 32)
    with HashIndex.create(tmp_path / "index", n_bits=32) as index:
        for stop in range(20_000, len(codes) + 1, 20_000):
            index.add(codes=codes[stop - 20_000 : stop])
            assert stop - zoned_rows(index) < 70_000
            queries = codes[[0, stop - 1]]
            assert_top_k(index.search(codes=queries, k=30), codes[:stop], queries, 30)
        index.check()


@pytest.mark.parametrize("n_clusters", [100, 1000])
def test_many_small_classes_get_zones(tmp_path, n_clusters):
    codes = clustered_codes(np.random.default_rng(3), 300_000, 64, n_clusters, noise=0.02)
    with index_of(tmp_path / "index", codes) as index:
        assert zoned_rows(index) > 0


def test_random_codes_get_no_zones(tmp_path):
    with index_of(tmp_path / "index", random_codes(np.random.default_rng(2), 100_000, 64)) as index:
        index.optimize()
        assert zoned_rows(index) == 0


def test_one_code_in_every_row(tmp_path):
    codes = np.full((300_000, 8), 5, np.uint8)
    queries = np.array([[5] * 8, [4] * 8], np.uint8)
    with index_of(tmp_path / "index", codes) as index:
        assert_top_k(index.search(codes=queries, k=600), codes, queries, 600)

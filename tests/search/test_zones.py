"""Zones skip rows, and must change no result."""

from itertools import chain

import numpy as np
import pytest

from hashdb import CorruptIndexError, HashIndex
from hashdb.data.codes import as_words
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.operations import hamming, zones
from hashdb.search.organise import zone_blocks
from hashdb.search.query import UNFINISHED
from hashdb.search.trial import try_zones
from hashdb.search.zone_block import zones_offset
from hashdb.store.codes import append_codes
from hashdb.store.writer import Writer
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


@pytest.fixture
def always_zones(monkeypatch):
    """Gives a function after which any codes get zones of some parts, and no query goes flat."""

    def use(n_parts):
        def accept(codes, first_row, n_bits, _):
            made = (
                zone_blocks(as_words(codes), first_row, n_bits, part, n_parts)
                for part in range(n_parts)
            )
            return n_parts, list(chain.from_iterable(made))

        monkeypatch.setattr(zones, "try_zones", accept)
        monkeypatch.setattr(zones, "looks_clustered", lambda *_: True)
        monkeypatch.setattr(zones, "MIN_ROWS", BLOCK_ROWS)
        monkeypatch.setattr(zones, "STEP_ROWS", BLOCK_ROWS)
        monkeypatch.setattr("hashdb.search.searcher._SPARE_WORK", 10**12)
        monkeypatch.setattr("hashdb.operations.hamming._ROWS_PER_HIT", 1)

    return use


@pytest.mark.parametrize("n_parts", [1, 2, 3, 4])
@pytest.mark.parametrize("n_bits", [3, 13, 21, 22, 32, 63, 64, 65, 130, 257, 700])
def test_every_zone_that_matters_is_visited(tmp_path, n_bits, n_parts, always_zones):
    always_zones(n_parts)
    rng = np.random.default_rng(n_bits)
    noisy = [clustered_codes(rng, 3000, n_bits, noise=noise) for noise in (0.01, 0.1, 0.4)]
    codes = rng.permutation(np.vstack(noisy))
    queries = mixed_queries(rng, codes, n_bits)
    with index_of(tmp_path / "index", codes, n_bits) as index:
        assert zoned_rows(index) == 8192
        for k in (1, 10, 700, 9000):
            assert_top_k(index.search(codes=queries, k=k), codes, queries, k)
        radius = n_bits // 5
        assert_within(index.search_radius(codes=queries, radius=radius), codes, queries, radius)
        index.check()


@pytest.mark.parametrize(
    ("start", "stop", "left"), [(0, 5000, 8), (9000, 9001, 7), (30_000, 10**6, 7), (1, 35_000, 0)]
)
def test_rows_that_get_other_codes_leave_the_zones(tmp_path, always_zones, start, stop, left):
    always_zones(2)
    rng = np.random.default_rng(0)
    codes = clustered_codes(rng, 10 * BLOCK_ROWS + 7, 64)
    first = start // BLOCK_ROWS * BLOCK_ROWS
    changed = slice(first, -(-stop // BLOCK_ROWS) * BLOCK_ROWS)
    with index_of(tmp_path / "index", codes) as index:
        queries = np.vstack([codes[changed][[0, -1]], ~codes[changed][[0, -1]], codes[[0, -9]]])
        codes[changed] ^= 255
        with index._database.writing(Writer) as writer:
            append_codes(writer, first, codes[changed])
            zones.forget_zones(writer, start, stop)
            writer.commit()
        for expected in (left, 10):  # the next write zones the rows again
            assert zoned_rows(index) == expected * BLOCK_ROWS
            assert_top_k(index.search(codes=queries), codes, queries, 10)
            index.check()
            index.add(codes=codes[:1])
            codes = np.vstack([codes, codes[:1]])


def test_searches_stay_exact_while_deleted_rows_are_reclaimed(tmp_path, always_zones, monkeypatch):
    always_zones(3)
    monkeypatch.setattr("hashdb.operations.upkeep.SWEEP_SECONDS", 0)
    monkeypatch.setattr("hashdb.operations.upkeep._SECONDS_PER_DELETED", 0)
    monkeypatch.setattr("hashdb.operations.upkeep.step_rows", lambda _: 7000)
    rng = np.random.default_rng(0)
    codes = clustered_codes(rng, 20 * BLOCK_ROWS, 64)
    live, queries, zoned = rng.random(len(codes)) < 0.6, mixed_queries(rng, codes, 64), []
    with index_of(tmp_path / "index", codes) as index:
        index.delete(np.flatnonzero(~live))
        while index.stats()["deleted_rows"] > 100:
            assert_top_k(index.search(codes=queries), codes, queries, 10, live)
            index.check()
            zoned.append(zoned_rows(index))
            index.delete([live.argmax()])
            live[live.argmax()] = False
        assert len(zoned) > 3
        assert min(zoned) > live.sum() / 2
        assert zoned_rows(index) > live.sum() - BLOCK_ROWS


def test_a_small_write_zones_a_bounded_number_of_rows(tmp_path, always_zones, monkeypatch):
    codes = clustered_codes(np.random.default_rng(0), 6 * BLOCK_ROWS, 64)
    with index_of(tmp_path / "index", codes) as index:
        always_zones(1)
        monkeypatch.setattr(zones, "_SMALL_WRITE_BITS", 2 * BLOCK_ROWS * 64)
        for blocks in (2, 4, 6, 6):
            index.add(codes=codes[:1])
            assert zoned_rows(index) == blocks * BLOCK_ROWS


def test_an_index_with_a_vector_metric_gets_no_zones(tmp_path, always_zones):
    always_zones(1)
    vectors = np.random.default_rng(0).normal(size=(BLOCK_ROWS, 4))
    with HashIndex.build(tmp_path / "index", vectors, metric="l2") as index:
        assert index.n_bits > 0 == zoned_rows(index)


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


@pytest.mark.parametrize(("noise", "n_parts"), [(0.005, 1), (0.2, 4)])
def test_diffuse_codes_get_more_parts(noise, n_parts):
    codes = clustered_codes(np.random.default_rng(4), 200_000, 64, noise=noise)
    assert try_zones(codes, 0, 64, 10**7)[0] == n_parts


def test_zones_that_did_not_pay_are_tried_again_on_twice_the_rows(tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(zones, "try_zones", lambda codes, *_: tried.append(len(codes)) or (0, []))
    codes = clustered_codes(np.random.default_rng(0), 2**15, 64)
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:
        for _ in range(9):
            index.add(codes=codes)
    assert tried == [2**16, 2**17, 2**18]


def test_queries_that_give_up_are_scanned_flat(tmp_path):
    rng = np.random.default_rng(0)
    codes = clustered_codes(rng, 100_000, 64)
    queries = np.vstack([codes[:3], random_codes(rng, 20, 64), codes[3:6]])
    with index_of(tmp_path / "index", codes) as index:
        searcher = index._database.read(hamming._zone_searcher, None)
        counts = searcher.nearest(queries, 10, 64, 1).counts
        assert set(counts.tolist()) == {10, UNFINISHED}
        assert_top_k(index.search(codes=queries), codes, queries, 10)


@pytest.mark.parametrize("fault", ["code", "row"])
def test_check_finds_zones_that_differ_from_the_codes(tmp_path, always_zones, fault):
    always_zones(2)
    codes = np.zeros((BLOCK_ROWS, 8), np.uint8)  # so each part is one zone
    with index_of(tmp_path / "index", codes) as index:
        with index._database.writing(Writer) as writer:
            block = bytearray(writer.get("zones/0", 1))
            block[zones_offset(64) + (codes.nbytes if fault == "row" else 0)] ^= 1
            writer.put("zones/0", 1, block)
            writer.commit()
        with pytest.raises(CorruptIndexError, match="differs from the codes"):
            index.check()


def test_random_codes_get_no_zones(tmp_path):
    with index_of(tmp_path / "index", random_codes(np.random.default_rng(2), 100_000, 64)) as index:
        index.optimize()
        assert zoned_rows(index) == 0


def test_one_code_in_every_row(tmp_path):
    codes = np.full((300_000, 8), 5, np.uint8)
    queries = np.array([[5] * 8, [4] * 8], np.uint8)
    with index_of(tmp_path / "index", codes) as index:
        assert_top_k(index.search(codes=queries, k=600), codes, queries, 600)

"""The flat scan against NumPy, order of ties included."""

import threading
import time

import numpy as np
import pytest

from hashdb import HashIndex
from hashdb.search.searcher import Searcher
from tests.search.reference import assert_top_k, assert_within, index_of, random_codes

LONG = [169, 170, 171, 255, 256, 257, 341, 342, 512, 683, 1000, 1024, 1366, 2047, 2731, 4095, 4096]


@pytest.mark.parametrize("n_bits", [*range(1, 131), *LONG])
def test_every_length(tmp_path, n_bits):
    rng = np.random.default_rng(n_bits)
    shares = (0, 0.1, 0.5, 0.9, 1)  # of ones, so that the extreme distances occur
    codes = rng.permutation(np.vstack([random_codes(rng, 220, n_bits, ones) for ones in shares]))
    queries = np.vstack([random_codes(rng, 1, n_bits, ones) for ones in shares] + [codes[-2:]])
    with index_of(tmp_path / "index", codes, n_bits) as index:
        for k in (1, 10, len(codes)):
            assert_top_k(index.search(codes=queries, k=k), codes, queries, k)
        for radius in (0, n_bits // 2, n_bits):
            found = index.search_radius(codes=queries, radius=radius)
            assert_within(found, codes, queries, radius)
        np.testing.assert_array_equal(index.get(np.arange(len(codes))).codes, codes)


def test_rows_added_across_tile_and_block_edges(tmp_path):
    rng = np.random.default_rng(0)
    codes, start = random_codes(rng, 8193, 20), 0
    with HashIndex.create(tmp_path / "index", n_bits=20) as index:
        for stop in (1, 63, 64, 65, 511, 512, 513, 4095, 4096, 4097, 8192, 8193):
            index.add(codes=codes[start:stop])
            queries = np.vstack([codes[[0, start, stop - 1]], np.zeros((1, 3), np.uint8)])
            assert_top_k(index.search(codes=queries, k=70), codes[:stop], queries, 70)
            start = stop


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_threads_and_batch_sizes_change_nothing(tmp_path, threads, monkeypatch):
    monkeypatch.setattr("hashdb.search.searcher._THREAD_WORK", 1)
    rng = np.random.default_rng(1)
    codes, queries = random_codes(rng, 150_001, 12), random_codes(rng, 70, 12)
    with index_of(tmp_path / "index", codes, 12, threads) as index:
        for size, k in ((1, 1), (1, 500), (3, 50), (70, 10)):
            assert_top_k(index.search(codes=queries[:size], k=k), codes, queries[:size], k)
        assert_within(index.search_radius(codes=queries[:2], radius=3), codes, queries[:2], 3)


def test_rows_that_keep_getting_closer(tmp_path):
    """The worst order for a running top k: every row beats all before it, or ties with them."""
    codes = np.repeat(np.packbits(np.tri(200, dtype=bool)[::-1], axis=1), 30, axis=0)
    queries = np.zeros((1, 25), np.uint8)
    with index_of(tmp_path / "index", codes) as index:
        for k in (1, 29, 31, 1000):
            assert_top_k(index.search(codes=queries, k=k), codes, queries, k)


def test_shapes(tmp_path):
    codes = np.array([[0b0000], [0b0111], [0b0001]], np.uint8)
    with index_of(tmp_path / "index", codes, ids=["a", "b", "c"]) as index:
        distances, ids = index.search(codes=codes[0], k=10**12)
        assert (distances.tolist(), ids.tolist()) == ([0, 1, 3], ["a", "c", "b"])
        assert index.search(codes=codes[:1], k=2).ids.tolist() == [["a", "c"]]
        assert index.search(codes=codes[:0], k=2).ids.shape == (0, 2)
        assert index.search(codes=codes, ids=[]).ids.shape == (3, 0)
        assert index.search_radius(codes=codes[0], radius=1).ids.tolist() == ["a", "c"]
        assert index.search_radius(codes=codes[:0]) == []
        index.delete(["a", "b", "c"])
        assert index.search(codes=codes[0]).ids.shape == (0,)
        assert index.search_radius(codes=codes[0], radius=8).ids.shape == (0,)


def test_a_radius_has_no_cap(tmp_path):
    codes = np.zeros((300_000, 2), np.uint8)
    codes[::100_000] = 255
    with index_of(tmp_path / "index", codes) as index:
        assert_within(index.search_radius(codes=codes[:3], radius=1), codes, codes[:3], 1)


def test_perceptual_hashes_in_every_form(tmp_path):
    words = np.array([0xFF00000000000001, 0x0123456789ABCDEF], np.uint64)
    with index_of(tmp_path / "index", words[:, None].astype(">u8").view(np.uint8)) as index:
        for form in ("0123456789abcdef", bytes.fromhex("0123456789abcdef"), words[1]):
            hits = index.search(codes=form, k=1)
            assert (hits.ids.tolist(), hits.distances.tolist()) == ([1], [0])
        assert index.search(codes=words, k=1).ids.tolist() == [[0], [1]]


def test_shorter_codes_take_less_room(tmp_path):
    sizes = []
    for n_bits in (16, 32):
        codes = random_codes(np.random.default_rng(2), 100_000, n_bits)
        index_of(tmp_path / str(n_bits), codes).close()
        sizes.append((tmp_path / str(n_bits) / "data.mdb").stat().st_size)
    assert sizes[0] < 0.7 * sizes[1]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("call", ["search", "search_radius"])
def test_ctrl_c_ends_a_large_batch_after_a_few_tasks(tmp_path, monkeypatch, threads, call):
    codes, done = random_codes(np.random.default_rng(0), 20_000, 64), []
    run = Searcher._run

    def interrupted(self, plan, some, *rest):
        done.append(len(some))
        hits = run(self, plan, some, *rest)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.01)  # lets the main thread take a task
        return hits

    monkeypatch.setattr(Searcher, "_run", interrupted)
    with index_of(tmp_path / "index", codes, threads=threads) as index:
        with pytest.raises(KeyboardInterrupt):
            getattr(index, call)(codes=codes)
        assert sum(done) < len(codes) / 4

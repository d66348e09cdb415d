"""Faults that people have met in other vector stores, each with its right answer.

The cases of a killed writer and of a read-only file system are in test_crashes and
test_interruptions.
"""

from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from hashdb import HashIndex
from tests.trust.support import as_lists, holds, plan, random_codes, ranking
from tools import soak, workload
from tools.soak import Child
from tools.soak.sharing import write_beside_readers
from tools.workload import VECTORS


@pytest.fixture
def empty(tmp_path):
    with HashIndex.create(tmp_path / "empty", n_bits=64) as index:
        yield index


def bytes_written():
    lines = Path("/proc/self/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["wchar"])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts written bytes in /proc")
def test_adding_one_row_writes_no_more_to_a_large_index(tmp_path):
    written = {}
    for n in (100_000 % 4096 + 4096, 100_000):  # with equally full last blocks
        codes = random_codes(n + 1)
        with HashIndex.create(tmp_path / str(n), n_bits=64) as index:
            index.add(codes=codes[:n], ids=[f"{row:07}" for row in range(n)], labels=1)
            index.delete("absent")
            index.add(codes=codes[0], ids="first")  # loads what a small write needs
            before = bytes_written()
            index.add(codes=codes[n], ids="new", labels=1)
            written[n] = bytes_written() - before
        with HashIndex.open(index.path) as index:
            assert as_lists(index.search(codes=codes[n], k=1)) == ([0], ["new"])
    small, large = written.values()
    assert 0 < large <= small + 16_384 < 150_000


def test_three_readers_see_whole_batches_and_new_ones_without_reopening(empty):
    codes, seen = random_codes(20 * 50), [soak.shared_number() for _ in range(3)]

    def read(rows_seen):
        while rows_seen.value < len(codes):
            hits = empty.search(codes=codes[0], k=len(codes))
            assert len(hits.ids) % 50 == 0
            assert as_lists(hits) == ranking(codes[: len(hits.ids)], codes[0])
            rows_seen.value = len(hits.ids)

    with ExitStack() as stack:
        readers = [stack.enter_context(Child(read, rows_seen)) for rows_seen in seen]
        for batch in np.split(codes, 20):
            empty.add(codes=batch)
            for reader, rows_seen in zip(readers, seen, strict=True):
                while rows_seen.value < len(empty) - 100 and not reader.ended(0.001):
                    pass
        assert [reader.result() for reader in readers] == [None] * 3


def test_a_filter_with_top_k_radius_and_rerank_and_after_a_prune(index):
    where, query = {"mark": {"$gt": -300}, "label": {"$in": [1, 2]}}, VECTORS[1000]
    rows = np.array([row for row in range(300) if row % workload.N_LABELS in (1, 2)])
    bits = np.unpackbits(workload.model(0).transform(VECTORS), axis=1)
    for n_bits in (64, 16):
        if n_bits < 64:
            bits = bits[:, index.prune(n_bits).kept_bits]
        distances, order = ranking(np.packbits(bits[rows], axis=1), np.packbits(bits[1000]))
        ids = np.array([f"item-{row}" for row in rows[order]])
        assert as_lists(index.search(query, 9, where=where)) == (distances[:9], list(ids[:9]))
        near = index.search_radius(query, distances[20], where=where)
        assert near.ids.tolist() == ids[np.array(distances) <= distances[20]].tolist()
        gaps = np.linalg.norm(VECTORS[rows[order[:30]]] - query, axis=1)
        reranked = index.search(query, 5, where=where, rerank=30)
        assert reranked.ids.tolist() == ids[np.argsort(gaps)[:5]].tolist()


def test_a_filter_that_only_the_farthest_rows_match(empty):
    codes = random_codes(10_000)
    distances, order = ranking(codes, codes[0])
    empty.add(codes=codes, metadata={"far": np.isin(np.arange(len(codes)), order[-5:])})
    hits = empty.search(codes=codes[0], k=5, where={"far": True})
    assert as_lists(hits) == (distances[-5:], order[-5:])


def test_equal_codes_come_oldest_first_however_they_are_asked_for(empty):
    codes = random_codes(30_000)
    codes[::300] = codes[0]
    empty.add(codes=codes)
    empty.close()
    for threads in (1, 2, 5):
        with HashIndex.open(empty.path, threads=threads) as index:
            for n_queries in (1, 3, 100):
                for k in (5, 10):
                    ids = index.search(codes=codes[[0] * n_queries], k=k).ids
                    assert ids.tolist() == [list(range(0, 300 * k, 300))] * n_queries


def test_many_rows_on_few_codes(empty):
    distinct = random_codes(10)
    empty.add(codes=np.tile(distinct, (1000, 1)))
    for first, hits in enumerate(empty.search_radius(codes=distinct, radius=0)):
        assert hits.ids.tolist() == list(range(first, 10_000, 10))


@pytest.mark.parametrize(("n", "k"), [(0, 10), (1, 10), (3, 10), (6000, 5000)])
def test_results_are_never_padded_or_capped(empty, n, k):
    codes, query = random_codes(n), random_codes(1, seed=1)[0]
    empty.add(codes=codes)
    distances, order = ranking(codes, query)
    assert as_lists(empty.search(codes=query, k=k)) == (distances[:k], order[:k])
    assert empty.search(codes=[query, query], k=k).ids.shape == (2, min(n, k))


def test_add_delete_and_add_again(empty):
    codes, ids = random_codes(500), list(range(500))
    for _ in range(2):
        empty.add(codes=codes, ids=ids)
        assert len(empty) == 500
        assert empty.search(codes=codes, k=1).ids.ravel().tolist() == ids
        assert empty.delete(ids) == 500 and len(empty) == 0
        assert as_lists(empty.search(codes=codes[0])) == ([], [])


def test_two_processes_upsert_the_same_new_ids(empty):
    codes, ids = random_codes(20), [f"id {n}" for n in range(20)]

    def upsert(writer):
        for code, id in zip(codes, ids, strict=True):
            empty.upsert(codes=code, ids=id, metadata={"writer": writer})

    with Child(upsert, 0) as first, Child(upsert, 1) as second:
        assert first.result() is second.result() is None
    assert len(empty) == 20 and np.array_equal(empty.get(ids).codes, codes)
    empty.check()


def test_the_same_batch_upserted_twice_is_as_once(index, contents):
    write = plan("upsert", contents)
    for _ in range(2):
        write.run(index)
        assert holds(index, write.after)


def test_the_file_levels_off_under_deleting_and_adding(empty):
    sizes = []
    for round in range(20):
        empty.delete(where={"label": round - 1})
        ids = [f"{round:02}-{row}" for row in range(2000)]
        empty.add(codes=random_codes(2000, seed=round), ids=ids, labels=round)
        empty.optimize()
        sizes.append((empty.path / "data.mdb").stat().st_size)
    assert len(empty) == 2000 and sizes[-1] <= 1.25 * sizes[9] < 1 << 20


def test_another_process_never_sees_a_new_model_with_old_codes(tmp_path):
    def prunes(contents, seed, *_):
        rng = np.random.default_rng(seed)
        for _ in count():
            write = workload.make_write("prune", contents, 0, rng)
            yield write
            contents = write.after

    tally, _ = write_beside_readers(tmp_path / "index", 0.7, 1, 1000, 0, prunes)
    assert tally["writes"] > 0 and tally["in processes"] > 0


EDGES = sorted({edge + step for edge in (8, 16, 32, 64, 128, 256, 512) for step in (-1, 0, 1)})


@pytest.mark.parametrize("n_bits", [1, 2, *EDGES, 1024, 4095, 4096])
def test_code_lengths_around_every_boundary(tmp_path, n_bits):
    codes = random_codes(513, n_bits, seed=n_bits)
    codes[1], codes[2] = 0, np.packbits(np.ones(n_bits, bool))
    with HashIndex.create(tmp_path / "index", n_bits=n_bits) as index:
        for part in np.split(codes, [63, 511]):
            index.add(codes=part)
        assert np.array_equal(index.get(range(513)).codes, codes)
        for query in codes[:3]:
            distances, order = ranking(codes, query)
            for k in (7, 513):
                assert as_lists(index.search(codes=query, k=k)) == (distances[:k], order[:k])

"""Workers are killed with SIGKILL, and folders go missing."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hashdb import ConflictError, CorruptIndexError, HashIndex
from hashdb.cluster import ShardedIndex, ShardLostError
from hashdb.cluster.tasks import Task, run_tasks
from tests.cluster.reference import ranked, shard_of, write_parquet


@pytest.fixture
def index(client, path, digits):
    with ShardedIndex.create(client, path, digits.model, wait=0) as index:
        yield index


def worker_of(index, shard):
    return index.stats()["shards"][shard]["worker"]


def folder_of(machines, index, shard):
    return machines.folder_of(worker_of(index, shard)) / index.path / f"shard-{shard}"


def test_an_ingest_whose_worker_is_killed_names_the_shard_and_resumes(
    machines, index, tmp_path, digits, monkeypatch
):
    files, before = write_parquet(tmp_path, digits.X, 3), worker_of(index, 1)
    monkeypatch.setattr("hashdb.cluster.files.PART_BYTES", 1)  # so each batch is a part
    machines.die_in(before, "add_rows", call=6)
    with pytest.raises(ShardLostError, match=f"shard 1 .{index.path}/shard-1"):
        index.ingest(files, batch_size=150)
    for call in (lambda: index.search(digits.X[0]), lambda: len(index), index.check):
        with pytest.raises(ShardLostError, match="shard 1"):
            call()
    with pytest.raises(ShardLostError, match="shard 1"):
        ShardedIndex.open(machines.client, index.path, wait=0)

    machines.start_missing()
    stored = len(index)
    assert worker_of(index, 1) != before and 0 < stored < 1797
    assert index.ingest(files, batch_size=400).added == 1797 - stored
    assert len(index) == 1797
    assert_array_equal(index.get(range(1797)).codes, digits.codes)
    index.check()


def test_a_write_that_committed_as_its_worker_died_is_not_repeated(machines, index, digits):
    patient = ShardedIndex.open(machines.client, index.path, wait=120)
    victim = worker_of(index, 0)
    process = machines.processes[machines.folder_of(victim)]
    machines.die_in(victim, "add_rows")
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(patient.add, digits.X)
        process.wait(120)
        machines.start_missing()
        assert adding.result().tolist() == list(range(1797))
    assert (len(index), index.stats()["deleted_rows"]) == (1797, 0)


def test_a_prune_whose_worker_is_killed_never_mixes_lengths_and_finishes(machines, index, digits):
    ids = index.add(digits.X, labels=digits.y)
    planned = index.prune(16, dry_run=True)
    machines.die_in(worker_of(index, 1), "apply_prune", committed=False)
    with pytest.raises(ShardLostError, match="shard 1"):
        index.prune(16)
    machines.start_missing()
    assert [shard["n_bits"] for shard in index.stats()["shards"]] == [16, 32]

    fresh = ShardedIndex.open(machines.client, index.path, wait=0)
    for call in (
        lambda: index.search(digits.X[0]),
        lambda: index.search(codes=digits.codes[0]),  # a width that both shards would take
        lambda: fresh.search_radius(codes=digits.codes[0]),
        lambda: fresh.get(ids),
        lambda: fresh.add(digits.X[:9]),
        fresh.check,
    ):
        with pytest.raises(ConflictError, match="run prune again"):
            call()
    with pytest.raises(ConflictError, match="prune with n_bits=16"):
        fresh.prune(8)

    report = fresh.prune(16, k=3)  # a fresh choice would be reported at this k
    assert report == replace(planned, applied=True)
    short = np.packbits(np.unpackbits(digits.codes, axis=1)[:, report.kept_bits], axis=1)
    assert_array_equal(index.search(digits.X[:9]).ids, ranked(short, ids, short[:9])[1][:, :10])
    index.check()


def test_a_prune_that_stops_after_the_last_shard_does_not_prune_twice(index, digits):
    def interrupt(stage, done, total):
        if (stage, done) == ("shortening codes", total):
            raise KeyboardInterrupt

    index.add(digits.X, labels=digits.y)
    with pytest.raises(KeyboardInterrupt):
        index.prune(keep=0.8, progress=interrupt)
    n_bits = index.n_bits
    report = index.prune(keep=0.8)
    assert (report.bits_before, report.n_bits, index.n_bits) == (32, n_bits, n_bits)


def test_another_worker_that_sees_the_folder_takes_over(machines, tmp_path, digits):
    def workers():
        return {shard["worker"] for shard in index.stats()["shards"]}

    index = ShardedIndex.create(machines.client, tmp_path / "shared", digits.model)
    index.add(digits.X)
    expected = index.search(digits.X[:5], 50).ids
    machines.kill(victim := worker_of(index, 0))
    assert_array_equal(index.search(digits.X[:5], 50).ids, expected)
    assert len(workers()) == 1
    machines.start_missing()
    assert len(workers()) == 2

    large = index.get(np.zeros(300_000, int))  # travels by another way than small inputs
    outcomes = run_tasks(machines.client, [Task(victim, len, [rows]) for rows in (large, [])], 0)
    assert [type(outcome) for outcome in outcomes] == [ShardLostError] * 2


def test_folders_that_are_gone_copied_moved_or_another_index_s(machines, index, path, digits):
    index.add(digits.X[:100])
    first, second = (folder_of(machines, index, shard) for shard in (0, 1))
    away = second.rename(second.parent.with_name(f"{path}-away"))
    with pytest.raises(ShardLostError, match="shard 1"):
        index.search(digits.X[0])

    other = ShardedIndex.create(machines.client, f"{path}-other", digits.model)
    shutil.copytree(folder_of(machines, other, 1), second)
    with pytest.raises(ConflictError, match="different indexes"):
        index.search(digits.X[0])

    shutil.rmtree(second)
    for copy in (second, first.with_name(second.name)):
        shutil.copytree(away, copy)
    with pytest.raises(ConflictError, match="each have a copy of shard 1"):
        ShardedIndex.open(machines.client, path)

    shutil.rmtree(second)
    assert len(index) == 100


def test_check_names_the_shard_that_is_wrong(machines, index, digits):
    index.add(digits.X[:100])
    stray, folder = next(n for n in range(100, 200) if shard_of(n)), folder_of(machines, index, 0)
    with HashIndex.open(folder) as shard:
        shard.add(digits.X[0], ids=[stray])
        with pytest.raises(CorruptIndexError, match=f"shard 0 .*id {stray}"):
            index.check()
        shard.delete([stray])
        shard.reencode(digits.model.select(range(31, -1, -1)), [(range(100), digits.X[:100])])
    with pytest.raises(CorruptIndexError, match="another model"):
        index.check()

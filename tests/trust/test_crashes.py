"""SIGKILL at each step of each write, and at random times."""

import fcntl
import os
import shutil
import signal
import sys
import time
from itertools import count

import lmdb
import numpy as np
import pytest

from hashdb import HashIndex, IndexNotFoundError
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.store import writer
from hashdb.store.rows import delete_rows
from tests.trust.support import holds, in_child, plan, wait_until
from tools import soak, workload
from tools.soak import BrokenPromise, Child, recover

BEFORE_CALLS = {"put", "delete", "fsync", "rename", "replace", "mkdir", "rmdir", "chmod"}
AFTER_COMMIT = "_cover_pages"


def die_at(step, action, stage_bytes=writer.STAGE_BYTES):
    """Run `action`, but be killed at its `step`-th change to the disk."""
    steps, last = count(), None
    writer.STAGE_BYTES = stage_bytes

    def watch(frame, event, function):
        nonlocal last
        if event == "call" and frame.f_code.co_name == AFTER_COMMIT:
            name = AFTER_COMMIT
        elif event == "c_call" and function.__name__ in BEFORE_CALLS and is_disk(function):
            name = "change" if function.__name__ in ("put", "delete") else function.__name__
        else:
            return
        if (name, last) != ("change", "change") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        last = name

    sys.setprofile(watch)
    action()


def is_disk(function):
    return function.__module__ == "posix" or type(function.__self__).__name__ == "Transaction"


def kill_at_each_step(path, before, write, stage_bytes=writer.STAGE_BYTES):
    """For each step, whether the write had happened."""
    outcomes = []
    for step in count():
        copy = shutil.copytree(path, path.with_name(f"step-{step}"))
        ended = in_child(die_at, step, lambda at=copy: write.run(HashIndex.open(at)), stage_bytes)
        with HashIndex.open(copy) as index:
            if ended is None:
                assert holds(index, write.after)
                return outcomes
            assert ended == signal.SIGKILL
            outcomes.append(recover(index, before, write) is not before)


@pytest.mark.parametrize("kind", ["add", "upsert", "update", "delete", "prune", "reencode"])
def test_a_write_is_absent_before_its_commit_and_whole_after_it(path, contents, kind):
    absent, *whole = kill_at_each_step(path, contents, plan(kind, contents))
    assert not absent and whole and all(whole)  # later commits reclaim the deleted rows


@pytest.mark.parametrize("kind", ["upsert", "prune", "reencode"])
def test_a_staged_write_appears_only_with_its_last_commit(path, contents, kind):
    outcomes = kill_at_each_step(path, contents, plan(kind, contents, 1000), stage_bytes=3000)
    assert len(outcomes) >= 4
    assert outcomes == [False] * (len(outcomes) - 1) + [True]


@pytest.mark.parametrize("kind", ["optimize", "vacuum"])
def test_killed_maintenance_changes_no_row(path, contents, kind):
    deletion = plan("delete", contents)
    with HashIndex.open(path) as index:
        deletion.run(index)
    assert len(kill_at_each_step(path, deletion.after, plan(kind, deletion.after), 20_000)) >= 4


@pytest.mark.parametrize("kind", ["upsert", "update", "delete"])
def test_kills_in_a_small_write_and_its_fold_sweep_and_cells(tmp_path, monkeypatch, kind):
    def write(index):
        with index:
            if kind == "upsert":
                index.upsert(X[0], ids="7", documents="new", metadata={"tags": ["new"]})
            elif kind == "update":
                index.update("7", documents="new", metadata={"tags": ["new"]})
            else:
                index.delete("7")

    def read(at):
        with HashIndex.open(at) as index:
            index.check()
            (found,) = index.batches()
            hits = index.search(X[:3], recall=1).ids.tolist(), index.count({"tags": "odd"})
        return found.ids.tolist(), found.documents, found.metadata, found.vectors.tolist(), hits

    X, ids = workload.VECTORS[:300], list(map(str, range(300)))
    monkeypatch.setattr("hashdb.operations.neighbours.EXACT_ROWS", 50)
    monkeypatch.setattr("hashdb.operations.cells.TAIL_ROWS", (16, 16))
    monkeypatch.setattr("hashdb.operations.upkeep.LEAST_DELETED", 10**6)
    with HashIndex.create(path := tmp_path / "index", metric="l2") as index:
        tags = [["even", "odd"][row % 2 :] for row in range(300)]
        index.add(X, ids=ids, documents=ids, metadata={"tags": tags})
        index.delete(ids[::2])
        index.update("9", documents="in the tail")
        assert index._header().cells
    monkeypatch.setattr("hashdb.operations.upkeep.LEAST_DELETED", 1)
    monkeypatch.setattr("hashdb.operations.upkeep.SWEEP_SECONDS", 60)
    monkeypatch.setattr("hashdb.operations.upkeep.step_rows", lambda header: 100)
    monkeypatch.setattr("hashdb.store.rows.TAIL_BLOCKS", 1)
    write(HashIndex.open(whole := shutil.copytree(path, tmp_path / "whole")))
    before, after, outcomes = read(path), read(whole), []
    for step in count():
        copy = shutil.copytree(path, tmp_path / str(step))
        if in_child(die_at, step, lambda at=copy: write(HashIndex.open(at))) is None:
            break
        outcomes.append([before, after].index(read(copy)))
        write(HashIndex.open(copy))
        assert read(copy) == after
    assert len(outcomes) >= 8 and outcomes == [0] + [1] * (len(outcomes) - 1)


def test_a_kill_while_zones_are_built_keeps_the_rows_that_were_added(path, contents):
    with soak.as_if_large():  # but `die_at` sets its own size of stages
        outcomes = kill_at_each_step(path, contents, plan("add", contents, 2 * BLOCK_ROWS))
    assert outcomes == [False, True, True, True]
    with HashIndex.open(path.with_name("step-4")) as index:
        assert index.stats()["zoned_rows"] == 2 * BLOCK_ROWS


@pytest.mark.parametrize("kind", ["build", "backup"])
def test_a_new_index_is_whole_or_absent_and_a_retry_clears_the_draft(path, contents, kind):
    def make():
        if kind == "build":
            workload.create(new, len(contents.keys))
        else:
            with HashIndex.open(path) as index:
                index.backup(new)

    appeared = []
    for step in count():
        new = path.parent / str(step) / "new"
        if in_child(die_at, step, make) is None:
            break
        appeared.append(new.exists())
        if not new.exists():
            with pytest.raises(IndexNotFoundError):
                HashIndex.open(new)
            make()
        with HashIndex.open(new) as index:
            assert holds(index, contents)
        assert list(new.parent.rglob("data.mdb")) == [new / "data.mdb"]
        assert appeared[-1] or list(new.parent.iterdir()) == [new]
    assert appeared == sorted(appeared) and set(appeared) == {False, True}


def test_builds_killed_at_random_times_are_whole_or_absent(tmp_path, contents):
    def build_many(folder, acknowledged):
        for number in count():
            workload.create(folder / str(number), len(contents.keys))
            acknowledged.value += 1

    for seed in range(4):
        folder, acknowledged = tmp_path / str(seed), soak.shared_number()
        with Child(build_many, folder, acknowledged) as child:
            while not (acknowledged.value or child.ended(0.001)):
                pass
            time.sleep(np.random.default_rng(seed).uniform(0, 0.03))
        built = list(folder.glob("[0-9]*"))
        assert acknowledged.value and len(built) - acknowledged.value in (0, 1)
        for one in built:
            with HashIndex.open(one) as index:
                assert holds(index, contents)


def test_what_a_killed_write_had_staged_is_reclaimed(path, contents):
    write, sizes = plan("add", contents, 5000), []
    for _ in range(8):
        ended = in_child(die_at, 5, lambda: write.run(HashIndex.open(path)), 50_000)
        assert ended == signal.SIGKILL
        sizes.append((path / "data.mdb").stat().st_size)
    assert sizes[-1] < sizes[3] + 100_000  # each try stages over 150,000 bytes
    with HashIndex.open(path) as index:
        assert holds(index, contents)


def test_a_kill_between_the_commit_and_telling_readers(index, contents):
    """No Python runs in that gap, so the child rewinds the lock file's transaction number."""
    write = plan("reencode", contents)

    def die_in_the_gap(file):
        newest = file.env.info()["last_txnid"]
        with file.env.begin(write=True):
            words = np.memmap(index.path / "lock.mdb", np.uint64, shape=16)
            words[words.tolist().index(newest)] -= 1
            os.kill(os.getpid(), signal.SIGKILL)

    def write_and_die():
        write.run(index)
        index._database.use(die_in_the_gap)

    assert in_child(write_and_die, beside=index) == signal.SIGKILL
    assert index.n_bits == len(contents.bits)
    deletion = plan("delete", write.after)
    deletion.run(index)
    assert holds(index, deletion.after)


@pytest.mark.parametrize("n_writes", [1, 2])  # the last commit lies on either of LMDB's two pages
def test_a_kill_inside_the_first_open_costs_the_waiting_process_no_commit(path, contents, n_writes):
    real_open, stuck, waiting = lmdb.open, soak.shared_number(), soak.shared_number()
    with HashIndex.open(path) as index:
        for _ in range(n_writes):
            write = plan("delete", contents, 10)
            write.run(index)
            contents = write.after

    def stop_half_way(*arguments, **options):
        """Leave the lock file as `mdb_env_open` has it while it maps the data."""
        env = real_open(*arguments, **options)
        with (path / "lock.mdb").open("r+b") as file:
            words = np.memmap(file, np.uint64, shape=8)
            words[words.tolist().index(env.info()["last_txnid"])] = 0
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)
            stuck.value = 1
            time.sleep(60)

    def first():
        lmdb.open = stop_half_way
        HashIndex.open(path)

    def second():
        wait_until(lambda: stuck.value)
        waiting.value = 1
        with HashIndex.open(path) as index:
            write.run(index)

    write = plan("upsert", contents)
    with Child(second) as waiter:
        with Child(first):
            wait_until(lambda: waiting.value)
            time.sleep(0.1)
        assert waiter.result() is None
    with HashIndex.open(path) as index:
        assert holds(index, write.after)


def test_commits_wait_for_the_disk(index):
    """A kill cannot tell, because the system keeps what was written; a power cut would."""
    flags = index._database.use(lambda file: file.env.flags())
    assert flags["sync"] and flags["metasync"] and not flags["writemap"]


def test_the_harness_notices_a_store_that_commits_in_pieces(path, contents, monkeypatch):
    def commit_early(self, rows):
        delete_rows(self, rows)
        self.commit()

    monkeypatch.setattr("hashdb.operations.add.delete_rows", commit_early)
    with pytest.raises(BrokenPromise, match="rows are there"):
        kill_at_each_step(path, contents, plan("upsert", contents))

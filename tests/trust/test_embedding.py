"""One index among threads, handles and other processes."""

import copy
import fcntl
import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from hashdb import (
    ClosedIndexError,
    HashIndex,
    IndexBusyError,
    IndexNotFoundError,
    ReadOnlyError,
)
from hashdb.store import datafile
from tests.trust.support import (
    as_lists,
    holds,
    in_child,
    in_thread,
    plan,
    random_codes,
    ranking,
    wait_until,
)
from tools import workload
from tools.soak import Child, shared_number
from tools.workload import VECTORS, read_hits


@pytest.fixture
def small_map(monkeypatch):
    monkeypatch.setattr(datafile, "MIN_MAP_BYTES", 1 << 16)


def in_threads(function, n=4):
    return [future.result(60) for future in [in_thread(function, number) for number in range(n)]]


def open_descriptors():
    return len(list(Path("/dev/fd").iterdir()))


def test_threads_share_a_handle_while_the_map_grows(tmp_path, restless, small_map):
    codes = random_codes(4 * 10 * 500).reshape(4, 10, 500, 8)
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:

        def work(thread):
            for batch in codes[thread]:
                ids = index.add(codes=batch, metadata={"thread": thread})
                assert len(index) % 500 == 0
                assert as_lists(index.search(codes=batch[7], k=1)) == ([0], [ids[7]])
                assert np.array_equal(index.get(ids).codes, batch)

        in_threads(work)
        assert [index.count({"thread": thread}) for thread in range(4)] == [5000] * 4
        index.check()


def test_a_file_that_grows_while_a_reader_measures_it_is_not_called_truncated(index, monkeypatch):
    def measure_then_grow(*arguments):
        size = lseek(*arguments)
        monkeypatch.setattr(os, "lseek", lseek)
        index.add(VECTORS, ids=list(map(str, range(len(VECTORS)))))
        assert "0" in index and lseek(*arguments) > size
        return size

    lseek, before = os.lseek, len(index)
    monkeypatch.setattr(os, "lseek", measure_then_grow)
    assert len(index) == before + len(VECTORS)


@pytest.mark.parametrize("closes", [True, False])
def test_threads_that_each_open_the_path_for_one_call(path, contents, restless, closes):
    before = open_descriptors()

    def work(_):
        for _ in range(100):
            index = HashIndex.open(path)
            assert len(index) == len(contents.keys)
            if closes:
                index.close()
            del index

    in_threads(work)
    HashIndex.open(path).close()
    assert open_descriptors() <= before


def test_handles_on_one_path_share_writes_and_close_apart(path, contents, monkeypatch):
    (path.parent / "link").symlink_to(path)
    monkeypatch.chdir(path.parent)
    frozen, reader = HashIndex.open(path, immutable=True), HashIndex.open("link", readonly=True)
    write = plan("upsert", contents)
    with HashIndex.open("index") as writer:
        monkeypatch.chdir("/")
        write.run(writer)
    frozen.close()
    assert holds(reader, write.after)
    with pytest.raises(ReadOnlyError):
        reader.delete("item-1")
    reader.close()


def test_a_dropped_handle_releases_the_index_but_not_under_its_iterator(path, contents):
    batches = HashIndex.open(path).batches(100)
    gc.collect()
    assert sum(map(len, batches)) == len(contents.keys)
    del batches
    assert in_child(lambda: HashIndex.open(path).vacuum()) is None


@pytest.mark.parametrize("name", ["é 索引", "a'b\"c $x [*]", "-x", "n" * 255])
def test_any_folder_name_works(path, contents, name):
    with HashIndex.open(path) as index:
        index.backup(path.with_name(name))
    with HashIndex.open(path.with_name(name)) as index:
        index.vacuum()
        assert holds(index, contents)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_folder_name_that_is_not_unicode_works(path, contents):
    test_any_folder_name_works(path, contents, os.fsdecode(b"caf\xe9"))


def test_every_call_on_a_closed_handle_says_so(path, tmp_path):
    index = HashIndex.open(path)
    batches = index.batches(1)
    next(batches)
    index.close()
    index.close()
    for call in (
        lambda: next(batches),
        lambda: len(index),
        lambda: "item-1" in index,
        lambda: index.search(VECTORS[0]),
        lambda: index.delete("item-1"),
        lambda: index.backup(tmp_path / "copy"),
        lambda: pickle.dumps(index),
        index.check,
        index.optimize,
        index.stats,
        index.vacuum,
    ):
        with pytest.raises(ClosedIndexError):
            call()


def test_closing_one_handle_ends_its_iterators_and_waits_for_no_other_handles_write(index, path):
    other = HashIndex.open(path, readonly=True)
    batches = other.batches(1)
    next(batches)
    index.add(VECTORS[0], ids="new", progress=lambda *_: in_thread(other.close).result(10))
    with pytest.raises(ClosedIndexError):
        next(batches)
    assert "new" in index


def test_results_outlive_the_map(path, contents):
    def run():
        with HashIndex.open(path) as index:
            rows, model = next(index.batches()), index.model
            hits = index.search(VECTORS[0], 1, include=["codes", "vectors"])
        assert rows.vectors.tobytes() == contents.rows()["vectors"]
        assert rows.codes.tobytes() == contents.rows()["codes"]
        assert np.array_equal(model.encode(hits.vectors), hits.codes)

    assert in_child(run) is None


def test_close_during_searches_gives_the_right_hits_or_an_error(tmp_path, restless):
    codes = random_codes(40_000)
    expected = tuple(part[:10] for part in ranking(codes, codes[0]))
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:
        index.add(codes=codes)

    def search_until_closed(index, done):
        with suppress(ClosedIndexError):
            while True:
                hits = index.search(codes=codes[:64])
                assert (hits.distances[0].tolist(), hits.ids[0].tolist()) == expected
                done.set()

    def run():
        for _ in range(15):
            index, done = HashIndex.open(tmp_path / "index", threads=2), threading.Event()
            searches = [in_thread(search_until_closed, index, done) for _ in range(3)]
            done.wait(30)
            index.close()
            assert [search.result(30) for search in searches] == [None] * 3

    assert in_child(run) is None


def test_close_waits_for_a_write_in_another_thread(path):
    index, started = HashIndex.open(path), threading.Event()

    def slowly(*_):
        started.set()
        time.sleep(0.1)

    write = in_thread(lambda: index.add(VECTORS[0], ids="new", progress=slowly))
    started.wait(30)
    index.close()
    assert write.result(30).tolist() == ["new"]
    with HashIndex.open(path) as index:
        assert "new" in index


def test_a_signal_handler_may_close_in_the_middle_of_a_search(path, contents):
    def run():
        expected = contents.hits(0)
        for delay in np.linspace(1e-4, 2e-3, 40):
            index = HashIndex.open(path)
            signal.signal(signal.SIGALRM, lambda *_, index=index: index.close())
            signal.setitimer(signal.ITIMER_REAL, delay)
            with suppress(ClosedIndexError):
                while True:
                    assert read_hits(index, 0) == expected

    assert in_child(run) is None


def test_a_generator_of_ids_may_use_the_index_that_reads_it(index):
    def ids(action):
        action()
        yield "item-5"

    def run():
        for action in (lambda: len(index), lambda: in_child(int), lambda: index.delete("item-6")):
            assert index.search(VECTORS[0], ids=ids(action)).ids.tolist() == ["item-5"]
        with pytest.raises(IndexBusyError, match="inside a read"):
            index.get(ids(index.vacuum))
        with pytest.raises(IndexBusyError, match="inside another write"):
            index.delete(ids(index.optimize))
        assert index.search(VECTORS[0], ids=ids(index.close)).ids.tolist() == ["item-5"]
        assert "item-5" in HashIndex.open(index.path)

    assert in_child(run) is None


def test_a_pickled_handle_opens_in_a_spawned_worker_with_the_same_access(index, path):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool, HashIndex.open(path, readonly=True) as reader:
        assert pool.submit(len, index).result(120) == len(index)
        pool.submit(HashIndex.optimize, index).result(120)
        with pytest.raises(ReadOnlyError):
            pool.submit(HashIndex.optimize, reader).result(120)
    copy.deepcopy(index).close()
    assert "item-0" in index


def test_another_process_outgrows_the_map(path, contents, small_map):
    write, go = plan("add", contents, 20_000), shared_number()

    def grow():
        wait_until(lambda: go.value)
        write.run(HashIndex.open(path))

    with HashIndex.open(path) as index, Child(grow) as child:
        mapped = index._database.use(lambda file: file.env.info()["map_size"])
        go.value = 1
        assert child.result() is None
        assert (path / "data.mdb").stat().st_size > mapped
        index.backup(path.with_name("copy"))
        assert holds(index, write.after)


def test_killed_readers_hold_no_pages(path, contents):
    def read_and_die():
        batches = HashIndex.open(path).batches(1)
        next(batches)
        os.kill(os.getpid(), signal.SIGKILL)

    with HashIndex.open(path) as index:
        assert in_child(read_and_die, beside=index) == signal.SIGKILL
        before = index.stats()["file_bytes"]
        for mark in range(50):
            index.update("item-0", metadata={"mark": mark})
        assert index.stats()["file_bytes"] < before + 100_000  # the updates write over 600,000


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
def test_a_reader_survives_its_own_process_copying_the_folder(path, contents):
    """Closing any descriptor of the lock file drops the process's locks on it."""
    write, go = plan("upsert", contents), shared_number()

    def write_later():
        wait_until(lambda: go.value)
        with HashIndex.open(path) as other:
            for _ in range(5):
                write.run(other)
                other.optimize()

    with Child(write_later) as child, HashIndex.open(path) as index:
        batches = index.batches(100)
        first = next(batches)
        shutil.copytree(path, path.with_name("copy"))
        go.value = 1
        assert child.result() is None
        codes = b"".join(rows.codes.tobytes() for rows in [first, *batches])
        assert codes == contents.rows()["codes"]
        assert holds(index, write.after)


def test_a_namesake_process_in_another_container_is_named_as_the_cause(path):
    ready = shared_number()

    def pose_as_parent():
        with HashIndex.open(path), (path / "lock.mdb").open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, os.getppid())  # how LMDB marks a live process
            ready.value = 1
            time.sleep(60)

    with Child(pose_as_parent):
        wait_until(lambda: ready.value)
        with pytest.raises(IndexBusyError, match="PID namespace"):
            HashIndex.open(path)
    HashIndex.open(path).close()


@pytest.mark.parametrize("how", ["delete", "move", "rebuild", "replace the file"])
def test_no_write_goes_to_an_index_that_is_gone(index, path, original, how):
    if how == "move":
        path.rename(path.with_name("moved"))
    elif how == "replace the file":
        Path(shutil.copy(original[0] / "data.mdb", path / "new")).replace(path / "data.mdb")
    else:
        shutil.rmtree(path)
    if how == "rebuild":
        workload.create(path, 5)
    with pytest.raises(IndexNotFoundError, match="while open"):
        index.delete("item-0")
    if how == "rebuild":
        with HashIndex.open(path) as rebuilt:
            assert len(rebuilt) == 5

"""One index among threads, handles, forks and other processes."""

import copy
import fcntl
import gc
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

import hashdb
from hashdb import (
    ClosedIndexError,
    ConflictError,
    HashIndex,
    IndexBusyError,
    IndexNotFoundError,
    ReadOnlyError,
)
from hashdb.store import datafile
from tests.trust.support import as_lists, holds, in_child, in_thread, plan, random_codes, ranking
from tools import workload
from tools.soak import Child, shared_number
from tools.workload import VECTORS, read_hits


@pytest.fixture
def restless():
    """Threads take turns far more often than usual."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture
def small_map(monkeypatch):
    monkeypatch.setattr(datafile, "MIN_MAP_BYTES", 1 << 16)


def in_threads(function, n=4):
    return [future.result(60) for future in [in_thread(function, number) for number in range(n)]]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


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


def test_a_nested_read_goes_on_while_another_thread_waits_to_fork(index):
    def ids():
        forks.append(in_thread(in_child, len, index))
        time.sleep(0.1)
        yield from (id for id in ["item-5", "absent"] if id in index)

    forks = []
    assert in_thread(index.get, ids()).result(30).ids.tolist() == ["item-5"]
    assert forks[0].result(30) == len(index)


def test_a_handle_from_before_a_fork_works_on_both_sides(index, contents):
    first = plan("upsert", contents)
    second = plan("delete", first.after)

    def in_the_child():
        assert holds(index, contents)
        first.run(index)
        assert in_child(holds, index, first.after) is True
        index.close()

    read_hits(index, 0)
    assert in_child(in_the_child) is None
    assert holds(index, first.after)
    second.run(index)
    assert in_child(holds, index, second.after) is True


def test_forks_while_other_threads_read_and_write(tmp_path, restless):
    codes, stop = random_codes(10), threading.Event()
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:

        def add_and_read():
            ids = index.add(codes=codes)
            assert np.array_equal(index.get(ids).codes, codes) and len(index) % 10 == 0

        def repeat():
            done = 0
            while not stop.wait(0.001):
                add_and_read()
                done += 1
            return done

        threads = [in_thread(repeat) for _ in range(2)]
        try:
            assert [in_child(add_and_read) for _ in range(15)] == [None] * 15
        finally:
            stop.set()
        batches = 15 + sum(thread.result(30) for thread in threads)
        assert len(index) == 10 * batches
        index.check()


def test_a_child_forked_in_a_write_does_not_keep_the_writers_lock(index):
    with ExitStack() as children:
        index.add(
            VECTORS[0], ids="a", progress=lambda *_: children.enter_context(Child(time.sleep, 60))
        )
        assert in_thread(index.delete, "a").result(30) == 1


def test_an_iterator_keeps_its_snapshot_through_writes_and_through_a_fork(index, contents):
    batches = index.batches(100)
    ids = next(batches).ids.tolist()
    in_child(index.close)
    ids += next(batches).ids.tolist()
    for kind in ("upsert", "delete where", "optimize", "reencode", "optimize"):
        plan(kind, contents).run(index)
    rest = list(batches)
    assert ids + [id for rows in rest for id in rows.ids] == contents.rows()["ids"]
    assert b"".join(rows.codes.tobytes() for rows in rest) == contents.rows()["codes"][200 * 8 :]


def test_an_iterator_that_lost_its_snapshot_says_so(index):
    batches = index.batches(100)
    next(batches)
    in_child(index.delete, "item-300")
    with pytest.raises(ConflictError, match="start the read again"):
        next(batches)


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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_limit_on_address_space_is_enough(path, contents):
    def run():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        with HashIndex.open(path) as index:
            write = plan("add", contents)
            write.run(index)
            return holds(index, write.after)

    assert in_child(run) is True


def test_500_indexes_are_open_at_once_under_the_usual_descriptor_limit(tmp_path):
    def run():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        HashIndex.create(tmp_path / "blank", n_bits=16).close()
        copies = [shutil.copytree(tmp_path / "blank", tmp_path / str(n)) for n in range(500)]
        indexes = list(map(HashIndex.open, copies))
        for number, index in enumerate(indexes):
            index.add(codes=divmod(number, 256), ids=number)
        for number, index in enumerate(indexes):
            assert as_lists(index.search(codes=divmod(number, 256))) == ([0], [number])

    assert in_child(run) is None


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


@pytest.mark.skipif(os.getuid() == 0, reason="root may write anywhere")
def test_missing_permissions_name_the_way_to_open(path, contents):
    (path / "data.mdb").chmod(0o444)
    with pytest.raises(ReadOnlyError, match="readonly=True"):
        HashIndex.open(path)
    with HashIndex.open(path, readonly=True) as index:
        assert holds(index, contents)
    (path / "lock.mdb").chmod(0o444)
    with pytest.raises(ReadOnlyError, match="immutable=True"):
        HashIndex.open(path, readonly=True)
    with HashIndex.open(path, immutable=True) as index:
        assert holds(index, contents)


def test_an_install_with_no_writable_cache_compiles_and_serves(path, tmp_path):
    """A file stands where each cache folder would go, which stops root too."""
    install = tmp_path / "install"
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(hashdb.__file__).parent, install / "hashdb", ignore=ignored)
    for source in list(package.rglob("__init__.py")):
        source.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home/x"))
    script = (
        "import sys, hashdb, hashdb.store.kernels as kernels\n"
        "index = hashdb.HashIndex.open(sys.argv[1], immutable=True)\n"
        "print(hashdb.__file__, index.count())\n"
        "assert kernels.copy_rows.signatures and 'sklearn' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, path],
        cwd=install,
        env=os.environ | blocked,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [str(package / "__init__.py"), "600"]
    assert not list(tmp_path.rglob("*.kernel"))

"""Ctrl-C and a full disk leave the last commit and a usable handle."""

import os
import resource
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from unittest import mock

import numpy as np
import pytest

from hashdb import HashIndex, ReadOnlyError, StorageError
from hashdb.kernels.threads import map_threads
from hashdb.store import writer
from tests.trust.small_disk import fill, on_small_disk
from tests.trust.support import as_lists, holds, in_child, in_thread, plan, random_codes
from tools import workload
from tools.soak import recover
from tools.workload import read_hits

WATCHED = ("contextlib.py", "gate.py", "system.py", "locks.py", "lockfile.py", "environment.py")
WATCHED += ("database.py", "datafile.py", "threads.py", "writer.py", "index.py")


def run_watched(action, on_place):
    """Call `on_place` wherever Python looks for signals in the code that handles locks."""

    def watch(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename.endswith(WATCHED):
            on_place((frame.f_code, frame.f_lasti, event))

    sys.setprofile(watch)
    try:
        action()
    finally:
        sys.setprofile(None)


def interruptions(action):
    """Interrupt `action` at the first and last visit of each place, and yield the exception.

    Keeping it keeps its frames alive, as a notebook does.
    """
    places = []
    run_watched(action, places.append)
    last = {place: step for step, place in enumerate(places)}
    for step in sorted({*last.values(), *map(places.index, last)}):

        def interrupt(_, steps=count(), step=step):  # noqa: B008
            if next(steps) == step:
                raise KeyboardInterrupt

        try:
            run_watched(action, interrupt)
        except KeyboardInterrupt as error:
            yield error


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_in_a_write_leaves_whole_batches_and_no_lock(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=8) as index:
        kept = []
        for error in interruptions(lambda: index.add(codes=[[1], [2], [3]])):
            kept.append(error)
            assert in_thread(index.delete, [-1]).result(10) == index.delete([-1]) == 0
            assert len(index) % 3 == 0
        index.check()
        assert index.get(range(len(index))).codes.ravel().tolist() == [1, 2, 3] * (len(index) // 3)
        assert 0 < len(index) // 3 < len(kept)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_in_opening_reading_or_closing_leaves_the_index_usable(path, contents):
    def session():
        with HashIndex.open(path, readonly=True) as index:
            next(index.batches(1))

    def use():
        with HashIndex.open(path) as index:
            return read_hits(index, 0)

    expected, tried = contents.hits(0), 0
    for error in interruptions(session):
        assert in_thread(use).result(10) == expected
        error.__traceback__ = None
        tried += 1
    assert tried > 50


def test_ctrl_c_anywhere_in_sharing_work_leaves_the_threads_usable():
    def run():
        errors = list(interruptions(lambda: map_threads(time.sleep, [0.001] * 4, 2)))
        both = threading.Barrier(2, timeout=10)
        assert sorted(map_threads(lambda _: both.wait(), range(2), 2)) == [0, 1]
        return len(errors)

    assert in_child(run) > 5


def test_ctrl_c_stops_the_copying_of_a_backup(index):
    class SlowCopy:
        """Like LMDB's, it ends only when a write fails, and serves no signal itself."""

        def copyfd(self, descriptor, compact):
            assert threading.current_thread() is not threading.main_thread()
            os.write(descriptor, b"page")
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                os.write(descriptor, b"page")
                time.sleep(0.001)

    def copy(file):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        with mock.patch.object(file, "env", SlowCopy()), pytest.raises(KeyboardInterrupt):
            file.copy(index.path.parent)
        return (index.path.parent / "data.mdb").stat().st_size

    assert in_child(index._database.use, copy) > 0


def test_ctrl_c_in_a_search_on_several_threads_leaves_none_reading(tmp_path):
    codes = random_codes(400_000)
    with HashIndex.create(tmp_path / "index", n_bits=64, threads=1) as index:
        index.add(codes=codes)
        expected = as_lists(index.search(codes=codes[:8]))

    def run():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in np.linspace(1e-5, 1e-3, 100):
            with HashIndex.open(tmp_path / "index", threads=2) as index:
                assert as_lists(index.search(codes=codes[:8])) == expected
                with suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    for _ in range(1000):
                        index.search(codes=codes[:8])

    assert in_child(run) is None


@pytest.mark.parametrize("call", ["add", "optimize", "reencode"])
def test_ctrl_c_after_stages_were_committed_changes_nothing(index, contents, monkeypatch, call):
    def interrupt(*_):
        raise KeyboardInterrupt

    deletion = plan("delete", contents)
    deletion.run(index)
    monkeypatch.setattr(writer, "STAGE_BYTES", 1000)
    arguments = {
        "add": {"X": workload.VECTORS, "ids": list(map(str, range(len(workload.VECTORS))))},
        "reencode": {"model": workload.model(1)},
    }
    with pytest.raises(KeyboardInterrupt):
        getattr(index, call)(**arguments.get(call, {}), progress=interrupt)
    assert recover(index, deletion.after, deletion) is deletion.after


@pytest.mark.parametrize("stage_bytes", [20_000, writer.STAGE_BYTES])
def test_a_file_size_limit_refuses_the_write_and_nothing_else(path, contents, stage_bytes):
    def run():
        writer.STAGE_BYTES, write = stage_bytes, plan("add", contents, 10_000)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with HashIndex.open(path) as index:
            size = (path / "data.mdb").stat().st_size
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + 200_000, limits[1]))
            with pytest.raises(StorageError, match="free space"):
                write.run(index)
            assert holds(index, contents)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            write.run(index)
            return holds(index, write.after)

    assert in_child(run) is True


@pytest.mark.parametrize("kind", ["add", "upsert", "reencode", "vacuum"])
def test_a_full_disk_refuses_the_write_until_there_is_room(path, contents, kind):
    def run(disk):
        write = plan(kind, contents, 3000)
        with HashIndex.open(shutil.copytree(path, disk.path / "index")) as index:
            index.vacuum()  # no free pages inside the file
            before = sorted(index.path.iterdir())
            filler = fill(disk.path)
            with pytest.raises(StorageError):
                write.run(index)
            assert holds(index, contents) and sorted(index.path.iterdir()) == before
            filler.unlink()
            write.run(index)
            assert holds(index, write.after)

    on_small_disk(path.parent, run)


@pytest.mark.parametrize("kind", ["build", "backup"])
def test_a_new_index_that_does_not_fit_leaves_nothing(index, contents, kind):
    def run(disk):
        new = disk.path / "new"
        for spare in count(0, 20 << 10):
            filler = fill(disk.path, spare)
            try:
                index.backup(new) if kind == "backup" else workload.create(new, len(index))
                break
            except StorageError:
                assert list(disk.path.iterdir()) == [filler]
        assert spare > 0
        with HashIndex.open(new, immutable=True) as copy:
            assert holds(copy, contents)

    on_small_disk(index.path.parent, run)


def test_an_index_without_its_lock_file_on_a_full_disk(index, contents):
    def run(disk):
        index.backup(disk.path / "copy")
        (disk.path / "copy/lock.mdb").unlink(missing_ok=True)
        fill(disk.path)
        with pytest.raises(StorageError, match="No space"):
            HashIndex.open(disk.path / "copy")
        with HashIndex.open(disk.path / "copy", immutable=True) as copy:
            assert holds(copy, contents)

    on_small_disk(index.path.parent, run)


def test_a_read_only_file_system_needs_immutable_and_says_so(path, contents):
    def run(disk):
        copy = shutil.copytree(path, disk.path / "index")
        disk.make_read_only()
        for readonly in (False, True):
            with pytest.raises(ReadOnlyError, match="immutable=True"):
                HashIndex.open(copy, readonly=readonly)
        with pytest.raises(StorageError, match="Read-only"):
            HashIndex.create(disk.path / "new", n_bits=8)
        with HashIndex.open(copy, immutable=True) as index:
            assert holds(index, contents)
            index.backup(path.with_name("backup"))

    on_small_disk(path.parent, run)
    with HashIndex.open(path.with_name("backup")) as index:
        assert holds(index, contents)

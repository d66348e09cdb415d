"""Few descriptors, little address space, no permission to write, and other operating systems."""

import fcntl
import os
import re
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
from _multiprocessing import SemLock, sem_unlink
from pathlib import Path

import pytest

import hashdb
from hashdb import HashIndex, ReadOnlyError, StorageError
from hashdb.store.lockfile import MAX_READERS, LockFile
from tests.trust.support import as_lists, holds, in_child, in_thread, plan

NOBODY = 65534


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


def test_a_busy_index_is_not_waited_for_when_descriptors_run_short(tmp_path):
    def run():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        busy = HashIndex.create(tmp_path / "busy", n_bits=8)
        inside, done = threading.Event(), threading.Event()
        in_thread(busy._database.read, lambda _: (inside.set(), done.wait()))
        inside.wait()
        others = [HashIndex.create(tmp_path / str(n), n_bits=8) for n in range(12)]
        return sum(map(len, others))

    assert in_thread(in_child, run).result(20) == 0


def test_one_read_too_many_names_the_limit(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=8) as index:
        index.add(codes=[[1], [2]])
        iterators = [index.batches(1) for _ in range(MAX_READERS + 3)]
        with pytest.raises(StorageError, match="2,046 reads running") as caught:
            list(map(next, iterators))
        assert "max_readers" not in str(caught.value)
        iterators.clear()
        assert len(index) == 2


def test_missing_permissions_name_the_way_to_open(original, contents):
    def run():
        with HashIndex.open(path, readonly=True) as index:
            holds(index, contents)  # loads all code, which another user might not be able to read
        if os.getuid() == 0:  # who may write anywhere
            for file in (path.parent, path, *path.iterdir()):
                os.chown(file, NOBODY, NOBODY)
            os.setuid(NOBODY)
        (path / "data.mdb").chmod(0o444)
        with pytest.raises(ReadOnlyError, match="readonly=True"):
            HashIndex.open(path)
        with HashIndex.open(path, readonly=True) as index:
            assert holds(index, contents)
        (path / "lock.mdb").chmod(0o444)
        with pytest.raises(ReadOnlyError, match="immutable=True"):
            HashIndex.open(path, readonly=True)
        with HashIndex.open(path, immutable=True) as index:
            return holds(index, contents)

    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        path = shutil.copytree(original[0], Path(folder, "index"))
        assert in_child(run) is True


@pytest.mark.parametrize("call", ["vacuum", "backup"])
def test_on_macos_a_copy_leaves_the_drives_cache_before_it_is_put_in_place(path, call):
    def run():
        index = HashIndex.open(path)
        flushed, real_replace, real_rename = set(), os.replace, os.rename

        def after_flush(move):
            def checked(source, target):
                data = Path(source, "data.mdb") if Path(source).is_dir() else Path(source)
                assert data.name != "data.mdb" or data.stat().st_ino in flushed
                move(source, target)

            return checked

        sys.platform, fcntl.F_FULLFSYNC = "darwin", 51
        fcntl.fcntl = lambda file, command: command == 51 and flushed.add(os.fstat(file).st_ino)
        os.replace, os.rename = after_flush(real_replace), after_flush(real_rename)
        index.vacuum() if call == "vacuum" else index.backup(index.path / "copy")
        return index.path.stat().st_ino in flushed

    assert in_child(run) is True


@pytest.mark.parametrize("value", [0, 1], ids=["held", "free"])
def test_on_macos_a_killed_writers_semaphore_and_commit_are_recovered(tmp_path, value):
    """The lock file is laid out as by an LMDB that was built with MDB_USE_POSIX_SEM."""
    layout, name = struct.Struct("=8x32sQ16x32s"), f"/MDBw{os.getpid()}"
    (tmp_path / "lock.mdb").write_bytes(layout.pack(b"/MDBr", 6, name.encode()))
    semaphore = SemLock(1, value, 5, name, False)
    try:
        LockFile(tmp_path).recover(7)
        assert [semaphore.acquire(False), semaphore.acquire(False)] == [True, False]
    finally:
        sem_unlink(name)
    assert layout.unpack((tmp_path / "lock.mdb").read_bytes())[1] == 7


def test_only_one_module_makes_calls_that_some_systems_lack():
    calls = r"import (fcntl|resource)|os\.(fsync|chown|fork|register_at_fork|sched_|posix_)"
    package = Path(hashdb.__file__).parent
    found = [path.name for path in package.rglob("*.py") if re.search(calls, path.read_text())]
    assert found == ["system.py"]


WINDOWS = """
import os, sys, numba, numpy, pytest, sklearn.base, sklearn.utils.validation

sys.modules["fcntl"] = sys.modules["resource"] = None
del os.O_DIRECTORY, os.pread, os.chown
fork_hooks, platform = os.register_at_fork, sys.platform
del os.register_at_fork
sys.platform = "win32"
import hashdb.kernels.gate
os.register_at_fork, sys.platform = fork_hooks, platform  # which the standard library needs here

from hashdb import LSH, Encoder, HashIndex, StorageError

X = numpy.random.default_rng(0).normal(size=(50, 4))
model = LSH(16).fit(X)
model.encoder_.save("model")
assert numpy.array_equal(Encoder.load("model").encode(X), model.transform(X))
for call in (HashIndex.open, HashIndex.create, lambda path: HashIndex.build(path, X)):
    with pytest.raises(StorageError, match="needs Linux or macOS"):
        call("index")
assert os.listdir() == ["model"]
"""


def test_on_windows_models_work_and_an_index_gives_one_clear_error(tmp_path):
    source = {"PYTHONPATH": str(Path(hashdb.__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-c", WINDOWS], cwd=tmp_path, env=os.environ | source, check=True
    )

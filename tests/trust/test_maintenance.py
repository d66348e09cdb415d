"""Backup, vacuum and reencode."""

import os
import stat
import threading
import time

import numpy as np
import pytest

from hashdb import LSH, HashIndex, IndexBusyError, IndexExistsError
from hashdb.store import folders
from tests.trust.support import holds, in_child, in_thread, plan
from tools import soak, workload
from tools.soak import Child, require_one_of
from tools.workload import VECTORS, read_hits


def file_bytes(path):
    return (path / "data.mdb").stat().st_size


def modes(*paths):
    return [stat.S_IMODE(path.stat().st_mode) for path in paths]


def test_a_backup_is_compact_independent_and_as_private(index, path, contents):
    for _ in range(3):
        write = plan("reencode", contents)
        write.run(index)
        contents = write.after
    path.chmod(0o700)
    (path / "data.mdb").chmod(0o600)
    dest = path.parent / "new/folders/copy"
    index.backup(dest)
    assert file_bytes(dest) < file_bytes(path)
    assert modes(dest, dest / "data.mdb") == [0o700, 0o600]
    with HashIndex.open(dest) as copy:
        write = plan("upsert", contents)
        write.run(copy)
        assert holds(copy, write.after) and holds(index, contents)


def test_a_backup_never_overwrites(index, path):
    (path.parent / "file").write_text("mine")
    for dest in (path, path.parent, path.parent / "file"):
        with pytest.raises(IndexExistsError):
            index.backup(dest)
    assert (path.parent / "file").read_text() == "mine"


def test_backups_beside_a_writer_each_hold_one_commit(index, path, contents):
    acknowledged = soak.shared_number()
    stream = workload.writes(contents, 0, 600, "vacuum")

    def write():
        for write in stream:
            write.run(index)
            acknowledged.value += 1
            time.sleep(0.002)

    with Child(write):
        spans, deadline = [], time.monotonic() + 120
        while not acknowledged.value:
            assert time.monotonic() < deadline, "the writer never wrote"
            time.sleep(0.01)
        for number in range(5):
            oldest = acknowledged.value
            index.backup(path.with_name(str(number)))
            spans.append(slice(oldest, acknowledged.value + 2))
    states = [contents, *(next(stream).after for _ in range(spans[-1].stop))]
    for number, span in enumerate(spans):
        with HashIndex.open(path.with_name(str(number))) as copy:
            require_one_of(copy, states[span])


def test_of_two_builds_at_one_path_one_wins(tmp_path):
    with pytest.raises(IndexExistsError), HashIndex.creating(tmp_path / "index", n_bits=8):
        HashIndex.create(tmp_path / "index", n_bits=16).close()
    with HashIndex.open(tmp_path / "index") as index:
        assert index.n_bits == 16 and list(tmp_path.iterdir()) == [index.path]


def test_vacuum_gives_back_what_a_prune_saved(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=256) as index:
        codes = np.random.default_rng(0).integers(0, 256, (30_000, 32), np.uint8)
        index.add(codes=codes)
        before = file_bytes(index.path)
        index.apply_prune(workload.prune_report(list(range(32)), 256))
        index.vacuum()
        assert file_bytes(index.path) < before / 4
        assert np.array_equal(index.get(range(30_000)).codes, codes[:, :4])


def test_vacuum_keeps_modes_owners_and_other_handles(index, path, contents):
    files = [path / "data.mdb", path / "lock.mdb"]
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    for file in files:
        file.chmod(0o660)
        os.chown(file, *owner)
    with HashIndex.open(path, readonly=True) as other:
        batches = other.batches(500)
        next(batches)
        index.vacuum()
        assert next(batches).ids.tolist() == contents.rows()["ids"][500:]
        assert holds(other, contents)
    assert modes(*files) == [0o660] * 2
    assert [(file.stat().st_uid, file.stat().st_gid) for file in files] == [owner] * 2


@pytest.mark.parametrize("inherited", [False, True])
def test_vacuum_is_refused_while_another_process_has_the_index(path, contents, inherited):
    ready = soak.shared_number()

    def keep_open():
        with early or HashIndex.open(path, readonly=True):
            ready.value = 1
            time.sleep(60)

    early = HashIndex.open(path) if inherited else None
    with Child(keep_open) as child, early or HashIndex.open(path) as index:
        while not (ready.value or child.ended(0.001)):
            pass
        with pytest.raises(IndexBusyError, match="another process has"):
            index.vacuum()
        child.process.kill()
        child.process.join()
        with pytest.raises(soak.BrokenPromise, match="another process has"):
            in_child(index.vacuum)  # the refusal left this process announced
        index.vacuum()
        assert holds(index, contents)


def test_reads_go_on_while_a_vacuum_copies(index, contents, monkeypatch):
    copy_database, hits = folders.copy_database, []

    def copy_and_read(*arguments):
        copy_database(*arguments)
        hits.append(in_thread(read_hits, index, 0).result(30))

    monkeypatch.setattr(folders, "copy_database", copy_and_read)
    index.vacuum()
    assert hits == [contents.hits(0)]


def test_searches_in_other_threads_are_right_across_vacuums(index, contents):
    stop, expected = threading.Event(), contents.hits(0)

    def search():
        while not stop.wait(0.0001):
            assert read_hits(index, 0) == expected

    threads = [in_thread(search) for _ in range(2)]
    for _ in range(10):
        index.vacuum()
    stop.set()
    assert [thread.result(30) for thread in threads] == [None] * 2


def test_reencode_takes_wider_vectors_in_any_order(index, contents):
    wide = np.random.default_rng(0).normal(size=(600, 20)).astype(np.float32)
    model, ids = LSH(200, random_state=0).fit(wide), np.array(contents.rows()["ids"])
    index.delete(ids[:100])
    index.reencode(model, ((ids[part], wide[part]) for part in np.split(np.arange(600)[::-1], 3)))
    rows = index.get(ids[100:])
    assert np.array_equal(rows.codes, model.transform(wide[100:]))
    assert np.array_equal(rows.vectors, wide[100:])
    assert index.search(wide[333], 1, rerank=5).ids.tolist() == ["item-333"]
    index.check()


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (([], VECTORS[:0]), "leaves out 1 rows, such as id 'item-599'"),
        ((["item-599"], VECTORS[:2]), "1 ids for 2 vectors"),
        ((["item-599"], VECTORS[:1] * np.nan), "NaN"),
    ],
)
def test_a_refused_reencode_keeps_the_old_model_and_codes(index, contents, last, message):
    with pytest.raises(ValueError, match=message):
        index.reencode(workload.model(1), [(contents.rows()["ids"][:599], VECTORS[:599]), last])
    assert holds(index, contents)

"""Both sides of a fork go on, whatever the other threads were doing."""

import importlib
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

import hashdb
from hashdb import ConflictError, HashIndex, IndexBusyError
from tests.trust.support import holds, in_child, in_thread, plan, random_codes, wait_until
from tools.soak import Child
from tools.soak.sharing import fork_beside_first_calls
from tools.workload import VECTORS, read_hits


def inside_a_read(index, action):
    """Act as a generator of ids or a signal handler can."""
    return index._database.read(lambda _: action())


def forked(action):
    """The result of `action` in a child, which must not take long."""
    with Child(action) as child:
        return child.result(10)


@pytest.mark.parametrize("name", ["hashdb.trial_slow", "trial_slow"])
def test_a_fork_waits_for_an_import_that_hashdb_began(tmp_path, name):
    """The slow module is a part of hashdb, or a library that one of its functions imports."""
    (tmp_path / "trial_slow.py").write_text("import time; time.sleep(0.2); ANSWER = 42")
    (tmp_path / "trial_lazy.py").write_text("def call(): import trial_slow")

    def run():
        hashdb.__path__.append(str(tmp_path))
        sys.path.append(str(tmp_path))
        if name == "trial_slow":
            in_thread(importlib.import_module("hashdb.trial_lazy").call)
        else:
            in_thread(importlib.import_module, name)
        wait_until(lambda: name in sys.modules)
        return forked(lambda: importlib.import_module(name).ANSWER)

    assert in_child(run) == 42


def test_a_fork_beside_the_first_calls_of_a_fresh_process(path):
    fork_beside_first_calls(path, delay=0.05, compiles=False)


def test_a_fork_does_not_wait_for_a_program_that_runs_inside_an_import(tmp_path, index):
    (tmp_path / "trial_program.py").write_text("import time; time.sleep(100)")

    def run():
        sys.path.append(str(tmp_path))
        in_thread(importlib.import_module, "trial_program")
        wait_until(lambda: "trial_program" in sys.modules)
        return forked(lambda: len(index))

    assert in_child(run) == len(index)


def test_a_fork_waits_for_the_compiler_and_reads_go_on_meanwhile(index):
    compiling = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            compiling.set()
            time.sleep(0.2)
            return len(index)

    thread = in_thread(compile_slowly)
    compiling.wait(30)
    assert forked(lambda: numba.njit(lambda: 42)()) == 42
    assert thread.result(30) == len(index)


@pytest.mark.parametrize("read_first", [0, 1])
@pytest.mark.parametrize("inner", ["read", "open", "write"])
def test_a_read_of_one_index_may_use_another_while_a_thread_waits_to_fork(
    tmp_path, read_first, inner
):
    def run():
        both = [HashIndex.create(tmp_path / name, n_bits=8) for name in "ab"]
        outer, other = both[read_first], both[1 - read_first]
        other.add(codes=[[1], [2]])

        def use_the_other():
            if inner == "write":  # it has the writer's lock when the fork's pause stops it
                futures.append(in_thread(lambda: other.add(codes=[3], progress=nap)))
            futures.append(in_thread(forked, lambda: len(outer)))
            nap()
            if inner == "open":
                HashIndex.open(other.path).close()
            elif inner == "write":
                other.delete(0)
            return sum(1 in other for _ in range(300))

        futures = []
        assert in_thread(inside_a_read, outer, use_the_other).result(10) == 300
        assert futures[-1].result(10) == 0

    def nap(*_):
        time.sleep(0.03)

    assert in_child(run) is None


def fork_twice_from_inside_reads(path):
    index, both = HashIndex.open(path), threading.Barrier(2, timeout=30)

    def refused():
        with pytest.raises(IndexBusyError, match="forked in the middle of a read"):
            len(index)

    def fork():
        both.wait()
        return forked(refused)

    threads = [in_thread(inside_a_read, index, fork) for _ in range(2)]
    assert [thread.result(20) for thread in threads] == [None, None]
    return len(index)


def test_two_threads_fork_from_inside_reads(index, contents):
    """In a fresh process, since another library's fork hook could hold one thread back."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(fork_twice_from_inside_reads, index.path).result() == len(index)
    assert holds(index, contents)


def test_a_child_frees_no_slot_of_a_read_that_a_traceback_keeps(index):
    """The parent would later free the slot again, and so end whichever read had it by then."""

    def slots():
        return index._database.use(lambda file: file.env.readers()).count("\n") - 1

    with pytest.raises(KeyError) as caught:
        index.get("absent")
    in_child(index.close)
    batches = index.batches(1)
    next(batches)
    len(index)
    taken = slots()
    del caught
    assert slots() == taken > 0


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

"""One writer beside readers in other processes, in threads on its handle, and in forks of it."""

import signal
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hashdb import ConflictError, HashIndex
from tools import workload
from tools.soak.harness import BrokenPromise, Child, as_if_large, require_one_of, shared_number
from tools.workload import Contents, Write, read_hits, read_rows, writes

MAX_FILE_BYTES = 64 << 20


def write_beside_readers(
    path: Path,
    seconds: float,
    readers: int,
    rows: int,
    seed: int,
    stream: Callable[..., Iterator[Write]] = writes,
    rich: bool = False,
) -> tuple[Counter[str], list[int]]:
    """Count the writes and each kind of read, and list the file's size after each write.

    There are `readers` processes, as many threads, and one more thread that forks for each read.
    """
    contents = workload.create(path, rows, rich)
    plan, acknowledged, stop = (contents, seed, rows, "vacuum"), shared_number(), shared_number()
    sizes, tally = [], Counter[str]()

    def keep_reading(read: Callable[..., Any]) -> int:
        return _keep_reading(read, contents, stream(*plan), acknowledged, stop)

    def in_own_process() -> int:
        with HashIndex.open(path, readonly=True) as own:
            return keep_reading(partial(_read, own))

    with ExitStack() as stack:
        children = [stack.enter_context(Child(in_own_process)) for _ in range(readers)]
        index = stack.enter_context(HashIndex.open(path))
        pool = stack.enter_context(ThreadPoolExecutor(readers + 1))
        stack.callback(setattr, stop, "value", 1)
        ways = [_read_in_fork] + [_read_in_thread] * readers
        threads = [pool.submit(keep_reading, partial(way, index)) for way in ways]
        deadline = time.monotonic() + seconds
        for write in stream(*plan):
            with as_if_large() if acknowledged.value % 2 else nullcontext():
                write.run(index)
            acknowledged.value += 1
            sizes.append((path / "data.mdb").stat().st_size)
            failed = any(one.ended() for one in children) or any(one.done() for one in threads)
            if failed or time.monotonic() > deadline:
                break
        stop.value = 1
        for child in children:
            tally["in processes"] += _unless_killed(child.result())
        tally["in forks"], *in_threads = (thread.result(120) for thread in threads)
        tally.update({"in threads": sum(in_threads), "writes": acknowledged.value})
        require_one_of(index, [write.after])
    if max(sizes) > MAX_FILE_BYTES:
        raise BrokenPromise(f"the file grew to {max(sizes):,} bytes for about {rows:,} rows")
    return tally, sizes


def _read(index: HashIndex, query: int | None) -> Any:
    """A query's hits, or all rows."""
    while query is None:
        try:
            return read_rows(index)
        except ConflictError:  # a fork and a write ended the iterator, as documented
            pass
    return read_hits(index, query)


def _read_in_thread(index: HashIndex, query: int | None) -> Any:
    time.sleep(0.002)  # else the writer would wait for the interpreter's lock after every call
    return _read(index, query)


def _read_in_fork(index: HashIndex, query: int | None) -> Any:
    def take_the_lock_and_read() -> Any:
        index.delete("absent")
        return _read(index, query)

    time.sleep(np.random.default_rng(query).uniform(0, 0.1))
    with Child(take_the_lock_and_read) as child:
        return _unless_killed(child.result())


def _unless_killed(result: Any) -> Any:
    if isinstance(result, signal.Signals):
        raise BrokenPromise(f"a reader died of {result.name}")
    return result


def _keep_reading(
    read: Callable[[int | None], Any],
    contents: Contents,
    stream: Iterator[Write],
    acknowledged: Any,
    stop: Any,
) -> int:
    """Each read must equal one commit, and none older than was acknowledged when it began."""
    states = deque([(0, contents)])
    for reads in count(1):
        query = None if reads % 20 == 2 else reads % len(workload.VECTORS)
        last, oldest = stop.value, acknowledged.value
        found = read(query)
        newest = acknowledged.value + 1
        while states[-1][0] < newest:
            states.append((states[-1][0] + 1, next(stream).after))
        while states[0][0] < oldest:
            states.popleft()
        if not any(
            found == (one.rows() if query is None else one.hits(query)) for _, one in states
        ):
            raise BrokenPromise(f"a read matches none of the writes {oldest} to {newest}")
        if last:
            break
    return reads


_FIRST_CALLS = """
import hashdb, os, signal, sys, threading, time

def first_calls(compiles):
    if compiles:  # the first kernel that is needed seems not to be in the cache
        from hashdb.kernels.cache import KernelCache
        load = KernelCache.load_overload
        KernelCache.load_overload = lambda *_: setattr(KernelCache, "load_overload", load)
    with hashdb.HashIndex.open(sys.argv[1]) as index:
        index.upsert([9.0] * 12, ids="first")
        return index.search([9.0] * 12, 1, ids=["first"]).ids.tolist() == ["first"]

signal.alarm(240)
done = []
thread = threading.Thread(target=lambda: done.append(first_calls(sys.argv[3] == "True")))
thread.start()
time.sleep(float(sys.argv[2]))
if os.fork() == 0:
    signal.alarm(120)
    os._exit(0 if first_calls(False) else 1)
thread.join()
sys.exit(os.wait()[1] != 0 or done != [True])
"""


def fork_beside_first_calls(path: Path, delay: float, compiles: bool) -> None:
    """In a fresh process, fork while a thread imports, loads kernels, writes and searches."""
    command = [sys.executable, "-Wignore", "-c", _FIRST_CALLS, path, str(delay), str(compiles)]
    if subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode:
        raise BrokenPromise(f"one side of a fork after {delay:.3f} seconds hung or failed")

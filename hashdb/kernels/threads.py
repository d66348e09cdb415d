"""Spread GIL-free work over the cores."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

_MOST_THREADS = os.cpu_count() or 1
_current_core: Any = getattr(ctypes.PyDLL(None), "sched_getcpu", None)  # Linux has it


def core_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _leave(core: int) -> None:
    """Keep this thread off a core.

    In a virtual machine, Linux often wakes a thread on its waker's core although another is idle,
    and takes longer than a query to move it.
    """
    with suppress(OSError):
        os.sched_setaffinity(0, os.sched_getaffinity(os.getpid()) - {core})


class _Turn:
    """One run of some work on another thread, unless it is ended before it starts."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work: Callable[[], Any] | None = work
        self._running = threading.Lock()
        self.results: list[Any] = []
        self.error: BaseException | None = None
        self._callers_core = _current_core and _current_core()

    def run(self) -> None:
        if _current_core and _current_core() == self._callers_core:
            _leave(self._callers_core)
        with self._running:
            try:
                if self._work is not None:
                    self.results.append(self._work())
            except BaseException as error:
                self.error = error

    def end(self) -> None:
        with self._running:
            self._work = None


class _Pool:
    """Threads that wait for turns. A ThreadPoolExecutor's futures cost as much as a query."""

    def __init__(self) -> None:
        self.turns: SimpleQueue[_Turn] = SimpleQueue()
        self._size = 0

    def grow(self, size: int) -> int:
        """Have `size` threads if the interpreter allows, and return how many of them there are."""
        with suppress(RuntimeError):
            while self._size < size:
                threading.Thread(target=self._serve, name="hashdb", daemon=True).start()
                self._size += 1
        return min(size, self._size)

    def _serve(self) -> None:
        while True:
            self.turns.get().run()


_pool = cache(_Pool)
os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits no threads


def share[R](work: Callable[[], R], threads: int) -> list[R]:
    """Run `work` here and on up to `threads - 1` other threads, and return each run's result.

    `work` must pull its tasks from a shared source until none is left, because a run that has not
    started by then is dropped. No run outlives the call, even after Ctrl-C: they read memory that
    is only valid until then.
    """
    pool = _pool()
    turns = [_Turn(work) for _ in range(pool.grow(min(threads - 1, _MOST_THREADS)))]
    try:
        for turn in turns:
            pool.turns.put(turn)
        results = [work()]
        for turn in turns:
            turn.end()
            if turn.error is not None:
                raise turn.error
            results += turn.results
        return results
    except BaseException:
        for turn in turns:
            turn.end()
        raise


def map_threads[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """`[function(item) for item in items]`, on up to `threads` threads."""
    tasks = list(enumerate(items))
    queue = iter(tasks)
    results: dict[int, R] = {}

    def work() -> None:
        try:
            for position, item in queue:
                results[position] = function(item)
        finally:
            for _ in queue:  # after a failure, leave nothing for the other threads
                pass

    share(work, min(threads, len(tasks)))
    return [results[position] for position, _ in tasks]

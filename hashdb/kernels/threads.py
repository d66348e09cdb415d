"""Spread GIL-free work over the cores."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from hashdb.kernels import gate

_MOST_THREADS = os.cpu_count() or 1


def core_count() -> int:
    """The number of cores that this process may use."""
    return os.process_cpu_count() or 1


class _Turn:
    """One run of some work on another thread, unless it is ended before it starts."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work: Callable[[], Any] | None = work
        self._running = threading.RLock()
        self.results: list[Any] = []
        self.error: BaseException | None = None

    def run(self) -> None:
        if self._running.acquire(blocking=False):
            try:
                if self._work is not None:
                    self.results.append(self._work())
            except BaseException as error:
                self.error = error
            finally:
                self._running.release()

    def end(self) -> None:
        """Wait for the run if it has started. After Ctrl-C, it is safe to call this again."""
        self._work = None
        self._running.acquire()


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
gate.in_child.append(_pool.cache_clear)  # a child inherits no threads


def share[R](work: Callable[[], R], threads: int) -> list[R]:
    """Run `work` here and on up to `threads - 1` other threads, and return each run's result.

    `work` must pull its tasks from a shared source until none is left, because a run that has not
    started by then is dropped. No run outlives the call, even after Ctrl-C: they read memory that
    is only valid until then.
    """
    if threads <= 1:
        return [work()]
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
        _end_all(turns)
        raise


def _end_all(turns: list[_Turn]) -> None:
    while turns:
        try:
            turns[-1].end()
            turns.pop()
        except KeyboardInterrupt:  # a second Ctrl-C must not cut the wait short
            pass


def interruptibly(work: Callable[[], object], stop: Callable[[], None]) -> None:
    """Run one long call of C code so that Ctrl-C is served. `stop` must make it end soon."""
    turn = _Turn(work)
    thread = threading.Thread(target=turn.run, name="hashdb", daemon=True)
    try:
        try:
            thread.start()
        except RuntimeError:  # no thread can start, as while the interpreter exits
            turn.run()
        else:
            thread.join()
    except BaseException:
        try:
            stop()
        finally:
            _end_all([turn])
        raise
    if turn.error is not None:
        raise turn.error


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

"""Spread GIL-free work over the cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="hashdb")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits no threads


def share(work: Callable[[], R], threads: int) -> list[R]:
    """Run `work` here and on up to `threads - 1` other threads, and return each run's result.

    `work` must pull its tasks from a shared source until none is left, because a helper that has
    not started by then is cancelled. No helper outlives the call, even after Ctrl-C: they read
    memory that is only valid until then.
    """
    helpers: list[Future[R]] = []
    try:
        for _ in range(threads - 1):
            try:
                helpers.append(_pool().submit(work))
            except RuntimeError:  # the interpreter is exiting, or allows no more threads
                break
        own = work()
        return [own, *(helper.result() for helper in helpers if not helper.cancel())]
    except BaseException:
        wait([helper for helper in helpers if not helper.cancel()])
        raise


def map_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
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

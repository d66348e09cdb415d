"""Locks between threads, and between processes.

Ctrl-C can strike at the start of any Python function, an `__exit__` too. So each lock here is
released by a `with` block on a built-in object, which nothing can interrupt.
"""

import fcntl
import io
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hashdb.errors import IndexBusyError, IndexNotFoundError

WRITER_LOCK = "writer.lock"

_bookkeeping = threading.RLock()  # held only for a moment, and across a fork
os.register_at_fork(
    before=_bookkeeping.acquire,
    after_in_parent=_bookkeeping.release,
    after_in_child=_bookkeeping.release,
)


class Gate:
    """Knows which threads are inside. Each holds a lock of its own, so they never contend."""

    def __init__(self) -> None:
        self._own = threading.local()
        self._locks: weakref.WeakSet[Any] = weakref.WeakSet()

    def own(self) -> Any:
        """The lock that this thread holds while inside."""
        try:
            return self._own.lock
        except AttributeError:
            lock = threading.RLock()
            with _bookkeeping:
                self._locks.add(lock)
            self._own.lock = lock
            return lock

    def is_inside(self) -> bool:
        """Whether this thread is inside already, as a signal handler or a generator can be."""
        return self.own()._is_owned()

    def drain(self) -> None:
        """Wait for each other thread that is inside now to leave."""
        with _bookkeeping:
            locks = list(self._locks)
        for lock in locks:
            with lock:
                pass

    def after_fork(self) -> None:
        self._locks = weakref.WeakSet([self.own()])


class WritersLock(io.FileIO):
    """In a `with` block, queues behind other writers and gives `begin()`. Closing releases it."""

    def __init__(self, path: Path, begin: Callable[[], Any]) -> None:
        super().__init__(path, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666))
        self._begin, self._descriptor = begin, self.fileno()
        self.thread: int | None = None

    def __enter__(self) -> Any:
        try:
            self.thread = threading.get_ident()
            fcntl.flock(self, fcntl.LOCK_EX)
            return self._begin()
        except BaseException:
            self.close()
            raise

    def disown(self) -> None:
        """Close it in a forked child, even if the fork caught another thread half way there."""
        self.close()
        with suppress(OSError):
            if os.path.samestat(os.fstat(self._descriptor), Path(self.name).stat()):
                os.close(self._descriptor)


class Folder:
    """An index's folder, held open with a shared lock that tells others it is in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writers: weakref.WeakSet[WritersLock] = weakref.WeakSet()
        self._hold(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        self.identity = identity(os.fstat(self._descriptor))

    def _hold(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.close = weakref.finalize(self, os.close, descriptor)
        self.close.atexit = False  # other exit handlers may still write

    def announce(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def as_sole_user(self, action: Callable[[], None]) -> None:
        """Act while other processes cannot open the index; refused if one has it open."""
        try:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise IndexBusyError(
                    f"another process has {self.path} open; close it there and try again"
                ) from None
            action()
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def after_fork(self) -> None:
        """Trade the parent's locks, which a child shares, for the child's own."""
        for lock in sorted(self._writers, key=lambda lock: lock.closed):  # numbers are reused
            lock.disown()
        own = os.open(".", os.O_RDONLY, dir_fd=self._descriptor)
        self.close()
        self._hold(own)

    def require_in_place(self) -> None:
        with suppress(FileNotFoundError):
            if identity(self.path.stat()) == self.identity:
                return
        raise IndexNotFoundError(f"the index at {self.path} was moved or deleted while open")

    def writing(self, begin: Callable[[], Any]) -> WritersLock:
        if threading.get_ident() in self._writing_threads():
            raise IndexBusyError("cannot write to an index from inside another write to it")
        self.require_in_place()
        with _bookkeeping:  # a fork must find every descriptor, or the child would keep the lock
            lock = WritersLock(self.path / WRITER_LOCK, begin)
            self._writers.add(lock)
        return lock

    def await_writers(self) -> None:
        """Wait for this process's running and queued writes, unless called from inside one."""
        while (threads := self._writing_threads()) and threading.get_ident() not in threads:
            time.sleep(0.001)

    def _writing_threads(self) -> list[int]:
        with _bookkeeping:
            return [lock.thread for lock in self._writers if lock.thread and not lock.closed]


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino

"""Locks between threads, and between processes."""

import fcntl
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hashdb.errors import IndexBusyError, IndexNotFoundError

WRITER_LOCK = "writer.lock"


class Gate:
    """Many threads may be inside at once, or one alone.

    Each thread enters through a lock of its own, and being alone means holding them all. Plain
    `with` blocks on those locks cost little, and Ctrl-C cannot leave one held.
    """

    def __init__(self) -> None:
        self._turnstile = threading.RLock()
        self._closing = False
        self._own = threading.local()
        self._locks: weakref.WeakSet[Any] = weakref.WeakSet()

    def shared(self) -> Any:
        """The lock to hold while inside. It gives way to a thread that waits to be alone."""
        lock = getattr(self._own, "lock", None)
        if lock is None or self._closing:
            with self._turnstile:
                self._closing = False
                if lock is None:
                    lock = self._own.lock = threading.RLock()
                    self._locks.add(lock)
        return lock

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._turnstile, ExitStack() as held:
            self._closing = True
            for lock in list(self._locks):
                held.enter_context(lock)
            yield


class Folder:
    """An index's folder, held open with a shared lock that tells others it is in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writers: dict[int, int] = {}  # thread -> descriptor of the writer's lock
        self._hold(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        self.identity = identity(os.fstat(self._descriptor))

    def _hold(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.close = weakref.finalize(self, os.close, descriptor)
        self.close.atexit = False  # other exit handlers may still write

    def announce(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def after_fork(self) -> None:
        """Trade the parent's locks, which a child shares, for the child's own."""
        for descriptor in self._writers.values():
            os.close(descriptor)
        self._writers = {}
        own = os.open(".", os.O_RDONLY, dir_fd=self._descriptor)
        self.close()
        self._hold(own)

    def require_in_place(self) -> None:
        if not self.path.exists() or identity(self.path.stat()) != self.identity:
            raise IndexNotFoundError(f"the index at {self.path} was moved or deleted while open")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Queue behind other writers, in any thread or process."""
        thread, writers = threading.get_ident(), self._writers
        if thread in writers:
            raise IndexBusyError("cannot write to an index from inside another write to it")
        self.require_in_place()
        try:
            writers[thread] = os.open(self.path / WRITER_LOCK, os.O_RDONLY | os.O_CREAT, 0o666)
            fcntl.flock(writers[thread], fcntl.LOCK_EX)
            yield
        finally:
            descriptor = writers.pop(thread, None)
            if descriptor is not None and writers is self._writers:  # else a fork closed it
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    @contextmanager
    def sole_user(self) -> Iterator[None]:
        """Keep other processes from opening the index; refused if one has it open."""
        try:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise IndexBusyError(
                    f"another process has {self.path} open; close it there and try again"
                ) from None
            yield
        finally:
            self.announce()


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino

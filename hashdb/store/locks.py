"""Locks between processes: who has an index open, and who is writing to it."""

import io
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hashdb.data import system
from hashdb.errors import IndexBusyError, IndexNotFoundError

WRITER_LOCK = "writer.lock"


class WritersLock(io.FileIO):
    """In a `with` block, queues behind other writers and gives `begin()`.

    Closing the file releases the lock. It is a file object because Ctrl-C could strike at the
    start of an `__exit__` written in Python, and cannot interrupt the built-in one.
    """

    def __init__(self, path: str, begin: Callable[[], Any], owner: int) -> None:
        super().__init__(path, opener=_open_or_create)
        self._begin, self._descriptor = begin, self.fileno()
        self.owner = owner
        self.thread: int | None = None  # set once it queues

    def __enter__(self) -> Any:
        try:
            self.thread = threading.get_ident()
            system.lock(self._descriptor)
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


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


class Folder:
    """An index's folder, held open with a shared lock that tells other processes it is in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writers: set[weakref.ref[WritersLock]] = set()
        self._hold(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        self.identity = identity(os.fstat(self._descriptor))

    def _hold(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._close = weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False  # other exit handlers may still write

    def is_open(self) -> bool:
        return self._close.alive

    def close(self) -> None:
        if self.is_open():
            system.unlock(self._descriptor)
        self._close()

    def announce(self) -> None:
        """Take the shared lock."""
        system.lock(self._descriptor, shared=True)

    def as_sole_user(self, action: Callable[[], None]) -> None:
        """Act while other processes cannot open the index; refused if one has it open."""
        try:
            try:
                system.lock(self._descriptor, wait=False)
            except BlockingIOError:
                raise IndexBusyError(
                    f"another process has {self.path} open; close it there and try again"
                ) from None
            action()
        finally:
            self.announce()

    def after_fork(self) -> None:
        """Let go of the parent's locks, which a child shares until it closes their descriptors."""
        for lock in sorted(self._live_writers(), key=lambda lock: lock.closed):
            lock.disown()  # the open ones first, as they may have reused a closed one's number
        own = os.open(".", os.O_RDONLY, dir_fd=self._descriptor)
        self._close()
        self._hold(own)

    def require_in_place(self) -> None:
        """Refuse to go on if the path no longer leads to this folder."""
        with suppress(FileNotFoundError):
            if identity(self.path.stat()) == self.identity:
                return
        raise IndexNotFoundError(f"the index at {self.path} was moved or deleted while open")

    def writers_lock(self, begin: Callable[[], Any], owner: int) -> WritersLock:
        """A lock that is not yet taken. Keep forks off meanwhile, so that `after_fork` finds it."""
        if self._writers and self.is_writing():
            raise IndexBusyError("cannot write to an index from inside another write to it")
        lock = WritersLock(f"{self.path}/{WRITER_LOCK}", begin, owner)
        self._writers.add(weakref.ref(lock, self._writers.discard))
        return lock

    def is_writing(self) -> bool:
        """Whether this thread holds the writer's lock."""
        return any(lock.thread == threading.get_ident() for lock in self._entered_writers())

    def has_writer(self, owner: int) -> bool:
        """Whether a lock that was made for `owner` is held, or queued for."""
        return any(lock.owner == owner for lock in self._entered_writers())

    def _entered_writers(self) -> list[WritersLock]:
        return [lock for lock in self._live_writers() if lock.thread and not lock.closed]

    def _live_writers(self) -> list[WritersLock]:
        return [lock for reference in self._writers.copy() if (lock := reference()) is not None]


def identity(status: os.stat_result) -> tuple[int, int]:
    """What tells one file from all others, whatever its path."""
    return status.st_dev, status.st_ino

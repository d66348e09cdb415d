"""An index's transactions, safe across threads, handles, forks and growth of the map.

LMDB allows one environment for a file in a process, so all handles on a folder share a Database.
Whatever would upset the environment (a full map, a fork, wider access) is met in one way: wait
until no transaction runs, close it, and open it again when next needed.
"""

import os
import resource
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb

from hashdb.errors import (
    ClosedIndexError,
    ConflictError,
    CorruptIndexError,
    HashDBError,
    IndexBusyError,
    IndexNotFoundError,
    ReadOnlyError,
    StorageError,
)
from hashdb.store.blocks import HEADER_KEY
from hashdb.store.datafile import DATA_FILE, Access, DataFile, translate
from hashdb.store.header import decode_header
from hashdb.store.lockfile import LOCK_FILE
from hashdb.store.locks import Folder, Gate, identity
from hashdb.store.snapshot import Snapshot, View

_DESCRIPTORS_PER_FILE = 16  # an open environment takes 5; leave most of the limit to the program
_NEEDS_REOPENING = (lmdb.MapFullError, lmdb.MapResizedError, lmdb.PanicError, lmdb.BadRslotError)

_lock = threading.RLock()  # held to open or close any environment, and across a fork
_databases: weakref.WeakValueDictionary[tuple[int, int], Database] = weakref.WeakValueDictionary()
_files: dict[tuple[int, int], DataFile] = {}  # so that no garbage collection closes one unlocked
_paused_for_fork: list[tuple[Database, DataFile | None]] = []


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = Folder(path)
        self.access = Access.IMMUTABLE
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self.pins: weakref.WeakSet[Pin] = weakref.WeakSet()
        self.gate = Gate()
        self.file: DataFile | None = None  # None while no new transaction may start
        self.closed = False
        self._snapshot: Snapshot | None = None
        weakref.finalize(self, _on_collected, self.folder.identity).atexit = False

    def read[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(view, *arguments)` on the newest commit.

        It must return no pointer into the map.
        """
        return self.use(self._read, function, arguments)

    def commit(self, changes: Mapping[bytes, Any]) -> None:
        """Put values, or delete those that are None, atomically and durably."""
        self.use(_commit, changes)

    def writing[T](self, begin: Callable[[Database], T]) -> AbstractContextManager[T]:
        """A `with` block that holds the writer's lock and gives `begin(self)`."""

        def settle_and_begin() -> T:
            self.use(DataFile.settle)
            return begin(self)

        with system_errors(self.path):
            return self.folder.writing(settle_and_begin)

    def use[T](self, action: Callable[..., T], *arguments: Any) -> T:
        """Call `action(file, *arguments)` while the file is open, growing the map as needed."""
        room, outer = 0, None
        while True:
            with self.gate.own():
                file = self.file or outer
                if file is not None:
                    try:
                        file.check_not_cut()
                        return action(file, *arguments)
                    except _NEEDS_REOPENING:
                        room = 2 * room + (64 << 20)
                    except lmdb.Error as error:
                        full = isinstance(error, lmdb.ReadersFullError)
                        if not (full and file.env.reader_check()):
                            raise translate(error, self.path) from None
                        continue
            # Whoever paused the file is waiting for this thread's outer read, so that goes on.
            if file or not self.gate.is_inside() or not (outer := _files.get(self.folder.identity)):
                self._reopen(file, room)

    def view(self, file: DataFile, txn: Any) -> View:
        snapshot, txn_id = self._snapshot, txn.id()
        if snapshot is None or snapshot.txn_id != txn_id:
            file.check_length()
            snapshot = self._snapshot = Snapshot(
                txn_id, decode_header(txn.get(HEADER_KEY)), snapshot
            )
        return View(txn, snapshot)

    def pause(self) -> None:
        """Let no transaction start, and wait for those of other threads. Hold `_lock`."""
        self.file = None
        self.gate.drain()
        if not self.gate.is_inside():
            for pin in list(self.pins):
                pin.drop()

    def close_file(self) -> None:
        """Close the environment until it is next needed. Hold `_lock`."""
        self.pause()
        file = _files.get(self.folder.identity)
        if file is not None and not self.gate.is_inside():  # else it closes when that read ends
            file.close()
        _files.pop(self.folder.identity, None)

    def while_closed(self, action: Callable[[], None]) -> None:
        """Act while no thread or process has the file open; refused if another process has."""

        def close_and_act() -> None:
            self.close_file()
            action()

        self.require_outside()
        with _lock:
            self.require_open()
            self.folder.as_sole_user(close_and_act)

    def require_open(self) -> None:
        if self.closed:
            raise ClosedIndexError(f"the index at {self.path} is closed; open it again")

    def require_outside(self) -> None:
        if self.gate.is_inside():
            raise IndexBusyError(
                f"this call must reopen {self.path}, but was made from inside a read of it, as by "
                "a generator of ids; make it before or after that read"
            )

    def detach(self, handle: object) -> None:
        """Let go of a handle. The last one waits for other threads' calls, and closes."""
        with _lock:
            self.handles.discard(handle)
            last = not self.handles
        if last and not self.gate.is_inside():
            self.folder.await_writers()
        with _lock:
            if not self.handles and not self.closed:
                self.close_file()
                del _databases[self.folder.identity]
                self.closed = True
                self.folder.close()

    def _read[T](self, file: DataFile, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        with file.env.begin(None, None, False, True) as txn:
            return function(self.view(file, txn), *arguments)

    def _reopen(self, stale: DataFile | None, room: int) -> None:
        self.require_open()
        self.require_outside()
        with _lock:
            self.require_open()
            if self.file is not stale:
                return
            self.close_file()
            self._snapshot = None
            with system_errors(self.path), suppress(lmdb.MapResizedError):  # then `use` retries
                _make_room()
                self.folder.require_in_place()
                self.file = _files[self.folder.identity] = DataFile(self.path, self.access, room)


class Pin:
    """Holds one commit for a reader that works in steps, with the user's code in between."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._txn: Any = None
        self._view: View | None = None
        self._commit: int | None = None

    def __enter__(self) -> Pin:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()

    def read[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return self._database.use(lambda file: function(self._hold(file), *arguments))

    def drop(self) -> None:
        self._view = None
        if (txn := self._txn) is not None:
            txn.abort()
            self._txn = None

    def _hold(self, file: DataFile) -> View:
        if self._view is None:
            self.drop()
            self._database.pins.add(self)
            self._txn = file.env.begin(buffers=True)
            view = self._database.view(file, self._txn)
            if self._commit not in (None, view.header.commit):
                raise ConflictError(
                    "the index changed after a fork, a vacuum or growth of its map had ended "
                    "this read's snapshot; start the read again"
                )
            self._view, self._commit = view, view.header.commit
        return self._view


def _commit(file: DataFile, changes: Mapping[bytes, Any]) -> None:
    file.check_not_replaced()
    file.env.reader_check()  # a killed reader would keep old pages from being reused
    with file.env.begin(write=True) as txn:
        for key, value in changes.items():
            if value is None:
                txn.delete(key)
            else:
                txn.put(key, value)
    file.cover_pages()


@contextmanager
def system_errors(path: Path) -> Iterator[None]:
    """Turn failures of LMDB and of the operating system into the database's own errors."""
    try:
        yield
    except lmdb.Error as error:
        raise translate(error, path) from None
    except OSError as error:
        if isinstance(error, HashDBError):
            raise
        raise StorageError(f"cannot use {path}: {error}") from error


def attach(path: Path, access: Access, handle: object) -> Database:
    """The process's one Database for the folder at `path`, kept open for `handle`."""
    if not path.exists():
        raise IndexNotFoundError(f"no index at {path}; make one with HashIndex.build or create")
    if not path.is_dir():
        raise CorruptIndexError(f"{path} is a file, and an index is a folder; name the index")
    if not (path / DATA_FILE).is_file():
        raise IndexNotFoundError(f"no index at {path}: the folder has no file {DATA_FILE}")
    _require_access(path, access)
    with _lock, system_errors(path):
        database = _databases.get(identity(path.stat()))
        if database is None:
            database = Database(path)
            _databases[database.folder.identity] = database
        database.path = database.folder.path = path  # the folder may have been renamed
        if access > database.access:
            database.require_outside()
            database.folder.announce()
            database.close_file()
            database.access = access
        database.handles.add(handle)
        return database


def _require_access(path: Path, access: Access) -> None:
    lock_file = path / LOCK_FILE
    if access > Access.IMMUTABLE and not os.access(
        lock_file if lock_file.exists() else path, os.W_OK
    ):
        raise ReadOnlyError(
            f"cannot lock {path}, which is read-only here; if nobody writes to it, "
            "open it with immutable=True"
        )
    if access == Access.WRITE and not os.access(path / DATA_FILE, os.W_OK):
        raise ReadOnlyError(f"cannot write to {path}; open it with readonly=True")


def _make_room() -> None:
    """Close the oldest idle environment if too many are open for the limit on descriptors."""
    _close_abandoned()
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit != resource.RLIM_INFINITY and len(_files) > limit // _DESCRIPTORS_PER_FILE:
        for other in filter(None, map(_databases.get, list(_files))):
            if not other.pins and not other.gate.is_inside():
                other.close_file()
                return


def _close_abandoned() -> None:
    """Close the files of handles that were dropped unclosed. Hold `_lock`."""
    for key in _files.keys() - _databases.keys():
        if file := _files.pop(key, None):
            file.close()


def _on_collected(key: tuple[int, int]) -> None:
    """A finalizer runs anywhere, so it must not wait. What it leaves, the next open closes."""
    if key in _files and _lock.acquire(blocking=False):
        try:
            _close_abandoned()
        finally:
            _lock.release()


def _before_fork() -> None:
    """A child that closed a live transaction would free its parent's reader slot."""
    _lock.acquire()
    for database in list(_databases.values()):
        _paused_for_fork.append((database, database.file))
        database.pause()


def _after_fork_in_parent() -> None:
    for database, file in _paused_for_fork:
        database.file = file
    _paused_for_fork.clear()
    _lock.release()


def _after_fork_in_child() -> None:
    try:
        for database, _ in _paused_for_fork:
            database.gate.after_fork()
            database.close_file()
            database.folder.after_fork()
            if database.access > Access.IMMUTABLE:
                database.folder.announce()
        _close_abandoned()
    finally:
        _paused_for_fork.clear()
        _lock.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)

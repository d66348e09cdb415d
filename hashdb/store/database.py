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
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from hashdb.errors import (
    ClosedIndexError,
    ConflictError,
    HashDBError,
    IndexNotFoundError,
    ReadOnlyError,
    StorageError,
)
from hashdb.store.blocks import HEADER_KEY
from hashdb.store.datafile import DATA_FILE, Access, DataFile, damaged, translate
from hashdb.store.header import decode_header
from hashdb.store.locks import Folder, Gate, identity
from hashdb.store.snapshot import Snapshot, View

T = TypeVar("T")

_DESCRIPTORS_PER_FILE = 16  # an open environment takes 4; leave most of the limit to the program


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = Folder(path)
        self.access = Access.IMMUTABLE
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self.pins: weakref.WeakSet[Pin] = weakref.WeakSet()
        self.gate = Gate()
        self.file: DataFile | None = None
        self.closed = False
        self._snapshot: Snapshot | None = None

    def read(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(view, *arguments)` on the newest commit.

        It must not call back into the database, and must return no pointer into the map.
        """
        return self.use(self._read, function, arguments)

    def commit(self, changes: Mapping[bytes, Any]) -> None:
        """Put values, or delete those that are None, atomically and durably."""
        self.use(_commit, changes)

    def use(self, action: Callable[..., T], *arguments: Any) -> T:
        """Call `action(file, *arguments)` while the file is open, growing the map as needed."""
        room = 0
        while True:
            with self.gate.shared():
                file = self.file
                if file is not None:
                    try:
                        file.check_not_cut()
                        return action(file, *arguments)
                    except (lmdb.MapFullError, lmdb.MapResizedError, lmdb.PanicError):
                        room = 2 * room + (64 << 20)
                    except lmdb.Error as error:
                        full = isinstance(error, lmdb.ReadersFullError)
                        if not (full and file.env.reader_check()):
                            raise translate(error, self.path) from None
                        continue
            self._reopen(file, room)

    def view(self, file: DataFile, txn: Any) -> View:
        snapshot, txn_id = self._snapshot, txn.id()
        if snapshot is None or snapshot.txn_id != txn_id:
            file.check_length()
            snapshot = self._snapshot = Snapshot(
                txn_id, decode_header(txn.get(HEADER_KEY)), snapshot
            )
        return View(txn, snapshot)

    def close_file(self) -> None:
        """Wait for running transactions, then close the environment until it is next needed."""
        with self.gate.alone():
            file, self.file, self._snapshot = self.file, None, None
            self.drop_pins()
            if file is not None:
                file.close()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep out every other thread and process; refused if another process has it open."""
        with _registry_lock, self.gate.alone(), self.folder.sole_user():
            yield

    def drop_pins(self) -> None:
        for pin in list(self.pins):
            pin.drop()

    def detach(self, handle: object) -> None:
        with _registry_lock:
            self.handles.discard(handle)
            if not self.handles and not self.closed:
                with self.gate.alone():
                    self.closed = True
                    self.close_file()
                    self.folder.close()
                    del _registry[self.folder.identity]

    def _read(self, file: DataFile, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        with file.env.begin(None, None, False, True) as txn:
            return function(self.view(file, txn), *arguments)

    def _reopen(self, stale: DataFile | None, room: int) -> None:
        _make_room(self)
        with self.gate.alone(), system_errors(self.path):
            if self.closed:
                raise ClosedIndexError(f"the index at {self.path} is closed; open it again")
            if self.file is stale:
                self.close_file()
                self.folder.require_in_place()
                self.file = DataFile(self.path, self.access, room)


class Pin:
    """Holds one commit for a reader that works in steps, with the user's code in between."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._view: View | None = None
        self._commit: int | None = None

    def __enter__(self) -> "Pin":
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()

    def read(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._database.use(lambda file: function(self._hold(file), *arguments))

    def drop(self) -> None:
        view, self._view = self._view, None
        if view is not None:
            view.txn.abort()

    def _hold(self, file: DataFile) -> View:
        if self._view is None:
            view = self._database.view(file, file.env.begin(buffers=True))
            if self._commit not in (None, view.header.commit):
                view.txn.abort()
                raise ConflictError(
                    "the index changed after a fork, a vacuum or growth of its map had ended "
                    "this read's snapshot; start the read again"
                )
            self._database.pins.add(self)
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


_registry: weakref.WeakValueDictionary[tuple[int, int], Database] = weakref.WeakValueDictionary()
_registry_lock = threading.RLock()
_held_for_fork = ExitStack()


def attach(path: Path, access: Access, handle: object) -> Database:
    """The process's one Database for the folder at `path`, kept open for `handle`."""
    if not path.exists():
        raise IndexNotFoundError(f"no index at {path}; make one with HashIndex.build or create")
    if not path.is_dir():
        raise damaged(path, "it is a file, and an index is a folder")
    if not (path / DATA_FILE).exists():
        raise IndexNotFoundError(f"no index at {path}: the folder has no {DATA_FILE}")
    _require_access(path, access)
    with _registry_lock, system_errors(path):
        database = _registry.get(identity(path.stat()))
        if database is None:
            database = Database(path)
            _registry[database.folder.identity] = database
        database.path = database.folder.path = path  # the folder may have been renamed
        database.handles.add(handle)
        if access > database.access:
            database.folder.announce()
            database.access = access
            database.close_file()
        return database


def _require_access(path: Path, access: Access) -> None:
    lock_file = path / "lock.mdb"
    if access > Access.IMMUTABLE and not os.access(
        lock_file if lock_file.exists() else path, os.W_OK
    ):
        raise ReadOnlyError(
            f"cannot lock {path}, which is read-only here; if nobody writes to it, "
            "open it with immutable=True"
        )
    if access == Access.WRITE and not os.access(path / DATA_FILE, os.W_OK):
        raise ReadOnlyError(f"cannot write to {path}; open it with readonly=True")


def _make_room(wanted: Database) -> None:
    """Close another index's environment if too many are open for the limit on descriptors."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    with _registry_lock:
        in_use = [other for other in _registry.values() if other.file and other is not wanted]
        if limit != resource.RLIM_INFINITY and len(in_use) > limit // _DESCRIPTORS_PER_FILE:
            for other in [other for other in in_use if not other.pins][:1]:
                other.close_file()


def _before_fork() -> None:
    """A child that closed a live transaction would free its parent's reader slot."""
    _registry_lock.acquire()
    for database in list(_registry.values()):
        _held_for_fork.enter_context(database.gate.alone())
        database.drop_pins()


def _after_fork_in_parent() -> None:
    _held_for_fork.close()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    _after_fork_in_parent()
    for database in list(_registry.values()):
        database.gate = Gate()
        database.close_file()
        database.folder.after_fork()
        if database.access > Access.IMMUTABLE:
            database.folder.announce()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)

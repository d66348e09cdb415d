"""An index's transactions: what one handle reads and writes through."""

import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hashdb.data import system
from hashdb.errors import (
    ClosedIndexError,
    ConflictError,
    CorruptIndexError,
    IndexNotFoundError,
    ReadOnlyError,
    argument,
    call,
)
from hashdb.kernels import gate
from hashdb.store.datafile import DATA_FILE, Access, DataFile
from hashdb.store.environment import join, leave
from hashdb.store.failures import system_errors, translate
from hashdb.store.lockfile import LOCK_FILE
from hashdb.store.snapshot import View

__all__ = ["Database", "Pin", "attach", "system_errors"]


class Database:
    """Safe across threads, forks, other handles on the same folder, and growth of the map."""

    def __init__(self, path: Path, access: Access) -> None:
        self.path = path
        self._data_path = os.fspath(path / DATA_FILE)
        self._closed = False
        with system_errors(path):
            self._environment = join(path, self)
            weakref.finalize(self, self._environment.release).atexit = False
            self._environment.widen(access)

    @property
    def access(self) -> Access:
        """The widest access with which this process has opened the index."""
        return self._environment.access

    def read[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(view, *arguments)` on the newest commit.

        It must return no pointer into the map, and may be called again if the map has to grow.
        """
        if self._closed:
            raise self._closed_error()
        return self._environment.use(function, arguments, True)

    def commit(self, changes: Mapping[bytes, Any]) -> None:
        """Put values, or delete those that are None, atomically and durably. Be in `writing`."""
        self.use(self._commit, changes)

    def writing[T](self, begin: Callable[[Database], T]) -> AbstractContextManager[T]:
        """A `with` block that holds the writer's lock and gives `begin(self)`."""

        def settle_and_begin() -> T:
            self.use(DataFile.settle)
            return begin(self)

        def make_lock(file: DataFile) -> AbstractContextManager[T]:
            self._require_in_place(file)
            try:
                return self._environment.folder.writers_lock(settle_and_begin, id(self))
            except OSError as error:
                raise translate(error, self.path) from error

        return self.use(make_lock)

    def use[T](self, action: Callable[..., T], *arguments: Any) -> T:
        """Call `action(file, *arguments)` while the data file is open."""
        if self._closed:
            raise self._closed_error()
        return self._environment.use(action, arguments, False)

    def while_closed(self, action: Callable[[], None]) -> None:
        """Act while no thread or process has the file open; refused if another process has."""
        if self._closed:
            raise self._closed_error()
        self._environment.while_closed(lambda: self._environment.folder.as_sole_user(action))

    def detach(self) -> None:
        """Close, once the writes that other threads have begun are done."""
        environment = self._environment
        if not (environment.folder.is_writing() or environment.is_inside()):
            gate.wait_while(lambda: environment.folder.has_writer(id(self)))
        self._closed = True
        leave(environment, self)

    def _commit(self, file: DataFile, changes: Mapping[bytes, Any]) -> None:
        self._require_in_place(file)
        file.commit(changes)

    def _require_in_place(self, file: DataFile) -> None:
        if not file.is_at(self._data_path):
            raise IndexNotFoundError(
                f"the index at {self.path} was moved, replaced or deleted while open; open it again"
            )

    def _closed_error(self) -> ClosedIndexError:
        return ClosedIndexError(f"the index at {self.path} is closed; open it again")


class Pin:
    """Holds one commit for a reader that works in steps, with the user's code in between."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._view: View | None = None
        self._commit: int | None = None

    def __enter__(self) -> Pin:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()

    def read[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(view, *arguments)`, always on the commit that the first call saw."""
        return self._database.use(lambda file: function(self._hold(file), *arguments))

    def drop(self) -> None:
        """End the transaction. A later `read` begins another, if nothing was written meanwhile."""
        view, self._view = self._view, None
        if view is not None:
            view.txn.abort()

    def _hold(self, file: DataFile) -> View:
        if self._view is None:
            self._database._environment.pins.add(self)
            txn = file.env.begin(buffers=True)
            try:
                self._view = file.view(txn)
            except BaseException:  # a kept traceback would keep the transaction too
                txn.abort()
                raise
        if self._commit not in (None, self._view.header.commit):
            self.drop()
            raise ConflictError(
                "the index changed after a fork, a vacuum or growth of its map had ended "
                "this read's snapshot; start the read again"
            )
        self._commit = self._view.header.commit
        return self._view


def attach(path: Path, access: Access) -> Database:
    """Open the index at `path`, or say why that cannot be done."""
    system.require_file_locks()
    if not path.exists():
        raise IndexNotFoundError(
            f"no index at {path}; make one with {call('build')} or {call('create')}"
        )
    if not path.is_dir():
        raise CorruptIndexError(f"{path} is a file, and an index is a folder; name the index")
    if not (path / DATA_FILE).is_file():
        raise IndexNotFoundError(f"no index at {path}: the folder has no file {DATA_FILE}")
    lockable = path / LOCK_FILE if (path / LOCK_FILE).exists() else path
    if access > Access.IMMUTABLE and not os.access(lockable, os.W_OK):
        raise ReadOnlyError(
            f"cannot lock {path}, which is read-only here; if nobody writes to it, "
            f"open it with {argument('immutable', True)}"
        )
    if access == Access.WRITE and not os.access(path / DATA_FILE, os.W_OK):
        raise ReadOnlyError(f"cannot write to {path}; open it with {argument('readonly', True)}")
    return Database(path, access)

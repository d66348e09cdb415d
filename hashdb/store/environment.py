"""Shares one open data file among a process's threads and handles, and reopens it as needed.

LMDB allows one environment for a file in a process. Whatever would upset it (a full map, a fork,
wider access, too many open files) is met in one way: wait until no thread is using the file, close
it, and open it again when it is next needed.
"""

import weakref
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from typing import Any

import lmdb

from hashdb.data import system
from hashdb.errors import ClosedIndexError, IndexBusyError
from hashdb.kernels import gate
from hashdb.kernels.gate import pauses, visits
from hashdb.store.datafile import Access, DataFile
from hashdb.store.failures import system_errors, translate
from hashdb.store.locks import Folder, identity

_DESCRIPTORS_PER_FILE = 16  # an open environment takes 5; leave most of the limit to the program
_NEEDS_REOPENING = (lmdb.MapFullError, lmdb.MapResizedError, lmdb.PanicError, lmdb.BadRslotError)

# By their folders' identities. Being listed here, none is ever closed by garbage collection.
_environments: dict[tuple[int, int], Environment] = {}


class Environment:
    """One index's folder and data file. Its fields change only under `gate.locked`."""

    def __init__(self, path: Path) -> None:
        self.folder = Folder(path)
        self.access = Access.IMMUTABLE
        self.users: list[weakref.ref[Any]] = []
        self.pins: weakref.WeakSet[Any] = weakref.WeakSet()  # each has a transaction to `drop`
        self._file: DataFile | None = None
        self._ready: DataFile | None = None  # the same, unless it is half open or half closed
        self._inherited = False  # whether a fork found it open, so that it is the parent's

    def use[T](self, action: Callable[..., T], arguments: tuple[Any, ...], reads: bool) -> T:
        """Call `action(file, *arguments)` while the file is open, growing the map as needed.

        If it `reads`, the action gets a view of the newest commit in place of the file.
        """
        visit, room = object(), 0
        while True:
            stale = None
            try:
                visits[visit] = get_ident(), self
                if not (pauses and gate.pausers(self)) and (file := self._ready) is not None:
                    file.check_not_cut()
                    if not reads:
                        return action(file, *arguments)
                    txn = file.env.begin(None, None, False, True)  # keywords cost more
                    try:
                        return action(file.view(txn), *arguments)
                    finally:
                        txn.abort()
            except _NEEDS_REOPENING:
                stale, room = file, 2 * room + (64 << 20)
            except lmdb.Error as error:
                full = isinstance(error, lmdb.ReadersFullError)
                if not (full and file is not None and file.env.reader_check()):
                    raise translate(error, self.folder.path) from None
            finally:
                visits.pop(visit, None)
            self._make_ready(stale, room)

    def while_closed(self, action: Callable[[], None]) -> None:
        """Close the file, and act before any thread can open it again."""

        def close_and_act() -> None:
            self._close_file()
            action()

        if self.is_inside():
            raise IndexBusyError(
                f"this call must reopen {self.folder.path}, but was made from inside a read of "
                "it, as by a generator of ids; make it before or after that read"
            )
        gate.alone(self, close_and_act)

    def widen(self, access: Access) -> None:
        """Allow at least `access` from now on."""

        def change() -> None:
            self.folder.announce()
            self.access = max(self.access, access)

        if access > self.access:
            self.while_closed(change)

    def is_inside(self) -> bool:
        """Whether this thread is in `use` already, as a signal handler or a generator can be."""
        return get_ident() in gate.visitors(self)

    def is_unused(self) -> bool:
        return not any(user() for user in self.users.copy())

    def release(self, wait: bool = False) -> None:
        """Close for good if no user is left. What is not closed now, a later `join` closes."""

        def close() -> None:
            if self.is_unused() and not self._inherited:
                self._close_file()
                if _environments.get(self.folder.identity) is self:
                    del _environments[self.folder.identity]
                self.folder.close()

        # A finalizer or a signal handler can get here in the middle of anything.
        if self.is_unused() and not self.is_inside() and get_ident() not in gate.pausers(self):
            gate.alone(self, close, wait)

    def _make_ready(self, stale: DataFile | None, room: int) -> None:
        """Wait for a pause to end, and open the file if it is closed or is the `stale` one."""
        if self._inherited:
            raise IndexBusyError(
                f"this process was forked in the middle of a read of {self.folder.path}, and "
                "cannot use that index; fork before or after the read"
            )
        if get_ident() in gate.pausers(self):
            raise IndexBusyError(f"a signal handler cannot use {self.folder.path} while it closes")
        if stale is not None and stale is self._ready:
            self.while_closed(lambda: self._open_file(room))
        gate.wait_while(lambda: gate.pausers(self) or not self._try_to_open(room))

    def _try_to_open(self, room: int) -> bool:
        """Never wait in here: another thread may open the file first, and begin a long read."""
        if self._ready is None:
            gate.alone(self, lambda: self._open_file(room), wait=False)
        return self._ready is not None

    def _open_file(self, room: int) -> None:
        path = self.folder.path
        if self.is_unused():
            raise ClosedIndexError(f"the index at {path} is closed; open it again")
        if self._ready is not None:
            return
        with system_errors(path):
            self._close_file()
            _make_room()
            self.folder.require_in_place()
            try:
                file = self._file = DataFile(path, self.access)
                file.open(room)
                self._ready = file
            except BaseException as error:
                self._close_file()
                if not isinstance(error, lmdb.MapResizedError):  # that one is worth another try
                    raise

    def _close_file(self) -> None:
        self._ready = None
        if self._file is not None and not self._inherited:
            for pin in list(self.pins):
                pin.drop()
            self._file.close()
            self._file = None


def join(path: Path, user: object) -> Environment:
    """The environment of the folder at `path`, kept until `user` leaves it or is collected."""

    def find() -> Environment:
        for other in list(_environments.values()):
            other.release()
        while True:
            environment = _environments.get(identity(path.stat())) or Environment(path)
            environment = _environments.setdefault(environment.folder.identity, environment)
            environment.users = [*filter(_is_alive, environment.users), weakref.ref(user)]
            if environment.folder.is_open():  # else a finalizer has just released it
                environment.folder.path = path  # the folder may have been renamed
                return environment

    return gate.locked(find)


def leave(environment: Environment, user: object) -> None:
    """Undo `join`. The last user to leave waits for running reads, and closes."""

    def forget() -> None:
        environment.users = [one for one in environment.users if one() is not user]

    gate.locked(forget)
    environment.release(wait=True)


def _is_alive(reference: weakref.ref[Any]) -> bool:
    return reference() is not None


def _make_room() -> None:
    """Close idle files, oldest first, while too many are open for the limit on descriptors."""
    most = system.descriptor_limit() / _DESCRIPTORS_PER_FILE
    mapped = [other for other in list(_environments.values()) if other._ready is not None]
    for other in mapped:
        if sum(one._ready is not None for one in mapped) <= most:
            break
        if not other.pins and not other.is_inside():
            gate.alone(other, other._close_file, wait=False)


def _close_before_fork() -> None:
    """A child may not use its parent's environment, and closing it would end the parent's reads."""
    for environment in list(_environments.values()):
        if not gate.is_forked_from(environment):
            environment._close_file()


def _start_in_child() -> None:
    for environment in list(_environments.values()):
        if environment._file is not None:  # the fork came from inside a read, or Ctrl-C hurried it
            environment._ready, environment._inherited = None, True
        environment.folder.after_fork()
        if environment.access > Access.IMMUTABLE:
            environment.folder.announce()


gate.before_fork.append(_close_before_fork)
gate.in_child.append(_start_in_child)

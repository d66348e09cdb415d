"""One open LMDB environment, with guards for what LMDB itself does not check."""

import os
import weakref
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import lmdb

from hashdb.data import system
from hashdb.errors import IndexNotFoundError
from hashdb.kernels.threads import interruptibly
from hashdb.store.blocks import HEADER_KEY
from hashdb.store.failures import damaged
from hashdb.store.header import read_header
from hashdb.store.lockfile import MAX_READERS, LockFile, reserve_space
from hashdb.store.locks import identity
from hashdb.store.snapshot import Snapshot, View
from hashdb.store.tree import find_damage

DATA_FILE = "data.mdb"
MIN_MAP_BYTES = 16 << 30  # address space only; rarely outgrown, and thousands fit in a process
_LIMITED_MAP_BYTES = 32 << 20


class Access(IntEnum):
    """How an index is opened. Each allows more than the one before."""

    IMMUTABLE = 0
    READ = 1
    WRITE = 2


def open_lmdb(folder: Path, access: Access, room: int = 0) -> lmdb.Environment:
    """Map the data file with at least `room` bytes to grow into."""
    size = (folder / DATA_FILE).stat().st_size if (folder / DATA_FILE).exists() else 0
    if system.address_space_is_limited():
        map_bytes = max(_LIMITED_MAP_BYTES, size + size // 4 + room)
    else:
        map_bytes = max(MIN_MAP_BYTES, 4 * size, size + room)
    if access > Access.IMMUTABLE:
        reserve_space(folder)
    return lmdb.open(
        os.fsencode(folder),
        map_size=map_bytes + -map_bytes % (1 << 16),
        readonly=access < Access.WRITE,
        lock=access > Access.IMMUTABLE,
        create=False,
        mode=0o666,
        max_readers=MAX_READERS,
        max_spare_txns=1,  # safe because no environment is open at a fork
        lib_version=0,
    )


class DataFile:
    """An existing `data.mdb`. It is never read past its end, which would be a SIGBUS.

    Call `open` next, and `close` in the end, also if `open` failed.
    """

    def __init__(self, folder: Path, access: Access) -> None:
        self.folder, self.access = folder, access
        self.env: Any = None
        self.snapshot: Snapshot | None = None  # of the newest commit that was read
        self._lock_file: LockFile | None = None
        try:
            flags = os.O_RDWR if access == Access.WRITE else os.O_RDONLY
            self._descriptor = os.open(folder / DATA_FILE, flags)
        except FileNotFoundError:
            raise IndexNotFoundError(f"no index at {folder}: it has no {DATA_FILE}") from None
        self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)
        self._close_descriptor.atexit = False
        self._identity = identity(os.fstat(self._descriptor))
        self._known_size = self.size()

    def open(self, room: int) -> None:
        """Map the file with at least `room` bytes to grow into, and look for damage."""
        if self._known_size == 0:  # LMDB would make a new database of it
            raise damaged(self.folder, f"{DATA_FILE} is empty")
        self._queue()
        try:
            self.env = open_lmdb(self.folder, self.access, room)
        except lmdb.Error:
            self._check_tree()  # damage can look like a lack of memory
            raise
        if self.access > Access.IMMUTABLE:
            system.unlock(self._descriptor)
        self.page_bytes: int = self.env.stat()["psize"]
        self.env.reader_check()
        with self.env.begin():
            self._check_tree()
        if self.access > Access.IMMUTABLE:
            self._lock_file = LockFile(self.folder)
            self._lock_file.show_presence()

    def close(self) -> None:
        """Unmap the file. After Ctrl-C, it is safe to call this again."""
        if self.env is not None:
            if self._lock_file and self._lock_file.semaphore:
                self._queue()
            self.env.close()
            self.env = None
        if self._lock_file:
            self._lock_file.close()
        if self._close_descriptor.alive and self.access > Access.IMMUTABLE:
            system.unlock(self._descriptor)
        self._close_descriptor()

    def _queue(self) -> None:
        """Wait until no other process is setting up or taking down LMDB's lock file.

        The first to open it zeroes its number of the newest commit, and sets that a little later.
        If it is killed in between, a process that waited inside LMDB would keep the zero, and
        write over a commit. The last to close it removes the semaphores, if there are any.
        """
        if self.access > Access.IMMUTABLE:
            system.lock(self._descriptor)

    def size(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_END)

    def check_not_cut(self) -> None:
        """Refuse a file that has become shorter than it once was."""
        # The known size comes first, since another thread may raise it during the call.
        if self._known_size > os.lseek(self._descriptor, 0, os.SEEK_END):
            raise damaged(self.folder, f"{DATA_FILE} was truncated while open")

    def is_at(self, path: str) -> bool:
        """Whether a path still leads to this file."""
        try:
            return identity(os.stat(path)) == self._identity  # noqa: PTH116 - Path is slower
        except OSError:
            return False

    def view(self, txn: Any) -> View:
        """The commit that a read transaction sees."""
        known, txn_id = self.snapshot, txn.id()
        if known is not None and known.txn_id == txn_id:
            return View(txn, known)
        self._check_length()
        snapshot = Snapshot(txn_id, read_header(txn.get(HEADER_KEY)), known)
        if self.snapshot is None or self.snapshot.txn_id < txn_id:  # a slow reader may be behind
            self.snapshot = snapshot
        return View(txn, snapshot)

    def settle(self) -> None:
        """Bring a killed writer's last commit into view. The caller holds the writer's lock.

        A writer can die after its commit is on disk but before the lock file tells readers of it.
        LMDB finds that out when the next write begins, which is too late for a write that was
        planned on the commit before.
        """
        if self.access == Access.WRITE:
            if self._lock_file and self._lock_file.semaphore:
                self._lock_file.recover(self.env.info()["last_txnid"])
            self.env.begin(write=True).abort()

    def commit(self, changes: Mapping[bytes, Any]) -> None:
        """Put values, or delete those that are None. The caller holds the writer's lock."""
        self.env.reader_check()  # a killed reader would keep old pages from being reused
        txn = None
        try:
            txn = self.env.begin(write=True)
            for key, value in changes.items():
                if value is None:
                    txn.delete(key)
                else:
                    txn.put(key, value)
            txn.commit()
        finally:  # not `with`, which Ctrl-C can leave entered in Python 3.14
            if txn is not None:
                txn.abort()
        self._cover_pages()

    def copy(self, folder: Path) -> None:
        """Copy the newest commit without its free pages."""
        with (folder / DATA_FILE).open("wb") as target:

            def make_writes_fail() -> None:
                with open(os.devnull, "rb") as unwritable:  # noqa: PTH123
                    os.dup2(unwritable.fileno(), target.fileno(), inheritable=False)

            interruptibly(partial(self.env.copyfd, target.fileno(), True), make_writes_fail)

    def _check_length(self) -> None:
        """Refuse a file that ends before the pages of its newest commit. Call it in a transaction.

        LMDB leaves free pages at the end unwritten. `_cover_pages` mends that after each commit,
        so a short file is either truncated or was caught between the two. Its trees tell which.
        """
        if (needed := self._used_bytes()) > self._known_size:
            size = self.size()
            if size < needed:
                self._check_tree()
            self._known_size = size

    def _cover_pages(self) -> None:
        """Extend the file over its last page."""
        needed = self._used_bytes()
        if needed > self._known_size and needed > self.size():
            with suppress(OSError):  # the commit stands, and `_check_length` copes
                os.ftruncate(self._descriptor, needed)

    def _check_tree(self) -> None:
        if damage := find_damage(self._descriptor):
            raise damaged(self.folder, f"{DATA_FILE}: {damage}")

    def _used_bytes(self) -> int:
        return (self.env.info()["last_pgno"] + 1) * self.page_bytes

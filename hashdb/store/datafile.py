"""One open LMDB environment, with guards for what LMDB itself does not check."""

import os
import resource
import weakref
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

import lmdb

from hashdb.errors import (
    CorruptIndexError,
    HashDBError,
    IndexBusyError,
    IndexNotFoundError,
    StorageError,
)
from hashdb.store.lockfile import MAX_READERS, Presence, reserve_space
from hashdb.store.locks import identity
from hashdb.store.tree import find_damage

DATA_FILE = "data.mdb"
MIN_MAP_BYTES = 16 << 30  # address space only; rarely outgrown, and thousands fit in a process
_LIMITED_MAP_BYTES = 32 << 20
_DAMAGE = (
    lmdb.BadDbiError,
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.PageNotFoundError,
    lmdb.VersionMismatchError,
)


class Access(IntEnum):
    IMMUTABLE = 0
    READ = 1
    WRITE = 2


def open_lmdb(folder: Path, access: Access, room: int = 0) -> lmdb.Environment:
    """Map the data file with at least `room` bytes to grow into."""
    size = (folder / DATA_FILE).stat().st_size if (folder / DATA_FILE).exists() else 0
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        map_bytes = max(MIN_MAP_BYTES, 4 * size, size + room)
    else:
        map_bytes = max(_LIMITED_MAP_BYTES, size + size // 4 + room)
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
        lib_version=0,
    )


def translate(error: lmdb.Error, folder: Path) -> HashDBError:
    if isinstance(error, _DAMAGE):
        return damaged(folder, f"LMDB cannot read it: {error}")
    if isinstance(error, lmdb.LockError):
        return IndexBusyError(
            f"{folder} is open in another process that also has the id {os.getpid()}, as happens "
            "across containers; run them in one PID namespace"
        )
    return StorageError(
        f"cannot use {folder}: {error}. The last commit is intact; "
        "check the disk's free space, the permissions and this process's limits"
    )


def damaged(folder: Path, cause: str) -> CorruptIndexError:
    return CorruptIndexError(
        f"{folder} is damaged or is not a hashdb index ({cause}); restore it from a backup"
    )


class DataFile:
    """Opens an existing `data.mdb`, and never reads past its end, which would be a SIGBUS."""

    def __init__(self, folder: Path, access: Access, room: int) -> None:
        self.folder, self.access = folder, access
        try:
            flags = os.O_RDWR if access == Access.WRITE else os.O_RDONLY
            self._descriptor = os.open(folder / DATA_FILE, flags)
        except FileNotFoundError:
            raise IndexNotFoundError(f"no index at {folder}: it has no {DATA_FILE}") from None
        self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)
        self._close_descriptor.atexit = False
        self._known_size = self.size()
        if self._known_size == 0:  # LMDB would make a new database of it
            raise damaged(folder, f"{DATA_FILE} is empty")
        self._presence: Presence | None = None
        try:
            self.env = open_lmdb(folder, access, room)
        except lmdb.Error:
            self._check_tree()  # damage can look like a lack of memory
            raise
        try:
            self.page_bytes = self.env.stat()["psize"]
            self.env.reader_check()
            with self.env.begin():
                self._check_tree()
            if access > Access.IMMUTABLE:
                self._presence = Presence(folder)
                self._presence.hold()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.env.close()
        if self._presence:
            self._presence.release()
        self._close_descriptor()

    def size(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_END)

    def check_not_cut(self) -> None:
        if os.lseek(self._descriptor, 0, os.SEEK_END) < self._known_size:
            raise damaged(self.folder, f"{DATA_FILE} was truncated while open")

    def check_not_replaced(self) -> None:
        path = self.folder / DATA_FILE
        if not path.exists() or identity(path.stat()) != identity(os.fstat(self._descriptor)):
            raise IndexNotFoundError(f"{path} was replaced or deleted while open; close and reopen")

    def check_length(self) -> None:
        """Refuse a file that ends before the pages of its newest commit. Call it in a transaction.

        LMDB leaves free pages at the end unwritten. `cover_pages` mends that after each commit,
        so a short file is either truncated or was caught between the two. Its trees tell which.
        """
        needed, size = self._used_bytes(), self.size()
        if size < needed:
            self._check_tree()
        self._known_size = size

    def settle(self) -> None:
        """Bring a killed writer's last commit into view. The caller holds the writer's lock.

        A writer can die after its commit is on disk but before the lock file tells readers of it.
        LMDB finds that out when the next write begins, which is too late for a write that was
        planned on the commit before.
        """
        if self.access == Access.WRITE:
            self.env.begin(write=True).abort()

    def cover_pages(self) -> None:
        """Extend the file over its last page. The caller holds the writer's lock."""
        if self.size() < (needed := self._used_bytes()):
            with suppress(OSError):  # the commit stands, and `check_length` copes
                os.ftruncate(self._descriptor, needed)

    def copy(self, folder: Path) -> None:
        """Copy the newest commit without its free pages."""
        (folder / DATA_FILE).unlink(missing_ok=True)  # of a try that found the map outgrown
        self.env.copy(os.fsencode(folder), compact=True)  # type: ignore[arg-type]

    def _check_tree(self) -> None:
        if damage := find_damage(self._descriptor):
            raise damaged(self.folder, f"{DATA_FILE}: {damage}")

    def _used_bytes(self) -> int:
        return (self.env.info()["last_pgno"] + 1) * self.page_bytes

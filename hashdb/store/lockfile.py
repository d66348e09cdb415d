"""Guards for LMDB's lock file, which holds the table of readers."""

import errno
import fcntl
import os
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path

LOCK_FILE = "lock.mdb"
MAX_READERS = 2046
_BYTES = 64 * (MAX_READERS + 2)
_LINUX_FLOCK = struct.Struct("hhqq8x")  # type, whence, start, length


def reserve_space(folder: Path) -> None:
    """LMDB maps a sparse file, and on a full disk its first write to that would be a SIGBUS."""
    path = folder / LOCK_FILE
    reserved = path.exists() and 512 * path.stat().st_blocks >= _BYTES
    if not reserved and hasattr(os, "posix_fallocate"):
        with path.open("ab") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, _BYTES)
            except OSError as error:  # some file systems cannot reserve space
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise


class Presence:
    """Keeps other processes from taking this one for dead and reusing pages that it reads.

    LMDB shows that a process is alive by locking byte 0 and the byte at its pid. A process loses
    such locks when it closes any descriptor of the file, as `shutil.copytree` does. On Linux, a
    second pair of locks belongs to one descriptor instead.
    """

    def __init__(self, folder: Path) -> None:
        self._pid = os.getpid()
        self._descriptor = os.open(folder / LOCK_FILE, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False

    def hold(self) -> None:
        """Call it after the first transaction, which takes LMDB's own locks."""
        with suppress(OSError):  # shared, so that the second one fits beside it
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, self._pid)
        for byte in (0, self._pid):
            _lock(self._descriptor, fcntl.F_RDLCK, byte, 1)

    def release(self) -> None:
        if self._close.alive and self._pid == os.getpid():  # a forked child shares the locks
            _lock(self._descriptor, fcntl.F_UNLCK, 0, 0)
        self._close()


def _lock(descriptor: int, kind: int, start: int, length: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            request = _LINUX_FLOCK.pack(kind, os.SEEK_SET, start, length)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)

"""Guards for LMDB's lock file, which holds its own locks and the table of readers."""

import os
import struct
import weakref
from pathlib import Path

from hashdb.data import system

LOCK_FILE = "lock.mdb"
MAX_READERS = 2046
_BYTES = 64 * (MAX_READERS + 2)

# Where LMDB's locks are named semaphores, as on macOS, the file starts with these fields.
_SEMAPHORE_NAMES = struct.Struct("=8x32s24x32s")  # of the readers' lock, and of the writer's
_NEWEST_COMMIT, _NEWEST_COMMIT_AT = struct.Struct("=Q"), 40


def reserve_space(folder: Path) -> None:
    """LMDB maps a sparse file, and on a full disk its first write to that would be a SIGBUS."""
    system.reserve_space(folder / LOCK_FILE, _BYTES)


class LockFile:
    """A descriptor of the lock file, beside LMDB's own."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / LOCK_FILE, os.O_RDWR)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False
        readers, writers = _SEMAPHORE_NAMES.unpack(
            os.pread(self._descriptor, _SEMAPHORE_NAMES.size, 0)
        )
        named = readers.startswith(b"/MDBr") and writers.startswith(b"/MDBw")
        self.semaphore = writers.partition(b"\0")[0] if named else b""

    def show_presence(self) -> None:
        """Keep others from taking this process for dead. Call it after the first transaction.

        LMDB shows that a process is alive by locking byte 0 and the byte at its pid. Closing any
        descriptor of the file, as `shutil.copytree` does, would drop those locks, and writers
        would then reuse the pages that this process reads.
        """
        for byte in (0, os.getpid()):
            system.pin_byte_lock(self._descriptor, byte)

    def close(self) -> None:
        if self._close.alive:
            system.unpin_byte_locks(self._descriptor)
        self._close()

    def recover(self, newest_commit: int) -> None:
        """Do for a semaphore what LMDB does for a mutex whose holder was killed.

        That is to release it, and to tell readers of a commit that reached only the data file.
        The caller holds the writer's lock, so no live process has the semaphore.
        """
        system.free_semaphore(self.semaphore)
        os.pwrite(self._descriptor, _NEWEST_COMMIT.pack(newest_commit), _NEWEST_COMMIT_AT)

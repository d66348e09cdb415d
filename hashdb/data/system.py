"""Every call that differs between operating systems.

Indexes need Linux or macOS. On Windows this module still imports, and what models need of it works.
"""

import errno
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hashdb.errors import StorageError

HAS_FILE_LOCKS = sys.platform != "win32"
if HAS_FILE_LOCKS:
    import fcntl
    import resource

_LINUX_BYTE_LOCK = struct.Struct("hhqq8x")  # type, whence, start, length


def require_file_locks() -> None:
    """Refuse to make or open an index where its locking would not work."""
    if not HAS_FILE_LOCKS:
        raise StorageError(
            "a hashdb index needs Linux or macOS; on Windows, run it under WSL. "
            "Models work here without an index"
        )


def around_fork(
    before: Callable[[], None], in_parent: Callable[[], None], in_child: Callable[[], None]
) -> None:
    """Register what to call around each fork, on systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def descriptor_limit() -> float:
    """How many files this process may have open. It can be infinite."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return float("inf") if limit == resource.RLIM_INFINITY else limit


def address_space_is_limited() -> bool:
    """Whether `ulimit -v` is set."""
    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def sync(*paths: Path) -> None:
    """Wait until these files, or these folders' lists of names, would survive a power cut."""
    for path in paths:
        if sys.platform == "win32" and path.is_dir():  # Windows cannot open a folder
            continue
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # where `fsync` leaves the data in the drive's cache
                with suppress(OSError):  # some file systems have nothing stronger
                    fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)


def reserve_space(path: Path, n_bytes: int) -> None:
    """Give a file disk space for its first `n_bytes`, where the system can, and create it if so."""
    reserved = path.exists() and 512 * path.stat().st_blocks >= n_bytes
    if not reserved and hasattr(os, "posix_fallocate"):
        with path.open("ab") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, n_bytes)
            except OSError as error:  # some file systems cannot reserve space
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode of `source`, and its owner and group as far as this user may."""
    status = source.stat()
    target.chmod(status.st_mode)
    if hasattr(os, "chown"):
        for owner in (-1, status.st_uid):  # members may set the group, but only root the owner
            with suppress(OSError):
                os.chown(target, owner, status.st_gid)


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    """Lock a file or folder until `unlock`, or until every copy of the descriptor is closed.

    The lock also excludes this process's other descriptors. Without `wait`, a lock that is taken
    raises BlockingIOError.
    """
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    """Undo `lock`."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def pin_byte_lock(descriptor: int, byte: int) -> None:
    """Make this process's lock on one byte a shared one, which lasts as long as `descriptor`.

    A process loses its ordinary byte locks when it closes any descriptor of the file. Only Linux
    has locks that belong to one descriptor, so elsewhere this does nothing.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, byte)
            request = _LINUX_BYTE_LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, byte, 1)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)


def unpin_byte_locks(descriptor: int) -> None:
    """Undo `pin_byte_lock`. Closing would not, while a starting subprocess has the descriptor."""
    if sys.platform == "linux":
        with suppress(OSError):
            request = _LINUX_BYTE_LOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, 0, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)


def free_semaphore(name: bytes) -> None:
    """Set a named POSIX semaphore that serves as a lock to 1, whether or not it is taken."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    libc.sem_open.restype = ctypes.c_ssize_t
    address = libc.sem_open(name, 0)
    if address in (0, -1):  # SEM_FAILED on Linux and on macOS
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    for call in (libc.sem_trywait, libc.sem_post, libc.sem_close):
        call(ctypes.c_void_p(address))

"""Turns failures of LMDB and of the operating system into the database's own errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from hashdb.errors import CorruptIndexError, HashDBError, IndexBusyError, StorageError
from hashdb.store.lockfile import MAX_READERS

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


@contextmanager
def system_errors(path: Path) -> Iterator[None]:
    """Translate the failures of a block that works on `path`."""
    try:
        yield
    except HashDBError:
        raise
    except (lmdb.Error, OSError) as error:
        raise translate(error, path) from error


def translate(error: lmdb.Error | OSError, path: Path) -> HashDBError:
    """The error to raise in place of one that came up while working on `path`."""
    if isinstance(error, OSError):
        return StorageError(f"cannot use {path}: {error}")
    if isinstance(error, _DAMAGE):
        return damaged(path, f"LMDB cannot read it: {error}")
    if isinstance(error, lmdb.LockError):
        return IndexBusyError(
            f"{path} is open in another process that also has the id {os.getpid()}, as happens "
            "across containers; run them in one PID namespace"
        )
    if isinstance(error, lmdb.ReadersFullError):
        return StorageError(
            f"{path} already has {MAX_READERS:,} reads running, which is the limit; "
            "finish or close the iterators that are no longer needed"
        )
    return StorageError(
        f"cannot use {path}: {error}. The last commit is intact; "
        "check the disk's free space, the permissions and this process's limits"
    )


def damaged(folder: Path, cause: str) -> CorruptIndexError:
    """The error for a data file that LMDB must not be given."""
    return CorruptIndexError(
        f"{folder} is damaged or is not a hashdb index ({cause}); restore it from a backup"
    )

"""Make, copy and shrink an index's folder, each all at once or not at all."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from hashdb.errors import IndexExistsError
from hashdb.store.blocks import HEADER_KEY
from hashdb.store.database import Database, system_errors
from hashdb.store.datafile import DATA_FILE, Access, DataFile, open_lmdb
from hashdb.store.header import Header
from hashdb.store.lockfile import LOCK_FILE

_DRAFT = "index"


def require_free(path: Path) -> None:
    """Refuse a path where anything but an empty folder is."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise IndexExistsError(f"{path} already exists; open it, or choose another path")
    if path.exists() and (path.is_mount() or path == Path.cwd()):
        raise IndexExistsError(f"the folder {path} is in use; choose a path inside it")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A hidden empty folder that takes the free `path` if the block ends without an error."""
    with ExitStack() as stack:
        with system_errors(path):
            require_free(path)
            new_parents = [parent for parent in path.parents if not parent.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = stack.enter_context(_scratch_folder(path))
            if path.exists():
                shutil.copymode(path, draft)
        yield draft
        with system_errors(path):
            _sync(draft / DATA_FILE, draft)
            try:
                draft.rename(path)  # replaces an empty folder and nothing else
            except OSError:
                require_free(path)
                raise
            _sync(*(made.parent for made in (path, *new_parents)))


def start_database(folder: Path, header: Header) -> None:
    with (
        system_errors(folder),
        open_lmdb(folder, Access.WRITE) as env,
        env.begin(write=True) as txn,
    ):
        txn.put(HEADER_KEY, header.encode())


def copy_database(database: Database, folder: Path) -> None:
    """Copy the newest commit without its free pages, no more readable than the original."""
    with system_errors(folder):
        folder.chmod(database.path.stat().st_mode | 0o700)
        database.use(DataFile.copy, folder)
        (folder / DATA_FILE).chmod((database.path / DATA_FILE).stat().st_mode | 0o600)


def shrink_database(database: Database) -> None:
    """Swap the data file for a compact copy. The caller holds the writer's lock."""
    path = database.path

    def swap() -> None:
        for name in (LOCK_FILE, DATA_FILE):  # the old lock file knows the old file's last commit
            (draft / name).replace(path / name)

    with system_errors(path), _scratch_folder(path / DATA_FILE) as draft:
        database.while_closed(lambda: None)  # refuse before the work, if it can be told now
        copy_database(database, draft)
        open_lmdb(draft, Access.READ).close()  # makes a lock file
        for name in (LOCK_FILE, DATA_FILE):
            old = (path / name).stat()
            (draft / name).chmod(old.st_mode)
            for owner in (-1, old.st_uid):  # only root may set the owner; members set the group
                with suppress(PermissionError):
                    os.chown(draft / name, owner, old.st_gid)
        _sync(draft / DATA_FILE)
        database.while_closed(swap)
        _sync(path)


@contextmanager
def _scratch_folder(beside: Path) -> Iterator[Path]:
    """An empty folder on the same file system. Removes those that killed processes left."""
    prefix = f".hashdb-draft-{xxh3_64_hexdigest(os.fsencode(beside.name))}-"
    for old in beside.parent.glob(prefix + "*"):
        with suppress(OSError), _locked(old, fcntl.LOCK_NB):
            if any(old.iterdir()):  # else its maker may be about to lock it
                shutil.rmtree(old)
    scratch = beside.with_name(prefix + secrets.token_hex(4))
    scratch.mkdir()
    try:
        with _locked(scratch):
            (scratch / _DRAFT).mkdir()
            yield scratch / _DRAFT
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield


def _sync(*paths: Path) -> None:
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)

"""Make, copy and shrink an index's folder, each all at once or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hashdb.data import system
from hashdb.data.paths import scratch_folder
from hashdb.errors import IndexExistsError
from hashdb.kernels import gate
from hashdb.store.blocks import HEADER_KEY
from hashdb.store.database import Database
from hashdb.store.datafile import DATA_FILE, Access, DataFile, open_lmdb
from hashdb.store.failures import system_errors
from hashdb.store.header import Header
from hashdb.store.lockfile import LOCK_FILE

_DRAFT = "index"


def require_free(path: Path) -> None:
    """Refuse a path where anything but an empty folder is."""
    system.require_file_locks()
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
            draft = stack.enter_context(scratch_folder(path)) / _DRAFT
            draft.mkdir()
            if path.exists():
                shutil.copymode(path, draft)
        yield draft
        with system_errors(path):
            system.sync(draft / DATA_FILE, draft)
            try:
                draft.rename(path)  # replaces an empty folder and nothing else
            except OSError:
                require_free(path)
                raise
            system.sync(*(made.parent for made in (path, *new_parents)))


def start_database(folder: Path, header: Header) -> None:
    """Write a data file that holds nothing but this header."""

    def write() -> None:
        with open_lmdb(folder, Access.WRITE) as env, env.begin(write=True) as txn:
            txn.put(HEADER_KEY, header.encode())

    with system_errors(folder):
        gate.locked(write)  # a child forked meanwhile could never open the index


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

    with system_errors(path), scratch_folder(path / DATA_FILE) as draft:
        database.while_closed(lambda: None)  # refuse before the work, if it can be told now
        copy_database(database, draft)
        gate.locked(lambda: open_lmdb(draft, Access.READ).close())  # makes a lock file
        for name in (LOCK_FILE, DATA_FILE):
            system.copy_permissions(path / name, draft / name)
        system.sync(draft / DATA_FILE)
        database.while_closed(swap)
        system.sync(path)

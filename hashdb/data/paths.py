"""Writing to a path that the user named, so that it appears all at once or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from hashdb.data import system
from hashdb.errors import argument


def require_writable(name: str | Path, overwrite: bool) -> None:
    """Refuse an output file before the work, not after it."""
    path = Path(name)
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{name} already exists and is not a file; choose another name")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{name} already exists; choose another name, or pass {argument('overwrite', True)}"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: no such folder")


@contextmanager
def replacing(name: str | os.PathLike[str]) -> Iterator[Path]:
    """Give the path of a draft to write, which replaces the file `name` when the block ends.

    The replacement is atomic and durable, keeps the old file's permissions and follows a symbolic
    link. After an error or a kill, the old file is untouched.
    """
    path = Path(name).resolve()
    try:
        with scratch_folder(path) as folder:
            draft = folder / path.name
            yield draft
            system.sync(draft)
            if path.exists():
                system.copy_permissions(path, draft)
            draft.replace(path)
            with suppress(PermissionError):  # a folder may be writable but not readable
                system.sync(path.parent)
    except OSError as error:
        if _draft_prefix(path) in str(error.filename):  # name the file that the user knows
            raise OSError(error.errno, error.strerror, os.fspath(name)) from None
        raise


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Give a hidden empty folder next to `beside`, and remove it when the block ends.

    A folder is locked while in use. Those for the same path that are not were left by a killed
    process, and are removed first.
    """
    prefix = _draft_prefix(beside)
    for old in beside.parent.glob(prefix + "*") if system.HAS_FILE_LOCKS else ():
        with suppress(OSError), _locked(old, wait=False):
            shutil.rmtree(old)
    while True:
        scratch = beside.with_name(prefix + secrets.token_hex(4))
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            scratch.mkdir()
            if system.HAS_FILE_LOCKS:
                with suppress(FileNotFoundError):
                    stack.enter_context(_locked(scratch))
            if scratch.exists():  # else another process took it for a leftover before the lock
                yield scratch
                return


def _draft_prefix(path: Path) -> str:
    return f".hashdb-draft-{xxh3_64_hexdigest(os.fsencode(path.name))}-"


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        system.lock(descriptor, wait=wait)
        yield
    finally:
        os.close(descriptor)

"""The database's exceptions, and how a message names an argument or a call.

Bad arguments are plain ValueError or TypeError. A message that gives advice writes
`argument("keep_vectors", True)` or `call("optimize")`. Those read as Python, unless the caller has
other names for them, as the command has its flags.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

caller_names: ContextVar[Mapping[str, str]] = ContextVar(
    "caller_names", default=MappingProxyType({})
)
"""The caller's own names, by their Python spelling: `"n_bits="`, `"header=False"`, `"optimize()"`.

Work that moves to another thread or process has to take the value along.
"""


def argument(name: str, value: object = ...) -> str:
    """How the caller passes this argument: `keep=0.98` in Python, `--keep 0.98` in the command."""
    names = caller_names.get()
    if value is ...:
        return names.get(f"{name}=", f"{name}=")
    python = f"{name}={value!r}"
    if python in names or f"{name}=" not in names:
        return names.get(python, python)
    return f"{names[f'{name}=']} {value}"


def call(name: str) -> str:
    """How the caller runs this call: `vacuum()` in Python, `'hashdb vacuum'` in the command."""
    return caller_names.get().get(f"{name}()", f"{name}()")


class HashDBError(Exception):
    """Base of every error that comes from the database."""


class IndexNotFoundError(HashDBError, FileNotFoundError):
    """No index is at the path."""


class IndexExistsError(HashDBError, FileExistsError):
    """Something is already at the path."""


class CorruptIndexError(HashDBError):
    """The stored data is damaged, or is not a hashdb index."""


class FormatVersionError(HashDBError):
    """The data was written by a newer hashdb."""


class StorageError(HashDBError, OSError):
    """The operating system refused a read or a write, as on a full disk."""


class ReadOnlyError(HashDBError):
    """A write through a read-only handle, or to a read-only place."""


class ClosedIndexError(HashDBError, ValueError):
    """The handle was closed."""


class IndexBusyError(HashDBError):
    """The call needs the index to itself."""


class ConflictError(HashDBError):
    """Another write changed what this call relied on. Running it again is safe."""


class DuplicateIdError(HashDBError, ValueError):
    """An id is already stored, or repeats in the batch."""


class UnknownIdError(HashDBError, KeyError):
    """An id is not stored."""

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes

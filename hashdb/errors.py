"""The database's exceptions. Bad arguments are plain ValueError or TypeError."""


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

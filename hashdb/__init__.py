"""Embeddable on-disk similarity search: true nearest neighbours, and learned binary codes.

Start with `help(hashdb.HashIndex)`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hashdb.errors import (
    ClosedIndexError,
    ConflictError,
    CorruptIndexError,
    DuplicateIdError,
    FormatVersionError,
    HashDBError,
    IndexBusyError,
    IndexExistsError,
    IndexNotFoundError,
    ReadOnlyError,
    StorageError,
    UnknownIdError,
)
from hashdb.kernels import gate as _gate  # noqa: F401 - from here on, a fork waits for lazy imports

if TYPE_CHECKING:
    from hashdb.data.results import Checkpoint, Rows, SearchResult
    from hashdb.index import HashIndex
    from hashdb.ingestion import build_from_files, export, ingest, update_from_files
    from hashdb.learn import ILH, ITQ, KSH, LSH, PCAHash
    from hashdb.learn.neighbors import HashNeighborsTransformer
    from hashdb.model.encoder import Encoder
    from hashdb.quality.precision import Evaluation
    from hashdb.quality.report import PruneReport
    from hashdb.quality.voting import Classification
    from hashdb.warming import warmup

__version__ = "0.1.0"

__all__ = [
    "ILH",
    "ITQ",
    "KSH",
    "LSH",
    "Checkpoint",
    "Classification",
    "ClosedIndexError",
    "ConflictError",
    "CorruptIndexError",
    "DuplicateIdError",
    "Encoder",
    "Evaluation",
    "FormatVersionError",
    "HashDBError",
    "HashIndex",
    "HashNeighborsTransformer",
    "IndexBusyError",
    "IndexExistsError",
    "IndexNotFoundError",
    "PCAHash",
    "PruneReport",
    "ReadOnlyError",
    "Rows",
    "SearchResult",
    "StorageError",
    "UnknownIdError",
    "build_from_files",
    "export",
    "ingest",
    "update_from_files",
    "warmup",
]

# Imported on first use, so that `--help` needs no NumPy and a server no scikit-learn.
_LAZY_NAMES = {
    "hashdb.model.encoder": ("Encoder",),
    "hashdb.index": ("HashIndex",),
    "hashdb.ingestion": ("build_from_files", "export", "ingest", "update_from_files"),
    "hashdb.learn": ("ILH", "ITQ", "KSH", "LSH", "PCAHash"),
    "hashdb.learn.neighbors": ("HashNeighborsTransformer",),
    "hashdb.data.results": ("Checkpoint", "Rows", "SearchResult"),
    "hashdb.quality.precision": ("Evaluation",),
    "hashdb.quality.report": ("PruneReport",),
    "hashdb.quality.voting": ("Classification",),
    "hashdb.warming": ("warmup",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'hashdb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

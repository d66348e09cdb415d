"""Open the index that a command names, on this machine or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import hashdb


@contextmanager
def opened(
    path: str, *, write: bool = False, immutable: bool = False, scheduler: str | None = None
) -> Iterator[Any]:
    """A HashIndex, or with a scheduler's address a ShardedIndex."""
    if scheduler is None:
        with hashdb.HashIndex.open(path, readonly=not write, immutable=immutable) as index:
            yield index
    else:
        with cluster().connect(scheduler) as client:
            yield cluster().ShardedIndex.open(client, path)


def cluster() -> Any:
    """The module `hashdb.cluster`, which imports Dask."""
    return import_module("hashdb.cluster")

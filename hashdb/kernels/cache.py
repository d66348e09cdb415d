"""numba's disk cache, made quick to load and aware of what a kernel takes from other files."""

import fcntl
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from xxhash import xxh3_64_hexdigest


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._fingerprint = _fingerprint(function.__module__)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba looks at the kernel's own file alone, so an upgrade could leave stale code."""
        return super()._index_key(signature, codegen), self._fingerprint

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import its whole compiler, which doubles the time to a first result."""
        rtsys.initialize(context)
        with suppress(OSError), self._lock():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError), self._lock():  # a full disk must not stop a search
            super().save_overload(signature, compiled)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Two processes that save at once could give two kernels the same file."""
        folder = os.open(self.cache_path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # also for a child that was forked meanwhile
            os.close(folder)


@cache
def _fingerprint(name: str) -> str:
    """A hash of a module's source, its numbers, and the modules whose compiled code it uses."""
    module: Any = sys.modules[name]
    parts = [module.__loader__.get_data(module.__file__)]
    for value in vars(module).values():
        home = _home(value)
        if isinstance(value, int | float):
            parts.append(repr(value).encode())
        elif home != name and home.startswith("hashdb.") and _compiles(home):
            parts.append(_fingerprint(home).encode())
    return xxh3_64_hexdigest(b"\0".join(parts))


def _compiles(name: str) -> bool:
    return "hashdb.kernels.jit" in map(_home, vars(sys.modules[name]).values())


def _home(value: Any) -> str:
    return getattr(value, "__module__", None) or ""

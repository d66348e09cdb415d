"""Keeps compiled kernels on disk, each in a file named after all that it was compiled from.

numba's own cache misses changes in the other files that a kernel uses, cannot be read from a
read-only folder, and fails for good on a damaged file. Here a file is never changed, so no lock is
needed, and no path or time stamp is in its name, so an install can be copied or moved.
"""

import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

_CHECKSUM_BYTES = 8
_config: Any = numba.config  # its settings are made at run time


class KernelCache(NullCache):
    """What numba asks before it compiles one function, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"{function.__module__}.{function.__name__}"
        self._fingerprint = _fingerprint(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The kernel from the first folder that has a sound copy, or None."""
        name = self._file_name(signature, context.codegen())
        for folder in self._folders():
            try:
                data = (folder / name).read_bytes()
            except OSError:
                continue
            checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum == xxh3_64_digest(payload):
                rtsys.initialize(context)  # numba would import its whole compiler here
                return CompileResult._rebuild(context, *pickle.loads(payload))
        _spare_scipy_import()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write the kernel to the first folder that takes it. If none does, it stays in memory."""
        if compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        name, payload = self._file_name(signature, compiled.codegen), dumps(compiled._reduce())
        for folder in self._folders():
            draft = folder / f"{name}.{secrets.token_hex(4)}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(xxh3_64_digest(payload) + payload)
                draft.replace(folder / name)
            except OSError:
                with suppress(OSError):
                    draft.unlink()
                continue
            if folder.name == "__pycache__":  # the other folders may serve several installs
                self._remove_outdated(folder)
            return

    def _folders(self) -> list[Path]:
        """`NUMBA_CACHE_DIR` if it is set, the folder beside the source, and the user's cache."""
        chosen = [Path(_config.CACHE_DIR, "hashdb")] if _config.CACHE_DIR else []
        beside = Path(self._function.__code__.co_filename).with_name("__pycache__")
        return [*chosen, beside, Path(AppDirs("numba", False).user_cache_dir, "hashdb")]

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        tools = (sys.implementation.cache_tag, numba.__version__, _config.BOUNDSCHECK)
        key = (function.__code__.co_firstlineno, str(signature), codegen.magic_tuple(), tools)
        variant = xxh3_64_hexdigest(repr(key).encode() + (dumps(cells) if cells else b""))
        return f"{self._name}-{self._fingerprint}-{variant}.kernel"

    def _remove_outdated(self, folder: Path) -> None:
        with suppress(OSError):
            for path in folder.glob(f"{self._name}-*"):
                if self._fingerprint not in path.name:
                    path.unlink()


@cache
def _spare_scipy_import() -> None:
    """Save 0.3 s of a first compile: numba imports SciPy's BLAS only to learn that it is there."""
    linalg: Any = import_module("numba.np.linalg")
    check = linalg.ensure_blas
    try:
        linalg.ensure_blas = lambda: None
        import_module("numba.np.arraymath")
    finally:
        linalg.ensure_blas = check


@cache
def _fingerprint(name: str) -> str:
    """A hash of a module's source, its constants, and the modules whose compiled code it uses."""
    module: Any = sys.modules[name]
    parts = [module.__loader__.get_data(module.__file__)]
    for key, value in vars(module).items():
        home = _home(value)
        if _is_constant(value) and not key.startswith("__"):
            parts.append(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
        elif home != name and home.startswith("hashdb.") and _compiles(home):
            parts.append(_fingerprint(home).encode())
        elif isinstance(value, type) and issubclass(value, tuple):  # kernels index it by position
            parts.append(repr(getattr(value, "_fields", ())).encode())
    return xxh3_64_hexdigest(b"\0".join(parts))


def _is_constant(value: Any) -> bool:
    """Whether numba would copy the value into a kernel that names it."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | bytes | np.generic | np.ndarray)


def _compiles(name: str) -> bool:
    return "hashdb.kernels.jit" in map(_home, vars(sys.modules[name]).values())


def _home(value: Any) -> str:
    """The module that defines a value. For a module, that is itself."""
    return getattr(value, "__name__" if isinstance(value, type(sys)) else "__module__", None) or ""

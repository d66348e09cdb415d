"""The one way that hashdb compiles a kernel."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable.

    Never `parallel=True`: numba's threading layers die in forked children or under concurrent
    callers. Kernels spread over cores through `hashdb.threads`.
    """
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        compiled.enable_caching()
    except RuntimeError:  # a read-only install with no writable cache folder
        return compiled
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, which spares building a Python entry point."""
    return numba.njit(
        function,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )

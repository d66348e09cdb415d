"""The one way that hashdb compiles a kernel."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

_njit: Any = numba.njit  # its type stubs leave out the wrapper options


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable.

    Never `parallel=True`: numba's threading layers die in forked children or under concurrent
    callers. Kernels spread over cores through `hashdb.threads`.
    """
    compiled = _njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        compiled.enable_caching()
    except RuntimeError:  # a read-only install with no writable cache folder
        return compiled
    return compiled


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call, which spares building a Python entry point."""
    return _njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )


def summing_helper(function: Callable[..., Any]) -> Any:
    """A helper whose float sums may be reordered, so that they vectorise."""
    return helper(function, fastmath={"reassoc", "contract"})


def intrinsic(function: Callable[..., Any]) -> Any:
    """A function that emits LLVM code. Its callers leave out its first argument."""
    return numba.extending.intrinsic(function)

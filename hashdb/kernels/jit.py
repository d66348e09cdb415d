"""The one way that hashdb compiles a kernel."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from hashdb.kernels import gate
from hashdb.kernels.cache import KernelCache
from hashdb.kernels.linking import HelperCompiler

_njit: Any = numba.njit  # its type stubs leave out the wrapper options

# A child that was forked while another thread held one of these could never load a kernel.
gate.held_over_fork += [global_compiler_lock._lock, ffi.lib._lock._lock]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and keep the machine code on disk.

    Never `parallel=True`: numba's threading layers die in forked children or under concurrent
    callers. Kernels spread over cores through `hashdb.kernels.threads`.
    """
    compiled = _njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    compiled._cache = KernelCache(function)
    return compiled


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call, and only as a part of them."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return _njit(function, pipeline_class=HelperCompiler, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is copied into its callers, which spares the call and a round of optimising."""
    return helper(function, inline="always")


def shared[F: Callable[..., Any]](function: F) -> F:
    """A function that stays plain Python, and that kernels may call too."""
    options = {"error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.extending.register_jitable(**options)(function)


def summing_helper(function: Callable[..., Any]) -> Any:
    """A helper whose float sums may be reordered, so that they vectorise."""
    return helper(function, fastmath={"reassoc", "contract"})


def intrinsic(function: Callable[..., Any]) -> Any:
    """A function that emits LLVM code. Its callers leave out its first argument."""
    return numba.extending.intrinsic(function)

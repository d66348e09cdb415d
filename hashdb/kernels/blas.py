"""Run BLAS on one thread, so that a result does not depend on the number of cores."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from hashdb.kernels import gate

_lock = threading.RLock()
gate.held_over_fork.append(_lock)
_limit = ExitStack()
_users = 0


@cache
def _controller(has_scipy: bool) -> ThreadpoolController:
    """Finding the libraries is slow, so it is repeated only once SciPy has brought its own."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the first thread in sets it and the last one out lifts it."""
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(
                _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")
            )
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()

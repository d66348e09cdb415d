"""Run the kernel: spread queries over threads, and fetch the blocks that they turn out to need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hashdb.kernels.planes import parts
from hashdb.kernels.threads import map_threads
from hashdb.search.neighbours.kernel import NOT_FINITE, nearest

_FIRST_MISSING = 256
_TASK_VALUES = 1 << 30


class Neighbours(NamedTuple):
    rows: np.ndarray
    shown: np.ndarray


def search(plan, n_values, allowed, queries, k, threads, verify: Callable[[np.ndarray], None]):
    rows, shown = np.empty((len(queries), k), np.int64), np.empty((2, len(queries), k), np.float32)
    size = max(min(_TASK_VALUES // n_values, parts(len(queries), threads)), 1)
    waiting, room = np.arange(len(queries)), _FIRST_MISSING

    def run(some):
        found, seen = np.empty((len(some), k), np.int64), np.empty((2, len(some), k), np.float32)
        missing = np.empty(room, np.int64)
        count = nearest(plan, allowed, queries[some], found, seen, missing)
        assert count != NOT_FINITE
        rows[some], shown[:, some] = found, seen
        return missing[:count]

    while len(waiting):
        tasks = np.split(waiting, range(size, len(waiting), size))
        verify(np.concatenate(map_threads(run, tasks, threads)))
        waiting, room = waiting[rows[waiting, 0] < 0], min(8 * room, 1 << 20)
    return Neighbours(rows, shown)

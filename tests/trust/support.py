"""What the tests of this folder share."""

import threading
import time
from concurrent.futures import Future

import numpy as np

from tools.soak import Child, require_one_of
from tools.workload import make_write


def in_child(function, *arguments, beside=None):
    """The function's result in a forked process, or the signal that ended it."""
    with Child(function, *arguments, beside=beside) as child:
        return child.result(60)


def in_thread(function, *arguments):
    """A future of the call. If it hangs, the test fails instead of the whole run hanging."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def plan(kind, contents, size=200):
    return make_write(kind, contents, size, np.random.default_rng(1))


def holds(index, contents):
    """Whether the index passes its check and has exactly these rows; raises if not."""
    return require_one_of(index, [contents]) is contents


def random_codes(n, n_bits=64, seed=0):
    return np.packbits(np.random.default_rng(seed).integers(0, 2, (n, n_bits), np.uint8), axis=1)


def ranking(codes, query):
    """Every row's Hamming distance and position, nearest and then oldest first."""
    distances = np.unpackbits(codes ^ query, axis=1).sum(axis=1)
    order = np.argsort(distances, kind="stable")
    return distances[order].tolist(), order.tolist()


def as_lists(hits):
    return hits.distances.tolist(), hits.ids.tolist()

"""Work that is spread over threads."""

import signal
import threading

import pytest

from hashdb.kernels.threads import map_threads, share


@pytest.mark.parametrize("threads", [1, 2, 50])
def test_results_keep_their_order_also_when_nested(threads):
    def row(start):
        return map_threads(lambda offset: start + offset, range(10), threads)

    rows = map_threads(row, range(0, 200, 10), threads)
    assert [value for row in rows for value in row] == list(range(200))


def test_another_threads_error_reaches_the_caller():
    both, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def work():
        both.wait()
        if threading.get_ident() != caller:
            raise LookupError

    with pytest.raises(LookupError):
        share(work, 2)


@pytest.mark.parametrize("twice", [False, True])
def test_no_run_outlives_an_interrupted_call(twice):
    both, caller, finished = threading.Barrier(2, timeout=60), threading.get_ident(), []

    def work():
        both.wait()
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        threading.Event().wait(0.05)
        if twice:
            signal.pthread_kill(caller, signal.SIGINT)
            threading.Event().wait(0.05)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        share(work, 2)
    assert finished == [True]

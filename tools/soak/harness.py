"""What the parts of the soak share: child processes, and the check of what an index holds."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from hashdb import HashIndex
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.operations import cells, neighbours, upkeep
from hashdb.operations import zones as zoning
from hashdb.store import rows, writer
from tools import workload
from tools.workload import Contents, Write, read_hits, read_rows

_FORK = multiprocessing.get_context("fork")


class BrokenPromise(AssertionError):
    pass


class Child:
    """Runs `function(*arguments)` in a forked process, which never outlives the `with` block.

    A fork unmaps every index. The one given as `beside` is mapped again before the child starts.
    """

    def __init__(
        self, function: Callable[..., Any], *arguments: Any, beside: HashIndex | None = None
    ) -> None:
        self._pipe, sender = _FORK.Pipe()

        def run() -> None:
            try:
                sender.recv()
                sender.send((function(*arguments), None))
            except BaseException:
                sender.send((None, traceback.format_exc()))

        self.process = _FORK.Process(target=run)
        self.process.start()
        sender.close()
        if beside is not None:
            len(beside)
        self._pipe.send("go")

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()
        self._pipe.close()

    def ended(self, seconds: float = 0) -> bool:
        return self._pipe.poll(seconds)

    def result(self, seconds: float = 120) -> Any:
        """What the function returned, or the signal that ended it."""
        if not self.ended(seconds):
            raise BrokenPromise(f"a child process hangs after {seconds} seconds")
        try:
            value, error = self._pipe.recv()
        except EOFError:
            self.process.join()
            return signal.Signals(-self.process.exitcode)
        if error:
            raise BrokenPromise(f"a child process failed:\n{error}")
        return value


def shared_number() -> Any:
    """A number that children share. It has no lock, which a killed child could keep."""
    return _FORK.RawValue("q", 0)


@contextmanager
def as_if_large() -> Iterator[None]:
    """Small writes behave as in a huge index.

    They commit in stages and build zones and cells. They also fold the tail and reclaim deleted
    rows early, and leave that work and the cells half done for later writes.
    """
    with (
        mock.patch.object(writer, "STAGE_BYTES", 40_000),
        mock.patch.multiple(zoning, MIN_ROWS=BLOCK_ROWS, STEP_ROWS=BLOCK_ROWS),
        mock.patch.object(neighbours, "EXACT_ROWS", 50),
        mock.patch.multiple(cells, TAIL_ROWS=(16, 16), SECONDS=1e-3, _ROW_SECONDS=0),
        mock.patch.multiple(rows, TAIL_BLOCKS=3, FOLD_SECONDS=0),
        mock.patch.multiple(
            upkeep,
            _is_wasteful=lambda header: 20 * header.n_deleted > header.n_live,
            step_rows=lambda header: header.n_rows // 3 + 1,
            SWEEP_SECONDS=0,
            _PASSED_PER_APPENDED=1,
        ),
    ):
        yield


def warm_up(folder: Path) -> None:
    """Compile the kernels once, for all children."""
    for rich in (False, True):
        contents = workload.create(folder / f"warm-{rich}", 500 if rich else BLOCK_ROWS, rich)
        with HashIndex.open(folder / f"warm-{rich}") as index, as_if_large():
            for kind in workload.SHARES:
                write = workload.make_write(kind, contents, 10, np.random.default_rng(0))
                write.run(index)
                contents = require_one_of(index, [write.after])
    for number in range(len(workload.MODEL_BITS)):
        workload.model(number)


def require_one_of(index: HashIndex, allowed: list[Contents]) -> Contents:
    """Which of the allowed contents the index holds, having passed its own check."""
    index.check()
    found = read_rows(index)
    with mock.patch.object(neighbours, "EXACT_ROWS", 50):  # so that any cells are used
        hits = [read_hits(index, query) for query in (0, 1)]
    for contents in allowed:
        if contents.rows() == found and [contents.hits(0), contents.hits(1)] == hits:
            return contents
    sizes = " or ".join(str(len(contents.keys)) for contents in allowed)
    raise BrokenPromise(f"{len(found['ids'])} rows are there, but not the {sizes} expected")


def recover(index: HashIndex, before: Contents, interrupted: Write) -> Contents:
    """Require that an interrupted write is whole or absent, and that writing goes on."""
    contents = require_one_of(index, [before, interrupted.after])
    index.upsert(workload.VECTORS[0], ids="probe", labels=0, metadata={"mark": 0})
    if index.delete("probe") != 1:
        raise BrokenPromise("a row that was written after the interruption is missing")
    index.check()
    return contents

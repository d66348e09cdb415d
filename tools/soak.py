"""Kill writers at random, then run one writer beside readers, and check every row throughout.

    python -m tools.soak [--kills 1000] [--minutes 10] [--readers 4] [--seed 0]

Exits with an error at the first lost write, partial batch or wrong read.
"""

import argparse
import multiprocessing
import signal
import tempfile
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import count, islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from hashdb import HashIndex
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.operations import zones as zoning
from hashdb.store import writer
from tools import workload
from tools.workload import Contents, Write, read_hits, read_rows, writes

MAX_FILE_BYTES = 64 << 20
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
    """Ordinary writes commit in stages and build zones, as huge ones do."""
    with (
        mock.patch.object(writer, "STAGE_BYTES", 40_000),
        mock.patch.multiple(zoning, MIN_ROWS=BLOCK_ROWS, STEP_ROWS=BLOCK_ROWS),
    ):
        yield


def warm_up(folder: Path) -> None:
    """Compile the kernels once, for all children."""
    contents = workload.create(folder / "warm", BLOCK_ROWS)
    with HashIndex.open(folder / "warm") as index, as_if_large():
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
    for contents in allowed:
        if contents.rows() == found and contents.hits(0) == read_hits(index, 0):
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


def kill_writers(
    path: Path, kills: int, rows: int, seed: int, stream: Callable[..., Iterator[Write]] = writes
) -> Counter[str]:
    """Kill that many writers, and count the writes that they acknowledged and died in.

    Half the time this process keeps the index open meanwhile, so that LMDB must recover its locks
    instead of starting afresh.
    """
    rng, tally = np.random.default_rng(seed), Counter[str]()
    contents = workload.create(path, rows)
    for number in range(kills):
        held, staged = number % 2 == 1, number % 4 >= 2
        plan = (contents, int(rng.integers(1 << 60)), rows, "vacuum" if held else "")
        acknowledged, wanted = shared_number(), rng.integers(4)
        with ExitStack() as stack:
            beside = stack.enter_context(HashIndex.open(path)) if held else None
            with Child(_write, path, stream(*plan), acknowledged, staged, beside=beside) as child:
                while acknowledged.value < wanted and not child.ended(0.001):
                    pass
                time.sleep(rng.uniform(0, 0.02 + rows * 3e-6))
                if child.ended():
                    raise BrokenPromise(f"a writer ended by itself: {child.result()!r}")
            *done, interrupted = islice(stream(*plan), acknowledged.value + 1)
            before = done[-1].after if done else contents
            contents = recover(stack.enter_context(HashIndex.open(path)), before, interrupted)
        tally.update({"acknowledged": len(done), interrupted.kind: 1})
    return tally


def _write(path: Path, stream: Iterator[Write], acknowledged: Any, staged: bool) -> None:
    with HashIndex.open(path) as index, as_if_large() if staged else nullcontext():
        for write in stream:
            write.run(index)
            acknowledged.value += 1


def write_beside_readers(
    path: Path,
    seconds: float,
    readers: int,
    rows: int,
    seed: int,
    stream: Callable[..., Iterator[Write]] = writes,
) -> tuple[int, list[int], list[int]]:
    """The number of writes, each reader's number of reads, and the file's size after each write."""
    contents = workload.create(path, rows)
    plan, acknowledged, stop = (contents, seed, rows, "vacuum"), shared_number(), shared_number()
    sizes = []
    with ExitStack() as stack:
        children = [
            stack.enter_context(Child(_read, path, contents, stream(*plan), acknowledged, stop))
            for _ in range(readers)
        ]
        index = stack.enter_context(HashIndex.open(path))
        deadline = time.monotonic() + seconds
        for write in stream(*plan):
            with as_if_large() if acknowledged.value % 2 else nullcontext():
                write.run(index)
            acknowledged.value += 1
            sizes.append((path / "data.mdb").stat().st_size)
            if time.monotonic() > deadline or any(child.ended() for child in children):
                break
        stop.value = 1
        reads = [child.result() for child in children]
        if any(isinstance(outcome, signal.Signals) for outcome in reads):
            raise BrokenPromise(f"a reader died: {reads}")
        require_one_of(index, [write.after])
    if max(sizes) > MAX_FILE_BYTES:
        raise BrokenPromise(f"the file grew to {max(sizes):,} bytes for about {rows:,} rows")
    return acknowledged.value, reads, sizes


def _read(
    path: Path, contents: Contents, stream: Iterator[Write], acknowledged: Any, stop: Any
) -> int:
    """Each read must equal one commit, and none older than was acknowledged when it began."""
    states = deque([(0, contents)])
    with HashIndex.open(path, readonly=True) as index:
        for reads in count(1):
            query, whole = reads % len(workload.VECTORS), reads % 20 == 2
            last, oldest = stop.value, acknowledged.value
            found = read_rows(index) if whole else read_hits(index, query)
            newest = acknowledged.value + 1
            while states[-1][0] < newest:
                states.append((states[-1][0] + 1, next(stream).after))
            while states[0][0] < oldest:
                states.popleft()
            if not any(found == (one.rows() if whole else one.hits(query)) for _, one in states):
                raise BrokenPromise(f"a read matches none of the writes {oldest} to {newest}")
            if last:
                break
    return reads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--readers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="where to put the indexes; default: the temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder, large = Path(name), options.kills // 20
        warm_up(folder)
        for kills, rows in ((options.kills - large, 5000), (large, 80_000)):
            tally = kill_writers(folder / f"kills-{rows}", kills, rows, options.seed)
            acknowledged = tally.pop("acknowledged", 0)
            print(
                f"{kills:,} kills at about {rows:,} rows: all {acknowledged:,} acknowledged writes "
                "kept, no partial write, check() passed"
            )
            print("  killed in:", ", ".join(f"{kind} {n}" for kind, n in tally.most_common()))
        n_writes, reads, sizes = write_beside_readers(
            folder / "readers", 60 * options.minutes, options.readers, 5000, options.seed
        )
        print(
            f"{options.minutes:g} minutes of 1 writer beside {len(reads)} readers at about 5,000 "
            f"rows: {n_writes:,} writes, {sum(reads):,} reads, none wrong or stale"
        )
        tenths = (sizes[(len(sizes) - 1) * tenth // 10] / 2**20 for tenth in range(1, 11))
        print("  file after each tenth of the writes, MiB:", *(f"{size:.1f}" for size in tenths))


if __name__ == "__main__":
    main()

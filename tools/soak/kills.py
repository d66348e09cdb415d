"""Kill processes while they open, write, upgrade and close, and interrupt writes with Ctrl-C.

A process dies of its own timer's signal, for which it has no handler. That is as abrupt as SIGKILL,
and can be aimed at steps that last only microseconds.
"""

import shutil
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from hashdb import HashIndex
from tools import workload
from tools.soak.harness import BrokenPromise, Child, as_if_large, recover, shared_number
from tools.workload import Write, writes

FORMAT_1 = Path(__file__).parents[2] / "tests/fixtures/format-1"
STEPS = OPEN, WRITE, CLOSE = "open", "write", "close"


class Victim:
    """A child that opens an index, writes and closes, over and over, until its timer kills it."""

    def __init__(self, rng: np.random.Generator, write_seconds: float) -> None:
        self._acknowledged, self._step = shared_number(), shared_number()
        self._aim = STEPS[rng.choice(3, p=[0.1, 0.8, 0.1])]
        self._writes_before = int(rng.integers(3))
        longest = {OPEN: 2e-3, WRITE: write_seconds, CLOSE: 5e-4}[self._aim]
        self._delay = 1e-6 + longest * rng.random() ** 2

    def run(
        self, path: Path, calls: Iterator[Callable[..., Any]], beside: HashIndex | None = None
    ) -> tuple[int, str]:
        """How many of the calls it acknowledged, and the step in which it died."""
        with Child(self._live, path, calls, beside=beside) as child:
            if (ending := child.result()) != signal.SIGALRM:
                raise BrokenPromise(f"a writer ended by itself: {ending!r}")
        return self._acknowledged.value, STEPS[self._step.value]

    def _live(self, path: Path, calls: Iterator[Callable[..., Any]]) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        while True:
            self._begin(OPEN)
            with HashIndex.open(path) as index:
                for call in islice(calls, max(self._writes_before, 1) + (self._aim == WRITE)):
                    self._begin(WRITE)
                    call(index)
                    self._acknowledged.value += 1
                self._begin(CLOSE)

    def _begin(self, step: str) -> None:
        self._step.value = STEPS.index(step)
        if step == self._aim and self._acknowledged.value >= self._writes_before and self._delay:
            delay, self._delay = self._delay, 0
            signal.setitimer(signal.ITIMER_REAL, delay)


def kill_writers(
    path: Path,
    kills: int,
    rows: int,
    seed: int,
    stream: Callable[..., Iterator[Write]] = writes,
    rich: bool = False,
) -> Counter[str]:
    """Kill that many writers, and count the writes that they acknowledged and what they died in.

    Half the time this process keeps the index open meanwhile, so that LMDB must recover its locks
    instead of starting afresh.
    """
    rng, tally = np.random.default_rng(seed), Counter[str]()
    contents = workload.create(path, rows, rich)
    for number in range(kills):
        held, staged = number % 2 == 1, number % 4 >= 2
        plan = (contents, int(rng.integers(1 << 60)), rows, "vacuum" if held else "")
        with ExitStack() as stack:
            beside = stack.enter_context(HashIndex.open(path)) if held else None
            with as_if_large() if staged else nullcontext():
                victim = Victim(rng, _write_seconds(rows, rich))
                n_done, step = victim.run(path, (write.run for write in stream(*plan)), beside)
            *done, interrupted = islice(stream(*plan), n_done + 1)
            before = done[-1].after if done else contents
            if step != WRITE:
                interrupted = Write(step, None, before)
            contents = recover(stack.enter_context(HashIndex.open(path)), before, interrupted)
        tally.update({"acknowledged": n_done, interrupted.kind: 1})
    return tally


def kill_upgrades(folder: Path, kills: int, seed: int) -> Counter[str]:
    """Kill the first process that writes to an index of format 1. It deletes and optimizes."""
    rng, tally = np.random.default_rng(seed), Counter[str]()
    originals = sorted(FORMAT_1.glob("*.hdb"))
    with ExitStack() as stack:
        opened = (stack.enter_context(HashIndex.open(one, immutable=True)) for one in originals)
        all_rows = list(map(_listed, opened))
    for number in range(kills):
        rows = all_rows[number % len(originals)]
        path = shutil.copytree(originals[number % len(originals)], folder / "upgraded")
        n_done, step = Victim(rng, 0.005).run(path, _delete_and_optimize(rows))
        with HashIndex.open(path) as index:
            index.check()
            if _listed(index) not in (rows[(n_done + 1) // 2 :], rows[n_done // 2 + 1 :]):
                raise BrokenPromise(f"{len(index)} of {len(rows)} rows after {n_done} writes")
        shutil.rmtree(path)
        tally.update({"acknowledged": n_done, "upgrade" if step == WRITE else step: 1})
    return tally


def _delete_and_optimize(rows: list[tuple[Any, ...]]) -> Iterator[Callable[..., Any]]:
    for number in count():
        yield lambda index, id=rows[number][0]: index.delete(id)
        yield HashIndex.optimize


def _listed(index: HashIndex) -> list[tuple[Any, ...]]:
    (rows,) = index.batches()
    arrays = [one for one in (rows.ids, rows.codes, rows.vectors, rows.labels) if one is not None]
    return list(zip(*(one.tolist() for one in arrays), rows.metadata, strict=True))


def interrupt_writes(
    path: Path, times: int, rows: int, seed: int, rich: bool = False
) -> Counter[str]:
    """Raise KeyboardInterrupt in that many writes on one handle. Call it in a child process."""
    rng, tally = np.random.default_rng(seed), Counter[str]()
    contents = workload.create(path, rows, rich)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with HashIndex.open(path) as index:
        while tally.total() < times:
            write = next(writes(contents, int(rng.integers(1 << 60)), rows))
            with as_if_large() if rng.integers(2) else nullcontext():
                try:
                    delay = 1e-5 + _write_seconds(rows, rich) * rng.random() ** 2
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    write.run(index)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    contents = write.after
                    continue
                except KeyboardInterrupt:
                    tally[write.kind] += 1
            contents = recover(index, contents, write)
    return tally


def _write_seconds(rows: int, rich: bool) -> float:
    """About how long the slower kinds of write take."""
    return (0.01 + rows * 3e-6) * (3 if rich else 1)

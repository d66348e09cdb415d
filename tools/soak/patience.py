"""How long Ctrl-C has to wait in each long call, on a large index."""

import shutil
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hashdb import LSH, HashIndex

FEATURES = 64
_TICK_SECONDS = 0.01


def longest_waits(folder: Path, rows: int, seconds: float) -> Iterator[tuple[str, float, float]]:
    """For each call: its name, how long it ran, and the longest wait. Call it in a child process.

    A call that outlasts `seconds` gets a real KeyboardInterrupt, and must leave a sound index.
    """
    rng = np.random.default_rng(0)
    labels = rng.integers(100, size=rows)
    X = rng.standard_normal((100, FEATURES), np.float32)[labels]
    X += rng.standard_normal(X.shape, np.float32)
    Q, model = X[:100_000] + 0.1, LSH(64, random_state=0).fit(X[:1000])
    ids = [f"row {row}" for row in range(rows)]
    fields = {"ids": ids, "labels": labels, "metadata": {"number": np.arange(rows)}}
    with HashIndex.create(folder / "large", model, metric="l2") as index:
        yield "add", *_watch(lambda: index.add(X, **fields), float("inf"))
        calls: dict[str, Callable[[], Any]] = {
            "search": lambda: index.search(Q),
            "search, exact": lambda: index.search(Q, recall=1),
            "search, by codes": lambda: index.search(Q, 100, metric="hamming"),
            "search, filtered": lambda: index.search(Q, where={"number": {"$gt": rows // 2}}),
            "search_radius": lambda: index.search_radius(Q, 2),
            "classify": lambda: index.classify(Q),
            "evaluate": lambda: index.evaluate(Q, labels[: len(Q)], metric="hamming"),
            "duplicates": lambda: index.duplicates(confirm=0.1),
            "duplicates, by codes": lambda: index.duplicates(4, confirm=0.1),
            "get": lambda: index.get(ids),
            "stats": lambda: index.stats(health=True),
            "prune": lambda: index.prune(32),
            "update": lambda: index.update(ids, metadata={"number": labels}),
            "delete": lambda: index.delete(ids[::3]),
            "optimize": index.optimize,
            "reencode": lambda: index.reencode(model),
            "check": index.check,
            "backup": lambda: index.backup(folder / "copy"),
            "vacuum": index.vacuum,
            "build": lambda: HashIndex.build(folder / "built", X, labels).close(),
        }
        for name, call in calls.items():
            yield name, *_watch(call, seconds)
            shutil.rmtree(folder / "copy", ignore_errors=True)
        index.check()


def _watch(call: Callable[[], Any], seconds: float) -> tuple[float, float]:
    """The call's duration, and the longest time in which Python could not serve a signal."""
    times = [time.monotonic()]

    def tick(*_: object) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, tick)
    try:
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
    times.append(time.monotonic())
    return times[-1] - times[0], float(np.diff(times).max())

"""What the benchmarks share: the clock, the table and the description of the machine."""

import os
import statistics
import time
from importlib.metadata import version
from itertools import cycle, islice

from hashdb.kernels.threads import core_count

THREADS = core_count()
_ROUNDS = 3
_SETTLE_SECONDS = 0.02  # OpenMP's idle threads spin for a while after a Faiss call


def seconds(call, inputs=(None,), budget=0.4):
    """Seconds per `call(input)`, cycling through `inputs` for about `budget` seconds.

    It is the median of a few rounds' means: the mean counts slow inputs, and the median drops
    disturbances. The first call warms up, and counts only if it is far over the budget.
    """
    time.sleep(_SETTLE_SECONDS)
    if (first := once(call, inputs[0])) > 4 * budget:
        return first
    upcoming, means = islice(cycle(inputs), 1, None), []
    for _ in range(_ROUNDS):
        times = [once(call, next(upcoming))]
        end = time.perf_counter() + budget / _ROUNDS - times[0]
        while time.perf_counter() < end:
            times.append(once(call, next(upcoming)))
        means.append(statistics.fmean(times))
    return statistics.median(means)


def once(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def duration(value):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= size or unit == "µs":
            return f"{significant(value / size)} {unit}"


def ratio(theirs, ours):
    return f"{significant(theirs / ours)}×"


def significant(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def count(n):
    return f"{n // 10**6}M" if n % 10**6 == 0 else f"{n:,}"


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compared(work, peer, ours, theirs):
    row(work, peer, duration(ours), duration(theirs), ratio(theirs, ours))


def describe_machine(*packages):
    import cpuinfo

    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        if name in os.environ:
            raise SystemExit(f"unset {name}: it would hold back the peers' BLAS")
    cpu = cpuinfo.get_cpu_info()
    vectors = [flag for flag in ("avx2", "avx512_vpopcntdq", "asimd") if flag in cpu["flags"]]
    settings = [
        f"{name}={os.environ[name]}"
        for name in ("NUMBA_CPU_NAME", "FAISS_SIMD_LEVEL")
        if name in os.environ
    ]
    versions = [f"{name} {version(name)}" for name in ("numba", *packages)]
    print(", ".join([cpu["brand_raw"], *vectors, f"{THREADS} threads", *versions, *settings]))

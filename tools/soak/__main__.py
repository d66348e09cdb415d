"""Kill, interrupt, fork and damage indexes at random, and print a table of what was checked.

    python -m tools.soak [--kills 1000] [--seconds 20] [--seed 0]
    python -m tools.soak --ctrl-c 1000000

Exits with an error at the first lost write, partial batch, wrong read or hang.
"""

import argparse
import signal
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hashdb.kernels.threads import core_count
from tools import workload
from tools.soak.damage import damage_before_rewrites
from tools.soak.harness import BrokenPromise, Child, warm_up
from tools.soak.kills import interrupt_writes, kill_upgrades, kill_writers
from tools.soak.patience import longest_waits
from tools.soak.sharing import fork_beside_first_calls, write_beside_readers

SMALL_ROWS, LARGE_ROWS = 600, 20_000
_LONGEST_SECONDS = 24 * 3600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=1000, help="the other counts follow from it")
    parser.add_argument("--seconds", type=float, default=20, help="of a writer beside readers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ctrl-c", type=int, metavar="ROWS", help="only time Ctrl-C in long calls")
    parser.add_argument("--folder", help="where to put the indexes; default: the temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        warm_up(Path(name))
        if options.ctrl_c:
            time_ctrl_c(Path(name), options.ctrl_c)
        else:
            print("| Part | Work | Result |\n|---|---|---|")
            soak_kills(Path(name), options.kills, options.seed)
            soak_faults(Path(name), max(options.kills // 20, 2), options.seed)
            soak_sharing(Path(name), options.seconds, options.seed)


def soak_kills(folder: Path, kills: int, seed: int) -> None:
    n_large, n_upgrades = kills // 50, kills // 20
    kinds = [("small", kills - n_large - n_upgrades, SMALL_ROWS), ("large", n_large, LARGE_ROWS)]
    died_in = Counter[str]()
    for name, times, rows in kinds:
        tally = spread(kill_writers, folder / name, times, seed, rows=rows)
        report(f"{times:,} kills at about {rows:,} rows", _kept(tally), "None lost or partial")
        died_in += tally
    tally = spread(lambda *given, seed, rich: kill_upgrades(*given, seed), folder, n_upgrades, seed)
    report(f"{n_upgrades:,} kills on indexes of format 1", _kept(tally), "None lost or partial")
    report("Where those kills fell", _listed(died_in + tally), "`check()` passed after each")


def soak_faults(folder: Path, times: int, seed: int) -> None:
    tally = spread(interrupt_writes, folder / "interrupted", times, seed, rows=SMALL_ROWS)
    report(f"{times:,} times Ctrl-C", _listed(tally), "Whole or absent, and the handle worked")
    tally = spread(damage_before_rewrites, folder / "damaged", times, seed, rows=SMALL_ROWS)
    report(f"{times:,} bits flipped between a read and a rewrite", _listed(tally), "None hidden")


def soak_sharing(folder: Path, seconds: float, seed: int) -> None:
    path, rng = folder / "shared", np.random.default_rng(seed)
    tally, sizes = write_beside_readers(path, seconds, 2, 3 * SMALL_ROWS, seed, rich=True)
    work = f"{tally.pop('writes'):,} writes; reads {_listed(tally)}"
    result = f"No wrong or stale read; the file reached {max(sizes) / 2**20:.1f} MiB"
    report(f"{seconds:g} s of one writer beside readers", work, result)
    workload.create(folder / "first", SMALL_ROWS)
    delays = rng.uniform(0, 1.2, int(seconds // 2) + 1)
    for number, delay in enumerate(delays):
        fork_beside_first_calls(folder / "first", delay, compiles=number % 2 == 1)
    report(f"{len(delays)} forks beside a process's first calls", "Half with a compile", "No hang")


def time_ctrl_c(folder: Path, rows: int) -> None:
    """Each call gets up to 3 seconds. A first round on few rows loads the kernels."""
    (folder / "few").mkdir()
    list(longest_waits(folder / "few", 2000, float("inf")))
    print("| Call | Ran for, s | Longest wait, s |\n|---|---|---|")
    for name, ran, waited in longest_waits(folder, rows, 3):
        report(name, f"{ran:.1f}", f"{waited:.2f}")


def spread(
    part: Callable[..., Counter[str]], folder: Path, times: int, seed: int, **options: Any
) -> Counter[str]:
    """Share a part among child processes, every other one with a rich index, and add up."""
    jobs, total = 2 * core_count(), Counter[str]()

    def run(job: int) -> Counter[str]:
        (folder / str(job)).mkdir(parents=True)
        share = len(range(job, times, jobs))
        return part(folder / str(job), share, seed=seed * jobs + job, rich=job % 2 == 1, **options)

    with ExitStack() as stack:
        for child in [stack.enter_context(Child(run, job)) for job in range(jobs)]:
            if isinstance(tally := child.result(_LONGEST_SECONDS), signal.Signals):
                raise BrokenPromise(f"a process died of {tally.name}")
            total += tally
    return total


def report(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _kept(tally: Counter[str]) -> str:
    return f"{tally.pop('acknowledged', 0):,} acknowledged writes"


def _listed(tally: Counter[str]) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in tally.most_common())


if __name__ == "__main__":
    main()

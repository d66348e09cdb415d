"""The wait for the compiler: first calls with no compiled kernel, and in a later process."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools.bench.data import scratch
from tools.bench.timing import describe_machine, duration, row, table

SETUP = """
import time, numpy as np, hashdb
rng = np.random.default_rng(0)
centres = rng.standard_normal((100, 64), np.float32)
def vectors(n): return centres[np.arange(n) % 100] + rng.standard_normal((n, 64), np.float32) / 2
X, many = vectors(1000), vectors(100_000)
codes = np.packbits(many > 0, axis=1)
start = time.perf_counter()
"""
WORK = {
    "`add` 1,000 vectors with text ids, `search`": """
index = hashdb.HashIndex.create("index")
index.add(X, ids=list(map(str, range(1000))))
index.search(X[0])
""",
    "`add` 100,000 vectors, `search`": """
index = hashdb.HashIndex.create("index")
index.add(many)
index.search(X[0])
""",
    "`add` 1,000 codes, `search`": """
index = hashdb.HashIndex.create("index", n_bits=64)
index.add(codes=codes[:1000])
index.search(codes=codes[0])
""",
    "`add` 100,000 codes, `search`": """
index = hashdb.HashIndex.create("index", n_bits=64)
index.add(codes=codes)
index.search(codes=codes[0])
""",
    "`build` from 1,000 labelled vectors, `search`": """
hashdb.HashIndex.build("index", X, np.arange(1000) % 100).search(X[0])
""",
    "`warmup`": "hashdb.warmup()\n",
}


def run(code, folder):
    """Seconds for the code, imports of hashdb's parts included, in a new process."""
    caches = {"NUMBA_CACHE_DIR": str(folder / "cache"), "XDG_CACHE_HOME": str(folder / "cache")}
    command = [sys.executable, "-c", f"{SETUP}{code}print(time.perf_counter() - start)"]
    seconds = float(subprocess.check_output(command, cwd=folder, env=os.environ | caches))
    shutil.rmtree(folder / "index", ignore_errors=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", type=Path, default=Path(__file__).parents[2] / "hashdb")
    parser.add_argument("--only", default="", help="only the rows with this in their name")
    options = parser.parse_args()
    describe_machine()
    table("First calls", "Nothing compiled", "A later process")
    for name, code in WORK.items():
        if options.only in name:
            with scratch() as folder:
                no_kernels = shutil.ignore_patterns("__pycache__")
                shutil.copytree(options.package, folder / "hashdb", ignore=no_kernels)
                row(name, duration(run(code, folder)), duration(run(code, folder)))


if __name__ == "__main__":
    main()

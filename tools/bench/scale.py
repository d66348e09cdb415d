"""Latency against rows, one very large index, and the first call's compile time."""

import argparse
import json
import os
import subprocess
import sys

import numpy as np
from matplotlib.figure import Figure

from hashdb import HashIndex
from tools.bench.data import learned_codes, random_codes, scratch, stored
from tools.bench.peer_faiss import compare_top_k, flat_index
from tools.bench.timing import count, describe_machine, duration, once, row, table

BATCH = 10**6
SEARCHING = """
import json, sys, time
import numpy as np, psutil
from hashdb import HashIndex

def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start

queries = np.load(sys.argv[2])
index, opening = timed(lambda: HashIndex.open(sys.argv[1]))
times, private = [], 0
for query in queries[:200]:
    times.append(timed(lambda: index.search(codes=query))[1])
    memory = psutil.Process().memory_info()
    private = max(private, memory.rss - memory.shared)
print(json.dumps([opening, times[0], np.mean(times[1:]), private]))
"""
FIRST_CALLS = """
import time
import numpy as np
from hashdb import LSH, HashIndex

X = np.random.default_rng(0).normal(size=(1000, 16))
index = HashIndex.create("index", LSH(random_state=0).fit(X), keep_vectors=True)
for call in (
    "add(X, ids=list(map(str, range(1000))), labels=X.argmax(1))",
    "search(X[0])",
    "search(X[0], where={'label': 1})",
    "search(X[0], rerank=50)",
    "duplicates(2)",
    "prune(16)",
):
    start = time.perf_counter()
    eval("index." + call)
    print(call, time.perf_counter() - start, sep="\\t")
"""


def latency(learned, queries, plot):
    sizes = [n_rows for n_rows in 10 ** np.arange(3, 8) if n_rows <= len(learned)]
    sets = {
        "learned": (learned, queries, "-"),
        "random": (random_codes(len(learned), 64), random_codes(1000, 64, seed=1), "--"),
    }
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    table("One query, k = 10", *map(count, sizes))
    for name, (codes, wanted, style) in sets.items():
        times = []
        for n_rows in sizes:
            with stored(codes[:n_rows]) as index:
                times.append(compare_top_k(index, flat_index(codes[:n_rows]), wanted, 1, 10))
        for who, colour, line in zip(("hashdb", "Faiss"), "br", np.transpose(times), strict=True):
            row(f"{who}, {name} codes", *map(duration, line))
            axes.loglog(sizes, 1e6 * line, f"{colour}o{style}", label=f"{who}, {name} codes")
    axes.set(xlabel="Rows of 64 bits", ylabel="One query, k = 10 (µs)")
    axes.grid(alpha=0.3)
    axes.legend()
    if plot:
        figure.savefig(plot, dpi=110)


def large(learned, queries, n_rows):
    """The learned codes are repeated, with one random bit of each code flipped."""
    rng = np.random.default_rng(0)

    def noisy(start):
        words = np.resize(learned[start % len(learned) :][:BATCH].view(np.uint64), BATCH)
        return (words ^ np.uint64(1) << rng.integers(64, size=BATCH, dtype=np.uint64))[:, None]

    sets = {
        "learned": (lambda start: noisy(start).view(np.uint8), queries),
        "random": (lambda start: random_codes(BATCH, 64, start + 2), random_codes(200, 64, 1)),
    }
    headings = "Add and optimize", "File", "Open", "First query", "Later queries", "Private memory"
    table(f"{count(n_rows)} codes", *headings)
    for name, (batch, wanted) in sets.items():
        with scratch() as folder:
            with HashIndex.create(folder / "index", n_bits=64) as index:
                batches = map(batch, range(0, n_rows, BATCH))
                filling = sum(once(lambda new: index.add(codes=new), codes) for codes in batches)
                filling += once(index.optimize)
            np.save(folder / "queries.npy", wanted)
            command = [sys.executable, "-c", SEARCHING, folder / "index", folder / "queries.npy"]
            *times, private = json.loads(subprocess.check_output(command))
            size = f"{(folder / 'index' / 'data.mdb').stat().st_size / 1e9:.1f} GB"
            row(name, duration(filling), size, *map(duration, times), f"{private / 1e6:.0f} MB")


def first_calls():
    """Each call in turn, in a process with no cached kernels and then in one with them."""
    with scratch() as cache:
        environment, runs = os.environ | {"NUMBA_CACHE_DIR": str(cache)}, []
        for _ in range(2):
            with scratch() as folder:
                command = [sys.executable, "-c", FIRST_CALLS]
                output = subprocess.check_output(command, env=environment, cwd=folder, text=True)
            runs.append(dict(line.split("\t") for line in output.splitlines()))
    table("First call", "Ever", "In a later process")
    for call in runs[0]:
        row(f"`{call}`", *(duration(float(run[call])) for run in runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saved", help="an .npz file that keeps the learned codes between runs")
    parser.add_argument("--learned", type=int, default=10**7, help="how many codes to learn")
    parser.add_argument("--rows", type=int, default=10**8, help="of the very large index")
    parser.add_argument("--plot", help="where to save the plot of latency")
    options = parser.parse_args()
    describe_machine("faiss-cpu")
    learned, queries = learned_codes(options.learned, options.saved)
    first_calls()
    latency(learned, queries, options.plot)
    large(learned, queries, options.rows)


if __name__ == "__main__":
    main()

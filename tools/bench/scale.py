"""Hamming search as an index grows: latency against rows, filters, and one very large index."""

import argparse
import json
import subprocess
import sys

import numpy as np
from matplotlib.figure import Figure

from hashdb import HashIndex
from tools.bench.data import (
    LEARNED_ROWS,
    learned_codes,
    noisy_copies,
    random_codes,
    scratch,
    stored,
)
from tools.bench.peer_faiss import compare_top_k, flat_index
from tools.bench.timing import count, describe_machine, duration, once, ratio, row, seconds, table
from tools.datasets import fashion_mnist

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


def latency(learned, queries, plot):
    sizes = 10 ** np.arange(3, 8)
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
                times.append(compare_top_k(index, flat_index(codes[:n_rows]), wanted, 1, 10, 0.2))
        for who, colour, line in zip(("hashdb", "Faiss"), "br", np.transpose(times), strict=True):
            row(f"{who}, {name} codes", *map(duration, line))
            axes.loglog(sizes, 1e6 * line, f"{colour}o{style}", label=f"{who}, {name} codes")
    axes.set(xlabel="Rows of 64 bits", ylabel="One query, k = 10 (µs)")
    axes.grid(alpha=0.3)
    axes.legend()
    if plot:
        figure.savefig(plot, dpi=110)


def filtered(codes, queries):
    """Filters on a random column, and one on the class, whose rows lie far from most queries."""
    lot = np.random.default_rng(0).integers(10_000, size=len(codes))
    labels = np.resize(np.resize(fashion_mnist().y, LEARNED_ROWS), len(codes))
    filters = {
        f"{share:.1%}, at random": lambda turn, width=int(10_000 * share): {
            "lot": {"$gte": turn, "$lt": turn + width}
        }
        for share in (0.001, 0.01, 0.1)
    }
    filters["10%, one class"] = lambda turn: {"label": 0, "lot": {"$gte": -turn}}
    headings = "One query", "Batch of 1,000", "One query, a new filter each time"
    table(f"Filter on {count(len(codes))} rows keeps", *headings)
    with stored(codes, labels=labels, metadata={"lot": lot}) as index:

        def times(where):
            def search(some):
                return index.search(codes=some, where=where)

            batch = seconds(search, [queries[:1000]], 0.2)
            for query in queries[:200]:  # a filter gets faster as it is used
                search(query)
            return seconds(search, queries, 0.3), batch

        plain = times(None)
        row("No filter", *map(duration, plain), "")
        for name, make in filters.items():
            fresh = seconds(
                lambda turn, make=make: index.search(codes=queries[turn], where=make(turn)),
                range(1, len(queries)),
                0.3,
            )
            pairs = zip((*times(make(0)), fresh), (*plain, plain[0]), strict=True)
            row(name, *(f"{duration(time)} ({ratio(time, base)})" for time, base in pairs))


def large(learned, queries, n_rows):
    sets = {
        "learned": (lambda start: noisy_copies(learned, BATCH, start), queries),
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saved", help="a folder that keeps the learned codes between runs")
    parser.add_argument("--large", type=int, metavar="ROWS", help="time only an index this large")
    parser.add_argument("--plot", help="where to save the plot of latency")
    options = parser.parse_args()
    describe_machine("faiss-cpu")
    _, learned, queries = learned_codes("fashion", options.saved)[0]
    if options.large:
        large(learned, queries, options.large)
    else:
        codes = np.concatenate([learned, noisy_copies(learned, 9 * len(learned))])
        latency(codes, queries, options.plot)
        filtered(codes, queries)


if __name__ == "__main__":
    main()

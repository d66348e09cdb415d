"""Uniformly random codes, where no row can be skipped, against Faiss's IndexBinaryFlat."""

import argparse

import numpy as np

from hashdb.kernels.threads import map_threads
from tools.bench.data import random_codes, stored
from tools.bench.peer_faiss import compare_radius, compare_top_k, flat_index
from tools.bench.timing import (
    THREADS,
    count,
    describe_machine,
    duration,
    ratio,
    row,
    seconds,
    table,
)

BATCH = 256


def headline():
    table("1M random codes, k = 10", "hashdb", "Faiss", "Ratio")
    for n_bits in (64, 256):
        codes, queries = random_codes(10**6, n_bits), random_codes(4 * BATCH, n_bits, seed=1)
        peer = flat_index(codes)
        with stored(codes) as index:
            for name, batch in (("one query", 1), (f"batch of {BATCH}", BATCH)):
                turns = [compare_top_k(index, peer, queries, batch, 10, 0.2) for _ in range(7)]
                ours, theirs = np.median(turns, axis=0)
                row(f"{n_bits} bits, {name}", *map(duration, (ours, theirs)), ratio(theirs, ours))


def grid(sizes, lengths, batch):
    """Each cell is one query's ratio, then a batch's. The radius finds about 100 rows."""
    bandwidth = memory_bandwidth()
    print(f"\nMemory bandwidth on {THREADS} threads: {bandwidth / 1e9:.0f} GB/s")
    cuts = (1, 10, 100, 1000)
    headings = ("One query, k = 10", "Codes per second / bandwidth")
    table("Rows", "Bits", *(f"k = {k:,}" for k in cuts), "Radius", *headings)
    for n_rows in sizes:
        for n_bits in lengths:
            codes, queries = random_codes(n_rows, n_bits), random_codes(4 * batch, n_bits, seed=1)
            peer = flat_index(codes)
            with stored(codes) as index:
                radius = int(index.search(codes=queries[0], k=100).distances[-1])
                cases = [*((compare_top_k, k) for k in cuts), (compare_radius, radius)]
                times = [
                    [compare(index, peer, queries, size, cut, 0.15) for size in (1, batch)]
                    for compare, cut in cases
                ]
            cells = [" / ".join(ratio(theirs, ours) for ours, theirs in pair) for pair in times]
            latency = times[cuts.index(10)][0][0]
            share = codes.nbytes / latency / bandwidth
            row(count(n_rows), n_bits, *cells, duration(latency), f"{share:.0%}")


def memory_bandwidth():
    """Bytes a second that all threads together read from an array far larger than the cache."""
    pieces = np.array_split(np.ones(1 << 27, np.uint64), THREADS)
    elapsed = seconds(lambda _: map_threads(np.bitwise_or.reduce, pieces, THREADS))
    return sum(piece.nbytes for piece in pieces) / elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", action="store_true", help="all sizes, lengths and k")
    parser.add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    parser.add_argument("--bits", type=int, nargs="+", default=[16, 32, 64, 128, 256, 1024])
    parser.add_argument("--batch", type=int, default=64)
    options = parser.parse_args()
    describe_machine("faiss-cpu")
    if options.grid:
        grid(options.rows, options.bits, options.batch)
    else:
        headline()


if __name__ == "__main__":
    main()

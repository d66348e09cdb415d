"""Time greedy bit selection against the ICDM 2016 paper's loop in plain numba.

The paper's loop counts every row's distance for every query, candidate and step. Its time is
linear in the queries, so it runs on a few of them and is extrapolated.
"""

import argparse

import numpy as np

from hashdb import ILH
from hashdb.data.codes import unpack
from hashdb.data.labels import parse_labels
from hashdb.kernels.jit import kernel
from hashdb.kernels.threads import core_count, map_threads
from hashdb.quality.pruning import select_bits_greedily
from tools.bench.timing import describe_machine, duration, once, ratio, row, table
from tools.datasets import fashion_mnist

POOL, KEPT, ROWS, QUERIES, K = 200, 32, 58_000, 2000, 1000


@kernel
def hits_with_each_bit(columns, query, distances, relevant, candidates, k):
    """One query's tie-averaged hits in its top k with each candidate added, by counting sort."""
    hits = np.zeros(len(columns))
    for bit in candidates:
        counts = np.zeros((len(columns) + 1, 2), np.int64)
        for i in range(len(distances)):
            counts[distances[i] + (columns[bit, i] ^ query[bit]), relevant[i]] += 1
        room = k
        for distance in range(len(counts)):
            wrong, right = counts[distance, 0], counts[distance, 1]
            taken = min(room, wrong + right)
            if taken > 0:
                hits[bit] += taken * right / (wrong + right)
                room -= taken
    return hits


def papers_loop(codes, y, query_codes, query_y, picks, threads):
    """Score every candidate at every step, and stop unless each of `picks` is a best one."""
    columns, queries = np.ascontiguousarray(unpack(codes, POOL).T), unpack(query_codes, POOL)
    relevant = (query_y[:, None] == y).view(np.uint8)
    distances = np.zeros(relevant.shape, np.uint8)
    left = np.ones(POOL, bool)

    def score(q):
        return hits_with_each_bit(
            columns, queries[q], distances[q], relevant[q], left.nonzero()[0], K
        )

    for bit in picks:
        hits = np.sum(map_threads(score, range(len(queries)), threads), axis=0)
        if not np.isclose(hits[bit], hits.max(), rtol=1e-9):
            raise SystemExit(f"bit {bit} finds {hits[bit]} rows, but the best finds {hits.max()}")
        distances += columns[bit] ^ queries[:, [bit]]
        left[bit] = False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=core_count())
    threads = parser.parse_args().threads
    describe_machine()
    X, y, Xq, yq = fashion_mnist(QUERIES)
    X, y = X[:ROWS], y[:ROWS]
    model = ILH(POOL, random_state=0).fit(X, y)
    codes, query_codes = model.transform(X), model.transform(Xq)

    def select(n):
        return select_bits_greedily(
            *(codes, parse_labels(y, ROWS), POOL, KEPT),
            k=K,
            queries=query_codes[:n],
            query_labels=parse_labels(yq[:n], n),
            threads=threads,
        )

    few = 8 * threads
    picks = select(few)
    sample = (codes, y, query_codes[:few], yq[:few])
    papers_loop(*sample, picks[:1], threads)  # compiles
    paper = once(papers_loop, *sample, picks, threads) * QUERIES / few
    ours = once(select, QUERIES)
    print(f"On {few} queries, each of hashdb's picks is a best bit by the paper's loop.")
    table("Selection", "Threads", "hashdb", "Paper's loop, extrapolated", "Ratio")
    work = f"{KEPT} of {POOL} bits, {QUERIES:,} queries, {ROWS:,} rows"
    row(work, threads, duration(ours), duration(paper), ratio(paper, ours))


if __name__ == "__main__":
    main()

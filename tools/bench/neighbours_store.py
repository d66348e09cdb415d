"""True neighbours as a store: building, disk, threads, filters, growth, and ten times the rows.

    python -m tools.bench.neighbours_store definitions.npz
    python -m tools.bench.neighbours_store definitions.npz --only scale

The rows for `scale` are each row and blends of it with random others, of its length. A cold start
asks the system to forget the index's file first.
"""

import argparse
import json
import os
import subprocess
import sys

import numpy as np

from hashdb import HashIndex
from tools.bench.data import scratch
from tools.bench.timing import THREADS, describe_machine, duration, once, ratio, row, seconds, table
from tools.bench.truth import Truth, load

SHARES = (0.001, 0.01, 0.1, 0.5, 0.9)
_LOTS, _FILTERED_QUERIES = 1000, 100

# Each runs in a process of its own, beside a thread that watches the memory that no file backs.
WATCHING = """
import json, sys, threading, time, numpy as np, psutil, hashdb
peak = 0
def watch():
    global peak
    while True:
        memory = psutil.Process().memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.05)
threading.Thread(target=watch, daemon=True).start()
def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
data = np.load(sys.argv[2], mmap_mode="r")
"""
BUILDING = "times = [timed(lambda: hashdb.HashIndex.build(sys.argv[1], data).close())]"
SEARCHING = """
Q, index = np.array(data), hashdb.HashIndex.open(sys.argv[1], threads=1)
times = [timed(lambda: index.search(Q[0])), timed(lambda: [index.search(q) for q in Q[1:11]]) / 10]
index.search(Q)
times.append(timed(lambda: [index.search(q) for q in Q]) / len(Q))
times.append(timed(lambda: index.search(Q)) / len(Q))
"""


def in_process(program, *arguments):
    """The program's `times`, and its peak of private memory."""
    source = f"{WATCHING}{program}\nprint(json.dumps([times, peak]))"
    return json.loads(subprocess.check_output([sys.executable, "-c", source, *arguments]))


def building(folder, X, Q):
    from tools.bench.peer_neighbours import build_hnsw

    HashIndex.build(folder / "warm", X[:10_000]).close()
    theirs, truth = once(build_hnsw, X), Truth(X, Q)
    table(
        "`keep_vectors`",
        f"Build, {THREADS} threads",
        "Faiss HNSW",
        "Disk / raw float32",
        "Recall against float32",
        "In a batch, 1 thread",
        f"{THREADS} threads",
    )
    for kept in (True, "float16", "int8"):
        path = folder / str(kept)
        ours = once(lambda: HashIndex.build(path, X, keep_vectors=kept).close())  # noqa: B023
        times = []
        for threads in (1, THREADS):
            with HashIndex.open(path, threads=threads) as index:
                recall = truth.recall(index.search(Q).ids)
                times.append(seconds(index.search, [np.vstack([Q, Q[::-1]])], 1) / (2 * len(Q)))
        size = (path / "data.mdb").stat().st_size / X.nbytes
        row(
            f"`{kept!r}`",
            duration(ours),
            f"{duration(theirs)} ({ratio(theirs, ours)})",
            f"{size:.2f}",
            f"{recall:.3f}",
            duration(times[0]),
            f"{duration(times[1])} ({ratio(*times)})",
        )


def filters(folder, X, Q):
    """Each query brings a filter of its own, so none is remembered from the query before."""
    import lancedb
    import pyarrow as pa
    from lancedb.index import BTree, IvfSq

    Q, lots = Q[:_FILTERED_QUERIES], np.random.default_rng(0).integers(_LOTS, size=len(X))
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    peer = lancedb.connect(folder / "lance").create_table(
        "rows", pa.table({"id": np.arange(len(X)), "lot": lots, "vector": vectors})
    )
    n_lists = round(len(X) ** 0.5)
    peer.create_index("vector", config=IvfSq(num_partitions=n_lists, max_iterations=10))
    peer.create_index("lot", config=BTree())
    table(
        "Filter keeps",
        "Recall",
        "A new filter",
        "Against no filter",
        "The same filter again",
        "LanceDB at that recall",
    )
    with HashIndex.create(folder / "filtered", threads=THREADS) as index:
        index.add(X, metadata={"lot": lots})
        index.search(Q)
        plain = seconds(index.search, Q)
        for share in SHARES:
            below = round(share * _LOTS)
            truth, where = Truth(X, Q, allowed=lots < below), {"lot": {"$lt": below}}
            recall = truth.recall(index.search(Q, where=where).ids)
            fresh = [(q, {"lot": {"$lt": below - number / 1000}}) for number, q in enumerate(Q)]
            ours = seconds(lambda asked: index.search(asked[0], where=asked[1]), fresh)
            again = seconds(lambda q, where=where: index.search(q, where=where), Q)
            theirs = _lance_seconds(peer, Q, below, truth, recall - 0.005, n_lists)
            row(
                f"{100 * share:g}%",
                f"{recall:.3f}",
                duration(ours),
                ratio(ours, plain),
                duration(again),
                f"{duration(theirs)} ({ratio(theirs, ours)})",
            )


def _lance_seconds(peer, Q, below, truth, recall, n_lists):
    """With the fewest probes that reach the recall, or with no vector index if that is faster."""

    def search(query, probes):
        asked = peer.search(query).where(f"lot < {below}").select(["id", "_distance"]).limit(10)
        asked = asked.nprobes(probes).refine_factor(2) if probes else asked.bypass_vector_index()
        ids = asked.to_arrow()["id"].to_numpy()
        return np.pad(ids, (0, 10 - len(ids)), constant_values=-1)

    probes, flat = 16, seconds(lambda query: search(query, 0), Q)
    while probes < n_lists and seconds(lambda query: search(query, probes), Q, 0.1) < flat:  # noqa: B023
        if truth.recall(np.array([search(query, probes) for query in Q])) >= recall:
            return min(flat, seconds(lambda query: search(query, probes), Q))  # noqa: B023
        probes *= 2
    return flat


def growth(folder, X, Q, n_rows=100_000, batch=20):
    """An empty index takes rows in their order, a few at a time, and is never optimized."""
    X, truth = X[:n_rows], Truth(X[:n_rows], Q)
    HashIndex.build(folder / "warm too", X[:10_000]).close()
    table(
        f"{len(X):,} rows, {batch} at a time",
        "All adds",
        "Median add",
        "Slowest",
        "Parts",
        "Recall",
        "One query",
    )
    with HashIndex.create(folder / "grown") as index:
        times = [once(index.add, rows) for rows in np.split(X, range(batch, len(X), batch))]
        cells = [duration(figure(times)) for figure in (sum, np.median, max)]
        for name in ("As grown", "After `optimize()`"):
            recall, parts = truth.recall(index.search(Q).ids), index.stats()["cells"]["parts"]
            row(name, *cells, parts, f"{recall:.3f}", duration(seconds(index.search, Q, 1)))
            index.optimize()
            cells = [""] * 3


def scale(folder, X, Q):
    table(
        "Rows",
        "Build",
        "Its private memory",
        "File",
        "Cold: first query",
        "The next ten",
        "Warm: one query",
        "In a batch",
        "Their private memory",
        "Recall",
    )
    rng, path, rows, queries = (
        np.random.default_rng(0),
        folder / "large",
        folder / "X.npy",
        folder / "Q.npy",
    )
    np.save(queries, Q)
    for times in (1, 10):
        large = np.lib.format.open_memmap(rows, "w+", np.float32, (times * len(X), X.shape[1]))
        for number in range(times):
            blend = X + (0.7 * X[rng.permutation(len(X))] if number else 0)
            lengths = np.linalg.norm(X, axis=1) / np.maximum(np.linalg.norm(blend, axis=1), 1e-30)
            large[number * len(X) :][: len(X)] = blend * lengths[:, None]
        path = folder / f"large-{times}"
        (built,), building_peak = in_process(BUILDING, path, rows)
        with (path / "data.mdb").open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        searches, peak = in_process(SEARCHING, path, queries)
        with HashIndex.open(path) as index:
            recall = Truth(large, Q[:200]).recall(index.search(Q[:200]).ids)
        size = (path / "data.mdb").stat().st_size
        row(
            f"{len(large):,}",
            duration(built),
            f"{building_peak / 1e6:,.0f} MB",
            f"{size / 1e9:.2f} GB",
            *map(duration, searches),
            f"{peak / 1e6:,.0f} MB",
            f"{recall:.3f}",
        )


PARTS = {part.__name__: part for part in (building, filters, growth, scale)}


def main():
    parser = argparse.ArgumentParser(description="Measure true neighbours as a store.")
    parser.add_argument("set", help="fashion, or a file of tools.embeddings")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    describe_machine("faiss-cpu", "lancedb")
    _, X, queries = load(options.set)
    for name in options.only:
        with scratch() as folder:
            PARTS[name](folder, X, queries["Xq"])


if __name__ == "__main__":
    main()

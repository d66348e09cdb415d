"""Two one-thread Dask workers against one, and what a row costs, for sizing a cluster."""

import argparse
import logging
import statistics
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

from hashdb import ILH, HashIndex
from hashdb.cluster import ShardedIndex
from tools.bench.data import random_codes, scratch, shuffled_ids
from tools.bench.timing import (
    count,
    describe_machine,
    duration,
    once,
    ratio,
    row,
    seconds,
    significant,
    table,
)
from tools.datasets import fashion_mnist, load_npz

BATCH = 1000
BILLION = 10**9
FILES = 8
COPIES = 4  # of the vectors in the index of codes, lest its fixed costs weigh too much
THREADS_PER_WORKER = 8  # in the estimate
WARM_ROWS = 20_000  # enough for two shards to build cells


class Costs(NamedTuple):
    """Of one row: its bytes, and a thread's seconds to ingest it and to search it for a query."""

    size: float
    ingest: float
    single: float
    batch: float


def write_files(folder, X, labels):
    """Parquet with a text id, a label and a vector in each row."""
    folder.mkdir()
    columns = (np.array_split(column, FILES) for column in (shuffled_ids(len(X)), labels, X))
    for number, (ids, kinds, some) in enumerate(zip(*columns, strict=True)):
        vectors = pa.FixedSizeListArray.from_arrays(some.ravel(), X.shape[1])
        rows = pa.table({"id": ids, "kind": kinds, "vector": vectors})
        pq.write_table(rows, folder / f"{number}.parquet", use_dictionary=False)
    return sorted(folder.iterdir())


def ingested(client, path, files, **settings):
    """A new index of the files, and the seconds that filling and organising it took."""
    index = ShardedIndex.create(client, path, **settings)
    return index, once(partial(index.ingest, files, id_column="id", label_column="kind"))


def filled(client, path, codes):
    index = ShardedIndex.create(client, path, n_bits=64)
    for start in range(0, len(codes), 10**6):
        index.add(codes=codes[start : start + 10**6])
    index.optimize()
    return index


def compare(name, indexes, turns, **query):
    """The two take turns, so that both meet the same machine. Medians, at k = 10."""
    searches = [partial(index.search, **query) for index in indexes]
    times = [[once(search) for search in searches] for _ in range(turns + 1)][1:]
    one_and_two(name, *map(statistics.median, zip(*times, strict=True)))


def one_and_two(name, alone, together):
    row(name, duration(alone), duration(together), ratio(alone, together))


def first_shard(index, threads=1):
    return HashIndex.open(index.stats()["shards"][0]["path"], readonly=True, threads=threads)


def search_times(index, name, queries):
    """Seconds for a row and a query on one thread, alone and in a batch."""
    with first_shard(index) as shard:
        single = seconds(lambda query: shard.search(**{name: query}), queries, budget=1)
        batch = seconds(lambda _: shard.search(**{name: queries}), budget=1)
        return single / len(shard), batch / len(shard) / len(queries)


def bytes_per_row(index):
    return index.stats()["file_bytes"] / len(index)


def fixed_costs(client, path, X):
    """On two shards of 500 rows, where all the time is the call's. Returns that of a search."""
    with ShardedIndex.create(client, path) as index:
        index.add(X[:1000])
        search = seconds(index.search, X[:100], budget=1)
        upsert = seconds(lambda vector: index.upsert(vector, ids=0), X[:100], budget=1)
    table("Fixed cost of a call, two workers", "Time")
    row("`search`", duration(search))
    row("`upsert` of one row", duration(upsert))
    return search


def sizing(fixed, costs):
    headings = ("Disk", "Ingest on a thread", "One query", "Each query of a batch")
    table("Measured cost of a row", *headings)
    for name, one in costs.items():
        searches = (f"{significant(time * 1e9)} ns" for time in (one.single, one.batch))
        row(name, f"{significant(one.size)} bytes", duration(one.ingest), *searches)
    headings = ("Workers", "Disk per worker", "Ingest", "One query", f"Batch of {BATCH:,}")
    table(f"Estimate for 1 billion rows, workers of {THREADS_PER_WORKER} threads", *headings)
    for name, one in costs.items():
        for workers in (4, 32):
            rows = BILLION / workers
            share = rows / THREADS_PER_WORKER
            alone = share if name.endswith("codes") else rows  # cells give a query one thread
            times = (
                share * one.ingest,
                fixed + alone * one.single,
                fixed + share * one.batch * BATCH,
            )
            row(name, workers, f"{significant(rows * one.size / 1e9)} GB", *map(duration, times))


def measure(client, cluster, folder, data, codes):
    X, Q, queries = data.X, data.Xq[:BATCH], random_codes(BATCH, 64, seed=1)
    files = write_files(folder / "files", X, data.y)
    warm = write_files(folder / "warm", X[:WARM_ROWS], data.y[:WARM_ROWS])
    by_codes, by_vectors = [], []
    for workers in (1, 2):
        cluster.scale(workers)
        client.wait_for_workers(workers)
        by_codes.append(filled(client, folder / f"codes-{workers}", codes))
        ingested(client, folder / f"warm-{workers}", warm)
        by_vectors.append(ingested(client, folder / f"vectors-{workers}", files))
    by_vectors, times = zip(*by_vectors, strict=True)
    if not np.array_equal(*(index.search(codes=queries[:50]).distances for index in by_codes)):
        raise SystemExit("one worker and two gave different Hamming distances")

    vectors, batch = f"{count(len(X))} × {X.shape[1]}", f"batch of {len(Q):,}"
    table("Dask workers of one thread", "One", "Two", "Ratio")
    one_and_two(f"{vectors}, ingest", *times)
    compare(f"{vectors}, {batch}", by_vectors, 5, Q=Q)
    row("Its recall@10", *(f"{index.evaluate(Q).recall:.3f}" for index in by_vectors), "")
    compare(f"{vectors}, {batch}, `recall=1`", by_vectors, 3, Q=Q, recall=1)
    compare(f"{count(len(codes))} random 64-bit codes, {batch}", by_codes, 3, codes=queries)
    with first_shard(by_codes[0], 1) as single, first_shard(by_codes[0], 2) as double:
        compare("The same on threads of one `HashIndex`", (single, double), 3, codes=queries)
    fixed = fixed_costs(client, folder / "small", X)

    model = ILH(random_state=0).fit(X[:5000], data.y[:5000])
    ingested(client, folder / "warm-codes", warm, model=model)
    ingested(client, folder / "warm-int8", warm, keep_vectors="int8")
    more = write_files(folder / "more", np.tile(X, (COPIES, 1)), np.tile(data.y, COPIES))
    coded, coded_time = ingested(client, folder / "coded", more, model=model)
    small, small_time = ingested(client, folder / "int8", files, keep_vectors="int8")
    kinds = {
        "64-bit codes": (coded, coded_time, search_times(by_codes[0], "codes", queries)),
        "float32 vectors": (by_vectors[1], times[1], search_times(by_vectors[1], "Q", Q)),
        "int8 vectors": (small, small_time, search_times(small, "Q", Q)),
    }
    costs = {
        name: Costs(bytes_per_row(index), 2 * elapsed / len(index), *searches)
        for name, (index, elapsed, searches) in kinds.items()
    }
    sizing(fixed, costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a file from tools.embeddings, in place of Fashion-MNIST")
    parser.add_argument("--vectors", type=int, default=100_000, help="at most this many of them")
    parser.add_argument("--codes", type=int, default=10**7)
    options = parser.parse_args()
    data = load_npz(options.data) if options.data else fashion_mnist()
    rows = np.sort(np.random.default_rng(0).permutation(len(data.X))[: options.vectors])
    data = data._replace(X=data.X[rows].astype(np.float32), y=data.y[rows])
    describe_machine("distributed")
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )
    with scratch() as folder, cluster, Client(cluster) as client:
        measure(client, cluster, folder, data, random_codes(options.codes, 64))


if __name__ == "__main__":
    main()

"""Two one-thread Dask workers against one, and what a row costs, for sizing a cluster."""

import argparse
import logging
import statistics
from functools import partial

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

BATCH = 1000
BILLION = 10**9
FILES, FILE_ROWS, FEATURES = 8, 50_000, 384
THREADS_PER_WORKER = 8  # in the estimate


def filled(client, path, codes):
    index = ShardedIndex.create(client, path, n_bits=64)
    for start in range(0, len(codes), 10**6):
        index.add(codes=codes[start : start + 10**6])
    index.optimize()
    return index


def scaling(one, two, queries):
    """Threads in one process show how much this machine's second core can give at all."""
    table(f"{count(len(one))} random 64-bit codes, batch of {BATCH:,}", "One", "Two", "Ratio")
    compare("Dask workers of one thread", (one, two), queries)
    with first_shard(one, 1) as single, first_shard(one, 2) as double:
        compare("Threads of one `HashIndex`", (single, double), queries)


def compare(name, indexes, queries):
    """The two take turns, so that both meet the same machine. Medians of 9, at k = 10."""
    if not np.array_equal(*(index.search(codes=queries).distances for index in indexes)):
        raise SystemExit(f"{name}: one and two gave different distances")
    turns = [[once(partial(index.search, codes=queries)) for index in indexes] for _ in range(9)]
    alone, together = map(statistics.median, zip(*turns, strict=True))
    row(name, duration(alone), duration(together), ratio(alone, together))


def first_shard(index, threads):
    return HashIndex.open(index.stats()["shards"][0]["path"], readonly=True, threads=threads)


def fixed_costs(client, path, queries):
    """On two shards of 500 rows, where all the time is the call's. Returns that of a search."""
    with filled(client, path, queries) as index:
        search = seconds(lambda query: index.search(codes=query), queries, budget=2)
        upsert = seconds(lambda query: index.upsert(codes=query, ids=[0]), queries, budget=2)
    table("Fixed cost of a call, two workers", "Time")
    row("`search`", duration(search))
    row("`upsert` of one row", duration(upsert))
    return search


def scan_times(index, queries):
    """Seconds for a row and a query on one thread, alone and in a batch."""
    with first_shard(index, 1) as shard:
        single = seconds(lambda query: shard.search(codes=query), queries, budget=1)
        batch = seconds(lambda _: shard.search(codes=queries), budget=2)
        return single / len(shard), batch / len(shard) / len(queries)


def ingest_costs(client, folder):
    """Thread seconds and bytes for a row of Parquet with a text id, a label and a vector."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((100, FEATURES), np.float32)
    files = [folder / f"{number}.parquet" for number in range(FILES)]
    for file, ids in zip(files, np.split(shuffled_ids(FILES * FILE_ROWS), FILES), strict=True):
        labels = rng.integers(len(centres), size=FILE_ROWS)
        X = centres[labels] + 3 * rng.standard_normal((FILE_ROWS, FEATURES), np.float32)
        vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), FEATURES)
        pq.write_table(
            pa.table({"id": ids, "kind": labels, "vector": vectors}), file, use_dictionary=False
        )
    model = ILH(random_state=0).fit(X[:10_000], labels[:10_000])
    for name, some in (("warm", files[:4]), ("timed", files)):
        with ShardedIndex.create(client, folder / name, model) as index:
            elapsed = once(partial(index.ingest, some, id_column="id", label_column="kind"))
            size = bytes_per_row(index)
    return 2 * elapsed / (FILES * FILE_ROWS), size


def bytes_per_row(index):
    return index.stats()["file_bytes"] / len(index)


def sizing(fixed, single, batch, ingest, size):
    headings = ("Disk per worker", "Codes per worker", "One query", f"Batch of {BATCH:,}", "Ingest")
    table(f"Estimate for 1 billion rows: workers of {THREADS_PER_WORKER} threads", *headings)
    for workers in (2, 4, 16):
        rows = BILLION / workers
        share = rows / THREADS_PER_WORKER
        gigabytes = (f"{significant(rows * each / 1e9)} GB" for each in (size, 8))
        times = (fixed + share * single, fixed + share * batch * BATCH, share * ingest)
        row(workers, *gigabytes, *map(duration, times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7)
    codes, queries = random_codes(parser.parse_args().rows, 64), random_codes(BATCH, 64, seed=1)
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
        one = filled(client, folder / "one", codes)
        cluster.scale(2)
        client.wait_for_workers(2)
        two = filled(client, folder / "two", codes)
        scaling(one, two, queries)
        fixed = fixed_costs(client, folder / "small", queries)
        single, batch = scan_times(one, queries)
        ingest, size = ingest_costs(client, folder)
        table("Cost of a row with a 64-bit code", "Measured")
        row("Disk, automatic id", f"{significant(bytes_per_row(two))} bytes")
        row("Disk, text id of 10 characters and a label", f"{significant(size)} bytes")
        row("Scan on one thread, one query", f"{significant(single * 1e9)} ns")
        row("Scan on one thread, each query of a batch", f"{significant(batch * 1e9)} ns")
        row(f"Ingest on one thread, Parquet with {FEATURES} floats", duration(ingest))
        sizing(fixed, single, batch, ingest, size)


if __name__ == "__main__":
    main()

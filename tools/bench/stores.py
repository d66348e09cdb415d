"""Ingest, size, filtered search, upsert and start-up, against sqlite-vec and LanceDB."""

import argparse
import subprocess
import sys

import lancedb
import numpy as np
import pyarrow as pa

from hashdb import HashIndex
from tools.bench.data import random_codes, scratch, shuffled_ids
from tools.bench.peer_stores import HashDB, LanceDB, SqliteVec
from tools.bench.timing import count, describe_machine, duration, once, ratio, row, seconds, table

BATCH = 100_000
LOTS = 1000
SHARES = (None, 0.001, 0.01, 0.1, 0.5, 0.9)
FIRST_QUERY = {
    "hashdb": """
from hashdb import HashIndex
HashIndex.open(path).search(codes=code).ids
""",
    "sqlite-vec": """
import apsw, sqlite_vec
db = apsw.Connection(path + "/data.db")
db.enable_load_extension(True)
db.load_extension(sqlite_vec.loadable_path())
list(db.execute("select id from items where code match vec_bit(?) and k = 10", [code.tobytes()]))
""",
    "LanceDB": """
import lancedb
lancedb.connect(path).open_table("items").search(code).distance_type("hamming").limit(10).to_arrow()
""",
}


def make_rows(n_rows):
    lots = np.random.default_rng(0).integers(LOTS, size=n_rows)
    return shuffled_ids(n_rows), random_codes(n_rows, 64), lots


def fill(store, rows):
    for start in range(0, len(rows[0]), BATCH):
        store.add(*(column[start : start + BATCH] for column in rows))


def upsert_seconds(store, rows):
    places = np.random.default_rng(1).integers(len(rows[0]), size=1000)
    singles = [[column[place : place + 1] for column in rows] for place in places]
    return seconds(lambda single: store.upsert(*single), singles, budget=1.5)


def search_seconds(store, reference, share):
    queries, below = random_codes(200, 64, seed=1), share and round(share * LOTS)
    if list(store.search(queries[0], below)[1]) != list(reference.search(queries[0], below)[1]):
        raise SystemExit(f"hashdb and {store.name} disagree on the distances")
    return seconds(lambda code: store.search(code, below), queries)


def start_seconds(name, path):
    program = "import sys, numpy\npath, code = sys.argv[1], numpy.zeros(8, 'u1')"
    command = [sys.executable, "-c", program + FIRST_QUERY[name], path]
    return seconds(lambda _: subprocess.run(command, check=True), budget=4)


def report(work, values, show=duration):
    ours, *peers = values
    row(work, show(ours), *(f"{show(theirs)} ({ratio(theirs, ours)})" for theirs in peers))


def compare(folder, n_rows):
    rows, kinds = make_rows(n_rows), (HashDB, SqliteVec, LanceDB)
    table(f"{count(n_rows)} rows", *(kind.name for kind in kinds))
    for kind in kinds:  # compile and import outside the clock
        fill(kind(folder / f"warm {kind.name}"), make_rows(2 * BATCH))
    stores = ours, _, lance = [kind(folder / kind.name) for kind in kinds]
    report(f"Ingest in batches of {BATCH:,}", [once(fill, store, rows) for store in stores])
    sizes = [_disk_bytes(folder / store.name) / n_rows for store in stores]
    report("Bytes a row on disk, as written", sizes, "{:.0f}".format)
    for store in stores:
        store.tune()
    starts = [start_seconds(store.name, folder / store.name) for store in stores]
    report("New process: import, open, first query", starts)
    unindexed = {share: search_seconds(lance, ours, share) for share in SHARES}
    lance.add_indexes()
    for share in SHARES:
        times = [search_seconds(store, ours, share) for store in stores]
        work = f"One query, filter keeps {100 * share:g}%" if share else "One query"
        report(work, [*times[:2], min(times[2], unindexed[share])])
    times = [upsert_seconds(store, rows) for store in stores]
    report("One durable upsert", times)
    fill(plain := LanceDB(folder / "unindexed"), rows)
    report("The same, LanceDB with no index on its ids", [*times[:2], upsert_seconds(plain, rows)])


def with_vectors(folder, n_rows):
    """Loading alone: neither side builds anything for searching."""
    ids, vectors = shuffled_ids(n_rows), np.random.default_rng(0).random((n_rows, 384), np.float32)
    ours = HashIndex.create(folder / "vectors", metric="l2")
    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float32(), 384)})
    theirs = lancedb.connect(folder / "their vectors").create_table("items", schema=schema)
    spans = [slice(start, start + BATCH) for start in range(0, n_rows, BATCH)]

    def load_ours():
        for span in spans:
            ours.add(vectors[span], ids=ids[span], defer=True)

    def load_theirs():
        for span in spans:
            lists = pa.FixedSizeListArray.from_arrays(vectors[span].ravel(), 384)
            theirs.add(pa.table([ids[span], lists], schema=schema))

    table(f"{count(n_rows)} rows of 384 values", "hashdb", "LanceDB")
    report("Ingest with text ids", [once(load_ours), once(load_theirs)])


def filter_kinds(folder, n_rows):
    """Each filter is new, so none is remembered. All keep about a tenth of the rows."""
    lots, start = make_rows(n_rows)[2], np.datetime64("2024-01-01T00")
    metadata = {
        "lot": lots,
        "at": start + lots,
        "tags": [[f"tag {lot % 10}", f"lot {lot}"] for lot in lots.tolist()],
        "file": [{"page": lot} for lot in lots.tolist()],
    }
    index = HashIndex.create(folder / "kinds", n_bits=64)
    index.add(codes=random_codes(n_rows, 64), metadata=metadata)
    table(f"Filter on {count(n_rows)} rows", "`count`")
    for work, where in {
        "An int below a bound": lambda n: {"lot": {"$lt": 100 + n / 1000}},
        "A time before a bound": lambda n: {"at": {"$lt": f"2024-01-05T04:00:00.{n:03}"}},
        "A list has a tag": lambda n: {"tags": {"$in": ["tag 3", f"none {n}"]}},
        "An int in a dict below a bound": lambda n: {"file.page": {"$lt": 100 + n / 1000}},
    }.items():
        row(work, duration(seconds(index.count, list(map(where, range(1000))))))


def large_calls(folder, n_rows):
    rows, store = make_rows(n_rows), HashDB(folder / "large")
    fill(store, rows)
    table(f"{count(n_rows)} rows", "hashdb")
    row("`check()`", duration(once(store.index.check)))
    row("`delete` of every other row, by id", duration(once(store.index.delete, rows[0][::2])))


def _disk_bytes(folder):
    """Without SQLite's write-ahead log, which a checkpoint would empty."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    return sum(file.stat().st_size for file in files if not file.name.endswith("-wal"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6)
    n_rows = parser.parse_args().rows
    describe_machine("sqlite-vec", "lancedb")
    with scratch() as folder:
        compare(folder, n_rows)
        with_vectors(folder, n_rows * 3 // 10)
        filter_kinds(folder, n_rows * 3 // 10)
        large_calls(folder, 10 * n_rows)


if __name__ == "__main__":
    main()

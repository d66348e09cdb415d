"""Small writes and reads of whole rows, against a bare LMDB commit and sqlite-vec.

A row has a text id, a vector of 384 values, 1.5 KB of text and a number. Times are means over
enough calls to include the upkeep that they cause. The peers hold at most 100,000 rows.
"""

import argparse
import time
from pathlib import Path

import apsw
import lmdb
import numpy as np
import sqlite_vec

from hashdb import LSH, HashIndex
from tools.bench.data import scratch, shuffled_ids
from tools.bench.timing import count, describe_machine, duration, once, ratio, row, seconds, table

FEATURES, TEXT_BYTES, BATCH = 384, 1500, 50_000
CALLS = 1500
PEER_ROWS = 100_000


def make_vectors(n_rows, seed=0):
    """Vectors near a subspace of 24 dimensions, as embeddings roughly are."""
    basis = np.random.default_rng(0).standard_normal((24, FEATURES), np.float32)
    return np.random.default_rng(seed + 1).standard_normal((n_rows, 24), np.float32) @ basis


def text_of(id):
    return (id * TEXT_BYTES)[:TEXT_BYTES]


def batches(ids):
    for start in range(0, len(ids), BATCH):
        some = ids[start : start + BATCH].tolist()
        yield some, make_vectors(len(some), start), list(map(text_of, some))


class Ours:
    def __init__(self, path, ids, metric):
        model = LSH(64, random_state=0).fit(make_vectors(1000)) if metric == "hamming" else None
        self.index = HashIndex.create(path, model, metric=metric, keep_vectors=True)
        for some, vectors, texts in batches(ids):
            numbers = {"n": np.arange(len(some))}
            self.index.add(vectors, ids=some, documents=texts, metadata=numbers, defer=True)
        self.index.optimize()

    def upsert(self, id, vector, text):
        self.index.upsert(vector, ids=id, documents=text, metadata={"n": 1})

    def update(self, id, vector, text):
        self.index.update(id, metadata={"n": 2})

    def delete(self, id, vector, text):
        self.index.delete(id)


class BareLMDB:
    """Each row is one value under its id."""

    def __init__(self, path, ids):
        self.env = lmdb.open(str(path), map_size=1 << 36, lib_version=0)
        for some, vectors, texts in batches(np.sort(ids)):
            with self.env.begin(write=True) as txn:
                for id, vector, text in zip(some, vectors, texts, strict=True):
                    txn.put(id.encode(), vector.tobytes() + text.encode())

    def upsert(self, id, vector, text):
        with self.env.begin(write=True) as txn:
            txn.put(id.encode(), vector.tobytes() + text.encode())

    update = upsert

    def delete(self, id, vector, text):
        with self.env.begin(write=True) as txn:
            txn.delete(id.encode())


class SqliteVec:
    def __init__(self, path, ids):
        self.db = apsw.Connection(str(path))
        self.db.enable_load_extension(True)
        self.db.load_extension(sqlite_vec.loadable_path())
        self.db.pragma("journal_mode", "wal")
        self.db.pragma("synchronous", "full")
        self.db.execute(
            "create virtual table items using vec0"
            f"(id text primary key, vector float[{FEATURES}], n integer, +body text)"
        )
        for some, vectors, texts in batches(ids):
            with self.db:
                rows = zip(some, map(bytes, vectors), texts, strict=True)
                self.db.executemany("insert into items values (?, ?, 0, ?)", rows)
        self.db.pragma("wal_checkpoint", "truncate")

    def upsert(self, id, vector, text):
        with self.db:  # vec0 tables have no upsert
            self.delete(id, vector, text)
            self.db.execute("insert into items values (?, ?, 1, ?)", (id, bytes(vector), text))

    def update(self, id, vector, text):
        self.db.execute("update items set n = 2 where id = ?", (id,))

    def delete(self, id, vector, text):
        self.db.execute("delete from items where id = ?", (id,))


def bytes_written():
    """What this process has handed to the system's write calls."""
    return int(Path("/proc/self/io").read_text().split()[3])


def single_writes(stores, verb, ids):
    """Each store's mean seconds and bytes for a call. They take turns, as a disk's speed drifts."""
    vectors, totals = make_vectors(len(ids), seed=-1), np.zeros((len(stores), 2))
    for start in range(0, len(ids), 100):
        calls = [(id, vectors[start + n], text_of(id)) for n, id in enumerate(ids[start:][:100])]
        for number, store in enumerate(stores):
            before, began = bytes_written(), time.perf_counter()
            for arguments in calls:
                getattr(store, verb)(*arguments)
            totals[number] += time.perf_counter() - began, bytes_written() - before
    return totals / len(ids)


def searches_after_writes(ours, ids):
    """The median seconds of the first search after an upsert, and of the second."""
    times = []
    for id, vector, *queries in zip(
        ids, *make_vectors(3 * len(ids), 7).reshape(3, len(ids), -1), strict=True
    ):
        ours.upsert(id, vector, text_of(id))
        times.append([once(ours.index.search, query) for query in queries])
    return np.median(times, axis=0)


def report(folder, n_rows, metric, peers):
    ids, rng = shuffled_ids(n_rows), np.random.default_rng(1)
    ours = Ours(folder / f"ours {n_rows}", ids, metric)
    index = ours.index
    spare = rng.permutation(
        shuffled_ids(min(n_rows, PEER_ROWS))
    )  # in the peers, and scattered here
    table(f'{count(n_rows)} rows, `"{metric}"`', "hashdb", "KiB written", "Bare LMDB", "sqlite-vec")
    ours.upsert(ids[0], make_vectors(1)[0], "")  # compiles
    for number, verb in enumerate(("upsert", "update", "delete")):
        own = spare[number * CALLS :][:CALLS].tolist()
        (taken, written), *others = single_writes([ours, *peers], verb, own)
        beside = (f"{duration(theirs)} ({ratio(theirs, taken)})" for theirs, _ in others)
        row(f"One durable {verb}", duration(taken), f"{written / 1024:.0f}", *beside)
    live = ids[index.contains(ids)]
    first, second = searches_after_writes(ours, rng.choice(live, 200).tolist())
    row("A search straight after an upsert", duration(first), "", "", "")
    row("The next search", duration(second), "", "", "")
    row(
        "`get` of one id", duration(seconds(index.get, rng.choice(live, 2000).tolist())), "", "", ""
    )
    scattered = [rng.choice(live, 500) for _ in range(40)]
    numbers = {"n": rng.integers(10**6, size=500)}
    taken = np.mean(
        [once(lambda some=some: index.update(some, metadata=numbers)) for some in scattered]
    )
    row("`update` of 500 scattered rows", duration(taken), "", "", "")
    index.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=PEER_ROWS)
    parser.add_argument("--metric", default="cosine")
    arguments = parser.parse_args()
    describe_machine("lmdb", "sqlite-vec")
    with scratch() as folder:
        ids = shuffled_ids(min(arguments.rows, PEER_ROWS))
        peers = [BareLMDB(folder / "bare", ids), SqliteVec(folder / "sqlite.db", ids)]
        report(folder, arguments.rows, arguments.metric, peers)


if __name__ == "__main__":
    main()

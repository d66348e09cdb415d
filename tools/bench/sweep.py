"""Time every public call and command at several sizes.

Rows have a text id, a label, two metadata columns and a kept vector of 32 features. A cell is the
time on a settled index / straight after a write / with every second row deleted. Commands
and rewrites run once; those that take queries or new rows get 1,000.
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict

import numpy as np

from hashdb import ILH, HashIndex
from tools.bench.data import scratch
from tools.bench.timing import count, describe_machine, duration, once, row, seconds, table

N_CLASSES, N_FEATURES, BATCH = 100, 32, 100_000
CENTRES = 2 * np.random.default_rng(0).standard_normal((N_CLASSES, N_FEATURES), np.float32)


def make_rows(start, n_rows):
    rng = np.random.default_rng(start + 1)
    labels = rng.integers(N_CLASSES, size=n_rows)
    return {
        "X": CENTRES[labels] + rng.standard_normal((n_rows, N_FEATURES), np.float32),
        "ids": [f"id{number}" for number in range(start, start + n_rows)],
        "labels": labels,
        "metadata": {"price": rng.random(n_rows), "shop": rng.choice(list("abcdef"), n_rows)},
    }


def reads(index, some_ids):
    fresh = make_rows(10**9, 1000)
    Q, q, cheap = fresh["X"], fresh["X"][0], {"price": {"$lt": 0.01}}
    return {
        "`open` and `close`": lambda: HashIndex.open(index.path).close(),
        "`len`": lambda: len(index),
        "`in`": lambda: some_ids[0] in index,
        "`get`, 1 id": lambda: index.get(some_ids[:1]),
        "`get`, 500 ids": lambda: index.get(some_ids),
        "`encode`, 1,000 vectors": lambda: index.encode(Q),
        "`search`": lambda: index.search(q),
        "`search`, 1,000 queries": lambda: index.search(Q),
        "`search`, 1% filter": lambda: index.search(q, where=cheap),
        "`search`, text filter": lambda: index.search(q, where={"shop": "a"}),
        "`search`, 500 allowed ids": lambda: index.search(q, ids=some_ids),
        "`search`, with metadata": lambda: index.search(q, include=["labels", "metadata"]),
        "`search`, `rerank=200`": lambda: index.search(q, rerank=200),
        "`search`, `rescore=200`": lambda: index.search(q, rescore=200),
        "`search_radius`": lambda: index.search_radius(q, 2),
        "`count`, 1% filter": lambda: index.count(cheap),
        "`stats`": index.stats,
        "`stats(health=True)`": lambda: index.stats(health=True),
        "`evaluate`, 1,000 queries": lambda: index.evaluate(Q, fresh["labels"]),
        "`prune(16)`, dry run": lambda: index.prune(16, dry_run=True),
        "`duplicates`, confirmed": lambda: index.duplicates(confirm=0),
        "`batches`, all rows": lambda: sum(map(len, index.batches())),
        "`check`": index.check,
    }


def writes(index, some_ids):
    one, many = make_rows(10**9, 1), make_rows(2 * 10**9, 1000)
    return {
        "`add` and `delete`, 1 row": lambda: index.delete(index.add(**one)),
        "`upsert`, 1 row": lambda: index.upsert(**one | {"ids": some_ids[:1]}),
        "`upsert`, 1,000 rows": lambda: index.upsert(**many),
        "`update`, 1 row": lambda: index.update(some_ids[1], metadata={"price": 2.0}),
        "`update`, 500 rows": lambda: index.update(some_ids, metadata={"shop": "z"}),
    }


def command(*arguments):
    line = [sys.executable, "-m", "hashdb", *map(str, arguments)]
    return subprocess.run(line, check=True, capture_output=True)


def commands(folder, some_id):
    """Each command's arguments, in an order in which they can all run once."""
    index, rows, queries = folder / "index", folder / "rows.parquet", folder / "queries.npz"
    fresh = make_rows(3 * 10**9, 1000)
    np.savez(queries, X=fresh["X"], y=fresh["labels"], id=fresh["ids"])
    return {
        "info": [index],
        "get": [index, some_id],
        "search": [index, queries],
        "evaluate": [index, queries],
        "ingest": [index, queries],
        "delete": [index, fresh["ids"][0]],
        "duplicates": [index, "--confirm", 0],
        "report": [index, folder / "report.html"],
        "check": [index],
        "backup": [index, folder / "copy"],
        "export": [index, rows],
        "train": [folder / "model", rows],
        "build": [folder / "rebuilt", rows],
        "optimize": [folder / "copy"],
        "reencode": [folder / "copy", "--model", folder / "model"],
        "prune": [folder / "copy", "--bits", 16, "--yes"],
        "vacuum": [folder / "copy"],
    }


def after_writes(call, write, usual):
    times = []
    for _ in range(5 if usual < 0.1 else 1):
        write()
        times.append(once(call))
    return statistics.median(times)


def measure(folder, model, n_rows):
    """The times of each piece of work, by its name."""
    times, some_ids = defaultdict(list), [f"id{i}" for i in range(0, n_rows, n_rows // 500)]
    with HashIndex.create(folder / "index", model, keep_vectors=True) as index:
        batches = (make_rows(start, min(BATCH, n_rows)) for start in range(0, n_rows, BATCH))
        times["`add`, all rows"] = [sum(once(lambda r: index.add(**r), rows) for rows in batches)]
        times["`optimize`"].append(once(index.optimize))
        changes = writes(index, some_ids)
        calls = reads(index, some_ids) | changes
        for name, call in calls.items():
            times[name].append(usual := seconds(lambda _, call=call: call(), budget=0.1))
            times[name].append(after_writes(call, changes["`upsert`, 1 row"], usual))
        for verb, arguments in commands(folder, some_ids[0]).items():
            times[f"`hashdb {verb}`"] = [once(command, verb, *arguments)]
        odd = [f"id{number}" for number in range(1, n_rows, 2)]
        times["`delete`, half the rows"] = [once(index.delete, odd)]
        for name, call in calls.items():
            times[name].append(seconds(lambda _, call=call: call(), budget=0.1))
        times["`optimize`"].append(once(index.optimize))
        times["`backup`"] = [once(index.backup, folder / "backup")]
        times["`reencode`"] = [once(index.reencode, model)]
        times["`prune(16)`"] = [once(index.prune, 16)]
        times["`vacuum`"] = [once(index.vacuum)]
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10**6, 10**7])
    sizes = parser.parse_args().rows
    describe_machine()
    training = make_rows(0, 20_000)
    model, results = ILH(random_state=0).fit(training["X"], training["labels"]), []
    for n_rows in (1000, *sizes):  # the first run compiles
        with scratch() as folder:
            results.append(measure(folder, model, n_rows))
    table("Call", *(f"{count(n_rows)} rows" for n_rows in sizes))
    for name in results[0]:
        row(name, *(" / ".join(map(duration, times[name])) for times in results[1:]))


if __name__ == "__main__":
    main()

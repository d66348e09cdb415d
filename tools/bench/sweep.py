"""Time every public call and command, on an index of learned codes and on one of vectors.

Rows have a text id, a label, a document, a kept vector of 48 features, and as metadata a number, a
text, a time and a list. A cell is the time on a settled index / straight after a write / with every
second row deleted. Commands and rewrites run once; those that take queries or new rows get 1,000.
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict

import numpy as np

from hashdb import ILH, HashIndex, warmup
from tools.bench.data import scratch
from tools.bench.timing import count, describe_machine, duration, once, row, seconds, table

N_CLASSES, N_FEATURES, BATCH = 100, 48, 100_000
FIELDS = ("labels", "metadata", "documents")
BUDGET = 0.03  # seconds for each figure
CENTRES = 2 * np.random.default_rng(0).standard_normal((N_CLASSES, N_FEATURES), np.float32)


def make_rows(start, n_rows):
    rng = np.random.default_rng(start + 1)
    labels = rng.integers(N_CLASSES, size=n_rows)
    return {
        "X": CENTRES[labels] + rng.standard_normal((n_rows, N_FEATURES), np.float32),
        "ids": [f"id{number}" for number in range(start, start + n_rows)],
        "labels": labels,
        "documents": [f"The text of row {number}" for number in range(start, start + n_rows)],
        "metadata": {
            "price": rng.random(n_rows),
            "shop": rng.choice(list("abcdef"), n_rows),
            "at": np.datetime64("2026-01-01T00:00:00") + rng.integers(365 * 86_400, size=n_rows),
            "tags": [[f"tag{label}", "all"] for label in labels.tolist()],
        },
    }


def reads(index, some_ids):
    fresh = make_rows(10**9, 1000)
    Q, q, cheap = fresh["X"], fresh["X"][0], {"price": {"$lt": 0.01}}
    by_codes = {
        "`encode`, 1,000 vectors": lambda: index.encode(Q),
        "`search`, `rerank=200`": lambda: index.search(q, rerank=200),
        "`search`, `rescore=200`": lambda: index.search(q, rescore=200),
        "`search_radius`": lambda: index.search_radius(q, 2),
        "`stats(health=True)`": lambda: index.stats(health=True),
        "`prune(16)`, dry run": lambda: index.prune(16, dry_run=True),
    }
    by_vectors = {
        "`search`, `recall=1`": lambda: index.search(q, recall=1),
        "`duplicates`, near": lambda: index.duplicates(confirm=0.99),
    }
    return {
        "`open` and `close`": lambda: HashIndex.open(index.path).close(),
        "`len`": lambda: len(index),
        "`in`": lambda: some_ids[0] in index,
        "`get`, 1 id": lambda: index.get(some_ids[:1]),
        "`get`, 500 ids": lambda: index.get(some_ids),
        "`search`": lambda: index.search(q),
        "`search`, 1,000 queries": lambda: index.search(Q),
        "`search`, k = 1,000": lambda: index.search(q, 1000),
        "`search`, `like`": lambda: index.search(like=some_ids[0]),
        "`search`, `within`": lambda: index.search(q, within=0.2),
        "`search`, 1% filter": lambda: index.search(q, where=cheap),
        "`search`, text filter": lambda: index.search(q, where={"shop": "a"}),
        "`search`, list filter": lambda: index.search(q, where={"tags": "tag7"}),
        "`search`, time filter": lambda: index.search(q, where={"at": {"$gt": "2026-12-01"}}),
        "`search`, 500 allowed ids": lambda: index.search(q, ids=some_ids),
        "`search`, 500 excluded ids": lambda: index.search(q, exclude=some_ids),
        "`search`, with all fields": lambda: index.search(q, include=FIELDS),
        "`classify`": lambda: index.classify(q),
        "`classify`, 1,000 queries": lambda: index.classify(Q),
        "`count`, 1% filter": lambda: index.count(cheap),
        "`stats`": index.stats,
        "`evaluate`, 100 labelled queries": lambda: index.evaluate(Q[:100], fresh["labels"][:100]),
        "`evaluate`, 100 unlabelled queries": lambda: index.evaluate(Q[:100]),
        "`duplicates`, equal": lambda: index.duplicates(confirm=0, metric="l2"),
        "`sample(1000)`": lambda: index.sample(1000),
        "`batches`, all rows": lambda: sum(map(len, index.batches())),
        "`check`": index.check,
    } | (by_codes if index.n_bits else by_vectors)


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


def commands(folder, some_id, has_model):
    """Each command's arguments, in an order in which they can all run once."""
    index, rows, queries = folder / "index", folder / "rows.parquet", folder / "queries.npz"
    fresh = make_rows(3 * 10**9, 1000)
    np.savez(queries, X=fresh["X"], y=fresh["labels"], id=fresh["ids"])
    (prices := folder / "prices.csv").write_text(f"id,price\n{some_id},1.5\n")
    common = {
        "info": [index],
        "get": [index, some_id],
        "search": [index, queries],
        "classify": [index, queries],
        "evaluate": [index, queries, "-k", 10],
        "ingest": [index, queries],
        "update": [index, prices],
        "delete": [index, fresh["ids"][0]],
        "duplicates": [index, "--confirm", 0, "--metric", "l2"],
        "report": [index, folder / "report.html"],
        "check": [index],
        "backup": [index, folder / "copy"],
        "export": [index, rows],
        "build": [folder / "rebuilt", rows],
        "optimize": [folder / "copy"],
        "vacuum": [folder / "copy"],
    }
    with_model = {
        "train": [folder / "model", rows],
        "reencode": [folder / "copy", "--model", folder / "model"],
        "prune": [folder / "copy", "--bits", 16, "--yes"],
    }
    return common | (with_model if has_model else {})


def after_writes(call, write, usual):
    times = []
    for _ in range(5 if usual < 0.01 else 1):
        write()
        times.append(once(call))
    return statistics.median(times)


def measure(folder, model, n_rows, with_commands):
    """The times of each piece of work, by its name. Without a model, the metric is the cosine."""
    times, some_ids = defaultdict(list), [f"id{i}" for i in range(0, n_rows, n_rows // 500)]
    metric = "cosine" if model is None else "hamming"
    with HashIndex.create(folder / "index", model, metric=metric, keep_vectors=True) as index:
        batches = (make_rows(start, min(BATCH, n_rows)) for start in range(0, n_rows, BATCH))
        times["`add`, all rows"] = [sum(once(lambda r: index.add(**r), rows) for rows in batches)]
        times["`optimize`"].append(once(index.optimize))
        changes = writes(index, some_ids)
        calls = reads(index, some_ids) | changes
        for name, call in calls.items():
            times[name].append(usual := seconds(lambda _, call=call: call(), budget=BUDGET))
            times[name].append(after_writes(call, changes["`upsert`, 1 row"], usual))
        lines = commands(folder, some_ids[0], model is not None) if with_commands else {}
        for verb, arguments in lines.items():
            times[f"`hashdb {verb}`"] = [once(command, verb, *arguments)]
        odd = [f"id{number}" for number in range(1, n_rows, 2)]
        times["`delete`, half the rows"] = [once(index.delete, odd)]
        for name, call in calls.items():
            times[name].append(seconds(lambda _, call=call: call(), budget=BUDGET))
        times["`optimize`"].append(once(index.optimize))
        times["`backup`"] = [once(index.backup, folder / "backup")]
        if model is not None:
            times["`reencode`"] = [once(index.reencode, model)]
            times["`prune(16)`"] = [once(index.prune, 16)]
        times["`vacuum`"] = [once(index.vacuum)]
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 200_000])
    parser.add_argument("--no-commands", action="store_true")
    options = parser.parse_args()
    describe_machine()
    warmup()
    training, results = make_rows(0, 20_000), {}
    fitted = ILH(random_state=0).fit(training["X"], training["labels"])
    for kind, model in {"Codes": fitted, "Vectors": None}.items():
        for n_rows in options.rows:
            with_commands = n_rows == max(options.rows) and not options.no_commands
            with scratch() as folder:
                results[f"{kind}, {count(n_rows)}"] = measure(folder, model, n_rows, with_commands)
    table("Call", *results)
    names = dict.fromkeys(name for times in results.values() for name in times)
    for name in sorted(names, key=lambda name: name.startswith("`hashdb")):
        row(name, *(" / ".join(map(duration, times[name])) for times in results.values()))


if __name__ == "__main__":
    main()

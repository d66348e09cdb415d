"""Copy a growing SQLite table into an index. Kill it at any time, and run it again to go on.

    python examples/batch_ingestion.py items.hdb items.db --make-sample
    python examples/batch_ingestion.py items.hdb items.db

The place in the table commits together with each batch, so no row is missed or added twice.
Files need no such script: `hashdb.ingest(index, files)` does the same for them.
"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from hashdb import ILH, Checkpoint, HashIndex

COLUMNS = "id INTEGER PRIMARY KEY AUTOINCREMENT, kind INTEGER, vector BLOB"  # ids only ever rise


def make_sample(database):
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    rows = zip(y.tolist(), map(bytes, X.astype(np.float32)), strict=True)
    with database:
        database.execute(f"CREATE TABLE items ({COLUMNS})")
        database.executemany("INSERT INTO items (kind, vector) VALUES (?, ?)", rows)


def as_arrays(rows):
    ids, kinds, vectors = zip(*rows, strict=True)
    return ids, kinds, np.stack([np.frombuffer(vector, np.float32) for vector in vectors])


def create_index(path, database):
    """Train on rows drawn from the whole table, which may be sorted by kind."""
    sample = database.execute("SELECT id, kind, vector FROM items ORDER BY random() LIMIT 50000")
    _, kinds, X = as_arrays(sample)
    HashIndex.create(path, ILH(n_bits=64).fit(X, kinds)).close()


def copy_new_rows(index, database, batch_size):
    query = "SELECT id, kind, vector FROM items WHERE id > ? ORDER BY id LIMIT ?"
    last = index.checkpoint("items")
    while rows := database.execute(query, (last or 0, batch_size)).fetchall():
        ids, kinds, X = as_arrays(rows)
        # With `previous`, a second copy of this script gets ConflictError and adds nothing.
        index.add(X, ids=ids, labels=kinds, checkpoint=Checkpoint("items", ids[-1], previous=last))
        last = ids[-1]
        print(f"{len(index):,} rows, up to id {last}", flush=True)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("index", type=Path)
parser.add_argument("database", type=Path)
parser.add_argument("--batch-size", type=int, default=10_000)
parser.add_argument("--make-sample", action="store_true", help="first fill a table with digits")
arguments = parser.parse_args()

with closing(sqlite3.connect(arguments.database)) as database:
    if arguments.make_sample:
        make_sample(database)
    if not arguments.index.exists():
        create_index(arguments.index, database)
    with HashIndex.open(arguments.index) as index:
        copy_new_rows(index, database, arguments.batch_size)
        index.optimize()

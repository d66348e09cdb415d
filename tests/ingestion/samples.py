"""Small inputs, and plain views of what was read or stored."""

from pathlib import Path

import numpy as np
import pandas as pd

from hashdb import Encoder, HashIndex
from hashdb.ingestion import read_files
from hashdb.model.features import FeatureMap, Layer

X = np.random.default_rng(0).normal(size=(40, 4)).round(4).astype(np.float32)
FIELDS = pd.DataFrame(
    {
        "id": ["007", "1e5", *(f"sku{n}" for n in range(38))],
        "label": ["shoe", "café", "hat", "NA"] * 10,
        "price": np.arange(40) + 0.25,
        "stock": np.arange(40) * 100 - 3,
        "new": [True, False] * 20,
        "title": ['Red, "big"', "two\nlines", "Crème", "x;y"] * 10,
    }
)
LISTS = FIELDS.assign(embedding=X.astype(float).round(4).tolist())
WIDE = FIELDS.join(pd.DataFrame(X).add_prefix("e"))
RECORDS = FIELDS.to_dict("records")


def model(n_bits=16, seed=0, width=4):
    weights = np.random.default_rng(seed).normal(size=(width, n_bits))
    return Encoder(FeatureMap(np.zeros(width)), Layer(weights, np.zeros(n_bits)))


def empty_index(path="index", **options):
    return HashIndex.create(path, model(), **options)


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(files, **options):
    """The vectors or codes, and a dict of the other fields for each row."""
    matrices, records = [], []
    with read_files(files, **options) as data:
        for batch in data.batches():
            matrices.append(batch.codes if batch.vectors is None else batch.vectors)
            fields = {"id": batch.ids, "label": batch.labels, "document": batch.documents}
            fields |= batch.metadata
            lists = {name: cells.tolist() for name, cells in fields.items() if cells is not None}
            records += [{name: lists[name][row] for name in lists} for row in range(len(batch))]
        assert len(records) == data.n_rows
    return np.concatenate(matrices), records


def content(index):
    """Everything that an index stores about its rows, in order, with the types."""
    rows = index.sample(len(index))
    parts = [rows.ids, rows.codes, rows.labels, rows.vectors]
    lists = [None if part is None else part.tolist() for part in parts]
    settings = (index.n_bits, index.metric, index.keep_vectors)
    return repr((lists, rows.metadata, rows.documents, index.columns, settings))

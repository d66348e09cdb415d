"""`update`: change the labels or metadata of stored rows."""

from typing import Any

import numpy as np

from hashdb.data.row_fields import (
    parse_ids,
    parse_metadata,
    parse_row_labels,
)
from hashdb.operations.add import fit_columns
from hashdb.operations.get import require_rows
from hashdb.store.columns import write_column, write_labels
from hashdb.store.header import METADATA
from hashdb.store.writer import Writer


def update(writer: Writer, ids: Any, labels: Any, metadata: Any, unlabeled: Any) -> None:
    if labels is None and metadata is None:
        raise ValueError("pass labels= or metadata= to say what changes")
    single, ids = np.isscalar(ids), parse_ids(ids, writer.header.id_kind)
    rows = writer.database.read(require_rows, ids)
    labels = parse_row_labels(labels, len(ids), single, unlabeled)
    fields = parse_metadata(metadata, len(ids))
    order = np.argsort(rows, kind="stable")  # so that of an id's repeats, the last wins
    for name, values in fit_columns(writer, fields, labels).items():
        given = fields[name].given
        chosen = order if given is None else order[given[order]]
        write_column(writer, METADATA + name, rows[chosen], values[chosen])
    if labels is not None:
        write_labels(writer, rows[order], labels.take(order), replace=True)

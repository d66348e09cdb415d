"""`update`: change the labels, metadata or documents of stored rows."""

from typing import Any, NamedTuple

import numpy as np

from hashdb.data.labels import Labels
from hashdb.data.metadata import Field, parse_metadata
from hashdb.data.results import take_documents
from hashdb.data.row_fields import is_scalar, parse_documents, parse_ids, parse_row_labels
from hashdb.errors import UnknownIdError, argument
from hashdb.operations.add import fit_columns
from hashdb.operations.get import require_rows
from hashdb.store.columns import label_fields
from hashdb.store.header import METADATA, Header
from hashdb.store.rows import change_rows, document_field
from hashdb.store.writer import Writer


class Changes(NamedTuple):
    """New values for some rows, checked. What is None or not among the `fields` stays."""

    labels: Labels | None
    fields: dict[str, Field]
    documents: list[str | None] | None

    def take(self, positions: np.ndarray) -> Changes:
        return Changes(
            None if self.labels is None else self.labels.take(positions),
            {name: field.take(positions) for name, field in self.fields.items()},
            take_documents(self.documents, positions),
        )


def update(
    writer: Writer, ids: Any, labels: Any, metadata: Any, unlabeled: Any, documents: Any = None
) -> None:
    apply_changes(writer, *parse_update(writer.header, ids, labels, metadata, unlabeled, documents))


def parse_update(
    header: Header, ids: Any, labels: Any, metadata: Any, unlabeled: Any, documents: Any
) -> tuple[np.ndarray, Changes]:
    """Check the arguments of `update`, without looking up the ids."""
    if labels is None and metadata is None and documents is None:
        raise ValueError(
            f"pass {argument('labels')}, {argument('metadata')} or {argument('documents')} "
            "to say what changes"
        )
    single, ids = is_scalar(ids), parse_ids(ids, header.id_kind)
    return ids, Changes(
        parse_row_labels(labels, len(ids), single, unlabeled),
        parse_metadata(metadata, len(ids), single),
        parse_documents(documents, len(ids)),
    )


def apply_changes(writer: Writer, ids: np.ndarray, changes: Changes) -> None:
    header = writer.header
    try:
        rows = writer.database.read(require_rows, ids)
    except UnknownIdError:  # or else a block was damaged after this process had verified it
        rows = writer.reread(require_rows, ids)
    if len(rows) > 1:
        order = np.argsort(rows, kind="stable")  # so that of an id's repeats, the last wins
        rows, changes = rows[order], changes.take(order)
    fit_columns(header, changes.fields, changes.labels)
    fields = {METADATA + name: field for name, field in changes.fields.items()}
    whole = {} if changes.labels is None else label_fields(header, changes.labels, replace=True)
    whole |= {} if changes.documents is None else document_field(header, changes.documents)
    fields |= {name: Field(values, None) for name, values in whole.items()}
    change_rows(writer, {name: _last_given(rows, field) for name, field in fields.items()})


def _last_given(rows: np.ndarray, field: Field) -> tuple[np.ndarray, Any]:
    """The distinct rows that mention a field, and the last value of each."""
    values, given = field
    if given is not None:
        rows, values = rows[given], values[given]
    if len(rows) > 1:
        last = np.append(rows[1:] != rows[:-1], True)
        rows, values = rows[last], values[last]
    return rows, values

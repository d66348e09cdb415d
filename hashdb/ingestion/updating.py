"""Change the fields of stored rows from files that name them by id."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from hashdb.data.arguments import PathLike, Progress, brief
from hashdb.errors import argument
from hashdb.index import HashIndex
from hashdb.ingestion.dataset import read_files
from hashdb.ingestion.loading import Target, naming_rows, options_for, stored_kinds
from hashdb.ingestion.options import Files
from hashdb.ingestion.source import Batch, Source
from hashdb.ingestion.table import InputError


def update_from_files(
    index: Target | PathLike, files: Files, *, progress: Progress | None = None, **options: Any
) -> int:
    """Change the labels, metadata or documents of stored rows, from files with their ids.

    Only the files' columns change. An empty cell clears a value, and a key that a row of JSON
    lacks is left alone. Every id is looked up before the first batch is written. After a stop,
    run it again.

    Parameters
    ----------
    index, files
        As for `ingest`. The files have ids, and no vectors.
    progress, **options : optional
        As for `ingest`.

    Returns
    -------
    int
        How many rows the files had.

    Raises
    ------
    InputError
        If a file has an unknown id or a bad cell, has vectors, or has nothing to change.
    """
    if isinstance(index, str | os.PathLike):
        with HashIndex.open(index) as opened:
            return update_from_files(opened, files, progress=progress, **options)
    options = options_for(index, options) | {"codes": False}
    kinds, done = stored_kinds(index), 0
    with read_files(files, kinds=kinds, purpose="changes", progress=progress, **options) as data:
        for source in data.sources:
            if not source.has_ids:
                raise InputError(f"{source.name}: it has no ids; see {argument('id_column')}")
            for batch in source.batches(data.kinds):
                if batch.labels is None and batch.documents is None and not batch.metadata:
                    raise InputError(f"{source.name}: it has only ids, so nothing would change")
                if not (known := index.contains(batch.ids)).all():
                    row = int(known.argmin())
                    raise InputError(
                        f"{source.name}, row {batch.start + row + 1}: no stored row has the id "
                        f"{brief(np.asarray(batch.ids)[row])}; nothing was changed"
                    )
        for source in data.sources:
            with source.opened() as table:
                keys = table.keys() if table.keys else iter(())
                for batch in source.batches(data.kinds):
                    with naming_rows(source, batch):
                        for ids, changes in _changes(source, batch, list(islice(keys, len(batch)))):
                            index.update(ids, **changes)
                    done += len(batch)
                    if progress:
                        progress("updating", done, data.n_rows)
    return done


def _changes(source: Source, batch: Batch, keys: list[Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The ids and keywords of one `update` for each set of rows that have the same `keys`."""
    layout, groups = source.layout, defaultdict[bytes, dict[str, Any]](dict)
    columns = [
        (layout.label, "labels", batch.labels),
        (layout.document, "documents", batch.documents),
    ]
    columns += [(c, *item) for c, item in zip(layout.metadata, batch.metadata.items(), strict=True)]
    for column, name, cells in columns:
        if cells is not None:
            given = np.array(
                [column in row for row in keys] if column and keys else [True] * len(batch)
            )
            changes = groups[given.tobytes()]
            changes = changes.setdefault("metadata", {}) if column in layout.metadata else changes
            changes[name] = cells.take(np.flatnonzero(given))
    for rows, changes in groups.items():
        if any(rows):
            yield np.asarray(batch.ids)[np.frombuffer(rows, bool)], changes

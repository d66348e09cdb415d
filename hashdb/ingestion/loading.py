"""Fill an index from files: a batch and its position in the file commit together."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hashdb.data.arguments import PathLike, Progress, brief
from hashdb.data.results import Checkpoint
from hashdb.errors import ConflictError, DuplicateIdError, HashDBError, argument
from hashdb.index import HashIndex
from hashdb.ingestion.dataset import Dataset, read_files
from hashdb.ingestion.exporting import exported_model
from hashdb.ingestion.kinds import Kinds
from hashdb.ingestion.options import Files, ReadOptions, as_list
from hashdb.ingestion.resuming import checkpoint_name, is_finished, pending_batches
from hashdb.ingestion.source import Batch, Source
from hashdb.ingestion.table import InputError, naming

type Target = Any
"""A HashIndex, a ShardedIndex, or whatever has the public members of theirs that are used."""

_COLUMNS = "ingest/columns"
_MOST_NAMES = 1024  # more would not fit in a checkpoint; so many are numbered, and go by that
OPTIMIZE_SHARE = 4  # the input must be a quarter of the index to pay for organising all of it


@dataclass(frozen=True)
class IngestReport:
    """`skipped` rows were ingested by an earlier run. `layout` tells each column's role."""

    added: int
    skipped: int
    files: int
    layout: str = ""


def ingest(
    index: HashIndex | PathLike,
    files: Files,
    *,
    upsert: bool = False,
    again: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> IngestReport:
    """Add the rows of some files to an index, going on where an earlier run stopped.

    Parameters
    ----------
    index : HashIndex or path
        The index to fill.
    files : path or list of paths
        Files in any format of docs/ingestion.md, folders of Parquet files, or "-".
    upsert : bool, default False
        Let a row replace an earlier one with its id.
    again : bool, default False
        Read the files from the start, even if they were ingested before.
    progress : callable, optional
        Called as `progress(stage, done, total)`.
    **options
        How to read the files, such as `id_column="sku"`: the fields of `ReadOptions`.

    Returns
    -------
    IngestReport
        How many rows were `added`, and how many `skipped` because they were in already.

    Raises
    ------
    InputError
        If a file is unreadable, ambiguous, changed, or has a bad row. Earlier batches stay.
    ConflictError
        If another run is ingesting the same file.
    """
    if not isinstance(index, HashIndex):
        with HashIndex.open(index) as opened:
            return ingest(opened, files, upsert=upsert, again=again, progress=progress, **options)
    stored = stored_kinds(index)
    with read_files(files, kinds=stored, progress=progress, **options_for(index, options)) as data:
        return load(index, data, upsert, again, progress)


def stored_kinds(index: Target) -> Kinds:
    return Kinds(index.id_kind, index.label_kind, index.columns)


def remembered(index: Target) -> dict[str, Any]:
    """The roles that earlier runs named, in the form of `ReadOptions.usual`."""
    return dict(index.checkpoint(_COLUMNS) or {})


def options_for(index: Target, options: dict[str, Any]) -> dict[str, Any]:
    """Read options, completed by what an index expects of its files."""
    if index.model is None and index.n_bits and not options.get("vector_column"):
        options = options | {"codes": True}
    usual = remembered(index)
    if index.model is not None and index.model.columns:
        usual["features"] = index.model.columns
    if options.get("unlabeled") is None:
        options = options | {"unlabeled": usual.get("unlabeled")}
    return {"usual": usual | {"metadata": list(index.columns)}} | options


def load(
    index: HashIndex, data: Dataset, upsert: bool, again: bool, progress: Progress | None
) -> IngestReport:
    for source in data.sources:
        require_fit(index, source, upsert)
    positions: Any = [index.checkpoint(checkpoint_name(source)) for source in data.sources]
    if upsert and all(map(is_finished, data.sources, positions, strict=False)):
        again = True  # nothing to resume, and other writes may have replaced these rows since
    added, done, total = 0, 0, data.n_rows
    bulk = OPTIMIZE_SHARE * total >= len(index) + total
    for source, stored in zip(data.sources, positions, strict=True):
        start = None if again or (upsert and added) else stored  # a later file's rows must win
        if not is_finished(source, start):
            batches = pending_batches(source, data.kinds, start, upsert, checked=False)
            with closing(_read_ahead(batches)) as pending:
                for batch, position in pending:
                    checkpoint = Checkpoint(checkpoint_name(source), position, stored)
                    _write(index, source, usable(index, batch, data), upsert, checkpoint, bulk)
                    if not added:
                        remember_columns(index, source, data.options)
                    stored, added = position, added + len(batch)
                    if progress:
                        progress("adding", done + position["rows"], total)
        done += source.n_rows
    if bulk:  # else the writes above have organised enough
        index.optimize(progress=progress)
    layout = str(data.sources[0].layout) if data.sources else ""
    return IngestReport(added, total - added, len(data.sources), layout)


def require_fit(index: Target, source: Source, upsert: bool) -> None:
    model, problem = index.model, None
    if not source.has_ids and (upsert or index.id_kind == "text"):
        reason = "upsert needs them" if upsert else "the index has text ids"
        options = f"{argument('id_column')} or {argument('ids_file')}"
        problem = f"it has no ids, but {reason}; name them with {options}"
    elif source.n_features is None and index.keep_vectors:
        problem = "it has no vectors, but the index keeps a vector for every row"
    elif model and source.n_features not in (None, model.n_features):
        problem = (
            f"its vectors have {source.n_features} numbers, but the index's model takes "
            f"{model.n_features} ({source.layout})"
        )
    elif model and source.n_features is None:
        with suppress(FileNotFoundError):
            if exported_model(source).digest != model.digest:
                problem = "its codes were exported with another model than the index's"
    if problem:
        raise InputError(f"{source.name}: {problem}")


def remember_columns(index: Target, source: Source, options: ReadOptions) -> None:
    """Else a later run that leaves the options out would give its columns other roles."""
    before, vector = index.checkpoint(_COLUMNS), source.layout.vector
    is_first = not (source.is_archive or source.is_export or "vector" in (before or {}))
    named = {
        "id": options.id_column and source.layout.id,
        "label": options.label_column and source.layout.label,
        "document": options.document_column and source.layout.document,
        "code": options.code_column and source.layout.code,
        "features": index.model is None and 1 < len(vector) <= _MOST_NAMES and vector,
        "vector": (options.vector_column or is_first) and len(vector) == 1 and vector[0],
        "ignore": as_list(options.ignore_column),
        "unlabeled": options.unlabeled is not None and str(options.unlabeled),
    }
    after = (before or {}) | {role: name for role, name in named.items() if name}
    if after != (before or {}):
        with suppress(ConflictError):  # another ingest has just done it
            index.add_rows(index.get([]), checkpoint=Checkpoint(_COLUMNS, after, before))


def _read_ahead[T](items: Generator[T]) -> Generator[T]:
    """The items, each made on another thread while the one before it is in use."""
    run: Any = copy_context().run  # so that errors name the caller's options
    with closing(items), ThreadPoolExecutor(1, "hashdb-reader") as reader:
        coming = reader.submit(run, next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(run, next, items, None)
            yield item


def usable(index: Target, batch: Batch, data: Dataset) -> Batch:
    """Of both vectors and codes, the model encodes the vectors, unless the codes were asked for."""
    if batch.vectors is None or batch.codes is None:
        return batch
    options, code = data.options, data.sources[0].layout.code
    asked = options.codes or options.code_column or options.usual.get("code") == code
    if not index.n_bits or (index.model is not None and not asked):
        return replace(batch, codes=None)
    return batch if index.keep_vectors else replace(batch, vectors=None)


@contextmanager
def naming_rows(source: Source, batch: Batch) -> Iterator[None]:
    """Report what an index refuses in a batch as a fault of the file."""
    try:
        yield
    except HashDBError:
        raise
    except (ValueError, TypeError) as error:
        with naming(source.name, batch.start):
            batch.checked()  # the index has checked the vectors, but cannot name the file's row
        rows = f"rows {batch.start + 1} to {batch.start + len(batch)}"
        raise InputError(f"{source.name}, {rows}: {error}") from None


def _write(
    index: HashIndex, source: Source, batch: Batch, upsert: bool, checkpoint: Checkpoint, bulk: bool
) -> None:
    try:
        with naming_rows(source, batch):
            write = index.upsert if upsert else index.add
            write(**batch.arguments(), checkpoint=checkpoint, defer=bulk)
    except DuplicateIdError:
        ids = np.asarray(batch.ids)
        stored, repeats = index.contains(ids), np.ones(len(ids), bool)
        repeats[np.unique(ids, return_index=True)[1]] = False
        row = int((stored | repeats).argmax())
        where = "in the index already" if stored[row] else "taken by an earlier row"
        raise InputError(
            f"{source.name}, row {batch.start + row + 1}: id {brief(ids[row])} is {where}; "
            f"give it another id, or let the last row win with {argument('upsert', True)}"
        ) from None
    except ConflictError:
        raise ConflictError(f"{source.name}: another run is ingesting it too") from None

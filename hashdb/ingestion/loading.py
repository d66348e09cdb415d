"""Fill an index from files: a batch and its position in the file commit together."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from hashdb.data.arguments import PathLike, Progress, brief
from hashdb.data.results import Checkpoint
from hashdb.errors import ConflictError, DuplicateIdError, HashDBError
from hashdb.index import HashIndex
from hashdb.ingestion.batch import Batch, Kinds
from hashdb.ingestion.dataset import Dataset, read_files
from hashdb.ingestion.exporting import exported_model
from hashdb.ingestion.options import Files, ReadOptions, as_list
from hashdb.ingestion.readers import naming
from hashdb.ingestion.resuming import (
    ChangedFileError,
    Position,
    batches_after,
    checkpoint_name,
    is_finished,
)
from hashdb.ingestion.source import Source
from hashdb.ingestion.table import InputError
from hashdb.model.encoder import Encoder

_COLUMNS = "ingest/columns"
OPTIMIZE_SHARE = 4  # the input must be a quarter of the index to pay for organising all of it


class Target(Protocol):
    """What decides which rows fit an index, whether it is local or sharded."""

    @property
    def model(self) -> Encoder | None: ...
    @property
    def id_kind(self) -> str | None: ...
    @property
    def keep_vectors(self) -> bool: ...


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
    """Add the files' rows, going on where an earlier run stopped, and organise the index.

    `upsert` replaces rows that have the same ids. `again` disregards earlier runs. `options` are
    those of `ReadOptions`.
    """
    if not isinstance(index, HashIndex):
        with HashIndex.open(index) as opened:
            return ingest(opened, files, upsert=upsert, again=again, progress=progress, **options)
    stored = Kinds(index.id_kind, index.label_kind, index.columns)
    with read_files(files, kinds=stored, progress=progress, **options_for(index, options)) as data:
        return load(index, data, upsert, again, progress)


def options_for(index: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Read options, completed by what an index expects of its files."""
    if index.model is None and not options.get("vector_column"):
        options = options | {"codes": True}
    usual = (index.checkpoint(_COLUMNS) if isinstance(index, HashIndex) else None) or {}
    if index.model is not None and index.model.columns:
        usual["features"] = index.model.columns
    if options.get("unlabeled") is None:
        options = options | {"unlabeled": usual.get("unlabeled")}
    return {"usual": usual} | options


def load(
    index: HashIndex, data: Dataset, upsert: bool, again: bool, progress: Progress | None
) -> IngestReport:
    for source in data.sources:
        require_fit(index, source, upsert)
    positions = [index.checkpoint(checkpoint_name(source)) for source in data.sources]
    if upsert and all(map(is_finished, data.sources, positions, strict=False)):
        again = True  # nothing to resume, and other writes may have replaced these rows since
    added, done, total = 0, 0, data.n_rows
    bulk = OPTIMIZE_SHARE * total >= len(index) + total
    for source, stored in zip(data.sources, positions, strict=True):
        start = None if again or (upsert and added) else stored  # a later file's rows must win
        if not is_finished(source, start):
            with closing(_read_ahead(_pending(source, data.kinds, start, upsert))) as pending:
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
        problem = f"it has no ids, but {reason}; name them with --id-column or --ids-file"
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


def remember_columns(index: HashIndex, source: Source, options: ReadOptions) -> None:
    """Else a later run that leaves the options out would give its columns other roles."""
    before, vector = index.checkpoint(_COLUMNS), source.layout.vector
    named = {
        "id": options.id_column and source.layout.id,
        "label": options.label_column and source.layout.label,
        "vector": options.vector_column and len(vector) == 1 and vector[0],
        "ignore": as_list(options.ignore_column),
        "unlabeled": options.unlabeled is not None and str(options.unlabeled),
    }
    after = (before or {}) | {role: name for role, name in named.items() if name}
    if after != (before or {}):
        with suppress(ConflictError):  # another ingest has just done it
            index.add_rows(index.get([]), checkpoint=Checkpoint(_COLUMNS, after, before))


def _pending(
    source: Source, kinds: Kinds, start: Position | None, upsert: bool
) -> Generator[tuple[Batch, Position]]:
    try:
        yield from batches_after(source, kinds, start, checked=False)
    except ChangedFileError:
        if not upsert:
            raise
        yield from batches_after(source, kinds, None, checked=False)


def _read_ahead[T](items: Generator[T]) -> Generator[T]:
    """The items, each made on another thread while the one before it is in use."""
    with closing(items), ThreadPoolExecutor(1, "hashdb-reader") as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def usable(index: Target, batch: Batch, data: Dataset) -> Batch:
    """Of both vectors and codes, the model encodes the vectors, unless the codes were asked for."""
    if batch.vectors is None or batch.codes is None:
        return batch
    if index.model is not None and not (data.options.codes or data.options.code_column):
        return replace(batch, codes=None)
    return batch if index.keep_vectors else replace(batch, vectors=None)


def _write(
    index: HashIndex, source: Source, batch: Batch, upsert: bool, checkpoint: Checkpoint, bulk: bool
) -> None:
    try:
        write = index.upsert if upsert else index.add
        write(**batch.arguments(), checkpoint=checkpoint, defer=bulk)
    except DuplicateIdError:
        assert batch.ids is not None
        ids = np.asarray(batch.ids)
        taken = np.ones(len(ids), bool)
        taken[np.unique(ids, return_index=True)[1]] = False
        row = int((taken | index.contains(ids)).argmax())
        raise InputError(
            f"{source.name}, row {batch.start + row + 1}: id {brief(ids[row])} is taken by an "
            "earlier row; give it another id, or let the last row win with --upsert"
        ) from None
    except ConflictError:
        raise ConflictError(
            f"{source.name}: another run is ingesting it at the same time"
        ) from None
    except HashDBError:
        raise
    except (ValueError, TypeError) as error:
        with naming(source.name, batch.start):
            batch.checked()  # the index has checked the vectors, but cannot name the file's row
        rows = f"rows {batch.start + 1} to {batch.start + len(batch)}"
        raise InputError(f"{source.name}, {rows}: {error}") from None

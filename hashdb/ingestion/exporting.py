"""Write an index's rows as an ordinary file, with its model beside it."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hashdb.data.arguments import PathLike, Progress
from hashdb.data.metrics import HAMMING
from hashdb.data.paths import replacing, require_writable
from hashdb.errors import ConflictError, argument
from hashdb.index import HashIndex
from hashdb.ingestion.files import COMPRESSIONS, split_suffixes
from hashdb.ingestion.source import Source
from hashdb.ingestion.table import InputError, naming
from hashdb.ingestion.writers import WRITERS, Columns, arrow_types, as_columns
from hashdb.model.encoder import Encoder

_MODEL_SUFFIX, _SETTINGS_SUFFIX = ".model", ".settings"
_BATCH_ROWS = 1 << 16
_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class ExportReport:
    """`model` is where the model was written, if the index has one and the rows went to a file."""

    rows: int
    model: Path | None


def export(
    index: HashIndex | PathLike,
    file: PathLike,
    *,
    where: Any = None,
    format: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write an index's rows to a file, from which `build_from_files` makes the index again.

    The model goes to `file`.model, and settings that the rows don't show to `file`.settings.
    A failed export leaves no file.

    Parameters
    ----------
    index : HashIndex or path
        The index to read.
    file : path
        Parquet, CSV, TSV or JSON Lines, as its name says; "-" is standard output.
    where : dict, optional
        Export only the rows that match this filter.
    format : str, optional
        The format, such as "csv" or "jsonl.gz", where the name does not tell it.
    overwrite : bool, default False
        Replace the files if they exist.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    ExportReport
        The number of `rows`, and the path of the `model`.

    Raises
    ------
    FileExistsError
        If a file is in the way.
    ConflictError
        If another write changed the model or the columns just as the export began.
    """
    if not isinstance(index, HashIndex):
        with HashIndex.open(index, readonly=True) as opened:
            return export(
                opened, file, where=where, format=format, overwrite=overwrite, progress=progress
            )
    name = os.fspath(file)
    format, compression = _format(name, format)
    model_file, settings_file = Path(name + _MODEL_SUFFIX), Path(name + _SETTINGS_SUFFIX)
    for target in () if name == "-" else (Path(name), model_file, settings_file):
        require_writable(target, overwrite)
    model, total, written = index.model, index.count(where), 0
    first = next(iter(index.batches(1)), None) or index.get([])
    width = 1 if first.vectors is None else first.vectors.shape[1]
    has_documents = index.has_documents
    size = min(_BATCH_ROWS // (16 if has_documents else 1), _BATCH_VALUES // (width or 1) + 1)
    outline = (index.columns, index.label_kind, has_documents)

    def batches(stage: str) -> Iterator[Columns]:
        nonlocal written
        written = 0
        for rows in index.batches(size, where=where):
            now = (index.columns, index.label_kind, index.has_documents)
            if written == 0 and (index.model is not model or now != outline):
                raise ConflictError("the index changed as the export began; run it again")
            yield as_columns(rows, outline[0], has_documents)
            written += len(rows)
            if progress:
                progress(stage, written, max(total, written))

    with _output(name, compression) as stream:
        WRITERS[format](stream, arrow_types(first, *outline), batches)
        if name != "-":
            _save_settings(index, settings_file)
            if model:
                model.save(model_file)
            else:
                model_file.unlink(missing_ok=True)  # an earlier export's
    return ExportReport(written, model_file if model and name != "-" else None)


def exported_model(source: Source) -> Encoder:
    """The model that was exported with a file's codes, or FileNotFoundError."""
    if not source.is_export:
        raise FileNotFoundError(f"{source.name} is not an export")
    return Encoder.load(f"{source.file.path}{_MODEL_SUFFIX}")


def exported_settings(source: Source) -> dict[str, Any]:
    """The `metric`, `keep_vectors` and `n_bits` that were exported with a file, if any were."""
    path = Path(f"{source.file.path}{_SETTINGS_SUFFIX}")
    with naming(str(path)):
        return dict(json.loads(path.read_bytes())) if source.is_export and path.exists() else {}


def _save_settings(index: HashIndex, path: Path) -> None:
    settings = {name: getattr(index, name) for name in ("metric", "keep_vectors", "n_bits")}
    odd_length = index.model is None and index.n_bits % 8
    if index.metric != HAMMING or isinstance(index.keep_vectors, str) or odd_length:
        with replacing(path) as draft:
            draft.write_text(json.dumps(settings))
    else:
        path.unlink(missing_ok=True)


def _format(name: str, given: str | None) -> tuple[str, str | None]:
    with suppress(InputError):
        format, compression = split_suffixes(name, given)
        if name == "-" and compression:
            raise ValueError("standard output is not compressed; pipe it through a compressor")
        if format in WRITERS:
            return format, compression
    known = ", ".join(WRITERS)
    raise ValueError(
        f"{name}: export writes {known}; name the file so, or set {argument('format')}"
    )


@contextmanager
def _output(name: str, compression: str | None) -> Iterator[IO[bytes]]:
    if name == "-":
        yield sys.stdout.buffer
        return
    with replacing(name) as draft, COMPRESSIONS.get(compression, io).open(draft, "wb") as stream:
        yield stream

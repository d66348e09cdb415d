"""Train a model on a sample of some files, and make an index of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hashdb.data.arguments import PathLike, Progress, whole_number
from hashdb.data.codes import code_bytes
from hashdb.index import HashIndex
from hashdb.ingestion.dataset import Dataset, read_files
from hashdb.ingestion.exporting import exported_model
from hashdb.ingestion.loading import IngestReport, load
from hashdb.ingestion.options import Files
from hashdb.ingestion.source import Source
from hashdb.ingestion.table import InputError
from hashdb.model.encoder import Encoder
from hashdb.operations.add import parse_batch
from hashdb.operations.create import DEFAULT_BITS, first_header, fit_model, needs_fit
from hashdb.store.folders import require_free

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 1 << 26


def train_from_files(
    files: Files,
    model: Any = None,
    *,
    n_bits: int | None = None,
    sample: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Encoder:
    """Fit a copy of `model`, or the default, on `sample` rows drawn from the whole input."""
    with read_files(files, progress=progress, **options) as data:
        return train(data, model, n_bits, sample, progress)


def build_from_files(path: PathLike, files: Files, **options: Any) -> HashIndex:
    """Train, create and ingest, with the keywords of `build`, and return the open index."""
    build(path, files, **options)
    return HashIndex.open(path)


def build(
    path: PathLike,
    files: Files,
    *,
    model: Any = None,
    n_bits: int | None = None,
    keep_vectors: bool | None = None,
    upsert: bool = False,
    sample: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> IngestReport:
    """Make an index of the files. If that fails or is killed, nothing is left at `path`.

    `model` may be fitted or not. Files of codes need none, and an export brings its own. Left out,
    `keep_vectors` is true only for files with both codes and vectors.
    """
    require_free(Path(path).expanduser().resolve())
    with read_files(files, progress=progress, **options) as data:
        first = _first_source(data)
        ready_made = first.n_features is None or bool(
            data.options.codes or data.options.code_column
        )
        if model is None:
            try:
                exported = exported_model(first)
                model = exported if n_bits is None else None
            except FileNotFoundError:
                ready_made = ready_made or code_bytes(n_bits or 0) == first.code_bytes
        if model is None and first.code_bytes and (ready_made or n_bits is None):
            n_bits = 8 * first.code_bytes if n_bits is None else n_bits
        elif needs_fit(model):
            model = train(data, model, n_bits, sample, progress)
        if keep_vectors is None:
            keep_vectors = bool(first.n_features and first.code_bytes)
        with HashIndex.creating(path, model, n_bits=n_bits, keep_vectors=keep_vectors) as index:
            return load(index, data, upsert, False, progress)


def sample_rows(n_features: int) -> int:
    """How many rows to train on, unless the caller says."""
    return min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // n_features, 1000))


def fit(
    X: Any,
    labels: Any,
    names: Sequence[str],
    model: Any,
    n_bits: int | None,
    progress: Progress | None,
) -> Encoder:
    """The model that `HashIndex.build` would fit on these rows, which knows its features' names."""
    rows = parse_batch(first_header(None, DEFAULT_BITS, False), X, None, None, labels, None, None)
    return replace(fit_model(rows, model, n_bits, progress, {}), columns=names)


def train(
    data: Dataset,
    model: Any,
    n_bits: int | None,
    sample: int | None,
    progress: Progress | None,
    labels_of: Callable[[np.ndarray], Any] | None = None,
) -> Encoder:
    """Fit on a sample. `labels_of(ids)` gives labels in place of the files' own."""
    first = _first_source(data)
    if first.n_features is None:
        raise InputError(f"{first.name}: it has codes, but training takes vectors")
    size = sample_rows(first.n_features) if sample is None else whole_number("sample", sample, 2)
    rows = data.sample(size, progress)
    labels = rows.labels if labels_of is None else labels_of(rows.ids)
    names = first.layout.vector if len(first.layout.vector) > 1 else ()
    return fit(rows.vectors, labels, names, model, n_bits, progress)


def _first_source(data: Dataset) -> Source:
    if not data.sources:
        raise InputError("the input has no rows")
    return data.sources[0]

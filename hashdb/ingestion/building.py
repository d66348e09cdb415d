"""Train a model on a sample of some files, and make an index of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hashdb.data.arguments import PathLike, Progress, whole_number
from hashdb.data.codes import code_bytes
from hashdb.data.metrics import HAMMING, METRICS
from hashdb.errors import argument
from hashdb.index import HashIndex
from hashdb.ingestion.dataset import Dataset, read_files
from hashdb.ingestion.exporting import exported_model, exported_settings
from hashdb.ingestion.loading import IngestReport, load
from hashdb.ingestion.options import Files
from hashdb.ingestion.source import Source
from hashdb.ingestion.table import InputError
from hashdb.model.encoder import Encoder
from hashdb.operations.add import parse_batch
from hashdb.operations.create import (
    DEFAULT_BITS,
    default_metric,
    first_header,
    fit_model,
    needs_fit,
)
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
    """Make an index of some files, as `HashIndex.build` does of arrays.

    If that fails or is killed, nothing is left at `path`.

    Parameters
    ----------
    path : path
        Where to make the index. Nothing may be there yet.
    files : path or list of paths
        As for `ingest`.
    **options
        `model`, `n_bits`, `metric` and `keep_vectors`, as for `HashIndex.build`; `sample`, the
        number of rows to train on; and `upsert`, `progress` and the read options of `ingest`.
        Files of codes need no model, and an export brings its own model and settings.

    Returns
    -------
    HashIndex
        The new index, open.

    Raises
    ------
    InputError
        If a file is unreadable or ambiguous, or has a bad row.
    IndexExistsError
        If something is at `path`.

    Examples
    --------
    >>> _ = Path("words.txt").write_text("cat 0.9 0.1\\ndog 0.8 0.3\\ncar 0.1 0.9\\n")
    >>> with build_from_files("words.hdb", "words.txt", metric="cosine") as index:
    ...     index.search(like="cat", k=1).ids.tolist()
    ['dog']
    """
    build(path, files, **options)
    return HashIndex.open(path)


def build(
    path: PathLike,
    files: Files,
    *,
    model: Any = None,
    n_bits: int | None = None,
    metric: str | None = None,
    keep_vectors: Any = None,
    upsert: bool = False,
    sample: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> IngestReport:
    """Do the work of `build_from_files`, and tell what was read."""
    require_free(Path(path).expanduser().resolve())
    with read_files(files, progress=progress, **options) as data:
        first = _first_source(data)
        saved, wants_codes = exported_settings(first), model is not None or n_bits is not None
        if metric is None and keep_vectors is not False:
            metric = saved.get("metric") or (None if wants_codes else _stated_metric(first))
        if keep_vectors is None and first.n_features and (first.code_bytes or saved):
            keep_vectors = saved.get("keep_vectors", True)
        had_no_model = first.is_export and not first.code_bytes and not wants_codes
        has_labels = any(source.kinds.label not in (None, "gaps") for source in data.sources)
        wants_codes |= bool(first.code_bytes) or (has_labels and not had_no_model)
        metric = default_metric(metric, keep_vectors, wants_codes)
        first_header(None, DEFAULT_BITS, keep_vectors, metric)  # refuses bad settings early
        ready_made = bool(not first.n_features or data.options.codes or data.options.code_column)
        if model is None:
            try:
                exported = exported_model(first)
                model = exported if n_bits is None else None
                if model and saved.get("keep_vectors", True) is not True:
                    # Its vectors were rounded after the codes were made of them.
                    data = replace(data, options=replace(data.options, codes=True))
            except FileNotFoundError:
                ready_made = ready_made or code_bytes(n_bits or 0) == first.code_bytes
        if model is None and first.code_bytes and (ready_made or n_bits is None):
            n_bits = n_bits or saved.get("n_bits") or 8 * first.code_bytes
        elif needs_fit(model) and (metric == HAMMING or not had_no_model):
            model = train(data, model, n_bits, sample, progress)
        settings: Any = {"n_bits": n_bits, "metric": metric, "keep_vectors": keep_vectors}
        with HashIndex.creating(path, model, **settings) as index:
            return load(index, data, upsert, False, progress)


def _stated_metric(source: Source) -> str | None:
    if source.metric not in (None, HAMMING, *METRICS):
        raise InputError(
            f"{source.name}: its distance is {source.metric!r}, which no index orders by; "
            f"choose another with {argument('metric')}"
        )
    return source.metric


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
    rows = parse_batch(first_header(None, DEFAULT_BITS), X, None, None, labels, None, None)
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
    if len(rows.ids) == 1:  # the estimators need two
        rows, labels = rows._replace(vectors=rows.vectors[[0, 0]]), None
    names = first.layout.vector if len(first.layout.vector) > 1 else ()
    return fit(rows.vectors, labels, names, model, n_bits, progress)


def _first_source(data: Dataset) -> Source:
    if not data.sources:
        raise InputError("the input has no rows")
    return data.sources[0]

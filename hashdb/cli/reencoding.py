"""Switch an index to another model, with its kept vectors or with those of some files."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.index import HashIndex
from hashdb.ingestion.building import fit, sample_rows, train
from hashdb.ingestion.dataset import Dataset, read_files
from hashdb.ingestion.kinds import Kinds
from hashdb.ingestion.loading import options_for, remember_columns
from hashdb.ingestion.options import Files
from hashdb.ingestion.table import InputError
from hashdb.model.encoder import as_encoder
from hashdb.operations.create import first_header, needs_fit


def reencode(
    index: HashIndex,
    files: Files = (),
    *,
    model: Any = None,
    n_bits: int | None = None,
    sample: int | None = None,
    row_numbers: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> None:
    """Train `model` unless it is fitted, and encode every row with it.

    With `row_numbers`, the files' rows have the ids 0, 1, 2 and so on. Where the files have no
    labels, the stored ones train the model.
    """
    if not files and not index.keep_vectors:
        raise ValueError("this index keeps no vectors; name the files that hold them")
    with ExitStack() as stack:
        batches = None
        if files:
            options = options_for(index, options) | {"codes": False}
            kinds = Kinds(index.id_kind, index.label_kind, {})
            data = stack.enter_context(read_files(files, kinds=kinds, progress=progress, **options))
            _require_ids_and_vectors(data, row_numbers)
            if needs_fit(model):
                stored = index.label_kind and not any(s.kinds.label for s in data.sources)
                labels_of = _stored_labels(index) if stored else None
                model = train(data, model, n_bits, sample, progress, labels_of)
            batches = _id_batches(data)
        elif needs_fit(model):
            width = getattr(index.sample(1).vectors, "size", 0)
            rows = index.sample(sample or sample_rows(width or 1))
            names = options_for(index, {})["usual"].get("features", ())
            model = fit(rows.vectors, rows.label_sets, names, model, n_bits, progress)
        first_header(as_encoder(model), n_bits, False)  # refuses an n_bits that the model lacks
        index.reencode(model, batches, progress=progress)
        if files and data.sources:
            remember_columns(index, data.sources[0], data.options)


def _require_ids_and_vectors(data: Dataset, row_numbers: bool) -> None:
    for source in data.sources:
        if source.n_features is None:
            raise InputError(f"{source.name}: it has codes, but encoding takes vectors")
        if source.has_ids == row_numbers:
            problem = (
                "it has ids, so leave out --row-numbers"
                if row_numbers
                else "it has no ids; name them with --id-column or --ids-file, or pass "
                "--row-numbers if the index numbered these rows, in this order"
            )
            raise InputError(f"{source.name}: {problem}")


def _id_batches(data: Dataset) -> Iterator[tuple[Any, Any]]:
    start = 0
    for batch in data.batches():
        yield start + np.arange(len(batch)) if batch.ids is None else batch.ids, batch.vectors
        start += len(batch)


def _stored_labels(index: HashIndex) -> Any:
    def labels_of(ids: np.ndarray) -> np.ndarray:
        labels, stored = np.full(len(ids), None), np.flatnonzero(index.contains(ids))
        for some in np.array_split(stored, len(stored) // 4096 + 1):
            labels[some] = index.get(ids[some]).labels
        return labels

    return labels_of

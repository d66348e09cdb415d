"""Read queries from files, for search, evaluate and prune."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.ingestion import Batch, Dataset, InputError, Kinds, read_files
from hashdb.ingestion.loading import options_for

Queries = tuple[list[Any], Any, Any]
"""Some queries' names, and their vectors or their codes."""


@contextmanager
def query_batches(
    index: Any, files: Sequence[str], reading: dict[str, Any], progress: Progress | None
) -> Iterator[Iterator[Queries]]:
    """A query's name is its id in the file, or else its position from 0."""

    def batches(data: Dataset) -> Generator[Queries]:
        start = 0
        for batch in data.batches(progress and (lambda _, *place: progress("searching", *place))):
            numbers = list(range(start, start := start + len(batch)))
            yield numbers if batch.ids is None else batch.ids.to_pylist(), *_either(index, batch)

    with _read(index, files, reading, None) as data, closing(batches(data)) as queries:
        yield queries


def labelled_queries(
    index: Any, files: Sequence[str], reading: dict[str, Any]
) -> tuple[Any, Any, list[Any] | None]:
    """All the queries' vectors or codes, and their labels if they have any."""
    vectors, codes = [], []
    labels: list[Any] = []
    with _read(index, files, reading, index.label_kind) as data:
        for batch in data.batches():
            own = _either(index, batch)
            vectors.append(own[0])
            codes.append(own[1])
            labels += [None] * len(batch) if batch.labels is None else batch.labels.to_pylist()
    if not labels:
        raise InputError("the files of queries have no rows")
    joined = [None if parts[0] is None else np.concatenate(parts) for parts in (vectors, codes)]
    return joined[0], joined[1], labels if any(label is not None for label in labels) else None


def _read(
    index: Any, files: Sequence[str], reading: dict[str, Any], label_kind: str | None
) -> AbstractContextManager[Dataset]:
    reading = options_for(index, reading)
    return read_files(files, kinds=Kinds(None, label_kind, {}), queries=True, **reading)


def _either(index: Any, batch: Batch) -> tuple[Any, Any]:
    """Vectors if the index can encode them, else codes, beside which vectors serve to rerank."""
    if batch.vectors is not None and index.model is not None:
        return batch.vectors, None
    return batch.vectors if batch.codes is None or index.keep_vectors else None, batch.codes

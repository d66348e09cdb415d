"""Where an ingest stands in a file, and whether the rows before that place are still the same."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128, xxh3_128_hexdigest

from hashdb.ingestion.batch import Batch, Kinds
from hashdb.ingestion.cells import is_list, is_text
from hashdb.ingestion.source import Source
from hashdb.ingestion.table import InputError

Position = dict[str, Any]
"""What commits with each batch: the file's `stamp`, the `rows` done, and their `digest`."""


class ChangedFileError(InputError):
    """Rows that were ingested from a file are no longer in it as they were."""


def checkpoint_name(source: Source) -> str:
    """An archive holds several sets of rows, such as `train` and `test`, with a position each."""
    arrays = source.layout.matrices if source.is_archive else []
    return "/".join(["ingest", source.file.key, *arrays])


def is_finished(source: Source, position: Position | None) -> bool:
    """Whether every row is in, as far as can be told without reading the file."""
    return (
        position is not None
        and position["stamp"] == _stamp(source)
        and position["rows"] == source.n_rows
    )


def batches_after(
    source: Source, kinds: Kinds, position: Position | None, checked: bool = True
) -> Generator[tuple[Batch, Position]]:
    """The rows past `position`, each batch with the position after it."""
    done, digest = position["rows"] if position else 0, _Digest()
    changed = ChangedFileError(
        f"{source.name}: its first {done:,} rows were ingested before, and they or their columns "
        "have changed since; --upsert replaces rows by id, and --again adds every row as new"
    )
    if source.n_rows < done:
        raise changed
    with closing(source.batches(kinds, checked)) as batches:
        for batch in batches:
            if position and batch.start < done:
                old, batch = batch[: done - batch.start], batch[done - batch.start :]
                digest.update(old)
                if old.start + len(old) == done and digest.text() != position["digest"]:
                    raise changed
            if len(batch):
                digest.update(batch)
                rows = batch.start + len(batch)
                yield batch, {"stamp": _stamp(source), "rows": rows, "digest": digest.text()}


def _stamp(source: Source) -> str:
    return xxh3_128_hexdigest(repr((source.stamp, source.layout)).encode())


class _Digest:
    """A hash of rows that does not depend on how they are cut into batches."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, ...], xxh3_128] = defaultdict(xxh3_128)

    def update(self, batch: Batch) -> None:
        for name, matrix in (("vectors", batch.vectors), ("codes", batch.codes)):
            if matrix is not None:
                self._feed((name,), np.ascontiguousarray(matrix))
        for name, cells in (("ids", batch.ids), ("labels", batch.labels)):
            if cells is not None:
                self._column((name,), cells)
        for name, cells in batch.metadata.items():
            if pa.types.is_integer(cells.type):  # a later row may widen the column
                cells = cells.cast(pa.float64(), safe=False)
            self._column(("metadata", name), cells)

    def text(self) -> str:
        digests = sorted((name, stream.digest()) for name, stream in self._streams.items())
        return xxh3_128_hexdigest(repr(digests).encode())

    def _feed(self, name: tuple[str, ...], data: Any) -> None:
        if len(data):
            self._streams[name].update(data)

    def _column(self, name: tuple[str, ...], cells: pa.Array) -> None:
        self._feed((*name, "gaps"), np.asarray(cells.is_null()))
        cells = cells.drop_null()
        if is_list(cells.type):
            self._feed((*name, "sizes"), np.asarray(pc.list_value_length(cells), np.int64))
            self._column((*name, "items"), cells.flatten())
        elif is_text(cells.type) and len(cells):
            _, offsets, text = (cells := cells.cast(pa.large_string())).buffers()
            ends = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
            self._feed((*name, "sizes"), np.diff(ends))
            self._feed(name, memoryview(text or b"")[ends[0] : ends[-1]])
        elif len(cells):
            self._feed(name, np.asarray(cells))

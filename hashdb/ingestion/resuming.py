"""Where an ingest stands in a file, and whether the rows before that place are still the same."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128, xxh3_128_hexdigest

from hashdb.data.arrow import is_list, is_text
from hashdb.errors import argument
from hashdb.ingestion.kinds import Kinds
from hashdb.ingestion.source import Batch, Source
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
        f"have changed since; {argument('upsert', True)} replaces rows by id, and "
        f"{argument('again', True)} adds every row as new"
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


def pending_batches(
    source: Source, kinds: Kinds, position: Position | None, upsert: bool, checked: bool = True
) -> Generator[tuple[Batch, Position]]:
    """As `batches_after`, but an upsert starts a file over if it has changed."""
    try:
        yield from batches_after(source, kinds, position, checked)
    except ChangedFileError:
        if not upsert:
            raise
        yield from batches_after(source, kinds, None, checked)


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
        for name in ("ids", "labels", "documents"):
            if (cells := getattr(batch, name)) is not None:
                self._column((name,), cells)
        for name, cells in batch.metadata.items():
            self._metadata(("metadata", name), cells)

    def text(self) -> str:
        """A column with no value yet is left out, since only later rows may have brought it."""
        filled = {name[:2] for name in self._streams if name[2:] != ("gaps",)}
        names = sorted(name for name in self._streams if name[:2] in filled)
        digests = [(name, self._streams[name].digest()) for name in names]
        return xxh3_128_hexdigest(repr(digests).encode())

    def _metadata(self, name: tuple[str, ...], cells: Any) -> None:
        """A later row may widen a column or bring another kind, which must change nothing here."""
        if isinstance(cells, pa.Array) and not pa.types.is_temporal(cells.type):
            is_int = pa.types.is_integer(cells.type)
            return self._column(name, cells.cast(pa.float64(), safe=False) if is_int else cells)
        values = cells.tolist()
        self._feed((*name, "gaps"), np.array([value is None for value in values]))
        simple = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}
        for kind, group in groupby(values, type):
            run = list(group)
            if kind in simple:
                self._values(name, pa.array(map(float, run) if kind is int else run, simple[kind]))
            elif kind is not type(None):
                self._feed((*name, "other"), "".join(map(repr, run)).encode())

    def _feed(self, name: tuple[str, ...], data: Any) -> None:
        if len(data):
            self._streams[name].update(data)

    def _column(self, name: tuple[str, ...], cells: pa.Array) -> None:
        self._feed((*name, "gaps"), np.asarray(cells.is_null()))
        self._values(name, cells.drop_null())

    def _values(self, name: tuple[str, ...], cells: pa.Array) -> None:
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

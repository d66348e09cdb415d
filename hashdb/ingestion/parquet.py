"""The reader of Parquet, with the columns that a file's folders and pandas' notes stand for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hashdb.errors import argument
from hashdb.ingestion.table import Chunks, Table, typed_table


@contextmanager
def open_parquet(path: Path, partition: dict[str, str | None]) -> Iterator[Table]:
    """`partition` holds the values that all its rows share, which are not in the file itself."""
    from pyarrow.parquet import ParquetFile

    # Without a buffer size, a whole row group is read at once, however large.
    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        types = {field.name: field.type for field in file.schema_arrow}
        if len(types) < len(file.schema_arrow):
            raise ValueError("two of its columns have the same name; rename one")
        n_rows = file.metadata.num_rows
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = sum(group.total_byte_size for group in groups) // max(n_rows, 1)
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        ranges = {  # pandas does not store an index of evenly spaced integers, but describes it
            index["name"]: range(index["start"], index["stop"], index["step"])
            for index in indexes
            if isinstance(index, dict) and index["name"] and index["name"] not in types
        }
        shared = {name: value for name, value in partition.items() if name not in types}

        def column(name: str, batch: pa.RecordBatch, start: int) -> pa.Array:
            if name in types:
                return batch[name]
            if name in shared:
                return pa.repeat(pa.scalar(shared[name], pa.string()), len(batch))
            if len(ranges[name]) != n_rows:
                raise ValueError(
                    f"pandas has not saved which values of the index {name!r} its rows have; "
                    f"write it after reset_index(), or pass {argument('ignore_column', name)}"
                )
            part = ranges[name][start : start + len(batch)]
            return pa.array(np.arange(part.start, part.stop, part.step))

        def read(names: list[str], size: int) -> Chunks:
            start, stored = 0, [name for name in names if name in types]
            for batch in file.iter_batches(size, columns=stored, use_threads=False):
                yield {name: column(name, batch, start) for name in names}
                start += len(batch)

        table = typed_table(types, read, row_bytes=row_bytes)
        keys = [*ranges, *shared, *(name for name in types if name in indexes)]
        shapes: Any = table.shapes | dict.fromkeys(keys, "other")  # never part of the vector
        typed = types | dict.fromkeys(ranges, pa.int64())
        yield replace(table, shapes=shapes, types=typed, heights=dict.fromkeys(shapes, n_rows))

"""Readers of the typed formats: NumPy, fvecs and bvecs, HDF5 and Parquet."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shutil import copyfileobj
from typing import Any

import numpy as np
import pyarrow as pa

from hashdb.ingestion.cells import is_list, kind_of_type, to_arrow
from hashdb.ingestion.table import BadRow, Chunks, KindsByName, Shape, Table

SOLE_COLUMN = "vector"


@contextmanager
def open_npy(path: Path, side: bool) -> Iterator[Table]:
    """One dimension of numbers is a single row, unless they are ids, labels or 64-bit codes."""
    array = _map_npy(path)
    if array.ndim == 1 and not side and array.dtype.kind in "fiu" and array.dtype.str[1:] != "u8":
        array = array[None] if array.size else array[:, None]
    if array.dtype.names:
        yield _array_table({name: array[name] for name in array.dtype.names})
    else:
        yield _array_table({SOLE_COLUMN: array})


@contextmanager
def open_npz(path: Path, ignored: list[str]) -> Iterator[Table]:
    """Members are unpacked beside `path` and mapped, because NumPy would load them whole."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for number, member in enumerate(archive.namelist()):
            name = member.removesuffix(".npy")
            if name in ignored:
                arrays[name] = np.empty(0)
                continue
            unpacked = path.with_name(f"{number}.npy")
            with archive.open(member) as content, unpacked.open("wb") as copy:
                copyfileobj(content, copy)
            try:
                arrays[name] = _map_npy(unpacked)
            except ValueError as error:
                raise ValueError(f"array {name!r}: {error}, or use --ignore-column") from None
    if {"indptr", "indices", "format"} <= arrays.keys():
        raise ValueError("it holds a SciPy sparse matrix; pass that to HashIndex.build in Python")
    yield _array_table(arrays)


@contextmanager
def open_vecs(path: Path, dtype: str) -> Iterator[Table]:
    """Each row is its length as an int32, then that many values."""
    size = path.stat().st_size
    if size < 4:
        raise ValueError("it is empty")
    width = int(np.fromfile(path, "<i4", 1)[0])
    row_bytes = 4 + width * np.dtype(dtype).itemsize
    if width < 1 or row_bytes > size:
        raise BadRow(0, f"it claims {width} values, which a file of {size} bytes cannot hold")
    if size % row_bytes:
        raise BadRow(
            size // row_bytes, f"it is cut short, or the rows don't all have {width} values"
        )
    rows = np.memmap(path, [("width", "<i4"), ("values", dtype, (width,))], "r")
    table = _array_table({SOLE_COLUMN: rows["values"]})

    def read(names: list[str], size: int) -> Chunks:
        for start in range(0, len(rows), size):
            chunk = np.asarray(rows[start : start + size])
            if (odd := np.flatnonzero(chunk["width"] != width)).size:
                raise BadRow(odd[0], f"it has {chunk['width'][odd[0]]} values, row 1 has {width}")
            yield {SOLE_COLUMN: chunk["values"]}

    yield replace(table, read=read)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Table]:
    try:
        import h5py
    except ImportError:
        raise ValueError("HDF5 needs the package h5py; install hashdb's extra 'hdf5'") from None
    with h5py.File(path, "r") as file:
        arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
        if "train" in arrays:  # ann-benchmarks' answer key describes no row
            arrays = {n: a for n, a in arrays.items() if n not in ("neighbors", "distances")}
        yield _array_table(arrays)


@contextmanager
def open_parquet(path: Path) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    # Without a buffer size, a whole row group is read at once, however large.
    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        types = {field.name: field.type for field in file.schema_arrow}
        if len(types) < len(file.schema_arrow):
            raise ValueError("two of its columns have the same name; rename one")
        n_rows = file.metadata.num_rows
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = sum(group.total_byte_size for group in groups) // max(n_rows, 1)

        def survey(names: list[str]) -> tuple[int, KindsByName]:
            return n_rows, {name: kind_of_type(types[name]) for name in names}

        def read(names: list[str], size: int) -> Chunks:
            for batch in file.iter_batches(size, columns=names, use_threads=False):
                yield {name: batch[name] for name in names}

        yield Table({name: _shape(type) for name, type in types.items()}, survey, read, row_bytes)


def _map_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            raise ValueError("it is not in NumPy's .npy format; write it with np.save")
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except ValueError as error:
        if "Python objects" in str(error):
            problem = "it holds pickled objects, which are never loaded; save numbers or str"
            raise ValueError(problem) from None
        raise ValueError(f"it is damaged or cut short ({error})") from None


def _array_table(arrays: dict[str, Any]) -> Table:
    arrays = {name: array for name, array in arrays.items() if array.shape}

    def survey(names: list[str]) -> tuple[int, KindsByName]:
        kinds = {name: kind_of_type(to_arrow(arrays[name][:1]).type) for name in names}
        return 0, kinds

    def read(names: list[str], size: int) -> Chunks:
        for start in range(0, len(arrays[names[0]]), size):
            yield {name: arrays[name][start : start + size] for name in names}

    return Table(
        {name: _array_shape(array) for name, array in arrays.items()},
        survey,
        read,
        heights={name: len(array) for name, array in arrays.items()},
    )


def _array_shape(array: Any) -> Shape:
    if array.ndim == 1 or array.dtype.kind not in "fiub":
        return "number" if array.dtype.kind in "fiu" else "other"
    return "floats" if array.dtype.kind == "f" else "integers"


def _shape(type: pa.DataType) -> Shape:
    if isinstance(type, pa.FixedShapeTensorType) or is_list(type):
        shapes: dict[str | None, Shape] = {"float": "floats", "int": "integers"}
        return shapes.get(kind_of_type(type.value_type), "other")
    return "number" if kind_of_type(type) in ("int", "float") else "other"

"""Readers of arrays: NumPy, fvecs, bvecs and HDF5."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shutil import copyfileobj
from typing import Any

import numpy as np
import pyarrow as pa

from hashdb.errors import argument
from hashdb.ingestion.cells import to_arrow
from hashdb.ingestion.escaping import VECTOR
from hashdb.ingestion.table import BadRow, Chunks, Table, typed_table

_MAX_HEADER_BYTES = 1 << 20  # NumPy's own limit ends at about 500 named fields
_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "ip", "normalized": "cosine"}


def open_npy(path: Path, side: bool) -> Table:
    """One dimension of numbers is a single row, unless they are ids, labels or 64-bit codes."""
    array = _map_npy(path)
    if array.ndim == 1 and not side and array.dtype.kind in "fiu" and array.dtype.str[1:] != "u8":
        array = array[None] if array.size else array[:, None]
    return _array_table({name: array[name] for name in array.dtype.names or ()} or {VECTOR: array})


def open_npz(path: Path, ignored: list[str]) -> Table:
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
                advice = argument("ignore_column", name)
                raise ValueError(f"array {name!r}: {error}, or pass {advice}") from None
    if {"indptr", "indices", "format"} <= arrays.keys():
        raise ValueError("it holds a SciPy sparse matrix; pass that to HashIndex.build in Python")
    return _array_table(arrays)


def open_vecs(path: Path, dtype: str) -> Table:
    """Each row is its length as an int32, then that many values."""
    size = path.stat().st_size
    width = int(np.fromfile(path, "<i4", 1)[0]) if size >= 4 else 0
    row_bytes = 4 + width * np.dtype(dtype).itemsize
    if width < 1 or size % row_bytes:
        problem = (
            f"it is cut short, or the rows don't all have the {width} values that row 1 claims"
        )
        raise BadRow(size // row_bytes if width > 0 else 0, problem)
    rows = np.memmap(path, [("width", "<i4"), ("values", dtype, (width,))], "r")

    def read(names: list[str], size: int) -> Chunks:
        for start in range(0, len(rows), size):
            chunk = np.asarray(rows[start : start + size])
            if (odd := np.flatnonzero(chunk["width"] != width)).size:
                raise BadRow(odd[0], f"it has {chunk['width'][odd[0]]} values, row 1 has {width}")
            yield {VECTOR: chunk["values"]}

    return replace(_array_table({VECTOR: rows["values"]}), read=read)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Table]:
    """Datasets go by their own names, or by their paths if two groups use the same name."""
    try:
        import h5py
    except ImportError:
        raise ValueError("HDF5 needs the package h5py; install hashdb's extra 'hdf5'") from None
    with h5py.File(path, "r") as file:
        paths: list[str] = []
        file.visit_links(paths.append)
        arrays = {name: file[name] for name in paths if isinstance(file.get(name), h5py.Dataset)}
        short = {name.rpartition("/")[2]: array for name, array in arrays.items()}
        arrays, metric = short if len(short) == len(arrays) else arrays, None
        if "train" in arrays:  # ann-benchmarks' answer key describes no row
            arrays = {n: a for n, a in arrays.items() if n not in ("neighbors", "distances")}
            if (distance := file.attrs.get("distance")) is not None:
                metric = distance.decode() if isinstance(distance, bytes) else str(distance)
        yield replace(_array_table(arrays), metric=metric and _METRICS.get(metric, metric))


def _map_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            raise ValueError("it is not in NumPy's .npy format; write it with np.save")
    try:
        return np.asarray(np.load(path, "r", allow_pickle=False, max_header_size=_MAX_HEADER_BYTES))
    except ValueError as error:
        if "Python objects" in str(error):
            problem = "it holds pickled objects, which are never loaded; save numbers or str"
            raise ValueError(problem) from None
        raise ValueError(f"it is damaged or cut short ({error})") from None


def _array_table(arrays: dict[str, Any]) -> Table:
    arrays = {name: array for name, array in arrays.items() if array.shape}

    def read(names: list[str], size: int) -> Chunks:
        for start in range(0, len(arrays[names[0]]), size):
            yield {name: arrays[name][start : start + size] for name in names}

    types = {name: _type(array) for name, array in arrays.items()}
    heights = {name: len(array) for name, array in arrays.items()}
    return typed_table(types, read, heights=heights, is_archive=True)


def _type(array: Any) -> pa.DataType:
    try:
        if array.ndim > 1 and array.dtype.kind in "fiub":  # pa.array would import pandas
            return pa.list_(pa.float32() if array.dtype.kind == "f" else pa.int64())
        return to_arrow(array[:1]).type
    except pa.ArrowException:  # an unknown type is refused only if its column is read
        return pa.opaque(pa.null(), str(array.dtype), "NumPy")

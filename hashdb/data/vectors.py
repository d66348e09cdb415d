"""Users' vectors in one form: a lazy table that hands out checked float32 rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.column import is_missing

_CHUNK_VALUES = 1 << 22
_NUMERIC_KINDS = "biuf"


class Vectors:
    """Rows of a 2-D array, memory map, HDF5 dataset or CSR matrix, converted as they are read.

    `columns` are the names that the features had in a data frame, if they had any.
    """

    __slots__ = ("_source", "columns", "n_features")

    def __init__(self, source: Any, columns: Sequence[str] = ()) -> None:
        self._source = source
        self.columns = columns
        self.n_features: int = source.shape[1]

    def __len__(self) -> int:
        return int(self._source.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_features

    @property
    def chunk_rows(self) -> int:
        """How many rows make a chunk of bounded size."""
        return max(1, _CHUNK_VALUES // self.n_features)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop` as C-contiguous float32, which may share the source's memory."""
        return _as_float32(self._source[start:stop], range(start, stop))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in that order, as C-contiguous float32."""
        rows = np.asarray(rows, np.int64)
        if isinstance(self._source, np.ndarray):
            return _as_float32(self._source[rows], rows)
        rising, position = np.unique(rows, return_inverse=True)  # HDF5 reads in no other order
        return _as_float32(self._source[rising], rising)[position]

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Every row, as `(start, chunk)`."""
        for start in range(0, len(self), self.chunk_rows):
            yield start, self.read(start, start + self.chunk_rows)


def parse_vectors(X: Any, n_features: int | None = None) -> tuple[Vectors, bool]:
    """Return a lazy view of `X`, and whether it was a single 1-D vector."""
    single = False
    if not isinstance(X, Vectors):
        source = X if type(X) is np.ndarray and X.dtype != object else _as_source(X)
        if source.dtype.kind == "c":
            raise ValueError("Complex data not supported; pass the real and imaginary parts")
        if source.dtype.kind not in _NUMERIC_KINDS:
            raise TypeError(
                f"vectors must be numeric, got dtype {source.dtype}; embed text first, "
                "and pass hashes as codes="
            )
        if len(source.shape) == 1:
            single = source.shape[0] > 0
            source = source.reshape(1, -1) if single else np.empty((0, n_features or 1))
        if len(source.shape) != 2:
            raise ValueError(
                f"vectors must have one or two dimensions, got shape {source.shape}; "
                "flatten images with X.reshape(len(X), -1)"
            )
        if source.shape[1] == 0:
            raise ValueError(
                f"found 0 feature(s) (shape={source.shape}) while a minimum of 1 is required."
            )
        columns = _column_names(X, source.shape[1])
        X = Vectors(source.tocsr() if hasattr(source, "tocsr") else source, columns)
    if n_features is not None and X.n_features != n_features:
        raise ValueError(
            f"vectors have {X.n_features} features, but {n_features} are expected; "
            "embed them the same way as the others"
        )
    return X, single


def _column_names(X: Any, n_features: int) -> list[str]:
    """Those of an Arrow table, a data frame, or one row of a pandas frame."""
    for attribute in ("column_names", "columns", "axes"):
        if hasattr(type(X), attribute):
            names = list(X.axes[-1] if attribute == "axes" else getattr(X, attribute))
            is_named = len(names) == n_features and all(isinstance(name, str) for name in names)
            return names if is_named else []
    return []


def _as_source(X: Any) -> Any:
    """Something with a shape and a NumPy dtype whose rows can be sliced."""
    kind = type(X)  # a pandas frame's own attributes include the names of its columns
    if hasattr(kind, "tocsr"):
        return X
    if hasattr(kind, "detach"):  # a torch tensor, which may track gradients or be bfloat16
        X = X.detach().float() if X.element_size() == 2 else X.detach()
    elif np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    elif hasattr(kind, "chunks") and getattr(X, "ndim", 0) == 2:
        if np.isnan(X.shape).any():
            raise ValueError("the Dask array's shape is unknown; call its compute_chunk_sizes()")
        return X  # HDF5, Zarr or Dask: too large to load, perhaps
    try:
        array = np.asarray(X)
    except ValueError:
        array = np.fromiter(X, object)
    if array.ndim == 0:
        raise TypeError(f"vectors must be an array or a list of numbers, got {brief(X)}")
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # bfloat16, float8
        return array.astype(np.float32)
    return _from_objects(array) if array.dtype == object else array


def _from_objects(array: np.ndarray) -> np.ndarray:
    """A column of lists, or a frame whose columns have different types."""
    if array.ndim == 2 and array.shape[1] == 1 and any(np.ndim(item) for item in array[:, 0]):
        array = array[:, 0]
    if array.ndim == 1 and any(np.ndim(item) for item in array):
        shapes = [np.shape(item) for item in array]
        expected = next(shape for shape in shapes if shape)
        for row, shape in enumerate(shapes):
            if shape != expected:
                found = f"has {shape[0]} values" if shape else f"is {brief(array[row])}"
                raise ValueError(f"vector {row} {found}, but others have {expected[0]} values")
        array = np.stack([np.asarray(item) for item in array])
        if array.dtype != object:
            return array
    if set(map(type, array.flat)) <= {float, int, bool}:
        with suppress(OverflowError):  # the slow way names the value
            return array.astype(np.float64)
    numbers = np.empty(array.shape)
    for position, item in np.ndenumerate(array):
        try:
            if isinstance(item, str | bytes):
                raise TypeError("embed text first")
            numbers[position] = np.nan if is_missing(item) else float(item)
        except (TypeError, OverflowError) as error:
            row = position[0] if array.ndim > 1 else 0
            raise TypeError(
                f"vectors must be numeric, but row {row} holds {brief(item)} in column "
                f"{position[-1]}; {error}"
            ) from None
    return numbers


def _as_float32(block: Any, row_numbers: range | np.ndarray) -> np.ndarray:
    if type(block) is not np.ndarray:
        block = block.toarray() if hasattr(block, "toarray") else np.asarray(block)
    if block.dtype == np.float32:
        rows = np.ascontiguousarray(block)
    else:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(block, np.float32)
    if block.dtype.kind == "f" and not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        value = block[row, column]
        shown = "NaN" if np.isnan(value) else value
        raise ValueError(
            f"row {row_numbers[row]} holds {shown} in column {column}; vectors must be finite "
            "and fit float32, so drop or mend the row"
        )
    return rows

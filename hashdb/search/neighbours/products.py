"""Products of an int8 matrix with float32 vectors, which are rounded to int16 on the way.

They project vectors and compare them with centres, when searching and when building. Integer sums
give the same result in any order, and a quarter of the bytes fit the cache four times as well.

The matrix lies in panels of 64 rows. Within a panel come, for each pair of columns, each row's two
values. That is the order in which the vector instructions of x86 and Arm multiply and add them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from hashdb.kernels.emit import HALF_WORD, WORD, broadcast, on_integers
from hashdb.kernels.intrinsics import pointer, record_at
from hashdb.kernels.jit import helper, intrinsic, summing_helper
from hashdb.kernels.planes import parts
from hashdb.search.neighbours.state import MATRIX, filled

PANEL_ROWS = 64
AT_ONCE = 4  # vectors that share each load of the matrix
_LANES = 16


class Matrix:
    """Rows of int8 `values`, each standing for itself times its scale, laid out for `multiply`."""

    def __init__(self, values: np.ndarray, scales: np.ndarray) -> None:
        self.values, self.scales = values, scales
        n_rows, width = parts(len(values), PANEL_ROWS) * PANEL_ROWS, parts(values.shape[1], 2) * 2
        padded = np.zeros((n_rows, width), np.int8)
        padded[: len(values), : values.shape[1]] = values
        self._panels = aligned(padded.view(np.int16).reshape(-1, PANEL_ROWS, width // 2).mT)
        self._scales = aligned(np.pad(scales, (0, n_rows - len(values))))
        addresses = {"values": self._panels.ctypes.data, "scales": self._scales.ctypes.data}
        self._record = filled(MATRIX, n_rows=n_rows, width=values.shape[1], **addresses)
        self.address: int = self._record.ctypes.data

    @classmethod
    def near(cls, rows: np.ndarray) -> Matrix:
        """The matrix that is nearest to float rows."""
        scales = np.maximum(np.abs(rows).max(axis=1) / 127, 1e-30).astype(np.float32)
        return cls(np.rint(rows / scales[:, None]).astype(np.int8), scales)

    def rows(self) -> np.ndarray:
        """The float32 rows that it stands for."""
        return self.values * self.scales[:, None]


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts at a cache line."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _panel_product(n_vectors: int) -> Any:
    """An intrinsic that multiplies one panel with this many int16 vectors, into int32 sums."""

    def emit(builder: Any, panel: Any, n_pairs: Any, vectors: Any, out: Any) -> Any:
        sums_type, wide = ir.VectorType(HALF_WORD, _LANES), ir.VectorType(HALF_WORD, 2 * _LANES)
        as_bytes, as_shorts = (ir.VectorType(ir.IntType(bits), 2 * _LANES) for bits in (8, 16))
        evens, odds = (sums_type(list(range(first, 2 * _LANES, 2))) for first in (0, 1))
        n_groups = PANEL_ROWS // _LANES
        panel = builder.inttoptr(panel, as_bytes.as_pointer())
        vectors = builder.inttoptr(vectors, HALF_WORD.as_pointer())
        sums = [
            cgutils.alloca_once_value(builder, sums_type(None)) for _ in range(n_vectors * n_groups)
        ]
        with cgutils.for_range(builder, n_pairs) as loop:
            for group in range(n_groups):
                place = builder.add(builder.mul(loop.index, WORD(n_groups)), WORD(group))
                theirs = builder.sext(builder.load(builder.gep(panel, [place]), align=1), wide)
                for vector in range(n_vectors):
                    place = builder.add(loop.index, builder.mul(n_pairs, WORD(vector)))
                    pair = broadcast(builder, builder.load(builder.gep(vectors, [place])), _LANES)
                    products = builder.mul(
                        theirs, builder.sext(builder.bitcast(pair, as_shorts), wide)
                    )
                    halves = (
                        builder.shuffle_vector(products, products, lanes) for lanes in (evens, odds)
                    )
                    total = sums[vector * n_groups + group]
                    builder.store(builder.add(builder.load(total), builder.add(*halves)), total)
        results = builder.inttoptr(out, sums_type.as_pointer())
        for place, total in enumerate(sums):
            builder.store(builder.load(total), builder.gep(results, [WORD(place)]), align=1)
        return out

    def typer(_: Any, panel: Any, n_pairs: Any, vectors: Any, out: Any) -> Any:
        return on_integers(emit, 4)

    return intrinsic(typer)


_panel_times_one, _panel_times_several = _panel_product(1), _panel_product(AT_ONCE)


@helper
def scratch_bytes(width: int) -> int:
    """What `multiply` needs for vectors of this width."""
    return AT_ONCE * (4 * PANEL_ROWS + 2 * width + 16)


@helper
def multiply(matrix_address: int, vectors: int, count: int, out: int, scratch: int) -> None:
    """Multiply by up to AT_ONCE adjacent vectors. Each gives a float32 for every padded row."""
    matrix = record_at(matrix_address, MATRIX)
    width, n_rows, n_pairs = matrix.width, matrix.n_rows, (matrix.width + 1) // 2
    units, rounded = (
        pointer(scratch + 4 * AT_ONCE * PANEL_ROWS, np.float32),
        scratch + 4 * AT_ONCE * (PANEL_ROWS + 1),
    )
    for number in range(count):
        units[number] = _round(vectors + 4 * width * number, width, rounded + 4 * n_pairs * number)
    for first in range(0, n_rows, PANEL_ROWS):
        panel = matrix.values + 2 * n_pairs * first
        if count == 1:
            _panel_times_one(panel, n_pairs, rounded, scratch)
        else:
            _panel_times_several(panel, n_pairs, rounded, scratch)
        scales = pointer(matrix.scales + 4 * first, np.float32)
        for number in range(count):
            sums, unit = pointer(scratch + 4 * PANEL_ROWS * number, np.int32), units[number]
            products = pointer(out + 4 * (n_rows * number + first), np.float32)
            for row in range(PANEL_ROWS):
                products[row] = np.float32(sums[row]) * unit * scales[row]


@summing_helper
def _round(vector: int, width: int, out: int) -> np.float32:
    """Write a vector as int16 multiples of the unit that is returned. No product can overflow."""
    values, rounded = pointer(vector, np.float32), pointer(out, np.int16)
    total, largest = np.float32(0), np.int32(0)
    for place in range(width):
        total += abs(values[place])
        largest = max(largest, np.int32(pointer(vector, np.int32)[place] & 0x7FFFFFFF))
    peak = np.float64(np.int32(largest).view(np.float32))
    unit = np.float32(max(peak / 32000, np.float64(total) / 8e6, 1e-30))
    inverse = np.float32(1) / unit
    rounded[(width - 1) | 1] = 0  # completes the last pair of an odd width
    for place in range(width):
        rounded[place] = np.int32(np.rint(values[place] * inverse))
    return unit

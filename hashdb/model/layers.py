"""The encoder's arithmetic, in one fixed order.

BLAS rounds differently for different shapes and thread counts, which would flip bits whose score
is near zero. Here every output is one chain of multiply-adds over its inputs from first to last,
so it depends on nothing but its own row and its own column of weights.

A layer is stored as panels of shape (panels, 1 + inputs, LANES): LANES outputs side by side, their
biases first.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from hashdb.kernels.emit import WORD, broadcast, call, favour_size, on_integers
from hashdb.kernels.intrinsics import address_of, copy_bytes, int64, pointer
from hashdb.kernels.jit import helper, intrinsic, kernel
from hashdb.model.features import LOWEST_EXPONENT, Layer

LANES = 16
_TILE_ROWS = 6  # 12 accumulators on AVX2, which leaves registers for the operands
_BLOCK_ROWS = 8 * _TILE_ROWS
_FLOAT = ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, LANES)


def pack_layer(layer: Layer) -> np.ndarray:
    """The layer's panels, aligned to cache lines."""
    n_inputs, n_outputs = layer.weights.shape
    padded = np.zeros((1 + n_inputs, -(-n_outputs // LANES) * LANES), np.float32)
    padded[0, :n_outputs], padded[1:, :n_outputs] = layer.bias, layer.weights
    spacious = np.empty(padded.size + LANES, np.float32)
    aligned = spacious[-spacious.ctypes.data % 64 // 4 :][: padded.size]
    panels = aligned.reshape(-1, 1 + n_inputs, LANES)
    panels[:] = padded.reshape(1 + n_inputs, -1, LANES).swapaxes(0, 1)
    return panels


def forward(
    X: np.ndarray,
    mean: np.ndarray,
    projection: np.ndarray,
    hidden: np.ndarray,
    units: np.ndarray,
    output: np.ndarray,
    n_projected: int,
    gamma: float,
    scores: np.ndarray,
) -> None:
    """Fill `scores` for the rows of `X`, by the formula in `hashdb.model.features.FeatureMap`."""
    width = X.shape[1] + output.shape[1] + LANES * (len(hidden) + len(output) + 1)
    room = np.empty((min(len(X), _BLOCK_ROWS), width), np.float32)
    # The kernel reads through addresses, and is compiled for one kind of array.
    X, mean = np.ascontiguousarray(X, np.float32), np.array(mean, np.float32)
    _forward(X, mean, projection, hidden, units, output, n_projected, gamma, scores, room)


@kernel
def _forward(
    X: Any,
    mean: Any,
    projection: Any,
    hidden: Any,
    units: Any,
    output: Any,
    n_projected: int,
    gamma: float,
    scores: Any,
    room: Any,
) -> None:
    """A row of `room` holds a vector's values at each stage, one stage after the other."""
    favour_size()
    n_inputs, n_hidden, n_features = X.shape[1], hidden.shape[0] * LANES, output.shape[1] - 1
    centred, stride = address_of(room), 4 * room.shape[1]
    rectified = centred + 4 * n_inputs
    features = rectified + 4 * n_hidden
    outputs = features + 4 * (n_features + LANES)
    for start in range(0, X.shape[0], _BLOCK_ROWS):
        n_rows = min(X.shape[0] - start, int64(_BLOCK_ROWS))
        for row in range(n_rows):
            vector = address_of(X) + 4 * n_inputs * (start + row)
            _subtract(vector, address_of(mean), centred + row * stride, n_inputs)
        if n_projected:
            _apply(projection, centred, features, n_rows, stride)
            _apply(hidden, features, rectified, n_rows, stride)
            for row in range(n_rows):
                _rectify(rectified + row * stride, n_hidden)
            inputs = rectified if n_hidden else features
            _apply(units, inputs, features + 4 * n_projected, n_rows, stride)
            for row in range(n_rows):
                _activate(features + row * stride, n_projected, n_features, gamma)
        _apply(output, features if n_projected else centred, outputs, n_rows, stride)
        for row in range(n_rows):
            target = address_of(scores) + 4 * scores.shape[1] * (start + row)
            copy_bytes(outputs + row * stride, target, 4 * scores.shape[1])


@helper
def _apply(panels: Any, inputs: int, out: int, n_rows: int, stride: int) -> None:
    """Write a layer's outputs for rows that lie `stride` bytes apart, and padding after them."""
    favour_size()
    n_inputs = panels.shape[1] - 1
    for number in range(panels.shape[0]):
        panel, row = address_of(panels) + 4 * LANES * (n_inputs + 1) * number, int64(0)
        while row < n_rows:
            source, target = inputs + row * stride, out + row * stride + 4 * LANES * number
            if row + _TILE_ROWS <= n_rows:
                row += _full_tile(panel, n_inputs, source, target, stride)
            else:
                row += _single_row(panel, n_inputs, source, target, stride)


def _tile_product(n_rows: int) -> Any:
    """An intrinsic that computes one panel's outputs for `n_rows` rows, and returns that count."""

    def emit(builder: Any, panel: Any, n_inputs: Any, inputs: Any, out: Any, stride: Any) -> Any:
        def row_at(address: Any, row: int, kind: Any) -> Any:
            start = builder.add(address, builder.mul(stride, WORD(row)))
            return builder.inttoptr(start, kind.as_pointer())

        biases = row_at(panel, 0, _FLOATS)
        sums = [cgutils.alloca_once_value(builder, _load(builder, biases)) for _ in range(n_rows)]
        with cgutils.for_range(builder, n_inputs) as loop:
            weights = _load(builder, builder.gep(biases, [builder.add(loop.index, WORD(1))]))
            for row, total in enumerate(sums):
                value = builder.load(builder.gep(row_at(inputs, row, _FLOAT), [loop.index]))
                terms = broadcast(builder, value, LANES), weights, builder.load(total)
                builder.store(call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *terms), total)
        for row, total in enumerate(sums):
            builder.store(builder.load(total), row_at(out, row, _FLOATS), align=4)
        return WORD(n_rows)

    @intrinsic
    def product(_: Any, panel: Any, n_inputs: Any, inputs: Any, out: Any, stride: Any) -> Any:
        return on_integers(emit, 5)

    return product


def _load(builder: Any, place: Any) -> Any:
    return builder.load(place, align=4)


_full_tile, _single_row = _tile_product(_TILE_ROWS), _tile_product(1)


@helper
def _subtract(left: int, right: int, out: int, count: int) -> None:
    for column in range(count):
        difference = pointer(left, np.float32)[column] - pointer(right, np.float32)[column]
        pointer(out, np.float32)[column] = difference


@helper
def _rectify(address: int, count: int) -> None:
    values = pointer(address, np.float32)
    for column in range(count):
        values[column] = values[column] if values[column] > 0 else np.float32(0)


@helper
def _activate(address: int, first: int, stop: int, gamma: float) -> None:
    """Turn the sums from `first` to `stop` into units. The projected vector precedes them."""
    features = pointer(address, np.float32)
    shift = 0.0
    for column in range(first if gamma else 0):
        shift += gamma * features[column] * features[column]
    for unit in range(first, first if gamma else stop):
        shift = features[unit] if features[unit] > shift else shift
    total = math.exp(-shift)
    for unit in range(first, stop):
        exponent = features[unit] - shift
        exponent = exponent if exponent < 0 else 0.0
        features[unit] = math.exp(np.float32(exponent)) if exponent > LOWEST_EXPONENT else 0
        total += features[unit]
    for unit in range(first, first if gamma else stop):
        features[unit] /= total

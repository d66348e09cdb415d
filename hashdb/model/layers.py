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
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hashdb.kernels.jit import helper, kernel
from hashdb.model.features import LOWEST_EXPONENT, Layer

LANES = 16
_TILE_ROWS = 6  # 12 accumulators on AVX2, which leaves registers for the operands
_BLOCK_ROWS = 8 * _TILE_ROWS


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


def _tile_product(n_rows: int) -> Any:
    """An intrinsic that sets `out[row:row + n_rows, column:column + LANES]` from one panel."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, panel, column = arguments[3:]
        size = context.get_value_type(types.intp)
        vector = ir.VectorType(ir.FloatType(), LANES)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        inputs, panels, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments[:3], strict=True)
        )

        def item(array: Any, position: int, *indices: Any) -> Any:
            return cgutils.get_item_pointer(
                context, builder, signature.args[position], array, indices
            )

        def weights_at(line: Any) -> Any:
            pointer = item(panels, 1, panel, line, size(0))
            return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4)

        rows = [builder.add(row, size(offset)) for offset in range(n_rows)]
        sums = [cgutils.alloca_once_value(builder, weights_at(size(0))) for _ in rows]
        n_inputs = builder.sub(builder.extract_value(panels.shape, 1), size(1))
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        with cgutils.for_range(builder, n_inputs) as loop:
            weights = weights_at(builder.add(loop.index, size(1)))
            for number, total in zip(rows, sums, strict=True):
                value = builder.load(item(inputs, 0, number, loop.index))
                first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
                spread = builder.shuffle_vector(first, first, lane_zero)
                product = builder.call(multiply_add, [spread, weights, builder.load(total)])
                builder.store(product, total)
        for number, total in zip(rows, sums, strict=True):
            target = builder.bitcast(item(out, 2, number, column), vector.as_pointer())
            builder.store(builder.load(total), target, align=4)
        return context.get_dummy_value()

    @intrinsic
    def product(_: Any, inputs: Any, panels: Any, out: Any, row: Any, panel: Any, at: Any) -> Any:
        return types.void(inputs, panels, out, types.intp, types.intp, types.intp), codegen

    return product


_full_tile, _single_row = _tile_product(_TILE_ROWS), _tile_product(1)


@kernel
def _apply(inputs: Any, n_rows: int, panels: Any, out: Any, first_column: int) -> None:
    """Write a layer's outputs from `first_column` on, and padding after them."""
    tiled = n_rows - n_rows % _TILE_ROWS
    for panel in range(len(panels)):
        column = first_column + panel * LANES
        for row in range(0, tiled, _TILE_ROWS):
            _full_tile(inputs, panels, out, row, panel, column)
        for row in range(tiled, n_rows):
            _single_row(inputs, panels, out, row, panel, column)


@kernel
def forward(
    X: Any,
    mean: Any,
    projection: Any,
    hidden: Any,
    units: Any,
    output: Any,
    n_projected: int,
    gamma: float,
    scores: Any,
) -> None:
    """Fill `scores` for the rows of `X`, by the formula in `hashdb.model.features.FeatureMap`."""
    n_features = output.shape[1] - 1
    block = min(len(X), _BLOCK_ROWS)
    centred = np.empty((block, X.shape[1]), np.float32)
    rectified = np.empty((block, len(hidden) * LANES), np.float32)
    features = np.empty((block, n_features + LANES), np.float32)
    outputs = np.empty((block, len(output) * LANES), np.float32)
    left = np.intp(0)  # a literal 0 would compile _apply a second time
    for start in range(0, len(X), _BLOCK_ROWS):
        n_rows = min(_BLOCK_ROWS, len(X) - start)
        for row in range(n_rows):
            vector, target = X[start + row], centred[row]
            for column in range(len(mean)):
                target[column] = vector[column] - mean[column]
        if n_projected:
            _apply(centred, n_rows, projection, features, left)
            _apply(features, n_rows, hidden, rectified, left)
            for row in range(n_rows):
                target = rectified[row]
                for column in range(len(target)):
                    target[column] = target[column] if target[column] > 0 else np.float32(0)
            _apply(rectified if len(hidden) else features, n_rows, units, features, n_projected)
            for row in range(n_rows):
                _activate(features[row], n_projected, n_features, gamma)
        _apply(features if n_projected else centred, n_rows, output, outputs, left)
        for row in range(n_rows):
            for bit in range(scores.shape[1]):
                scores[start + row, bit] = outputs[row, bit]


@helper
def _activate(features: Any, first: int, stop: int, gamma: float) -> None:
    """Turn the sums in `features[first:stop]` into units. The projected vector precedes them."""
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

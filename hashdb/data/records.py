"""The three forms in which a vector is kept, each a row of bytes that is called its record.

A float32 or float16 record is just the values. An int8 record is two float32 numbers, `low` and
`step`, and then a byte b for each value, which stands for `low + step * b`.
"""

import numpy as np

VECTOR_TYPES = ("float32", "float16", "int8")
INT8_HEAD = 8
BLOCK_BYTES = (64 << 10) - 64  # with its frame, a stored block of this size fills whole pages
_LEVELS = 255


def record_bytes(vector_type: str, n_features: int) -> int:
    """The size of one record."""
    if vector_type == "int8":
        return INT8_HEAD + n_features
    return np.dtype(vector_type).itemsize * n_features


def block_items(item_bytes: int) -> int:
    """How many records, or other items of this size, a block holds."""
    return max(BLOCK_BYTES // (item_bytes or 1), 1)


def to_records(vectors: np.ndarray, vector_type: str) -> np.ndarray:
    """The records of finite float32 vectors. ValueError if float16 cannot hold a value."""
    if vector_type == "int8":
        return _to_int8(vectors)
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(vectors, vector_type)
    if vector_type == "float16" and np.isinf(values).any():
        raise ValueError(
            f"a vector holds {vectors[np.isinf(values)][0]}, but this index keeps float16, which "
            "ends at 65504; scale the vectors down, or keep them as float32 or int8"
        )
    return values.view(np.uint8)


def from_records(records: np.ndarray, vector_type: str) -> np.ndarray:
    """The float32 vectors that records stand for. The result may share their memory."""
    if vector_type != "int8":
        return records.view(vector_type).astype(np.float32, copy=False)
    head = np.ascontiguousarray(records[:, :INT8_HEAD]).view(np.float32).astype(np.float64)
    return (head[:, :1] + head[:, 1:] * records[:, INT8_HEAD:]).astype(np.float32)


def _to_int8(vectors: np.ndarray) -> np.ndarray:
    """Spread each vector's own range over the 256 levels, so that no training is needed."""
    low, high = vectors.min(axis=1, keepdims=True), vectors.max(axis=1, keepdims=True)
    step = high / _LEVELS - low / _LEVELS  # the range itself could overflow
    levels = (vectors / 2 - low / 2) / np.maximum(step / 2, np.finfo(np.float32).smallest_subnormal)
    records = np.empty((len(vectors), INT8_HEAD + vectors.shape[1]), np.uint8)
    records[:, :INT8_HEAD] = np.hstack([low, step]).view(np.uint8)
    records[:, INT8_HEAD:] = np.rint(np.minimum(levels, _LEVELS))
    return records

"""Short hashes of vectors, by which a model recognises the rows that trained it."""

from functools import cache

import numpy as np
from xxhash import xxh32_intdigest

from hashdb.kernels.jit import kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(chunk: np.ndarray) -> np.ndarray:
    """A 32-bit hash of each row of a C-contiguous float32 array. Stored models depend on it."""
    words, sums = chunk.view(np.uint32), np.empty(len(chunk), np.uint64)
    words.flags.writeable = False  # one type, so one compiled kernel
    _weighted_sums(words, _weights(chunk.shape[1]), sums)
    return ((sums ^ (sums >> 32)) * _MIX >> 32).astype(np.uint32)


@cache
def _weights(n_features: int) -> np.ndarray:
    return np.array([xxh32_intdigest(b"", seed) | 1 for seed in range(n_features)], np.uint32)


@kernel
def _weighted_sums(words: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(words)):
        total = np.uint64(0)
        for feature in range(words.shape[1]):
            total += np.uint64(words[row, feature]) * np.uint64(weights[feature])
        out[row] = total

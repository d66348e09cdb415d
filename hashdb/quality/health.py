"""How well codes use their bits: balance, correlation and collisions."""

from typing import Any

import numpy as np

from hashdb.data.codes import as_keys
from hashdb.kernels.intrinsics import popcount
from hashdb.kernels.jit import kernel
from hashdb.quality.distances import bit_columns

HEALTH_ROWS = 100_000  # a sample of this many rows tells how the bits are used
_BITS_AT_ONCE = 1 << 25


def code_health(codes: np.ndarray, n_bits: int) -> dict[str, Any]:
    """Signs of wasted bits, as plain JSON values.

    `balance` is each bit's share of ones, ideally 0.5. The correlations are absolute, over pairs
    of bits that vary. `collision_share` is the share of rows whose code another row has too.
    """
    balance, matrix = bit_correlations(codes, n_bits)
    varies = (balance > 0) & (balance < 1)
    correlations = matrix[np.tril(np.outer(varies, varies), -1)]
    crowds = crowd_sizes(codes)
    return {
        "rows": len(codes),
        "balance": balance.round(4).tolist(),
        "constant_bits": np.flatnonzero(~varies).tolist() if len(codes) > 1 else [],
        "mean_correlation": float(correlations.mean(dtype=float)) if len(correlations) else 0.0,
        "max_correlation": float(correlations.max(initial=0)),
        "distinct_codes": len(crowds),
        "largest_collision": int(crowds.max(initial=0)),
        "collision_share": collision_share(crowds),
    }


def crowd_sizes(codes: np.ndarray) -> np.ndarray:
    """How many rows have each distinct code."""
    return np.unique(as_keys(codes), return_counts=True)[1]


def collision_share(crowds: np.ndarray) -> float:
    """The share of the rows whose code another row has too."""
    return float(crowds[crowds > 1].sum() / max(crowds.sum(), 1))


def self_found_share(crowds: np.ndarray, k: int, population: int) -> float:
    """The share of the rows that their own code finds in its top k.

    `crowds` come from a uniform sample of `population` rows, where each is larger in proportion.
    """
    sizes = 1 + (crowds - 1) * population / crowds.sum()
    return float(np.average(np.minimum(k / sizes, 1), weights=crowds))


def bit_correlations(codes: np.ndarray, n_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bit's share of ones, and the matrix of the bits' absolute correlations.

    The matrix is 0 on its diagonal, and for a bit that never changes.
    """
    both = np.zeros((n_bits, n_bits), np.int32)
    step, n_rows = _BITS_AT_ONCE // n_bits, max(len(codes), 1)
    for start in range(0, len(codes), step):
        _count_pairs(bit_columns(codes[start : start + step], n_bits), both)
    balance = both.diagonal() / n_rows
    deviations = np.maximum(np.sqrt(balance * (1 - balance)), 1e-30)
    matrix = np.zeros((n_bits, n_bits), np.float32)
    for bit in range(n_bits):
        covariances = both[bit, :bit] / n_rows - balance[bit] * balance[:bit]
        correlations = np.abs(covariances / (deviations[bit] * deviations[:bit]))
        matrix[bit, :bit] = matrix[:bit, bit] = correlations.clip(max=1)
    return balance, matrix


@kernel
def _count_pairs(columns: np.ndarray, both: np.ndarray) -> None:
    """Add to the lower triangle of `both` the rows that have two bits set."""
    for first in range(len(columns)):
        for second in range(first + 1):
            count = 0
            for word in range(columns.shape[1]):
                count += popcount(columns[first, word] & columns[second, word])
            both[first, second] += count

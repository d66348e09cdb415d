"""The solvers' inner loops. An affinity is given as the three arrays of a symmetric CSR matrix."""

from typing import Any

import numpy as np

from hashdb.kernels.jit import helper, kernel

_MIN_GAIN = 1e-9  # residual affinities are fractions, whose rounding must not count as progress
_MIN_GAP = 1e-9


@helper
def _pull(starts: Any, partners: Any, values: Any, codes: Any, row: int) -> float:
    """Row `row` of A z."""
    total = 0.0
    for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
        total += values[entry] * codes[np.uintp(partners[entry])]
    return total


@kernel
def flip_until_stable(starts: Any, partners: Any, values: Any, codes: Any, order: Any) -> None:
    """Iterated conditional modes: flip any single code that raises z A z, until none does."""
    changed = True
    while changed:
        changed = False
        for row in order:
            if codes[row] * _pull(starts, partners, values, codes, row) < -_MIN_GAIN:
                codes[row] = -codes[row]
                changed = True


@kernel
def find_blocks(starts: Any, partners: Any, values: Any, order: Any, blocks: Any) -> None:
    """Number the rows' blocks in `blocks`, which starts as -1, so that none holds a negative pair.

    A block grows along positive pairs, from each row in `order` that it may still take.
    """
    barred_from = blocks.copy()
    queue = order.copy()
    block = 0
    n_placed = 0
    while n_placed < len(order):
        for seed in order:
            head, tail = 0, 1
            queue[0] = seed
            while head < tail:
                row = queue[head]
                head += 1
                if blocks[row] >= 0 or barred_from[row] == block:
                    continue
                blocks[row] = block
                n_placed += 1
                for entry in range(starts[row], starts[row + 1]):
                    partner = partners[entry]
                    if values[entry] < 0:
                        barred_from[partner] = block
                    elif blocks[partner] == -1 or -2 - block < blocks[partner] < 0:
                        blocks[partner] = -2 - block  # queued once for this block
                        queue[tail] = partner
                        tail += 1
        block += 1


@kernel
def best_step(
    starts: Any, partners: Any, values: Any, codes: Any, rows: Any, steps: Any
) -> tuple[float, float]:
    """Walk along a weight, where `rows[i]` changes sign at `steps[i]`, in rising order.

    Returns the largest gain in z A z and a step inside the interval that has it. Each flip costs
    one row of the affinity, which gives the paper's O(κN) for a coordinate.
    """
    codes = codes.copy()
    gain, best_gain, step = 0.0, _MIN_GAIN, 0.0
    for position, row in enumerate(rows):
        gain -= 4 * codes[row] * _pull(starts, partners, values, codes, row)
        codes[row] = -codes[row]
        low = steps[position]
        high = steps[position + 1] if position + 1 < len(rows) else 2 * low + 1
        if gain > best_gain and high - low > _MIN_GAP * high:
            best_gain, step = gain, (low + high) / 2
    return best_gain, step

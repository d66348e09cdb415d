"""Divide rows among the blocks that hold them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def appended(start: int, count: int, block_rows: int) -> Iterator[tuple[int, int, slice]]:
    """For `count` rows from `start` on: each block, its rows before them, and its share of them."""
    done = 0
    while done < count:
        block, before = divmod(start + done, block_rows)
        size = min(block_rows - before, count - done)
        yield block, before, slice(done, done + size)
        done += size


def scattered(rows: np.ndarray, block_rows: int) -> Iterator[tuple[int, np.ndarray, slice]]:
    """For ascending `rows`: each block, their places in it, and its share of them."""
    if len(rows) == 1:
        yield rows.item() // block_rows, rows % block_rows, slice(0, 1)
    elif len(rows):
        blocks, places = np.divmod(rows, block_rows)
        starts = np.flatnonzero(blocks[1:] != blocks[:-1]) + 1
        for start, stop in pairwise([0, *starts.tolist(), len(rows)]):
            yield int(blocks[start]), places[start:stop], slice(start, stop)

"""The records through which Python and the kernels of a search share their state.

Fields that are described as addresses point into the memory map, or into arrays that the caller
keeps alive.
"""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import prefetch, record_at, words
from hashdb.kernels.jit import inlined

L2, COSINE, IP = range(3)  # positions in VECTOR_METRICS
FLOAT32, FLOAT16, INT8 = range(3)  # positions in VECTOR_TYPES
CALIBRATED_K = 10  # the number of hits for which a part measures its recall


def _record(integers: str, floats: str = "") -> np.dtype:
    names = [(name, np.int64) for name in integers.split()]
    return np.dtype(names + [(name, np.float64) for name in floats.split()], align=True)


# Items of one size, stored in blocks. `table` is the address of the blocks' addresses, where 0
# stands for a block that nobody has verified yet. `key` plus a block's position names that block
# to the caller.
SHELF = _record("table item_bytes block_items key")

# An int8 matrix with a float32 scale for each row; see `products`.
MATRIX = _record("values scales n_rows width")

# How a part sees vectors; see `space`. It is `complete` if projecting loses nothing.
SPACE = _record("normalises n_features mean basis complete", "scale")

# A part, with the settings for one recall. `rows` and `slots` are addresses of int32 tables from
# slots to rows and back, both counted from `start`, with -1 for none; they are 0 if slots and rows
# run in step. `lengths`, `lows` and `highs` give each cell's squared centre and the range of its
# own rows' distances from it. A search of it is `exact`, or else uses the
# three numbers of a `Setting`. `radius` is the typical distance of a cell's rows from its centre.
PART = _record(
    "start stop n_slots rows slots space sketches cells n_cells centres lengths lows highs exact",
    "reach margin patience radius",
)

# What is searched. Rows from `first_flat` on belong to none of the `n_parts` parts.
PLAN = _record("metric vector_type n_features n_rows first_flat vectors n_parts most_cells")

# One call of the kernel: its plan, the bitmap of rows that may be returned (or 0 for all), scratch
# memory, and a list of the keys of the unverified blocks that it needed. `flat_work` is what it
# takes to compare a query with all allowed rows of the current part, and `share` is their share.
CALL = _record("plan allowed k scratch missing n_missing missing_room flat_work", "share")

# One query.
# - `vector` is the address of its float32 values, and `length` their squared length.
# - `hits` is a heap of the best rows so far, with their exact costs.
# - `pending` lists rows whose cost is known only within bounds, with the lower one.
# - `uppers` is a heap of the lowest upper bounds in the current part, and `local` is the k-th.
# - No row whose cost is above `bound` is among the best k. Costs up to `floor` are ignored.
# - It is `stalled` once it has needed an unverified block. The caller then starts it again.
# - `work` estimates the nanoseconds that it has taken in the current part.
# In the current part's space it is `placed`, with the length `size`, and `projected`, which leaves
# the length `outside`. A cost c there stands for the true cost `offset + factor * c`.
# - `keys` orders the cells that it has not visited, with `next_cell` and its `next_key` first.
#   Its reach starts from at least `least_kth`, so that close copies do not end its search.
#   Its `strangeness` is above 0 if it lies outside the part's data.
# - It has visited `n_visited`, of which `rank` had allowed rows.
# - `survivors` are the slots that passed.
# - `seen` remembers most slots that were compared. It is `flat` if it must compare them all,
#   and `finished` once no rule holds for its next cell.
QUERY = _record(
    "vector hits n_hits pending n_pending uppers n_uppers stalled work "
    "placed projected seen survivors n_survivors keys next_cell n_visited rank finished flat",
    "length floor bound local offset factor size outside least_kth next_key strangeness",
)
QUERY_BYTES, PART_BYTES = QUERY.itemsize, PART.itemsize


@inlined
def locate(shelf_address: int, item: int) -> int:
    """An item's address, or if its block is unverified, the complement of that block's key."""
    shelf = record_at(shelf_address, SHELF)
    block = np.int64(np.uint32(item) // np.uint32(shelf.block_items))
    start = words(shelf.table)[block]
    return (
        start + (item - block * shelf.block_items) * shelf.item_bytes
        if start
        else ~(shelf.key + block)
    )


@inlined
def stall(call: Any, query: Any, located: int) -> None:
    """Note the block that `locate` found unverified, and that the query must start again."""
    query.stalled = True
    missing, count = words(call.missing), call.n_missing
    if count < call.missing_room and not (count and missing[count - 1] == ~located):
        missing[count] = ~located
        call.n_missing += 1


@inlined
def prefetch_bytes(address: int, size: int) -> None:
    """Start loading some memory into the cache."""
    for line in range(address & -64, address + size, 64):
        prefetch(line)


def filled(dtype: np.dtype, **fields: float) -> np.ndarray:
    """An array of one record. Fields that are left out are zero."""
    record = np.array([tuple([fields.pop(name, 0) for name in dtype.names or ()])], dtype)
    assert not fields
    return record

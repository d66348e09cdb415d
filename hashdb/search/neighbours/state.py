"""The records through which Python and the kernels of a search share their state.

Fields that are described as addresses point into the memory map, or into arrays that the caller
keeps alive.
"""

from typing import Any

import numpy as np

from hashdb.kernels.intrinsics import words
from hashdb.kernels.jit import inlined, intrinsic

L2, COSINE, IP = range(3)  # positions in VECTOR_METRICS
FLOAT32, FLOAT16, INT8 = range(3)  # positions in VECTOR_TYPES


def _record(integers: str, floats: str = "") -> np.dtype:
    names = [(name, np.int64) for name in integers.split()]
    return np.dtype(names + [(name, np.float64) for name in floats.split()], align=True)


# Items of one size, stored in blocks. `table` is the address of the blocks' addresses, where 0
# stands for a block that nobody has verified yet. `key` plus a block's position names that block
# to the caller.
SHELF = _record("table item_bytes block_items key")

# What is searched. Rows from `first_flat` on belong to none of the `n_parts` parts.
PLAN = _record("metric vector_type n_features n_rows first_flat vectors n_parts")

# One call of the kernel: its plan, the bitmap of rows that may be returned (or 0 for all), scratch
# memory, and a list of the keys of the unverified blocks that it needed.
CALL = _record("plan allowed k scratch missing n_missing missing_room")

# One query.
# - `vector` is the address of its float32 values, and `length` their squared length.
# - `hits` is a heap of the best rows so far, with their exact costs.
# - `pending` lists rows whose cost is known only within bounds, with the lower one.
# - `uppers` is a heap of the lowest upper bounds in the current part, and `local` is the k-th.
# - No row whose cost is above `bound` is among the best k. Costs up to `floor` are ignored.
# - It is `stalled` once it has needed an unverified block. The caller then starts it again.
# The other fields describe it in the current part; see `parts` and `rounds`.
QUERY = _record(
    "vector hits n_hits pending n_pending uppers n_uppers stalled work "
    "placed projected seen survivors n_survivors cells n_cells flat",
    "length floor bound local offset factor size outside done reach",
)


@intrinsic
def record_at(_: Any, address: Any, dtype: Any) -> Any:
    """The record of one of this module's types that lies at an address."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(address, dtype), emit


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


def filled(dtype: np.dtype, **fields: float) -> np.ndarray:
    """An array of one record. Fields that are left out are zero."""
    record = np.zeros(1, dtype)
    record[0] = tuple(fields.pop(name, 0) for name in dtype.names or ())
    assert not fields
    return record

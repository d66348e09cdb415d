"""The bytes of a cell: up to 512 rows near one centre, in the order of their distance from it.

| Bytes          | Content                                                                    |
| 64             | The head, float32 values at the positions below                            |
| n_planes       | The centre, as int8                                                        |
| 64 × n_planes  | A tile: plane j says which rows lie beyond the centre in direction j       |
| 64             | A plane of zeros, which pads the lists of planes to add                    |
| 4 × 512        | For each row, its slot, and above that its distance as a level in the range|
"""

from hashdb.kernels.jit import shared
from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS

# The head starts with the nine distances that bound the eight lanes of 64 rows.
N_LANES = 8
CENTRE_SCALE, N_ROWS = 9, 10
INSIDE, OUTSIDE = 11, 12  # the typical shares of a row's distance in and outside the projection
HEAD_BYTES = 64

SLOT_BITS = 20
MAX_SLOTS = 1 << SLOT_BITS
LEVELS = (1 << 32 - SLOT_BITS) - 1
MAX_PLANES = 512


@shared
def planes_at(n_planes: int) -> int:
    """Where in a cell the tile starts."""
    return HEAD_BYTES + n_planes


@shared
def entries_at(n_planes: int) -> int:
    """Where in a cell the rows' slots and distances start."""
    return HEAD_BYTES + n_planes + (n_planes + 1) * TILE_BYTES


def cell_bytes(n_planes: int) -> int:
    """The size of a cell."""
    return entries_at(n_planes) + 4 * TILE_ROWS

"""The layout of a block of zones, which `search.organise` writes and `search.zones` reads.

A block holds up to 512 zones:

    head      int64: its kind, its rows, then the bits that are 1, and 0, throughout the block
    starts    uint32: how many of the block's rows come before each zone
    bounds    each zone's agreed bits as 2 * n_bits planes, so 512 bounds cost one tile's scan
    zones     uint32: word 0 of the zone's codes, word 1 and so on, then its ascending row numbers

The kind is `zones | part << 16 | (parts - 1) << 32`. The code's bits are dealt out to some parts,
and the block's zones were formed on one of them. Only that part's bits count as agreed.
"""

from typing import Any

from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS, parts

MAX_ZONES = TILE_ROWS
MAX_PARTS = 4
STARTS_BYTES = 4 * MAX_ZONES + TILE_BYTES
PADDING_BYTES = 128  # the last zone is read past its end


def pack_kind(n_zones: int, part: int, n_parts: int) -> int:
    return n_zones | part << 16 | (n_parts - 1) << 32


def unpack_kind(kind: Any) -> tuple[Any, Any, Any]:
    """The zones, the part and the number of parts, of one kind or an array of them."""
    return kind & 0xFFFF, (kind >> 16) & 0xFFFF, (kind >> 32) + 1


def part_mask(part: Any, n_parts: Any) -> Any:
    """A part's bits in each 32-bit word of a code: every `n_parts`-th, from bit `part` on."""
    return ((1 << 36) - 1) // ((1 << n_parts) - 1) << part & 0xFFFFFFFF


def head_words(n_bits: int) -> int:
    return 2 + 2 * parts(n_bits, 64)


def starts_offset(n_bits: int) -> int:
    return parts(8 * head_words(n_bits), TILE_BYTES) * TILE_BYTES


def zones_offset(n_bits: int) -> int:
    return starts_offset(n_bits) + STARTS_BYTES + 2 * n_bits * TILE_BYTES


def row_bytes(n_bits: int) -> int:
    return 4 * parts(n_bits, 32) + 4


def block_bytes(n_bits: int, n_rows: Any) -> Any:
    return zones_offset(n_bits) + n_rows * row_bytes(n_bits) + PADDING_BYTES

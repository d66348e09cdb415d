"""Codes and kept vectors: columns with the same size for every row."""

import numpy as np

from hashdb.data.codes import code_bytes
from hashdb.kernels.planes import (
    BLOCK_ROWS,
    BLOCK_TILES,
    TILE_BYTES,
    TILE_ROWS,
    code_planes,
    parts,
    scan_tiles,
    tile_codes,
)
from hashdb.store.blocks import corrupt
from hashdb.store.header import CODES, VECTORS
from hashdb.store.kernels import copy_rows, gather_codes
from hashdb.store.snapshot import View
from hashdb.store.spans import appended
from hashdb.store.writer import Writer

_VECTOR_BLOCK_BYTES = (64 << 10) - 64  # with its frame, a block fills whole pages


def append_codes(writer: Writer, start: int, codes: np.ndarray) -> None:
    n_bits = writer.header.n_bits
    for block, before, share in appended(start, len(codes), BLOCK_ROWS):
        if before:
            old = _as_tiles(writer.get(CODES, block) or b"", n_bits)
            whole, lanes = divmod(before, TILE_ROWS)
            rest = np.concatenate([tile_codes(old[whole:, :n_bits])[:lanes], codes[share]])
            writer.put(CODES, block, np.concatenate([old[:whole], scan_tiles(rest, n_bits)]))
        else:
            writer.put(CODES, block, scan_tiles(codes[share], n_bits))


def code_blocks(view: View, blocks: np.ndarray | slice) -> np.ndarray:
    """The addresses of the blocks of codes, valid for the given ones."""
    table = view.table(CODES, blocks)
    if ((table.sizes != view.once(_block_sizes)) & (table.addresses != 0)).any():
        raise corrupt("a block of codes has the wrong size")
    return table.addresses


def read_codes(view: View, rows: np.ndarray) -> np.ndarray:
    n_bits = view.header.n_bits
    codes = np.empty((len(rows), code_bytes(n_bits)), np.uint8)
    gather_codes(code_blocks(view, rows // BLOCK_ROWS), n_bits, code_planes(n_bits), rows, codes)
    return codes


def read_code_range(view: View, start: int, stop: int) -> np.ndarray:
    """The codes of all rows, deleted ones too, from the start of a block up to `stop`."""
    n_bits = view.header.n_bits
    codes = np.empty((stop - start, code_bytes(n_bits)), np.uint8)
    for first in range(start, stop, 8 * BLOCK_ROWS):
        last = min(first + 8 * BLOCK_ROWS, stop)
        blocks = range(first // BLOCK_ROWS, parts(last, BLOCK_ROWS))
        tiles = _as_tiles(b"".join(view.block(CODES, block) or b"" for block in blocks), n_bits)
        if len(tiles) * TILE_ROWS < last - first:
            raise corrupt("a block of codes is too short")
        codes[first - start : last - start] = tile_codes(tiles[:, :n_bits])[: last - first]
    return codes


def append_vectors(writer: Writer, start: int, vectors: np.ndarray) -> None:
    for block, before, share in appended(start, len(vectors), _block_rows(vectors.shape[1])):
        old = writer.get(VECTORS, block) if before else None
        writer.put(VECTORS, block, old + vectors[share].tobytes() if old else vectors[share])


def vector_addresses(view: View, rows: np.ndarray) -> np.ndarray:
    row_bytes = 4 * view.header.n_features
    blocks, places = np.divmod(rows, _block_rows(view.header.n_features))
    table = view.table(VECTORS, blocks)
    if (table.sizes.take(blocks, mode="clip") < (places + 1) * row_bytes).any():
        raise corrupt("a block of vectors is too short")
    return table.addresses.take(blocks, mode="clip") + places * row_bytes


def read_vectors(view: View, rows: np.ndarray) -> np.ndarray:
    vectors = np.empty((len(rows), 4 * view.header.n_features), np.uint8)
    copy_rows(vector_addresses(view, rows), vectors)
    return vectors.view(np.float32)


def _block_rows(n_features: int) -> int:
    return max(_VECTOR_BLOCK_BYTES // (4 * n_features or 1), 1)


def _as_tiles(data: bytes, n_bits: int) -> np.ndarray:
    if len(data) % (code_planes(n_bits) * TILE_BYTES):
        raise corrupt(f"a block does not hold codes of {n_bits} bits")
    return np.frombuffer(data, np.uint8).reshape(-1, code_planes(n_bits), TILE_BYTES)


def _block_sizes(view: View) -> np.ndarray:
    """What the header implies, and kernels rely on."""
    header = view.header
    before = BLOCK_TILES * np.arange(parts(header.n_rows, BLOCK_ROWS) + 1)
    tiles = np.maximum(np.minimum(parts(header.n_rows, TILE_ROWS) - before, BLOCK_TILES), 0)
    return tiles * (code_planes(header.n_bits) * TILE_BYTES)

"""The rows' codes, as tiles of bit planes. An index without a model has codes of no bits."""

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
from hashdb.store.header import CODES
from hashdb.store.kernels import gather_codes
from hashdb.store.snapshot import View
from hashdb.store.spans import appended
from hashdb.store.writer import Writer


def append_codes(writer: Writer, start: int, codes: np.ndarray) -> None:
    """Store the codes of the rows from `start` on, which must leave no hole. Later ones stay."""
    n_bits = writer.header.n_bits
    if not n_bits:
        return
    for block, before, share in appended(start, len(codes), BLOCK_ROWS):
        new = codes[share]
        stored = writer.get(CODES, block) if len(new) < BLOCK_ROWS else None
        writer.put(CODES, block, _spliced(_as_tiles(stored or b"", n_bits), before, new, n_bits))


def cut_codes(writer: Writer, n_rows: int) -> None:
    """Forget all rows from `n_rows` on."""
    n_bits, (block, kept) = writer.header.n_bits, divmod(n_rows, BLOCK_ROWS)
    writer.truncate(CODES, parts(n_rows, BLOCK_ROWS))
    if n_bits and kept:
        tiles = _as_tiles(writer.get(CODES, block) or b"", n_bits)
        writer.put(CODES, block, scan_tiles(tile_codes(tiles[:, :n_bits])[:kept], n_bits))


def _spliced(tiles: np.ndarray, first: int, codes: np.ndarray, n_bits: int) -> np.ndarray:
    """A block's tiles with `codes` from its row `first` on."""
    tile, lane = divmod(first, TILE_ROWS)
    if len(codes) == 1 and tile < len(tiles):
        zeros = n_bits - int.from_bytes(codes.tobytes()).bit_count()
        digits = [zeros >> digit & 1 for digit in range(tiles.shape[1] - n_bits)]
        bits = np.unpackbits(codes, count=n_bits).tobytes() + bytes(digits)
        tiles = tiles.copy()
        column = tiles[tile, :, lane >> 3]
        column &= 255 - (1 << lane % 8)
        column |= np.frombuffer(bits, np.uint8) << lane % 8
        return tiles
    if not len(tiles):
        return scan_tiles(codes, n_bits)
    stop = parts(first + len(codes), TILE_ROWS)
    old = tile_codes(tiles[tile:stop, :n_bits])
    new = scan_tiles(np.concatenate([old[:lane], codes, old[lane + len(codes) :]]), n_bits)
    return np.concatenate([tiles[:tile], new, tiles[stop:]])


def code_blocks(view: View, blocks: np.ndarray | slice) -> np.ndarray:
    """The addresses of the blocks of codes, valid for the given ones."""
    table, header = view.table(CODES, blocks), view.header
    if table.complete and view.snapshot.derived.get(code_blocks) is table:
        return table.addresses
    was_complete, tile_bytes = table.complete, code_planes(header.n_bits) * TILE_BYTES
    # Kernels rely on the sizes that the header implies. Unverified blocks may have a stale one.
    full, last = BLOCK_TILES * tile_bytes, table.series.n_blocks - 1
    rest = parts(header.n_rows, TILE_ROWS) * tile_bytes - last * full
    if last >= 0 and (
        (table.addresses.item(last) and table.sizes.item(last) != rest)
        or (
            table.sizes[:last].tobytes() != full.to_bytes(8, "little") * last
            and table.addresses[:last][table.sizes[:last] != full].any()
        )
    ):
        raise corrupt("a block of codes has the wrong size")
    if was_complete:
        view.snapshot.derived[code_blocks] = table
    return table.addresses


def read_codes(view: View, rows: np.ndarray) -> np.ndarray:
    n_bits = view.header.n_bits
    codes = np.empty((len(rows), code_bytes(n_bits)), np.uint8)
    if n_bits:
        blocks = code_blocks(view, rows // BLOCK_ROWS)
        gather_codes(blocks, n_bits, code_planes(n_bits), rows, codes)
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


def _as_tiles(data: bytes, n_bits: int) -> np.ndarray:
    if len(data) % (code_planes(n_bits) * TILE_BYTES):
        raise corrupt(f"a block does not hold codes of {n_bits} bits")
    return np.frombuffer(data, np.uint8).reshape(-1, code_planes(n_bits), TILE_BYTES)

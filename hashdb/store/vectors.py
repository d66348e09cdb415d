"""Kept vectors: one record of a fixed size for each row, in blocks of about 64 KiB."""

import numpy as np

from hashdb.data.records import block_items, from_records, record_bytes, to_records
from hashdb.store.blocks import corrupt
from hashdb.store.header import VECTORS, Header
from hashdb.store.kernels import copy_rows
from hashdb.store.snapshot import View
from hashdb.store.spans import appended
from hashdb.store.writer import Writer


def kept_as(header: Header) -> bool | str:
    """The value of `keep_vectors` that makes an index like this one."""
    return header.keep_vectors and (header.vector_type == "float32" or header.vector_type)


def vector_bytes(header: Header) -> int:
    """The size of one row's record."""
    return record_bytes(header.vector_type, header.n_features)


def append_vectors(writer: Writer, start: int, vectors: np.ndarray) -> None:
    """Store float32 vectors as the rows from `start` on, which follow the last stored one."""
    append_records(writer, start, to_records(vectors, writer.header.vector_type))


def append_records(writer: Writer, start: int, records: np.ndarray) -> None:
    """Like `append_vectors`, for what `read_records` gave, so that nothing is rounded twice."""
    for block, before, share in appended(start, len(records), block_items(records.shape[1])):
        old = writer.get(VECTORS, block) if before else None
        writer.put(VECTORS, block, old + records[share].tobytes() if old else records[share])


def vector_addresses(view: View, rows: np.ndarray) -> np.ndarray:
    """Where each row's record lies in the map."""
    row_bytes = vector_bytes(view.header)
    blocks, places = np.divmod(rows, block_items(row_bytes))
    table = view.table(VECTORS, blocks)
    if (table.sizes.take(blocks, mode="clip") < (places + 1) * row_bytes).any():
        raise corrupt("a block of vectors is too short")
    return table.addresses.take(blocks, mode="clip") + places * row_bytes


def read_records(view: View, rows: np.ndarray) -> np.ndarray:
    """The rows' vectors as they are stored: one row of bytes each."""
    records = np.empty((len(rows), vector_bytes(view.header)), np.uint8)
    copy_rows(vector_addresses(view, rows), records)
    return records


def read_vectors(view: View, rows: np.ndarray) -> np.ndarray:
    """The rows' vectors as float32."""
    return from_records(read_records(view, rows), view.header.vector_type)

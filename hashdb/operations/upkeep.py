"""What an index does for itself after a write, so that users need not call `optimize`."""

import time

from hashdb.data.arguments import Progress
from hashdb.errors import StorageError
from hashdb.operations.cells import update_cells
from hashdb.operations.zones import forget_zones, update_zones
from hashdb.store.header import NESTED, TAIL, Header
from hashdb.store.rows import chunk_rows, fold, row_bytes
from hashdb.store.sliding import sweep_step
from hashdb.store.writer import Writer

# A sweep begins once the deleted rows, or their bytes, are half as many as the live ones.
LEAST_DELETED, _LEAST_WASTED_BYTES = 32, 256 << 10
SWEEP_SECONDS = 0.15  # after which a small write begins no further step
_SECONDS_PER_DELETED = 1e-7
_PASSED_PER_APPENDED = 6  # so that a sweep ends long before the index has grown by as much again


def organise(
    writer: Writer, threads: int, *, thorough: bool = False, progress: Progress | None = None
) -> None:
    """Reclaim deleted rows and update derived data, in commits that follow the write's own.

    The work is bounded by the size of that write, unless `thorough` asks for the best result.
    """
    if writer.header.sweep or _is_wasteful(writer.header):
        try:
            _sweep(writer, progress)
        except StorageError:  # the write itself is safe, and a later one tries again
            return
    update_cells(writer, threads, thorough, progress, writer.appended + writer.deleted)
    update_zones(writer, thorough, progress, written=writer.appended + writer.deleted // 4)


def step_rows(header: Header) -> int:
    """How many rows a step of a sweep moves.

    Nested values are the slowest. The file needs room for two steps, so each is a small share.
    """
    nested = sum(NESTED in parts for parts in header.parts.values())
    return max(min(chunk_rows(header) // (2 + 2 * nested), max(header.n_live // 10, 1024)), 1)


def _is_wasteful(header: Header) -> bool:
    if 2 * header.n_deleted >= max(header.n_live, 2 * LEAST_DELETED):
        return True
    if not (header.n_deleted and header.lean_bytes):
        return False
    lean = header.lean_bytes * header.n_live  # a few large rows can weigh more than all others
    return row_bytes(header) - lean > max(lean // 2, _LEAST_WASTED_BYTES)


def _sweep(writer: Writer, progress: Progress | None) -> None:
    deadline = time.monotonic() + SWEEP_SECONDS + _SECONDS_PER_DELETED * writer.deleted
    owed = _PASSED_PER_APPENDED * writer.appended
    while TAIL in writer.header.series:
        fold(writer, SWEEP_SECONDS)
        writer.commit()
        if TAIL in writer.header.series and owed <= step_rows(writer.header):
            return
    while True:
        size = step_rows(writer.header)
        passed, changed = sweep_step(writer, size)
        forget_zones(writer, changed.start, changed.stop)
        writer.commit()
        owed -= passed
        if (sweep := writer.header.sweep) is None:
            writer.commit()  # LMDB reuses the pages that a commit frees only after another one
            return
        if owed <= 0 and time.monotonic() > deadline:
            return
        if progress:
            progress("reclaiming", sweep.read, writer.header.n_rows)

"""`optimize`: reclaim the space of deleted rows."""

from collections.abc import Iterator

from hashdb.data.arguments import Progress
from hashdb.data.results import Rows
from hashdb.operations.upkeep import organise
from hashdb.store.flags import live_bitmap
from hashdb.store.header import TAIL
from hashdb.store.rows import append_rows, chunk_rows, drop_rows, fold, read_rows, row_chunks
from hashdb.store.writer import Writer


def optimize(writer: Writer, threads: int, progress: Progress | None) -> None:
    """Leave no deleted row and no tail, and organise the rest as well as possible."""
    if writer.header.remnants:
        _rewrite(writer, progress)
        writer.commit()
    elif TAIL in writer.header.series:
        fold(writer)
        writer.commit()
    organise(writer, threads, thorough=True, progress=progress)


def _rewrite(writer: Writer, progress: Progress | None) -> None:
    """Rewrite the live rows afresh. Nothing that was derived from the others stays."""
    read, header = writer.reread, writer.header
    live, n_live = read(lambda view: view.once(live_bitmap)), header.n_live
    size = chunk_rows(header)

    def chunks() -> Iterator[Rows]:
        for rows in row_chunks(live, size):
            yield read(read_rows, rows, True)
            if progress:
                progress("reclaiming", header.n_rows, n_live)

    drop_rows(writer)
    append_rows(writer, chunks(), is_small=False)

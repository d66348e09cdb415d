"""`optimize`: reclaim the space of deleted rows."""

from collections.abc import Iterator
from typing import Any

from hashdb.data.arguments import Progress
from hashdb.store.flags import live_bitmap
from hashdb.store.rows import append_rows, chunk_rows, drop_rows, read_rows, row_chunks
from hashdb.store.writer import Writer


def reclaim(writer: Writer, progress: Progress | None) -> None:
    """Rewrite the live rows without the deleted ones between them."""
    read, header = writer.database.read, writer.header
    live, n_live = read(lambda view: view.once(live_bitmap)), header.n_live

    def chunks() -> Iterator[Any]:
        for rows in row_chunks(live, chunk_rows(header)):
            yield read(read_rows, rows)
            if progress:
                progress("reclaiming", header.n_rows, n_live)

    drop_rows(writer)
    append_rows(writer, chunks())

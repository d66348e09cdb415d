"""What an index does for itself after a write, so that users need not call `optimize`."""

from hashdb.data.arguments import Progress
from hashdb.operations.cells import update_cells
from hashdb.operations.zones import update_zones
from hashdb.store.writer import Writer


def organise(
    writer: Writer, threads: int, *, thorough: bool = False, progress: Progress | None = None
) -> None:
    """Bring derived data up to date, in commits of its own. Call it after the write's commit.

    The work is bounded by the size of that write, unless `thorough` asks for the best result.
    """
    if not update_cells(writer, threads, thorough, progress, writer.appended + writer.deleted):
        update_zones(writer, thorough, progress, written=writer.appended)

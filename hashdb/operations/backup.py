"""`backup` and `vacuum`: compact copies of an index, beside it or in its place.

Neither holds anything of a deleted row. If one was ever deleted, all live rows are first written
afresh, and only pages that are in use are copied.
"""

from collections.abc import Callable
from pathlib import Path

from hashdb.data.arguments import Progress
from hashdb.operations.optimize import optimize
from hashdb.store import folders
from hashdb.store.database import Database, attach
from hashdb.store.datafile import Access
from hashdb.store.pages import verify_pages
from hashdb.store.writer import Writer


def backup(
    database: Database,
    dest: Path,
    check_copy: Callable[[Path], None],
    threads: int,
    progress: Progress | None,
) -> None:
    """Write a copy that appears at `dest` only once `check_copy` has passed it."""
    with folders.drafting(dest) as draft:
        verify_pages(database)
        folders.copy_database(database, draft)
        copy = attach(draft, Access.WRITE)
        try:
            if copy.read(lambda view: view.header.remnants):
                _purge_and_shrink(copy, threads, progress)
        finally:
            copy.detach()
        check_copy(draft)


def vacuum(database: Database, threads: int) -> None:
    """Replace the data file by a copy without its free pages."""
    verify_pages(database)
    _purge_and_shrink(database, threads, None)


def _purge_and_shrink(database: Database, threads: int, progress: Progress | None) -> None:
    with database.writing(Writer) as writer:
        if writer.header.remnants:
            database.while_closed(lambda: None)  # refuse before the work, if it can be told now
            optimize(writer, threads, progress)
        folders.shrink_database(database)

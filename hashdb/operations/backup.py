"""`backup` and `vacuum`: compact copies of an index, beside it or in its place."""

from collections.abc import Callable
from pathlib import Path

from hashdb.store import folders
from hashdb.store.database import Database
from hashdb.store.pages import verify_pages


def backup(database: Database, dest: Path, check_copy: Callable[[Path], None]) -> None:
    """Write a copy that appears at `dest` only once `check_copy` has passed it."""
    with folders.drafting(dest) as draft:
        verify_pages(database)
        folders.copy_database(database, draft)
        check_copy(draft)


def vacuum(database: Database) -> None:
    """Replace the data file by a copy without its free pages."""
    verify_pages(database)
    with database.writing(lambda _: None):
        folders.shrink_database(database)

"""Verify LMDB's own pages without handing them to LMDB, which could crash on damaged ones."""

from contextlib import nullcontext

from lmdb.verify import VerifyError, verify

from hashdb.store.database import Database
from hashdb.store.datafile import Access
from hashdb.store.failures import damaged, system_errors


def verify_pages(database: Database) -> None:
    """Writers wait meanwhile, because the walk needs a file at rest."""
    locks = database.access > Access.IMMUTABLE
    at_rest = database.writing(lambda _: None) if locks else nullcontext()
    with at_rest, system_errors(database.path):
        try:
            problems = verify(str(database.path))
        except VerifyError as error:
            problems = [str(error)]
    if problems:
        raise damaged(database.path, problems[0])

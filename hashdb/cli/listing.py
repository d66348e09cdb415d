"""The commands that list stored rows."""

from contextlib import ExitStack, closing
from itertools import islice

import click

from hashdb.cli import options, records
from hashdb.cli.opening import opened
from hashdb.cli.output import print_json_list, print_table, progress_bars, say
from hashdb.cli.selecting import parse_ids, parse_where

_ROWS_AT_ONCE = 4096


@click.command()
@options.index
@options.ids
@options.where
@click.option("--limit", type=options.POSITIVE, metavar="N", help="At most this many rows.")
@options.immutable
@options.scheduler
@options.as_json
def get(
    path: str,
    ids: tuple[str, ...],
    ids_file: str | None,
    where: tuple[str, ...],
    limit: int | None,
    immutable: bool,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Show stored rows, by id or by filter.

    With --limit alone it shows the oldest rows. JSON includes kept vectors.
    """
    by_id = bool(ids or ids_file)
    if by_id == bool(where or limit):
        raise click.UsageError("Choose the rows either by id, or with --where or --limit.")
    with opened(path, immutable=immutable, scheduler=scheduler) as index, ExitStack() as stack:
        stats = index.stats()
        if by_id:
            batches = [index.get(parse_ids(ids, ids_file, index))]
        else:
            size = min(limit or _ROWS_AT_ONCE, _ROWS_AT_ONCE)
            found = index.batches(size, where=parse_where(where, index))
            batches = stack.enter_context(closing(found))
        every = (row for batch in batches for row in records.of_rows(batch, stats, as_json))
        rows = islice(every, limit)
        if as_json:
            print_json_list(rows)
        else:
            own = ["id", "code"] if stats["n_bits"] else ["id"]
            lines = ([*map(row.get, own), *records.cells(row, stats)] for row in rows)
            print_table([*own, *records.headings(stats)], lines)


@click.command()
@options.index
@click.option(
    "--confirm",
    type=float,
    metavar="LIMIT",
    help="Link rows whose kept vectors are this close, or by cosine this similar.",
)
@click.option(
    "--metric",
    type=click.Choice(["l2", "cosine"]),
    help="How --confirm compares.  [default: cosine on a cosine index, else l2]",
)
@click.option(
    "--radius",
    type=click.IntRange(min=0),
    metavar="BITS",
    help="Link only rows whose codes are this close.",
)
@options.where
@options.flag("--pairs", "List the pairs, not the groups that they link.")
@options.flag("--distances", "List the pairs, each with its distance.")
@options.immutable
@options.as_json
def duplicates(
    path: str,
    confirm: float | None,
    metric: str | None,
    radius: int | None,
    where: tuple[str, ...],
    pairs: bool,
    distances: bool,
    immutable: bool,
    as_json: bool,
) -> None:
    """List groups of rows that are the same, or nearly so.

    With no option, those have equal vectors, or in an index of codes equal codes. A model that was
    trained on labels gives a class much the same code, so it needs --confirm.
    """
    with opened(path, immutable=immutable) as index, progress_bars() as progress:
        found = index.duplicates(
            radius,
            pairs=pairs or distances,
            confirm=confirm,
            metric=metric,
            where=parse_where(where, index),
            distances=distances,
            progress=progress,
        )
    if distances:
        found, apart = found
        lines = ([*pair.tolist(), far.item()] for pair, far in zip(found, apart, strict=True))
    else:
        lines = (group.tolist() for group in found)
    if as_json:
        print_json_list(lines)
    elif not len(found):
        say("No duplicates.")
    elif pairs or distances:
        print_table(["id", "other id", *["distance"] * distances], lines)
    else:
        print_table(["rows", "ids"], ([len(ids), ids] for ids in lines))

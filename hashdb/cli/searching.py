"""The commands that answer queries."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import click

from hashdb.cli import options, records
from hashdb.cli.opening import opened
from hashdb.cli.output import print_json_list, print_table, progress_bars
from hashdb.cli.selecting import parse_ids, parse_where

_HITS_AT_ONCE = 1 << 16
_QUERIES_AT_ONCE = 1024
_SEARCH_OPTIONS = ("k", "metric", "recall", "within", "radius", "rerank", "rescore")

Batch = tuple[list[Any], dict[str, Any]]
"""Some queries' names, and the arguments that pass those queries to the library."""


@click.command()
@options.index
@options.optional_files
@options.named("--like", "Query with this stored row, and leave it out of the hits.", True, "ID")
@click.option("--id", "ids", metavar="ID", multiple=True, help="The same, but it may be a hit.")
@click.option("--code", "hex_codes", metavar="HEX", multiple=True, help="Query with this code.")
@click.option("-k", type=options.POSITIVE, metavar="N", help="Hits per query.  [default: 10]")
@options.where
@options.named("--exclude", "Leave this row out of the hits. Repeatable.", True, "ID")
@options.search_metric
@options.recall
@click.option("--within", type=float, metavar="DISTANCE", help="Only hits this near or nearer.")
@click.option(
    "--radius",
    type=click.IntRange(min=0),
    metavar="BITS",
    help="Every row whose code is this close, not the top k.",
)
@click.option(
    "--rerank",
    type=options.POSITIVE,
    metavar="N",
    help="Find N candidates by their codes, and reorder them by kept vectors.",
)
@click.option(
    "--rescore",
    type=options.POSITIVE,
    metavar="N",
    help="Find N candidates by their codes, and reorder them by the query's real-valued scores.",
)
@options.flag("--brief", "Leave out labels, metadata and documents.")
@options.immutable
@options.scheduler
@options.reading
@options.as_json
def search(
    path: str,
    files: tuple[str, ...],
    like: tuple[str, ...],
    ids: tuple[str, ...],
    hex_codes: tuple[str, ...],
    where: tuple[str, ...],
    exclude: tuple[str, ...],
    brief: bool,
    immutable: bool,
    scheduler: str | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Find the rows nearest to vectors, a stored row or a code.

    Hits come in the order of the index's metric, the oldest first among equals. FILE is as for
    'build'.
    """
    given = {name: rest.pop(name) for name in _SEARCH_OPTIONS}
    how = {name: value for name, value in given.items() if value is not None}
    if sum(map(bool, (files, like, ids, hex_codes))) != 1:
        raise click.UsageError("Give the queries in one way: as FILE, --like, --id or --code.")
    if "radius" in how and (len(how) > 1 or like or exclude):
        raise click.UsageError(
            "--radius gives every row in reach of a code; it takes no -k, --like, --exclude or "
            "other order. For those, use --within."
        )
    with ExitStack() as stack:
        index = stack.enter_context(opened(path, immutable=immutable, scheduler=scheduler))
        stats = index.stats()
        how |= {"where": parse_where(where, index)}
        how |= {"include": [] if brief else records.included(stats)}
        if exclude:
            how["exclude"] = parse_ids(exclude, None, index)
        if files:
            batches = _from_files(stack, index, files, rest)
        elif like:
            names = parse_ids(like, None, index)
            batches = iter([(names, {"like": names})])
        elif ids:
            batches = iter([_from_rows(index, parse_ids(ids, None, index), how)])
        else:
            batches = iter([(list(hex_codes), {"codes": list(hex_codes)})])
        answers = _answers(index, batches, how)
        if as_json:
            print_json_list({"query": name, "hits": hits} for name, hits in answers)
            return
        own = ["id", "distance", *(["score"] if how.keys() & {"rerank", "rescore"} else [])]
        lines = (
            [name, rank, *map(hit.get, own), *([] if brief else records.cells(hit, stats))]
            for name, hits in answers
            for rank, hit in enumerate(hits, 1)
        )
        print_table(["query", "rank", *own, *([] if brief else records.headings(stats))], lines)


@click.command()
@options.index
@options.files
@click.option(
    "-k", type=options.POSITIVE, default=10, metavar="N", help="Rows that vote.  [default: 10]"
)
@options.where
@options.immutable
@options.scheduler
@options.reading
@options.as_json
def classify(
    path: str,
    files: tuple[str, ...],
    k: int,
    where: tuple[str, ...],
    immutable: bool,
    scheduler: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Label vectors or codes by a vote of their nearest rows.

    The confidence is the chance that the label is right. FILE is as for 'build'.
    """
    with ExitStack() as stack:
        index = stack.enter_context(opened(path, immutable=immutable, scheduler=scheduler))
        matching = parse_where(where, index)

        def lines() -> Iterator[tuple[Any, Any, float]]:
            for names, queries in _in_steps(_from_files(stack, index, files, reading), k):
                found = index.classify(k=k, where=matching, **queries)
                yield from zip(names, found.labels.tolist(), found.confidence.tolist(), strict=True)

        headings = ["query", "label", "confidence"]
        if as_json:
            print_json_list(dict(zip(headings, line, strict=True)) for line in lines())
        else:
            print_table(headings, ([*line, round(chance, 3)] for *line, chance in lines()))


def _from_files(
    stack: ExitStack, index: Any, files: tuple[str, ...], reading: dict[str, Any]
) -> Iterator[Batch]:
    from hashdb.cli.queries import query_batches

    # The bar would tangle with answers that go to the same terminal.
    progress = None if sys.stdout.isatty() else stack.enter_context(progress_bars())
    batches = stack.enter_context(query_batches(index, files, reading, progress))
    return ((names, {"Q": vectors, "codes": codes}) for names, vectors, codes in batches)


def _from_rows(index: Any, ids: list[Any], how: dict[str, Any]) -> Batch:
    """Stored rows as queries: their codes where those are searched, and else their vectors."""
    rows, reorders = index.get(ids), how.keys() & {"rerank", "rescore"}
    if reorders and rows.vectors is None:
        raise ValueError("reordering a search by --id needs an index with --keep-vectors")
    by_codes = reorders or "radius" in how or how.get("metric", index.metric) == "hamming"
    return ids, {"Q": rows.vectors, "codes": rows.codes if by_codes else None}


def _in_steps(batches: Iterator[Batch], hits_each: int) -> Iterator[Batch]:
    """Cut batches so that the hits of one take little memory."""
    step = min(_QUERIES_AT_ONCE, _HITS_AT_ONCE // hits_each + 1)
    for names, queries in batches:
        for start in range(0, len(names), step):
            some = slice(start, start + step)
            yield (
                names[some],
                {key: part[some] for key, part in queries.items() if part is not None},
            )


def _answers(
    index: Any, batches: Iterator[Batch], how: dict[str, Any]
) -> Iterator[tuple[Any, list[records.Record]]]:
    """Each query's name and hits."""
    find = index.search_radius if "radius" in how else index.search
    width = max(how.get(name, 1) for name in ("k", "rerank", "rescore"))
    for names, queries in _in_steps(batches, width):
        found = find(**queries, **how)
        if isinstance(found, list):
            hits = [records.of_hits(result) for result in found]
        else:
            hits = [records.of_hits(found, query) for query in range(len(names))]
        yield from zip(names, hits, strict=True)

"""The commands that find rows."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from hashdb.cli import options
from hashdb.cli.opening import opened
from hashdb.cli.output import (
    counted,
    print_json_list,
    print_table,
    progress_bars,
    say,
    shortened,
)
from hashdb.cli.selecting import parse_ids, parse_where

if TYPE_CHECKING:
    from hashdb.cli.queries import Queries

_HITS_AT_ONCE = 1 << 16
_QUERIES_AT_ONCE = 1024


@click.command()
@options.index
@options.optional_files
@click.option("--id", "ids", metavar="ID", multiple=True, help="Query with this stored row.")
@click.option("--code", "hex_codes", metavar="HEX", multiple=True, help="Query with this code.")
@click.option("-k", type=options.POSITIVE, metavar="N", help="Hits per query.  [default: 10]")
@click.option(
    "--radius", type=click.IntRange(min=0), metavar="BITS", help="Every row this close, not top k."
)
@options.where
@click.option(
    "--rerank", type=options.POSITIVE, metavar="N", help="Reorder N candidates by kept vectors."
)
@options.metric
@click.option(
    "--rescore",
    type=options.POSITIVE,
    metavar="N",
    help="Reorder N candidates by the query's real-valued scores.",
)
@options.flag("--brief", "Leave out labels and metadata.")
@options.immutable
@options.scheduler
@options.reading
@options.as_json
def search(
    path: str,
    files: tuple[str, ...],
    ids: tuple[str, ...],
    hex_codes: tuple[str, ...],
    k: int | None,
    radius: int | None,
    where: tuple[str, ...],
    rerank: int | None,
    metric: str,
    rescore: int | None,
    brief: bool,
    immutable: bool,
    scheduler: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Find the rows nearest to vectors, a stored row or a code.

    Hits come by Hamming distance, the oldest first among equals. FILE is as for 'build'.
    """
    if bool(files) + bool(ids) + bool(hex_codes) != 1:
        raise click.UsageError("Give the queries in one way: as FILE, with --id or with --code.")
    if radius is not None and (k or rerank or rescore):
        raise click.UsageError("--radius gives every row in reach; it takes no -k or reordering.")
    if scheduler and rerank:
        raise click.UsageError("An index on a cluster keeps no vectors to --rerank by.")
    if metric != "l2" and not rerank:
        raise click.UsageError("--metric needs --rerank.")
    how: dict[str, Any] = {"k": k or 10} if radius is None else {"radius": radius}
    if rerank or rescore:
        how |= {"rerank": rerank, "rescore": rescore, "metric": metric}
    with ExitStack() as stack:
        index = stack.enter_context(opened(path, immutable=immutable, scheduler=scheduler))
        stats = index.stats()
        fields = [] if brief else _fields(stats)
        how |= {"where": parse_where(where, stats), "include": _included(fields)}
        if files:
            from hashdb.cli.queries import query_batches

            # The bar would tangle with hits that go to the same terminal.
            progress = None if sys.stdout.isatty() else stack.enter_context(progress_bars())
            queries = stack.enter_context(query_batches(index, files, reading, progress))
        elif ids:
            rows = index.get(parse_ids(ids, None, stats["id_kind"]))
            if (rerank or rescore) and rows.vectors is None:
                raise ValueError("reordering a search by --id needs an index with --keep-vectors")
            queries = iter([(rows.ids.tolist(), rows.vectors, rows.codes)])
        else:
            queries = iter([(list(hex_codes), None, list(hex_codes))])
        answers = _answers(index, queries, how)
        if as_json:
            print_json_list({"query": name, "hits": hits} for name, hits in answers)
        else:
            own = ["id", "distance", *(["score"] if rerank or rescore else [])]
            lines = (
                [name, rank, *(hit[column] for column in own), *_cells(hit, fields)]
                for name, hits in answers
                for rank, hit in enumerate(hits, 1)
            )
            print_table(["query", "rank", *own, *fields], lines)


@click.command()
@options.index
@options.ids
@options.where
@click.option("--limit", type=options.POSITIVE, metavar="N", help="At most this many rows.")
@options.immutable
@options.as_json
def get(
    path: str,
    ids: tuple[str, ...],
    ids_file: str | None,
    where: tuple[str, ...],
    limit: int | None,
    immutable: bool,
    as_json: bool,
) -> None:
    """Show stored rows, by id or by filter.

    With --limit alone it shows the oldest rows. JSON includes kept vectors.
    """
    by_id = bool(ids or ids_file)
    if by_id == bool(where or limit):
        raise click.UsageError("Choose the rows either by id, or with --where or --limit.")
    with opened(path, immutable=immutable) as index, ExitStack() as stack:
        stats = index.stats()
        if by_id:
            batches = [index.get(parse_ids(ids, ids_file, stats["id_kind"]))]
        else:
            found = index.batches(min(limit or 4096, 4096), where=parse_where(where, stats))
            batches = stack.enter_context(closing(found))
        rows = islice((row for batch in batches for row in _rows(batch, as_json)), limit)
        if as_json:
            print_json_list(rows)
        else:
            fields = _fields(stats)
            lines = ([row["id"], row["code"], *_cells(row, fields)] for row in rows)
            print_table(["id", "code", *fields], lines)


@click.command()
@options.index
@click.option(
    "--radius",
    type=click.IntRange(min=0),
    default=0,
    metavar="BITS",
    help="How far apart the codes may be.  [default: 0]",
)
@click.option(
    "--confirm",
    type=float,
    metavar="LIMIT",
    help="Link only rows whose kept vectors are this close, or by cosine this similar.",
)
@options.distance_metric
@options.flag("--pairs", "List the pairs, not the groups that they link.")
@options.immutable
@options.as_json
def duplicates(
    path: str,
    radius: int,
    confirm: float | None,
    metric: str,
    pairs: bool,
    immutable: bool,
    as_json: bool,
) -> None:
    """List groups of rows with the same or nearly the same code.

    A model that was trained on labels gives a class much the same code, so it needs --confirm.
    """
    with opened(path, immutable=immutable) as index, progress_bars() as progress:
        found = index.duplicates(
            radius, pairs=pairs, confirm=confirm, metric=metric, progress=progress
        )
    groups = (group.tolist() for group in found)
    if as_json:
        print_json_list(groups)
    elif not len(found):
        say(f"No duplicates within {counted(radius, 'bit')}.")
    elif pairs:
        print_table(["id", "other id"], groups)
    else:
        print_table(["rows", "ids"], ([len(ids), ids] for ids in groups))


def _answers(
    index: Any, queries: Iterator[Queries], how: dict[str, Any]
) -> Iterator[tuple[Any, list[dict[str, Any]]]]:
    """Each query's name and hits, found a bounded number at a time."""
    width = max(how.get(name) or 1 for name in ("k", "rerank", "rescore"))
    step = min(_QUERIES_AT_ONCE, _HITS_AT_ONCE // width + 1)
    for names, vectors, codes in queries:
        for start in range(0, len(names), step):
            some = slice(start, start + step)
            Q, own = (None if part is None else part[some] for part in (vectors, codes))
            if "radius" in how:
                hits = [_hits(result, ...) for result in index.search_radius(Q, codes=own, **how)]
            else:
                result = index.search(Q, codes=own, **how)
                hits = [_hits(result, query) for query in range(len(result.ids))]
            yield from zip(names[some], hits, strict=True)


def _hits(result: Any, query: Any) -> list[dict[str, Any]]:
    """The hits of one query of a batch, or with `...` of a single result."""
    arrays = {
        "id": result.ids,
        "distance": result.distances,
        "score": result.scores,
        "label": result.labels,
    }
    columns = {name: array[query].tolist() for name, array in arrays.items() if array is not None}
    if result.metadata is not None:
        columns["metadata"] = result.metadata if query is ... else result.metadata[query]
    return _records(columns)


def _rows(rows: Any, with_vectors: bool) -> list[dict[str, Any]]:
    columns = {"id": rows.ids.tolist(), "code": [code.tobytes().hex() for code in rows.codes]}
    if rows.labels is not None:
        columns["label"] = rows.labels.tolist()
    columns["metadata"] = rows.metadata
    if with_vectors and rows.vectors is not None:
        columns["vector"] = rows.vectors.tolist()
    return _records(columns)


def _records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _fields(stats: dict[str, Any]) -> list[str]:
    return ["label"] * bool(stats["label_kind"]) + list(stats["columns"])


def _included(fields: list[str]) -> list[str]:
    return sorted({"labels" if name == "label" else "metadata" for name in fields})


def _cells(row: dict[str, Any], fields: list[str]) -> list[Any]:
    return [shortened((row if name == "label" else row["metadata"]).get(name)) for name in fields]

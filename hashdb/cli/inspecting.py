"""The commands that tell what an index holds and how well it searches."""

from dataclasses import asdict
from typing import Any

import click

from hashdb.cli import options
from hashdb.cli.opening import opened
from hashdb.cli.output import conclude, print_json, print_table, progress_bars, say, size
from hashdb.cli.pruning import judging_queries
from hashdb.cli.summary import contents, health, parts, warnings
from hashdb.data.paths import replacing, require_writable

_CURVE_BITS = 128


@click.command()
@options.index
@options.immutable
@options.scheduler
@options.as_json
def info(path: str, immutable: bool, scheduler: str | None, as_json: bool) -> None:
    """Show rows, the metric, the measured recall, bytes and the codes' health."""
    with opened(path, immutable=immutable, scheduler=scheduler) as index:
        stats = index.stats(health=True)
    if as_json:
        print_json(stats)
        return
    sizes = {name: size(n_bytes) for name, n_bytes in parts(stats).items()}
    for title, facts in {path: contents(stats), "Bytes": sizes, "Codes": health(stats)}.items():
        if facts:
            say(title)
            print_table(["", ""], ([f"  {name:<16}", value] for name, value in facts.items()))
    if "shards" in stats:
        say("Shards")
        lines = (
            [f"  {shard['worker']}", shard["path"], shard["rows"], size(shard["file_bytes"])]
            for shard in stats["shards"]
        )
        print_table(["  worker", "path", "rows", "file"], lines)
    for warning in warnings(stats):
        say(f"Note: {warning}")


@click.command()
@options.index
@options.files
@click.option(
    "-k",
    type=options.POSITIVE,
    metavar="N",
    help="[default: 10, or with labels to fit the classes]",
)
@options.flag("--neighbours", "Measure the true neighbours found, even if the queries have labels.")
@options.search_metric
@options.recall
@options.immutable
@options.scheduler
@options.reading
@options.as_json
def evaluate(
    path: str,
    files: tuple[str, ...],
    k: int | None,
    neighbours: bool,
    metric: str | None,
    recall: float | None,
    immutable: bool,
    scheduler: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Measure how well searches find what they should.

    If the queries and the index have labels, a hit counts when it shares one with its query. Else
    it counts when an exact search of the kept vectors finds it too. FILE is as for 'build'.
    """
    from hashdb.cli.queries import labelled_queries

    with opened(path, immutable=immutable, scheduler=scheduler) as index:
        vectors, codes, labels = labelled_queries(index, files, reading)
        if neighbours or (index.label_kind is None and index.keep_vectors):
            labels = None
        how = {"codes": codes, "metric": metric} | ({"recall": recall} if recall else {})
        with progress_bars() as progress:
            result = index.evaluate(vectors, labels, k, progress=progress, **how)
        if labels is not None and result.map == 0 and not index.count(_any_of(labels)):
            raise ValueError("no stored row has the label of any query; check how they are spelled")
    if as_json:
        print_json(asdict(result))
    elif labels is None:
        headings = ["queries", "k", "recall of the true neighbours"]
        print_table(headings, [[result.n_queries, result.k, f"{result.recall:.3f}"]])
    else:
        figures = [f"{value:.3f}" for value in (result.precision, result.recall, result.map)]
        headings = ["queries", "k", "precision", "recall", "mAP"]
        print_table(headings, [[result.n_queries, result.k, *figures]])


@click.command()
@options.index
@click.argument("page", required=False)
@click.option(
    "--queries",
    "files",
    metavar="FILE",
    multiple=True,
    help="Measure precision with these queries, not with stored rows.",
)
@click.option("-k", type=options.POSITIVE, metavar="N", help="Precision at this many hits.")
@options.overwrite
@options.immutable
@options.reading
@options.as_json
def report(
    path: str,
    page: str | None,
    files: tuple[str, ...],
    k: int | None,
    overwrite: bool,
    immutable: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Put the contents, the codes' health and their precision on one HTML page.

    PAGE is the index's name with .html unless given. It loads nothing from anywhere.
    """
    from hashdb.cli.page import render

    with opened(path, immutable=immutable) as index:
        page = page or f"{index.path.stem}.html"
        require_writable(page, overwrite)
        stats, trials = index.stats(health=True), []
        if stats["rows"] > 2 and stats["n_bits"]:
            how = judging_queries(index, files, reading) | {"k": k, "dry_run": True}
            with progress_bars() as progress:
                trials = [index.prune(progress=progress, **goal, **how) for goal in _goals(stats)]
        html = render(index, stats, trials)
    with replacing(page) as draft:
        draft.write_text(html, "utf-8", "backslashreplace")
    conclude(as_json, {"page": page}, f"Wrote {page}.")


def _any_of(labels: list[Any]) -> dict[str, Any]:
    """The filter for rows that have one of the queries' labels."""
    every = {one for own in labels for one in (own if isinstance(own, list) else [own])}
    return {"label": {"$in": list(every - {None})}}


def _goals(stats: dict[str, Any]) -> list[dict[str, Any]]:
    """The prunes to try for the report: a byte less, a half and a quarter."""
    n_bytes = stats["code_bytes"]
    lengths = {min(8 * n, _CURVE_BITS) for n in (n_bytes - 1, n_bytes // 2, n_bytes // 4) if n}
    return [{"n_bits": n_bits} for n_bits in sorted(lengths, reverse=True)] or [{"keep": 1}]

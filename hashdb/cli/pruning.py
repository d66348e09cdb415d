"""The command that shortens codes, and what it shows before it does."""

import sys
from dataclasses import asdict
from typing import Any

import click

from hashdb.cli import options
from hashdb.cli.opening import opened
from hashdb.cli.output import bar, conclude, counted, print_table, progress_bars, say


@click.command()
@options.index
@options.optional_files
@click.option("--bits", type=options.POSITIVE, metavar="N", help="The new length.")
@click.option(
    "--keep",
    type=options.SHARE,
    metavar="SHARE",
    help="Or the shortest length that keeps this share of the precision, such as 0.98.",
)
@click.option(
    "--keep-neighbours",
    type=options.SHARE,
    metavar="SHARE",
    help="Or, or also, this share of each query's top 10, such as 0.7.",
)
@click.option(
    "-k", type=options.POSITIVE, metavar="N", help="Judge by precision at this many hits."
)
@options.dry_run
@click.option("--yes", "-y", is_flag=True, help="Drop the bits without asking.")
@options.reading
@options.as_json
def prune(
    path: str,
    files: tuple[str, ...],
    bits: int | None,
    keep: float | None,
    keep_neighbours: float | None,
    k: int | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Shorten the model and every code, in place.

    It shows the precision at each length, the neighbours kept and the collisions, and asks before
    it drops bits. The queries are stored rows, or those of the files, which give fairer figures.
    """
    if (bits is None) == (keep is None and keep_neighbours is None):
        raise click.UsageError(
            "Pass either --bits, such as 16, or what to keep: --keep 0.98, --keep-neighbours 0.7."
        )
    if as_json and not (yes or dry_run):
        raise click.UsageError("With --json nobody is asked; pass --yes or --dry-run.")
    with opened(path, write=not dry_run) as index:
        goal = {"n_bits": bits, "keep": keep, "keep_neighbours": keep_neighbours}
        goal |= judging_queries(index, files, reading)
        with progress_bars() as progress:
            report = index.prune(k=k, dry_run=True, progress=progress, **goal)
        if not as_json:
            _print_curve(report)
            _print_losses(report)
        if report.shortens and not dry_run:
            if not (yes or _agrees(_question(report))):
                raise click.ClickException("nothing was changed; answer y, or pass --yes")
            with progress_bars() as progress:
                report = index.apply_prune(report, progress=progress)
    bits_left = counted(report.n_bits, "bit")
    if report.applied:
        outcome = f"Pruned {path} to {bits_left}. 'hashdb vacuum' shrinks its file."
    else:
        outcome = f"Would prune {path} to {bits_left}." if report.shortens else f"Kept {bits_left}."
    conclude(as_json, asdict(report), outcome)


def judging_queries(index: Any, files: tuple[str, ...], reading: dict[str, Any]) -> dict[str, Any]:
    """The arguments that make `prune` judge by the files' queries, if there are any."""
    if not files:
        return {}
    from hashdb.cli.queries import labelled_queries

    vectors, codes, labels = labelled_queries(index, files, reading)
    if index.model is not None and vectors is None:
        raise ValueError("this index has a model, so the queries must be vectors")
    return {"queries": codes if index.model is None else vectors, "labels": labels}


def _print_curve(report: Any) -> None:
    last = len(report.curve)
    lengths = [n for n in (1, 2, 4, *range(8, last, 8 * (last // 128 + 1))) if n < last]
    points = {n: report.curve[n - 1] for n in (*lengths, last)}
    points[report.bits_before] = report.precision_before
    notes = {report.n_bits: "chosen", report.bits_before: "now"}
    print_table(
        ["bits", "precision", "", ""],
        ([n, f"{value:9.3f}", bar(value), notes.get(n)] for n, value in points.items()),
    )
    say()


def losses(report: Any) -> dict[str, tuple[str, str]]:
    """Each measure of a prune, before and after it."""
    shares = {
        "neighbours kept, of the top 10": (1, report.neighbours_kept),
        "collisions: rows that share a code": (report.collisions_before, report.collisions_after),
        "rows in their own top 10": (report.self_found_before, report.self_found_after),
    }
    precision = (f"{report.precision_before:.3f}", f"{report.precision_after:.3f}")
    return {f"precision at {report.k:,} by {report.truth}": precision} | {
        name: (f"{before:.0%}", f"{after:.0%}") for name, (before, after) in shares.items()
    }


def _print_losses(report: Any) -> None:
    if report.shortens:
        headings = ["", counted(report.bits_before, "bit"), counted(report.n_bits, "bit")]
        print_table(headings, ([name, *figures] for name, figures in losses(report).items()))
    if report.note:
        say(report.note)


def _question(report: Any) -> str:
    return (
        f"Drop {report.bits_before - report.n_bits} bits for good, with "
        f"{report.neighbours_kept:.0%} of the neighbours kept and collisions in "
        f"{report.collisions_after:.0%} of the rows?"
    )


def _agrees(question: str) -> bool:
    sys.stdout.flush()
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # no answer can come
        click.echo(err=True)
        return False

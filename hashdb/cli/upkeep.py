"""The commands that change, verify or copy an index."""

import sys
from dataclasses import asdict
from typing import Any

import click

import hashdb
from hashdb.cli import options
from hashdb.cli.opening import opened
from hashdb.cli.output import (
    bar,
    conclude,
    counted,
    print_table,
    progress_bars,
    say,
    size,
)
from hashdb.cli.selecting import parse_ids, parse_where

dry_run = options.flag("--dry-run", "Tell what would happen, and change nothing.")


@click.command()
@options.index
@options.ids
@options.where
@dry_run
@options.as_json
def delete(
    path: str,
    ids: tuple[str, ...],
    ids_file: str | None,
    where: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete rows, by id or by filter."""
    if bool(ids or ids_file) == bool(where):
        raise click.UsageError("Choose the rows either by id or with --where.")
    with opened(path, write=not dry_run) as index:
        matching = parse_where(where, index.stats())
        chosen = None if where else list(set(parse_ids(ids, ids_file, index.id_kind)))
        if matching == {}:
            raise click.UsageError("--where needs a condition.")
        if not dry_run:
            count = index.delete(chosen, where=matching)
        else:
            count = index.count(matching) if where else int(index.contains(chosen).sum())
        rows, unknown = len(index), len(chosen) - count if chosen else 0
    conclude(
        as_json,
        {"deleted": count, "rows": rows, "dry_run": dry_run},
        f"{'Would delete' if dry_run else 'Deleted'} {counted(count, 'row')}; {path} has {rows:,}.",
        f"Not in the index: {counted(unknown, 'id')}." if unknown else "",
    )


@click.command()
@options.index
@options.optional_files
@click.option("--bits", type=options.POSITIVE, metavar="N", help="The new length.")
@click.option(
    "--keep",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="Or the shortest length that keeps this share of the precision, such as 0.98.",
)
@click.option(
    "-k", type=options.POSITIVE, metavar="N", help="Judge by precision at this many hits."
)
@dry_run
@click.option("--yes", "-y", is_flag=True, help="Drop the bits without asking.")
@options.reading
@options.as_json
def prune(
    path: str,
    files: tuple[str, ...],
    bits: int | None,
    keep: float | None,
    k: int | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Shorten the model and every code, in place.

    It shows the precision at each length, and asks before it drops bits. The queries are stored
    rows, or those of the files, which give fairer figures.
    """
    if (bits is None) == (keep is None):
        raise click.UsageError("Pass either --bits, such as 16, or --keep, such as 0.98.")
    if as_json and not (yes or dry_run):
        raise click.UsageError("With --json nobody is asked; pass --yes or --dry-run.")
    with opened(path, write=not dry_run) as index:
        report = plan_prune(index, files, reading, n_bits=bits, keep=keep, k=k)
        if not as_json:
            _print_curve(report)
            say(str(report))
        if report.shortens and not dry_run:
            if not (yes or _agrees(f"Drop {report.bits_before - report.n_bits} bits for good?")):
                raise click.ClickException("nothing was changed; answer y, or pass --yes")
            with progress_bars() as progress:
                report = index.apply_prune(report, progress=progress)
    done = f"Pruned {path} to {counted(report.n_bits, 'bit')}. 'hashdb vacuum' shrinks its file."
    conclude(as_json, asdict(report), done if report.applied else "")


@click.command()
@options.index
@options.immutable
@options.as_json
def check(path: str, immutable: bool, as_json: bool) -> None:
    """Verify everything that is stored."""
    with opened(path, immutable=immutable) as index, progress_bars() as progress:
        index.check(progress=progress)
        rows = len(index)
    conclude(as_json, {"ok": True, "rows": rows}, f"{path} is sound: {counted(rows, 'row')}.")


@click.command()
@options.index
@options.as_json
def optimize(path: str, as_json: bool) -> None:
    """Reclaim deleted rows, and organise the index for search."""
    with opened(path, write=True) as index, progress_bars() as progress:
        reclaimed = index.stats()["deleted_rows"]
        index.optimize(progress=progress)
    sentence = f"Optimized {path}, and reclaimed {counted(reclaimed, 'deleted row')}."
    conclude(as_json, {"reclaimed": reclaimed}, sentence)


@click.command()
@options.index
@options.as_json
def vacuum(path: str, as_json: bool) -> None:
    """Give free space back to the disk.

    It runs 'optimize' first. No other process may have the index open.
    """
    with opened(path, write=True) as index, progress_bars() as progress:
        before = index.stats()["file_bytes"]
        index.optimize(progress=progress)
        if progress:
            progress("copying", 0, 1)
        index.vacuum()
        after = index.stats()["file_bytes"]
    sentence = f"{path} went from {size(before)} to {size(after)}."
    conclude(as_json, {"bytes_before": before, "file_bytes": after}, sentence)


@click.command()
@options.index
@click.argument("dest")
@options.immutable
@options.as_json
def backup(path: str, dest: str, immutable: bool, as_json: bool) -> None:
    """Write a compact, verified copy while the index stays in use."""
    with opened(path, immutable=immutable) as index, progress_bars() as progress:
        if progress:
            progress("copying", 0, 1)
        index.backup(dest, progress=progress)
    with opened(dest, immutable=True) as copy:
        facts = {
            name: value for name, value in copy.stats().items() if name in ("rows", "file_bytes")
        }
    sentence = f"Copied {counted(facts['rows'], 'row')} to {dest}: {size(facts['file_bytes'])}."
    conclude(as_json, facts, sentence)


@click.command()
@options.index
@click.argument("file")
@options.where
@click.option("--format", metavar="NAME", help="parquet, csv, tsv or jsonl, if FILE does not tell.")
@options.overwrite
@options.immutable
@options.as_json
def export(
    path: str, file: str, where: tuple[str, ...], immutable: bool, as_json: bool, **how: Any
) -> None:
    """Write the rows to an ordinary file, and the model beside it.

    FILE is .parquet, .csv, .tsv or .jsonl, perhaps with .gz, .bz2, .xz or .zst, or - for stdout.
    The model goes to FILE.model, and 'hashdb build NEW FILE' makes the index again from the two.
    """
    if file == "-" and as_json:
        raise click.UsageError("The rows go to stdout; for JSON pass --format jsonl, not --json.")
    with opened(path, immutable=immutable) as index, progress_bars() as progress:
        matching = parse_where(where, index.stats())
        report = hashdb.export(index, file, where=matching, progress=progress, **how)
    if file != "-":
        model = report.model and str(report.model)
        beside = f", and the model to {model}" if model else ""
        sentence = f"Wrote {counted(report.rows, 'row')} to {file}{beside}."
        conclude(as_json, {"rows": report.rows, "model": model}, sentence)


def plan_prune(index: Any, files: tuple[str, ...], reading: dict[str, Any], **goal: Any) -> Any:
    """The report of a dry run, judged by the files' queries if there are any."""
    if files:
        from hashdb.cli.queries import labelled_queries

        vectors, codes, goal["labels"] = labelled_queries(index, files, reading)
        if index.model is not None and vectors is None:
            raise ValueError("this index has a model, so the queries must be vectors")
        goal["queries"] = codes if index.model is None else vectors
    with progress_bars() as progress:
        return index.prune(dry_run=True, progress=progress, **goal)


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


def _agrees(question: str) -> bool:
    sys.stdout.flush()
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # no answer can come
        click.echo(err=True)
        return False

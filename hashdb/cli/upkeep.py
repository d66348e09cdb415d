"""The commands that change, verify or copy an index."""

import time
from typing import Any

import click

import hashdb
from hashdb.cli import options
from hashdb.cli.opening import opened
from hashdb.cli.output import (
    conclude,
    counted,
    progress_bars,
    size,
)
from hashdb.cli.selecting import parse_ids, parse_where


@click.command()
@options.index
@options.ids
@options.where
@options.dry_run
@options.scheduler
@options.as_json
def delete(
    path: str,
    ids: tuple[str, ...],
    ids_file: str | None,
    where: tuple[str, ...],
    dry_run: bool,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Delete rows, by id or by filter."""
    if bool(ids or ids_file) == bool(where):
        raise click.UsageError("Choose the rows either by id or with --where.")
    with opened(path, write=not dry_run, scheduler=scheduler) as index:
        matching = parse_where(where, index)
        chosen = None if where else list(set(parse_ids(ids, ids_file, index)))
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
        matching = parse_where(where, index)
        report = hashdb.export(index, file, where=matching, progress=progress, **how)
    if file != "-":
        model = report.model and str(report.model)
        beside = f", and the model to {model}" if model else ""
        sentence = f"Wrote {counted(report.rows, 'row')} to {file}{beside}."
        conclude(as_json, {"rows": report.rows, "model": model}, sentence)


@click.command()
@options.as_json
def warmup(as_json: bool) -> None:
    """Compile every kernel now, so that no later run waits for it.

    Run it in the build step of an image, on the kind of CPU that will serve.
    """
    start = time.perf_counter()
    with progress_bars() as progress:
        hashdb.warmup(progress=progress)
    seconds = round(time.perf_counter() - start, 1)
    conclude(as_json, {"seconds": seconds}, f"Every kernel is compiled; that took {seconds} s.")

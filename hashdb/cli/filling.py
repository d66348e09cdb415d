"""The commands that train a model or read rows from files."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import click

import hashdb
from hashdb.cli import options
from hashdb.cli.opening import cluster, opened
from hashdb.cli.output import conclude, counted, progress_bars, size
from hashdb.cli.training import ModelOptions, describe, training_options
from hashdb.data.paths import require_writable

_VECTOR_TYPES = ("float32", "float16", "int8")
_metric = click.option(
    "--metric",
    type=click.Choice(["l2", "cosine", "ip", "hamming"]),
    help="What searches order by.  [default: hamming with labels, a model or --bits, else l2]",
)
_keep_vectors = click.option(
    "--keep-vectors",
    type=click.Choice(_VECTOR_TYPES),
    help="Store the vectors too; alone, as float32.  [default: only for l2, cosine and ip]",
)


class _KeepsVectors(click.Command):
    """Lets --keep-vectors stand without a type. Click would take the next argument for one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = [
            f"{word}=float32" if word == "--keep-vectors" and after not in _VECTOR_TYPES else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, args)


@click.command(cls=_KeepsVectors)
@options.index
@options.files
@options.model_file
@training_options
@_metric
@_keep_vectors
@options.upsert
@options.reading
@options.as_json
def build(
    path: str,
    files: tuple[str, ...],
    model_file: str | None,
    training: ModelOptions,
    metric: str | None,
    keep_vectors: str | None,
    upsert: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Make an index of some files, and train its model on them.

    Each FILE is .npy, .npz, .parquet, .csv, .tsv, .jsonl, .fvecs, .bvecs, .hdf5 or word vectors,
    perhaps compressed; a folder of Parquet files; or - for stdin. Columns with no other role
    become metadata. If the build fails, nothing is left at INDEX.
    """
    from hashdb.ingestion.building import build

    with progress_bars() as progress:
        report = build(
            path,
            files,
            model=training.model(model_file, progress),
            n_bits=training.bits,
            sample=training.sample,
            metric=metric,
            keep_vectors=keep_vectors,
            upsert=upsert,
            progress=progress,
            **reading,
        )
    with opened(path) as index:
        stats = index.stats()
    each = counted(stats["n_bits"], "bit")
    if stats["metric"] != "hamming":
        each = f"{counted(stats['n_features'], 'number')}, searched by {stats['metric']}"
    conclude(
        as_json,
        {name: stats[name] for name in ("rows", "n_bits", "metric", "file_bytes", "model")},
        f"Built {path}: {counted(stats['rows'], 'row')} of {each}, {size(stats['file_bytes'])}.",
        f"Columns: {report.layout}.",
        f"Model: {describe(stats['model'])}." if stats["n_bits"] else "",
    )


@click.command()
@click.argument("output", metavar="MODEL")
@options.files
@training_options
@options.overwrite
@options.scheduler
@options.reading
@options.as_json
def train(
    output: str,
    files: tuple[str, ...],
    training: ModelOptions,
    overwrite: bool,
    scheduler: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Train a model on some files and save it.

    Use it with 'build --model', 'create --model' or 'reencode --model'.
    """
    from hashdb.ingestion import train_from_files

    require_writable(output, overwrite)
    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(cluster().connect(scheduler))
            stack.enter_context(cluster().training_on(client))
        progress = stack.enter_context(progress_bars())
        model = train_from_files(
            files,
            training.model(None, progress),
            n_bits=training.bits,
            sample=training.sample,
            progress=progress,
            **reading,
        )
    model.save(output)
    facts = {name: getattr(model, name) for name in ("name", "n_bits", "n_features", "supervised")}
    facts["classes"] = len(model.classes)
    conclude(as_json, facts, f"Saved {output}: {counted(model.n_bits, 'bit')}, {describe(facts)}.")


@click.command(cls=_KeepsVectors)
@options.index
@options.model_file
@click.option("--bits", type=int, metavar="N", help="The length of codes that are made elsewhere.")
@_metric
@_keep_vectors
@options.scheduler
@options.as_json
def create(
    path: str,
    model_file: str | None,
    bits: int | None,
    metric: str | None,
    keep_vectors: str | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Make an empty index, for 'ingest' to fill.

    Without --model or --bits it finds the true neighbours of vectors of any one length.
    """
    model = None if model_file is None else hashdb.Encoder.load(model_file)
    settings: dict[str, Any] = {"n_bits": bits, "metric": metric, "keep_vectors": keep_vectors}
    with ExitStack() as stack:
        if scheduler is None:
            index = stack.enter_context(hashdb.HashIndex.create(path, model, **settings))
        else:
            client = stack.enter_context(cluster().connect(scheduler))
            index = cluster().ShardedIndex.create(client, path, model, **settings)
        bits, metric = index.n_bits, index.metric
    holds = f"codes of {bits} bits" if metric == "hamming" else f"vectors, searched by {metric}"
    conclude(as_json, {"n_bits": bits, "metric": metric}, f"Created {path} for {holds}.")


@click.command()
@options.index
@options.files
@options.upsert
@options.flag("--again", "Read the files from the start, even if they were ingested before.")
@options.scheduler
@options.reading
@options.as_json
def ingest(
    path: str,
    files: tuple[str, ...],
    upsert: bool,
    again: bool,
    scheduler: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Add the rows of some files to an index.

    If it is stopped, or meets a bad row, run it again: it goes on where it was, and adds no row
    twice. FILE is as for 'build'.
    """
    with opened(path, write=True, scheduler=scheduler) as index, progress_bars() as progress:
        if scheduler is None:
            report = hashdb.ingest(
                index, files, upsert=upsert, again=again, progress=progress, **reading
            )
        else:
            report = index.ingest(
                list(files), upsert=upsert, again=again, progress=progress, **reading
            )
        rows = len(index)
    skipped = f"Skipped {counted(report.skipped, 'row')} from an earlier run; --again reads them."
    conclude(
        as_json,
        asdict(report) | {"rows": rows},
        f"{'Wrote' if upsert else 'Added'} {counted(report.added, 'row')}; {path} has {rows:,}.",
        skipped if report.skipped else "",
        f"Columns: {report.layout}." if report.layout and report.added else "",
    )


@click.command()
@options.index
@options.files
@options.scheduler
@options.reading
@options.as_json
def update(
    path: str, files: tuple[str, ...], scheduler: str | None, as_json: bool, **reading: Any
) -> None:
    """Change labels, metadata or documents by id.

    Each FILE has ids and the columns to change, but no vectors. An empty cell clears a value. If
    an id is unknown, nothing changes.
    """
    with opened(path, write=True, scheduler=scheduler) as index, progress_bars() as progress:
        updated = hashdb.update_from_files(index, files, progress=progress, **reading)
    conclude(as_json, {"updated": updated}, f"Updated {counted(updated, 'row')}.")


@click.command()
@options.index
@options.optional_files
@options.model_file
@training_options
@options.flag("--row-numbers", "The files have no ids: their rows are ids 0, 1, 2 and so on.")
@options.reading
@options.as_json
def reencode(
    path: str,
    files: tuple[str, ...],
    model_file: str | None,
    training: ModelOptions,
    row_numbers: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Switch an index to another model, in place.

    The vectors are the kept ones, or those of the files, which must cover every id. Without
    --model, a new model is trained on them, at today's length unless --bits gives another.
    """
    from hashdb.cli.reencoding import reencode

    with opened(path, write=True) as index, progress_bars() as progress:
        before = index.n_bits
        if model_file is None:
            training = replace(training, bits=training.bits or before or None)
        reencode(
            index,
            files,
            model=training.model(model_file, progress),
            n_bits=training.bits,
            sample=training.sample,
            row_numbers=row_numbers,
            progress=progress,
            **reading,
        )
        stats = index.stats()
    conclude(
        as_json,
        {"bits_before": before} | {name: stats[name] for name in ("rows", "n_bits", "model")},
        f"Encoded {counted(stats['rows'], 'row')} again, from {before} bits to {stats['n_bits']}.",
        f"Model: {describe(stats['model'])}.",
    )

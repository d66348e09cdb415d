"""The arguments and options that several commands share."""

import codecs
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

Decorator = Callable[[Any], Any]
POSITIVE = click.IntRange(min=1)
SHARE = click.FloatRange(0, 1, min_open=True)


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, wrap: wrap(inner), reversed(decorators), command)


def _known_encoding(ctx: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        return name and codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name!r} is no encoding; try cp1252 or utf-16.") from None


def named(option: str, help: str, many: bool = False, metavar: str = "NAME") -> Decorator:
    return click.option(option, metavar=metavar, multiple=many, help=help)


def flag(option: str, help: str) -> Decorator:
    return click.option(option, is_flag=True, help=help)


index = click.argument("path", metavar="INDEX")
files = click.argument("files", metavar="FILE...", nargs=-1, required=True)
optional_files = click.argument("files", metavar="[FILE]...", nargs=-1)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run = flag("--dry-run", "Tell what would happen, and change nothing.")
overwrite = flag("--overwrite", "Replace the output if it exists.")
immutable = flag("--immutable", "Take no lock, as on a read-only disk. Nobody may be writing.")
upsert = flag("--upsert", "Let a row replace an earlier one with its id.")
model_file = click.option("--model", "model_file", metavar="FILE", help="A model from 'train'.")
scheduler = named("--scheduler", "Work on the Dask cluster at this address.", metavar="ADDRESS")
search_metric = click.option(
    "--metric",
    type=click.Choice(["l2", "cosine", "ip", "hamming"]),
    help="What orders the hits.  [default: the index's]",
)
recall = click.option(
    "--recall",
    type=SHARE,
    metavar="SHARE",
    help="The share of the true neighbours to find. 1 is exact.  [default: 0.98]",
)
where = named(
    "--where",
    """Only rows that match, as in 'price<50', 'label=shoe' or '{"size": {"$in": [8, 9]}}'.
    Repeat it to require several.""",
    many=True,
    metavar="FILTER",
)
ids = _together(
    click.argument("ids", metavar="[ID]...", nargs=-1),
    named("--ids-file", "A file of ids in any format, or - for stdin.", metavar="FILE"),
)

# These have the names of ReadOptions' fields, and commands pass them on as **reading.
reading = _together(
    named("--id-column", "The ids.  [default: a column called id, or else count up]"),
    named("--label-column", "The labels.  [default: a column called label]"),
    named("--document-column", "A text for each row, which is returned but not filtered on."),
    named("--vector-column", "The vector: a list column, or numeric ones as in 'e*'.", True),
    named("--code-column", "Ready-made codes: hex text, bytes or uint64."),
    flag("--codes", "The file holds ready-made codes, not vectors."),
    named("--ignore-column", "Leave this column out. Repeatable, and takes patterns.", True),
    named("--text-column", "Keep this column as text, even if it looks numeric.", True),
    named("--ids-file", "The ids, in a file of their own. One for each FILE.", True, "FILE"),
    named("--labels-file", "The labels, in the same way.", True, "FILE"),
    named("--unlabeled", "The label that means none, such as -1.", metavar="LABEL"),
    named("--format", "The format, such as csv or npy.gz, for stdin or an odd file name."),
    named("--separator", "What parts the cells of a CSV file.  [default: sniffed]", False, "CHAR"),
    click.option(
        "--skip-rows",
        type=click.IntRange(min=0),
        metavar="N",
        help="Rows of title above a CSV file's table.  [default: sniffed]",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a CSV file names its columns.  [default: sniffed]",
    ),
    click.option(
        "--quotes/--no-quotes",
        default=None,
        help="Whether quotes enclose a CSV file's cells, or are plain text.  [default: sniffed]",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        callback=_known_encoding,
        help="The encoding of text files.  [default: utf-8]",
    ),
    click.option("--batch-size", type=POSITIVE, metavar="N", help="Rows to handle at a time."),
)

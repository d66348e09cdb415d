"""Open a file of any format as a table."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from hashdb.ingestion import arrays
from hashdb.ingestion.delimited import WHOLE_LINE, open_delimited
from hashdb.ingestion.files import InputFile
from hashdb.ingestion.jsonl import open_json
from hashdb.ingestion.options import ReadOptions, as_list
from hashdb.ingestion.parquet import open_parquet
from hashdb.ingestion.table import Table, naming
from hashdb.ingestion.words import open_words


@contextmanager
def open_table(file: InputFile, options: ReadOptions, side: str = "") -> Iterator[Table]:
    """`side` is "id" or "label" for a file of just those, where a .txt has one on each line."""
    with ExitStack() as stack:
        with naming(file.name):
            table = _open(stack.enter_context(file.plain()), file, options, side, stack)
        yield table


def _open(path: Path, file: InputFile, options: ReadOptions, side: str, stack: ExitStack) -> Table:
    match file.format:
        case "npy":
            return arrays.open_npy(path, bool(side))
        case "npz":
            return arrays.open_npz(path, as_list(options.ignore_column))
        case "fvecs" | "bvecs":
            return arrays.open_vecs(path, "<f4" if file.format == "fvecs" else "u1")
        case "hdf5":
            return stack.enter_context(arrays.open_hdf5(path))
        case "parquet":
            return stack.enter_context(open_parquet(path, file.partition))
        case "jsonl":
            return open_json(path)
        case "tsv":
            options = replace(options, separator=options.separator or "\t")
        case "txt" if side:
            options = ReadOptions(separator=WHOLE_LINE, header=False, quotes=False, skip_rows=0)
        case "txt" if table := open_words(path, options):
            return table
    return open_delimited(path, options, side)

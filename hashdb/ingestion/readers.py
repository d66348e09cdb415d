"""Open a file of any format as a table, and put its name on whatever goes wrong."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from hashdb.ingestion import binary
from hashdb.ingestion.files import InputFile
from hashdb.ingestion.options import ReadOptions, as_list
from hashdb.ingestion.table import BadRow, InputError, Table

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


@contextmanager
def open_table(file: InputFile, options: ReadOptions, side: bool = False) -> Iterator[Table]:
    """`side` says that the file holds ids or labels, so a .txt has one on each line."""
    with ExitStack() as stack:
        with naming(file.name):
            path = stack.enter_context(file.plain())
            table = stack.enter_context(_open(path, file.format, options, side))
        yield table


@contextmanager
def naming(name: str, first_row: int = 0) -> Iterator[None]:
    """Report a fault as one of the file `name`, in a chunk that starts at `first_row`."""
    try:
        yield
    except InputError:
        raise
    except BadRow as fault:
        raise InputError(f"{name}, row {first_row + fault.position + 1}: {fault}") from None
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "such")
        raise InputError(
            f"{name}: it is not {encoding} text; name its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{name}: it is damaged or of another format ({error})") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: {error}") from None


def _open(
    path: Path, format: str, options: ReadOptions, side: bool
) -> AbstractContextManager[Table]:
    match format:
        case "npy":
            return binary.open_npy(path, side)
        case "npz":
            return binary.open_npz(path, as_list(options.ignore_column))
        case "fvecs" | "bvecs":
            return binary.open_vecs(path, "<f4" if format == "fvecs" else "u1")
        case "hdf5":
            return binary.open_hdf5(path)
        case "parquet":
            return binary.open_parquet(path)
    from hashdb.ingestion import text  # DuckDB takes a while to import

    if format == "jsonl":
        return text.open_json(path)
    if format == "txt" and side:
        return text.open_lines(path)
    if format == "tsv" and options.separator is None:
        options = replace(options, separator="\t")
    return text.open_delimited(path, options)

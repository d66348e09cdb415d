"""Input files: their format, and their plain bytes at a path that is safe to hand to a library."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import xxhash

from hashdb.ingestion.table import InputError

FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "txt",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".fvecs": "fvecs",
    ".bvecs": "bvecs",
    ".hdf5": "hdf5",
    ".h5": "hdf5",
}
TEXT_FORMATS = ("csv", "tsv", "txt", "jsonl")
COMPRESSIONS: dict[str, Callable[[Any, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, mode: (
        pa.CompressedInputStream(pa.OSFile(str(path)), "zstd")
        if mode == "rb"
        else pa.CompressedOutputStream(pa.OSFile(str(path), "wb"), "zstd")
    ),
}


@dataclass(frozen=True)
class InputFile:
    """`name` is for messages; `key` identifies the input from one run to the next."""

    name: str
    key: str
    path: Path
    format: str
    compression: str | None
    encoding: str | None

    def stamp(self) -> list[int]:
        """Changes whenever the file does, and sometimes when it doesn't."""
        status = self.path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]

    @contextmanager
    def plain(self) -> Iterator[Path]:
        """The uncompressed content, under a name that nothing can take for a pattern or a URL."""
        with TemporaryDirectory(prefix="hashdb-") as folder:
            path = Path(folder, "input")
            if self.compression is None and self.encoding is None:
                path.symlink_to(self.path)
            else:
                with COMPRESSIONS.get(self.compression or "", open)(self.path, "rb") as content:
                    _copy(content, path, self.encoding)
            yield path


def split_suffixes(name: str, format: str | None = None) -> tuple[str, str | None]:
    """The format and the compression that a file's name tells, unless `format` is given."""
    path = Path(name.lower())
    if format is not None:
        path = Path(f"input.{format}{path.suffix if path.suffix in COMPRESSIONS else ''}")
    compression = path.suffix if path.suffix in COMPRESSIONS else None
    suffix = Path(path.stem).suffix if compression else path.suffix
    if suffix not in FORMATS:
        known = ", ".join(dict.fromkeys(FORMATS.values()))
        problem = f"unknown format {format!r}" if format else "its name does not tell its format"
        if suffix in (".xls", ".xlsx", ".ods"):
            raise InputError(f"{name}: spreadsheets are not read; save it as CSV")
        raise InputError(f"{name}: {problem}; set --format to one of {known}")
    return FORMATS[suffix], compression


def input_file(
    given: str | os.PathLike[str], format: str | None, encoding: str | None, cleanup: ExitStack
) -> InputFile:
    """Describe a file. Standard input ("-") and pipes are saved first, until `cleanup` closes."""
    name = os.fspath(given)
    path = Path(name)
    if name == "-":
        name = "standard input"
    elif not path.exists():
        raise FileNotFoundError(f"{name}: no such file")
    elif path.is_dir():
        raise InputError(f"{name} is a folder; name the files in it, as in {path / '*.parquet'}")
    format, compression = split_suffixes(name, format)
    if os.fspath(given) != "-" and path.is_file():
        path = path.resolve()
        key = xxhash.xxh3_128_hexdigest(bytes(path))
    else:
        saved = Path(cleanup.enter_context(TemporaryDirectory(prefix="hashdb-")), "stream")
        with ExitStack() as stack:
            piped = os.fspath(given) == "-"
            key = _save(sys.stdin.buffer if piped else stack.enter_context(path.open("rb")), saved)
        path = saved
    encoding = encoding if format in TEXT_FORMATS else None
    return InputFile(name, key, path, format, compression, encoding)


def _save(stream: Any, path: Path) -> str:
    """Copy a stream to `path` and return the hash of its content."""
    digest = xxhash.xxh3_128()
    with path.open("wb") as saved:
        while block := stream.read(1 << 20):
            digest.update(block)
            saved.write(block)
    return digest.hexdigest()


def _copy(content: Any, path: Path, encoding: str | None) -> None:
    if encoding is None:
        with path.open("wb") as copy:
            shutil.copyfileobj(content, copy)
    else:
        with path.open("w", encoding="utf-8", newline="") as text:
            shutil.copyfileobj(TextIOWrapper(content, encoding, newline=""), text)

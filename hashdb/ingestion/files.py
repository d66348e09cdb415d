"""Input files: their format, their identity, and their bytes unpacked."""

import bz2
import gzip
import hashlib
import io
import lzma
import shutil
import sys
from codecs import EncodedFile
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import xxhash

from hashdb.errors import argument
from hashdb.ingestion.table import InputError

_NAMES = ("npy", "npz", "parquet", "csv", "tsv", "txt", "jsonl", "fvecs", "bvecs", "hdf5")
FORMATS = {f".{name}": name for name in _NAMES}
FORMATS |= {".pq": "parquet", ".vec": "txt", ".ndjson": "jsonl", ".json": "jsonl", ".h5": "hdf5"}
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
TEXT_FORMATS = ("csv", "tsv", "txt", "jsonl")
COMPRESSIONS: dict[Any, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


@dataclass(frozen=True)
class InputFile:
    """`name` is for messages; `key` identifies the input from one run to the next."""

    name: str
    key: str
    path: Path
    format: str
    compression: str | None
    encoding: str | None
    partition: dict[str, str | None]  # the values that folders such as label=cat give its rows

    def stamp(self) -> list[int]:
        """Changes whenever the file does, and sometimes when it doesn't."""
        status = self.path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    @contextmanager
    def plain(self) -> Iterator[Path]:
        """The uncompressed content, in a folder where more can be unpacked."""
        with TemporaryDirectory(prefix="hashdb-") as folder:
            path = Path(folder, "input")
            if self.compression is None and self.encoding is None:
                path.symlink_to(self.path)
            else:
                with COMPRESSIONS.get(self.compression, io).open(self.path, "rb") as content:
                    if self.encoding:
                        content = EncodedFile(content, "utf-8", self.encoding)
                    with path.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
            yield path


def split_suffixes(name: str, format: str | None = None) -> tuple[str, str | None]:
    """The format and the compression that a file's name tells, unless `format` is given."""
    path = Path(name.lower())
    if format is not None:
        path = Path(f"input.{format}{path.suffix if path.suffix in COMPRESSIONS else ''}")
    compression = path.suffix if path.suffix in COMPRESSIONS else None
    suffix = Path(path.stem).suffix if compression else path.suffix
    if suffix not in FORMATS:
        problem = f"unknown format {format!r}" if format else "its name does not tell its format"
        if suffix in (".xls", ".xlsx", ".ods"):
            raise InputError(f"{name}: spreadsheets are not read; save it as CSV")
        raise InputError(
            f"{name}: {problem}; set {argument('format')} to one of {', '.join(_NAMES)}"
        )
    return FORMATS[suffix], compression


def input_file(
    given: str, format: str | None, encoding: str | None, cleanup: ExitStack
) -> InputFile:
    """Describe a file. Standard input ("-") and pipes are saved first, until `cleanup` closes."""
    path, is_stdin = Path(given), given == "-"
    name = "standard input" if is_stdin else given
    if not (is_stdin or path.exists()):
        raise FileNotFoundError(f"{name}: no such file")
    format, compression = split_suffixes(name, format)
    folders = takewhile(lambda part: part.find("=") > 0, path.absolute().parts[-2::-1])
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders][::-1]
    partition = {key: None if text == _NO_PARTITION else text for key, text in pairs}
    if not is_stdin and path.is_file():
        path = path.resolve()
        key = xxhash.xxh3_128_hexdigest(bytes(path))
    else:
        saved = Path(cleanup.enter_context(TemporaryDirectory(prefix="hashdb-")), "stream")
        stream = sys.stdin.buffer if is_stdin else cleanup.enter_context(path.open("rb"))
        with saved.open("w+b") as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            key = hashlib.file_digest(copy, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
        path = saved
    encoding = encoding if format in TEXT_FORMATS else None
    return InputFile(name, key, path, format, compression, encoding, partition)

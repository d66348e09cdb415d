"""The options of every call that reads files."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hashdb.data.arguments import PathLike, whole_number
from hashdb.errors import argument

Files = PathLike | Sequence[PathLike]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read the input. Every call that takes files takes these as keywords.

    docs/ingestion.md explains each, under the name of its flag.
    """

    vector_column: str | Sequence[str] = ()
    code_column: str | None = None
    codes: bool = False
    id_column: str | None = None
    label_column: str | None = None
    document_column: str | None = None
    ignore_column: str | Sequence[str] = ()
    text_column: str | Sequence[str] = ()
    ids_file: Files = ()
    labels_file: Files = ()
    unlabeled: int | str | None = None
    format: str | None = None
    separator: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    quotes: bool | None = None
    encoding: str | None = None
    batch_size: int | None = None
    usual: Mapping[str, Any] = field(default_factory=dict)
    """What an index is used to, which applies where a file has such columns and none are named.

    The column of the "id", "label", "document", "code" and "vector"; the patterns to "ignore"; the
    names of the "features", in order; and those of the stored "metadata".
    """

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size, 1)
        if self.skip_rows is not None:
            whole_number("skip_rows", self.skip_rows, 0)
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"{argument('separator')} takes one character, got {self.separator!r}")


def file_names(files: Files) -> list[str]:
    """The names, with each folder replaced by the Parquet files in it, in the order of numbers."""
    names = []
    for name in as_list(files):
        if name == "-" or not Path(name).is_dir():
            names.append(name)
            continue
        found = [
            str(path)
            for path in Path(name).rglob("*", recurse_symlinks=True)
            if path.suffix.lower() in (".parquet", ".pq") and path.is_file()
            if not any(re.fullmatch(r"[._][^=]*", part) for part in path.relative_to(name).parts)
        ]
        if not found:
            raise FileNotFoundError(f"{name} is a folder with no Parquet files; name the files")
        names += sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
    return names


def as_list(value: Files) -> list[str]:
    values = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(item) for item in values]

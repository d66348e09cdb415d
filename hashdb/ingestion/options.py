"""The options of every call that reads files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hashdb.data.arguments import PathLike, brief, whole_number

Files = PathLike | Sequence[PathLike]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read the input. Every call that takes files takes these as keywords."""

    vector_column: str | Sequence[str] = ()
    code_column: str | None = None
    codes: bool = False
    id_column: str | None = None
    label_column: str | None = None
    ignore_column: str | Sequence[str] = ()
    text_column: str | Sequence[str] = ()
    ids_file: Files = ()
    labels_file: Files = ()
    unlabeled: int | str | None = None
    format: str | None = None
    separator: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    encoding: str | None = None
    batch_size: int | None = None
    usual: Mapping[str, Any] = field(default_factory=dict)
    """What an index is used to, which applies where a file has such columns and none are named.

    The column of the "id", the "label" and the "vector"; the patterns to "ignore"; and the names of
    the model's "features", in order.
    """

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size, 1)
        if self.skip_rows is not None:
            whole_number("skip_rows", self.skip_rows, 0)
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"the separator must be one character, got {brief(self.separator)}")


def as_list(value: Files) -> list[str]:
    values = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(item) for item in values]

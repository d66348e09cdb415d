"""What every file reader gives: named columns, read in chunks of rows, or a named fault."""

import csv
import zlib
from collections.abc import Callable, Collection, Generator, Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from lzma import LZMAError
from typing import Any, Literal, SupportsInt
from zipfile import BadZipFile

import pyarrow as pa

from hashdb.data.arrow import kind_of_type
from hashdb.errors import argument
from hashdb.ingestion.escaping import CODE

Shape = Literal["floats", "integers", "integer", "whole", "number", "other"]
"""What a column's cells look like: a list of floats or of integers, one number, or neither.

"whole" numbers are integers that are written as floats, such as 1.0.
"""

SCALARS = ("integer", "whole", "number")

Chunk = dict[str, Any]
"""Some rows, as an Arrow array or a NumPy array for each column."""

Chunks = Generator[Chunk]
_LISTS: dict[str | None, Shape] = {"float": "floats", "int": "integers"}
_NUMBERS: dict[str | None, Shape] = {"float": "number", "int": "integer"}
_DAMAGE = (EOFError, zlib.error, LZMAError, ZstdError, BadZipFile, pa.ArrowException)


class InputError(ValueError):
    """An input file cannot be read. The message names the file, and the row if there is one."""


class BadRow(ValueError):
    """A fault at a position in a chunk. Whoever knows the file and the offset reports it."""

    def __init__(self, position: SupportsInt, problem: str) -> None:
        super().__init__(problem)
        self.position = int(position)


@dataclass(frozen=True)
class Table:
    """An open file. `read(names, size)` yields those columns in chunks of at most `size` rows."""

    shapes: dict[str, Shape]
    read: Callable[[list[str], int], Chunks]
    types: dict[str, pa.DataType] = field(default_factory=dict)  # other columns spell their values
    heights: dict[str, int] | None = None  # each column's rows, where the file states them
    is_archive: bool = False  # its columns are separate arrays, which may differ in length
    row_bytes: int = 0
    metric: str | None = None  # the distance that the file says its vectors are compared by
    decimal_comma: bool = False
    escaped: bool = False  # an apostrophe marks text that would pass for another kind
    unsure_header: bool = False  # the name of its only column could be a value
    keys: Callable[[], Iterator[Collection[str]]] | None = None  # those that each row has

    @property
    def is_export(self) -> bool:
        return CODE in self.shapes


def typed_table(types: dict[str, pa.DataType], read: Any, **facts: Any) -> Table:
    def shape(type: pa.DataType) -> Shape:
        with suppress(TypeError):  # an unknown type is refused only if its column is read
            if kind_of_type(type) == "list":
                return _LISTS.get(kind_of_type(type.value_type), "other")
            return _NUMBERS.get(kind_of_type(type), "other")
        return "other"

    return Table({name: shape(type) for name, type in types.items()}, read, types, **facts)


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
        raise InputError(
            f"{name}: it is not {getattr(error, 'encoding', 'such')} text; name its encoding with "
            f"{argument('encoding')}, such as cp1252 or utf-16"
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{name}: it is damaged or of another format ({error})") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    except (ValueError, TypeError, RecursionError, csv.Error) as error:
        raise InputError(f"{name}: {error}") from None

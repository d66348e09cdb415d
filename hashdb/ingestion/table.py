"""What every file reader gives: named columns, read in chunks of rows."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsInt

Shape = Literal["floats", "integers", "integer", "number", "other"]
"""What a column's cells look like: a list of floats or of integers, one number, or neither.

Delimited text also tells the numbers that are all written as integers.
"""

Chunk = dict[str, Any]
"""Some rows, as an Arrow array or a NumPy array per column."""

Chunks = Generator[Chunk]

KindsByName = dict[str, str | None]
"""Per column: bool, int, float, text, list, "whole" (ints written as 1.0) or None (all gaps)."""


class InputError(ValueError):
    """An input file cannot be read. The message names the file, and the row if there is one."""


class BadRow(ValueError):
    """A fault at a position in a chunk. Whoever knows the file and the offset reports it."""

    def __init__(self, position: SupportsInt, problem: str) -> None:
        super().__init__(problem)
        self.position = int(position)


@dataclass(frozen=True)
class Table:
    """An open file.

    `survey(names)` gives the number of rows and the kinds of those columns, judged on every row.
    `read(names, size)` yields those columns in chunks of at most `size` rows.
    `heights` is set where the columns are separate arrays, which may differ in length, and then
    it tells the number of rows. A survey notes in `spoilt` the cell that alone keeps a column of
    numbers from being one.
    """

    shapes: dict[str, Shape]
    survey: Callable[[list[str]], tuple[int, KindsByName]]
    read: Callable[[list[str], int], Chunks]
    row_bytes: int = 0
    heights: dict[str, int] | None = None
    decimal_comma: bool = False
    escaped: bool = False
    spoilt: dict[str, BadRow] = field(default_factory=dict)

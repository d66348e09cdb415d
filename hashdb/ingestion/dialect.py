"""How a delimited file is laid out. DuckDB sniffs it, and its guess is checked so no row is lost.

The sniffer takes good rows for a title when a later row is longer, a first row with one bad cell
for a header, and pandas' header 0, 1, 2 for a row.
"""

import csv
import glob
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from hashdb.data.arguments import brief
from hashdb.ingestion.database import CSV_OPTIONS, Connection, plain_errors
from hashdb.ingestion.escaping import CODE
from hashdb.ingestion.options import ReadOptions
from hashdb.ingestion.table import Shape

_HEAD_ROWS = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_LIST = re.compile(
    r"(array\(|tensor\()?(\[|[({](?=.*,))\s*(np\.\w+\()?[-+]?(\.?\d|nan|inf)[^'\"]*[\])}]"
    r"|[-+]?\d\.\d[\d.eE+\-]*([ ,]+[-+]?\d\.\d[\d.eE+\-]*){2,}"
)
_TWO_NUMBERS = re.compile(r"\d+[;\t|]-?\d+")  # what 0,5;0,2 leaves when it is cut at the commas
_HEX = re.compile(r"(0x)?([0-9a-f]{2}){2,}", re.IGNORECASE)
_CLEAR_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?")
_CLEAR_DECIMAL_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    """`skip` counts the records before the first row. `padded`: a space follows each separator."""

    separator: str
    skip: int
    shapes: dict[str, Shape]
    row_bytes: int
    decimal_comma: bool
    padded: bool
    escaped: bool


def read_dialect(database: Connection, path: Path, options: ReadOptions) -> Dialect:
    def sniff(**known: Any) -> tuple[str, int, bool]:
        settings = "".join(f", {name} = ${name}" for name in known)
        query = f"""SELECT Delimiter, SkipRows, HasHeader FROM sniff_csv($path, {CSV_OPTIONS},
            sample_size = {_HEAD_ROWS}, auto_type_candidates = ['DOUBLE']{settings})"""
        with plain_errors():
            return database.execute(query, {"path": glob.escape(str(path)), **known}).fetchall()[0]

    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    with path.open(encoding="utf-8-sig", newline="") as file:
        if not any(map(str.strip, file)):
            raise ValueError("it is empty")
        lenient = {"null_padding": True, "ignore_errors": True}  # reading will name the bad rows
        separator = options.separator or sniff(**lenient)[0]
        file.seek(0)
        start = options.skip_rows or 0
        records = list(islice(csv.reader(file, delimiter=separator), start + _HEAD_ROWS))
    if options.skip_rows is None:
        with suppress(ValueError):
            start = sniff(delim=separator)[1]
        start = _title_rows(records, start)
    filled = {n: row for n, row in enumerate(records) if n >= start and _width(row)}
    if not filled:
        raise ValueError("it has no rows")
    start, (first, *rest) = min(filled), filled.values()
    header = options.header
    if header is None:
        sniffed = True
        with suppress(ValueError):
            sniffed = sniff(delim=separator, skip=start, **lenient)[2]
        header = _is_header(first, sniffed)
    if not header and options.separator is None and any(map(_TWO_NUMBERS.fullmatch, first)):
        raise ValueError(
            f"{separator!r} may not be what parts its cells; name that with --separator"
        )
    if header and not rest:
        raise ValueError("it has a header and no rows")
    rows = rest if header else [first, *rest]
    escaped = header and CODE in first
    names = _names(first if header else [""] * len(first), escaped)
    cells = [cell.strip() for row in rows for cell in row]
    return Dialect(
        separator,
        skip=start + header,
        shapes={
            name: _shape([row[n] for row in rows if n < len(row)]) for n, name in enumerate(names)
        },
        row_bytes=sum(map(len, cells)) // max(len(rows), 1),
        decimal_comma=any(map(_CLEAR_DECIMAL_COMMA.fullmatch, cells))
        and not any(map(_CLEAR_DECIMAL_POINT.fullmatch, cells))
        and not escaped,
        padded=len(first) > 1 and all(cell.startswith(" ") for cell in first[1:]),
        escaped=escaped,
    )


def _title_rows(records: list[list[str]], sniffed: int) -> int:
    """How many records stand above the header. None of them holds data."""
    above = list(takewhile(lambda row: _counts_columns(row) or not _holds_data(row), records))
    if len(above) == len(records):  # nothing tells rows from titles here
        return 0
    start = sniffed if sniffed < len(above) else 0
    # A spreadsheet pads its title to the table's width, so the sniffer takes it for the header.
    names = [n for n in range(start, len(above)) if _could_be_names(above[n])]
    return max(names, key=lambda n: _width(above[n]), default=start)


def _could_be_names(row: list[str]) -> bool:
    return _counts_columns(row) or not any(map(_is_data, row))


def _is_header(first: list[str], sniffed: bool) -> bool:
    if _counts_columns(first):
        return True
    if sniffed and any(_NUMBER.fullmatch(cell.strip()) for cell in first):
        words = [cell for cell in first if not _is_data(cell)]
        if words:
            raise ValueError(
                f"its first row has both numbers and {brief(words[0])}; mend that cell, or say "
                "what the row is with --header or --no-header"
            )
    return not any(map(_is_data, first))


def _width(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _holds_data(row: list[str]) -> bool:
    """Whether the row has a list, a code or several numbers. A title may have one number."""
    data = [cell.strip() for cell in row if _is_data(cell)]
    return len(data) > 1 or not all(map(_NUMBER.fullmatch, data))


def _counts_columns(row: list[str]) -> bool:
    """Whether the row's numbers are 0, 1, 2 and so on, which is how pandas names columns."""
    numbers = [cell.strip() for cell in row if _is_data(cell)]
    return len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]


def _is_data(cell: str) -> bool:
    cell = cell.strip()
    is_code = _HEX.fullmatch(cell) and len(cell) >= 16
    return bool(_NUMBER.fullmatch(cell) or _LIST.fullmatch(cell) or is_code)


def _names(cells: list[str], escaped: bool) -> list[str]:
    cells = [cell.removeprefix("'") if escaped else cell.strip() for cell in cells]
    unnamed = "unnamed{}" if any(cells) else "column{}"
    names = [cell or unnamed.format(n + 1) for n, cell in enumerate(cells)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} of its columns are called {name!r}; rename them")
    return names


def _shape(cells: list[str]) -> Shape:
    """Judged by the majority, so that one bad cell is reported and changes no column's role."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    lists = [cell for cell in cells if _LIST.fullmatch(cell)]
    if lists and 2 * len(lists) >= len(cells):
        return "floats" if any("." in cell for cell in lists) else "integers"
    numbers = sum(1 for cell in cells if _NUMBER.fullmatch(cell))
    if numbers > 1 and all(cell.lstrip("-").isdigit() for cell in cells):
        return "integer"
    return "number" if numbers and 2 * numbers >= len(cells) else "other"

"""What the first lines of a delimited file tell: its separator, title, header and columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, takewhile
from math import isclose
from statistics import mode

from hashdb.data.arguments import brief
from hashdb.errors import argument
from hashdb.ingestion.table import Shape

Row = list[str]

NUMBER = re.compile(r"\s*[-+]?((\d++[.,]?\d*+|\.\d+)(e[-+]?\d+)?|nan|inf)\s*", re.IGNORECASE)
_LIST = re.compile(
    r"\s*((array\(|tensor\()?(\[|[({](?=.*,))\s*(np\.\w+\()?[-+]?(\.?\d|nan|inf)[^'\"]*[\])}]"
    r"|[-+]?\d\.\d[\d.eE+\-]*+([ ,]++[-+]?\d\.\d[\d.eE+\-]*+){2,}+)\s*"
)
_LIST_START = re.compile(r"\s*\[\s*[-+]?[\d.][\d.eE+\-]*\s*")
_CODE = re.compile(r"\s*(0x)?([0-9a-f]{2}){8,}\s*", re.IGNORECASE)
_CLEAR_DECIMAL = re.compile(r"\s*-?(?:0([.,])\d+|\d+([.,])(?:\d\d?|\d{4,}))(?:[eE][-+]?\d+)?\s*")


def find_separator(lines: list[str]) -> str:
    """Prefer one that cuts all lines alike, and then the one that leaves the most data whole."""

    def merit(separator: str) -> tuple[bool, int, int]:
        rows = [row for row in csv.reader(lines, delimiter=separator) if _filled(row)] or [[]]
        width = mode(map(len, rows))
        usual = [row for row in rows if len(row) == width]
        data = [cell for row in usual[-3:] for cell in row if _is_data(cell)]
        if 2 * len(usual) < len(rows) or (separator == " " and sum(map(_is_data, usual[-1])) < 2):
            return False, -1, 0
        if width == 1:  # there 1,2 is two numbers, not one
            data = [cell for cell in data if not NUMBER.fullmatch(cell)]
        alike = len(usual) == len(rows) and width > 1 and not cuts_a_list(usual[-1])
        return alike, sum(len(cell) + 1 for cell in data), width

    return max(",;\t| ", key=merit)


def count_titles(rows: list[Row]) -> int:
    """How many rows stand above the header, or above the table if it has none."""
    width = mode(map(len, rows))
    above = list(takewhile(lambda row: not _holds_data(row), rows))
    if len(above) == len(rows):  # in a table of text, only a lone cell can be told from a header
        is_title = [_filled(row) == 1 < width and bool(row[0]) for row in rows]
        return 0 if all(is_title) else is_title.index(False)
    # A spreadsheet pads its title to the table's width, so the fullest row is the header.
    names = [
        n
        for n, row in enumerate(above)
        if (len(row) > 1 or width == 1) and not any(map(_is_data, row))
    ]
    if counts_from(rows[len(above)]) == 0 or not names:
        lone = [_filled(row) == 1 < width and not any(map(_is_data, row)) for row in above]
        return len(above) if names or all(lone) else 0
    return max(names, key=lambda n: _filled(above[n]))


def is_header(first: Row, below: list[Row]) -> bool:
    """Whether the first row names the columns of the rows below it."""
    if not any(map(_is_data, first)):
        return True
    pairs = list(zip(first, column_shapes(below, len(first)), strict=True))
    words = [cell for cell, shape in pairs if shape != "other" and not _is_data(cell)]
    numbers = [shape for cell, shape in pairs if _is_data(cell)]
    start, has_fractions = counts_from(first), "number" in numbers or "whole" in numbers
    whole = [int(cell) for cell in first if cell.strip().isdecimal() and len(cell) < 10]
    is_rising = whole == sorted(set(whole))
    if start == 0 and (has_fractions or len(numbers) < len(first) or len(numbers) > 8):
        return True  # pandas names columns 0, 1, 2 and so on
    if any(map(str.strip, words)):
        doubt = f"has both numbers and {brief(max(words, key=len))}, which may be a bad cell"
    elif start == 0 or (has_fractions and len(whole) == len(numbers) > 2 and is_rising):
        doubt = f"counts {whole[0]}, {whole[1]} and so on, which may be names or values"
    elif _is_evenly_spaced(first) and not all(map(_is_evenly_spaced, below[:3])):
        doubt = "has evenly spaced numbers, which may be names or values"
    else:
        return False
    raise ValueError(
        f"its first row {doubt}; say that it is a header with {argument('header', True)}, or a "
        f"row with {argument('header', False)}"
    )


def cuts_a_list(row: Row) -> bool:
    """Whether a list of numbers stands without quotes, so that the separator has cut it up."""
    return any(map(_LIST_START.fullmatch, row))


def counts_from(row: Row) -> int | None:
    """The first of the row's numbers, if it has several and each is one more than the last."""
    cells = [cell.strip() for cell in row if _is_data(cell)]
    if len(cells) < 2 or not cells[0].isdecimal() or len(cells[0]) > 9:
        return None
    start = int(cells[0])
    return start if cells == [str(start + n) for n in range(len(cells))] else None


def column_names(header: Row) -> list[str]:
    unnamed = "unnamed{}" if any(header) else "column{}"
    names = [cell or unnamed.format(n + 1) for n, cell in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} of its columns are called {name!r}; rename them")
    return names


def column_shapes(rows: list[Row], width: int) -> list[Shape]:
    """Judged by the majority, so that one bad cell is reported and changes no column's role."""

    def shape(cells: list[str]) -> Shape:
        lists = list(filter(_LIST.fullmatch, cells))
        if 2 * len(lists) >= max(len(cells), 1):
            return "floats" if any("." in cell for cell in lists) else "integers"
        if cells and all(cell.strip().lstrip("-").isdigit() for cell in cells):
            return "integer"
        numbers = list(filter(NUMBER.fullmatch, cells))
        if len(cells) > 1 and numbers == cells and all(map(float.is_integer, _floats(cells))):
            return "whole"
        return "number" if 2 * len(numbers) >= max(len(cells), 1) else "other"

    return [shape([row[n] for row in rows if row[n:] and row[n].strip()]) for n in range(width)]


def has_decimal_commas(rows: list[Row], separator: str) -> bool:
    """Whether some number has a comma that cannot group thousands, and none has such a point.

    Between commas, "8,10" is more often text, so there any point or list of numbers rules it out.
    """
    cells = [cell for row in rows for cell in row]
    found = filter(None, map(_CLEAR_DECIMAL.fullmatch, cells))
    against = (_LIST.fullmatch(cell) or ("." in cell and NUMBER.fullmatch(cell)) for cell in cells)
    return {n[1] or n[2] for n in found} == {","} and not (separator == "," and any(against))


def _is_evenly_spaced(row: Row) -> bool:
    steps = [second - first for first, second in pairwise(_floats(row))]
    return len(steps) > 1 and all(step and isclose(step, steps[0], rel_tol=1e-6) for step in steps)


def _floats(cells: list[str]) -> Iterator[float]:
    return (float(cell.strip().replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell))


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def _holds_data(row: Row) -> bool:
    """Whether the row has a list, a code or several numbers. A title may have one number."""
    data = list(filter(_is_data, row))
    return len(data) > 1 or not all(map(NUMBER.fullmatch, data))


def _is_data(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or _LIST.fullmatch(cell) or _CODE.fullmatch(cell))

"""The reader of CSV and TSV. Every line is a title, the header, a row or blank, or it is refused.

PyArrow parses the rows, and every cell comes out as text.
"""

import csv
import re
from codecs import BOM_UTF8
from functools import reduce
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hashdb.errors import argument
from hashdb.ingestion import dialect
from hashdb.ingestion.cells import first_uncastable
from hashdb.ingestion.escaping import CODE, LABEL
from hashdb.ingestion.options import ReadOptions
from hashdb.ingestion.table import BadRow, Chunks, Table

WHOLE_LINE = "\x1f"
"""As a separator, a character that text does not hold."""

_HEAD_LINES = 100
_BLOCK_BYTES = 16 << 20
_USUAL_NAMES = re.compile(r"(.*[_ ])?(id|sku|key|name|label|class|target|category)s?|y", re.I)


def open_delimited(path: Path, options: ReadOptions, side: str) -> Table:
    """In a `side` file of labels alone, a blank line is a missing label."""
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    with path.open(encoding="utf-8-sig", newline="") as file:
        skipped = "".join(islice(file, options.skip_rows or 0))
        lines = list(islice(file, _HEAD_LINES))
        if not any(map(str.strip, lines)):
            raise ValueError("it is empty")
        content = mmap(file.fileno(), 0, access=ACCESS_READ)
    start = len(BOM_UTF8) * (content[:3] == BOM_UTF8) + len(skipped.encode())
    separator = options.separator or dialect.find_separator(lines)
    quotes = spans = False
    if options.quotes is not False:
        known = options.quotes or CODE in lines[0]
        quotes, spans = _quoting(content, start, separator.encode(), known)
    parser = csv.reader(lines, delimiter=separator, quotechar='"' if quotes else None)
    ends, rows = [0], []  # the line after each row that is not blank
    for row in parser:
        if any(map(str.strip, row)):
            ends.append(parser.line_num)
            rows.append(row)
    if not rows:
        raise ValueError("it has no rows")
    titles = 0 if options.skip_rows is not None else dialect.count_titles(rows)
    first, *rest = rows[titles:]
    if first[0] == "#" and separator == " ":  # np.savetxt puts "# " before its header
        del first[0]
    header = options.header
    if header is None:
        header = dialect.is_header(first, rest)
    if header and not rest and not side:
        raise ValueError("it has a header and no rows")
    rows = rest if header else [first, *rest]
    if rows and dialect.cuts_a_list(rows[0]):
        raise ValueError("its lists of numbers hold the separator; write each inside quotes")
    if rest and len(rest[0]) != len(first):
        raise _misfit(ends[titles + 2], len(first), len(rest[0]))
    cells = [re.sub(r"^# (?=\S+$)", "", cell.strip()) if header else "" for cell in first]
    if is_export := header and CODE in first:
        cells = [cell.removeprefix("'") for cell in first]
    names = dialect.column_names(cells)
    shapes = dict(zip(names, dialect.column_shapes(rows, len(names)), strict=True))
    start += len("".join(lines[: ends[titles + header]]).encode())
    padded = separator == WHOLE_LINE or (
        len(first) > 1 and all(cell.startswith(" ") for cell in first[1:])
    )
    keeps_blanks = side == LABEL and len(names) == 1

    # Only all its cells together show that a row is blank, but few files have such a row.
    blanks = [end + separator.join([cell] * len(names)) for end in "\r\n" for cell in ("", '""')]
    whole = any(content.find(blank.encode(), max(start - 1, 0)) >= 0 for blank in blanks)
    parse: dict[str, Any] = {"delimiter": separator, "quote_char": quotes and '"'}
    parse |= {"ignore_empty_lines": not keeps_blanks, "newlines_in_values": spans}

    def read(wanted: list[str], size: int) -> Chunks:
        for block in _blocks(content, start, names, names if whole else wanted, parse):
            if whole and not keeps_blanks and all(column.null_count for column in block.columns):
                block = block.filter(reduce(pc.or_, map(pc.is_valid, block.columns)))
            for first in range(0, len(block), size):
                part = block.slice(first, size)
                yield {name: _text(part[name], padded) for name in wanted}

    sample = rows[:20] + rows[20::8]
    unsure = list(shapes.values()) == ["other"] and not _USUAL_NAMES.fullmatch(names[0])
    return Table(
        shapes,
        read,
        row_bytes=sum(map(len, lines)) // len(lines),
        decimal_comma=not is_export and dialect.has_decimal_commas(sample, separator),
        escaped=is_export,
        unsure_header=header and unsure,
    )


def _blocks(content: mmap, start: int, names: list[str], wanted: list[str], parse: Any) -> Any:
    from pyarrow import csv

    misfits = []

    def on_misfit(row: Any) -> str:
        if not row.text.replace(parse["delimiter"], "").strip():
            return "skip"
        misfits.append(row)
        return "error"

    end = len(content)
    while end > start and content[end - 1] in b"\r\n":
        end -= 1
    if end <= start:
        return
    try:
        yield from csv.open_csv(
            pa.py_buffer(content)[start:end],
            csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
            csv.ParseOptions(**parse, invalid_row_handler=on_misfit),
            csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.binary()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if not misfits:
            raise ValueError(f"a row is longer than {_BLOCK_BYTES >> 20} MiB ({error})") from None
        text = re.escape(misfits[0].text.encode())
        found = re.compile(rb"(?<![^\r\n])%b(?![^\r\n])" % text).search(content, start)
        line = _line(content, found.start() if found else start)
        raise _misfit(line, len(names), misfits[0].actual_columns) from None


def _misfit(line: int, expected: int, found: int) -> ValueError:
    return ValueError(f"line {line} does not have the table's {expected} cells, but {found}")


def _quoting(content: mmap, start: int, separator: bytes, known: bool) -> tuple[bool, bool]:
    """Whether quotes enclose cells, unlike in plain TSV, and whether some cell spans lines.

    PyArrow lets a stray quote run on to the next one, which would merge the rows between them.
    """

    def first_stray(inside: bytes) -> int:
        edge = re.escape(separator) + rb"\r\n"
        cell = rb'"(?:%b++|"")*+"(?![^%b])' % (inside, edge)
        pattern = rb'(?:%b|(?!"))(?:[^"]++|(?<=[^%b])"|%b)*+' % (cell, edge, cell)
        found = re.compile(pattern).match(content, start)
        return found.end() if found else start

    if content.find(b'"', start) < 0 or (place := first_stray(rb'[^"\r\n]')) == len(content):
        return True, False
    content.seek(max(content.rfind(b"\n", 0, max(content.rfind(b"\n", 0, place), 0)) + 1, start))
    counts = (line.count(separator) for line in iter(content.readline, b"") if line.strip())
    usual = next(counts)
    is_tab = separator == b"\t"
    lines_are_rows = not known and (usual or is_tab) and all(count == usual for count in counts)
    if is_tab and lines_are_rows:
        return False, False
    if not lines_are_rows and (place := first_stray(rb'[^"]')) == len(content):
        return True, True
    other = f", or {argument('quotes', True)} if the cell spans lines" if lines_are_rows else ""
    raise ValueError(
        f'line {_line(content, place)} has a quote that does not close with its cell; write " as '
        f'"" inside a quoted cell, or pass {argument("quotes", False)} if it is plain text{other}'
    )


def _line(content: mmap, place: int) -> int:
    return 1 + sum(1 for _ in re.compile(rb"\r\n?|\n").finditer(content, 0, place))


def _text(cells: pa.Array, padded: bool) -> pa.Array:
    """`padded` says that a space follows each separator."""
    try:
        cells = cells.cast(pa.string())
    except pa.ArrowInvalid:
        problem = f"it is not UTF-8; name the file's encoding with {argument('encoding')}"
        raise BadRow(first_uncastable(cells, pa.string()) or 0, problem) from None
    if padded:
        cells = pc.utf8_trim_whitespace(cells)
        return pc.if_else(pc.equal(cells, ""), None, cells)
    return cells

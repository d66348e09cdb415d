"""Readers of the text formats. DuckDB parses them, and every cell comes out as text.

SQL here is built from positions only; paths and names travel as parameters.
"""

import glob
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.arguments import brief
from hashdb.ingestion.cells import NUMBERS, common_kind, kind_of_text, spoilt_number
from hashdb.ingestion.database import CSV_OPTIONS, connect, plain_errors, stream
from hashdb.ingestion.dialect import read_dialect
from hashdb.ingestion.options import ReadOptions
from hashdb.ingestion.table import BadRow, Chunks, KindsByName, Shape, Table

_SURVEY_ROWS = 1 << 16
_SURVEY_BYTES = 1 << 25
_JSON_KINDS = {
    "NULL": None,
    "BOOLEAN": "bool",
    "UBIGINT": "int",
    "BIGINT": "int",
    "DOUBLE": "float",
}


@contextmanager
def open_delimited(path: Path, options: ReadOptions) -> Iterator[Table]:
    with connect() as database:
        dialect = read_dialect(database, path, options)
        positions = {name: n for n, name in enumerate(dialect.shapes)}
        blank = " AND ".join(f"c{n} IS NULL" for n in positions.values())
        parameters = {
            "path": glob.escape(str(path)),
            "separator": dialect.separator,
            "skip": dialect.skip,
            "columns": {f"c{n}": "VARCHAR" for n in positions.values()},
        }

        def read(names: list[str], size: int) -> Chunks:
            # Every column is fetched: DuckDB checks the encoding of those only.
            query = f"""FROM read_csv($path, delim = $separator, skip = $skip, columns = $columns,
                auto_detect = false, header = false, {CSV_OPTIONS}) WHERE NOT ({blank})"""
            for batch in stream(database, query, parameters, size):
                columns = [batch.column(positions[name]) for name in names]
                if dialect.padded:
                    columns = [_unpadded(column) for column in columns]
                yield dict(zip(names, columns, strict=True))

        yield _text_table(
            dialect.shapes, read, dialect.row_bytes, dialect.decimal_comma, dialect.escaped
        )


@contextmanager
def open_lines(path: Path) -> Iterator[Table]:
    """One value a line, with no header and no quoting."""

    def read(names: list[str], size: int) -> Chunks:
        with path.open(encoding="utf-8-sig") as file:
            values = _until_last_value(line.strip() or None for line in file)
            while some := list(islice(values, size)):
                yield {"line": pa.array(some, pa.string())}

    yield _text_table({"line": "other"}, read, 0, decimal_comma=False, escaped=False)


@contextmanager
def open_json(path: Path) -> Iterator[Table]:
    """An object or a list of numbers on each line, or one array of them."""
    with path.open(encoding="utf-8-sig") as file:
        head = file.read(1024)
    if re.match(r"\s*\[\s*[\[{]", head):
        form = "'array'"
    elif re.match(r"\s*[\[{] *\n", head):  # values that are spread over several lines
        form = "'unstructured'"
    else:  # a bad line comes as NULL, so that it can be named; DuckDB's own count is off by one
        form = "'newline_delimited', ignore_errors = true"
    rows = f"read_json_objects($path, format = {form})"
    source = {"path": glob.escape(str(path))}
    with connect() as database:
        query = f"SELECT json_structure(json), count(*) FROM {rows} GROUP BY ALL ORDER BY 2 DESC, 1"
        with plain_errors():
            found = database.execute(query, source).fetchall()
        if not found:
            raise ValueError("it is empty")
        if any(structure is None for structure, _ in found):
            query = f"SELECT row_number() OVER () FROM {rows} QUALIFY json IS NULL LIMIT 1"
            row = database.execute(query, source).fetchall()[0][0]
            raise BadRow(row - 1, "it is not one whole JSON value in UTF-8 on a line of its own")
        structures = [json.loads(structure) for structure, _ in found]
        n_rows = sum(count for _, count in found)
        bare = not isinstance(structures[0], dict)
        types: dict[str, list[Any]] = {"vector": structures} if bare else {}
        for structure in () if bare else structures:
            for name, type in structure.items() if isinstance(structure, dict) else ():
                types.setdefault(name, []).append(type)

        def survey(names: list[str]) -> tuple[int, KindsByName]:
            return n_rows, {name: common_kind(map(_json_kind, types[name])) for name in names}

        def read(names: list[str], size: int) -> Chunks:
            pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
            query = f"SELECT json_extract_string(json, $pointers) FROM {rows}"
            parameters = {**source, "pointers": ["$"] if bare else pointers}
            for batch in stream(database, query, parameters, size):
                yield {name: pc.list_element(batch[0], n) for n, name in enumerate(names)}

        shapes = {name: _json_shape(found) for name, found in types.items()}
        yield Table(shapes, survey, read, path.stat().st_size // n_rows)


def _text_table(
    shapes: dict[str, Shape], read: Any, row_bytes: int, decimal_comma: bool, escaped: bool
) -> Table:
    spoilt: dict[str, BadRow] = {}

    def survey(names: list[str]) -> tuple[int, KindsByName]:
        n_rows, kinds = 0, dict.fromkeys(names)
        counted = names or list(shapes)[:1]
        for chunk in read(counted, min(_SURVEY_ROWS, _SURVEY_BYTES // (row_bytes + 1) + 1)):
            for name in (name for name in names if kinds[name] != "text"):
                cells, before = chunk[name], n_rows if kinds[name] in NUMBERS else 0
                kinds[name] = common_kind([kinds[name], kind_of_text(cells, decimal_comma)])
                if kinds[name] == "text" and not escaped:
                    row = spoilt_number(cells, decimal_comma, before)
                    if row is not None:
                        spoilt[name] = BadRow(n_rows + row, _spoilt(name, cells[row].as_py()))
            n_rows += len(chunk[counted[0]])
        return n_rows, kinds

    return Table(shapes, survey, read, row_bytes, None, decimal_comma, escaped, spoilt)


def _until_last_value(values: Iterator[str | None]) -> Iterator[str | None]:
    blanks = 0
    for value in values:
        if value is None:
            blanks += 1
        else:
            yield from [*[None] * blanks, value]
            blanks = 0


def _spoilt(name: str, cell: str) -> str:
    return (
        f"column {name!r} has numbers, but also {brief(cell)}; write that as a plain number, "
        f"or keep the column as text with --text-column {shlex.quote(name)}"
    )


def _unpadded(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _json_kind(type: Any) -> str | None:
    if isinstance(type, str):
        return _JSON_KINDS.get(type, "text")
    return "list" if isinstance(type, list) else "text"


def _json_shape(types: list[Any]) -> Shape:
    """`types` holds the column's type in each form of row, the most common form first."""
    usual = next((type for type in types if type != "NULL"), "NULL")
    if isinstance(usual, list):
        kinds = {_json_kind(type[0]) for type in types if isinstance(type, list)}
        return "floats" if "float" in kinds else "integers" if "int" in kinds else "other"
    return "number" if _json_kind(usual) in ("int", "float") else "other"

"""DuckDB as a parser: a connection that loads nothing and writes nothing, and its complaints."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

LONGEST_LINE = 1 << 23
CSV_OPTIONS = f"""quote = '"', escape = '"', comment = '',
    max_line_size = {LONGEST_LINE}, buffer_size = {2 * LONGEST_LINE}"""

Connection = duckdb.DuckDBPyConnection


def connect() -> Connection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "threads": 1,  # more would parse far ahead of the reader, and keep it all in memory
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database


def stream(
    database: Connection, query: str, parameters: dict[str, Any], size: int
) -> Iterator[Any]:
    """A query's result as Arrow batches of at most `size` rows."""
    with plain_errors():
        for name, value in parameters.items():  # with parameters of its own, it would not stream
            database.execute(f"SET VARIABLE {name} = $value", {"value": value})
        relation = database.sql(re.sub(r"\$(\w+)", r"getvariable('\1')", query))
        reader: Any = relation.to_arrow_reader(size)
        yield from reader


@contextmanager
def plain_errors() -> Iterator[None]:
    """DuckDB's complaint as a one-line ValueError, without its advice on DuckDB's own options."""
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
        raise ValueError(_plain_message(str(error))) from None


def _plain_message(message: str) -> str:
    if line := re.search(r"CSV Error on Line: (\d+)", message):
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            if re.search(r"Original Line:[ \t\r]*\n", message):
                return f"line {line[1]} holds only spaces; delete them"
            more = "more" if int(counts[2]) > int(counts[1]) else counts[2]
            return f"line {line[1]} does not have the table's {counts[1]} cells, but {more}"
        if "unicode" in message.lower():
            return f"line {line[1]} is not UTF-8; name the file's encoding with --encoding"
        if "unterminated quote" in message:
            return f'line {line[1]} has a stray quote; write " as "" inside a quoted cell'
        if "Maximum line size" in message:
            return f"line {line[1]} is longer than {LONGEST_LINE >> 20} MiB"
        return f"line {line[1]} cannot be read as a row of the table"
    if "Error when sniffing" in message or "invalid state" in message:
        return (
            "it has an unclosed quote, or mixes Windows and Unix line ends; save it with one kind"
        )
    if found := re.search(r"Malformed JSON.*?\d: ([^.]*)", message):
        return f"it is not valid JSON ({found[1]})"
    return re.sub(r' ?(in |for )?(file )?"[^"]*/input"', "", message.splitlines()[0])

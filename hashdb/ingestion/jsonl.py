"""The reader of JSON: an object or a list of numbers on each line, or one array of them.

Every value comes out as the text that an exported CSV file would have for it.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.ingestion.cells import bare, matches
from hashdb.ingestion.dialect import column_shapes
from hashdb.ingestion.escaping import CODE, VECTOR
from hashdb.ingestion.table import BadRow, Chunks, Table

_HEAD_ROWS = 100
# These leave the values unparsed, so that a pass that needs no vectors takes little time.
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def open_json(path: Path) -> Table:
    """A bare list is the column "vector". A key that a row lacks is missing there."""
    samples: dict[str, list[list[str]]] = {}
    for n_rows, row in enumerate(_rows(path), 1):
        if n_rows <= _HEAD_ROWS or not row.keys() <= samples.keys():
            for name, text in row.items():
                samples.setdefault(name, []).append([str(text, "utf-8").replace("null", "")])
    if not samples:
        raise ValueError("it is empty")

    def read(names: list[str], size: int) -> Chunks:
        for rows in batched(_rows(path), size, strict=False):
            yield {name: _cells([row.get(name) for row in rows], CODE in samples) for name in names}

    return Table(
        {name: column_shapes(cells, 1)[0] for name, cells in samples.items()},
        read,
        heights=dict.fromkeys(samples, n_rows),
        row_bytes=path.stat().st_size // n_rows,
        escaped=True,
        keys=lambda: _rows(path),
    )


def _cells(values: list[Any], is_export: bool) -> pa.Array:
    """JSON has no times, and gaps are often written as words, so those strings get no mark."""
    cells = pa.array([value and bytes(value) for value in values], pa.large_string())
    if (quoted := pc.starts_with(cells, '"').fill_null(False)).true_count:
        texts = pa.array(json.loads(f"[{','.join(cells.filter(quoted).to_pylist())}]"), cells.type)
        is_text = is_export or pc.invert(matches(bare(texts), "time")).fill_null(False)
        texts = pc.if_else(is_text, pc.binary_replace_slice(texts, 0, 0, "'"), texts)
        cells, absent = pc.replace_with_mask(cells, quoted, texts), cells
    else:
        absent = cells
    return pc.if_else(pc.or_(pc.equal(absent, "null"), pc.equal(absent, "NaN")), None, cells)


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    """Each row's values by key, as JSON text."""
    for number, text in enumerate(_texts(path)):
        try:
            yield _split_object(text)
        except msgspec.DecodeError:  # a bare list, NaN as Python writes it, or a fault
            try:
                value = json.loads(str(text, "utf-8"))
                items = [(VECTOR, value)] if isinstance(value, list) else value.items()
            except json.JSONDecodeError, AttributeError:
                problem = "it is not one whole JSON object or list on a line of its own"
                raise BadRow(number, problem) from None
            yield {name: json.dumps(item).encode() for name, item in items}


def _texts(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        start = file.seek(len(BOM_UTF8) * (file.read(len(BOM_UTF8)) == BOM_UTF8))
        is_array = re.match(rb"\s*\[\s*[\[{\]]", head := file.peek())
        if not (is_array or re.match(rb"\s*[\[{][ \r]*\n", head)):
            yield from (line for line in file if not line.isspace())
            return
        with suppress(msgspec.DecodeError):
            content = memoryview(pa.memory_map(str(path)).read_buffer())[start:]
            if is_array:
                yield from _split_array(content)
                return
        text, end = file.read().decode(), 0  # values that are spread over several lines
        while place := re.compile(r"\S").search(text, end):
            value, end = json.JSONDecoder().raw_decode(text, place.start())
            yield from (json.dumps(row).encode() for row in (value if is_array else [value]))

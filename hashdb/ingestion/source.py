"""One input file with its side files, surveyed once and then read in checked batches."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.data.labels import parse_labels
from hashdb.ingestion.batch import Batch, Kinds
from hashdb.ingestion.cells import as_kind, is_list, is_text, to_arrow
from hashdb.ingestion.escaping import CODE, ID, metadata_name, unescape
from hashdb.ingestion.files import TEXT_FORMATS, InputFile
from hashdb.ingestion.layout import choose_layout, matching, side_column, without_blanks
from hashdb.ingestion.matrices import codes_from_column, vectors_from_column, vectors_from_columns
from hashdb.ingestion.options import ReadOptions
from hashdb.ingestion.readers import naming, open_table
from hashdb.ingestion.table import BadRow, Chunk, InputError, Table

_BATCH_BYTES = 64 << 20
_BATCH_ROWS = 1 << 18


class Source:
    """`sides` gives the side file of the role "id" or "label", where there is one."""

    def __init__(
        self, file: InputFile, sides: dict[str, InputFile], options: ReadOptions, queries: bool
    ) -> None:
        self.file, self.name = file, file.name
        self._sides, self._options, self._queries = sides, options, queries
        self._tables: dict[str, Table] | None = None
        self.stamp = self._stamp()

    @contextmanager
    def opened(self) -> Iterator[dict[str, Table]]:
        """The tables by role: "rows", and the side files'. Inside this block they stay open."""
        if self._tables is not None:
            yield self._tables
            return
        if self._stamp() != self.stamp:
            raise InputError(f"{self.name}: it changed while it was being read; run again")
        with ExitStack() as stack:
            tables = {"rows": stack.enter_context(open_table(self.file, self._options))}
            header = None if self.file.format in TEXT_FORMATS else self._options.header
            for role, file in self._sides.items():
                side = open_table(file, ReadOptions(header=header), side=True)
                tables[role] = stack.enter_context(side)
            self._tables = tables
            try:
                yield tables
            finally:
                self._tables = None

    def survey(self, stored: Kinds) -> None:
        """Find `layout`, `n_rows`, `kinds`, and the widths `n_features` and `code_bytes`."""
        with self.opened() as tables, naming(self.name):
            table = tables["rows"]
            layout = choose_layout(table, self._options, self._queries)
            self.n_rows, found = table.survey(layout.fields)
            self.is_archive = table.heights is not None
            if table.heights is not None:
                self.n_rows = table.heights[layout.matrices[0]]
            as_text = matching(table, self._options.text_column)
            found |= dict.fromkeys(as_text, "text")
            for name in layout.metadata:
                if name in table.spoilt and name not in (*as_text, *stored.columns):
                    raise table.spoilt[name]
            layout = self.layout = without_blanks(layout, found)
            self._columns = {"id": layout.id, "label": layout.label}
            own = {
                role: _role_kind(found[name], self.file)
                for role, name in self._columns.items()
                if name
            }
            for role, file in self._sides.items():
                own[role] = _role_kind(self._survey_side(role, tables[role]), file)
            self.has_ids = "id" in own
            columns = {self._stored_name(name): found[name] for name in layout.metadata}
            self.kinds = Kinds(own.get("id"), own.get("label"), columns)
            self.n_features: int | None = None
            self.code_bytes: int | None = None
            if self.n_rows:
                vectors, codes = self._matrices(next(table.read(layout.matrices, 1)), table)
                self.n_features = None if vectors is None else vectors.shape[1]
                self.code_bytes = None if codes is None else codes.shape[1]

    def batches(self, kinds: Kinds, checked: bool = True) -> Generator[Batch]:
        """Unless `checked`, vectors stay as they are stored, for a caller that checks them."""
        with self.opened() as tables:
            table, start = tables["rows"], 0
            size = self._options.batch_size or self._batch_rows(table)
            sides = {
                role: _Side(file.name, tables[role], self._side_columns(role, tables[role]), size)
                for role, file in self._sides.items()
            }
            chunks = table.read(
                list(dict.fromkeys(self.layout.matrices + self.layout.fields)), size
            )
            with closing(chunks):
                while start < self.n_rows:
                    with naming(self.name, start):
                        chunk = next(chunks, None)
                        if chunk is None:
                            raise ValueError("it changed while it was being read; run again")
                        chunk = {
                            name: cells[: self.n_rows - start] for name, cells in chunk.items()
                        }
                        batch = self._batch(start, chunk, tables, sides, kinds)
                        if checked:
                            batch = batch.checked()
                    yield batch
                    start += len(batch)

    def _stamp(self) -> list[list[int]]:
        return [file.stamp() for file in (self.file, *self._sides.values())]

    def _stored_name(self, column: str) -> str:
        return metadata_name(column) if self.layout.code == CODE else column

    def _survey_side(self, role: str, table: Table) -> str | None:
        with naming(self._sides[role].name):
            given = self._options.id_column if role == "id" else self._options.label_column
            name = self._columns[role] = side_column(table, role, given)
            n_rows, kinds = table.survey([name])
            n_rows = n_rows if table.heights is None else table.heights[name]
            if n_rows != self.n_rows:
                raise ValueError(
                    f"it has {n_rows:,} {role}s, but {self.name} has {self.n_rows:,} rows. "
                    "A .txt file has one on each line and no header; for a CSV file, see --header"
                )
            return kinds[name]

    def _side_columns(self, role: str, table: Table) -> list[str]:
        """The role's column, then any column of ids in a file of labels."""
        own = str(self._columns[role])
        if role == "id" or not self.has_ids or table.heights is not None:
            return [own]
        wanted = (ID, str(self._columns["id"]).lower())
        return [own, *[name for name in table.shapes if name != own and name.lower() in wanted][:1]]

    def _batch_rows(self, table: Table) -> int:
        row_bytes = max(4 * (self.n_features or 0), table.row_bytes)
        row_bytes *= 4 if self.file.format in TEXT_FORMATS else 1  # parsing makes copies
        row_bytes += (self.code_bytes or 0) + 64 * len(self.layout.fields)
        return min(_BATCH_ROWS, 1 << max((_BATCH_BYTES // (row_bytes + 1)).bit_length() - 1, 0))

    def _batch(
        self,
        start: int,
        chunk: Chunk,
        tables: dict[str, Table],
        sides: dict[str, _Side],
        kinds: Kinds,
    ) -> Batch:
        table, unlabeled = tables["rows"], self._options.unlabeled
        metadata = {
            stored: _typed(name, chunk[name], kinds.columns[stored], table)
            for name in self.layout.metadata
            for stored in [self._stored_name(name)]
        }
        batch = Batch(start, *self._matrices(chunk, table), None, None, metadata)
        for role, name in self._columns.items():
            if name is not None:
                cells, *keys = sides[role].take(len(batch)) if role in sides else [chunk[name]]
                owner, file = tables.get(role, table), self._sides.get(role, self.file)
                with naming(file.name, start):
                    if role == "id":
                        batch = replace(batch, ids=_ids(name, cells, kinds.id, owner))
                    else:
                        trim = file.format in TEXT_FORMATS and self.layout.code != CODE
                        labels = _labels(name, cells, kinds.label, owner, unlabeled, trim)
                        batch = replace(batch, labels=labels)
                    for key in keys:  # labels go by position, so their ids must agree
                        alike = pc.equal(_ids(ID, key, kinds.id, owner), batch.ids)
                        if (row := pc.index(alike, False).as_py()) >= 0:
                            raise BadRow(row, f"{self.name} has another id there; sort them alike")
        return batch

    def _matrices(self, chunk: Chunk, table: Table) -> tuple[np.ndarray | None, np.ndarray | None]:
        names, code = self.layout.vector, self.layout.code
        vectors = None
        if len(names) == 1 and table.shapes[names[0]] not in ("number", "integer"):
            vectors = vectors_from_column(names[0], chunk[names[0]], self.n_features)
        elif names:
            columns = {name: chunk[name] for name in names}
            vectors = vectors_from_columns(columns, table.decimal_comma)
        codes = None if code is None else codes_from_column(code, chunk[code], self.code_bytes)
        return vectors, codes


class _Side:
    """A side file's columns, handed out in step with the batches of its main file."""

    def __init__(self, file_name: str, table: Table, names: list[str], size: int) -> None:
        self._file_name = file_name
        self._chunks = ([chunk[name] for name in names] for chunk in table.read(names, size))
        self._ahead: list[Any] = []

    def take(self, n_rows: int) -> list[Any]:
        with naming(self._file_name):
            columns = self._ahead or next(self._chunks)
            while len(columns[0]) < n_rows:
                join = np.concatenate if isinstance(columns[0], np.ndarray) else pa.concat_arrays
                columns = [
                    join(list(pair)) for pair in zip(columns, next(self._chunks), strict=True)
                ]
        self._ahead = [cells[n_rows:] for cells in columns]
        return [cells[:n_rows] for cells in columns]


def _role_kind(kind: str | None, file: InputFile) -> str | None:
    """Typed floats are ints as pandas holds them; in text, 1e5 is not a number's spelling."""
    return "int" if kind == "float" and file.format not in TEXT_FORMATS else kind


def _typed(name: str, cells: Any, kind: str | None, table: Table) -> pa.Array:
    typed = as_kind(name, to_arrow(cells), kind, table.decimal_comma)
    return unescape(typed) if table.escaped and is_text(typed.type) else typed


def _ids(name: str, cells: Any, kind: str | None, table: Table) -> pa.Array:
    ids = _typed(name, cells, kind, table)
    missing = ids.is_null()
    if is_text(ids.type):
        missing = pc.or_kleene(missing, pc.equal(pc.binary_length(ids), 0))
    if missing.true_count:
        raise BadRow(pc.index(missing, True).as_py(), "its id is missing")
    return ids


def _labels(
    name: str, cells: Any, kind: str | None, table: Table, unlabeled: Any, trim: bool
) -> pa.Array:
    """One label or one list of them for each row. An indicator matrix becomes lists.

    `trim` drops the spaces around typed labels, which would make classes of their own.
    """
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        labels = pa.array(parse_labels(cells, len(cells)).to_array().tolist())
    else:
        labels = _typed(name, cells, kind, table)
    if trim and is_text(labels.type):
        labels = pc.utf8_trim_whitespace(labels)
        labels = pc.if_else(pc.equal(labels, ""), None, labels)
    if unlabeled is None or labels.null_count == len(labels):
        return labels
    if is_list(labels.type):
        kept = [[x for x in row or () if str(x) != str(unlabeled)] for row in labels.to_pylist()]
        return pa.array(kept)
    return pc.if_else(pc.equal(labels.cast(pa.string()), str(unlabeled)), None, labels)

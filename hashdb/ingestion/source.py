"""One input file with its side files, surveyed once and then read in checked batches."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hashdb.errors import argument
from hashdb.ingestion.cells import NUMBERS, as_ids, as_kind, as_labels, as_metadata
from hashdb.ingestion.escaping import CODE, ID, LABEL, metadata_name
from hashdb.ingestion.files import TEXT_FORMATS, InputFile
from hashdb.ingestion.kinds import Kinds, Tally, kind_of_typed
from hashdb.ingestion.layout import Purpose, choose_layout, is_unnamed, matching
from hashdb.ingestion.matrices import codes_from_column, vectors_from_column, vectors_from_columns
from hashdb.ingestion.options import ReadOptions, as_list
from hashdb.ingestion.readers import open_table
from hashdb.ingestion.table import SCALARS, BadRow, Chunk, InputError, Table, naming

_BATCH_BYTES = 64 << 20
_BATCH_ROWS = 1 << 18
_PARTS = ("vectors", "codes", "ids", "labels", "documents")


@dataclass(frozen=True)
class Batch:
    """Rows of one file, from its row `start` on. A part that the file lacks is None.

    Vectors and codes are matrices, and the rest are Arrow arrays; but metadata that is nested,
    mixed or read as times is a NumPy array of Python values.
    """

    start: int
    size: int
    vectors: np.ndarray | None
    codes: np.ndarray | None
    ids: Any
    labels: Any
    documents: Any
    metadata: dict[str, Any]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: slice) -> Batch:
        parts: Any = {n: x[rows] for n in _PARTS if (x := getattr(self, n)) is not None}
        metadata = {name: column[rows] for name, column in self.metadata.items()}
        own = range(self.start, self.start + self.size)[rows]
        return replace(self, start=own.start, size=len(own), metadata=metadata, **parts)

    def checked(self) -> Batch:
        """The batch with its vectors as finite float32, or BadRow."""
        if self.vectors is None:
            return self
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(self.vectors, np.float32)
        if not np.isfinite(vectors).all():
            row, column = np.argwhere(~np.isfinite(vectors))[0]
            problem = f"number {column + 1} of the vector is {self.vectors[row, column]}"
            raise BadRow(row, f"{problem}; mend or remove the row")
        return replace(self, vectors=vectors)

    def arguments(self) -> dict[str, Any]:
        """The keywords of `HashIndex.add` and `upsert`."""
        return {"X": self.vectors} | {
            name: getattr(self, name) for name in (*_PARTS[1:], "metadata")
        }


class Source:
    """`sides` gives the side file of the role "id" or "label", where there is one."""

    def __init__(
        self, file: InputFile, sides: dict[Any, InputFile], options: ReadOptions, purpose: Purpose
    ) -> None:
        self.file, self.name, self._options, self._purpose = file, file.name, options, purpose
        header = None if file.format in TEXT_FORMATS else options.header
        own = replace(options, separator=None, skip_rows=None, quotes=None, header=header)
        self._sides = {role: Source(side, {}, own, role) for role, side in sides.items()}
        self._table: Table | None = None
        self.n_features: int | None = None
        self.code_bytes: int | None = None
        self.stamp = [one.stamp() for one in (file, *sides.values())]

    @contextmanager
    def opened(self) -> Iterator[Table]:
        """The file as a table. Inside this block it stays open, and unpacked."""
        with ExitStack() as stack:
            if self._table is None:
                if self.file.stamp() != self.stamp[0]:
                    raise InputError(f"{self.name}: it changed while it was being read; run again")
                side = self._purpose if self._purpose in (ID, LABEL) else ""
                self._table = stack.enter_context(open_table(self.file, self._options, side))
                stack.callback(setattr, self, "_table", None)
            yield self._table

    def survey(self, stored: Kinds) -> None:
        """Find `layout`, `n_rows`, `kinds`, and the widths `n_features` and `code_bytes`."""
        with self.opened() as table, naming(self.name):
            layout = self.layout = choose_layout(table, self._options, self._purpose)
            self.is_archive, self.is_export = table.is_archive, table.is_export
            self.metric, self.unsure_header = table.metric, table.unsure_header
            found = self._judge(table, stored)
            # A separator at the end of each line makes a column with no name and no value.
            metadata = [name for name in layout.metadata if found[name] or not is_unnamed(name)]
            self.layout = replace(layout, metadata=metadata)
            columns = {self._stored_name(name): found[name] for name in metadata}
            self.kinds = Kinds(found.get(layout.id), found.get(layout.label), columns)
            self.has_ids = layout.id is not None or ID in self._sides
            if self.n_rows and layout.matrices:
                first = next(table.read(layout.matrices, 1))
                if layout.code == CODE and first[CODE][:1].tolist()[0] in (b"", "'", "0x"):
                    self.layout = replace(self.layout, code=None)  # its index had no model
                matrices = self._matrices(first, table)
                self.n_features, self.code_bytes = (
                    m if m is None else m.shape[1] for m in matrices
                )
        for role, side in self._sides.items():
            side.survey(stored)
            one_short = side.n_rows == self.n_rows - 1 and side._options.header is None
            if side.unsure_header and (one_short or self._options.header is False):
                side._options = replace(side._options, header=False)
                side.survey(stored)
            if side.n_rows != self.n_rows:
                raise InputError(
                    f"{side.name}: it has {side.n_rows:,} {role}s, but {self.name} has "
                    f"{self.n_rows:,} rows. A .txt file has one on each line and no header; for "
                    f"a CSV file, see {argument('header')}"
                )
            self.kinds = self.kinds._replace(**{role: getattr(side.kinds, role)})
            side.layout = side.layout if self.has_ids else replace(side.layout, id=None)

    def batches(self, kinds: Kinds, checked: bool = True) -> Generator[Batch]:
        """Unless `checked`, vectors stay as they are stored, for a caller that checks them."""
        with self.opened() as table, ExitStack() as stack:
            sides = {
                role: stack.enter_context(closing(side.batches(kinds)))
                for role, side in self._sides.items()
            }
            ahead: dict[str, Batch] = {}
            for start, chunk in self._chunks(table, self.layout.columns, self.n_rows):
                with naming(self.name, start):
                    batch = self._batch(start, chunk, table, kinds)
                    batch = batch.checked() if checked else batch
                while batch:  # each file is cut into batches of its own
                    ahead = {role: ahead.get(role) or next(sides[role]) for role in sides}
                    size = min(map(len, [batch, *ahead.values()]))
                    yield self._joined(batch[:size], {role: ahead[role][:size] for role in sides})
                    batch, ahead = batch[size:], {role: ahead[role][size:] for role in sides}

    def _chunks(
        self, table: Table, names: list[str], n_rows: int | None
    ) -> Iterator[tuple[int, Chunk]]:
        """Each chunk with the number of its first row, up to `n_rows` if that is known."""
        row_bytes = max(4 * (self.n_features or 0), table.row_bytes)
        row_bytes *= 4 if self.file.format in TEXT_FORMATS else 1  # parsing makes copies
        row_bytes += (self.code_bytes or 0) + 64 * len(self.layout.fields)
        size = min(_BATCH_ROWS, 1 << max((_BATCH_BYTES // (row_bytes + 1)).bit_length() - 1, 0))
        start, size = 0, (n_rows and self._options.batch_size) or size
        with closing(table.read(names, size)) as chunks:
            while start != n_rows:
                with naming(self.name, start):
                    if (chunk := next(chunks, None)) is None and n_rows is not None:
                        raise ValueError("it changed while it was being read; run again")
                if chunk is None:
                    return
                chunk = {name: cells[: n_rows and n_rows - start] for name, cells in chunk.items()}
                yield start, chunk
                start += len(chunk[names[0]])

    def _judge(self, table: Table, stored: Kinds) -> dict[Any, str | None]:
        """Count the rows, and return the kind of each column that is no matrix."""
        layout, texts = self.layout, as_list(self._options.text_column)
        if self._sides or self._purpose in (ID, LABEL):  # a name may be the other file's
            texts = [name for name in texts if name in table.shapes or "*" in name]
        self._texts = [*matching(table, texts), layout.document]
        names = [name for name in layout.fields if name not in self._texts]
        tallies = {name: Tally(table) for name in names if name not in table.types}
        self.n_rows = table.heights[layout.columns[0]] if table.heights else 0
        counted = list(tallies) or ([] if table.heights else list(table.shapes)[:1])
        for start, chunk in self._chunks(table, counted, None) if counted else ():
            for name, tally in tallies.items():
                tally.add(chunk[name], start)
            self.n_rows = start + len(chunk[counted[0]])
        found: dict[Any, str | None] = dict.fromkeys(layout.fields, "text")
        for name in names:
            role = {layout.id: ID, layout.label: LABEL}.get(name, "metadata")
            with _about_column(name):
                typed = name not in tallies
                found[name] = (
                    kind_of_typed(table.types[name], role) if typed else tallies[name].kind(role)
                )
            is_known = stored.id == "text" if role == ID else stored.columns.get(name)
            if not (typed or is_known or table.is_export):
                tallies[name].refuse_strays(name, role)
        return found

    def _stored_name(self, column: str) -> str:
        return metadata_name(column) if self.is_export else column

    def _batch(self, start: int, chunk: Chunk, table: Table, kinds: Kinds) -> Batch:
        id, label, document = self.layout.id, self.layout.label, self.layout.document
        metadata = {}
        for name in self.layout.metadata:
            stored = self._stored_name(name)
            kind = own = self.kinds.columns[stored]
            if not table.escaped or own in ("time", "gaps"):  # else the cells tell their own kind
                kind = "text" if name in self._texts else kinds.columns[stored]
            if table.escaped and own == "gaps" and kind not in (*NUMBERS, "time"):
                kind = "text"  # only among numbers and times is JSON's "n/a" missing
            with _about_column(name):
                read = as_kind if name in self._texts else as_metadata
                metadata[stored] = read(name, chunk[name], kind, table)
        return Batch(
            start,
            len(chunk[self.layout.columns[0]]),
            *self._matrices(chunk, table),
            id and as_ids(id, chunk[id], kinds.id, table),
            label and as_labels(label, chunk[label], kinds.label, table, self._options.unlabeled),
            document and as_kind(document, chunk[document], "text", table),
            metadata,
        )

    def _joined(self, batch: Batch, sides: dict[str, Batch]) -> Batch:
        batch = replace(batch, **{f"{role}s": getattr(sides[role], f"{role}s") for role in sides})
        if LABEL in sides and sides[LABEL].ids is not None and batch.ids is not None:
            row = pc.index(pc.equal(sides[LABEL].ids, batch.ids), False).as_py()
            if row >= 0:  # labels go by position, so their ids must agree
                with naming(self._sides[LABEL].name, batch.start):
                    raise BadRow(row, f"{self.name} has another id there; sort them alike")
        return batch

    def _matrices(self, chunk: Chunk, table: Table) -> tuple[Any, Any]:
        names, code, vectors = self.layout.vector, self.layout.code, None
        if len(names) == 1 and table.shapes[names[0]] not in SCALARS:
            vectors = vectors_from_column(names[0], chunk[names[0]], self.n_features)
        elif names:
            vectors = vectors_from_columns(
                {name: chunk[name] for name in names}, table.decimal_comma
            )
        if code is None:
            return vectors, None
        cells = as_kind(code, chunk[code], "text", table) if table.escaped else chunk[code]
        if table.escaped and table.shapes[code] == "integer":  # numbers in JSON, so not hex
            cells = pa.array([x and int(x) % 2**64 for x in cells.tolist()], pa.uint64())
        return vectors, codes_from_column(code, cells, self.code_bytes)


@contextmanager
def _about_column(name: str) -> Iterator[None]:
    try:
        yield
    except BadRow:
        raise
    except (TypeError, ValueError) as error:
        advice = f"or leave it out with {argument('ignore_column', name)}"
        raise ValueError(f"column {name!r}: {error}, {advice}") from None

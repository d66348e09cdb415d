"""A part is the rows of one `add`, one block of a Dask array or one stretch of a file, encoded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dask.sizeof import sizeof

from hashdb.cluster.receipts import Receipt
from hashdb.cluster.routing import route
from hashdb.data.arguments import Progress
from hashdb.data.records import to_records
from hashdb.data.results import Rows
from hashdb.errors import ConflictError
from hashdb.model.encoder import Encoder
from hashdb.operations import add
from hashdb.store.header import Header


class Outline(NamedTuple):
    """All that the client needs to know of a part. `header` has the kinds of its values."""

    header: Header
    size: int
    has_ids: bool
    receipt: Receipt
    first_id: int | None = None  # of the automatic ids, once they are reserved
    name: str = "the batch"
    position: dict[str, Any] | None = None  # in the part's file, after its last row
    worker: str | None = None  # that read the file


@dataclass
class Part:
    """Rows that came without ids are numbered from 0 until `cut` gives them theirs.

    `rest` yields the following batches of the part's file. It stays behind if the part travels.
    """

    rows: Rows
    outline: Outline
    rest: Iterator[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.rows, self.outline)


def encode_rows(
    header: Header,
    model: Encoder | None,
    batch: add.NewRows,
    threads: int,
    progress: Progress | None = None,
) -> Rows:
    """A batch of at least one row, in the form that `add_rows` takes."""
    ids = add.next_ids(replace(header, next_id=0), batch.size) if batch.ids is None else batch.ids
    columns = {name: field.values for name, field in batch.fields.items()}
    pieces = add.encoded_rows(header, batch, ids, columns, model, threads, progress)
    rows = Rows.concatenate(list(pieces))
    if rows.vectors is not None:
        require_storable(header, rows.vectors)
    return replace(rows, model_digest=batch.model_digest)


def require_storable(header: Header, vectors: Any) -> None:
    """Refuse vectors beyond the range of float16 here, and not in just the shard that gets them."""
    if header.vector_type == "float16":
        to_records(vectors, header.vector_type)


def make_part(
    header: Header, rows: Rows, has_ids: bool, source: str | None = None, **origin: Any
) -> Part:
    """`source` names the file that the rows are from, and `origin` are fields of the outline."""
    kinds = replace(
        header,
        id_kind="text" if rows.ids.dtype == object else "int",
        label_kind=None if rows.label_sets is None else rows.label_sets.kind,
        n_features=0 if rows.vectors is None else rows.vectors.shape[1],
        columns=dict.fromkeys(rows.columns),
    )
    if has_ids and kinds.id_kind == "int":
        kinds.next_id = max(header.next_id, int(rows.ids.max()) + 1)
    return Part(rows, Outline(kinds, len(rows), has_ids, Receipt.new(source), **origin))


def cut(n_shards: int, outline: Outline, part: Part) -> list[Rows]:
    """Each shard's piece."""
    if outline.position != part.outline.position:  # Dask has read it again, after a lost worker
        raise ConflictError(f"{outline.name} changed while it was being ingested")
    rows = part.rows
    if outline.first_id is not None:
        rows = replace(rows, ids=rows.ids + outline.first_id)
    return [rows.take(own) for own in route(rows.ids, n_shards)]


@sizeof.register(Part)
def _part_bytes(part: Part) -> int:
    return sizeof(part.rows)

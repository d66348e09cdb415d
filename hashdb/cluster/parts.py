"""A part is the rows of one `add`, one file or one block of a Dask array, encoded."""

import secrets
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dask.sizeof import sizeof

from hashdb.cluster.rows import join, no_rows, route, take, with_kinds
from hashdb.data.arguments import Progress
from hashdb.data.results import Rows
from hashdb.model.encoder import Encoder
from hashdb.operations import add
from hashdb.operations.stored_model import require_model
from hashdb.store.header import Header


class Outline(NamedTuple):
    """All that the client needs to know of a part. `header` has the kinds of its values.

    A shard notes the `token` as it commits its piece, so as never to take it twice. It keeps a
    file's token for good, under `source`, and of the others the newest.
    """

    header: Header
    size: int
    has_ids: bool
    token: str
    first_id: int | None = None  # of the automatic ids, once they are reserved
    name: str = "the batch"
    source: str | None = None
    position: dict[str, Any] | None = None  # what `hashdb.ingestion` knows a file's content by


@dataclass(frozen=True)
class Part:
    """Rows that came without ids are numbered from 0 until `cut` gives them theirs."""

    rows: Rows
    outline: Outline


def require_encodable(model: Encoder | None, batch: add.NewRows, upsert: bool) -> None:
    if batch.vectors is not None:
        require_model(model).parse(batch.vectors)
    if not upsert:
        batch.require_distinct_ids()


def encode_rows(
    header: Header,
    model: Encoder | None,
    batch: add.NewRows,
    threads: int,
    progress: Progress | None = None,
) -> Rows:
    ids = add.next_ids(replace(header, next_id=0), batch.size) if batch.ids is None else batch.ids
    columns = {name: field.values for name, field in batch.fields.items()}
    pieces = list(add.encoded_rows(header, batch, ids, columns, model, threads, progress))
    return join(pieces or [no_rows(header)])


def make_part(header: Header, rows: Rows, has_ids: bool, **origin: Any) -> Part:
    kinds = replace(
        header,
        id_kind=("text" if rows.ids.dtype == object else "int") if len(rows) else None,
        label_kind=None if rows.label_sets is None else rows.label_sets.kind,
        columns={name: values.kind for name, values in rows.columns.items()},
    )
    if has_ids and kinds.id_kind == "int":
        kinds.next_id = max(header.next_id, int(rows.ids.max()) + 1)
    return Part(rows, Outline(kinds, len(rows), has_ids, secrets.token_hex(8), **origin))


def cut(header: Header, n_shards: int, first_id: int | None, part: Part) -> list[Rows]:
    """Each shard's piece, with the kinds of `header`."""
    rows = with_kinds(part.rows, header.columns)
    if first_id is not None:
        rows = replace(rows, ids=rows.ids + first_id)
    return [take(rows, own) for own in route(rows.ids, n_shards)]


@sizeof.register(Part)
def _part_bytes(part: Part) -> int:
    return sizeof(part.rows)

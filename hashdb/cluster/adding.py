"""`add` and `upsert`: arrays are encoded here, and a Dask array's blocks on the workers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from dask.array import Array
from distributed import Future

from hashdb.cluster.parts import Outline, Part, encode_rows, make_part, require_encodable
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, read_state
from hashdb.cluster.tasks import Task, submit
from hashdb.cluster.writing import Write
from hashdb.data.arguments import Progress
from hashdb.data.metadata import Field
from hashdb.data.row_fields import last_occurrences
from hashdb.data.vectors import Vectors
from hashdb.kernels.threads import core_count
from hashdb.model.encoder import Encoder
from hashdb.operations.add import NewRows, parse_batch
from hashdb.store.header import Header

_PARTS_PER_THREAD = 2


def add(
    shards: Shards, state: State, X: Any, fields: Any, upsert: bool, progress: Progress | None
) -> np.ndarray:
    """`fields` are the arguments of `parse_batch` that follow `X`."""
    batch = parse_batch(state.header, X, *fields)
    require_encodable(state.model, batch, upsert)
    if not batch.size:
        outlines = []
    elif isinstance(X, Array) and X.ndim == 2:
        outlines = list(_add_blocks(shards, state, X, batch, upsert, progress))
    else:
        rows = encode_rows(state.header, state.model, batch, core_count(), progress)
        part = make_part(state.header, rows, batch.ids is not None)
        write = Write(shards, state, [part], [part.outline], upsert)
        write.commit()
        outlines = write.outlines
    if batch.ids is not None:
        return batch.ids
    ranges = [np.arange(outline.size) + (outline.first_id or 0) for outline in outlines]
    return np.concatenate([np.empty(0, np.int64), *ranges])


def waves[T](shards: Shards, items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many parts at a time as keep the workers busy, which bounds what they hold."""
    size = _PARTS_PER_THREAD * max(sum(shards.client.nthreads().values()), 1)
    return (items[start : start + size] for start in range(0, len(items), size))


def model_on_workers(shards: Shards, model: Encoder | None) -> Future:
    """So that the model leaves the client once, and not with every task."""
    return submit(shards.client, Task(None, partial(_same, model)))


def outlines_of(shards: Shards, parts: Sequence[Future]) -> list[Outline]:
    return shards.anywhere([Task(None, attrgetter("outline"), [part]) for part in parts])


def _add_blocks(
    shards: Shards, state: State, X: Array, batch: NewRows, upsert: bool, progress: Progress | None
) -> Iterator[Outline]:
    X = X.rechunk({1: -1})
    model = model_on_workers(shards, state.model)
    spans = [range(*ends) for ends in pairwise(np.cumsum([0, *X.chunks[0]]).tolist())]
    for wave in waves(shards, range(len(spans))):
        blocks, parts = X.blocks[wave[0] : wave[-1] + 1].to_delayed().ravel().tolist(), []
        for number, block in zip(wave, shards.client.compute(blocks), strict=True):
            rows = spans[number]
            encode = partial(_encode_block, state.header, _slice(batch, rows), rows)
            parts.append(submit(shards.client, Task(None, encode, [model, block])))
        outlines = outlines_of(shards, parts)
        write = Write(shards, read_state(shards, state), parts, outlines, upsert)
        write.commit()
        yield from write.outlines
        if progress:
            progress("adding", spans[wave[-1]].stop, batch.size)


def _slice(batch: NewRows, rows: range) -> NewRows:
    """The ids, labels and metadata of some rows."""
    own = slice(rows.start, rows.stop)
    ids = None if batch.ids is None else batch.ids[own]
    labels = None if batch.labels is None else batch.labels.take(np.array(rows, np.int64))
    fields = {name: Field(field.values[own], None) for name, field in batch.fields.items()}
    kept = None if ids is None else last_occurrences(ids)
    return NewRows(len(rows), None, None, ids, labels, fields, kept)


def _encode_block(header: Header, batch: NewRows, rows: range, model: Encoder, block: Any) -> Part:
    try:
        encoded = encode_rows(header, model, replace(batch, vectors=Vectors(block)), 1)
    except ValueError as error:
        raise ValueError(f"in the block that starts at row {rows.start}, {error}") from None
    return make_part(header, encoded, batch.ids is not None)


def _same[T](value: T) -> T:
    return value

"""`add` and `upsert`: arrays are encoded here, and a Dask array's blocks on the workers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, pairwise
from typing import Any

import numpy as np
from dask.array import Array
from distributed import Future

from hashdb.cluster import reading
from hashdb.cluster.parts import Outline, Part, encode_rows, make_part, require_storable
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, read_state
from hashdb.cluster.tasks import Task, submit
from hashdb.cluster.writing import Write, taken_id
from hashdb.data.arguments import Progress
from hashdb.data.vectors import Vectors
from hashdb.kernels.threads import core_count
from hashdb.model.encoder import Encoder
from hashdb.operations.add import NewRows
from hashdb.store.header import Header

SHARD_BYTES = 64 << 20  # of kept vectors, which a shard is sent at a time from an array
_PARTS_PER_THREAD = 2


def add(
    shards: Shards, state: State, X: Any, batch: NewRows, upsert: bool, progress: Progress | None
) -> np.ndarray:
    """Store a batch and return its ids. `X` is what its vectors were given as."""
    header = state.header
    if batch.size and state.model is not None:
        if batch.model_digest not in (None, state.model.digest):
            raise ValueError("the rows' codes come from another model; add their vectors instead")
        if batch.vectors is not None:
            state.model.parse(batch.vectors)  # the width, and the names of a frame's columns
    if not upsert:
        batch.require_distinct_ids()
    kept_bytes = 4 * batch.vectors.n_features if header.keep_vectors and batch.vectors else 0
    if not batch.size:
        outlines = []
    elif isinstance(X, Array) and X.ndim == 2:
        outlines = list(_add_blocks(shards, state, X, batch, upsert, progress))
    elif batch.size * kept_bytes > SHARD_BYTES * len(shards):
        step = max(SHARD_BYTES * len(shards) // kept_bytes, 1)
        outlines = list(_add_in_steps(shards, state, batch, step, upsert, progress))
    else:
        outlines = _add_at_once(shards, state, batch, upsert, progress)
    if batch.ids is not None:
        return batch.ids
    ranges = [np.arange(outline.size) + (outline.first_id or 0) for outline in outlines]
    return np.concatenate([np.empty(0, np.int64), *ranges])


def wave_size(shards: Shards) -> int:
    """As many parts at a time as keep the workers busy, which bounds what they hold."""
    return _PARTS_PER_THREAD * max(sum(shards.client.nthreads().values()), 1)


def model_on_workers(shards: Shards, model: Encoder | None) -> Future:
    """So that the model leaves the client once, and not with every task."""
    return submit(shards.client, Task(None, partial(_same, model)))


def outlines_of(shards: Shards, parts: Sequence[Future]) -> list[Any]:
    """Wait until the parts are read. Each gives its Outline, or None if it has no rows."""
    return shards.anywhere([Task(None, _outline, [part]) for part in parts])


def _add_at_once(
    shards: Shards, state: State, batch: NewRows, upsert: bool, progress: Progress | None
) -> list[Outline]:
    rows = encode_rows(state.header, state.model, batch, core_count(), progress)
    part = make_part(state.header, rows, batch.ids is not None)
    write = Write(shards, state, [part], [part.outline], upsert)
    write.commit()
    return write.outlines


def _add_in_steps(
    shards: Shards, state: State, batch: NewRows, step: int, upsert: bool, progress: Progress | None
) -> Iterator[Outline]:
    """For more vectors than the workers should hold. All are checked before any is stored."""
    assert batch.vectors is not None
    for _, chunk in batch.vectors.chunks():
        require_storable(state.header, chunk)
    known_ids = batch.ids is not None and not upsert
    if known_ids and (stored := reading.contains(shards, state, batch.ids)).any():
        raise taken_id("the batch", np.asarray(batch.ids)[stored][0], stored=True)
    for start in range(0, batch.size, step):
        stop = min(start + step, batch.size)
        some = replace(
            batch.take(np.arange(start, stop)), vectors=Vectors(batch.vectors.read(start, stop))
        )
        yield from _add_at_once(shards, state, some, upsert, None)
        if progress:
            progress("adding", stop, batch.size)


def _add_blocks(
    shards: Shards, state: State, X: Array, batch: NewRows, upsert: bool, progress: Progress | None
) -> Iterator[Outline]:
    X = X.rechunk({1: -1})
    model, size = model_on_workers(shards, state.model), wave_size(shards)
    spans = enumerate(pairwise(np.cumsum([0, *X.chunks[0]]).tolist()))
    filled = [(number, start, stop) for number, (start, stop) in spans if start < stop]
    for wave in batched(filled, size, strict=False):
        blocks = X.blocks[[number for number, _, _ in wave]].to_delayed().ravel().tolist()
        parts = []
        for (_, start, stop), block in zip(wave, shards.client.compute(blocks), strict=True):
            encode = partial(_encode_block, state.header, batch.take(np.arange(start, stop)), start)
            parts.append(submit(shards.client, Task(None, encode, [model, block])))
        outlines = outlines_of(shards, parts)
        write = Write(shards, read_state(shards, state), parts, outlines, upsert)
        write.commit()
        yield from write.outlines
        if progress:
            progress("adding", stop, batch.size)


def _encode_block(header: Header, batch: NewRows, start: int, model: Encoder, block: Any) -> Part:
    try:
        encoded = encode_rows(header, model, replace(batch, vectors=Vectors(block)), 1)
    except ValueError as error:
        raise ValueError(f"in the block that starts at row {start}, {error}") from None
    return make_part(header, encoded, batch.ids is not None)


def _outline(part: Part | None) -> Outline | None:
    return None if part is None else part.outline


def _same[T](value: T) -> T:
    return value

"""Rows by id, samples and counts, gathered from the shards."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hashdb.cluster.routing import route
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, at_length, header_of, merge_headers, read_shard
from hashdb.data.codes import code_bytes
from hashdb.data.column import Values
from hashdb.data.labels import Labels
from hashdb.data.results import Rows
from hashdb.data.row_fields import parse_ids
from hashdb.errors import ConflictError
from hashdb.index import HashIndex
from hashdb.operations import get as local
from hashdb.store.codes import read_codes
from hashdb.store.columns import read_labels
from hashdb.store.flags import read_flags
from hashdb.store.header import TRAINED, Header
from hashdb.store.ids import read_ids
from hashdb.store.rows import read_rows, row_chunks
from hashdb.store.snapshot import View

_NONE = np.empty(0, np.int64)
_SUMMED = ("rows", "deleted_rows", "unseen_label_rows", "zoned_rows", "file_bytes")
_MERGED = ("id_kind", "next_id", "label_kind", "multi_label", "columns", "has_documents")


def by_shard(ids: np.ndarray, n_shards: int) -> tuple[dict[int, list[np.ndarray]], np.ndarray]:
    """The ids of each shard that has any, and the order that puts their joined answers back."""
    positions = route(ids, n_shards)
    inputs = {number: [ids[own]] for number, own in enumerate(positions) if len(own)}
    return inputs, np.argsort(np.concatenate(positions))


def contains(shards: Shards, state: State, ids: Any) -> np.ndarray:
    inputs, order = by_shard(parse_ids(ids, state.header.id_kind), len(shards))
    return np.concatenate([np.empty(0, bool), *shards.on_each(HashIndex.contains, inputs)])[order]


def get(shards: Shards, state: State, ids: Any) -> Rows:
    inputs, order = by_shard(parse_ids(ids, state.header.id_kind), len(shards))
    pieces = shards.on_each(partial(at_length, state.header.n_bits, HashIndex.get), inputs)
    return Rows.concatenate([_no_rows(state), *pieces]).take(order)


def batches(shards: Shards, state: State, size: int, where: Any) -> Iterator[Rows]:
    """Shard by shard. Workers hold no snapshot for a client, which might never come back."""
    for number, header in enumerate(state.headers):
        start = 0
        while start < header.n_rows:
            read = partial(_read_batch, header.commit, where, size)
            ((rows, start),) = shards.on_each(read, {number: [start]})
            if len(rows):
                yield Rows.concatenate([_no_rows(state), rows])


def shares(state: State, n: int) -> dict[int, list[int]]:
    """How many rows each shard gives to a sample of up to `n`, as the inputs of its task."""
    ends = itertools.accumulate((own.n_live for own in state.headers), initial=0)
    total = state.header.n_live
    counts = np.diff([min(n, total) * end // max(total, 1) for end in ends])
    return {number: [count] for number, count in enumerate(counts.tolist()) if count}


def sample(shards: Shards, state: State, n: int) -> Rows:
    """Up to `n` rows, drawn uniformly."""
    draw = partial(at_length, state.header.n_bits, HashIndex.sample)
    return Rows.concatenate([_no_rows(state), *shards.on_each(draw, shares(state, n))])


def sample_codes(shards: Shards, state: State, n: int) -> Rows:
    """The rows of `sample`, without reading their vectors, metadata or documents."""
    draw = partial(at_length, state.header.n_bits, _sample_codes)
    none = replace(_no_rows(state), columns={}, vectors=None, documents=None)
    return Rows.concatenate([none, *shards.on_each(draw, shares(state, n))])


def absent_fields(shards: Shards, where: Any) -> list[str]:
    """The fields of a parsed filter that no row of any shard has."""
    first, *others = shards.on_all(read_shard, local.absent_fields, where)
    return [name for name in first if all(name in own for own in others)]


def stats(shards: Shards) -> dict[str, Any]:
    """In an unfinished prune, the code length is that of the shards that are done."""
    each, headers = zip(*shards.on_all(_stats_and_header), strict=True)
    header = merge_headers(headers)
    return {
        **min(each, key=lambda own: own["n_bits"]),
        **{name: sum(own[name] for own in each) for name in _SUMMED},
        **{name: getattr(header, name) for name in _MERGED},
        "n_features": max(own["n_features"] or 0 for own in each) or None,
        **({"cells": _cells(each)} if "cells" in each[0] else {}),
        "bytes": dict(sum((Counter(own["bytes"]) for own in each), Counter())),
        "shards": [
            {
                "shard": shard.number,
                "worker": worker,
                "path": str(shard.folder),
                **{name: own[name] for name in ("rows", "n_bits", "file_bytes")},
            }
            for (shard, worker), own in zip(shards.places, each, strict=True)
        ],
    }


def _read_batch(
    commit: int, where: Any, size: int, index: HashIndex, start: int
) -> tuple[Rows, int]:
    """The next rows that match from row number `start` on, and the number to go on from."""

    def read(view: View) -> tuple[Rows, int]:
        if view.header.commit != commit:
            raise ConflictError("the index changed while it was read in batches; start again")
        first = start - start % 64
        rows = first + next(
            row_chunks(local.selected_rows(view, where)[first // 64 :], size + 64), _NONE
        )
        rows = rows[rows >= start][:size]
        return read_rows(view, rows), int(rows[-1]) + 1 if len(rows) == size else view.header.n_rows

    return read_shard(index, read)


def _sample_codes(index: HashIndex, n: int) -> Rows:
    def read(view: View) -> Rows:
        rows = local.sample_rows(view, n)
        codes, labels = read_codes(view, rows), read_labels(view, rows)
        return Rows(read_ids(view, rows), codes, labels, {}, None, read_flags(view, TRAINED, rows))

    return read_shard(index, read)


def _cells(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The recall is that of the worst shard, which the merged hits have at least."""
    cells = [own["cells"] for own in each]
    recalls = [own["recall"] for own in cells if own["recall"] is not None]
    sums = {name: sum(own[name] for own in cells) for name in ("rows", "parts")}
    return sums | {"recall": min(recalls, default=None)}


def _no_rows(state: State) -> Rows:
    """No rows, in the form of the whole index. A single shard may lack labels or a column."""
    header = state.header
    labels = Labels.from_pairs(0, _NONE, Values.missing(header.label_kind, 0), header.multi_label)
    return Rows(
        ids=Values.missing(header.id_kind or "int", 0).data,
        codes=np.empty((0, code_bytes(header.n_bits)), np.uint8),
        label_sets=labels if header.label_slots else None,
        columns={name: Values.missing(None, 0) for name in header.columns},
        vectors=np.empty((0, header.n_features), np.float32) if header.keep_vectors else None,
        trained=np.empty(0, bool),
        model_digest=None if state.model is None else state.model.digest,
        documents=[],
    )


def _stats_and_header(index: HashIndex) -> tuple[dict[str, Any], Header]:
    return index.stats(), header_of(index)

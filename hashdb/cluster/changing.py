"""`update` and `delete`: every shard checks its share first, and then makes one commit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hashdb.cluster.reading import absent_fields
from hashdb.cluster.receipts import Receipt
from hashdb.cluster.routing import route, split_ids
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, merge_headers, read_shard
from hashdb.cluster.writing import settle_kinds
from hashdb.data.filters import conditions
from hashdb.index import HashIndex
from hashdb.operations.add import require_column_room
from hashdb.operations.delete import rows_to_delete
from hashdb.operations.get import require_rows
from hashdb.operations.update import Changes, apply_changes, parse_update


def update(shards: Shards, state: State, ids: Any, fields: tuple[Any, ...]) -> None:
    """`fields` are the arguments of `parse_update` that follow the ids."""
    ids, changes = parse_update(state.header, ids, *fields)
    label_kind = None if changes.labels is None else changes.labels.kind
    brought = replace(state.header, label_kind=label_kind, columns=dict.fromkeys(changes.fields))
    header = merge_headers([state.header, brought])
    require_column_room(header.columns)
    shares = {number: own for number, own in enumerate(route(ids, len(shards))) if len(own)}
    receipt = Receipt.new()
    marks = shards.on_each(
        partial(_admit_update, receipt), {number: [ids[own]] for number, own in shares.items()}
    )
    if shares:
        settle_kinds(shards, state.header, header)
    inputs = {
        number: [partial(_apply, ids[own], changes.take(own)), mark]
        for (number, own), mark in zip(shares.items(), marks, strict=True)
    }
    shards.on_each(partial(_update, receipt), inputs)


def delete(shards: Shards, state: State, ids: Any, where: Any) -> int:
    """`where` is a parsed filter, or None. Returns how many rows went."""
    known: set[str] = set()
    if where:  # the guard against mistyped fields must judge by the rows of all shards
        absent = set(absent_fields(shards, where))
        known = {test.field for test, _ in conditions(where) if test.field is not None} - absent
    shares = split_ids(ids, state.header.id_kind, len(shards))
    inputs = {n: [own] for n, own in enumerate(shares) if own is None or len(own) or n == 0}
    receipt = Receipt.new()
    admitted = shards.on_each(partial(_admit_delete, receipt, where, known), inputs)
    inputs = {
        number: [*inputs[number], count, mark]
        for number, (count, mark) in zip(inputs, admitted, strict=True)
        if count
    }
    return sum(shards.on_each(partial(_delete, receipt, where, known), inputs))


def _admit_update(receipt: Receipt, index: HashIndex, ids: np.ndarray) -> str | None:
    read_shard(index, require_rows, ids)
    return receipt.mark(index)


def _update(receipt: Receipt, index: HashIndex, apply: Any, mark: str | None) -> None:
    receipt.once(index, mark, partial(apply, index))


def _apply(ids: np.ndarray, changes: Changes, index: HashIndex, checkpoint: Any) -> None:
    index._update(checkpoint, apply_changes, ids, changes)


def _admit_delete(
    receipt: Receipt, where: Any, known: set[str], index: HashIndex, ids: Any
) -> tuple[int, str | None]:
    return len(read_shard(index, rows_to_delete, ids, where, known)), receipt.mark(index)


def _delete(
    receipt: Receipt,
    where: Any,
    known: set[str],
    index: HashIndex,
    ids: Any,
    expected: int,
    mark: str | None,
) -> int:
    """If an earlier run of this task deleted the rows, their count is the one from before it."""
    count = receipt.once(index, mark, partial(index._delete, ids, where, known=known))
    return expected if count is None else count

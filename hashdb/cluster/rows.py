"""Cut rows into the shards' pieces, and join pieces again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hashdb.data.arguments import brief
from hashdb.data.codes import code_bytes
from hashdb.data.column import Values
from hashdb.data.labels import Labels
from hashdb.data.results import Rows
from hashdb.data.row_fields import parse_ids
from hashdb.store.header import Header
from hashdb.store.ids import hash_ids


def shard_numbers(ids: np.ndarray, n_shards: int) -> np.ndarray:
    """This takes the hash's low bits; a shard's own lookup needs the top ones spread evenly."""
    return hash_ids(ids) % n_shards


def route(ids: np.ndarray, n_shards: int) -> list[np.ndarray]:
    """The positions of each shard's ids, ascending."""
    owners = shard_numbers(ids, n_shards)
    order = np.argsort(owners.astype(np.min_scalar_type(n_shards)), kind="stable")
    return np.split(order, np.bincount(owners, minlength=n_shards).cumsum()[:-1])


def route_ids(ids: Any, kind: str | None, n_shards: int) -> dict[int, list[Any]]:
    """Each shard's part of a user's ids, as the input of its task. None stays None."""
    if ids is None:
        return {number: [None] for number in range(n_shards)}
    ids = parse_ids(ids, kind)
    return {number: [ids[own]] for number, own in enumerate(route(ids, n_shards))}


def no_rows(header: Header) -> Rows:
    """No rows, with the header's columns."""
    ids, labels = Values.missing(header.id_kind or "int", 0), Values.missing(header.label_kind, 0)
    owners = np.empty(0, np.int64)
    return Rows(
        ids.data,
        np.empty((0, code_bytes(header.n_bits)), np.uint8),
        Labels.from_pairs(0, owners, labels, header.multi_label) if header.label_slots else None,
        {name: Values.missing(kind, 0) for name, kind in header.columns.items()},
        None,
        np.empty(0, bool),
    )


def take(rows: Rows, positions: np.ndarray) -> Rows:
    return Rows(
        rows.ids[positions],
        rows.codes[positions],
        None if rows.label_sets is None else rows.label_sets.take(positions),
        {name: values[positions] for name, values in rows.columns.items()},
        None,
        rows.trained[positions],
    )


def join(pieces: Sequence[Rows]) -> Rows:
    """One piece after another. A column that a piece lacks is missing in its rows."""
    if len(pieces) == 1:
        return pieces[0]
    names = dict.fromkeys(name for piece in pieces for name in piece.columns)
    return Rows(
        np.concatenate([piece.ids for piece in pieces]),
        np.concatenate([piece.codes for piece in pieces]),
        _join_labels(pieces),
        {
            name: _join_values(
                f"column {brief(name)}",
                [piece.columns.get(name, Values.missing(None, len(piece))) for piece in pieces],
            )
            for name in names
        },
        None,
        np.concatenate([piece.trained for piece in pieces]),
    )


def with_kinds(rows: Rows, kinds: dict[str, str | None]) -> Rows:
    """The rows with their metadata converted to these kinds; refused if a value would change."""
    columns = {
        name: values.as_kind(kinds[name], f"column {brief(name)}")
        for name, values in rows.columns.items()
    }
    return replace(rows, columns=columns)


def merged_kind(kinds: Iterable[str | None], name: str, widen: bool = False) -> str | None:
    """The kind that holds values of all the given ones. With `widen`, floats hold ints."""
    distinct = [kind for kind in dict.fromkeys(kinds) if kind]
    if widen and sorted(distinct) == ["float", "int"]:
        return "float"
    if len(distinct) > 1:
        raise TypeError(f"{name} holds {distinct[0]} values, so it cannot take {distinct[-1]} ones")
    return distinct[0] if distinct else None


def _join_values(name: str, parts: list[Values]) -> Values:
    kind = merged_kind([part.kind for part in parts], name, widen=True)
    data = np.concatenate([part.as_kind(kind, name).data for part in parts])
    return Values(kind, data, np.concatenate([part.present for part in parts]))


def _join_labels(pieces: Sequence[Rows]) -> Labels | None:
    owners, values, start, multi = [], [], 0, False
    for piece in pieces:
        if (labels := piece.label_sets) is not None:
            owners.append(start + np.repeat(np.arange(len(labels)), labels.counts))
            flat = labels.classes[labels.indices]
            values.append(Values(labels.kind, flat, np.ones(len(flat), bool)))
            multi |= labels.multi
        start += len(piece)
    if not values:
        return None
    return Labels.from_pairs(start, np.concatenate(owners), _join_values("labels", values), multi)

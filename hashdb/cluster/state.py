"""What the shards of an index have in common: the code length, the model and the columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hashdb.cluster.rows import merged_kind
from hashdb.cluster.shards import Shards
from hashdb.data.arguments import brief
from hashdb.errors import ConflictError
from hashdb.index import HashIndex
from hashdb.model.encoder import Encoder
from hashdb.store.header import Header


class LengthChanged(ConflictError):
    """A shard's codes do not have the length that the call was prepared for."""


class State(NamedTuple):
    """Each shard's header, one header that stands for them all, and the model."""

    headers: list[Header]
    header: Header
    model: Encoder | None


def header_of(index: HashIndex) -> Header:
    return index._header()


def read_state(shards: Shards, known: State | None) -> State:
    """Waits briefly for a prune that is under way. The model travels only if it has changed."""
    for _ in shards.patience():
        headers = shards.on_all(header_of)
        if len({header.kept_bits for header in headers}) == 1:
            header = merge_headers(headers)
            if known is not None and known.header.n_bits == header.n_bits:
                return State(headers, header, known.model)
            model = shards.on_first(getattr, "model")
            if model is None or model.n_bits == header.n_bits:
                return State(headers, header, model)
    lengths = ", ".join(f"shard {number} has {h.n_bits}" for number, h in enumerate(headers))
    raise ConflictError(
        f"a prune has not reached every shard (of the bits, {lengths}); "
        "if none is running, run prune again to finish it"
    )


def merge_headers(headers: Sequence[Header]) -> Header:
    """The first one's code length, the rows of all, and kinds that hold the values of all."""
    names = dict.fromkeys(name for header in headers for name in header.columns)
    return replace(
        headers[0],
        n_rows=sum(header.n_rows for header in headers),
        n_deleted=sum(header.n_deleted for header in headers),
        next_id=max(header.next_id for header in headers),
        id_kind=merged_kind([header.id_kind for header in headers], "the id column"),
        label_kind=merged_kind([header.label_kind for header in headers], "the label column"),
        label_slots=max(header.label_slots for header in headers),
        multi_label=any(header.multi_label for header in headers),
        columns={
            name: merged_kind(
                [header.columns.get(name) for header in headers], f"column {brief(name)}", True
            )
            for name in names
        },
    )


def require_length(index: HashIndex, n_bits: int) -> None:
    if index.n_bits != n_bits:
        raise LengthChanged(
            f"the index was pruned from {n_bits} to {index.n_bits} bits during this call; "
            "run it again"
        )


def at_length(n_bits: int, function: Callable[..., Any], index: HashIndex, *inputs: Any) -> Any:
    """A read that counts only at `n_bits`.

    The shard has had that length, and codes only get shorter: if it still has it after the read,
    it had it during the read.
    """
    try:
        return function(index, *inputs)
    finally:
        require_length(index, n_bits)

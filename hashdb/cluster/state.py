"""What the shards have in common: the code length, the model and the kinds of values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hashdb.cluster.shards import Shards
from hashdb.data.column import common_kind
from hashdb.errors import ConflictError
from hashdb.index import HashIndex
from hashdb.model.encoder import Encoder
from hashdb.store.header import Header

FIXED_BY_FIRST_ROWS = ("id_kind", "label_kind", "n_features")


class LengthChanged(ConflictError):
    """A shard's codes do not have the length that the call was prepared for."""


class State(NamedTuple):
    """Each shard's header, one header that stands for them all, and the model."""

    headers: list[Header]
    header: Header
    model: Encoder | None


def read_shard[T](index: HashIndex, operation: Callable[..., T], *arguments: Any) -> T:
    """`operation(view, *arguments)` on a shard's newest commit."""
    return index._read(operation, *arguments)


def header_of(index: HashIndex) -> Header:
    """A shard's header without its list of blocks, which the client has no use for."""
    return replace(index._header(), series={})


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
        commit=sum(header.commit for header in headers),
        n_rows=sum(header.n_rows for header in headers),
        n_deleted=sum(header.n_deleted for header in headers),
        next_id=max(header.next_id for header in headers),
        label_slots=max(header.label_slots for header in headers),
        multi_label=any(header.multi_label for header in headers),
        has_documents=any(header.has_documents for header in headers),
        columns={name: common_kind(one.columns.get(name) for one in headers) for name in names},
        **{
            name: agreed(name, (getattr(header, name) for header in headers))
            for name in FIXED_BY_FIRST_ROWS
        },
    )


def agreed(name: str, values: Iterable[Any]) -> Any:
    """The one value of a header's field among those that have it set yet."""
    values = list(values)
    first, *others = dict.fromkeys(filter(None, values)) or values[:1]
    if others and name == "n_features":
        raise ValueError(f"vectors have {others[0]} features, but {first} are expected")
    if others:
        column = name.removesuffix("_kind")
        raise TypeError(
            f"the {column} column holds {first} values, so it cannot take {others[0]} ones"
        )
    return first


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

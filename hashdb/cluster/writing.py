"""Store parts in the shards: refuse before any row is written, then one commit for each piece."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from distributed import Future

from hashdb.cluster.folders import set_checkpoint
from hashdb.cluster.parts import Outline, Part, cut
from hashdb.cluster.rows import no_rows, with_kinds
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, merge_headers, require_length
from hashdb.cluster.tasks import Task, submit
from hashdb.data.arguments import brief
from hashdb.data.column import INT64_MAX
from hashdb.data.results import Checkpoint, Rows
from hashdb.data.row_fields import last_occurrences
from hashdb.errors import ConflictError, DuplicateIdError
from hashdb.index import HashIndex
from hashdb.store.header import Header

_NEXT_ID = "cluster/next-id"
_RECENT_TOKENS = 64
_EXACT_FLOATS = 2**53


class Write:
    """Parts that every shard has agreed to take. Each task of it is safe to run twice.

    `outlines` have their automatic ids, and `n_rows` counts the rows that no shard has yet.
    """

    def __init__(
        self,
        shards: Shards,
        state: State,
        parts: Sequence[Part | Future],
        outlines: Sequence[Outline],
        upsert: bool,
    ) -> None:
        self._shards, self._state, self._upsert = shards, state, upsert
        self._header = merge_headers([state.header, *(outline.header for outline in outlines)])
        self.outlines = self._with_ids(outlines)
        pieces = map(self._pieces, parts, self.outlines, strict=False)
        self._inputs = dict(enumerate(zip(*pieces, strict=True)))
        self.n_rows = sum(self._on_pieces(_admit))

    def commit(self) -> None:
        if any(own.columns != self._header.columns for own in self._state.headers):
            self._shards.on_all(_declare_columns, self._header)
        self._on_pieces(_store)

    def _on_pieces(self, function: Any) -> list[Any]:
        bound = partial(function, self._header, self.outlines, self._upsert)
        return self._shards.on_each(bound, self._inputs)

    def _with_ids(self, outlines: Sequence[Outline]) -> list[Outline]:
        done = list(outlines)
        needy = [n for n, one in enumerate(done) if not one.has_ids and one.first_id is None]
        if needy:
            total = sum(done[number].size for number in needy)
            first = self._shards.on_first(_reserve_ids, self._header.next_id, total)
            for number in needy:
                done[number] = done[number]._replace(first_id=first)
                first += done[number].size
        return done

    def _pieces(self, part: Part | Future, outline: Outline) -> list[Any]:
        """A part that is on a worker is cut there, and its pieces go from worker to worker."""
        client, n_shards = self._shards.client, len(self._shards)
        cut_part = partial(cut, self._header, n_shards, outline.first_id)
        if isinstance(part, Part):
            return cut_part(part)
        pieces = submit(client, Task(None, cut_part, [part]))
        return [submit(client, Task(None, itemgetter(n), [pieces])) for n in range(n_shards)]


def _reserve_ids(index: HashIndex, lowest: int, count: int) -> int:
    """The first of `count` ids that no other client gets."""
    while True:
        previous = index.checkpoint(_NEXT_ID)
        first = max(previous or 0, lowest)
        if first + count > INT64_MAX + 1:
            raise ValueError(f"automatic ids would pass {INT64_MAX}; pass ids=")
        with suppress(ConflictError):
            set_checkpoint(index, Checkpoint(_NEXT_ID, first + count, previous))
            return first


def _admit(
    header: Header, outlines: list[Outline], upsert: bool, index: HashIndex, *pieces: Rows
) -> int:
    """Refuse what this shard's commits would refuse, and count the rows that they will store."""
    require_length(index, header.n_bits)
    for name, kind in index.columns.items():
        if (kind, header.columns.get(name)) == ("int", "float"):
            large = {"$or": [{name: {"$gt": _EXACT_FLOATS}}, {name: {"$lt": -_EXACT_FLOATS}}]}
            for rows in index.batches(where=large):
                with_kinds(rows, index.columns | header.columns)
    new = [
        (rows.ids, outline.name)
        for rows, outline in zip(pieces, outlines, strict=True)
        if outline.token not in _tokens(index, outline)
    ]
    if new and not upsert:
        _require_new_ids(index, *zip(*new, strict=True))
    return sum(len(ids) for ids, _ in new)


def _require_new_ids(index: HashIndex, pieces: Sequence[np.ndarray], names: Sequence[str]) -> None:
    ids = np.concatenate(pieces)
    taken = index.contains(ids)
    if (first := last_occurrences(ids[::-1])) is not None:
        taken[np.delete(np.arange(len(ids))[::-1], first)] = True
    if taken.any():
        ends = np.cumsum(list(map(len, pieces)))
        name = names[int(ends.searchsorted(taken.argmax(), "right"))]
        raise DuplicateIdError(
            f"{name}: id {brief(ids[taken][0])} is taken by an earlier row; to replace it, upsert"
        )


def _declare_columns(index: HashIndex, header: Header) -> None:
    """Every shard must know a column before any holds it, or it would refuse a filter on it."""
    require_length(index, header.n_bits)
    index.add_rows(no_rows(header))


def _store(
    header: Header, outlines: list[Outline], upsert: bool, index: HashIndex, *pieces: Rows
) -> None:
    for rows, outline in zip(pieces, outlines, strict=True):
        while len(rows) and outline.token not in (tokens := _tokens(index, outline)):
            require_length(index, header.n_bits)
            kept = [*tokens, outline.token][-_RECENT_TOKENS:]
            receipt = Checkpoint(_tokens_name(outline), kept, tokens or None)
            with suppress(ConflictError):  # another client's write came between
                index.add_rows(rows, replace=upsert, checkpoint=receipt)
                break


def _tokens(index: HashIndex, outline: Outline) -> list[str]:
    return index.checkpoint(_tokens_name(outline)) or []


def _tokens_name(outline: Outline) -> str:
    return f"cluster/tokens/{outline.source or ''}"

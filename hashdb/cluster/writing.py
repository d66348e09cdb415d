"""Store parts in the shards: refuse before any row is written, then one commit for each piece."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from distributed import Future

from hashdb.cluster.folders import get_checkpoint, set_checkpoint
from hashdb.cluster.parts import Outline, Part, cut
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import FIXED_BY_FIRST_ROWS, State, agreed, merge_headers, require_length
from hashdb.cluster.tasks import Task, submit
from hashdb.data.arguments import brief
from hashdb.data.results import Checkpoint, Rows
from hashdb.data.row_fields import last_occurrences
from hashdb.errors import ConflictError, DuplicateIdError
from hashdb.index import HashIndex
from hashdb.operations.add import require_column_room, require_id_room
from hashdb.store.header import Header

_NEXT_ID = "cluster/next-id"
_KINDS = "cluster/kinds"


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
        require_column_room(self._header.columns)
        self.outlines = self._with_ids(outlines)
        self._pieces = list(zip(*map(self._cut, parts, self.outlines, strict=True), strict=True))
        # Of rows that are still in the client, the check needs only the ids to travel.
        inputs = [[getattr(piece, "ids", piece) for piece in own] for own in self._pieces]
        admit = partial(_admit, self._header.n_bits, self.outlines, upsert)
        counts, self._marks = zip(*shards.on_each(admit, dict(enumerate(inputs))), strict=True)
        self.n_rows = sum(counts)

    def commit(self, defer: bool = False) -> None:
        """Store the pieces. `defer` leaves organising the shards for search until later."""
        settle_kinds(self._shards, self._state.header, self._header)
        store = partial(_store, self._header.n_bits, self.outlines, self._upsert, defer)
        inputs = [[marks, *own] for marks, own in zip(self._marks, self._pieces, strict=True)]
        self._shards.on_each(store, dict(enumerate(inputs)))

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

    def _cut(self, part: Part | Future, outline: Outline) -> list[Any]:
        """A part that is on a worker is cut there, and its pieces go from worker to worker."""
        client, n_shards = self._shards.client, len(self._shards)
        if isinstance(part, Part):
            return cut(n_shards, outline, part)
        pieces = submit(client, Task(None, partial(cut, n_shards, outline), [part]))
        return [submit(client, Task(None, itemgetter(n), [pieces])) for n in range(n_shards)]


def settle_kinds(shards: Shards, before: Header, after: Header) -> None:
    """Fix on shard 0 what a write is the first to bring, such as the width of the vectors.

    Otherwise two clients' first rows could go to different shards, and leave them at odds for good.
    """
    kinds = {name: getattr(after, name) for name in FIXED_BY_FIRST_ROWS}
    if any(value != getattr(before, name) for name, value in kinds.items()):
        shards.on_first(_settle_kinds, kinds)


def _settle_kinds(index: HashIndex, kinds: dict[str, Any]) -> None:
    while True:
        previous = get_checkpoint(index, _KINDS)
        both = {name: agreed(name, [(previous or kinds)[name], kinds[name]]) for name in kinds}
        with suppress(ConflictError):
            return set_checkpoint(index, Checkpoint(_KINDS, both, previous))


def _reserve_ids(index: HashIndex, lowest: int, count: int) -> int:
    """The first of `count` ids that no other client gets."""
    while True:
        previous = get_checkpoint(index, _NEXT_ID)
        first = max(previous or 0, lowest)
        require_id_room(first, count)
        with suppress(ConflictError):
            set_checkpoint(index, Checkpoint(_NEXT_ID, first + count, previous))
            return first


def _admit(
    n_bits: int, outlines: list[Outline], upsert: bool, index: HashIndex, *pieces: Rows | np.ndarray
) -> tuple[int, list[str | None]]:
    """Refuse what this shard's commits would. Returns the new rows' number, and receipts' marks."""
    require_length(index, n_bits)
    marks = [outline.receipt.mark(index) for outline in outlines]
    new = [
        (piece.ids if isinstance(piece, Rows) else piece, outline.name)
        for piece, outline in zip(pieces, outlines, strict=True)
        if not outline.receipt.is_in(index)
    ]
    if new and not upsert:
        _require_new_ids(index, *zip(*new, strict=True))
    return sum(len(ids) for ids, _ in new), marks


def _require_new_ids(index: HashIndex, pieces: Sequence[np.ndarray], names: Sequence[str]) -> None:
    ids = np.concatenate(pieces)
    stored = index.contains(ids)
    taken = stored.copy()
    if (first := last_occurrences(ids[::-1])) is not None:
        taken[np.delete(np.arange(len(ids))[::-1], first)] = True
    if taken.any():
        row, ends = taken.argmax(), np.cumsum(list(map(len, pieces)))
        raise taken_id(names[int(ends.searchsorted(row, "right"))], ids[row], stored[row])


def taken_id(name: str, id: Any, stored: bool) -> DuplicateIdError:
    cause = "is already stored" if stored else "is taken by an earlier row"
    return DuplicateIdError(f"{name}: id {brief(id)} {cause}; to replace it, upsert")


def _store(
    n_bits: int,
    outlines: list[Outline],
    upsert: bool,
    defer: bool,
    index: HashIndex,
    marks: list[str | None],
    *pieces: Rows,
) -> None:
    for rows, outline, mark in zip(pieces, outlines, marks, strict=True):
        if len(rows):
            require_length(index, n_bits)
            write = partial(index.add_rows, rows, replace=upsert, defer=defer)
            outline.receipt.once(index, mark, write)

"""The tail: a log of the latest small writes, whose values override those in the columns.

A small write adds one block, a msgpack list of `[field, rows, packed values]`, where a field is
named like its series. That spares it from rewriting a block of every column. Now and then
`store.rows.fold` moves the values into the columns. Codes, vectors and flags never lie here.
"""

import struct
from typing import Any

import msgpack
import numpy as np

from hashdb.store.header import IDS, TAIL
from hashdb.store.keys import row_keys
from hashdb.store.marking import CLEAR
from hashdb.store.packing import unpack
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer

Entry = tuple[str, list[int], list[bytes]]
_RECORD = struct.Struct("<Ii")


class Tail:
    """The decoded log of one commit. Threads share it, so the next commit's is a copy."""

    __slots__ = ("_log", "_records", "fields", "n_blocks", "number", "rows_by_id")

    def __init__(self, number: int = -1, older: Tail | None = None) -> None:
        self.number = number  # of its series
        self.n_blocks: int = older.n_blocks if older else 0
        self.fields: dict[str, dict[int, bytes]] = older.fields.copy() if older else {}
        self.rows_by_id: dict[Any, int] = older.rows_by_id if older else {}
        self._log: dict[str, list[Entry]] = older._log.copy() if older else {}
        self._records: dict[str, tuple[int, bytes]] = older._records.copy() if older else {}

    def extended(self, blocks: list[Any]) -> Tail:
        tail = Tail(self.number, self)
        added: dict[str, list[Entry]] = {}
        tail.n_blocks += len(blocks)
        for block in blocks:
            for entry in msgpack.unpackb(block):
                added.setdefault(entry[0], []).append(entry)
        for field, entries in added.items():
            tail._log[field] = self._log.get(field, []) + entries
            edits = tail.fields[field] = self.fields.get(field, {}).copy()
            for _, rows, packed in entries:
                edits.update(zip(rows, packed, strict=True))
        if IDS in added:
            tail.rows_by_id = self.rows_by_id.copy()
            for _, rows, packed in added[IDS]:
                tail.rows_by_id.update(zip(map(unpack, packed), rows, strict=True))
        return tail

    def edits(self, field: str, rows: np.ndarray) -> list[tuple[int, Any]]:
        """The position in `rows` and the value, perhaps None, of each that has one here."""
        edits = self.fields.get(field)
        if edits is None:
            return []
        pairs: Any = enumerate(rows.tolist()) if len(rows) < 256 + len(edits) else None
        if pairs is None:
            positions = np.flatnonzero(np.isin(rows, np.fromiter(edits, np.int64, len(edits))))
            pairs = zip(positions.tolist(), rows[positions].tolist(), strict=True)
        return [(position, unpack(edits[row])) for position, row in pairs if row in edits]

    def records(self, field: str) -> np.ndarray:
        """A field's edits as the kernel `mark_edits` takes them."""
        log, (done, records) = self._log[field], self._records.get(field, (0, b""))
        if done < len(log):
            pieces = [records]
            for _, rows, packed in log[done:]:
                for row, value in zip(rows, packed, strict=True):
                    pieces.append(_RECORD.pack(row, CLEAR))
                    for key in row_keys(unpack(value)):
                        pieces += (_RECORD.pack(row, len(key)), key, bytes(-len(key) % 4))
            records = b"".join(pieces)
            self._records[field] = len(log), records
        return np.frombuffer(records, np.uint8)


_NO_TAIL = Tail()


def read_tail(view: View) -> Tail:
    """The commit's tail. Only the blocks that are new to this process are decoded."""
    series = view.header.series.get(TAIL)
    if series is None:
        return _NO_TAIL
    tail = view.snapshot.lasting.get(TAIL, _NO_TAIL)
    if tail.number == series.number and tail.n_blocks == series.n_blocks:
        return tail
    return view.once(_decode)


def append_tail(writer: Writer, entries: list[Entry]) -> None:
    if entries:
        series = writer.header.series.get(TAIL)
        writer.put(TAIL, series.n_blocks if series else 0, msgpack.packb(entries, buf_size=4096))


def _decode(view: View) -> Tail:
    series, newest = view.header.series[TAIL], view.snapshot.lasting.get(TAIL, _NO_TAIL)
    is_newer = (series.number, series.n_blocks) >= (newest.number, newest.n_blocks)
    tail = newest if is_newer and newest.number == series.number else Tail(series.number)
    tail = tail.extended([view.mapped(TAIL, n) for n in range(tail.n_blocks, series.n_blocks)])
    if is_newer:
        view.snapshot.lasting[TAIL] = tail
    return tail

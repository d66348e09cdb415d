"""Reading one commit: its header, and where its blocks lie in the memory map."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hashdb.store.blocks import block_key, corrupt, split_key, unframe
from hashdb.store.header import SPARSE, Header, Series

_EMPTY_BLOCK = np.zeros(4096, np.uint8)
EMPTY = _EMPTY_BLOCK.ctypes.data  # what a block that a sparse series leaves out reads as
_NO_SERIES = Series(-1, 0)


class BlockTable:
    """The address and size of each block of a series, filled in as blocks are first verified.

    The address 0 means not yet. One more entry, EMPTY, stands for all blocks past the end.
    """

    __slots__ = ("addresses", "complete", "series", "sizes")

    def __init__(self, series: Series, older: BlockTable | None) -> None:
        self.series, self.complete = series, False
        self.addresses, self.sizes = np.zeros((2, series.n_blocks + 1), np.int64)
        if older is not None and older.series.number == series.number:
            known = min(older.series.n_blocks, series.n_blocks)
            self.addresses[:known] = older.addresses[:known]
            self.sizes[:known] = older.sizes[:known]
            seen = max((commit for commit, _, _ in older.series.changes), default=0)
            for commit, first, last in series.changes:
                if commit > seen:
                    self.addresses[first : last + 1] = 0
        self.addresses[-1] = EMPTY


class Snapshot:
    """What every reader of one commit shares. It holds no transaction, so it costs writers nothing.

    Its addresses are valid only inside a transaction with the same `txn_id`.
    """

    def __init__(self, txn_id: int, header: Header, older: Snapshot | None) -> None:
        self.txn_id, self.header = txn_id, header
        self.derived: dict[Any, Any] = {}
        self.lasting: dict[str, Any] = older.lasting if older else {}  # shared by all commits
        self.tables: dict[str, BlockTable] = {}
        if older is not None and older.txn_id < txn_id:
            self.tables = {
                name: table for name, table in older.tables.copy().items() if name in header.series
            }


class View:
    """A snapshot together with a live transaction on it."""

    __slots__ = ("header", "snapshot", "txn")

    def __init__(self, txn: Any, snapshot: Snapshot) -> None:
        self.txn, self.snapshot, self.header = txn, snapshot, snapshot.header

    def once[T](self, derive: Callable[[View], T]) -> T:
        """`derive(self)`, computed once for each commit."""
        derived = self.snapshot.derived
        if derive not in derived:
            derived[derive] = derive(self)
        return derived[derive]

    def block(self, name: str, block: int) -> bytes | None:
        """A copy of one verified block."""
        return read_block(self.txn, name, self.header.series.get(name), block)

    def mapped(self, name: str, block: int) -> memoryview | None:
        """Like `block`, without the copy, and so only for as long as the transaction lasts."""
        series = self.header.series.get(name, _NO_SERIES)
        return _payload(self.txn, name, series, block) if block < series.n_blocks else None

    def addresses(self, name: str) -> np.ndarray:
        """A series' addresses as far as they are known, for a kernel that reports a 0."""
        return self._table(name).addresses

    def place(self, name: str, block: int) -> tuple[int, int]:
        """The address and size of one verified block."""
        table = self._table(name)
        block = min(block, table.series.n_blocks)
        if not table.addresses.item(block):
            table = self.table(name, slice(block, block + 1))
        return table.addresses.item(block), table.sizes.item(block)

    def _table(self, name: str) -> BlockTable:
        series = self.header.series.get(name, _NO_SERIES)
        table = self.snapshot.tables.get(name)
        if table is None or (table.series is not series and table.series != series):
            table = self.snapshot.tables[name] = BlockTable(series, table)
        return table

    def table(self, name: str, blocks: np.ndarray | slice = slice(None)) -> BlockTable:
        """A series' table, with at least the given blocks filled in."""
        table = self._table(name)
        if table.complete:
            return table
        series = table.series
        if isinstance(blocks, slice):
            missing = np.flatnonzero(table.addresses[blocks] == 0) + (blocks.start or 0)
        else:
            known = table.addresses.take(blocks, mode="clip")
            if np.count_nonzero(known) == len(known):
                return table
            missing = np.unique(blocks[known == 0])
        for block in missing.tolist():
            payload = _payload(self.txn, name, series, block)
            if payload is not None:
                table.sizes[block] = len(payload)
                table.addresses[block] = np.frombuffer(payload, np.uint8).ctypes.data
        if len(absent := missing[table.addresses[missing] == 0]):
            # A damaged key also looks like a block that was left out. The series' size tells.
            if not isinstance(blocks, slice) or blocks != slice(None):
                return self.table(name)
            table.sizes[absent] = 0
            if table.sizes.sum() != series.n_bytes:
                raise corrupt(f"a block of {name} is missing")
            table.addresses[absent] = EMPTY
        table.complete = bool(table.addresses.all())
        return table


def read_block(txn: Any, name: str, series: Series | None, block: int) -> bytes | None:
    """A copy of a verified block, or None if the series has no such block."""
    if series is None or block >= series.n_blocks:
        return None
    payload = _payload(txn, name, series, block)
    return None if payload is None else bytes(payload)


def stored_blocks(view: View, series: Series, first: int = 0) -> Iterator[tuple[int, memoryview]]:
    """The number and the unverified frame of each stored block of a series from `first` on."""
    cursor = view.txn.cursor()
    if cursor.set_range(block_key(series.number, first)):
        for key, value in cursor:
            number, block = split_key(key) or (None, 0)
            if number != series.number or block >= series.n_blocks:
                return
            yield block, value


def _payload(txn: Any, name: str, series: Series, block: int) -> memoryview | None:
    key = block_key(series.number, block)
    value = txn.get(key)
    if value is not None:
        return unframe(key, value, f"block {block} of {name}")
    if name.startswith(SPARSE):
        return None
    raise corrupt(f"block {block} of {name} is missing")

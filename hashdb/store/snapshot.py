"""Reading one commit: its header, and where its blocks lie in the memory map."""

from collections.abc import Callable, Iterator
from ctypes import c_ubyte
from itertools import chain
from typing import Any

import numpy as np

from hashdb.store.blocks import block_key, corrupt, split_key, unframe
from hashdb.store.header import SPARSE, Header, Series

_EMPTY_BLOCK = np.zeros(4096, np.uint8)
EMPTY = _EMPTY_BLOCK.ctypes.data  # what a block that a sparse series leaves out reads as
_NO_SERIES = Series(-1, 0)
_ALL = slice(None)
_FEW_BLOCKS = 8
_Memory = c_ubyte * 2**40


class BlockTable:
    """The address and size of each block of a series, filled in as blocks are first verified.

    The address 0 means not yet. One more entry, EMPTY, stands for all blocks past the end.
    """

    __slots__ = ("_both", "addresses", "complete", "few_unknown", "series", "sizes")

    def __init__(self, series: Series, older: BlockTable | None) -> None:
        self.series, self.complete = series, False
        self.few_unknown: list[int] | None = None  # all the blocks without an address, if few
        if older is None or older.series.number != series.number:
            self._both = np.zeros((2, series.n_blocks + 1), np.int64)
        else:
            self._inherit(older)
        self.addresses, self.sizes = self._both[0], self._both[1]
        self.addresses[-1] = EMPTY

    def _inherit(self, older: BlockTable) -> None:
        series, was_complete = self.series, older.complete  # another thread may be filling it
        known = min(older.series.n_blocks, series.n_blocks)
        if older.series.n_blocks == series.n_blocks:
            self._both = older._both.copy()
        else:
            self._both = np.zeros((2, series.n_blocks + 1), np.int64)
            self._both[:, :known] = older._both[:, :known]
        seen = older.series.changes[-1][0] if older.series.changes else 0
        stale = [range(known, series.n_blocks)]
        for commit, first, last in series.changes:
            if commit > seen:
                self._both[0, first : last + 1] = 0
                stale.append(range(first, min(last + 1, known)))
        if was_complete and sum(map(len, stale)) <= _FEW_BLOCKS:
            self.few_unknown = list(chain(*stale))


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
            self.tables = older.tables.copy()
            for name in self.tables.keys() - header.series.keys():
                del self.tables[name]


class View:
    """A snapshot together with a live transaction on it."""

    __slots__ = ("header", "snapshot", "txn")

    def __init__(self, txn: Any, snapshot: Snapshot) -> None:
        self.txn, self.snapshot, self.header = txn, snapshot, snapshot.header

    def once[T](self, derive: Callable[[View], T]) -> T:
        """`derive(self)`, computed once for each commit."""
        derived = self.snapshot.derived
        if derive not in derived:
            # Of two threads the first wins, since kernels may hold the address of its result.
            derived.setdefault(derive, derive(self))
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
        if not (table.addresses.item(block) or self._fill(name, table, block)):
            table = self.table(name)
        return table.addresses.item(block), table.sizes.item(block)

    def _table(self, name: str) -> BlockTable:
        series = self.header.series.get(name, _NO_SERIES)
        table = self.snapshot.tables.get(name)
        if table is None or (table.series is not series and table.series != series):
            table = self.snapshot.tables[name] = BlockTable(series, table)
        return table

    def table(self, name: str, blocks: np.ndarray | slice = _ALL) -> BlockTable:
        """A series' table, with at least the given blocks filled in."""
        table = self._table(name)
        if table.complete:
            return table
        is_whole = table.few_unknown is not None or blocks is _ALL
        if table.few_unknown is not None:
            missing = table.few_unknown
        elif isinstance(blocks, slice):
            missing = (np.flatnonzero(table.addresses[blocks] == 0) + (blocks.start or 0)).tolist()
        else:
            known = table.addresses.take(blocks, mode="clip")
            if np.count_nonzero(known) == len(known):
                return table
            missing = np.flatnonzero(np.bincount(blocks[known == 0])).tolist()
        if absent := [block for block in missing if not self._fill(name, table, block)]:
            # A damaged key also looks like a block that was left out. The series' size tells.
            if not is_whole:
                return self.table(name)
            table.sizes[absent] = 0
            if table.sizes.sum() != table.series.n_bytes:
                raise corrupt(f"a block of {name} is missing")
            table.addresses[absent] = EMPTY
        table.complete = is_whole or (bool(missing) and bool(table.addresses.all()))
        return table

    def _fill(self, name: str, table: BlockTable, block: int) -> bool:
        """Verify a block and note where it lies. False if its series leaves it out."""
        if not table.addresses.item(block):
            payload = _payload(self.txn, name, table.series, block)
            if payload is None:
                return False
            table.sizes[block], table.addresses[block] = len(payload), address_of(payload)
        return True


def address_of(data: memoryview) -> int:
    return np.frombuffer(data, np.uint8).__array_interface__["data"][0]


def memory_at(address: int, size: int) -> memoryview:
    """Bytes of the map, not copied. Read them only in a transaction in which the address holds."""
    return memoryview(_Memory.from_address(address)).cast("B")[:size]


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

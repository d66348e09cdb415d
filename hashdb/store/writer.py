"""One atomic write, of any size.

Changes collect in memory. Past a limit, the blocks that no reader can reach yet are committed
early; the last commit adds the rest and the new header, which publishes them all at once.
"""

from collections.abc import Callable
from typing import Any

from hashdb.store.blocks import (
    FRAME_BYTES,
    HEADER_KEY,
    STAGED_KEY,
    block_key,
    frame,
    payload_bytes,
    split_key,
)
from hashdb.store.database import Database
from hashdb.store.header import TAIL, Header, Series, publish
from hashdb.store.snapshot import Snapshot, View, read_block, stored_blocks

STAGE_BYTES = 48 << 20


class Writer:
    """Edits `header` and blocks. Until `commit`, the database's reads show the state before.

    Get one from `database.writing(Writer)`. What is not committed when that block ends is dropped.
    `appended` and `deleted` count the rows that it has added and deleted, over all its commits.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.appended = self.deleted = 0
        self._page_bytes = database.use(lambda file: file.page_bytes)
        header, leftovers = database.read(lambda view: (view.header, _leftovers(view)))
        if leftovers:
            database.commit(dict.fromkeys(leftovers))
        self._start(header)

    def _start(self, published: Header) -> None:
        self.header = published.copy()
        self.header.commit += 1
        self._visible = {entry.number: entry.n_blocks for entry in published.series.values()}
        self._final: dict[bytes, Any] = {}
        self._early: dict[bytes, Any] = {}
        self._early_bytes = 0
        self._sizes: dict[bytes, int] = {}  # of the stored blocks that `get` has read
        self._fresh: tuple[object, Snapshot] | None = None

    def reread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Like `database.read`, but every block is verified again, whoever has read it before.

        Use it for whatever is stored again, so that damage never gets a new checksum.
        """

        def read(view: View) -> T:
            mapping = view.snapshot.lasting  # another one means that all addresses have changed
            fresh = self._fresh[1] if self._fresh and self._fresh[0] is mapping else None
            if fresh is None or fresh.txn_id != view.snapshot.txn_id:
                fresh = Snapshot(view.snapshot.txn_id, view.header, fresh)
                self._fresh = mapping, fresh
            return function(View(view.txn, fresh), *arguments)

        return self.database.read(read)

    def get(self, name: str, block: int) -> bytes | None:
        """A block as this write has left it so far, verified so that no damage is copied on."""
        series = self.header.series.get(name)
        if series is None or block >= series.n_blocks:
            return None
        stored = self._get(name, block)
        if stored is None and block < self._visible.get(series.number, 0):
            self.reread(View.table, name)  # raises if the block was lost, and not left out
        return stored

    def _get(self, name: str, block: int) -> bytes | None:
        series = self.header.series[name]
        if block >= series.n_blocks:
            return None
        key = block_key(series.number, block)
        changes = self._early if key in self._early else self._final
        if key in changes:
            value = changes[key]
            return value and bytes(memoryview(value)[FRAME_BYTES:][: payload_bytes(value)])
        stored = self.database.read(lambda view: read_block(view.txn, name, series, block))
        self._sizes[key] = len(stored or b"")
        return stored

    def put(self, name: str, block: int, payload: Any) -> None:
        """Set a block to the bytes of `payload`. The first one starts its series."""
        if name not in self.header.series:
            self.header.series[name] = Series(self.header.next_series, 0)
            self.header.next_series += 1
        self._replace(name, block, payload)
        if self._early_bytes > STAGE_BYTES:
            self.database.commit({**self._early, STAGED_KEY: b""})
            self._early, self._early_bytes, self._final[STAGED_KEY] = {}, 0, None

    def remove(self, name: str, block: int) -> None:
        """Delete one block of a series that may leave blocks out."""
        self._replace(name, block, None)

    def truncate(self, name: str, n_blocks: int) -> None:
        """Delete all blocks of a series from `n_blocks` on; with 0, the series itself."""
        series = self.header.series.get(name)
        if series is None or n_blocks >= series.n_blocks > 0:
            return
        sizes = self.database.read(_stored_sizes, series, n_blocks)
        first, stop = block_key(series.number, n_blocks), block_key(series.number + 1, 0)
        for key, value in (*self._final.items(), *self._early.items()):
            if first <= key < stop:
                sizes[key] = payload_bytes(value or b"")
        for key in sizes:
            self._change(key, None)
        if n_blocks:
            n_bytes = series.n_bytes - sum(sizes.values())
            series = series.changed(self.header.commit, n_blocks, 0)
            series = series.changed(self.header.commit, series.n_blocks - 1, 0)
            self.header.series[name] = series._replace(n_blocks=n_blocks, n_bytes=n_bytes)
        else:
            del self.header.series[name]

    def drop(self, name: str) -> None:
        """Delete a series. A later `put` under its name starts a new one."""
        self.truncate(name, 0)

    def commit(self) -> None:
        """Publish the changes, and begin the next ones. That replaces `header`."""
        self.database.commit({**self._early, **self._final, HEADER_KEY: publish(self.header)})
        self._start(self.header)

    def _replace(self, name: str, block: int, payload: Any) -> None:
        series = self.header.series[name]
        key = block_key(series.number, block)
        before = self._sizes.get(key)
        if before is None:
            before = len(self._get(name, block) or b"")
        value = None
        if payload is not None:  # nobody keeps the address of a block of the tail
            value = frame(key, payload, 0 if name == TAIL else self._page_bytes)
        self._change(key, value)
        growth = self._sizes[key] - before
        self.header.series[name] = series.changed(self.header.commit, block, growth)

    def _change(self, key: bytes, value: bytearray | None) -> None:
        number, block = split_key(key) or (0, 0)
        self._sizes[key] = payload_bytes(value or b"")
        if block < self._visible.get(number, 0):
            self._final[key] = value
        else:
            self._early[key] = value
            self._early_bytes += len(value or b"")


def _stored_sizes(view: View, series: Series, first: int) -> dict[bytes, int]:
    blocks = stored_blocks(view, series, first)
    return {block_key(series.number, block): payload_bytes(value) for block, value in blocks}


def stray_keys(view: View) -> list[bytes]:
    """The keys that the header does not account for."""
    n_blocks = {entry.number: entry.n_blocks for entry in view.header.series.values()}
    strays = []
    for key in map(bytes, view.txn.cursor().iternext(values=False)):
        place = split_key(key)
        if key != HEADER_KEY and (place is None or place[1] >= n_blocks.get(place[0], 0)):
            strays.append(key)
    return strays


def _leftovers(view: View) -> list[bytes]:
    """What a write that failed or was killed had committed early."""
    return [] if view.txn.get(STAGED_KEY) is None else stray_keys(view)


def first_to_merge(sizes: tuple[int, ...], new: int, most: int, least: int = 0) -> int:
    """From which of the parts of `sizes` on to rebuild, together with a `new` one.

    Each part stays over twice the next, so they are few, and an entry is rebuilt only a
    logarithmic number of times. No merge exceeds `most`; parts under `least` always merge.
    """
    first = len(sizes)
    while first and sizes[first - 1] <= max(2 * new, least) and sizes[first - 1] + new <= most:
        first -= 1
        new += sizes[first]
    return first

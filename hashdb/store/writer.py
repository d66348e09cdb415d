"""One atomic write, of any size.

Changes collect in memory. Past a limit, the blocks that no reader can reach yet are committed
early; the last commit adds the rest and the new header, which publishes them all at once.
"""

from typing import Any

from hashdb.store.blocks import HEADER_KEY, STAGED_KEY, block_key, frame, split_key, unframe
from hashdb.store.database import Database
from hashdb.store.header import Header, Series
from hashdb.store.snapshot import View, read_block

STAGE_BYTES = 48 << 20


class Writer:
    """Edits `header` and blocks. Until `commit`, the database's reads show the state before.

    Get one from `database.writing(Writer)`. What is not committed when that block ends is dropped.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._page_bytes = database.use(lambda file: file.page_bytes)
        header, leftovers = database.read(lambda view: (view.header, _leftovers(view)))
        if leftovers:
            database.commit(dict.fromkeys(leftovers))
        self._start(header)

    def _start(self, published: Header) -> None:
        self.header = published.copy()
        self.header.commit += 1
        self._visible = {entry.number: entry.n_blocks for entry in published.series.values()}
        self._final: dict[bytes, Any] = {STAGED_KEY: None}
        self._early: dict[bytes, Any] = {}
        self._early_bytes = 0

    def get(self, name: str, block: int) -> bytes | None:
        """A block as this write has left it so far, verified so that no damage is copied on."""
        series = self.header.series.get(name)
        if series is None or block >= series.n_blocks:
            return None
        key = block_key(series.number, block)
        if value := self._early.get(key) or self._final.get(key):
            return bytes(unframe(key, value, name))
        return self.database.read(lambda view: read_block(view.txn, name, series, block))

    def put(self, name: str, block: int, payload: Any) -> None:
        header = self.header
        if name not in header.series:
            header.series[name] = Series(header.next_series, 0)
            header.next_series += 1
        growth = memoryview(payload).nbytes - len(self.get(name, block) or b"")
        series = header.series[name] = header.series[name].changed(header.commit, block, growth)
        key = block_key(series.number, block)
        self._change(series, block, frame(key, payload, self._page_bytes))
        if self._early_bytes > STAGE_BYTES:
            self.database.commit({**self._early, STAGED_KEY: b""})
            self._early, self._early_bytes = {}, 0

    def drop(self, name: str) -> None:
        """Delete a series. A later `put` under its name starts a new one."""
        series = self.header.series.pop(name, None)
        if series is not None:
            for block in range(series.n_blocks):
                self._change(series, block, None)

    def commit(self) -> None:
        self.database.commit({**self._early, **self._final, HEADER_KEY: self.header.encode()})
        self._start(self.header)

    def _change(self, series: Series, block: int, value: bytearray | None) -> None:
        key = block_key(series.number, block)
        if block < self._visible.get(series.number, 0):
            self._final[key] = value
        else:
            self._early[key] = value
            self._early_bytes += len(value or b"")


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

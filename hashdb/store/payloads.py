"""Values of any size that are only read by row: documents, and the values of nested metadata.

A block holds consecutive rows and is numbered by the first. It takes rows until it is full, so a
large value lies alone and costs its neighbours nothing. It is a uint32 count, uint32 offsets, and
each row's packed value. A second series says where the blocks of each 4,096 rows start (uint16).
"""

import struct
from bisect import bisect_right
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from hashdb.store.blocks import corrupt
from hashdb.store.encoding import join_entries, split_entries
from hashdb.store.packing import NOTHING, unpack
from hashdb.store.snapshot import View, address_of, memory_at
from hashdb.store.spans import scattered
from hashdb.store.writer import Writer

_GROUP_ROWS = 4096
_BLOCK_BYTES = (32 << 10) - 72  # with its frame and count, a block fills whole pages
_COUNT = struct.Struct("<I")
_SPAN = struct.Struct("<II")


def read_payloads(view: View, name: str, rows: np.ndarray) -> list[Any]:
    """Each row's value, or None."""
    series = view.header.series.get(name)
    if series is None:
        return [None] * len(rows)
    # Verified blocks keep their place in the map for as long as their series does not change.
    known, groups, blocks = view.snapshot.lasting.get(name, (None, None, None))
    if known != series:
        groups, blocks = {}, {}
        view.snapshot.lasting[name] = series, groups, blocks
    values = []
    for row in rows.tolist():
        starts = groups.get(row // _GROUP_ROWS)
        if starts is None:
            starts = groups[row // _GROUP_ROWS] = _read_starts(view, name, row // _GROUP_ROWS)
        value = None
        if starts:
            first = starts[bisect_right(starts, row) - 1]
            count, block = blocks.get(first) or blocks.setdefault(first, _map(view, name, first))
            if row - first < count:
                begin, end = _SPAN.unpack_from(block, 4 + 4 * (row - first))
                value = unpack(block[8 + 4 * count + begin : 8 + 4 * count + end])
        values.append(value)
    return values


def write_payloads(writer: Writer, name: str, rows: np.ndarray, packed: list[bytes]) -> None:
    """Set the packed values of ascending `rows`."""
    for group, places, share in scattered(rows, _GROUP_ROWS):
        _write_group(writer, name, group, places, packed[share])


def cut_payloads(writer: Writer, name: str, n_rows: int) -> None:
    """Forget all rows from `n_rows` on."""
    group, kept = divmod(n_rows, _GROUP_ROWS)
    writer.truncate(name, n_rows)
    writer.truncate(_starts(name), group + (kept > 0))
    if starts := [start for start in _written_starts(writer, name, group) if start < kept]:
        writer.put(_starts(name), group, np.array(starts, np.uint16))
        first = group * _GROUP_ROWS + starts[-1]
        _put_block(writer, name, first, _written_values(writer, name, first)[: n_rows - first])


def _write_group(
    writer: Writer, name: str, group: int, places: np.ndarray, packed: list[bytes]
) -> None:
    """Rewrite the blocks that hold these places. Adjacent ones are cut afresh together."""
    old_starts, base = _written_starts(writer, name, group), group * _GROUP_ROWS
    if not old_starts and packed.count(NOTHING) == len(packed):
        return
    edges, starts = [*(old_starts or [0]), _GROUP_ROWS], set(old_starts)
    touched = np.unique(np.searchsorted(edges, places, "right") - 1).tolist()
    for _, pairs in groupby(enumerate(touched), lambda pair: pair[1] - pair[0]):
        run = [edges[block] for _, block in pairs]
        first, stop = run[0], edges[bisect_right(edges, run[-1])]
        before: list[bytes] = []
        for start in run if old_starts else ():
            before += [NOTHING] * (start - first - len(before))
            before += _written_values(writer, name, base + start)
        low, high = places.searchsorted([first, stop]).tolist()
        values = before + [NOTHING] * (int(places[high - 1]) + 1 - first - len(before))
        for place, value in zip((places[low:high] - first).tolist(), packed[low:high], strict=True):
            values[place] = value
        while values and values[-1] == NOTHING:
            values.pop()
        if values == before:
            continue
        cuts = _cuts(values)
        for start in starts.intersection(run).difference(first + cut for cut in cuts):
            writer.remove(name, base + start)
            starts.remove(start)
        for cut, end in zip(cuts, [*cuts[1:], len(values)], strict=True):
            _put_block(writer, name, base + first + cut, values[cut:end])
            starts.add(first + cut)
    if sorted(starts) != old_starts:
        writer.put(_starts(name), group, np.array(sorted(starts), np.uint16))


def _cuts(values: list[bytes]) -> list[int]:
    """Where blocks start, if each takes as many values as fit, and at least one."""
    ends, cuts = [0, *accumulate(len(value) + 4 for value in values)], [0]
    while True:
        cut = max(bisect_right(ends, ends[cuts[-1]] + _BLOCK_BYTES) - 1, cuts[-1] + 1)
        if cut >= len(values):
            return cuts
        cuts.append(cut)


def _put_block(writer: Writer, name: str, first: int, values: list[bytes]) -> None:
    writer.put(name, first, join_entries(values, _COUNT.pack(len(values))))


def _written_values(writer: Writer, name: str, first: int) -> list[bytes]:
    block = _required(writer.get(name, first), name, first)
    return split_entries(block, _COUNT.size, _COUNT.unpack_from(block)[0])


def _starts(name: str) -> str:
    """The name of the series that says where the blocks of the series `name` start."""
    kind, slash, rest = name.partition("/")
    return f"{kind}/$starts{slash}{rest}"


def _written_starts(writer: Writer, name: str, group: int) -> list[int]:
    return np.frombuffer(writer.get(_starts(name), group) or b"", np.uint16).tolist()


def _read_starts(view: View, name: str, group: int) -> list[int]:
    starts = view.mapped(_starts(name), group)
    if starts is None:
        view.table(_starts(name))  # raises if the block was lost, and not left out
        return []
    return [group * _GROUP_ROWS + start for start in starts.cast("H")]


def _map(view: View, name: str, first: int) -> tuple[int, memoryview]:
    """A verified block's count of rows, and its bytes in a form that outlasts the transaction."""
    block = _required(view.mapped(name, first), name, first)
    return _COUNT.unpack_from(block)[0], memory_at(address_of(block), len(block))


def _required[T](block: T | None, name: str, first: int) -> T:
    if block is None:
        raise corrupt(f"block {first} of {name} is missing")
    return block

"""Ids: the column that gives a row's id, and the lookup that gives an id's row.

The lookup is a few sorted runs of `hash << 32 | row`, merged as they grow. A run is cut into
blocks by the hash's top bits, so a probe reads one block. Hashes only propose rows; the column
decides. The newest rows' ids may lie in the tail instead of both.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from hashdb.store.blocks import corrupt
from hashdb.store.encoding import gather, splice_ids
from hashdb.store.flags import has_flag, read_flags, written_flags
from hashdb.store.header import DELETED, IDS, MOVED, RUNS, Header
from hashdb.store.kernels import UNVERIFIED, probe_run
from hashdb.store.snapshot import View
from hashdb.store.spans import appended
from hashdb.store.tail import read_tail
from hashdb.store.writer import Writer, first_to_merge

NOT_FOUND = -1
MAX_RUN = 1 << 23
_HASH_BITS = 31
_SMALL_RUN = 1024
_RUN_BLOCK = 4096
_SHIFT = 12
_FIRST_FACTOR, _SECOND_FACTOR = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93


def hash_ids(ids: np.ndarray) -> np.ndarray:
    """A 31-bit hash of each id, the same on every machine."""
    if ids.dtype == object:
        mixed = np.empty(len(ids), np.uint64)
        for start in range(0, len(ids), _RUN_BLOCK):  # a piece at a time stays in the cache
            texts = ids[start : start + _RUN_BLOCK].tolist()
            encoded = "\0".join(texts).encode().split(b"\0")
            digests = map(
                xxh3_64_digest, encoded if len(encoded) == len(texts) else map(str.encode, texts)
            )
            mixed[start : start + len(texts)] = np.frombuffer(b"".join(digests), ">u8")
    else:
        mixed = _mix(ids.view(np.uint64))
    return (mixed >> (64 - _HASH_BITS)).view(np.int64)


def _mix(number: Any) -> Any:
    """Scramble a uint64, or an array of them."""
    number = number * _FIRST_FACTOR & 2**64 - 1
    return (number ^ number >> 32) * _SECOND_FACTOR & 2**64 - 1


def read_ids(view: View, rows: np.ndarray) -> np.ndarray:
    """The ids of live rows. The result may be `rows` itself."""
    header = view.header
    if header.id_kind == "text" or not (header.counted or header.sweep or not header.n_rows):
        return _stored_ids(view, rows)
    if header.counted == header.n_rows:
        return rows
    ids, stored = rows.copy(), ~_is_counted(header, rows)
    ids[stored] = _stored_ids(view, rows[stored])
    return ids


def _is_counted(header: Header, rows: Any) -> Any:
    """Whether a row, or each of an array, has its number as its id."""
    counted = (rows >= 0) & (rows < header.counted)
    if sweep := header.sweep:
        counted |= (rows >= sweep.read) & (rows < sweep.counted)
    return counted


def _stored_ids(view: View, rows: np.ndarray) -> np.ndarray:
    ids, present = gather(view, IDS, _SHIFT, view.header.id_kind, rows)
    if present is not None:
        for position, id in read_tail(view).edits(IDS, rows):
            ids[position], present[position] = id, True
        if not present.all():
            raise corrupt("a block of ids is missing")
    return ids


def sort_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes in order, and where each came from. It is several times faster than argsort."""
    pairs = hashes << 32 | np.arange(len(hashes))
    pairs.sort()
    return pairs >> 32, pairs & 0xFFFFFFFF


def find_rows(view: View, ids: np.ndarray, hashes: np.ndarray | None = None) -> np.ndarray:
    """The live row of each id, which must be of the index's kind, or NOT_FOUND.

    `hashes` are the ids', if the caller has them.
    """
    header = view.header
    if len(ids) == 1:
        return np.array([find_row(view, ids.item())])
    found = np.full(len(ids), NOT_FOUND)
    if not (len(ids) and header.n_live):
        return found
    if header.id_kind == "int" and (header.counted or header.sweep):
        own = np.flatnonzero(_is_counted(header, ids))
        own = own[~read_flags(view, DELETED, ids[own])]
        found[own] = ids[own]
    if header.runs or header.sweep:
        positions, rows = _proposals(view, hash_ids(ids) if hashes is None else hashes)
        for start in range(0, len(rows), _RUN_BLOCK):  # a piece at a time stays in the cache
            some, their_rows = (part[start : start + _RUN_BLOCK] for part in (positions, rows))
            real = read_ids(view, their_rows) == ids[some]
            found[some[real]] = their_rows[real]
    if recent := read_tail(view).rows_by_id:
        unknown = np.flatnonzero(found == NOT_FOUND)
        unknown = unknown[np.fromiter(map(recent.__contains__, ids[unknown].tolist()), bool)]
        rows = np.fromiter(map(recent.get, ids[unknown].tolist()), np.int64)
        found[unknown] = np.where(read_flags(view, DELETED, rows), NOT_FOUND, rows)
    return found


def _proposals(view: View, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ascending positions in `hashes`, and for each a live row that the lookup has under it."""
    hashes, order = sort_hashes(hashes)
    found = [_probe(view, name, hashes) for name in _run_names(view.header)]
    positions, rows = np.concatenate([np.empty((2, 0), np.int64), *found], axis=1)
    live = (rows < view.header.n_rows) & ~read_flags(view, DELETED, rows)
    pairs = (order[positions] << 32 | rows)[live]
    pairs.sort()
    return pairs >> 32, pairs & 0xFFFFFFFF


def misplaced_ids(view: View, rows: np.ndarray) -> np.ndarray:
    """The ids of those of some live rows to which the lookup does not lead."""
    header = view.header
    if header.counted == header.n_rows:
        return rows[:0]
    pieces = np.split(rows, range(_RUN_BLOCK, len(rows), _RUN_BLOCK))
    positions, proposed = _proposals(
        view, np.concatenate([hash_ids(read_ids(view, piece)) for piece in pieces])
    )
    # A row that is the only one proposed for its own hash needs no comparing of ids.
    is_sure, is_own = _is_counted(header, rows), proposed == rows[positions]
    is_sure[positions[is_own]] = True
    is_sure[positions[~is_own]] = False
    ids = read_ids(view, rows[~is_sure])
    return ids[find_rows(view, ids) != rows[~is_sure]]


def find_row(view: View, id: int | str) -> int:
    """Like `find_rows` for one id, and several times faster."""
    header, row = view.header, read_tail(view).rows_by_id.get(id)
    if row is not None:  # an id's newest row is the only one that can be live
        return NOT_FOUND if has_flag(view, DELETED, row) else row
    if isinstance(id, str):
        mixed = xxh3_64_intdigest(id.encode())
    elif _is_counted(header, id) and not has_flag(view, DELETED, id):
        return id
    else:
        mixed = _mix(id % 2**64)
    hashes = np.array([mixed >> (64 - _HASH_BITS)])
    for name in _run_names(header):
        for row in _probe(view, name, hashes)[1].tolist():
            is_live = row < header.n_rows and not has_flag(view, DELETED, row)
            if is_live and read_ids(view, np.array([row])).item() == id:
                return row
    return NOT_FOUND


def _run_names(header: Header) -> Iterator[str]:
    for run in range(len(header.runs)):
        yield f"{RUNS}{run}"
    for run in range(len(header.sweep.runs) if header.sweep else 0):
        yield f"{MOVED}{run}"


def _probe(view: View, name: str, hashes: np.ndarray) -> np.ndarray:
    """The positions in `hashes`, and the rows, of a run's entries that have those hashes."""
    table = view.addresses(name)
    shift, room = _HASH_BITS + 1 - (len(table) - 1).bit_length(), len(hashes) * 9 // 8
    while True:
        out = np.empty((2, room), np.int64)
        needed = probe_run(table, shift, hashes, out)
        if needed == UNVERIFIED:
            table = view.table(name, hashes >> shift).addresses
        elif needed <= room:
            return out[:, :needed]
        else:
            room = needed


def count_ids(header: Header, start: int, ids: np.ndarray) -> bool:
    """Note the ids of the rows from `start` on. True if they are just the rows' numbers, as are
    all before them, and so need no storing.
    """
    header.id_kind = "text" if ids.dtype == object else "int"
    if header.id_kind == "text" or not len(ids):
        return False
    header.next_id = max(header.next_id, int(ids.max()) + 1)
    if header.counted != start or (ids != np.arange(start, start + len(ids))).any():
        return False
    header.counted += len(ids)
    return True


def put_ids(
    writer: Writer, start: int, ids: np.ndarray, hashes: np.ndarray | None = None
) -> np.ndarray:
    """Store the ids of the rows from `start` on, and return their entries for `add_run`."""
    for block, before, share in appended(start, len(ids), 1 << _SHIFT):
        stored = writer.get(IDS, block) if share.stop - share.start < 1 << _SHIFT else None
        writer.put(IDS, block, splice_ids(stored, before, ids[share]))
    return (hash_ids(ids) if hashes is None else hashes) << 32 | np.arange(start, start + len(ids))


def cut_ids(writer: Writer, n_rows: int) -> None:
    """Forget the ids of all rows from `n_rows` on."""
    block, kept = divmod(n_rows, 1 << _SHIFT)
    writer.truncate(IDS, block + (kept > 0))
    if stored := writer.get(IDS, block):
        none = np.empty(0, object if writer.header.id_kind == "text" else np.int64)
        writer.put(IDS, block, splice_ids(stored, kept, none, cut=True))


def add_run(
    writer: Writer, runs: tuple[int, ...], entries: np.ndarray, prefix: str = RUNS
) -> tuple[int, ...]:
    """Add entries to a lookup whose runs have these sizes, and return the new sizes.

    The newest runs are merged, and lose their deleted rows.
    """
    header = writer.header
    first = first_to_merge(runs, len(entries), MAX_RUN, _SMALL_RUN)
    pieces = [entries]
    for run in range(first, len(runs)):
        name = f"{prefix}{run}"
        for block in range(header.series[name].n_blocks):
            pieces.append(np.frombuffer(writer.get(name, block) or b"", np.int64)[1:])
        writer.drop(name)
    entries = np.concatenate(pieces)
    if header.n_deleted:
        entries = entries[~written_flags(writer, DELETED, entries & 0xFFFFFFFF)]
    entries.sort()
    block_bits = (len(entries) // _RUN_BLOCK).bit_length()
    starts = np.arange(1, 1 << block_bits) << (32 + _HASH_BITS - block_bits)
    for block, part in enumerate(np.split(entries, np.searchsorted(entries, starts))):
        writer.put(f"{prefix}{first}", block, len(part).to_bytes(8, "little") + part.tobytes())
    return (*runs[:first], len(entries))

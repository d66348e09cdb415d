"""Ids: the column that gives a row's id, and the lookup that gives an id's row.

The lookup is a few sorted runs of `hash << 32 | row`, merged as they grow. A run is cut into
blocks by the hash's top bits, so a probe reads one block. Hashes only propose rows; the column
decides.
"""

import numpy as np
from xxhash import xxh3_64_intdigest

from hashdb.store.blocks import corrupt
from hashdb.store.encoding import extend_ids, gather
from hashdb.store.flags import read_flags, written_flags
from hashdb.store.header import DELETED, IDS, RUNS
from hashdb.store.kernels import probe_run
from hashdb.store.snapshot import View
from hashdb.store.spans import appended
from hashdb.store.writer import Writer, first_to_merge

NOT_FOUND = -1
MAX_RUN = 1 << 23
_HASH_BITS = 31
_SMALL_RUN = 1024
_RUN_BLOCK = 4096
_SHIFT = 12


def hash_ids(ids: np.ndarray) -> np.ndarray:
    """A 31-bit hash of each id, the same on every machine."""
    if ids.dtype == object:
        hashes = map(xxh3_64_intdigest, map(str.encode, ids.tolist()))
        mixed = np.fromiter(hashes, np.uint64, len(ids))
    else:
        mixed = ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(64 - _HASH_BITS)).view(np.int64)


def read_ids(view: View, rows: np.ndarray) -> np.ndarray:
    """The rows' ids. The result may be `rows` itself."""
    header = view.header
    if header.counted == header.n_rows and header.id_kind != "text":
        return rows
    if not header.counted:
        return _stored_ids(view, rows)
    ids, stored = rows.copy(), rows >= header.counted
    ids[stored] = _stored_ids(view, rows[stored])
    return ids


def _stored_ids(view: View, rows: np.ndarray) -> np.ndarray:
    table = view.table(IDS, rows >> _SHIFT).addresses
    ids, present = gather(table, _SHIFT, view.header.id_kind, rows)
    if present is not None:
        raise corrupt("a block of ids is missing")
    return ids


def find_rows(view: View, ids: np.ndarray) -> np.ndarray:
    """The live row of each id, which must be of the index's kind, or NOT_FOUND."""
    header = view.header
    found = np.full(len(ids), NOT_FOUND)
    if not (len(ids) and header.n_live):
        return found
    if header.counted:
        own = np.flatnonzero((ids >= 0) & (ids < header.counted))
        own = own[~read_flags(view, DELETED, ids[own])]
        found[own] = ids[own]
    if header.runs:
        hashes = hash_ids(ids)
        order = np.argsort(hashes)  # so that probes pass through each run in order
        hashes = hashes[order]
        proposals = [_probe(view, run, hashes) for run in range(len(header.runs))]
        positions, rows = np.concatenate(proposals, axis=1)
        if len(rows):
            positions = order[positions]
            real = ~read_flags(view, DELETED, rows) & (_stored_ids(view, rows) == ids[positions])
            found[positions[real]] = rows[real]
    return found


def _probe(view: View, run: int, hashes: np.ndarray) -> np.ndarray:
    name = f"{RUNS}{run}"
    shift = _HASH_BITS + 1 - view.header.series[name].n_blocks.bit_length()
    table = view.table(name, hashes >> shift).addresses
    room = len(hashes)
    while True:
        out = np.empty((2, room), np.int64)
        needed = probe_run(table, shift, hashes, out)
        if needed <= room:
            return out[:, :needed]
        room = needed


def append_ids(writer: Writer, ids: np.ndarray) -> np.ndarray:
    """Store the ids of the rows that follow `n_rows`, and return their entries for `add_run`."""
    header = writer.header
    rows = np.arange(header.n_rows, header.n_rows + len(ids))
    is_text = ids.dtype == object
    header.id_kind = "text" if is_text else "int"
    if not is_text:
        header.next_id = max(header.next_id, int(ids.max()) + 1)
        if header.counted == header.n_rows and (ids == rows).all():
            header.counted += len(ids)
            return rows[:0]
    stored = list(map(str.encode, ids.tolist())) if is_text else ids
    for block, before, share in appended(header.n_rows, len(ids), 1 << _SHIFT):
        writer.put(IDS, block, extend_ids(writer.get(IDS, block), before, stored[share]))
    return hash_ids(ids) << 32 | rows


def add_run(writer: Writer, entries: np.ndarray) -> None:
    """Add entries to the lookup, merging the newest runs and dropping their deleted rows."""
    header = writer.header
    first = first_to_merge(header.runs, len(entries), MAX_RUN, _SMALL_RUN)
    pieces = [entries]
    for run in range(first, len(header.runs)):
        name = f"{RUNS}{run}"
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
        writer.put(f"{RUNS}{first}", block, np.append(len(part), part))
    header.runs = (*header.runs[:first], len(entries))

"""The header: the one value that says what the index holds. Writing it publishes a commit."""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgpack

from hashdb.data.codes import MAX_BITS
from hashdb.data.metadata import COLUMN_KINDS
from hashdb.data.metrics import HAMMING, METRICS
from hashdb.data.records import VECTOR_TYPES
from hashdb.data.row_fields import MAX_LABELS_PER_ROW
from hashdb.errors import FormatVersionError
from hashdb.kernels.planes import BLOCK_ROWS, parts
from hashdb.store.blocks import HEADER_KEY, corrupt, frame, unframe

FORMAT_VERSION = 2
MAX_ROWS = 4_000_000_000  # row numbers are 32 bits
TYPED_PARTS = ("bool", "int", "float", "text", "date", "time", "utc")  # see `store.fields`
NESTED = "nested"
_MAX_CHANGES = 6

CODES, IDS, VECTORS, MODEL = "codes", "ids", "vectors", "model"
DELETED, TRAINED, CHECKPOINTS = "deleted", "trained", "checkpoints"
LABELS, METADATA, RUNS, ZONES, CELLS = "labels/", "metadata/", "runs/", "zones/", "cells/"
DOCUMENTS, TAIL, MOVED = "documents", "tail", "moved/"
SPARSE = (IDS, DELETED, TRAINED, CHECKPOINTS, LABELS, METADATA, DOCUMENTS)  # no empty blocks


class Series(NamedTuple):
    """A numbered sequence of blocks.

    Each of `changes` is (commit, first block, last block), oldest first. They tell a reader which
    of the addresses that it knows from an earlier commit still hold.
    """

    number: int
    n_blocks: int
    n_bytes: int = 0
    changes: tuple[tuple[int, int, int], ...] = ()

    def changed(self, commit: int, block: int, growth: int) -> Series:
        changes, first, last = self.changes, block, block
        if changes and (changes[-1][0] == commit or changes[-1][1:] == (block, block)):
            first, last = min(changes[-1][1], block), max(changes[-1][2], block)
            changes = changes[:-1]
        elif len(changes) == _MAX_CHANGES:
            older, old = changes[:2]
            changes = ((old[0], min(older[1], old[1]), max(older[2], old[2])), *changes[2:])
        changes = (*changes, (commit, first, last))
        return Series(self.number, max(self.n_blocks, block + 1), self.n_bytes + growth, changes)


class Sweep(NamedTuple):
    """How far the reclaiming of deleted rows has come; see `store.sliding`."""

    write: int  # the rows before this are in their new places
    read: int  # those from here on have not moved, and all in between count as deleted
    counted: int  # the unmoved rows before this have their row number as id
    runs: tuple[int, ...]  # entries in each run of the id lookup for the rows in their new places


@dataclass
class Header:
    n_bits: int  # 0 until an index with a vector metric gets a model
    original_bits: int
    keep_vectors: bool
    metric: str = HAMMING
    vector_type: str = "float32"  # of the kept vectors
    kept_bits: tuple[int, ...] = ()  # positions in the original code; empty until a prune
    n_features: int = 0  # of the kept vectors
    commit: int = 0
    n_rows: int = 0  # deleted ones included
    n_deleted: int = 0
    id_kind: str | None = None
    counted: int = 0  # this many leading rows have their row number as id, and store none
    next_id: int = 0
    label_kind: str | None = None
    label_slots: int = 0  # the most labels that a row has had
    multi_label: bool = False
    columns: dict[str, str | None] = field(default_factory=dict)
    parts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the stored ones of a column
    has_documents: bool = False
    runs: tuple[int, ...] = ()  # entries in each run of the id lookup
    sweep: Sweep | None = None
    lean_bytes: int = 0  # what a row took on average when none was deleted
    remnants: bool = False  # whether a row was deleted since all were last written afresh
    # For each series of zones, by rising rows: the N of its name, the first and the stop row for
    # which it still holds, and for how many rows it was made.
    zones: tuple[tuple[int, int, int, int], ...] = ()
    zones_tried: int = 0  # how many unzoned rows there were when zones last did not pay
    cells: tuple[tuple[int, ...], ...] = ()  # see `store.cells`
    series: dict[str, Series] = field(default_factory=dict)
    next_series: int = 0
    version: int = FORMAT_VERSION  # the format in which this commit is stored

    @property
    def n_live(self) -> int:
        return self.n_rows - self.n_deleted

    @property
    def zoned_rows(self) -> int:
        return sum(stop - first for _, first, stop, _ in self.zones)

    def copy(self) -> Header:
        """A header for the next commit, which is always stored in the newest format."""
        header = object.__new__(Header)
        vars(header).update(vars(self), version=FORMAT_VERSION)
        header.columns, header.parts = self.columns.copy(), self.parts.copy()
        header.series = self.series.copy()
        return header

    def encode(self) -> bytearray:
        fields = vars(self).copy()
        return frame(HEADER_KEY, msgpack.packb([fields.pop("version"), fields]))


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    ranges = pairwise(accumulate(fields["zones"], initial=0))  # it has the rows in each series
    # As if made for no rows, these zones are made again by the next `optimize`.
    zones = tuple((number, first, stop, 0) for number, (first, stop) in enumerate(ranges))
    fields = fields | {"zones": zones, "zones_tried": 0}
    fields["parts"] = {name: (kind,) for name, kind in fields["columns"].items() if kind}
    fields |= {"has_documents": False, "sweep": None, "lean_bytes": 0}
    fields["remnants"] = fields["n_deleted"] > 0
    return fields | {"metric": HAMMING, "vector_type": "float32", "cells": ()}


# Each turns one format's fields into those of the next. Blocks of an older format stay readable
# as they are, so opening writes nothing, and the first write upgrades an index in its own commit.
_UPGRADES = {1: _from_format_1}


_last_published: list[tuple[bytes, Header]] = [(b"", Header(0, 0, False))]


def publish(header: Header) -> bytes:
    """Encode a header for its commit, and spare the next read of this process its decoding."""
    value = bytes(header.encode())
    _last_published[0] = value, header.copy()
    return value


def read_header(value: Any) -> Header:
    """Like `decode_header`, and quicker for the one that was just published. Do not change it."""
    published, header = _last_published[0]
    return header if value and bytes(value) == published else decode_header(value)


def decode_header(value: Any) -> Header:
    """The header of any released format, with the fields of the newest."""
    if value is None:
        raise corrupt("this LMDB database has no hashdb header")
    payload = unframe(HEADER_KEY, value, "the header")
    try:
        version, fields = msgpack.unpackb(payload, use_list=False)
        if type(version) is int and version > FORMAT_VERSION:
            raise FormatVersionError(
                f"the index has format version {version}, but this hashdb reads up to "
                f"{FORMAT_VERSION}; upgrade hashdb"
            )
        for older in range(version, FORMAT_VERSION):
            fields = _UPGRADES[older](fields)
        header = Header(**fields, version=version)
        header.series = {name: Series._make(entry) for name, entry in header.series.items()}
        header.sweep = header.sweep and Sweep._make(header.sweep)
        if len(fields) + 1 == len(vars(header)) and _is_sound(header):
            return header
    except ValueError, TypeError, AttributeError, KeyError, msgpack.UnpackException:
        pass
    raise corrupt("the header is malformed")


def _is_sound(h: Header) -> bool:
    """Whether the fields have their types and agree with each other."""
    counts = [h.n_bits, h.original_bits, h.n_features, h.commit, h.n_rows, h.n_deleted, h.counted]
    counts += [h.next_id, h.label_slots, h.zones_tried, h.next_series, h.lean_bytes]
    sweep = h.sweep or Sweep(0, 0, 0, ())
    counts += sweep[:3] + sweep.runs
    counts += h.kept_bits + h.runs + sum(h.zones, ()) + sum(h.cells, ())
    zone_edges = [row for _, first, stop, _ in h.zones for row in (first, stop)]
    for number, n_blocks, n_bytes, changes in h.series.values():
        counts += (number, n_blocks, n_bytes)
        for commit, first, last in changes:
            counts += (commit, first, last)
    return (
        set(map(type, counts)) == {int}
        and min(counts) >= 0
        and type(h.keep_vectors) is type(h.multi_label) is bool
        and type(h.has_documents) is type(h.remnants) is bool
        and set(map(type, [*h.columns, *h.series, ""])) == {str}
        and h.label_kind in (None, "bool", "int", "text")
        and all(kind in COLUMN_KINDS for kind in h.columns.values())
        and h.parts.keys() <= h.columns.keys()
        and set().union(*h.parts.values()) <= {*TYPED_PARTS, NESTED}
        and sweep.write <= sweep.read <= h.n_rows
        and all(f"{MOVED}{position}" in h.series for position in range(len(sweep.runs)))
        and h.metric in (METRICS if h.keep_vectors else (HAMMING,))
        and h.vector_type in VECTOR_TYPES
        and (h.metric == HAMMING) <= h.n_bits <= h.original_bits <= MAX_BITS
        and len(h.kept_bits) == (0 if h.n_bits == h.original_bits else h.n_bits)
        and max(h.kept_bits, default=-1) < h.original_bits
        and max(h.n_deleted, h.counted, *zone_edges) <= h.n_rows <= MAX_ROWS
        and h.id_kind in (("int", "text") if h.n_rows else (None, "int", "text"))
        and h.next_id <= 2**63
        and h.label_slots <= MAX_LABELS_PER_ROW
        and zone_edges == sorted(row for row in zone_edges if row % BLOCK_ROWS == 0)
        and all(f"{ZONES}{zones[0]}" in h.series for zones in h.zones)
        and all(f"{RUNS}{position}" in h.series for position in range(len(h.runs)))
        and h.series.get(CODES, Series(0, 0)).n_blocks
        == parts(h.n_rows if h.n_bits else 0, BLOCK_ROWS)
        and len({entry.number for entry in h.series.values()}) == len(h.series)
        and all(
            entry.number < h.next_series
            and (entry.n_blocks <= h.n_rows + 256 or name.startswith((CELLS, TAIL, RUNS)))
            for name, entry in h.series.items()
        )
    )

"""Ingest files: workers read and encode them in parts, and the client sees only their outlines.

Resuming is that of one index, with one addition. Because a part commits in each shard separately,
shard 0 first notes the part's token and automatic ids beside the file's position. A later run that
finds the note unfinished reads the same rows again, and fills in just the pieces that are missing.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from dask.sizeof import sizeof
from distributed import Future, get_worker

from hashdb.cluster.adding import model_on_workers, outlines_of, wave_size
from hashdb.cluster.folders import get_checkpoint, set_checkpoint
from hashdb.cluster.parts import Outline, Part, encode_rows, make_part
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, read_state
from hashdb.cluster.survey import Target, survey
from hashdb.cluster.tasks import Task, submit
from hashdb.cluster.writing import Write
from hashdb.data.arguments import Progress
from hashdb.data.results import Checkpoint, Rows
from hashdb.errors import ConflictError
from hashdb.index import HashIndex
from hashdb.ingestion import Dataset, IngestReport
from hashdb.ingestion.loading import (
    OPTIMIZE_SHARE,
    naming_rows,
    options_for,
    remember_columns,
    usable,
)
from hashdb.ingestion.options import Files
from hashdb.ingestion.resuming import (
    Position,
    batches_after,
    checkpoint_name,
    is_finished,
    pending_batches,
)
from hashdb.ingestion.source import Batch, Source
from hashdb.model.encoder import Encoder
from hashdb.operations.add import parse_batch
from hashdb.store.header import Header

Note = dict[str, Any]
"""The position after a file's newest part, and these: the position at its `start`, its `token`,
its `first_id`, and whether every shard is `done` with it."""

PART_BYTES = 256 << 20
_NOTE_FIELDS = ("start", "token", "first_id", "done")
_PARTS_IN_MEMORY = 16  # a thread's share of its worker's memory limit holds this many parts


@dataclass(eq=False)
class _File:
    """A file with rows left to store: those after `start`, beginning with `part`."""

    source: Source
    note: Note | None  # as it is stored
    start: Position | None
    redo: Note | None = None  # the note, while its unfinished part has to be repeated exactly
    part: Any = None  # its Future, once reading has begun


def ingest(
    shards: Shards,
    state: State,
    files: Files,
    upsert: bool,
    again: bool,
    progress: Progress | None,
    options: dict[str, Any],
) -> IngestReport:
    """As `hashdb.ingestion.ingest`."""
    model = model_on_workers(shards, state.model)
    options = shards.on_first(options_for, options)
    data = survey(shards, state.header, model, files, upsert, options)
    notes = shards.on_first(_read_notes, list(map(checkpoint_name, data.sources)))
    queue, added = _pending(data.sources, notes, upsert, again), 0
    bulk = OPTIMIZE_SHARE * data.n_rows >= state.header.n_live + data.n_rows
    read = partial(_start_reading, shards, state.header, model, data, upsert, _part_bytes(shards))
    while queue:
        wave, outlines = _next_wave(shards, queue, read, upsert)
        if wave:
            parts = [file.part for file in wave]
            write = Write(shards, read_state(shards, state), parts, outlines, upsert)
            _note(shards, wave, write.outlines, done=False)
            write.commit(defer=bulk)
            _note(shards, wave, write.outlines, done=True)
            if not added:
                shards.on_first(remember_columns, wave[0].source, data.options)
            added += write.n_rows
        for file, outline in zip(wave, outlines, strict=True):
            file.start, file.redo = outline.position, None
            file.part = read(file, outline.worker) if _rows_left(file) else None
        queue = [file for file in queue if _rows_left(file)]
        if progress:
            progress("adding", data.n_rows - sum(map(_rows_left, queue)), data.n_rows)
    if bulk:
        shards.on_all(HashIndex.optimize)
    layout = str(data.sources[0].layout) if data.sources else ""
    return IngestReport(added, data.n_rows - added, len(data.sources), layout)


def _pending(
    sources: list[Source], notes: list[Note | None], upsert: bool, again: bool
) -> list[_File]:
    """The files to read. An upsert redoes all after its first unfinished one, as later rows win."""
    pairs = list(zip(sources, notes, strict=True))
    finished = [note is not None and note["done"] and is_finished(s, note) for s, note in pairs]
    again = again or (upsert and all(finished))
    queue: list[_File] = []
    for (source, note), skip in zip(pairs, finished, strict=True):
        if note is None or again or (upsert and queue):
            queue.append(_File(source, note, None))
        elif not note["done"]:
            queue.append(_File(source, note, note.get("start"), None if upsert else note))
        elif not skip:
            queue.append(_File(source, note, _position(note)))
    return queue


def _position(note: Note) -> Position:
    return {name: value for name, value in note.items() if name not in _NOTE_FIELDS}


def _rows_left(file: _File) -> int:
    return file.source.n_rows - (file.start["rows"] if file.start else 0)


def _part_bytes(shards: Shards) -> int:
    workers = shards.client.scheduler_info(n_workers=-1)["workers"].values()
    rooms = [one["memory_limit"] // one["nthreads"] for one in workers if one["memory_limit"]]
    return min([PART_BYTES, *(room // _PARTS_IN_MEMORY for room in rooms)])


def _next_wave(
    shards: Shards, queue: list[_File], read: Any, upsert: bool
) -> tuple[list[_File], list[Outline]]:
    """The files whose next parts can be stored together, and those parts' outlines."""
    candidates = queue[: wave_size(shards)]
    for file in candidates:
        file.part = file.part or read(file, None)
    wave, outlines = [], []
    found = outlines_of(shards, [file.part for file in candidates])
    for file, outline in zip(candidates, found, strict=True):
        if outline is None:  # the file was touched, but has no new rows
            queue.remove(file)
            continue
        if file.redo:
            receipt = outline.receipt._replace(token=file.redo["token"])
            outline = outline._replace(receipt=receipt, first_id=file.redo["first_id"])
        wave.append(file)
        outlines.append(outline)
        is_last = outline.position["rows"] == file.source.n_rows
        if not is_last and (upsert or not outline.has_ids):
            break  # later rows must win, and automatic ids must follow the rows' order
    return wave, outlines


def _start_reading(
    shards: Shards,
    header: Header,
    model: Future,
    data: Dataset,
    upsert: bool,
    part_bytes: int,
    file: _File,
    worker: str | None,
) -> Future:
    """Read a file's next part, if possible on the `worker` that has it open from the last one."""
    own = Dataset([file.source], data.kinds, data.options)
    read = partial(_read_part, header, own, upsert, part_bytes, file.start, file.redo)
    return submit(shards.client, Task(worker, read, [model, file.part]), may_move=True)


def _read_part(
    header: Header,
    data: Dataset,
    upsert: bool,
    part_bytes: float,
    start: Position | None,
    redo: Note | None,
    model: Encoder | None,
    before: Part | None,
) -> Part | None:
    """Whole batches from `start` on, until they pass `part_bytes`. None if there are none."""
    (source,), batches = data.sources, None
    if before is not None:
        batches, before.rest = before.rest, None
    if redo:
        batches, part_bytes = _noted_batches(data, redo), inf
    batches = batches or pending_batches(source, data.kinds, start, upsert)
    pieces: list[Rows] = []
    n_rows = n_bytes = 0
    for batch, position in batches:
        pieces.append(rows := _encode(header, model, data, batch, upsert))
        if not source.has_ids:
            rows.ids += n_rows
        n_rows, n_bytes = n_rows + len(rows), n_bytes + sizeof(rows)
        if n_bytes >= part_bytes and position["rows"] < source.n_rows:
            break
    else:
        batches = None
    if not pieces:
        return None
    origin = {"name": source.name, "position": position, "worker": get_worker().address}
    rows = Rows.concatenate(pieces)
    part = make_part(header, rows, source.has_ids, checkpoint_name(source), **origin)
    part.rest = batches
    return part


def _noted_batches(data: Dataset, note: Note) -> Iterator[tuple[Batch, Position]]:
    """Exactly the rows of a noted part, whatever size the batches have now."""
    (source,) = data.sources
    with closing(batches_after(source, data.kinds, note)) as later:
        next(later, None)  # refuses a file that has changed up to the part's end
    with closing(batches_after(source, data.kinds, note.get("start"))) as batches:
        for batch, _ in batches:
            yield batch[: note["rows"] - batch.start], _position(note)
            if batch.start + len(batch) >= note["rows"]:
                return


def _encode(
    header: Header, model: Encoder | None, data: Dataset, batch: Batch, upsert: bool
) -> Rows:
    with naming_rows(data.sources[0], batch):
        given = usable(Target.of(header, model), batch, data).arguments()
        parsed = parse_batch(header, **given, unlabeled=None)
        if not upsert:
            parsed.require_distinct_ids()
        return encode_rows(header, model, parsed, 1)


def _note(shards: Shards, wave: list[_File], outlines: Sequence[Outline], done: bool) -> None:
    checkpoints = []
    for file, outline in zip(wave, outlines, strict=True):
        own = (file.start, outline.receipt.token, outline.first_id, done)
        note = (outline.position or {}) | dict(zip(_NOTE_FIELDS, own, strict=True))
        checkpoints.append(Checkpoint(f"cluster/{checkpoint_name(file.source)}", note, file.note))
        file.note = note
    try:
        shards.on_first(_write_notes, checkpoints)
    except ConflictError:
        raise ConflictError("another run is ingesting the same file at the same time") from None


def _read_notes(index: HashIndex, names: list[str]) -> list[Note | None]:
    return [get_checkpoint(index, f"cluster/{name}") for name in names]


def _write_notes(index: HashIndex, checkpoints: list[Checkpoint]) -> None:
    for checkpoint in checkpoints:
        if index.checkpoint(checkpoint.name) != checkpoint.value:  # else this task ran before
            set_checkpoint(index, checkpoint)

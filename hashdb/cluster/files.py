"""Ingest files: workers survey, read and encode them, and the client sees only their outlines.

Before a file's rows are written, shard 0 notes its content's digest, its token and its automatic
ids. A later run takes those from the note, so that it fills in just the pieces that are missing.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hashdb.cluster.adding import model_on_workers, outlines_of, waves
from hashdb.cluster.folders import set_checkpoint
from hashdb.cluster.parts import Outline, Part, encode_rows, make_part, require_encodable
from hashdb.cluster.rows import join
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import State, read_state
from hashdb.cluster.tasks import Task, submit
from hashdb.cluster.writing import Write
from hashdb.data.arguments import Progress
from hashdb.data.results import Checkpoint
from hashdb.index import HashIndex
from hashdb.ingestion import Dataset, IngestReport, InputError, ReadOptions, read_files
from hashdb.ingestion.dataset import as_dataset, side_files
from hashdb.ingestion.kinds import Kinds
from hashdb.ingestion.loading import OPTIMIZE_SHARE, options_for, require_fit, usable
from hashdb.ingestion.options import Files, as_list
from hashdb.ingestion.resuming import (
    ChangedFileError,
    batches_after,
    checkpoint_name,
    is_finished,
)
from hashdb.ingestion.source import Source
from hashdb.model.encoder import Encoder
from hashdb.operations.add import parse_batch
from hashdb.store.header import Header

Note = dict[str, Any]
"""A file's position, with its `token`, its `first_id`, and whether every shard is `done`."""


class _Target(NamedTuple):
    """What `hashdb.ingestion` asks of an index, to judge whether a file fits it."""

    model: Encoder | None
    id_kind: str | None
    keep_vectors: bool = False


def ingest(
    shards: Shards,
    state: State,
    files: Files,
    upsert: bool,
    again: bool,
    progress: Progress | None,
    options: dict[str, Any],
) -> IngestReport:
    options = options_for(_Target(state.model, state.header.id_kind), options)
    model = model_on_workers(shards, state.model)
    data = _survey(shards, state.header, model, files, upsert, options)
    notes = shards.on_first(_read_notes, list(map(checkpoint_name, data.sources)))
    pending = _pending(data.sources, notes, upsert, again)
    added, done = 0, data.n_rows - sum(source.n_rows for source, _ in pending)
    for wave in waves(shards, pending):
        parts = []
        for source, _ in wave:
            own = Dataset([source], data.kinds, data.options)
            read = partial(_read, state.header, own, upsert)
            parts.append(submit(shards.client, Task(None, read, [model])))
        outlines = [
            outline if upsert or again else _resumed(source, note, outline)
            for (source, note), outline in zip(wave, outlines_of(shards, parts), strict=True)
        ]
        write = Write(shards, read_state(shards, state), parts, outlines, upsert)
        notes = _note(shards, write.outlines, [note for _, note in wave], done=False)
        write.commit()
        _note(shards, write.outlines, notes, done=True)
        added, done = added + write.n_rows, done + sum(source.n_rows for source, _ in wave)
        if progress:
            progress("adding", done, data.n_rows)
    if OPTIMIZE_SHARE * data.n_rows >= state.header.n_live + added:
        shards.on_all(HashIndex.optimize)
    layout = str(data.sources[0].layout) if data.sources else ""
    return IngestReport(added, data.n_rows - added, len(data.sources), layout)


def _survey(
    shards: Shards, header: Header, model: Any, files: Files, upsert: bool, options: dict[str, Any]
) -> Dataset:
    """What `read_files` gives, with each file looked at by a worker."""
    settings, names = ReadOptions(**options), _absolute(files)
    sides = {
        f"{role}s_file": _absolute(given) for role, given in side_files(names, settings).items()
    }
    stored, tasks = Kinds(header.id_kind, header.label_kind, header.columns), []
    for number, name in enumerate(names):
        own = options | {role: given[number : number + 1] for role, given in sides.items()}
        tasks.append(Task(None, partial(_survey_one, name, own, stored, upsert), [model]))
    sources: dict[str, Source] = {}
    for source in (source for found in shards.anywhere(tasks) for source in found):
        if sources.setdefault(source.file.key, source) is not source:
            raise InputError(f"{source.name} is named twice")
    return as_dataset(sources.values(), stored, settings)


def _absolute(files: Files) -> list[str]:
    names = as_list(files)
    if "-" in names:
        raise InputError("the workers cannot read standard input; save it where they all see it")
    return [str(Path(name).absolute()) for name in names]


def _survey_one(
    name: str, options: dict[str, Any], stored: Kinds, upsert: bool, model: Encoder | None
) -> list[Source]:
    if not Path(name).exists():
        raise FileNotFoundError(f"{name}: no such file on a worker; they must all see it there")
    with read_files(name, kinds=stored, **options) as data:
        for source in data.sources:
            require_fit(_Target(model, stored.id), source, upsert)
        return data.sources


def _pending(
    sources: list[Source], notes: list[Note | None], upsert: bool, again: bool
) -> list[tuple[Source, Note | None]]:
    """The files to read. An upsert does all from its first unfinished one on, as later rows win."""
    pairs = list(zip(sources, notes, strict=True))
    finished = [note is not None and note["done"] and is_finished(s, note) for s, note in pairs]
    if again or (upsert and all(finished)):
        return pairs
    if upsert:
        return pairs[finished.index(False) :]
    return [pair for pair, skip in zip(pairs, finished, strict=True) if not skip]


def _read(header: Header, data: Dataset, upsert: bool, model: Encoder | None) -> Part:
    (source,), pieces = data.sources, []
    for batch, position in batches_after(source, data.kinds, None):  # noqa: B007
        try:
            given = usable(_Target(model, header.id_kind), batch, data).arguments()
            parsed = parse_batch(header, **given, unlabeled=None)
            require_encodable(model, parsed, upsert)
            pieces.append(encode_rows(header, model, parsed, 1))
        except (TypeError, ValueError) as error:
            rows = f"rows {batch.start + 1} to {batch.start + len(batch)}"
            raise InputError(f"{source.name}, {rows}: {error}") from None
        if not source.has_ids:
            pieces[-1].ids += batch.start
    origin = {"name": source.name, "source": checkpoint_name(source), "position": position}
    return make_part(header, join(pieces), source.has_ids, **origin)


def _resumed(source: Source, note: Note | None, outline: Outline) -> Outline:
    if note is None:
        return outline
    if outline.position is None or note["digest"] != outline.position["digest"]:
        raise ChangedFileError(
            f"{source.name}: it was ingested before, and has changed since; "
            "--upsert replaces rows by id, and --again adds every row as new"
        )
    return outline._replace(token=note["token"], first_id=note["first_id"])


def _note(
    shards: Shards, outlines: Sequence[Outline], previous: Sequence[Note | None], done: bool
) -> list[Note]:
    checkpoints = [
        Checkpoint(
            str(one.source),
            {**(one.position or {}), "token": one.token, "first_id": one.first_id, "done": done},
            before,
        )
        for one, before in zip(outlines, previous, strict=True)
    ]
    shards.on_first(_write_notes, checkpoints)
    return [checkpoint.value for checkpoint in checkpoints]


def _read_notes(index: HashIndex, names: list[str]) -> list[Note | None]:
    return [index.checkpoint(f"cluster/{name}") for name in names]


def _write_notes(index: HashIndex, checkpoints: list[Checkpoint]) -> None:
    """ConflictError if another client is ingesting the same file."""
    for name, value, previous in checkpoints:
        if index.checkpoint(f"cluster/{name}") != value:  # else this task ran before
            set_checkpoint(index, Checkpoint(f"cluster/{name}", value, previous))

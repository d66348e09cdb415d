"""Find out what input files hold, with each one looked at by a worker."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from distributed import Future

from hashdb.cluster.shards import Shards
from hashdb.cluster.tasks import Task
from hashdb.ingestion import Dataset, InputError, ReadOptions, read_files
from hashdb.ingestion.dataset import as_dataset, side_files
from hashdb.ingestion.loading import require_fit, stored_kinds
from hashdb.ingestion.options import Files, as_list, file_names
from hashdb.ingestion.source import Source
from hashdb.model.encoder import Encoder
from hashdb.store.header import Header


class Target(NamedTuple):
    """What `hashdb.ingestion` asks of an index, to judge whether a file fits it."""

    model: Encoder | None
    id_kind: str | None
    label_kind: str | None
    columns: dict[str, str | None]
    keep_vectors: bool
    n_bits: int

    @classmethod
    def of(cls, header: Header, model: Encoder | None) -> Self:
        return cls(model, *(getattr(header, name) for name in cls._fields[1:]))


def survey(
    shards: Shards,
    header: Header,
    model: Future,
    files: Files,
    upsert: bool,
    options: dict[str, Any],
) -> Dataset:
    """What `read_files` gives, once every file has proved to fit the index."""
    settings, names = ReadOptions(**options), _absolute(file_names(files))
    sides = {
        f"{role}s_file": _absolute(given) for role, given in side_files(names, settings).items()
    }

    def look_at(numbers: range, usual: Mapping[str, Any]) -> list[Source]:
        tasks = []
        for number in numbers:
            own = {role: given[number : number + 1] for role, given in sides.items()}
            look = partial(_survey_one, names[number], options | own | {"usual": usual})
            tasks.append(Task(None, partial(look, header, upsert), [model]))
        return [source for found in shards.anywhere(tasks) for source in found]

    # If the features have a column each, the later files must take them in the first one's order.
    found, usual = look_at(range(1), settings.usual), settings.usual
    if found and len(features := found[0].layout.vector) > 1:
        usual = {"features": features, **usual}
    sources: dict[str, Source] = {}
    for source in found + look_at(range(1, len(names)), usual):
        if sources.setdefault(source.file.key, source) is not source:
            raise InputError(f"{source.name} is named twice")
    return as_dataset(sources.values(), stored_kinds(Target.of(header, None)), settings)


def _absolute(files: Files) -> list[str]:
    names = as_list(files)
    if "-" in names:
        raise InputError("the workers cannot read standard input; save it where they all see it")
    return [str(Path(name).absolute()) for name in names]


def _survey_one(
    name: str, options: dict[str, Any], header: Header, upsert: bool, model: Encoder | None
) -> list[Source]:
    if not Path(name).exists():
        raise FileNotFoundError(f"{name}: no such file on a worker; they must all see it there")
    target = Target.of(header, model)
    with read_files(name, kinds=stored_kinds(target), **options) as data:
        for source in data.sources:
            require_fit(target, source, upsert)
        return data.sources

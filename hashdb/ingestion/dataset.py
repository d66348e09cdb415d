"""Several input files as one sequence of rows, with one kind for each column."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.ingestion.files import input_file
from hashdb.ingestion.kinds import Kinds
from hashdb.ingestion.layout import Purpose
from hashdb.ingestion.options import Files, ReadOptions, as_list, file_names
from hashdb.ingestion.source import Batch, Source
from hashdb.ingestion.table import InputError

_RARE_CLASS_ROWS = 20


class Sample(NamedTuple):
    """Where the files have no ids, `ids` are the rows' positions."""

    vectors: np.ndarray
    labels: list[Any] | None
    ids: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """The files that have rows. They agree on their widths and on whether rows have ids."""

    sources: list[Source]
    kinds: Kinds
    options: ReadOptions

    @property
    def n_rows(self) -> int:
        return sum(source.n_rows for source in self.sources)

    def batches(self, progress: Progress | None = None) -> Iterator[Batch]:
        done, total = 0, self.n_rows
        for source in self.sources:
            for batch in source.batches(self.kinds):
                yield batch
                done += len(batch)
                if progress:
                    progress("reading", done, total)

    def sample(self, size: int, progress: Progress | None = None) -> Sample:
        """`size` rows drawn from the whole input with a fixed seed.

        Up to a quarter more rows are added, so that the draw loses no rare class.
        """
        drawn = np.sort(np.random.default_rng(0).choice(self.n_rows, min(size, self.n_rows), False))
        most = min(size + size // 4, self.n_rows)
        vectors = np.empty((most, self.sources[0].n_features or 0), np.float32)
        labels: list[Any] = []
        ids = []
        seen: dict[Any, int] = {}
        start, spare = 0, most - len(drawn)
        for batch in self.batches(progress):
            assert batch.vectors is not None
            first, last = drawn.searchsorted([start, start + len(batch)])
            rows = drawn[first:last] - start
            if spare and batch.labels is not None and self.kinds.label != "nested":
                rare = np.setdiff1d(_first_of_each_class(batch.labels, seen), rows)[:spare]
                rows, spare = np.union1d(rows, rare), spare - len(rare)
            vectors[len(labels) : len(labels) + len(rows)] = batch.vectors[rows]
            labels += (
                [None] * len(rows) if batch.labels is None else batch.labels.take(rows).to_pylist()
            )
            ids.append(start + rows if batch.ids is None else np.asarray(batch.ids.take(rows)))
            start += len(batch)
        has_labels = any(label not in (None, []) for label in labels)
        return Sample(vectors[: len(labels)], labels if has_labels else None, np.concatenate(ids))


@contextmanager
def read_files(
    files: Files,
    *,
    kinds: Kinds | None = None,
    queries: bool = False,
    purpose: Purpose = "rows",
    progress: Progress | None = None,
    **options: Any,
) -> Iterator[Dataset]:
    """Survey the files, so that their rows can be read in batches inside the `with` block.

    `options` are those of `ReadOptions`. `kinds` are what the columns are stored as already.
    `queries` leaves out metadata, and takes the `test` array of an ann-benchmarks file.
    """
    settings, names = ReadOptions(**options), file_names(files)
    sides = side_files(names, settings)
    blank, purpose = Kinds(None, None, {}), "queries" if queries else purpose
    with ExitStack() as cleanup:
        sources: dict[str, Source] = {}
        for number, name in enumerate(names):
            file = input_file(name, settings.format, settings.encoding, cleanup)
            if file.key in sources:
                raise InputError(f"{file.name} is named twice")
            own = {
                role: input_file(given[number], None, settings.encoding, cleanup)
                for role, given in sides.items()
                if given
            }
            source = sources[file.key] = Source(file, own, settings, purpose)
            if number == 0:  # the others are opened again, so that few are unpacked at a time
                cleanup.enter_context(source.opened())
            source.survey(kinds or blank)
            if len(features := source.layout.vector) > 1:  # later files follow this one's order
                settings = replace(settings, usual={"features": features, **settings.usual})
            if progress and len(names) > 1:
                progress("surveying files", number + 1, len(names))
        yield as_dataset(sources.values(), kinds or blank, settings)


def side_files(names: list[str], settings: ReadOptions) -> dict[str, list[str]]:
    """By role, a file for each of the files of rows, or none."""
    if not names:
        raise ValueError("name at least one file")
    sides = {"id": as_list(settings.ids_file), "label": as_list(settings.labels_file)}
    for role, given in sides.items():
        if given and len(given) != len(names):
            raise ValueError(f"got {len(given)} files of {role}s for {len(names)} files of rows")
    return sides


def as_dataset(surveyed: Iterable[Source], stored: Kinds, settings: ReadOptions) -> Dataset:
    sources = [source for source in surveyed if source.n_rows]
    for source in sources[1:]:
        if (own := _outline(source)) != (usual := _outline(sources[0])):
            raise InputError(f"{source.name} has {own}, but {sources[0].name} has {usual}")
    found = reduce(Kinds.joined, (source.kinds for source in sources), Kinds(None, None, {}))
    return Dataset(sources, found.settled(stored), settings)


def _outline(source: Source) -> str:
    parts = [f"vectors of {source.n_features} numbers"] if source.n_features else []
    parts += [f"codes of {source.code_bytes} bytes"] if source.code_bytes else []
    return " and ".join([*parts, "ids" if source.has_ids else "no ids"])


def _first_of_each_class(labels: Any, seen: dict[Any, int]) -> np.ndarray:
    """The rows that are among the first few of their class. `seen` counts the earlier ones."""
    present = np.flatnonzero(labels.is_valid())
    encoded = labels.drop_null().dictionary_encode()
    classes, names = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes, minlength=len(names))
    before = np.array([seen.get(name, 0) for name in names], np.int64)
    seen.update(zip(names, (before + sizes).tolist(), strict=True))
    rank = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes - before, sizes)
    return present[order[rank < _RARE_CLASS_ROWS]]

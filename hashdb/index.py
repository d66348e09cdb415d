"""HashIndex: the public face of an index. It joins the parts and holds no algorithm."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hashdb.data.arguments import PathLike, Progress, whole_number
from hashdb.data.metrics import DEFAULT_RECALL
from hashdb.data.results import Checkpoint, Rows, SearchResult
from hashdb.errors import ClosedIndexError, ReadOnlyError
from hashdb.kernels.threads import core_count
from hashdb.model.encoder import Encoder, as_encoder
from hashdb.operations import add, backup, delete, get, optimize, reencode, search, update
from hashdb.operations.add import NewRows
from hashdb.operations.check import verify
from hashdb.operations.create import DEFAULT_BITS, default_metric, first_header, fit_model
from hashdb.operations.stored_model import read_model, require_model, write_model
from hashdb.operations.upkeep import organise
from hashdb.store import folders
from hashdb.store.checkpoints import read_checkpoint, write_checkpoint
from hashdb.store.database import Database, Pin, attach
from hashdb.store.datafile import Access, DataFile
from hashdb.store.header import Header
from hashdb.store.vectors import kept_as
from hashdb.store.writer import Writer

if TYPE_CHECKING:
    from hashdb.quality.precision import Evaluation
    from hashdb.quality.pruning import PruneReport


class HashIndex:
    """Binary codes on disk, with exact Hamming search. Get one from `build`, `create` or `open`.

    Every write is atomic and durable, and every read sees the newest commit. A handle may be
    shared by threads, inherited through a fork, or pickled to another process.
    """

    def __init__(self, path: PathLike, access: Access, threads: int | None) -> None:
        self.path = _absolute(path)
        self._access = access
        self._chosen_threads = threads
        self._threads = core_count() if threads is None else whole_number("threads", threads, 1)
        self._database: Database | None = attach(self.path, access, self)
        try:
            self._read(lambda view: view.once(read_model))
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        readonly: bool = False,
        immutable: bool = False,
        threads: int | None = None,
    ) -> Self:
        """Open an existing index. `immutable` takes no lock, and promises that nobody writes."""
        access = Access.IMMUTABLE if immutable else Access.READ if readonly else Access.WRITE
        return cls(path, access, threads)

    @classmethod
    def create(
        cls,
        path: PathLike,
        model: Any = None,
        *,
        n_bits: int | None = None,
        metric: str | None = None,
        keep_vectors: bool | str | None = None,
        threads: int | None = None,
    ) -> Self:
        """Make an empty index around a fitted model, or for codes of `n_bits` made elsewhere."""
        settings: dict[str, Any] = {"metric": metric, "keep_vectors": keep_vectors}
        with cls.creating(path, model, n_bits=n_bits, threads=threads, **settings):
            pass
        return cls.open(path, threads=threads)

    @classmethod
    @contextmanager
    def creating(
        cls,
        path: PathLike,
        model: Any = None,
        *,
        n_bits: int | None = None,
        metric: str | None = None,
        keep_vectors: bool | str | None = None,
        threads: int | None = None,
    ) -> Iterator[Self]:
        """Fill a new index that appears at `path` only if the `with` block ends without error."""
        encoder = None if model is None else as_encoder(model)
        header = first_header(encoder, n_bits, keep_vectors, metric)
        with folders.drafting(_absolute(path)) as draft:
            folders.start_database(draft, header)
            with cls.open(draft, threads=threads) as index:
                if encoder is not None:
                    with index._writing() as writer:
                        write_model(writer, encoder)
                        writer.commit()
                yield index

    @classmethod
    def build(
        cls,
        path: PathLike,
        X: Any,
        labels: Any = None,
        *,
        ids: Any = None,
        metadata: Any = None,
        n_bits: int | None = None,
        model: Any = None,
        metric: str | None = None,
        keep_vectors: bool | str | None = None,
        unlabeled: Any = None,
        threads: int | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Self:
        """Fit a model, create the index and add the rows. On failure nothing is left at `path`.

        The model is `ILH(n_bits=64, random_state=0, **options)` unless `model` gives another.
        """
        folders.require_free(_absolute(path))
        if unlabeled is None:
            unlabeled = getattr(model, "unlabeled", None)
        asks_for_codes = bool(options) or any(one is not None for one in (labels, n_bits, model))
        metric = default_metric(metric, keep_vectors, asks_for_codes)
        blank = first_header(None, DEFAULT_BITS, keep_vectors, metric)
        batch = add.parse_batch(blank, X, None, ids, labels, metadata, unlabeled)
        batch.require_distinct_ids()
        encoder = fit_model(batch, model, n_bits, progress, options)
        settings: dict[str, Any] = {
            "metric": metric,
            "keep_vectors": keep_vectors,
            "threads": threads,
        }
        with (
            cls.creating(path, encoder, n_bits=n_bits, **settings) as index,
            index._writing() as writer,
        ):
            add.insert(writer, batch, False, index._threads, progress)
            writer.commit()
            organise(writer, index._threads, thorough=True, progress=progress)
        return cls.open(path, threads=threads)

    def close(self) -> None:
        """Release the index. Running searches and writes finish; reads that work in steps stop."""
        database, self._database = self._database, None
        if database is not None:
            database.detach(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._open_database()
        return type(self), (self.path, self._access, self._chosen_threads)

    def __repr__(self) -> str:
        return f"<HashIndex {str(self.path)!r}{'' if self._database else ', closed'}>"

    @property
    def n_bits(self) -> int:
        return self._header().n_bits

    @property
    def model(self) -> Encoder | None:
        return self._read(lambda view: view.once(read_model))

    @property
    def metric(self) -> str:
        return self._header().metric

    @property
    def keep_vectors(self) -> bool | str:
        return kept_as(self._header())

    @property
    def id_kind(self) -> str | None:
        """`"int"` or `"text"`; None before the first row."""
        return self._header().id_kind

    @property
    def next_id(self) -> int:
        """The id that the next row without one would get."""
        return self._header().next_id

    @property
    def label_kind(self) -> str | None:
        return self._header().label_kind

    @property
    def columns(self) -> dict[str, str | None]:
        """Each metadata column's kind; None while all its values are missing."""
        return dict(self._header().columns)

    def __len__(self) -> int:
        return self._header().n_live

    def __contains__(self, id: object) -> bool:
        self._open_database()
        try:
            return bool(self.contains([id])[0])
        except TypeError, ValueError:  # no such value can be an id here
            return False

    def __iter__(self) -> Iterator[Rows]:
        return self.batches()

    def contains(self, ids: Any) -> np.ndarray:
        """Whether each id is stored."""
        return self._read(get.contains, ids)

    def count(self, where: Any = None) -> int:
        """How many rows match a filter."""
        return get.count_rows(self._read(get.selected_rows, where))

    def get(self, ids: Any) -> Rows:
        """The rows with these ids, in that order. KeyError for an unknown id."""
        return self._read(get.get, ids)

    def batches(self, size: int = 10_000, *, where: Any = None) -> Iterator[Rows]:
        """Every row, or those that match, oldest first and all from one snapshot."""
        return get.batches(self._open_database(), whole_number("size", size, 1), where)

    def sample(self, n: int) -> Rows:
        """Up to `n` rows, drawn uniformly with a fixed seed, oldest first."""
        return self._read(get.sample, whole_number("n", n, 0))

    def checkpoint(self, name: str) -> Any:
        """The value last stored under `name` with a batch, or None."""
        return self._read(read_checkpoint, name)

    def encode(self, X: Any) -> np.ndarray:
        """The vectors' codes under the index's current model."""
        return require_model(self.model).encode(X, threads=self._threads)

    def search(
        self,
        Q: Any = None,
        k: int = 10,
        *,
        codes: Any = None,
        like: Any = None,
        where: Any = None,
        ids: Any = None,
        exclude: Any = None,
        metric: str | None = None,
        recall: float = DEFAULT_RECALL,
        within: float | None = None,
        rerank: int | None = None,
        rescore: int | None = None,
        include: Any = (),
    ) -> SearchResult | list[SearchResult]:
        """The exact k nearest rows by Hamming distance, oldest first among equals.

        `where` and the allow-list `ids` apply before the top k. `rerank` reorders that many
        candidates by `metric` on kept vectors, and `rescore` by the query's real-valued scores.
        `include` names more to return: labels, metadata, codes, vectors.
        """
        request = search.Request(
            Q, k, codes, like, where, ids, exclude, metric, recall, within, rescore, rerank, include
        )
        return self._open_database().read(search.search, request, self._threads)

    def search_radius(
        self,
        Q: Any = None,
        radius: int = 0,
        *,
        codes: Any = None,
        where: Any = None,
        ids: Any = None,
        include: Any = (),
    ) -> Any:
        """Every row within `radius`, inclusive: a SearchResult, or for a batch a list of them."""
        radius, include = whole_number("radius", radius, 0), search.parse_include(include)
        return self._read(
            search.search_radius, Q, codes, radius, where, ids, include, self._threads
        )

    def duplicates(
        self,
        radius: int | None = None,
        *,
        pairs: bool = False,
        confirm: float | None = None,
        metric: str | None = None,
        where: Any = None,
        distances: bool = False,
        progress: Progress | None = None,
    ) -> Any:
        """Arrays of ids whose codes are linked within `radius`, or an array of the `pairs`.

        `confirm` links only rows whose kept vectors are within that distance, or with
        `metric="cosine"` at least that similar. A model trained on labels requires it.
        """
        from hashdb.operations.duplicates import find_duplicates

        with Pin(self._open_database()) as pin:
            return find_duplicates(
                pin,
                radius=radius,
                confirm=confirm,
                metric=metric,
                where=where,
                pairs=pairs,
                distances=distances,
                threads=self._threads,
                progress=progress,
            )

    def evaluate(
        self,
        Q: Any = None,
        labels: Any = None,
        k: int | None = None,
        *,
        codes: Any = None,
        metric: str | None = None,
        recall: float = DEFAULT_RECALL,
        progress: Progress | None = None,
    ) -> Evaluation:
        """Precision, recall and mAP at k against the stored labels, averaged over ties."""
        from hashdb.operations.evaluate import evaluate

        with Pin(self._open_database()) as pin:
            request = search.Request(Q, k, codes, metric=metric, recall=recall)
            return evaluate(pin, request, labels, self._threads, progress)

    def stats(self, health: bool = False) -> dict[str, Any]:
        """Counts, sizes and the model, as plain values; with `health`, also how bits are used."""
        from hashdb.operations.stats import stats

        return self._read(stats, self._open_database().use(DataFile.size), health)

    def add(
        self,
        X: Any = None,
        *,
        codes: Any = None,
        ids: Any = None,
        labels: Any = None,
        metadata: Any = None,
        unlabeled: Any = None,
        checkpoint: Checkpoint | None = None,
        defer: bool = False,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows and return their ids. An id that exists or repeats refuses the whole batch.

        `defer` leaves organising for search to a later write or `optimize`, as suits a bulk load.
        """
        arguments = (X, codes, ids, labels, metadata, unlabeled)
        return self._insert(add.parse_batch, arguments, False, checkpoint, progress, defer)

    def upsert(
        self,
        X: Any = None,
        *,
        codes: Any = None,
        ids: Any,
        labels: Any = None,
        metadata: Any = None,
        unlabeled: Any = None,
        checkpoint: Checkpoint | None = None,
        defer: bool = False,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows, replacing whole any that have their ids. Of an id's repeats the last wins."""
        if ids is None:
            raise ValueError("upsert needs ids=; use add for automatic ids")
        arguments = (X, codes, ids, labels, metadata, unlabeled)
        return self._insert(add.parse_batch, arguments, True, checkpoint, progress, defer)

    def add_rows(
        self, rows: Rows, *, replace: bool = False, checkpoint: Checkpoint | None = None
    ) -> np.ndarray:
        """Add rows as `get` and `batches` give them, from an index with the same model."""
        return self._insert(add.parse_rows, (rows,), replace, checkpoint, None)

    def update(
        self, ids: Any, *, labels: Any = None, metadata: Any = None, unlabeled: Any = None
    ) -> None:
        """Change just the given fields; None clears one. The rows keep their codes and place."""
        with self._writing() as writer:
            update.update(writer, ids, labels, metadata, unlabeled)
            writer.commit()

    def delete(self, ids: Any = None, *, where: Any = None) -> int:
        """Delete the rows that have these ids and match the filter, and return how many went."""
        with self._writing() as writer:
            if count := delete.delete(writer, ids, where):
                writer.commit()
            return count

    def prune(
        self,
        n_bits: int | None = None,
        *,
        keep: float | None = None,
        queries: Any = None,
        labels: Any = None,
        k: int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> PruneReport:
        """Shorten model and codes to `n_bits`, or to what keeps the share `keep` of precision."""
        from hashdb.operations.prune import apply_prune, plan

        def choose() -> PruneReport:
            with Pin(self._open_database()) as pin:
                return plan(
                    pin, queries, labels, self._threads, progress, n_bits=n_bits, keep=keep, k=k
                )

        if dry_run:
            return choose()
        with self._writing() as writer:
            return apply_prune(writer, choose(), self._threads, progress)

    def apply_prune(self, report: PruneReport, *, progress: Progress | None = None) -> PruneReport:
        """Carry out what a dry run chose."""
        from hashdb.operations.prune import apply_prune

        with self._writing() as writer:
            return apply_prune(writer, report, self._threads, progress)

    def reencode(
        self, model: Any, vectors: Any = None, *, progress: Progress | None = None
    ) -> None:
        """Switch to another model, from kept vectors or batches of `(ids, X)` for all rows."""
        encoder = as_encoder(model)
        with self._writing() as writer:
            reencode.reencode(writer, encoder, vectors, self._threads, progress)
            writer.commit()
            organise(writer, self._threads, thorough=True, progress=progress)

    def optimize(self, *, progress: Progress | None = None) -> None:
        """Reclaim deleted rows for reuse, and organise the index for search."""
        with self._writing() as writer:
            if writer.header.n_deleted:
                optimize.reclaim(writer, progress)
                writer.commit()
            organise(writer, self._threads, thorough=True, progress=progress)

    def check(self, *, progress: Progress | None = None) -> None:
        """Verify everything that is stored; CorruptIndexError names the first damage."""
        verify(self._open_database(), progress)

    def backup(self, dest: PathLike, *, progress: Progress | None = None) -> None:
        """Write a compact, verified copy to a new path while the index stays in use."""

        def check_copy(draft: Path) -> None:
            with self.open(draft, immutable=True) as copy:
                copy.check(progress=progress)

        backup.backup(self._open_database(), _absolute(dest), check_copy)

    def vacuum(self) -> None:
        """Give free space back to the file system. Refused while another process has the index."""
        backup.vacuum(self._writable_database())

    def _insert(
        self,
        parse: Callable[..., NewRows],
        arguments: tuple[Any, ...],
        replace: bool,
        checkpoint: Checkpoint | None,
        progress: Progress | None,
        defer: bool = False,
    ) -> np.ndarray:
        with self._writing() as writer:
            batch = parse(writer.header, *arguments)
            if checkpoint is not None:
                write_checkpoint(writer, checkpoint)
            ids = add.insert(writer, batch, replace, self._threads, progress)
            writer.commit()
            if not defer:
                organise(writer, self._threads, progress=progress)
            return ids

    def _open_database(self) -> Database:
        database = self._database
        if database is None:
            raise ClosedIndexError(f"the index at {self.path} is closed; open it again")
        return database

    def _writable_database(self) -> Database:
        database = self._open_database()
        if self._access != Access.WRITE:
            raise ReadOnlyError(
                f"{self.path} is open read-only; open it again without that to write"
            )
        return database

    def _read[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return self._open_database().read(function, *arguments)

    def _header(self) -> Header:
        return self._read(lambda view: view.header)

    def _writing(self) -> AbstractContextManager[Writer]:
        return self._writable_database().writing(Writer)


def _absolute(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()

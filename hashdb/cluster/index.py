"""ShardedIndex: HashIndex's verbs over shards on Dask workers. It holds no algorithm."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from distributed import Client

from hashdb.cluster import adding, changing, checking, reading, scoring, searching
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import LengthChanged, State, header_of, merge_headers, read_state
from hashdb.data.arguments import PathLike, Progress, brief, whole_number
from hashdb.data.filters import LABEL_FIELD, conditions, parse_filter
from hashdb.data.metrics import DEFAULT_RECALL
from hashdb.data.results import Rows, SearchResult
from hashdb.errors import ClosedIndexError, argument
from hashdb.index import HashIndex
from hashdb.model.encoder import Encoder, as_encoder
from hashdb.operations.add import parse_batch, parse_rows
from hashdb.operations.create import first_header
from hashdb.operations.search import Request
from hashdb.operations.stored_model import require_model
from hashdb.quality.health import HEALTH_ROWS, code_health
from hashdb.store.matching import field_kinds
from hashdb.store.vectors import kept_as

if TYPE_CHECKING:
    from hashdb.ingestion import IngestReport
    from hashdb.quality.precision import Evaluation
    from hashdb.quality.report import PruneReport
    from hashdb.quality.voting import Classification

_WAIT_SECONDS = 10.0


class ShardedIndex:
    """One index in several shards, on the disks of Dask workers. Get one from `create` or `open`.

    Its calls take the arguments of `HashIndex`'s, with the same defaults. Each shard is an ordinary
    index, and a row's id decides which one holds it. A shard's share of a write is atomic and
    durable, but the write as a whole is not. Threads may share a handle.

    Any call raises ShardLostError if it cannot reach a shard, so no answer leaves one out, and
    ClosedIndexError after `close`.
    """

    def __init__(self, shards: Shards) -> None:
        self.path = shards.path
        self._shards: Shards | None = shards
        self._known: State | None = None
        self._kinds: dict[str, str | None] = {}
        self._classifier = scoring.Classifier()

    @classmethod
    def create(
        cls,
        client: Client,
        path: PathLike,
        model: Any = None,
        *,
        n_bits: int | None = None,
        metric: str | None = None,
        keep_vectors: bool | str | None = None,
        wait: float = _WAIT_SECONDS,
    ) -> Self:
        """Make an empty index, with one shard for each worker that is connected.

        Parameters
        ----------
        client : distributed.Client
            As from `connect`.
        path : str or path
            A new or empty folder on each worker's local disk, for `shard-0`, `shard-1` and so on.
            A relative path starts in each worker's working directory.
        model, n_bits, metric, keep_vectors : optional
            As for `HashIndex.create`. With none of them, the index keeps vectors and finds their
            true neighbours by "l2".
        wait : float, default 10
            Seconds that this and every later call waits for a shard whose worker is lost or paused.

        Returns
        -------
        ShardedIndex

        Raises
        ------
        IndexExistsError
            If something is at `path` on a worker.
        ValueError, TypeError
            If the cluster has no workers, or as for `HashIndex.create`.
        """
        encoder = None if model is None else as_encoder(model)
        settings: dict[str, Any] = {"model": encoder, "n_bits": n_bits, "metric": metric}
        settings["keep_vectors"] = keep_vectors
        first_header(**settings)  # refuses bad settings before any folder is made
        return cls(Shards.create(*_checked(client, path, wait), settings))

    @classmethod
    def open(cls, client: Client, path: PathLike, *, wait: float = _WAIT_SECONDS) -> Self:
        """Find the shards of an existing index.

        Parameters
        ----------
        client, path
            As for `create`. Every shard must be seen by a worker; one worker may serve several.
        wait : float, default 10
            As for `create`.

        Returns
        -------
        ShardedIndex

        Raises
        ------
        IndexNotFoundError
            If no worker sees a shard under `path`.
        ShardLostError
            If some shard is seen by none.
        ConflictError
            If there are two copies of a shard, or shards of different indexes.
        """
        return cls(Shards(*_checked(client, path, wait)))

    def close(self) -> None:
        """Let the workers close the shards. The client stays open."""
        shards, self._shards = self._shards, None
        if shards is not None:
            shards.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        size = "closed" if self._shards is None else f"{len(self._shards)} shards"
        return f"<ShardedIndex {self.path!r}, {size}>"

    @property
    def metric(self) -> str:
        """What `search` orders by: "l2", "cosine", "ip" or "hamming"."""
        return self._recent().header.metric

    @property
    def keep_vectors(self) -> bool | str:
        """False, True for float32, or "float16" or "int8"."""
        return kept_as(self._recent().header)

    @property
    def n_bits(self) -> int:
        """The length of the codes, or 0 if the index has none."""
        return self._state().header.n_bits

    @property
    def model(self) -> Encoder | None:
        """The model that all shards encode with, or None."""
        return self._state().model

    @property
    def id_kind(self) -> str | None:
        """The kind of the ids, "int" or "text". None before the first row."""
        return self._state().header.id_kind

    @property
    def label_kind(self) -> str | None:
        """The kind of the labels, or None before the first one."""
        return self._state().header.label_kind

    @property
    def columns(self) -> dict[str, str | None]:
        """Each metadata key, with the kind of its values over all shards."""
        return dict(self._state().header.columns)

    def __len__(self) -> int:
        return sum(self._open_shards().on_all(len))

    def __contains__(self, id: object) -> bool:
        self._open_shards()
        try:
            return bool(self.contains([id])[0])
        except TypeError, ValueError:  # no such value can be an id here
            return False

    def contains(self, ids: Any) -> np.ndarray:
        """Tell which ids are stored.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            The ids to look for.

        Returns
        -------
        ndarray of bool

        Raises
        ------
        TypeError
            If the ids are not of the index's kind.
        """
        return reading.contains(self._open_shards(), self._state(), ids)

    def count(self, where: Any = None) -> int:
        """Count the rows that match a filter.

        Parameters
        ----------
        where : dict, optional
            A filter, as for `HashIndex.search`. The default is all rows.

        Returns
        -------
        int

        Raises
        ------
        ValueError, TypeError
            If the filter is malformed.
        """
        return sum(self._open_shards().on_all(HashIndex.count, self._parsed(where)))

    def absent_fields(self, where: Any) -> list[str]:
        """Name the fields of a filter that no row of any shard has, as a mistyped one would be.

        Parameters
        ----------
        where : dict
            A filter, as for `HashIndex.search`.

        Returns
        -------
        list of str

        Raises
        ------
        ValueError, TypeError
            If the filter is malformed.
        """
        return reading.absent_fields(self._open_shards(), self._parsed(where))

    def get(self, ids: Any) -> Rows:
        """Read whole rows by id.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            The rows to read, in the order wanted.

        Returns
        -------
        Rows
            As from `HashIndex.get`.

        Raises
        ------
        UnknownIdError
            If an id is not stored.
        """
        self._state()
        return self._read(reading.get, ids)

    def batches(self, size: int = 10_000, *, where: Any = None) -> Iterator[Rows]:
        """Read every row, or those that match: shard by shard, and in each the oldest first.

        Unlike `HashIndex.batches` it holds no snapshot, so let nothing write meanwhile.

        Parameters
        ----------
        size : int, default 10000
            The most rows in a batch.
        where : dict, optional
            A filter, as for `HashIndex.search`. The default is all rows.

        Yields
        ------
        Rows

        Raises
        ------
        ConflictError
            If a shard is written to before all its rows are read.
        """
        shards, size = self._open_shards(), whole_number("size", size, 1)
        return reading.batches(shards, self._state(), size, self._parsed(where))

    def checkpoint(self, name: str) -> object:
        """Read a note of the whole index, such as the roles that `ingest` gave to columns.

        Parameters
        ----------
        name : str
            The note's name. Shard 0 keeps them.

        Returns
        -------
        object
            Its value, or None.

        Raises
        ------
        TypeError
            If the name is not text.
        """
        return self._open_shards().on_first(HashIndex.checkpoint, name)

    def sample(self, n: int) -> Rows:
        """Draw rows uniformly from all shards, with a fixed seed.

        Parameters
        ----------
        n : int
            How many. An index with fewer gives them all.

        Returns
        -------
        Rows
            Shard by shard, and in each the oldest first.

        Raises
        ------
        ValueError, TypeError
            If `n` is not a whole number.
        """
        self._state()
        return self._read(reading.sample, whole_number("n", n, 0))

    def encode(self, X: Any) -> np.ndarray:
        """Encode vectors with the index's current model, in this process.

        Parameters
        ----------
        X : array-like of shape (features,) or (rows, features)
            One vector, or a batch.

        Returns
        -------
        ndarray of uint8
            The packed codes.

        Raises
        ------
        ValueError, TypeError
            If the index has no model, or the vectors do not fit it.
        """
        return require_model(self.model).encode(X)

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
        """Find the k rows nearest to each query, over all shards.

        Of equally near rows, those of the lowest shard come first, and there the oldest.

        Parameters
        ----------
        Q, codes, like, where, ids, exclude, metric, within, include : optional
            As for `HashIndex.search`, with the same defaults.
        k : int, default 10
            Hits for each query.
        recall : float, default 0.98
            The share of the true top k to find in a search by vectors. 1 is exact.
        rerank, rescore : int, optional
            As for `HashIndex.search`, but each shard reorders this many candidates of its own.

        Returns
        -------
        SearchResult or list of SearchResult
            As from `HashIndex.search`.

        Raises
        ------
        ValueError, TypeError, UnknownIdError
            As for `HashIndex.search`.
        ConflictError
            If a prune is unfinished.
        """
        request = Request(
            Q, k, codes, like, where, ids, exclude, metric, recall, within, rescore, rerank, include
        )
        return self._read(searching.search, replace(request, where=self._parsed(where)))

    def search_radius(
        self,
        Q: Any = None,
        radius: int = 0,
        *,
        codes: Any = None,
        where: Any = None,
        ids: Any = None,
        include: Any = (),
    ) -> SearchResult | list[SearchResult]:
        """Find every row whose code is within a Hamming distance of each query.

        Parameters
        ----------
        Q, codes, where, ids, include : optional
            As for `HashIndex.search`, with the same defaults.
        radius : int, default 0
            The most bits that may differ.

        Returns
        -------
        SearchResult or list of SearchResult
            All hits, in the order of `search`. A batch gives a list with a result for each query.

        Raises
        ------
        ValueError, TypeError, ConflictError
            If the index has no codes, `radius` is negative, or as for `search`.
        """
        request = Request(Q, codes=codes, where=self._parsed(where), ids=ids, include=include)
        return self._read(searching.search_radius, request, whole_number("radius", radius, 0))

    def classify(
        self, Q: Any = None, k: int = 10, *, codes: Any = None, where: Any = None
    ) -> Classification:
        """Label each query by a vote of its nearest labelled rows, over all shards.

        Parameters
        ----------
        Q, codes, where : optional
            As for `HashIndex.classify`, with the same defaults.
        k : int, default 10
            How many neighbours vote.

        Returns
        -------
        Classification
            `labels`, and `confidence` from 0 to 1: arrays for a batch, plain values for one query.

        Raises
        ------
        ValueError, TypeError
            If the index has no labels, or `search` would refuse an argument.
        """
        shards, state, where = self._open_shards(), self._state(), self._parsed(where)
        return self._classifier.classify(shards, state, self.search, Q, codes, k, where)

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
        """Measure how well searches find rows of the same label, or else the true neighbours.

        It takes no snapshot, so let nothing write meanwhile.

        Parameters
        ----------
        Q, labels, k, codes, metric, recall, progress : optional
            As for `HashIndex.evaluate`, with the same defaults.

        Returns
        -------
        Evaluation
            `precision` and `recall` at k, and `map`. Hamming ties are averaged over all orders.

        Raises
        ------
        ValueError, TypeError
            As for `HashIndex.evaluate`.
        """
        shards, state = self._open_shards(), self._state()
        request = Request(Q, k, codes, metric=metric, recall=recall)
        return scoring.evaluate(shards, state, self.search, self.count, request, labels, progress)

    def stats(self, health: bool = False) -> dict[str, Any]:
        """Describe the index: counts, sizes and the model, over all shards.

        Parameters
        ----------
        health : bool, default False
            Also tell how well the codes use their bits.

        Returns
        -------
        dict
            As from `HashIndex.stats`, and under "shards" each one's worker, path, rows and size.

        Raises
        ------
        ConflictError
            With `health`, if a prune is unfinished.
        """
        shards = self._open_shards()
        result = reading.stats(shards)
        if health and result["n_bits"]:
            state = self._state()
            codes = reading.sample_codes(shards, state, HEALTH_ROWS).codes
            result["health"] = code_health(codes, state.header.n_bits)
        return result

    def add(
        self,
        X: Any = None,
        *,
        codes: Any = None,
        ids: Any = None,
        labels: Any = None,
        metadata: Any = None,
        documents: Any = None,
        unlabeled: Any = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows, each to the shard of its id. All shards check a batch before any stores it.

        Parameters
        ----------
        X : array-like of shape (features,) or (rows, features), optional
            The vectors. A Dask array is computed and encoded on the workers, and checked and stored
            a few blocks at a time.
        codes, ids, labels, metadata, documents, unlabeled, progress : optional
            As for `HashIndex.add`, with the same defaults.

        Returns
        -------
        ndarray
            The rows' ids.

        Raises
        ------
        DuplicateIdError, ValueError, TypeError
            As for `HashIndex.add`.
        ShardLostError
            Some shards may have stored their share. `upsert` the same rows to finish.
        """
        return self._insert(
            X, (codes, ids, labels, metadata, unlabeled, documents), False, progress
        )

    def upsert(
        self,
        X: Any = None,
        *,
        codes: Any = None,
        ids: Any,
        labels: Any = None,
        metadata: Any = None,
        documents: Any = None,
        unlabeled: Any = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows, replacing whole any that have their ids. Of an id's repeats the last wins.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            One for each row.
        X, codes, labels, metadata, documents, unlabeled, progress : optional
            As for `add`, with the same defaults.

        Returns
        -------
        ndarray
            The rows' ids.

        Raises
        ------
        ValueError, TypeError, ShardLostError
            As for `add`.
        """
        if ids is None:
            raise ValueError(f"upsert needs {argument('ids')}; use add for automatic ids")
        return self._insert(X, (codes, ids, labels, metadata, unlabeled, documents), True, progress)

    def add_rows(self, rows: Rows, *, replace: bool = False) -> np.ndarray:
        """Add rows that were read from another index with the same model, sharded or not.

        Parameters
        ----------
        rows : Rows
            As `get`, `sample` and `batches` give them.
        replace : bool, default False
            Replace rows that have the same ids, as `upsert` does.

        Returns
        -------
        ndarray
            The rows' ids.

        Raises
        ------
        ValueError, TypeError, DuplicateIdError, ShardLostError
            If the codes come from another model, or as for `add`.
        """
        shards, state = self._open_shards(), self._state()
        return adding.add(shards, state, None, parse_rows(state.header, rows), replace, None)

    def ingest(
        self,
        files: Any,
        *,
        upsert: bool = False,
        again: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> IngestReport:
        """Add the rows of files, which the workers read. It goes on where an earlier run stopped.

        Parameters
        ----------
        files : path or sequence of paths
            On storage that every worker sees under the same paths as this process.
        upsert, again, progress, **options : optional
            As for `hashdb.ingest`, with the same defaults.

        Returns
        -------
        IngestReport
            How many rows were added, and how many an earlier run had.

        Raises
        ------
        InputError, DuplicateIdError, FileNotFoundError
            If a file is malformed, has a taken id, has changed since it was ingested, or is not
            there. Rows that were stored before stay; mend the file and run it again.
        """
        from hashdb.cluster.files import ingest

        return ingest(self._open_shards(), self._state(), files, upsert, again, progress, options)

    def update(
        self,
        ids: Any,
        *,
        labels: Any = None,
        metadata: Any = None,
        documents: Any = None,
        unlabeled: Any = None,
    ) -> None:
        """Change some fields of stored rows. All shards check their share before any changes.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            The rows to change.
        labels, metadata, documents, unlabeled : optional
            As for `HashIndex.update`, with the same defaults.

        Raises
        ------
        UnknownIdError, ValueError, TypeError
            As for `HashIndex.update`.
        ShardLostError
            Some shards may have changed. Run it again.
        """
        fields = (labels, metadata, unlabeled, documents)
        changing.update(self._open_shards(), self._state(), ids, fields)

    def delete(self, ids: Any = None, *, where: Any = None) -> int:
        """Delete rows. All shards check the filter before any deletes.

        Parameters
        ----------
        ids, where : optional
            As for `HashIndex.delete`. With both, a row must match both.

        Returns
        -------
        int
            How many rows were deleted.

        Raises
        ------
        ValueError
            If there are neither ids nor a condition. Also if the filter would match rows because
            they lack a field that no row of any shard has.
        ShardLostError
            Some shards may have deleted their rows. Run it again.
        """
        state = self._state()
        return changing.delete(self._open_shards(), state, ids, self._parsed(where))

    def prune(
        self,
        n_bits: int | None = None,
        *,
        keep: float | None = None,
        keep_neighbours: float | None = None,
        queries: Any = None,
        labels: Any = None,
        k: int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> PruneReport:
        """Permanently shorten every shard to the same bits, chosen on a sample of all of them.

        If it is interrupted, the same call finishes it.

        Parameters
        ----------
        n_bits, keep, keep_neighbours, queries, labels, k, dry_run, progress : optional
            As for `HashIndex.prune`, with the same defaults.

        Returns
        -------
        PruneReport
            The kept bits, and the precision, neighbours and collisions before and after.

        Raises
        ------
        ValueError
            As for `HashIndex.prune`.
        ConflictError
            If a prune with another goal is unfinished.
        """
        from hashdb.cluster.pruning import prune

        goal = {"n_bits": n_bits, "keep": keep, "keep_neighbours": keep_neighbours}
        return prune(self._open_shards(), goal, dry_run, progress, queries, labels, k)

    def optimize(self) -> None:
        """Reclaim deleted rows and organise every shard for search, all at once."""
        self._open_shards().on_all(HashIndex.optimize)

    def check(self) -> None:
        """Verify every shard, that each row is in the right one, and that they have one model.

        Raises
        ------
        CorruptIndexError
            It names the shard and the first damage.
        """
        checking.check(self._open_shards())

    def _insert(
        self, X: Any, fields: tuple[Any, ...], upsert: bool, progress: Progress | None
    ) -> np.ndarray:
        shards, state = self._open_shards(), self._state()
        return adding.add(shards, state, X, parse_batch(state.header, X, *fields), upsert, progress)

    def _open_shards(self) -> Shards:
        if self._shards is None:
            raise ClosedIndexError(f"the index at {self.path} is closed; open it again")
        return self._shards

    def _state(self) -> State:
        state = self._known = read_state(self._open_shards(), self._known)
        self._kinds = field_kinds(state.header)
        return state

    def _recent(self) -> State:
        """The state as it was last read, which saves a round trip."""
        self._open_shards()
        return self._known or self._state()

    def _parsed(self, where: Any) -> Any:
        """A filter checked against the columns of all shards, so that none judges by its own.

        The kinds that were last read will do if they know its fields and accept it.
        """
        if where is None or (isinstance(where, Mapping) and not where):
            return where
        with suppress(TypeError, ValueError):
            kinds = self._kinds
            parsed = parse_filter(where, kinds)
            names = [
                LABEL_FIELD if test.field is None else test.field for test, _ in conditions(parsed)
            ]
            if all(kinds.get(name) or kinds.get(name.partition(".")[0]) for name in names):
                return parsed
        self._kinds = field_kinds(merge_headers(self._open_shards().on_all(header_of)))
        return parse_filter(where, self._kinds)

    def _read[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Trust what is known of the code length, which saves a round trip; the shards check it."""
        shards, state = self._open_shards(), self._recent()
        while True:
            try:
                return function(shards, state, *arguments)
            except LengthChanged:
                before, state = state, self._state()
                if state.header.n_bits == before.header.n_bits:
                    raise


def _checked(client: Any, path: PathLike, wait: Any) -> tuple[Client, str, float]:
    if not isinstance(client, Client) or client.asynchronous:
        raise TypeError(f"pass a Dask Client first, as from connect(address); got {brief(client)}")
    if isinstance(wait, bool) or not isinstance(wait, Real) or not float(wait) >= 0:
        raise ValueError(f"wait must be a number of seconds, got {brief(wait)}")
    return client, os.fspath(path), float(wait)

"""ShardedIndex: HashIndex's verbs over shards on Dask workers. It holds no algorithm."""

import os
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from distributed import Client

from hashdb.cluster import adding, checking, deleting, reading, searching
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import LengthChanged, State, read_state
from hashdb.data.arguments import PathLike, Progress, brief, whole_number
from hashdb.data.results import Rows, SearchResult
from hashdb.errors import ClosedIndexError
from hashdb.index import HashIndex
from hashdb.model.encoder import Encoder, as_encoder
from hashdb.operations.create import first_header
from hashdb.operations.rerank import parse_reordering
from hashdb.operations.search import parse_include
from hashdb.operations.stored_model import require_model
from hashdb.quality.precision import HEALTH_ROWS

if TYPE_CHECKING:
    from hashdb.ingestion import IngestReport
    from hashdb.quality.pruning import PruneReport

_WAIT_SECONDS = 10.0


class ShardedIndex:
    """Ordinary indexes on the workers' disks, with one model. Get one from `create` or `open`.

    A row's shard follows from its id. Each shard's share of a write is atomic, and a call that
    cannot reach a shard raises ShardLostError. Threads may share a handle.
    """

    def __init__(self, shards: Shards) -> None:
        self.path = shards.path
        self._shards: Shards | None = shards
        self._known: State | None = None

    @classmethod
    def create(
        cls,
        client: Client,
        path: PathLike,
        model: Any = None,
        *,
        n_bits: int | None = None,
        wait: float = _WAIT_SECONDS,
    ) -> Self:
        """Make an empty shard for each worker, in a folder under `path` on its machine."""
        encoder = None if model is None else as_encoder(model)
        n_bits = first_header(encoder, n_bits, False).n_bits
        return cls(Shards.create(*_checked(client, path, wait), encoder, n_bits))

    @classmethod
    def open(cls, client: Client, path: PathLike, *, wait: float = _WAIT_SECONDS) -> Self:
        """Find the shards. This and every later call waits up to `wait` seconds for a lost one."""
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
    def n_bits(self) -> int:
        return self._state().header.n_bits

    @property
    def model(self) -> Encoder | None:
        return self._state().model

    @property
    def keep_vectors(self) -> bool:
        return False

    @property
    def id_kind(self) -> str | None:
        return self._state().header.id_kind

    @property
    def label_kind(self) -> str | None:
        return self._state().header.label_kind

    @property
    def columns(self) -> dict[str, str | None]:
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
        """Whether each id is stored."""
        return reading.contains(self._open_shards(), self._state(), ids)

    def count(self, where: Any = None) -> int:
        """How many rows match a filter."""
        return sum(self._open_shards().on_all(HashIndex.count, where))

    def get(self, ids: Any) -> Rows:
        """The rows with these ids, in that order. KeyError for an unknown id."""
        self._state()
        return self._read(reading.get, ids)

    def encode(self, X: Any) -> np.ndarray:
        """The vectors' codes under the index's current model."""
        return require_model(self.model).encode(X)

    def search(
        self,
        Q: Any = None,
        k: int = 10,
        *,
        codes: Any = None,
        where: Any = None,
        ids: Any = None,
        rerank: int | None = None,
        metric: str = "l2",
        rescore: int | None = None,
        include: Any = (),
    ) -> SearchResult:
        """The exact k nearest rows. Among equals: the lowest shard first, and there the oldest."""
        k, include = whole_number("k", k, 1), parse_include(include or ())
        reordering = parse_reordering(rescore, rerank, metric)
        if rerank is not None:
            raise ValueError("rerank needs kept vectors, and shards keep none; use rescore=")
        candidates = reordering.rescore if reordering else 0
        arguments = (Q, codes, k, candidates, ids)
        return self._read(searching.search, *arguments, where=where, include=include)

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
        radius, include = whole_number("radius", radius, 0), parse_include(include or ())
        options = {"radius": radius, "where": where, "include": include}
        return self._read(searching.search_radius, Q, codes, ids, **options)

    def stats(self, health: bool = False) -> dict[str, Any]:
        """As `HashIndex.stats`, over all shards; `"shards"` tells where each is and its size."""
        result = reading.stats(self._open_shards())
        if health:
            from hashdb.quality.precision import code_health

            state = self._state()
            codes = reading.sample(self._open_shards(), state, HEALTH_ROWS).codes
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
        unlabeled: Any = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows and return their ids. A Dask array is computed and encoded on the workers."""
        fields = (codes, ids, labels, metadata, unlabeled)
        return adding.add(self._open_shards(), self._state(), X, fields, False, progress)

    def upsert(
        self,
        X: Any = None,
        *,
        codes: Any = None,
        ids: Any,
        labels: Any = None,
        metadata: Any = None,
        unlabeled: Any = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows, replacing whole any that have their ids. Of an id's repeats the last wins."""
        if ids is None:
            raise ValueError("upsert needs ids=; use add for automatic ids")
        fields = (codes, ids, labels, metadata, unlabeled)
        return adding.add(self._open_shards(), self._state(), X, fields, True, progress)

    def ingest(
        self,
        files: Any,
        *,
        upsert: bool = False,
        again: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> IngestReport:
        """As `hashdb.ingest`, with each file read and encoded by a worker. They must all see it."""
        from hashdb.cluster.files import ingest

        return ingest(self._open_shards(), self._state(), files, upsert, again, progress, options)

    def delete(self, ids: Any = None, *, where: Any = None) -> int:
        """Delete the rows that have these ids and match the filter, and return how many went."""
        return deleting.delete(self._open_shards(), self._state(), ids, where)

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
        """Shorten every shard to the same bits. If it is interrupted, the same call finishes it."""
        from hashdb.cluster.pruning import prune

        return prune(self._open_shards(), n_bits, keep, dry_run, progress, queries, labels, k)

    def optimize(self) -> None:
        """Reclaim deleted rows and organise every shard for search."""
        self._open_shards().on_all(HashIndex.optimize)

    def check(self) -> None:
        """Verify every shard, that each row is in the right one, and that they agree."""
        checking.check(self._open_shards())

    def _open_shards(self) -> Shards:
        if self._shards is None:
            raise ClosedIndexError(f"the index at {self.path} is closed; open it again")
        return self._shards

    def _state(self) -> State:
        state = self._known = read_state(self._open_shards(), self._known)
        return state

    def _read[T](self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Trust what is known of the code length, which saves a round trip; the shards check it."""
        shards, state = self._open_shards(), self._known or self._state()
        while True:
            try:
                return function(shards, state, *arguments, **options)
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

"""HashIndex: the public face of an index. It joins the parts and holds no algorithm."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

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
    from hashdb.quality.report import PruneReport
    from hashdb.quality.voting import Classification

type Plain = bool | int | float | str | bytes | list[Any] | dict[Any, Any] | None


class HashIndex:
    """An index on disk, for similarity search. Get one from `build`, `create` or `open`.

    A row has an id and a vector or a binary code, and may have labels, metadata and a document.
    `metric` says what `search` orders by: the distance between vectors, or the Hamming distance
    between codes, which a model trained on labels makes small within a class.

    Every write is atomic and durable, and every read sees the newest commit. A handle may be
    shared by threads, inherited through a fork, or pickled to another process. It supports
    `with`, `len(index)`, `id in index`, and iteration over `batches`.

    Bad arguments raise ValueError or TypeError and change nothing. Beside the errors that it lists,
    any call may raise ClosedIndexError, CorruptIndexError or StorageError, and any write
    ReadOnlyError.

    Attributes
    ----------
    path : Path
        The index's folder, as an absolute path.

    Examples
    --------
    >>> with HashIndex.create("points.hdb") as index:
    ...     index.add([[0, 0], [3, 4], [9, 9]], documents=["origin", "near", "far"])
    ...     hits = index.search([3, 3], k=2, include="documents")
    array([0, 1, 2])
    >>> hits.documents
    ['near', 'origin']
    """

    def __init__(self, path: PathLike, access: Access, threads: int | None) -> None:
        self.path = _absolute(path)
        self._access = access
        self._chosen_threads = threads
        self._threads = core_count() if threads is None else whole_number("threads", threads, 1)
        self._database: Database | None = attach(self.path, access)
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
        """Open an existing index. It never creates one.

        Parameters
        ----------
        path : str or path
            The index's folder.
        readonly : bool, default False
            Refuse writes through this handle. It still sees the commits of others.
        immutable : bool, default False
            Take no lock, as a read-only file system requires. You promise that nobody writes.
        threads : int, optional
            The most threads that a call uses. The default is every core that the process may use.

        Returns
        -------
        HashIndex
            The open index.

        Raises
        ------
        IndexNotFoundError
            If no index is at `path`.
        ReadOnlyError
            If the place is read-only and the arguments don't allow for that.
        FormatVersionError
            If a newer hashdb wrote the index.

        Examples
        --------
        >>> HashIndex.create("points.hdb").close()
        >>> with HashIndex.open("points.hdb", readonly=True) as index:
        ...     len(index)
        0
        """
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
        """Make an empty index, and open it.

        With neither `model` nor `n_bits` the index finds the true neighbours of its vectors, and
        needs no training. The first `add` then fixes the number of features.

        Parameters
        ----------
        path : str or path
            The folder to make. Nothing is ever overwritten.
        model : Encoder or fitted estimator, optional
            Turns vectors into codes. The default is no model.
        n_bits : int, optional
            Without a model, the length of codes that are made elsewhere, from 1 to 4,096.
        metric : {"l2", "cosine", "ip", "hamming"}, optional
            What `search` orders by. The default is "hamming" with `model` or `n_bits`, else "l2".
        keep_vectors : bool or {"float16", "int8"}, optional
            Whether to store the vectors, and in which form. True is float32. The default is False
            under "hamming", and True under the other metrics, which need vectors.
        threads : int, optional
            As for `open`.

        Returns
        -------
        HashIndex
            The open index.

        Raises
        ------
        IndexExistsError
            If something is at `path` already.
        ValueError
            If the metric is unknown, the model is not fitted, or arguments contradict each other.

        Examples
        --------
        >>> with HashIndex.create("notes.hdb", metric="cosine") as index:
        ...     index.metric, index.keep_vectors
        ('cosine', True)
        >>> with HashIndex.create("hashes.hdb", n_bits=64) as index:
        ...     index.metric, index.keep_vectors
        ('hamming', False)
        """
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
        """Fill a new index that appears at `path` only if the `with` block ends without error.

        Parameters
        ----------
        path : str or path
            The folder to make.
        model, n_bits, metric, keep_vectors, threads : optional
            As for `create`, with the same defaults.

        Yields
        ------
        HashIndex
            The draft, which is closed when the block ends.

        Raises
        ------
        IndexExistsError, ValueError
            As for `create`.

        Examples
        --------
        >>> with HashIndex.creating("points.hdb") as draft:
        ...     _ = draft.add([[0, 0], [3, 4]])
        ...     Path("points.hdb").exists()
        False
        >>> Path("points.hdb").exists()
        True
        """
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
        documents: Any = None,
        n_bits: int | None = None,
        model: Any = None,
        metric: str | None = None,
        keep_vectors: bool | str | None = None,
        unlabeled: Any = None,
        threads: int | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Self:
        """Fit a model, create an index, add the rows and open it.

        With labels, searches put the query's class first. Without, they find its true neighbours.
        If the call fails or is killed, nothing is left at `path`.

        Parameters
        ----------
        path : str or path
            The folder to make. Nothing is ever overwritten.
        X : array-like of shape (rows, features)
            The vectors. A memory map may be larger than RAM.
        labels : array-like, optional
            The rows' labels, as for `add`. They train the model. The default is none.
        ids, metadata, documents, unlabeled : optional
            As for `add`, with the same defaults.
        n_bits : int, optional
            The length of the codes, from 1 to 4,096. The default is 64, or that of `model`.
        model : estimator or Encoder, optional
            The model. If it is not fitted, a copy is. The default is `ILH(n_bits, random_state=0)`.
        metric : {"l2", "cosine", "ip", "hamming"}, optional
            What `search` orders by. The default is "hamming" with `labels`, `n_bits`, `model`,
            `options` or `keep_vectors=False`, and else "l2".
        keep_vectors : bool or {"float16", "int8"}, optional
            As for `create`: by default they are kept unless the metric is "hamming".
        threads : int, optional
            As for `open`.
        progress : callable, optional
            Called as `progress(stage, done, total)` during long work. `total` may be None.
        **options
            Parameters of the default model, such as `label_share=1`.

        Returns
        -------
        HashIndex
            The open index.

        Raises
        ------
        IndexExistsError
            If something is at `path` already.
        DuplicateIdError
            If an id repeats.
        ValueError, TypeError
            For rows that `add` would refuse, and for arguments that contradict each other.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> X, labels = load_iris(return_X_y=True)
        >>> with HashIndex.build("iris.hdb", X[1:], labels[1:]) as index:
        ...     index.metric, index.search(X[0], k=3, include="labels").labels.tolist()
        ('hamming', [0, 0, 0])
        """
        folders.require_free(_absolute(path))
        if unlabeled is None:
            unlabeled = getattr(model, "unlabeled", None)
        asks_for_codes = bool(options) or any(one is not None for one in (labels, n_bits, model))
        metric = default_metric(metric, keep_vectors, asks_for_codes)
        blank = first_header(None, DEFAULT_BITS, keep_vectors, metric)
        batch = add.parse_batch(blank, X, None, ids, labels, metadata, unlabeled, documents)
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
        """Release the index. Closing it again does nothing.

        Searches and writes that are running finish. Reads that work in steps, such as `batches`,
        raise ClosedIndexError at their next step.
        """
        database, self._database = self._database, None
        if database is not None:
            database.detach()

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
        """The length of the codes, or 0 for an index that has only vectors."""
        return self._header().n_bits

    @property
    def model(self) -> Encoder | None:
        """The model that turns vectors into codes, or None if the index has none."""
        return self._read(lambda view: view.once(read_model))

    @property
    def metric(self) -> str:
        """What `search` orders by unless told otherwise: "l2", "cosine", "ip" or "hamming"."""
        return self._header().metric

    @property
    def keep_vectors(self) -> bool | str:
        """How vectors are stored: True for float32, "float16", "int8", or False if they are not."""
        return kept_as(self._header())

    @property
    def id_kind(self) -> str | None:
        """The kind of the ids, "int" or "text". It is None until the first row fixes it."""
        return self._header().id_kind

    @property
    def next_id(self) -> int:
        """The id that the next row without one would get. Such ids are never used twice."""
        return self._header().next_id

    @property
    def label_kind(self) -> str | None:
        """The kind of the labels, "int", "bool" or "text". It is None until a row has a label."""
        return self._header().label_kind

    @property
    def has_documents(self) -> bool:
        """Whether any row was ever given a document."""
        return self._header().has_documents

    @property
    def columns(self) -> dict[str, str | None]:
        """The kind of the values under each metadata key, or None while all are missing.

        The kinds are "bool", "int", "float", "text", "time", "list", "dict" and "mixed".
        """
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
        """Tell which ids are stored. `id in index` does it for one.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            The ids to look for.

        Returns
        -------
        ndarray of bool
            An entry for each id.

        Raises
        ------
        TypeError
            If the ids are not of the index's kind.
        """
        return self._read(get.contains, ids)

    def count(self, where: Any = None) -> int:
        """Count rows.

        Parameters
        ----------
        where : dict, optional
            A filter, as for `search`. By default all rows count, as in `len(index)`.

        Returns
        -------
        int
            How many rows match.

        Raises
        ------
        ValueError, TypeError
            If the filter is malformed, or compares a field with a value of another kind.
        """
        return get.count_rows(self._read(get.selected_rows, where))

    def absent_fields(self, where: Any) -> list[str]:
        """Find the names in a filter that no row has, which are often typing errors.

        Parameters
        ----------
        where : dict
            A filter, as for `search`.

        Returns
        -------
        list of str
            The names.

        Raises
        ------
        ValueError, TypeError
            If the filter is malformed.
        """
        return self._read(get.absent_fields, where)

    def get(self, ids: Any) -> Rows:
        """Read rows by id.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            The rows to read.

        Returns
        -------
        Rows
            The rows, in the order of `ids`.

        Raises
        ------
        UnknownIdError
            If an id is not stored. It is a KeyError.

        Examples
        --------
        >>> with HashIndex.create("notes.hdb") as index:
        ...     _ = index.add([1, 0], ids="a", documents="hello", metadata={"tags": ["new"]})
        ...     rows = index.get("a")
        >>> rows.documents, rows.metadata
        (['hello'], [{'tags': ['new']}])
        """
        return self._read(get.get, ids)

    def batches(self, size: int = 10_000, *, where: Any = None) -> Iterator[Rows]:
        """Read every row, or those that match, oldest first and all from one commit.

        Until the iterator ends or is closed, writes cannot reuse the space of that commit.

        Parameters
        ----------
        size : int, default 10000
            The most rows in a batch.
        where : dict, optional
            A filter, as for `search`. The default is every row.

        Returns
        -------
        iterator of Rows
            The batches.

        Raises
        ------
        ValueError, TypeError
            If `size` is below 1, or the filter is malformed.
        """
        return get.batches(self._open_database(), whole_number("size", size, 1), where)

    def sample(self, n: int) -> Rows:
        """Read a uniform sample of the rows. The seed is fixed, so the sample is repeatable.

        Parameters
        ----------
        n : int
            How many rows to draw. An index with fewer gives all that it has.

        Returns
        -------
        Rows
            The sample, oldest first.

        Raises
        ------
        ValueError
            If `n` is negative.
        """
        return self._read(get.sample, whole_number("n", n, 0))

    def checkpoint(self, name: str) -> Plain:
        """Read the value that a write last stored through its argument `checkpoint`.

        Parameters
        ----------
        name : str
            The checkpoint's name.

        Returns
        -------
        bool, int, float, str, bytes, list, dict or None
            The value, or None if there is none under that name.

        Raises
        ------
        TypeError
            If `name` is not text.

        Examples
        --------
        >>> with HashIndex.create("feed.hdb") as index:
        ...     _ = index.add([[1, 0], [0, 1]], checkpoint=Checkpoint("line", 2, previous=None))
        ...     index.checkpoint("line")
        2
        """
        return self._read(read_checkpoint, name)

    def encode(self, X: Any) -> np.ndarray:
        """Turn vectors into codes with the index's current model. Nothing is stored.

        Parameters
        ----------
        X : array-like of shape (rows, features) or (features,)
            The vectors.

        Returns
        -------
        ndarray of uint8
            The codes, packed as by `np.packbits`: a row of bytes for each vector.

        Raises
        ------
        ValueError
            If the index has no model, or a vector has another width, NaN or infinity.
        """
        return require_model(self.model).encode(X, threads=self._threads)

    @overload
    def search(
        self,
        Q: Any = None,
        k: int = 10,
        *,
        codes: Any = None,
        like: int | str | None = None,
        where: Any = None,
        ids: Any = None,
        exclude: Any = None,
        metric: str | None = None,
        recall: float = DEFAULT_RECALL,
        within: None = None,
        rerank: int | None = None,
        rescore: int | None = None,
        include: Any = (),
    ) -> SearchResult: ...

    @overload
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
    ) -> SearchResult | list[SearchResult]: ...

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
        """Find the k rows nearest to each query.

        By vectors, the hits are on average the share `recall` of the true top k. By Hamming
        distance they are exact. Of equally near rows, the oldest comes first.

        Parameters
        ----------
        Q : array-like of shape (features,) or (queries, features), optional
            One query vector, or a batch. Leave it out if you pass `codes` or `like`.
        k : int, default 10
            Hits for each query. With fewer matching rows the result is shorter, never padded.
        codes : array-like, optional
            Query with ready-made codes, in a form that `add` takes, by Hamming distance.
        like : int, str, or a sequence of them, optional
            Query with the stored rows that have these ids. Each is left out of its own hits.
        where : dict, optional
            Search only the rows that match this filter, such as `{"price": {"$lt": 50}}`. Its keys
            are metadata keys, dotted paths into dicts, or "label". A field takes a value, or the
            operators $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $contains and $exists. Filters
            combine with $and, $or and $not.
        ids : sequence, optional
            Search only the rows with these ids. An empty list selects none.
        exclude : sequence, optional
            Leave out the rows with these ids.
        metric : {"l2", "cosine", "ip", "hamming"}, optional
            What orders the hits. The default is the index's. "hamming" needs codes, and the others
            need kept vectors. With `rerank` it is the metric of that step, by default the index's
            or else "l2".
        recall : float, default 0.98
            The share of the true top k to find in a search by vectors. 1 is exact, and slower.
        within : float, optional
            Return only the hits at this distance or nearer.
        rerank : int, optional
            Find this many candidates by Hamming distance, and reorder them by their kept vectors.
        rescore : int, optional
            Find this many candidates by Hamming distance, and reorder them by charging each
            differing bit the size of the query's score for it. It needs no kept vectors, and runs
            before `rerank`.
        include : str or sequence of str, default ()
            What else to return: "labels", "metadata", "documents", "codes" or "vectors".

        Returns
        -------
        SearchResult or list of SearchResult
            The hits, with 1-D arrays for one query and 2-D arrays for a batch. `distances` rise:
            the Euclidean distance, 1 - cosine, minus the inner product, or the number of differing
            bits. A batch gives a list with a result for each query if `within` is given, or if
            `like` leaves its queries with unequal numbers of hits.

        Raises
        ------
        ValueError, TypeError
            If a query has another width, NaN or infinity, the index cannot serve the metric,
            `recall` is not above 0 and at most 1, or the filter is malformed.
        UnknownIdError
            If an id in `like` is not stored.

        Examples
        --------
        >>> index = HashIndex.create("points.hdb")
        >>> _ = index.add([[0, 0], [3, 4], [6, 8]], ids=["a", "b", "c"], metadata={"n": [1, 2, 3]})
        >>> distances, ids = index.search([0, 0], k=2)
        >>> ids.tolist(), distances.tolist()
        (['a', 'b'], [0.0, 5.0])
        >>> index.search(like="a", where={"n": {"$gt": 2}}).ids.tolist()
        ['c']
        >>> index.close()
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
    ) -> SearchResult | list[SearchResult]:
        """Find every row whose code is within a Hamming distance of each query.

        For a limit on the distance between vectors, use `search` with `within`.

        Parameters
        ----------
        Q : array-like of shape (features,) or (queries, features), optional
            One query vector, or a batch. Leave it out if you pass `codes`.
        radius : int, default 0
            The most bits that may differ.
        codes, where, ids, include : optional
            As for `search`, with the same defaults.

        Returns
        -------
        SearchResult or list of SearchResult
            All hits, nearest first. A batch gives a list with a result for each query.

        Raises
        ------
        ValueError, TypeError
            If the index has no codes, `radius` is negative, or `search` would refuse an argument.

        Examples
        --------
        >>> with HashIndex.create("hashes.hdb", n_bits=16) as index:
        ...     _ = index.add(codes=["00ff", "00fe", "f0f0"])
        ...     index.search_radius(codes="00ff", radius=2).ids.tolist()
        [0, 1]
        """
        radius, include = whole_number("radius", radius, 0), search.parse_include(include)
        return self._read(
            search.search_radius, Q, codes, radius, where, ids, include, self._threads
        )

    def classify(
        self, Q: Any = None, k: int = 10, *, codes: Any = None, where: Any = None
    ) -> Classification:
        """Label each query by a vote of its nearest labelled rows, under the index's metric.

        The confidence is calibrated on the stored rows, and is low for a query that lies far from
        all of them.

        Parameters
        ----------
        Q : array-like of shape (features,) or (queries, features), optional
            One query vector, or a batch. Leave it out if you pass `codes`.
        k : int, default 10
            How many neighbours vote.
        codes : array-like, optional
            Query with ready-made codes, by Hamming distance.
        where : dict, optional
            A filter, as for `search`, on the rows that may vote. The default is all of them.

        Returns
        -------
        Classification
            `labels`, and `confidence` from 0 to 1: arrays for a batch, plain values for one query.

        Raises
        ------
        ValueError, TypeError
            If the index has no labels, or `search` would refuse an argument.

        Examples
        --------
        >>> with HashIndex.create("points.hdb") as index:
        ...     _ = index.add([[0, 0], [0, 1], [9, 9], [9, 8]], labels=["a", "a", "b", "b"])
        ...     index.classify([8, 8], k=2).labels
        'b'
        """
        from hashdb.operations.classify import classify

        return classify(self._open_database(), self.search, Q, codes, k, where)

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
    ) -> list[np.ndarray] | np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Find the rows that are the same, or nearly so.

        With no arguments these are the rows with equal vectors, or under the metric "hamming" with
        equal codes.

        Parameters
        ----------
        radius : int, optional
            Link rows whose codes differ in at most this many bits. If it is left out and `confirm`
            is given, the vectors alone decide, at the default recall of `search`.
        pairs : bool, default False
            Return the linked pairs, and not the groups that they connect.
        confirm : float, optional
            Link only rows whose kept vectors are within this distance, or under "cosine" at least
            this similar. A zero vector is similar to no other. A model trained on labels gives a
            whole class much the same code, so under it `radius` needs `confirm`.
        metric : {"l2", "cosine"}, optional
            How `confirm` compares. The default is "cosine" on a cosine index, and else "l2".
        where : dict, optional
            A filter, as for `search`, on the rows to compare. The default is all of them.
        distances : bool, default False
            With `pairs`, also return each pair's distance, as `search` would give it.
        progress : callable, optional
            As for `build`.

        Returns
        -------
        list of ndarray, ndarray, or tuple of two ndarrays
            The ids of each group. With `pairs`, ids of shape (pairs, 2). With `distances` too,
            those and the distances.

        Raises
        ------
        ValueError
            If `confirm` is needed but missing, or is given without kept vectors, or if there are
            over 50,000,000 pairs to return.

        Examples
        --------
        >>> with HashIndex.create("points.hdb") as index:
        ...     _ = index.add([[0, 0], [5, 5], [0, 0.1]], ids=["a", "b", "c"])
        ...     [group.tolist() for group in index.duplicates(confirm=0.5)]
        [['a', 'c']]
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
        """Measure how well searches find what they should.

        With labels, a hit is right if it shares a label with its query. Without, it is right if an
        exact search of the kept vectors finds it too.

        Parameters
        ----------
        Q : array-like of shape (queries, features), optional
            The queries, which should not be stored rows. Leave it out if you pass `codes`.
        labels : array-like, optional
            The queries' labels, in a form that `add` takes. The default is none.
        k : int, optional
            The cut-off. The default is 10 without labels. With labels it is a round number, at most
            1,000 and at most half of a typical class.
        codes, metric : optional
            As for `search`, with the same defaults.
        recall : float, default 0.98
            The `recall` that the searches ask for.
        progress : callable, optional
            As for `build`.

        Returns
        -------
        Evaluation
            `precision` and `recall` at k, and `map`. Hamming ties are averaged over all orders.

        Raises
        ------
        ValueError, TypeError
            If there are labels but the index has none of their kind, if there are neither labels
            nor kept vectors, or if `search` would refuse an argument.

        Examples
        --------
        >>> vectors = np.random.default_rng(0).normal(size=(110, 8))
        >>> with HashIndex.create("points.hdb") as index:
        ...     _ = index.add(vectors[:100])
        ...     index.evaluate(vectors[100:]).recall
        1.0
        """
        from hashdb.operations.evaluate import evaluate

        with Pin(self._open_database()) as pin:
            request = search.Request(Q, k, codes, metric=metric, recall=recall)
            return evaluate(pin, request, labels, self._threads, progress)

    def stats(self, health: bool = False) -> dict[str, Any]:
        """Describe the index in plain values, which JSON can hold.

        Parameters
        ----------
        health : bool, default False
            Also measure the bits' balance, correlation and collisions, on up to 100,000 rows.

        Returns
        -------
        dict
            The properties of this class, and among others `rows`, `deleted_rows`, `file_bytes`,
            `bytes` by part, `cells` with the measured recall, `kept_bits` of the code before any
            prune, and `unseen_label_rows`, whose labels the model never saw. `health` is there if
            it was asked for and the index has codes.

        Raises
        ------
        CorruptIndexError
            If a block that it reads is damaged.
        """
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
        documents: Any = None,
        unlabeled: Any = None,
        checkpoint: Checkpoint | None = None,
        defer: bool = False,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows, in one durable commit. One bad row refuses the whole batch.

        Parameters
        ----------
        X : array-like of shape (rows, features) or (features,), optional
            The vectors, in any numeric form: lists, arrays, memory maps, frames, tensors or sparse
            matrices. They are read as float32. Leave it out if you pass `codes`.
        codes : array-like, optional
            Ready-made codes: rows of uint8 as `np.packbits` gives, hex text, bytes or 64-bit
            integers. An index that keeps vectors also takes them beside `X`.
        ids : int, str, UUID, or a sequence of them, optional
            An id for each row. An index has integer ids or text ids, and a UUID is its text. By
            default they count up from `next_id`.
        labels : array-like, optional
            Integers, bools or text: one for all rows, one for each, a list for each, or an
            indicator matrix. None and NaN are missing. The default is none.
        metadata : dict, list of dict, or data frame, optional
            A dict for each row, or a column for each key, where a single value stands for all rows.
            For a single 1-D vector a dict is that row's own. Values are what JSON holds, dates and
            times. None and NaN are missing.
        documents : str or sequence of str, optional
            A text for each row, or None for a row without one. It is stored, but not searched.
        unlabeled : int or str, optional
            A label that means none, such as -1.
        checkpoint : Checkpoint, optional
            A small value to store in the same commit, so that a retried batch cannot go in twice.
        defer : bool, default False
            Leave organising for search to a later write or to `optimize`, as suits a bulk load.
        progress : callable, optional
            As for `build`.

        Returns
        -------
        ndarray
            The rows' ids.

        Raises
        ------
        DuplicateIdError
            If an id is stored already, or repeats.
        ConflictError
            If the stored checkpoint is not `checkpoint.previous`.
        ValueError, TypeError
            If a vector has another width, NaN or infinity, a value is of the wrong kind or past a
            limit, or the arguments have unequal numbers of rows.

        Examples
        --------
        >>> with HashIndex.create("notes.hdb", metric="cosine") as index:
        ...     index.add([[1, 0], [0, 1]], documents=["a", "b"], metadata=[{"page": 3}, {}])
        ...     index.count({"page": 3})
        array([0, 1])
        1
        """
        arguments = (X, codes, ids, labels, metadata, unlabeled, documents)
        return self._insert(add.parse_batch, arguments, False, checkpoint, progress, defer)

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
        checkpoint: Checkpoint | None = None,
        defer: bool = False,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Add rows in one durable commit, replacing whole any that have their ids.

        A replaced row counts as new in the order of ties. Of an id's repeats, the last wins.

        Parameters
        ----------
        X, codes : array-like, optional
            As for `add`.
        ids : int, str, UUID, or a sequence of them
            An id for each row.
        labels, metadata, documents, unlabeled, checkpoint, progress : optional
            As for `add`. What is left out is missing afterwards; `update` changes single fields.
        defer : bool, default False
            As for `add`.

        Returns
        -------
        ndarray
            The rows' ids.

        Raises
        ------
        ConflictError, ValueError, TypeError
            As for `add`.

        Examples
        --------
        >>> with HashIndex.create("notes.hdb") as index:
        ...     _ = index.upsert([1, 0], ids="a", documents="draft")
        ...     _ = index.upsert([0, 1], ids="a", documents="final")
        ...     len(index), index.get("a").documents
        (1, ['final'])
        """
        if ids is None:
            raise ValueError("upsert needs ids=; use add for automatic ids")
        arguments = (X, codes, ids, labels, metadata, unlabeled, documents)
        return self._insert(add.parse_batch, arguments, True, checkpoint, progress, defer)

    def add_rows(
        self,
        rows: Rows,
        *,
        replace: bool = False,
        checkpoint: Checkpoint | None = None,
        defer: bool = False,
    ) -> np.ndarray:
        """Copy in rows that were read from an index with the same model, without encoding them.

        Parameters
        ----------
        rows : Rows
            As `get`, `sample` and `batches` give them.
        replace : bool, default False
            Replace the rows that have their ids, as `upsert` does.
        checkpoint, defer : optional
            As for `add`.

        Returns
        -------
        ndarray
            The rows' ids.

        Raises
        ------
        ValueError
            If another model made the codes, or this index keeps vectors and the rows have none.
        DuplicateIdError, ConflictError
            As for `add`.
        """
        return self._insert(add.parse_rows, (rows,), replace, checkpoint, None, defer)

    def update(
        self,
        ids: Any,
        *,
        labels: Any = None,
        metadata: Any = None,
        documents: Any = None,
        unlabeled: Any = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Change some fields of stored rows, in one durable commit.

        The rows keep their vectors, their codes, their other fields and their place among ties.

        Parameters
        ----------
        ids : int, str, or a sequence of them
            The rows to change.
        labels, metadata, documents : optional
            The new values, as for `add`. None as a row's value clears it. Only the metadata keys
            that are named change.
        unlabeled, checkpoint : optional
            As for `add`.

        Raises
        ------
        UnknownIdError
            If an id is not stored.
        ValueError, TypeError, ConflictError
            If no field is given, or as for `add`.

        Examples
        --------
        >>> with HashIndex.create("shop.hdb") as index:
        ...     _ = index.add([1, 0], ids="a", metadata={"price": 5, "new": True})
        ...     index.update("a", metadata={"price": 4, "new": None})
        ...     index.get("a").metadata
        [{'price': 4}]
        """
        self._update(checkpoint, update.update, ids, labels, metadata, unlabeled, documents)

    def delete(
        self, ids: Any = None, *, where: Any = None, checkpoint: Checkpoint | None = None
    ) -> int:
        """Delete rows, in one durable commit. Later writes reuse their space.

        Parameters
        ----------
        ids : int, str, or a sequence of them, optional
            The rows to delete. Unknown ids are passed over.
        where : dict, optional
            A filter, as for `search`. With `ids` too, a row must match both.
        checkpoint : Checkpoint, optional
            As for `add`. It is stored even if no row matches.

        Returns
        -------
        int
            How many rows were deleted.

        Raises
        ------
        ValueError
            If there are neither ids nor a condition. Also if the filter would match rows because
            they lack a field that no row has, as a mistyped name under $ne would.
        ConflictError
            As for `add`.

        Examples
        --------
        >>> with HashIndex.create("shop.hdb") as index:
        ...     _ = index.add([[1, 0], [0, 1], [1, 1]], metadata={"price": [5, 50, 500]})
        ...     index.delete(where={"price": {"$gt": 10}})
        2
        """
        return self._delete(ids, where, checkpoint)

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
        """Permanently drop the least useful bits of the model and of every code, in one commit.

        Pass `n_bits`, or say what to retain with `keep`, `keep_neighbours` or both. A prune saves
        at least a byte a code; if no such length retains enough, nothing changes. Afterwards
        `codes` takes the new width, or the width before any prune, which it shortens.

        Parameters
        ----------
        n_bits : int, optional
            The new length.
        keep : float, optional
            Take the fewest bytes that retain this share of the precision, such as 0.98. Precision
            by labels can stay high while a whole class gets one code.
        keep_neighbours : float, optional
            Take the fewest bytes that retain this share of each query's top 10, such as 0.7.
        queries : array-like, optional
            Vectors to judge by, or codes if there is no model. The default is stored rows.
        labels : array-like, optional
            The labels of `queries`. Where there are no labels, a hit is right if the whole code
            finds it too.
        k : int, optional
            The cut-off of the precision. The default is as for `evaluate` with labels.
        dry_run : bool, default False
            Only choose the bits and report. `apply_prune` can then carry that out.
        progress : callable, optional
            As for `build`.

        Returns
        -------
        PruneReport
            The kept bits, and the precision, neighbours and collisions before and after.

        Raises
        ------
        ValueError
            If the index has no codes or too few rows, or `n_bits` would save no byte.

        Examples
        --------
        >>> codes = np.random.default_rng(0).integers(256, size=(200, 4), dtype=np.uint8)
        >>> with HashIndex.create("hashes.hdb", n_bits=32) as index:
        ...     _ = index.add(codes=codes)
        ...     report = index.prune(16)
        ...     report.bits_before, index.n_bits
        (32, 16)
        """
        from hashdb.operations.prune import apply_prune, plan

        def choose() -> PruneReport:
            with Pin(self._open_database()) as pin:
                goal = {"n_bits": n_bits, "keep": keep, "keep_neighbours": keep_neighbours}
                return plan(pin, queries, labels, self._threads, progress, k=k, **goal)

        if dry_run:
            return choose()
        with self._writing() as writer:
            return apply_prune(writer, choose(), self._threads, progress)

    def apply_prune(self, report: PruneReport, *, progress: Progress | None = None) -> PruneReport:
        """Carry out what a dry run of `prune` chose.

        Parameters
        ----------
        report : PruneReport
            The result of `prune(dry_run=True)` on this index.
        progress : callable, optional
            As for `build`.

        Returns
        -------
        PruneReport
            The same report, with `applied` set if the codes became shorter.

        Raises
        ------
        ConflictError
            If the model or the length of the codes has changed since the dry run.
        """
        from hashdb.operations.prune import apply_prune

        with self._writing() as writer:
            return apply_prune(writer, report, self._threads, progress)

    def reencode(
        self, model: Any, vectors: Any = None, *, progress: Progress | None = None
    ) -> None:
        """Switch to another model, or give the index its first, and encode every row anew.

        It is one commit, so readers see the old codes or the new. The metric stays as it is.

        Parameters
        ----------
        model : Encoder or fitted estimator
            The new model. Its codes may have any length.
        vectors : iterable of (ids, X), optional
            Batches that hold a vector for every stored id. The default is the kept vectors.
        progress : callable, optional
            As for `build`.

        Raises
        ------
        ValueError
            If there are no vectors, they leave out a row, or the model takes another width.

        Examples
        --------
        >>> from hashdb import LSH
        >>> vectors = np.random.default_rng(0).normal(size=(50, 8))
        >>> with HashIndex.create("points.hdb") as index:
        ...     _ = index.add(vectors)
        ...     index.reencode(LSH(32, random_state=0).fit(vectors))
        ...     index.n_bits
        32
        """
        encoder = as_encoder(model)
        with self._writing() as writer:
            reencode.reencode(writer, encoder, vectors, self._threads, progress)
            writer.commit()
            organise(writer, self._threads, thorough=True, progress=progress)

    def optimize(self, *, progress: Progress | None = None) -> None:
        """Reclaim every deleted row now, and organise the index for the fastest search.

        Writes do both by themselves, in small steps, so few programs need this. It helps after a
        bulk load with `defer`.

        Parameters
        ----------
        progress : callable, optional
            As for `build`.

        Raises
        ------
        CorruptIndexError
            If a block that it would rewrite is damaged. The damage is not copied.
        """
        with self._writing() as writer:
            optimize.optimize(writer, self._threads, progress)

    def check(self, *, progress: Progress | None = None) -> None:
        """Verify everything that is stored, while the index stays in use.

        Parameters
        ----------
        progress : callable, optional
            As for `build`.

        Raises
        ------
        CorruptIndexError
            At the first damage, which the message names.
        """
        verify(self._open_database(), progress)

    def backup(self, dest: PathLike, *, progress: Progress | None = None) -> None:
        """Write a compact, verified copy of the newest commit, while the index stays in use.

        The copy is an ordinary index, and holds no byte of a deleted row. It appears whole or not
        at all.

        Parameters
        ----------
        dest : str or path
            The folder to make.
        progress : callable, optional
            As for `build`.

        Raises
        ------
        IndexExistsError
            If something is at `dest` already.
        """

        def check_copy(draft: Path) -> None:
            with self.open(draft, immutable=True) as copy:
                copy.check(progress=progress)

        backup.backup(self._open_database(), _absolute(dest), check_copy, self._threads, progress)

    def vacuum(self) -> None:
        """Shrink the file to what the rows need. No byte of a deleted row remains in it.

        Raises
        ------
        IndexBusyError
            If another process has the index open.
        """
        backup.vacuum(self._writable_database(), self._threads)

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

    def _update(
        self, checkpoint: Checkpoint | None, change: Callable[..., None], *arguments: Any
    ) -> None:
        with self._writing() as writer:
            if checkpoint is not None:
                write_checkpoint(writer, checkpoint)
            change(writer, *arguments)
            writer.commit()
            organise(writer, self._threads)

    def _delete(
        self, ids: Any, where: Any, checkpoint: Checkpoint | None, known: Collection[str] = ()
    ) -> int:
        """`known` names the fields that rows elsewhere have, as in the other shards."""
        with self._writing() as writer:
            if checkpoint is not None:
                write_checkpoint(writer, checkpoint)
            count = delete.delete(writer, ids, where, known)
            if count or checkpoint is not None:
                writer.commit()
                organise(writer, self._threads)
            return count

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

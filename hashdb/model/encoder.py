"""A fitted model as plain arrays: what an index stores, and all that a server needs to encode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest

from hashdb.data.arguments import PathLike, brief
from hashdb.data.codes import MAX_BITS, code_bytes, select_bits, unpack
from hashdb.data.paths import replacing
from hashdb.data.vectors import Vectors, parse_vectors
from hashdb.kernels.threads import core_count, map_threads
from hashdb.model.features import FeatureMap, Layer
from hashdb.model.fingerprints import fingerprint
from hashdb.model.format import MAGIC, pack_model, unpack_model

TASK_ROWS = 480
_RESCORE_BITS = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """A fitted model as plain arrays, which encodes vectors without importing scikit-learn.

    Get one from `Encoder.load`, an estimator's `encoder_` or an index's `model`. Bit j of a vector
    is 1 where `output(features(x))[j]` is positive. A row gets the same scores, to the last digit,
    alone, in any batch, on any number of threads and after `select`.

    Attributes
    ----------
    features : FeatureMap
        The part of the model that all bits share.
    output : Layer
        The weights and the bias of each bit.
    name : str
        The class of the estimator that trained the model.
    supervised : bool
        Whether labels or pairs trained it.
    classes : list of int or str
        The labels that it was trained on.
    settings : dict
        The estimator's parameters.
    fingerprints : ndarray of uint32
        The sorted hashes of the training rows.
    columns : sequence of str
        The names of the features, if the training rows came in a data frame.
    rehearsal : ndarray of shape (rows, 2, bytes), or None
        For some training rows, the code that each had before the model was trained on it, and its
        final code. `HashIndex.classify` learns from these how often new rows get a wrong code.
    novelties : ndarray of float32
        Those rows' probabilities of having none of the classes, at that time, ascending.

    Examples
    --------
    >>> from hashdb import LSH
    >>> LSH(16, random_state=0).fit([[0, 1], [1, 0], [1, 1]]).save("small.model")
    >>> Encoder.load("small.model").encode([[2, 1], [0, 3]]).shape
    (2, 2)
    """

    features: FeatureMap
    output: Layer
    name: str = "custom"
    supervised: bool = False
    classes: list[int | str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    columns: Sequence[str] = ()
    rehearsal: np.ndarray | None = None
    novelties: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    def __post_init__(self) -> None:
        if not 1 <= self.n_bits <= MAX_BITS:
            raise ValueError(f"a model has 1 to {MAX_BITS} bits, got {self.n_bits}")
        if len(self.output.weights) != self.features.n_outputs:
            raise ValueError("the model's last layer does not fit its features")
        if len(self.columns) not in (0, self.n_features):
            raise ValueError("the model's column names do not fit its features")
        if self.rehearsal is not None and self.rehearsal.shape[1:] != (2, code_bytes(self.n_bits)):
            raise ValueError("the model's rehearsed codes do not fit its bits")

    def __repr__(self) -> str:
        return f"<Encoder {self.name}: {self.n_features} features to {self.n_bits} bits>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder.from_bytes, (self.to_bytes(),)  # for joblib, Dask and copy.deepcopy

    @property
    def n_bits(self) -> int:
        """The length of a code."""
        return len(self.output)

    @property
    def n_features(self) -> int:
        """The length of a vector."""
        return len(self.features.mean)

    @cached_property
    def digest(self) -> str:
        """A hash, in hex, that tells this model from any other."""
        return xxh3_64_digest(self.to_bytes()).hex()

    def parse(self, X: Any) -> tuple[Vectors, bool]:
        """Check that vectors suit this model, without reading them yet.

        Parameters
        ----------
        X : array-like
            As for `encode`.

        Returns
        -------
        tuple
            A lazy table of the rows, and whether `X` was a single vector.

        Raises
        ------
        ValueError, TypeError
            If `X` is not numeric, has another width, or has its columns in another order.
        """
        vectors, single = parse_vectors(X, self.n_features)
        self.check_columns(vectors.columns)
        return vectors, single

    def check_columns(self, names: Sequence[str] | None) -> None:
        """Refuse named features that come in another order than in training.

        Parameters
        ----------
        names : sequence of str, or None
            The features' names. Names that the model does not know are accepted.

        Raises
        ------
        ValueError
            If a known name stands in another place.
        """
        if names and self.columns and list(names) != list(self.columns):
            known = set(self.columns)
            for found, expected in zip(names, self.columns, strict=True):
                if found != expected and found in known:
                    raise ValueError(
                        f"column {brief(found)} stands where the model was trained on "
                        f"{brief(expected)}; order the columns as in the model's .columns"
                    )

    def encode(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """Turn vectors into codes. `transform` is the same call.

        Parameters
        ----------
        X : array-like of shape (features,) or (rows, features)
            An array, list, data frame, sparse matrix, memory map or HDF5 dataset.
        threads : int, optional
            The most threads to use. The default is one for each core.

        Returns
        -------
        ndarray of uint8, of shape (bytes,) or (rows, bytes)
            The bits, packed as by `numpy.packbits`.

        Raises
        ------
        ValueError, TypeError
            If `X` is not numeric, has another width, or holds NaN or infinity.
        """
        return self._map(X, self._pack, code_bytes(self.n_bits), np.uint8, threads)

    transform = encode

    def scores(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """The numbers whose signs are the bits. The larger one is, the surer its bit.

        Parameters
        ----------
        X : array-like
            As for `encode`.
        threads : int, optional
            As for `encode`.

        Returns
        -------
        ndarray of float32, of shape (rows, n_bits)

        Raises
        ------
        ValueError, TypeError
            As for `encode`.
        """
        return self._map(parse_vectors(X)[0], self._score, self.n_bits, np.float32, threads)

    def select(self, bits: Sequence[int] | np.ndarray) -> Encoder:
        """Make an encoder of some of this one's bits.

        Parameters
        ----------
        bits : sequence of int
            The positions to keep, in their new order.

        Returns
        -------
        Encoder
            Its bit j is this one's bit `bits[j]`.

        Raises
        ------
        ValueError
            If `bits` is empty, or names a position that the code does not have.
        """
        kept = np.asarray(bits)
        if kept.ndim != 1 or kept.dtype.kind not in "iu" or len(kept) == 0:
            raise ValueError(f"bits must be a list of at least one position, got {brief(bits)}")
        if kept.min() < 0 or kept.max() >= self.n_bits:
            raise ValueError(f"bits must be from 0 to {self.n_bits - 1}, got {brief(bits)}")
        rehearsal = self.rehearsal
        if rehearsal is not None:
            codes = select_bits(rehearsal.reshape(2 * len(rehearsal), -1), kept.tolist())
            rehearsal = codes.reshape(len(rehearsal), 2, -1)
        return replace(self, output=self.output.select(kept), rehearsal=rehearsal)

    def asymmetric_distances(self, scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Hamming distances in which each differing bit costs the size of the query's score.

        Parameters
        ----------
        scores : ndarray of shape (queries, n_bits)
            From `scores`.
        codes : ndarray of shape (queries, candidates, bytes)
            The codes to compare with each query.

        Returns
        -------
        ndarray of float32, of shape (queries, candidates)

        Raises
        ------
        ValueError
            If the scores or the codes have another length than this model's.
        """
        distances = np.empty(codes.shape[:2], np.float32)
        step = _RESCORE_BITS // self.n_bits
        for query, own in enumerate(scores):
            code, costs = np.packbits(own > 0), np.abs(own)
            for start in range(0, codes.shape[1], step):
                differs = unpack(codes[query, start : start + step] ^ code, self.n_bits)
                distances[query, start : start + step] = (differs * costs).sum(axis=1)
        return distances

    def trained_on(self, chunk: np.ndarray) -> np.ndarray:
        """Tell which rows trained the model. Rarely, another row is taken for one.

        Parameters
        ----------
        chunk : array-like of shape (rows, features)
            Rows that fit in memory.

        Returns
        -------
        ndarray of bool

        Raises
        ------
        ValueError
            If the rows are not numbers.
        """
        if len(self.fingerprints) == 0:
            return np.zeros(len(chunk), bool)
        prints = fingerprint(np.ascontiguousarray(chunk, np.float32))
        return self.fingerprints.take(self.fingerprints.searchsorted(prints), mode="clip") == prints

    def to_bytes(self) -> bytes:
        """The model as `save` writes it.

        Returns
        -------
        bytes
            In the oldest format that can hold the model, so that an old model keeps its `digest`.
        """
        return pack_model({own.name: getattr(self, own.name) for own in fields(self)})

    @staticmethod
    def from_bytes(buffer: bytes | memoryview) -> Encoder:
        """Read what `to_bytes` wrote, in this or any earlier version of hashdb.

        Parameters
        ----------
        buffer : bytes or memoryview
            The result keeps no reference to it.

        Returns
        -------
        Encoder

        Raises
        ------
        CorruptIndexError
            If the bytes are damaged, or are no model.
        FormatVersionError
            If a newer hashdb wrote them.
        """
        return unpack_model(buffer, Encoder)

    def save(self, path: PathLike) -> None:
        """Write the model to a file.

        Parameters
        ----------
        path : str or path
            A file that is there is replaced, in one step.

        Raises
        ------
        OSError
            If the file cannot be written. The old one then stays.
        """
        with replacing(Path(path)) as draft:
            draft.write_bytes(self.to_bytes())

    @staticmethod
    def load(path: PathLike) -> Encoder:
        """Read a saved model. The file holds only arrays and plain values, and is never unpickled.

        Parameters
        ----------
        path : str or path
            A file that `save` wrote, of an encoder or an estimator.

        Returns
        -------
        Encoder

        Raises
        ------
        OSError
            If the file cannot be read.
        CorruptIndexError, FormatVersionError
            As for `from_bytes`.
        """
        with Path(path).open("rb") as file:
            magic = file.read(len(MAGIC))
            return Encoder.from_bytes(magic + file.read() if magic == MAGIC else magic)

    @cached_property
    def _score(self) -> Callable[[np.ndarray], np.ndarray]:
        from hashdb.model.layers import forward, pack_layer  # numba is slow to import

        shared, n_bits = self.features, self.n_bits
        projection, hidden, units, output = map(pack_layer, (*shared.layers, self.output))
        model = shared.mean, projection, hidden, units, output, len(shared.projection), shared.gamma

        def score(chunk: np.ndarray) -> np.ndarray:
            chunk = chunk.view() if chunk.flags.aligned else chunk.copy()
            chunk.flags.writeable = False  # one compiled signature for maps and arrays alike
            scores = np.empty((len(chunk), n_bits), np.float32)
            forward(chunk, *model, scores)
            return scores

        return score

    def _pack(self, chunk: np.ndarray) -> np.ndarray:
        return np.packbits(self._score(chunk) > 0, axis=1)

    def _map(
        self,
        X: Any,
        compute: Callable[..., np.ndarray],
        width: int,
        dtype: Any,
        threads: int | None,
    ) -> np.ndarray:
        vectors, single = self.parse(X)
        n_rows, step = len(vectors), min(TASK_ROWS, vectors.chunk_rows)
        if n_rows <= step:
            result = compute(vectors.read(0, n_rows))
            return result[0] if single else result
        result = np.empty((n_rows, width), dtype)

        def fill(start: int) -> None:
            result[start : start + step] = compute(vectors.read(start, start + step))

        map_threads(fill, range(0, n_rows, step), threads or core_count())
        return result


def as_encoder(model: Any) -> Encoder:
    """The encoder of a fitted model."""
    encoder = getattr(model, "encoder_", model)
    if isinstance(encoder, Encoder):
        return encoder
    if hasattr(model, "fit") and hasattr(model, "n_bits"):
        raise ValueError(f"model {brief(model)} is not fitted; call its fit(X, y) first")
    raise TypeError(
        f"model must be a fitted ILH, LSH, PCAHash, ITQ or KSH, or an Encoder, got {brief(model)}; "
        "read a saved one with Encoder.load(path)"
    )

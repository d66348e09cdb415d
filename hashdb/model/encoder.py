"""A fitted model as plain arrays: what an index stores, and all that a server needs to encode."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from xxhash import xxh3_64_digest

from hashdb.data.arguments import brief
from hashdb.data.codes import MAX_BITS, code_bytes, unpack
from hashdb.data.vectors import Vectors, parse_vectors
from hashdb.errors import CorruptIndexError, FormatVersionError
from hashdb.kernels.threads import core_count, map_threads
from hashdb.model.features import FeatureMap, Layer
from hashdb.model.fingerprints import fingerprint

FORMAT_VERSION = 1
_MAGIC = b"hashdb-model"
_HEADER_BYTES = len(_MAGIC) + 4 + 8  # then the version and the checksum of the rest
TASK_ROWS = 480
_RESCORE_BITS = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """Bit j of a vector is 1 where `output(features(x))[j]` is positive.

    A row gets the same scores, to the last digit, alone, in any batch, on any number of threads
    and after `select`. `settings` are the parameters of the estimator that trained the model,
    `fingerprints` the sorted 32-bit hashes of its training rows, and `columns` the names of their
    features if they came in a data frame.
    """

    features: FeatureMap
    output: Layer
    name: str = "custom"
    supervised: bool = False
    classes: list[int | str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.n_bits <= MAX_BITS:
            raise ValueError(f"a model has 1 to {MAX_BITS} bits, got {self.n_bits}")
        if len(self.output.weights) != self.features.n_outputs:
            raise ValueError("the model's last layer does not fit its features")
        if len(self.columns) not in (0, self.n_features):
            raise ValueError("the model's column names do not fit its features")

    def __repr__(self) -> str:
        return f"<Encoder {self.name}: {self.n_features} features to {self.n_bits} bits>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder.from_bytes, (self.to_bytes(),)  # for joblib, Dask and copy.deepcopy

    @property
    def n_bits(self) -> int:
        return len(self.output)

    @property
    def n_features(self) -> int:
        return len(self.features.mean)

    @cached_property
    def digest(self) -> str:
        """Tells this model from any other."""
        return xxh3_64_digest(self.to_bytes()).hex()

    def parse(self, X: Any) -> tuple[Vectors, bool]:
        """`parse_vectors`, which also refuses vectors that this model would misread."""
        vectors, single = parse_vectors(X, self.n_features)
        self.check_columns(vectors.columns)
        return vectors, single

    def check_columns(self, names: Sequence[str] | None) -> None:
        """Refuse named features that come in another order than in training."""
        if names and self.columns and list(names) != list(self.columns):
            known = set(self.columns)
            for found, expected in zip(names, self.columns, strict=True):
                if found != expected and found in known:
                    raise ValueError(
                        f"column {brief(found)} stands where the model was trained on "
                        f"{brief(expected)}; order the columns as in the model's .columns"
                    )

    def encode(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """Packed codes, one per row; a 1-D vector gives a 1-D code."""
        return self._map(X, self._pack, code_bytes(self.n_bits), np.uint8, threads)

    transform = encode

    def scores(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """The float32 numbers whose signs are the bits, of shape (rows, n_bits)."""
        return self._map(parse_vectors(X)[0], self._score, self.n_bits, np.float32, threads)

    def select(self, bits: Sequence[int] | np.ndarray) -> Encoder:
        """The encoder whose bit j is this one's bit `bits[j]`."""
        kept = np.asarray(bits)
        if kept.ndim != 1 or kept.dtype.kind not in "iu" or len(kept) == 0:
            raise ValueError(f"bits must be a list of at least one position, got {brief(bits)}")
        if kept.min() < 0 or kept.max() >= self.n_bits:
            raise ValueError(f"bits must be from 0 to {self.n_bits - 1}, got {brief(bits)}")
        return replace(self, output=self.output.select(kept))

    def asymmetric_distances(self, scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Hamming distances in which each differing bit costs the size of the query's score.

        Takes scores (queries, n_bits) and codes (queries, m, bytes), and gives (queries, m).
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
        """Which float32 rows trained the model. Rarely, another row is taken for one."""
        if len(self.fingerprints) == 0:
            return np.zeros(len(chunk), bool)
        prints = fingerprint(chunk)
        return self.fingerprints.take(self.fingerprints.searchsorted(prints), mode="clip") == prints

    def to_bytes(self) -> bytes:
        shared = self.features
        body = msgpack.packb(
            {
                "mean": _pack_array(shared.mean),
                "layers": [
                    [_pack_array(one.weights), _pack_array(one.bias)] for one in self._layers
                ],
                "gamma": shared.gamma,
                "name": self.name,
                "supervised": self.supervised,
                "classes": self.classes,
                "settings": self.settings,
                "fingerprints": self.fingerprints.astype("<u4").tobytes(),
                **({"columns": list(self.columns)} if self.columns else {}),
            },
            unicode_errors="surrogatepass",
        )
        return _MAGIC + FORMAT_VERSION.to_bytes(4, "little") + xxh3_64_digest(body) + body

    @staticmethod
    def from_bytes(buffer: bytes | memoryview) -> Encoder:
        """Read what `to_bytes` wrote. The result keeps no reference to `buffer`."""
        header, body = bytes(buffer[:_HEADER_BYTES]), memoryview(buffer)[_HEADER_BYTES:]
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
            raise CorruptIndexError("this is not a hashdb model; write one with model.save(path)")
        version = int.from_bytes(header[-12:-8], "little")
        if version != FORMAT_VERSION:
            raise FormatVersionError(
                f"the model has format {version}, but hashdb reads {FORMAT_VERSION}; upgrade it"
            )
        try:
            if xxh3_64_digest(body) != header[-8:]:
                raise ValueError("its checksum is wrong")
            return _from_fields(**msgpack.unpackb(body, unicode_errors="surrogatepass"))
        except (ValueError, TypeError, OverflowError) as error:
            raise CorruptIndexError(f"the model is damaged ({error}); restore a copy") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, replacing any that is there in one step."""
        target = Path(path)
        draft = target.with_name(f".hashdb-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                file.write(self.to_bytes())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None
        finally:
            draft.unlink(missing_ok=True)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Encoder:
        with Path(path).open("rb") as file:
            magic = file.read(len(_MAGIC))
            return Encoder.from_bytes(magic + file.read() if magic == _MAGIC else magic)

    @property
    def _layers(self) -> tuple[Layer, ...]:
        return self.features.projection, self.features.hidden, self.features.units, self.output

    @cached_property
    def _score(self) -> Callable[[np.ndarray], np.ndarray]:
        from hashdb.model.layers import forward, pack_layer  # numba is slow to import

        shared, n_bits = self.features, self.n_bits
        model = (shared.mean, *map(pack_layer, self._layers), len(shared.projection), shared.gamma)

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


def _pack_array(array: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.astype("<f4").tobytes()


def _unpack_array(shape: Any, data: Any) -> np.ndarray:
    return np.frombuffer(data, "<f4").reshape(shape)


def _from_fields(
    *,
    mean: Any,
    layers: Any,
    gamma: Any,
    name: Any,
    supervised: Any,
    classes: Any,
    settings: Any,
    fingerprints: Any,
    columns: Any = (),
) -> Encoder:
    kinds = (type(value) for value in (gamma, name, supervised, classes, settings))
    if tuple(kinds) != (float, str, bool, list, dict):
        raise TypeError("a field has the wrong type")
    if not all(isinstance(label, int | str) for label in classes):
        raise TypeError("a class is neither an integer nor text")
    if not isinstance(columns, list | tuple) or not all(isinstance(one, str) for one in columns):
        raise TypeError("a column's name is not text")
    projection, hidden, units, output = (
        Layer(_unpack_array(*weights), _unpack_array(*bias)) for weights, bias in layers
    )
    features = FeatureMap(_unpack_array(*mean), projection, hidden, units, gamma)
    prints = np.sort(np.frombuffer(fingerprints, "<u4")).astype(np.uint32)
    return Encoder(features, output, name, supervised, classes, settings, prints, columns)

"""What every model does around its own way of learning bits."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from hashdb.data.arguments import PathLike, brief, whole_number
from hashdb.data.codes import MAX_BITS, code_bytes
from hashdb.data.vectors import Vectors, parse_vectors
from hashdb.kernels.blas import one_blas_thread
from hashdb.learn.filling import fill_with_random_bits
from hashdb.learn.supervision import (
    Neighbours,
    SharedLabels,
    Supervision,
    class_names,
    parse_supervision,
)
from hashdb.learn.training import Training
from hashdb.model.encoder import Encoder
from hashdb.model.features import FeatureMap, Layer

MAX_FEATURES = 1 << 17
_CHECKED_VALUES = 1 << 28  # in larger data, only the rows that train the model are checked
_UNSAVED_SETTINGS = ("n_jobs", "progress", "warm_start")


class HashModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Base of the models. A model supplies `_learn`; `fit` leaves its result in `encoder_`."""

    _uses_supervision = False
    feature_names_in_: np.ndarray

    def __init__(
        self,
        n_bits: int = 64,
        *,
        pool: int | None = None,
        prune_score: str = "precision",
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_bits = n_bits
        self.pool = pool
        self.prune_score = prune_score
        self.warm_start = warm_start
        self.random_state = random_state

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        """Learn `n_bits` bits, on `training.features` if it is set. It may return fewer."""
        raise NotImplementedError

    def _supervision(self, n_rows: int, y: Any, similar: Any, dissimilar: Any) -> Supervision:
        """An unsupervised model reads labels only to choose from its pool."""
        return parse_supervision(n_rows, y if self.pool else None, similar, dissimilar)

    def fit(self, X: Any, y: Any = None, *, similar: Any = None, dissimilar: Any = None) -> Self:
        """Train the model. A fit that fails leaves it as it was.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            One row or more: an array, list, data frame or sparse matrix, or a memory map or HDF5
            dataset larger than RAM. Bits that too few rows cannot teach are random hyperplanes.
        y : array-like, optional
            A label for each row, as ints or text, with None or NaN for a row that has none. For
            several labels per row, pass lists or an indicator matrix. `LSH`, `ITQ` and `PCAHash`
            read labels only to choose from a `pool`.
        similar, dissimilar : array-like of shape (pairs, 2), optional
            Pairs of row numbers, in place of labels.

        Returns
        -------
        Self
            The fitted estimator, whose `encoder_` holds the model.

        Raises
        ------
        ValueError, TypeError
            If an option is out of range, `X` is empty or not finite, the labels or pairs do not fit
            the rows, or a warm start cannot extend the fitted model.
        """
        n_bits = whole_number("n_bits", self.n_bits, 1, MAX_BITS)
        pool = n_bits if self.pool is None else whole_number("pool", self.pool, n_bits, MAX_BITS)
        check_choice("prune_score", self.prune_score, ("precision", "f1"))
        old: Encoder | None = getattr(self, "encoder_", None) if self.warm_start else None
        n_old = old.n_bits if old else 0
        if n_bits < n_old:
            raise ValueError(
                f"n_bits={n_bits} is below the {n_old} bits already fitted, and warm_start only "
                "adds bits; use encoder_.select(bits), or warm_start=False"
            )
        vectors = _training_vectors(X, old)
        training = Training(
            vectors,
            self._supervision(len(vectors), y, similar, dissimilar),
            np.random.default_rng([_seed(self.random_state), n_old]),
            getattr(self, "progress", None),
            old.features if old else None,
            n_old,
        )
        if n_bits > n_old:
            with one_blas_thread():
                learned = self._learn(training, pool - n_old)
                model = fill_with_random_bits(*learned, pool - n_old, training)
                encoder = _with_rehearsal(self._describe(*model, training), training)
            if pool > n_bits:
                encoder = self._keep_best(encoder, training, n_bits - n_old)
            encoder = _append(old, encoder) if old else encoder
            self._check_columns(X, vectors, reset=True)
            self.encoder_: Encoder = encoder
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Turn vectors into codes.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            In any form that `fit` takes.

        Returns
        -------
        ndarray of uint8, of shape (rows, ceil(n_bits / 8))
            The bits, packed as by `numpy.packbits`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError, TypeError
            If `X` is not finite, or has other columns than in training.
        """
        check_is_fitted(self)
        vectors = _table(X, self.encoder_.n_features)
        self._check_columns(X, vectors, reset=False)
        return self.encoder_.encode(vectors)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each byte of the code, such as "ilh0".

        Parameters
        ----------
        input_features : array-like of str, optional
            The input's column names, which are checked against those seen in `fit`.

        Returns
        -------
        ndarray of str

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError
            If `input_features` are not the columns seen in `fit`.
        """
        return super().get_feature_names_out(input_features)

    @property
    def _n_features_out(self) -> int:
        """What scikit-learn's mixin counts the names by."""
        return code_bytes(self.encoder_.n_bits)

    def save(self, path: PathLike) -> None:
        """Write the fitted model, for this class's `load` or `Encoder.load`.

        Parameters
        ----------
        path : str or path
            A file that is there is replaced, in one step.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        OSError
            If the file cannot be written.
        """
        check_is_fitted(self)
        self.encoder_.save(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that this class saved.

        Parameters
        ----------
        path : str or path
            The file that `save` wrote.

        Returns
        -------
        Self
            A fitted estimator with the saved parameters, which can transform or gain more bits.

        Raises
        ------
        ValueError
            If another class saved the model.
        OSError, CorruptIndexError, FormatVersionError
            As for `Encoder.load`.
        """
        encoder = Encoder.load(path)
        if encoder.name != cls.__name__:
            raise ValueError(f"{path} holds the model {brief(encoder.name)}; use Encoder.load")
        model = cls().set_params(**encoder.settings).set_params(n_bits=encoder.n_bits)
        model.encoder_, model.n_features_in_ = encoder, encoder.n_features
        if encoder.columns:
            model.feature_names_in_ = np.array(encoder.columns, object)
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _check_columns(self, X: Any, vectors: Vectors, *, reset: bool) -> None:
        """Record or compare the number of columns and, for a frame of numbers, their names."""
        is_plain = getattr(X, "shape", None) == vectors.shape
        validate_data(self, X if is_plain else vectors, reset=reset, skip_check_array=True)

    def _describe(self, features: FeatureMap, output: Layer, training: Training) -> Encoder:
        supervision = training.supervision
        supervised = self._uses_supervision and not isinstance(supervision, Neighbours)
        classes = class_names(supervision) if supervised else []
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
            if name not in _UNSAVED_SETTINGS and isinstance(value, str | int | float | np.number)
        }
        prints = np.unique(np.concatenate(training.fingerprints))
        name, columns = type(self).__name__, training.vectors.columns
        return Encoder(features, output, name, supervised, classes, settings, prints, columns)

    def _keep_best(self, encoder: Encoder, training: Training, n_bits: int) -> Encoder:
        """ILH-prune: greedy forward selection, scored on a sample of the rows."""
        from hashdb.quality.pruning import (  # numba is slow to import
            sample_size,
            select_bits_greedily,
        )

        if len(training.vectors) < 2:  # a query needs another row to find
            return encoder.select(np.arange(n_bits))
        rows = np.sort(training.draw(sample_size(encoder.n_bits)))
        chunks = (training.vectors.take(rows[piece]) for piece in training.pieces(rows))
        codes, trained = zip(
            *((encoder.encode(X), encoder.trained_on(X)) for X in chunks), strict=True
        )
        supervision = training.supervision
        kept = select_bits_greedily(
            np.vstack(codes),
            supervision.labels.take(rows) if isinstance(supervision, SharedLabels) else None,
            encoder.n_bits,
            n_bits,
            trained=np.concatenate(trained),
            population=len(training.vectors),
            score=self.prune_score,
            progress=training.progress,
        )
        return encoder.select(kept)


def check_choice(name: str, value: Any, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {brief(value)}")
    return value


def _table(X: Any, n_features_if_empty: int = 1) -> Vectors:
    vectors, single = parse_vectors(X)
    if single:
        raise ValueError(
            f"expected one vector per row, got {vectors.n_features} numbers in one dimension. "
            "Reshape your data with X.reshape(1, -1) if they are one vector"
        )
    return vectors if len(vectors) else Vectors(np.empty((0, n_features_if_empty)))


def _training_vectors(X: Any, old: Encoder | None) -> Vectors:
    vectors = _table(X)
    if not len(vectors):
        raise ValueError("fitting needs at least 1 row, got n_samples=0")
    if vectors.n_features > MAX_FEATURES:
        raise ValueError(
            f"fitting takes at most {MAX_FEATURES:,} features, got {vectors.n_features:,}; reduce "
            "them first, for example with scikit-learn's TruncatedSVD"
        )
    if old:
        old.parse(vectors)
    if len(vectors) * vectors.n_features <= _CHECKED_VALUES:
        for _ in vectors.chunks():  # reading refuses NaN
            pass
    return vectors


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(1 << 31))
    return int(check_random_state(random_state).randint(1 << 31))


def _with_rehearsal(encoder: Encoder, training: Training) -> Encoder:
    """Record how some rows fared before the classifier trained on them."""
    if training.rehearsal is None:
        return encoder
    rows, chances = training.rehearsal
    codes = []
    for piece in training.pieces(rows):
        X = training.vectors.take(rows[piece])
        scores = encoder.output(np.hstack([encoder.features.project(X), chances[piece]]))
        codes.append(np.stack([np.packbits(scores > 0, axis=1), encoder.encode(X, threads=1)], 1))
    novelties = np.sort(1 - chances.sum(axis=1))
    return replace(encoder, rehearsal=np.concatenate(codes), novelties=novelties)


def _append(old: Encoder, new: Encoder) -> Encoder:
    return replace(
        new,
        output=Layer.join([old.output, new.output]),
        supervised=old.supervised or new.supervised,
        classes=list(dict.fromkeys(old.classes + new.classes)),
        fingerprints=np.union1d(old.fingerprints, new.fingerprints),
        columns=old.columns or new.columns,
        rehearsal=None,  # it has no codes for the new bits
        novelties=old.novelties,
    )

"""A graph of Hamming neighbours, for scikit-learn's estimators that take a precomputed one."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hashdb.data.arguments import brief, whole_number
from hashdb.kernels.threads import core_count
from hashdb.learn.base import HashModel, check_choice
from hashdb.learn.ilh import ILH

type Graph = sparse.csr_matrix | sparse.csr_array


class HashNeighborsTransformer(  # type: ignore[call-arg]
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None
):
    """Like `KNeighborsTransformer`, with the Hamming distance between learned codes.

    It keeps the fitted rows' codes in memory, in `codes_`, and no vectors. Its graph is sparse
    whatever scikit-learn's `transform_output` says, and of the kind that `sparse_interface` names.

    Parameters
    ----------
    n_neighbors : int, default 5
        Neighbours for each row. In "distance" mode there is one more, as in scikit-learn, because a
        fitted row is its own neighbour.
    mode : {"distance", "connectivity"}, default "distance"
        Whether the graph holds the distances or ones.
    model : ILH, KSH, LSH, ITQ or PCAHash, optional
        The model, of which `fit` trains a copy. The default is `ILH(random_state=0)`.
    supervised : bool, default True
        Whether class labels in `y` train the model. Fractional targets never do.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        model: HashModel | None = None,
        supervised: bool = True,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.model = model
        self.supervised = supervised

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the model, and keep the rows' codes.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The rows that become the graph's columns.
        y : array-like, optional
            Their labels.

        Returns
        -------
        Self

        Raises
        ------
        ValueError, TypeError
            If an option is out of range, or the model refuses the data.
        """
        self._width()
        if not isinstance(self.model, HashModel | None):
            raise TypeError(f"model must be an ILH, LSH, PCAHash, ITQ or KSH: {brief(self.model)}")
        model = ILH(random_state=0) if self.model is None else clone(self.model)
        model.set_output(transform="default")  # the codes must be an array
        self.codes_ = model.fit_transform(X, y if self.supervised and _has_classes(y) else None)
        self.model_ = model
        self.n_samples_fit_ = self._n_features_out = len(self.codes_)
        return self

    def transform(self, X: Any) -> Graph:
        """Find each row's nearest fitted rows.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The queries.

        Returns
        -------
        sparse CSR matrix of shape (rows, fitted rows)
            Each row's entries are nearest first, and distances of zero are stored.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError, TypeError
            If the model refuses `X`, or fewer rows were fitted than are asked for.
        """
        check_is_fitted(self)
        return self._graph(self.model_.transform(X))

    def fit_transform(self, X: Any, y: Any = None) -> Graph:
        """Fit, and give the graph of `X` with itself.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            The rows.
        y : array-like, optional
            Their labels.

        Returns
        -------
        sparse CSR matrix of shape (rows, rows)
            Every row comes first among its own neighbours.

        Raises
        ------
        ValueError, TypeError
            As for `fit` and `transform`.
        """
        graph = self.fit(X, y)._graph(self.codes_)
        rows, neighbours = np.arange(graph.shape[0]), graph.indices.reshape(graph.shape[0], -1)
        # Older rows with the same code would come before the row itself, or crowd it out.
        neighbours[rows, (neighbours == rows[:, None]).argmax(axis=1)] = neighbours[:, 0]
        neighbours[:, 0] = rows
        return graph

    def set_output(self, *, transform: str | None = None) -> Self:
        """Change nothing, so that a pipeline can ask all its steps for data frames.

        Parameters
        ----------
        transform : str, optional
            Ignored: no data frame can hold the graph.

        Returns
        -------
        Self

        Raises
        ------
        TypeError
            If the argument is passed by position.
        """
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in `fit`."""
        return self.model_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they came in a data frame."""
        return self.model_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _width(self) -> int:
        mode = check_choice("mode", self.mode, ("distance", "connectivity"))
        return whole_number("n_neighbors", self.n_neighbors, 1) + (mode == "distance")

    def _graph(self, codes: np.ndarray) -> Graph:
        from hashdb.search.memory import flat_searcher  # numba is slow to import

        width, n_bits = self._width(), self.model_.encoder_.n_bits
        if width > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} takes at least {width} fitted rows, "
                f"but n_samples_fit={self.n_samples_fit_}"
            )
        is_array = get_config()["sparse_interface"] == "sparray"
        kind = sparse.csr_array if is_array else sparse.csr_matrix
        if len(codes) == 0:
            return kind((0, self.n_samples_fit_))
        hits = flat_searcher(self.codes_, n_bits).nearest(codes, width, n_bits, core_count())
        values = hits.distances if self.mode == "distance" else np.ones(len(hits.rows))
        starts, shape = np.arange(len(codes) + 1) * width, (len(codes), self.n_samples_fit_)
        return kind((values.astype(np.float64), hits.rows, starts), shape=shape)


def _has_classes(y: Any) -> bool:
    """A pipeline hands every step its targets, a regressor's too."""
    try:
        targets = np.asarray(y)
    except ValueError:  # lists of labels, of several lengths
        return True
    return targets.dtype.kind != "f" or not (targets[~np.isnan(targets)] % 1).any()

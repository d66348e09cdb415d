"""A graph of Hamming neighbours, for scikit-learn's estimators that take a precomputed one."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from hashdb.data.arguments import brief, whole_number
from hashdb.kernels.threads import core_count
from hashdb.learn.base import HashModel, check_choice
from hashdb.learn.ilh import ILH


class HashNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Like `KNeighborsTransformer`, with the Hamming distance between learned codes.

    It keeps the fitted rows' codes in memory, in `codes_`, and no vectors.

    Args:
        n_neighbors: Neighbours for each row. In "distance" mode there is one more, as in
            scikit-learn, because a fitted row is its own neighbour.
        mode: "distance" stores the distances, and "connectivity" ones.
        model: The hash model, of which `fit` trains a copy: `ILH(random_state=0)` if left out.
        supervised: Whether class labels in `y` train the model. Fractional targets never do.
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
        """Train the model on `X`, whose rows become the graph's columns."""
        self._width()
        if not isinstance(self.model, HashModel | None):
            raise TypeError(f"model must be an ILH, LSH, PCAHash, ITQ or KSH: {brief(self.model)}")
        model = ILH(random_state=0) if self.model is None else clone(self.model)
        self.codes_ = model.fit_transform(X, y if self.supervised and _has_classes(y) else None)
        self.model_ = model
        self.n_samples_fit_ = self._n_features_out = len(self.codes_)
        return self

    def transform(self, X: Any) -> sparse.csr_matrix:
        """A (rows, fitted rows) graph. Each row's entries are nearest first, and zeros are kept."""
        check_is_fitted(self)
        return self._graph(self.model_.transform(X))

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_matrix:
        """The graph of `X` with itself. Every row comes first among its own neighbours."""
        graph = self.fit(X, y)._graph(self.codes_)
        rows, neighbours = np.arange(graph.shape[0]), graph.indices.reshape(graph.shape[0], -1)
        # Older rows with the same code would come before the row itself, or crowd it out.
        neighbours[rows, (neighbours == rows[:, None]).argmax(axis=1)] = neighbours[:, 0]
        neighbours[:, 0] = rows
        return graph

    @property
    def n_features_in_(self) -> int:
        return self.model_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.model_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _width(self) -> int:
        mode = check_choice("mode", self.mode, ("distance", "connectivity"))
        return whole_number("n_neighbors", self.n_neighbors, 1) + (mode == "distance")

    def _graph(self, codes: np.ndarray) -> sparse.csr_matrix:
        from hashdb.search.memory import flat_searcher  # numba is slow to import

        width, n_bits = self._width(), self.model_.encoder_.n_bits
        if width > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} takes at least {width} fitted rows, "
                f"but n_samples_fit={self.n_samples_fit_}"
            )
        if len(codes) == 0:
            return sparse.csr_matrix((0, self.n_samples_fit_))
        hits = flat_searcher(self.codes_, n_bits).nearest(codes, width, n_bits, core_count())
        values = hits.distances if self.mode == "distance" else np.ones(len(hits.rows))
        starts, shape = np.arange(len(codes) + 1) * width, (len(codes), self.n_samples_fit_)
        return sparse.csr_matrix((values.astype(np.float64), hits.rows, starts), shape=shape)


def _has_classes(y: Any) -> bool:
    """A pipeline hands every step its targets, a regressor's too."""
    try:
        targets = np.asarray(y)
    except ValueError:  # lists of labels, of several lengths
        return True
    return targets.dtype.kind != "f" or not (targets[~np.isnan(targets)] % 1).any()

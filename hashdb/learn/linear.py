"""The classic unsupervised models: hyperplanes through the mean."""

from typing import Any

import numpy as np

from hashdb.data.arguments import whole_number
from hashdb.learn.base import HashModel
from hashdb.learn.geometry import itq_planes, principal_axes, spread
from hashdb.learn.subsets import draw_subsets
from hashdb.learn.training import Training
from hashdb.model.features import FeatureMap, Layer

_ITQ_ITERATIONS = 50


class LSH(HashModel):
    """Locality-sensitive hashing: random Gaussian hyperplanes through the mean.

    Parameters
    ----------
    n_bits : int, default 64
        The code length, from 1 to 4,096.
    pool, prune_score, warm_start, random_state : optional
        As for `ILH`, with the same defaults.
    """

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        return _through_mean(
            training, training.rng.standard_normal((training.vectors.n_features, n_bits))
        )


class ITQ(HashModel):
    """Iterative quantisation: the principal components, rotated to lie near their signs.

    With more bits than dimensions, each further set of bits has a rotation of its own.

    Parameters
    ----------
    n_bits : int, default 64
        The code length, from 1 to 4,096.
    pool, prune_score, warm_start, random_state : optional
        As for `ILH`, with the same defaults.
    """

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        if not (n_bits := training.learnable_bits(n_bits)):
            return training.nothing_learned()
        centred = training.linear_features().project(training.sample)
        axes = principal_axes(centred, n_bits, training.rng)
        width = axes.shape[1]
        planes = [
            itq_planes(centred, axes, width, training.rng, _ITQ_ITERATIONS)
            for _ in range(0, n_bits, width)
        ]
        return _through_mean(training, np.hstack(planes)[:, :n_bits])


class PCAHash(HashModel):
    """The signs of the principal components (tPCA).

    Bits beyond the number of dimensions are bagged, as with `group_bits`.

    Parameters
    ----------
    n_bits : int, default 64
        The code length, from 1 to 4,096.
    group_bits : int, optional
        Gives bagged PCA: this many components from each of several disjoint subsets of the rows.
    subset_size : int, optional
        The rows in each subset. The default is 5,000, or half of the rows if that is fewer.
    pool, prune_score, warm_start, random_state : optional
        As for `ILH`, with the same defaults.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        group_bits: int | None = None,
        subset_size: int | None = None,
        pool: int | None = None,
        prune_score: str = "precision",
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_bits,
            pool=pool,
            prune_score=prune_score,
            warm_start=warm_start,
            random_state=random_state,
        )
        self.group_bits = group_bits
        self.subset_size = subset_size

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        size = (
            None if self.subset_size is None else whole_number("subset_size", self.subset_size, 2)
        )
        features, groups = training.linear_features(), []
        group_bits = self.group_bits
        group_bits = None if group_bits is None else whole_number("group_bits", group_bits, 1)
        if not (n_bits := training.learnable_bits(n_bits)):
            return training.nothing_learned()
        if group_bits is None:
            group_bits = training.n_old_bits + n_bits
            axes = principal_axes(features.project(training.sample), group_bits, training.rng)
            groups.append(axes[:, training.n_old_bits :])
        subsets = draw_subsets(training, np.arange(len(training.vectors)), "disjoint", size, n_bits)
        while (missing := n_bits - sum(group.shape[1] for group in groups)) > 0:
            centred = features.project(training.take(next(subsets)))
            groups.append(principal_axes(centred, min(group_bits, missing), training.rng))
        return _through_mean(training, np.hstack(groups))


def _through_mean(training: Training, normals: np.ndarray) -> tuple[FeatureMap, Layer]:
    features = training.linear_features()
    scale = spread(features.project(training.sample))
    return features, Layer(normals / scale, np.zeros(normals.shape[1]))

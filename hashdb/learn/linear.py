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
    """Random Gaussian hyperplanes. The options are those of `ILH`."""

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        return _through_mean(
            training, training.rng.standard_normal((training.vectors.n_features, n_bits))
        )


class ITQ(HashModel):
    """Iterative quantisation: the principal components, rotated to lie near their signs.

    With more bits than dimensions, each further set of bits has a rotation of its own. The options
    are those of `ILH`.
    """

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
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

    `group_bits` gives bagged PCA: that many components from each of several disjoint subsets of
    `subset_size` rows. Bits beyond the number of dimensions are bagged too. The other options are
    those of `ILH`.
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
        if self.group_bits is None:
            group_bits = training.n_old_bits + n_bits
            axes = principal_axes(features.project(training.sample), group_bits, training.rng)
            groups.append(axes[:, training.n_old_bits :])
        else:
            group_bits = whole_number("group_bits", self.group_bits, 1)
        subsets = draw_subsets(training, np.arange(len(training.vectors)), "disjoint", size, n_bits)
        while (missing := n_bits - sum(group.shape[1] for group in groups)) > 0:
            centred = features.project(training.take(next(subsets)))
            groups.append(principal_axes(centred, min(group_bits, missing), training.rng))
        return _through_mean(training, np.hstack(groups))


def _through_mean(training: Training, normals: np.ndarray) -> tuple[FeatureMap, Layer]:
    features = training.linear_features()
    scale = spread(features.project(training.sample))
    return features, Layer(normals / scale, np.zeros(normals.shape[1]))

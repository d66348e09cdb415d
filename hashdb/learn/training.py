"""The state of one call to `fit`: its data, its randomness, and which rows it has read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.vectors import Vectors
from hashdb.learn.supervision import Supervision
from hashdb.model.features import FeatureMap, Layer
from hashdb.model.fingerprints import fingerprint

_SAMPLE_ROWS = 10_000
_SAMPLE_VALUES = 1 << 25
_PROBE_ROWS = 500
_ENOUGH_DIRECTIONS = 1024
_MAX_SCALE = 1e32
_OUTLIER_REACH = 5  # in multiples of how far the values of nine rows in ten stray from the median


@dataclass
class Training:
    """Learners read rows through this, a bounded number at a time.

    When bits are added to a fitted model, `features` is its map and `n_old_bits` its length.
    A classifier leaves in `rehearsal` the numbers of some rows, and the class probabilities that it
    gave them before it had trained on them.
    """

    vectors: Vectors
    supervision: Supervision
    rng: np.random.Generator
    progress: Progress | None = None
    features: FeatureMap | None = None
    n_old_bits: int = 0
    fingerprints: list[np.ndarray] = field(default_factory=list)
    rehearsal: tuple[np.ndarray, np.ndarray] | None = None

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Read rows to train on, and record that they did."""
        taken = self.vectors.take(rows)
        self.fingerprints.append(fingerprint(taken))
        return np.clip(taken, *self._bounds, out=taken)

    def peek(self, rows: np.ndarray) -> np.ndarray:
        """Read rows that only guide a choice."""
        return np.clip(self.vectors.take(rows), *self._bounds)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's limits. Unclipped, a few corrupt values would own all the variance."""
        probes = self.vectors.take(self.draw(self.rows_in_memory(_PROBE_ROWS))).astype(np.float64)
        centre = np.median(probes, axis=0)
        stray = np.quantile(np.abs(probes - centre).max(axis=1), 0.9)
        if stray and not 1 / _MAX_SCALE < stray < _MAX_SCALE:
            raise ValueError(
                f"the vectors vary by about {stray:.0e}, which float32 cannot compute with; "
                "rescale them towards 1"
            )
        reach = _OUTLIER_REACH * stray or np.inf
        largest = np.finfo(np.float32).max
        low, high = np.clip([centre - reach, centre + reach], -largest, largest).astype(np.float32)
        return low, high

    def pieces(self, rows: np.ndarray) -> Iterator[slice]:
        """Slices of `rows` that are small enough to read at once."""
        step = self.vectors.chunk_rows
        return (slice(start, start + step) for start in range(0, len(rows), step))

    def rows_in_memory(self, wanted: int) -> int:
        """`wanted`, or fewer if the rows are very wide."""
        return min(wanted, max(256, _SAMPLE_VALUES // self.vectors.n_features))

    def draw(self, size: int) -> np.ndarray:
        """Up to `size` distinct row numbers, in random order."""
        return self.rng.choice(len(self.vectors), min(size, len(self.vectors)), replace=False)

    @cached_property
    def sample(self) -> np.ndarray:
        """Uniformly drawn rows, in random order, for all that needs no labels."""
        return self.take(self.draw(self.rows_in_memory(_SAMPLE_ROWS)))

    def learnable_bits(self, n_bits: int, rows_per_bit: int = 1) -> int:
        """How many of `n_bits` the rows can teach. Random hyperplanes will make up the rest.

        A bit takes `rows_per_bit` distinct rows, until there are enough for every feature.
        """
        # The projection of a model that is already fitted can take no columns for random bits.
        if not n_bits or (self.features and self.features.projection):
            return n_bits
        taught = (len(np.unique(fingerprint(self.sample))) - 1) // rows_per_bit
        needed = min(self.n_old_bits + n_bits, self.vectors.n_features, _ENOUGH_DIRECTIONS)
        share = min(taught / needed, 1)
        return max(int(share * (self.n_old_bits + n_bits)) - self.n_old_bits, 0)

    def linear_features(self) -> FeatureMap:
        """The map that new linear bits are built on."""
        return self.features or FeatureMap(self.sample.mean(axis=0, dtype=np.float64))

    def nothing_learned(self) -> tuple[FeatureMap, Layer]:
        """A linear model with no bits, for rows that are too few to teach any."""
        self.report("training", 1, 1)
        return self.linear_features(), Layer.without_outputs(self.vectors.n_features)

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress is not None:
            self.progress(stage, done, total)


def require_same_kind(same: bool) -> None:
    """New bits read the features of the fitted ones, so these must be the kind that they need."""
    if not same:
        raise ValueError(
            "warm_start cannot add these bits to a model that was fitted another way; "
            "fit it the same way again, or set warm_start=False"
        )

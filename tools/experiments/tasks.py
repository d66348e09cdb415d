"""The retrieval tasks: rows, queries and what counts as a right answer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from hashdb.data.codes import select_bits
from hashdb.data.labels import parse_labels
from hashdb.kernels.threads import core_count
from hashdb.quality import ranking
from hashdb.quality.truth import Queries, by_labels
from tools.datasets import Dataset, deformed_fashion, fashion_mnist

FEATURES = 64
MOST_BITS = 200
N_QUERIES = 2000
SUBSET_ROWS = 2000

Encode = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Setup:
    """The data, and what to divide every size by for a trial run.

    `load` gives twice `N_QUERIES` queries: half score, and half may select bits.
    """

    name: str
    load: Callable[[], Dataset]
    deform: Callable[[int], Iterable[tuple[np.ndarray, np.ndarray]]]
    bit_divisor: int = 1
    row_divisor: int = 1

    def bits(self, count: int) -> int:
        """Bits, or features."""
        return -(-count // self.bit_divisor)

    def lengths(self, *counts: int) -> list[int]:
        return [self.bits(count) for count in counts]

    def rows(self, count: int) -> int:
        return max(count // self.row_divisor, 2)


FASHION = Setup("Fashion-MNIST", partial(fashion_mnist, 2 * N_QUERIES), deformed_fashion)


class Codes(NamedTuple):
    """Packed codes of the base, the queries that score, and those that may select bits."""

    base: np.ndarray
    queries: np.ndarray
    selectors: np.ndarray

    def select(self, bits: Sequence[int]) -> Codes:
        return Codes(*(select_bits(codes, list(bits)) for codes in self))


@dataclass(frozen=True, eq=False)
class Task:
    """Vectors are principal components. `y` is None where neighbours are the right answers."""

    setup: Setup
    name: str
    X: np.ndarray
    y: np.ndarray | None
    queries: np.ndarray
    selectors: np.ndarray
    selector_y: np.ndarray
    truth: Queries
    k: int
    subset_size: int

    @property
    def measure(self) -> str:
        return f"precision at {self.k:,}"

    def encode(self, encode: Encode) -> Codes:
        return Codes(*map(encode, (self.X, self.queries, self.selectors)))

    def precision(self, codes: Codes) -> float:
        truth = replace(self.truth, codes=codes.queries)
        return ranking.precision(codes.base, truth, self.k, core_count())

    def prefix_precisions(self, codes: Codes, order, lengths) -> list[float]:
        return [self.precision(codes.select(order[:length])) for length in lengths]

    def float_precision(self) -> float:
        """Of exact Euclidean search on the features that the hash functions get."""
        nearest = _nearest(self.queries, self.X, self.k)
        words = self.truth.masks[self.truth.kinds[:, None], nearest // 64]
        return float(np.mean(words >> (nearest % 64).astype(np.uint64) & 1))


@cache
def by_class(setup: Setup, features: int = FEATURES) -> Task:
    X, y, _, _ = setup.load()
    X = _project(setup, X, setup.bits(features))
    return _class_task(setup, setup.name, X, y, setup.rows(N_QUERIES), setup.rows(1000))


@cache
def deformed(setup: Setup) -> Task:
    chunks = setup.deform(setup.rows(1_000_000))
    chunks = ((_project(setup, X, setup.bits(FEATURES)), y) for X, y in chunks)
    X, y = map(np.concatenate, zip(*chunks, strict=True))
    name = f"{len(X):,} deformed images"
    return _class_task(setup, name, X, y, setup.rows(N_QUERIES // 2), setup.rows(10_000))


@cache
def by_nearness(setup: Setup) -> Task:
    """The papers' Flickr protocol: the right answers are the nearest 1%.

    There is a feature for each bit of the longest code, which tPCA, ITQ and BA need.
    """
    task = by_class(setup, MOST_BITS)
    k = len(task.X) // 100
    relevant = np.zeros((len(task.queries), -(-len(task.X) // 64) * 64), bool)
    np.put_along_axis(relevant, _nearest(task.queries, task.X, k), True, axis=1)
    masks = np.packbits(relevant, axis=1, bitorder="little").view("<u8")
    truth = replace(task.truth, kinds=np.arange(len(masks)), masks=masks)
    name = f"{setup.name}, nearest 1%"
    return replace(task, name=name, y=None, truth=truth, k=k)


def _class_task(
    setup: Setup, name: str, X: np.ndarray, y: np.ndarray, n_queries: int, k: int
) -> Task:
    _, _, images, labels = setup.load()
    asked, half = _project(setup, images, X.shape[1]), len(images) // 2
    query_labels = parse_labels(labels[:n_queries], n_queries)
    truth = by_labels(parse_labels(y, len(y)), np.empty((n_queries, 0)), query_labels, own=0)
    selectors = asked[half:], labels[half:]
    return Task(setup, name, X, y, asked[:n_queries], *selectors, truth, k, setup.rows(SUBSET_ROWS))


@cache
def _pca(setup: Setup) -> PCA:
    pca = PCA(setup.bits(MOST_BITS), svd_solver="covariance_eigh")
    return pca.fit(setup.load().X.astype(np.float32))


def _project(setup: Setup, images: np.ndarray, n_features: int) -> np.ndarray:
    """Scaled to a root mean square length of 1."""
    pca = _pca(setup)
    scale = pca.explained_variance_[:n_features].sum() ** 0.5
    return (images - pca.mean_).astype(np.float32) @ (pca.components_[:n_features].T / scale)


def _nearest(queries: np.ndarray, X: np.ndarray, k: int) -> np.ndarray:
    half_norms = np.square(X).sum(axis=1) / 2
    batches = np.array_split(queries, -(-len(queries) // 50))
    return np.vstack([np.argpartition(half_norms - Q @ X.T, k)[:, :k].copy() for Q in batches])

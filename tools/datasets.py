"""The data sets of the benchmarks.

Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) comes from Debian's `dataset-fashion-mnist`, or from
a folder named by FASHION_MNIST that holds its four `.gz` files. To write a deformed copy:

    python -m tools.datasets --rows 1000000 vectors.npy labels.npy
"""

import argparse
import gzip
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from hashdb.kernels.jit import kernel

SIDE = 28
N_FIELDS = 4096
SMOOTHNESS = 4.0  # the width, in pixels, of the Gaussian that smooths a displacement field
DISPLACEMENT = 0.8  # its root mean square along each axis, in pixels


class Dataset(NamedTuple):
    """A base set and held-out queries, with their labels."""

    X: np.ndarray
    y: np.ndarray
    Xq: np.ndarray
    yq: np.ndarray


@cache
def fashion_mnist(n_queries: int = 2000) -> Dataset:
    """The 60,000 training images as uint8 rows, and the first test images as queries."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise FileNotFoundError(f"no {folder}; install dataset-fashion-mnist or set FASHION_MNIST")

    def read(part: str) -> tuple[np.ndarray, np.ndarray]:
        images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
        return (
            np.frombuffer(images, np.uint8, offset=16).reshape(-1, SIDE * SIDE),
            np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
        )

    queries, query_labels = read("t10k")
    return Dataset(*read("train"), queries[:n_queries], query_labels[:n_queries])


def load_npz(path: str | Path, n_queries: int = 500) -> Dataset:
    """Read `X` with labels `y` or an indicator matrix `Y`, and queries `Xq` and `yq`.

    A file with no queries gives up `n_queries` random rows, or a quarter if that is fewer.
    """
    with np.load(path) as file:
        X, y = file["X"].astype(np.float32), file["y" if "y" in file else "Y"]
        if "Xq" in file:
            return Dataset(X, y, file["Xq"].astype(np.float32), file["yq"])
    return _hold_out(X, y, n_queries)


def small_sets() -> dict[str, Dataset]:
    """scikit-learn's digits, and two synthetic sets that resemble neither images nor embeddings."""
    from sklearn.datasets import load_digits

    rng = np.random.default_rng(0)
    # 30 classes of 3 overlapping Gaussian clusters each, with a falling spectrum.
    clusters = rng.integers(90, size=10_000)
    points = 0.7 * rng.standard_normal((90, 128))[clusters] + rng.standard_normal((10_000, 128))
    points /= np.sqrt(np.arange(1, 129))
    # Documents of 60 words out of 2,000: a third from the class's topic, the rest Zipfian.
    topics = rng.integers(20, size=6000)
    common = 1 / np.arange(10, 2010)
    words = rng.dirichlet(np.full(2000, 0.05), 20) / 3 + 2 / 3 * common / common.sum()
    counts = rng.poisson(60 * words[topics])
    return {
        "digits": _hold_out(*load_digits(return_X_y=True)),
        "mixture": _hold_out(points, clusters % 30),
        "word counts": _hold_out(counts, topics),
    }


def _hold_out(X: np.ndarray, y: np.ndarray, n_queries: int = 500) -> Dataset:
    order = np.random.default_rng(0).permutation(len(X))
    queries, base = np.split(order, [min(n_queries, len(X) // 4)])
    return Dataset(X[base].astype(np.float32), y[base], X[queries].astype(np.float32), y[queries])


def deformed_fashion(
    n_rows: int, *, seed: int = 0, chunk_rows: int = 50_000
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `(uint8 images, labels)`: row i is an elastic deformation of training image i % 60,000.

    Each row blends two random smooth displacement fields. It depends on `seed` and i alone.
    """
    images, labels, _, _ = fashion_mnist()
    rng = np.random.default_rng(seed)
    fields = rng.standard_normal((N_FIELDS, 2, SIDE, SIDE), np.float32)
    fields = gaussian_filter(fields, SMOOTHNESS, axes=(2, 3), mode="wrap")
    fields *= DISPLACEMENT / fields.std()
    for start in range(0, n_rows, chunk_rows):
        sources = np.arange(start, min(start + chunk_rows, n_rows)) % len(images)
        deformed = np.empty((len(sources), SIDE * SIDE), np.uint8)
        _deform(images, sources, fields, rng.random((len(sources), 3)), deformed)
        yield deformed, labels[sources]


def photo_patches(n_rows: int) -> np.ndarray:
    """Up to 1,063,440 patches of 8 × 8 pixels, in random order, as uint8 rows.

    They are from scikit-learn's two sample photographs and their mirror images.
    """
    from sklearn.datasets import load_sample_images

    photos = np.array(load_sample_images().images)
    photos = np.concatenate([photos, photos[:, :, ::-1]])
    patches = np.lib.stride_tricks.sliding_window_view(photos, (8, 8), (1, 2)).reshape(-1, 192)
    return patches[np.random.default_rng(0).permutation(len(patches))[:n_rows]]


def blended(X: np.ndarray, n_rows: int, chunk_rows: int = 50_000) -> Iterator[np.ndarray]:
    """Yield the rows of `X`, and then new ones until there are `n_rows`.

    A new row mixes two rows at 2 to 1, scaled so that the mean and the covariance stay the same.
    """
    rng, mean = np.random.default_rng(0), X.mean(axis=0)
    yield X[:n_rows]
    for start in range(len(X), n_rows, chunk_rows):
        first = np.arange(start, min(start + chunk_rows, n_rows)) % len(X)
        second = rng.integers(len(X), size=len(first))
        yield mean + (2 * X[first] + X[second] - 3 * mean) / 5**0.5


def write_deformed_fashion(path: str | Path, n_rows: int, *, seed: int = 0) -> np.ndarray:
    """Write the deformed images as a `.npy` file to map, and return their labels."""
    vectors = np.lib.format.open_memmap(path, "w+", np.uint8, (n_rows, SIDE * SIDE))
    labels, start = np.empty(n_rows, np.int64), 0
    for chunk, chunk_labels in deformed_fashion(n_rows, seed=seed):
        stop = start + len(chunk)
        vectors[start:stop], labels[start:stop], start = chunk, chunk_labels, stop
    vectors.flush()
    return labels


@kernel
def _deform(images, sources, fields, draws, out):
    """Resample each image bilinearly. Its three uniform `draws` pick two fields and their blend."""
    framed = np.zeros((SIDE + 3, SIDE + 3), np.float32)  # black beyond the edges
    zero, one, edge = np.float32(0), np.float32(1), np.float32(SIDE + 1)
    for row in range(len(out)):
        image, target = images[sources[row]], out[row]
        for y in range(SIDE):
            for x in range(SIDE):
                framed[y + 1, x + 1] = image[y * SIDE + x]
        first, second = fields[int(draws[row, 0] * N_FIELDS)], fields[int(draws[row, 1] * N_FIELDS)]
        angle = 2 * np.pi * draws[row, 2]
        cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
        for y in range(SIDE):
            for x in range(SIDE):
                at_y = np.float32(y + 1) + cos * first[0, y, x] + sin * second[0, y, x]
                at_x = np.float32(x + 1) + cos * first[1, y, x] + sin * second[1, y, x]
                at_y, at_x = min(max(at_y, zero), edge), min(max(at_x, zero), edge)
                top, left = np.uint32(at_y), np.uint32(at_x)
                down, right = at_y - np.float32(top), at_x - np.float32(left)
                upper = framed[top, left] * (one - right) + framed[top, left + 1] * right
                lower = framed[top + 1, left] * (one - right) + framed[top + 1, left + 1] * right
                target[y * SIDE + x] = np.uint8(upper + (lower - upper) * down + np.float32(0.5))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write elastically deformed Fashion-MNIST.")
    parser.add_argument("vectors", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    np.save(
        options.labels, write_deformed_fashion(options.vectors, options.rows, seed=options.seed)
    )


if __name__ == "__main__":
    main()

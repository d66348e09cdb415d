"""The codes and indexes that the benchmarks search."""

import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from hashdb import HashIndex
from tools.datasets import deformed_fashion, fashion_mnist


def random_codes(n_rows, n_bits, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (n_rows, n_bits // 8), np.uint8)


def shuffled_ids(n_rows):
    """Distinct text ids of 10 characters, in random order."""
    numbers = np.random.default_rng(0).permutation(n_rows)
    return np.array([f"id{number:08d}" for number in numbers.tolist()], object)


@cache
def fashion_model():
    from hashdb import ILH

    return ILH(random_state=0).fit(*fashion_mnist()[:2]).encoder_


def learned_codes(n_rows, saved=None):
    """The default model's codes of deformed Fashion-MNIST, and of the 10,000 test images.

    `saved` is an `.npz` file that keeps them for later runs.
    """
    if saved and Path(saved).exists():
        with np.load(saved) as file:
            if len(codes := file["codes"]) >= n_rows:
                return codes[:n_rows], file["queries"]
    model = fashion_model()
    codes = np.concatenate([model.encode(images) for images, _ in deformed_fashion(n_rows)])
    queries = model.encode(fashion_mnist(10_000).Xq)
    if saved:
        np.savez(saved, codes=codes, queries=queries)
    return codes, queries


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="hashdb-bench-") as folder:
        yield Path(folder)


@contextmanager
def stored(codes, **fields):
    """A reopened, optimized index of the codes."""
    with scratch() as folder:
        with HashIndex.create(folder / "index", n_bits=8 * codes.shape[1]) as index:
            index.add(codes=codes, **fields)
            index.optimize()
        with HashIndex.open(folder / "index") as index:
            yield index

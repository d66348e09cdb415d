"""The codes and indexes that the benchmarks search."""

import tempfile
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from hashdb import HashIndex
from tools.datasets import blended, deformed_fashion, fashion_mnist, load_npz, photo_patches

LEARNED_ROWS = 10**6


def random_codes(n_rows, n_bits, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (n_rows, n_bits // 8), np.uint8)


def shuffled_ids(n_rows):
    """Distinct text ids of 10 characters, in random order."""
    numbers = np.random.default_rng(0).permutation(n_rows)
    return np.array([f"id{number:08d}" for number in numbers.tolist()], object)


def default_model(X, y=None):
    from hashdb import ILH

    return ILH(random_state=0).fit(X, y).encoder_


@cache
def fashion_model():
    return default_model(*fashion_mnist()[:2])


def learned_codes(source, saved=None, definitions=None):
    """For each model of a source in SOURCES: its name, its codes of 1M rows, and those of queries.

    `saved` is a folder that keeps the codes for later runs. Text needs `definitions`, the file that
    `python -m tools.embeddings definitions FILE` writes.
    """
    path = saved and Path(saved, f"{source}.npz")
    if path and path.exists():
        with np.load(path) as file:
            found = dict(file)
    else:
        models, chunks, queries = SOURCES[source](definitions)
        pieces = [[model.encode(X) for model in models.values()] for X in chain(chunks, [queries])]
        found = dict(zip(models, np.concatenate(pieces, axis=1), strict=True))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **found)
    return [(name, *np.split(codes, [LEARNED_ROWS])) for name, codes in found.items()]


def _fashion(_):
    images, _, queries, _ = fashion_mnist()
    models = {"Clothes, 10 labels": fashion_model(), "Clothes, no labels": default_model(images)}
    return models, (chunk for chunk, _ in deformed_fashion(LEARNED_ROWS)), queries


def _patches(_):
    patches = photo_patches(LEARNED_ROWS + 2000)
    rows, queries = np.split(patches, [LEARNED_ROWS])
    return {"Photo patches, no labels": default_model(rows[:50_000])}, [rows], queries


def _text(definitions):
    X, y, queries, _ = load_npz(definitions)
    models = {
        "Text, 45 labels": default_model(X[y >= 0], y[y >= 0]),
        "Text, no labels": default_model(X),
    }
    return models, blended(X, LEARNED_ROWS), queries


SOURCES = {"fashion": _fashion, "patches": _patches, "text": _text}


def noisy_copies(codes, n_rows, seed=0):
    """More 64-bit codes than were learned: the codes repeated, each with a random bit flipped."""
    flips = np.random.default_rng(seed).integers(64, size=(n_rows, 1), dtype=np.uint64)
    return (np.resize(codes.view(np.uint64), (n_rows, 1)) ^ np.uint64(1) << flips).view(np.uint8)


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

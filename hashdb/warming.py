"""`warmup`: compile every kernel now, by running each kind of work once on small random data."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.index import HashIndex
from hashdb.operations.neighbours import EXACT_ROWS

_SMALL_ROWS = 600
_CELL_ROWS = EXACT_ROWS + 8
_ZONED_ROWS = 70_000  # an index of codes gets zones from 65,536 rows on
_FEATURES = 16


def warmup(*, progress: Progress | None = None) -> None:
    """Compile every kernel for this CPU, so that no later call or process waits for the compiler.

    Run it in the build step of an image. The machine code is stored in `NUMBA_CACHE_DIR` if that
    is set, else beside the package, else in the user's cache folder. It is found there even if the
    place becomes read-only. A process on another model of CPU compiles its own.

    Parameters
    ----------
    progress : callable, optional
        Called as `progress(stage, done, total)` before each step.

    Raises
    ------
    OSError
        If the system's temporary folder cannot be written.
    """
    steps = (_vectors, _cells, _labelled, _codes, _solvers)
    with TemporaryDirectory(prefix="hashdb-warmup-") as folder:
        for done, step in enumerate(steps):
            if progress:
                progress("compiling", done, len(steps))
            step(Path(folder, step.__name__))


def _data(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors in four clusters, and each one's cluster."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 4
    centres = 2 * rng.standard_normal((4, _FEATURES), np.float32)
    return centres[labels] + rng.standard_normal((n_rows, _FEATURES), np.float32), labels


def _vectors(folder: Path) -> None:
    X, labels = _data(_SMALL_ROWS)
    for form in (True, "float16", "int8"):
        with HashIndex.create(f"{folder}-{form}", keep_vectors=form) as index:
            _use_rows(index, X, labels)
            for metric in ("l2", "cosine", "ip"):
                index.search(X[:2], metric=metric)
            index.duplicates(confirm=1.0, pairs=True, distances=True)
            index.duplicates(confirm=1.0)


def _cells(folder: Path) -> None:
    X = _data(_CELL_ROWS)[0]
    with HashIndex.create(folder) as index:
        index.add(X)
        index.optimize()
        index.search(X[0])
        index.search(X[:100])
        index.duplicates(confirm=1.0)


def _labelled(folder: Path) -> None:
    X, labels = _data(_SMALL_ROWS)
    with HashIndex.build(folder, X, labels, keep_vectors=True) as index:
        index.search(X[:2], rescore=20, rerank=20, include="codes")
        index.classify(X[:2])
        index.evaluate(X[:20], labels[:20])
        index.duplicates(1, confirm=1.0)
        index.stats(health=True)
        index.prune(8)


def _codes(folder: Path) -> None:
    """Clustered codes, because random ones get no zones."""
    rng = np.random.default_rng(0)
    centres = rng.integers(256, size=(16, 8), dtype=np.uint8)
    codes = centres[rng.integers(len(centres), size=_ZONED_ROWS)]
    codes[:, 0] = rng.integers(256, size=_ZONED_ROWS)
    with HashIndex.create(folder, n_bits=64) as index:
        index.add(codes=codes[:_SMALL_ROWS])
        index.duplicates(1, pairs=True)
        index.prune(8, dry_run=True)
        index.add(codes=codes)
        index.search(codes=codes[:2])
        index.search_radius(codes=codes[0], radius=1)


def _solvers(_: Path) -> None:
    """The papers' solvers, called directly because two of them need an extra to run whole."""
    from scipy import sparse

    from hashdb.learn import solvers

    rng, affinity = np.random.default_rng(0), sparse.csr_array([[0.0, -1.0], [-1.0, 0.0]])
    solvers.icm_codes(affinity, np.ones(2), rng)
    solvers.submodular_blocks(affinity, rng)
    solvers.coordinate_sweep(np.array([[1.0], [2.0]]), affinity, np.ones(2))


def _use_rows(index: HashIndex, X: np.ndarray, labels: np.ndarray) -> None:
    """Write, filter and read every kind of field."""
    ids = [f"row {number}" for number in range(len(X))]
    metadata: dict[str, Any] = {"number": labels, "text": ids, "list": [[id] for id in ids]}
    where = {"number": {"$gt": 0}, "text": {"$in": ids[:200]}, "list": {"$ne": ids[0]}}
    index.add(X, ids=ids, labels=labels, metadata=metadata, documents=ids)
    index.upsert(X[0], ids=ids[0], metadata={"number": 1, "text": "a", "list": ["a"]})
    index.update(ids[1], metadata={"number": 1})
    index.delete(ids[2])
    index.search(X[0], where=where, include=["labels", "metadata", "documents"])
    index.get(ids[:2])
    index.optimize()
    index.check()

"""Measure the default model against its targets, beside Faiss.

    python -m tools.quality banking77.npz nlupp-banking.npz --glosses definitions.npz
    python -m tools.quality --only timing
    python -m tools.quality --only choices banking77.npz

A file holds `X` with `y` or an indicator matrix `Y`; see `tools.datasets.load_npz`. The first is
held to Banking77's targets. Further files, digits and some synthetic sets are only reported.
`--glosses` takes the file that `tools.embeddings` writes, for WordNet's 45 classes.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from hashdb import ILH, ITQ, LSH, HashIndex, PCAHash
from tools.datasets import Dataset, fashion_mnist, load_npz, small_sets, write_deformed_fashion

Hash = Callable[[np.ndarray], np.ndarray]
PAPERS_RECIPE = {"solver": "cut", "subset_size": 5000, "hash_function": "linear-svm"}
OWN_QUERIES = 10_000
RESCORED = 1000
CHOICES = [
    *(ILH(n_bits) for n_bits in (16, 32, 64, 128)),
    *(ILH(label_share=share) for share in (0, 1)),
    ITQ(),
    PCAHash(),
    LSH(),
]


class Task(NamedTuple):
    """A data set and its cut-off. With a `precision` to reach, the other targets apply too."""

    name: str
    data: Dataset
    k: int
    precision: float | None = None
    unseen: float | None = None
    pruned_bits: int = 32


class Row(NamedTuple):
    what: str
    value: float
    beside: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        return self.value < (self.at_least or 0) or self.value > (self.at_most or np.inf)

    def __str__(self) -> str:
        target = f"≥ {self.at_least:.3f}" if self.at_least else ""
        target = f"≤ {self.at_most:.3f}" if self.at_most else target
        verdict = "MISSED" if self.missed else "met" if target else ""
        return f"| {self.what} | {self.value:.3f} | {self.beside} | {target} | {verdict} |"


class Figures(NamedTuple):
    precision: float
    own: float
    neighbours: float


def faiss_hash(X: np.ndarray, factory: str) -> Hash:
    """A Faiss binary quantiser, trained and applied on centred vectors."""
    import faiss

    mean = X.mean(axis=0, dtype=np.float32)
    index = faiss.index_factory(X.shape[1], factory)
    index.train(X - mean)
    return lambda rows: index.sa_encode(rows - mean)


def true_neighbours(data: Dataset) -> np.ndarray:
    import faiss

    return faiss.knn(data.Xq.astype(np.float32), data.X.astype(np.float32), 10)[1]


def measure(encode: Hash, data: Dataset, k: int, truth: np.ndarray | None = None) -> Figures:
    """Store the base set's codes in an index, and query it."""
    codes, queries = encode(data.X), encode(data.Xq)
    with (
        tempfile.TemporaryDirectory() as folder,
        HashIndex.create(Path(folder, "codes.hdb"), n_bits=8 * codes.shape[1]) as index,
    ):
        index.add(codes=codes, labels=data.y)
        precision = index.evaluate(codes=queries, labels=data.yq, k=k).precision
        if truth is None:
            return Figures(precision, np.nan, np.nan)
        own = np.random.default_rng(0).permutation(len(codes))[:OWN_QUERIES]
        return Figures(
            precision,
            _share_found(own[:, None], index.search(codes=codes[own], k=10).ids),
            _share_found(truth, index.search(codes=queries, k=10).ids),
        )


def _share_found(wanted: np.ndarray, found: np.ndarray) -> float:
    return float((wanted[:, :, None] == found[:, None, :]).any(axis=2).mean())


def unseen_split(data: Dataset) -> tuple[np.ndarray, Dataset]:
    """The rows to train on, and the whole base set with queries of the other classes alone."""
    classes = np.unique(data.y)
    unseen = classes[np.arange(len(classes)) % 10 >= 7]
    asked = np.isin(data.yq, unseen)
    return ~np.isin(data.y, unseen), data._replace(Xq=data.Xq[asked], yq=data.yq[asked])


def classify_rows(task: Task, index: HashIndex) -> Iterator[Row]:
    """`classify` beside a plain vote of 10 neighbours, whose confidence is the winner's share."""
    _, _, queries, truth = task.data
    voters = index.search(queries, 10, include="labels").labels.tolist()
    winners, votes = zip(*(Counter(labels).most_common(1)[0] for labels in voters), strict=True)
    result = index.classify(queries)
    ours, plain = result.labels == truth, np.array(winners) == truth
    yield Row(f"{task.name}: classify, accuracy", ours.mean(), f"vote {plain.mean():.3f}")
    errors = (
        _calibration_error(result.confidence, ours),
        _calibration_error(np.divide(votes, 10), plain),
    )
    yield Row(f"{task.name}: classify, calibration error", errors[0], f"vote {errors[1]:.3f}")


def _calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal groups by confidence."""
    gaps = (confidence - is_right)[np.argsort(confidence, kind="stable")]
    return float(np.mean([abs(group.mean()) for group in np.array_split(gaps, 10)]))


def novelty_row(task: Task, model: ILH, seen: np.ndarray) -> Row:
    """The mean confidence on the classes that neither the model nor the index has."""
    X, y, queries, truth = task.data
    with (
        tempfile.TemporaryDirectory() as folder,
        HashIndex.build(Path(folder, "seen.hdb"), X[seen], y[seen], model=model) as index,
    ):
        confidence, is_known = index.classify(queries).confidence, np.isin(truth, y[seen])
    beside = f"seen {confidence[is_known].mean():.3f}"
    return Row(f"{task.name}: confidence on unseen classes", confidence[~is_known].mean(), beside)


def quality_rows(task: Task, seed: int) -> Iterator[Row]:
    data, k = task.data, task.k
    truth = true_neighbours(data)

    def row(what: str, value: float, beside: str, target: float | None) -> Row:
        return Row(f"{task.name}: {what}", value, beside, target if task.precision else None)

    model = ILH(64, random_state=seed).fit(data.X, data.y)
    ours = measure(model.transform, data, k, truth)
    itq = measure(faiss_hash(data.X, "ITQ64,LSH"), data, k, truth)
    yield row(f"precision at {k:,}", ours.precision, f"ITQ {itq.precision:.3f}", task.precision)
    if data.y.ndim == 1 and len(np.unique(data.y)) >= 10:
        seen, novel = unseen_split(data)
        partial = ILH(64, random_state=seed).fit(data.X[seen], data.y[seen])
        peer = measure(faiss_hash(data.X[seen], "ITQ64,LSH"), novel, k).precision
        value = measure(partial.transform, novel, k).precision
        yield novelty_row(task, partial, seen)
        yield row("unseen classes", value, f"ITQ {peer:.3f}", task.unseen)
    yield row("in own top 10", ours.own, f"ITQ {itq.own:.3f}", 0.9)
    yield row("recall@10", ours.neighbours, f"ITQ {itq.neighbours:.3f}", 0.7 * itq.neighbours)
    with (
        tempfile.TemporaryDirectory() as folder,
        HashIndex.build(Path(folder, "pruned.hdb"), data.X, data.y, model=model) as index,
    ):
        if data.y.ndim == 1:
            yield from classify_rows(task, index)
        index.prune(task.pruned_bits)
        value = index.evaluate(data.Xq, data.yq, k).precision
    beside = f"64 bits {ours.precision:.3f}"
    yield row(f"pruned to {task.pruned_bits} bits", value, beside, 0.97 * ours.precision)
    for n_bits in (64, 128):
        factories = {"ITQ": f"ITQ{n_bits},LSH", "rotation": f"RR{n_bits},LSH"}
        if n_bits > data.X.shape[1]:
            del factories["ITQ"]  # Faiss needs a dimension for each bit
        peers = {
            name: measure(faiss_hash(data.X, factory), data, k, truth).neighbours
            for name, factory in factories.items()
        }
        value = measure(ILH(n_bits, random_state=seed).fit(data.X).transform, data, k, truth)
        beside = ", ".join(f"{name} {figure:.3f}" for name, figure in peers.items())
        what = f"recall@10, no labels, {n_bits} bits"
        yield row(what, value.neighbours, beside, max(peers.values()))


def print_choices(tasks: list[Task], seed: int) -> None:
    """What the code length, `label_share`, the model and `rescore` each change."""
    headings = [f"{task.name}: precision | recall@10 | rescored" for task in tasks]
    print(f"| Model | {' | '.join(headings)} |\n|{'---|' * (1 + 3 * len(tasks))}")
    truths = [true_neighbours(task.data) for task in tasks]
    for model in CHOICES:
        name, figures = repr(model), []
        for task, truth in zip(tasks, truths, strict=True):
            X, y, queries, labels = task.data
            fitted = clone(model).set_params(random_state=seed).fit(X, y)
            with (
                tempfile.TemporaryDirectory() as folder,
                HashIndex.build(Path(folder, "choice.hdb"), X, y, model=fitted) as index,
            ):
                figures.append(index.evaluate(queries, labels, task.k).precision)
                for rescore in (None, RESCORED):
                    figures.append(
                        _share_found(truth, index.search(queries, 10, rescore=rescore).ids)
                    )
        print(f"| `{name}` | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)


def _fit(folder: Path | None, options: dict) -> tuple[float, float]:
    """Seconds, and this process's peak GB apart from the pages of the memory map in `folder`."""
    X, y = fashion_mnist()[:2]
    ILH(2, **options).fit(X[:200], y[:200])  # imports, compiles and starts the workers
    if folder is not None:
        X, y = np.load(folder / "X.npy", mmap_mode="r"), np.load(folder / "y.npy")
        X.max()  # the whole map is now resident, so its size can be subtracted from the peak
    start = time.perf_counter()
    ILH(64, **options).fit(X, y)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts KiB
    return seconds, (peak - (X.nbytes if folder else 0)) / 1e9


def timing_rows(seed: int) -> Iterator[Row]:
    """Steps whose memory counts run in fresh processes, free of this one's peak."""

    def apart(function: Callable, *arguments: object, **options: object):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return pool.submit(function, *arguments, **options).result()

    seconds, memory = apart(_fit, None, {"random_state": seed})
    papers, _ = _fit(None, {"random_state": seed, "n_jobs": -1, **PAPERS_RECIPE})
    beside = f"papers' recipe on all cores {papers:.1f}"
    yield Row("Fashion-MNIST: seconds to fit", seconds, beside, at_most=papers / 5)
    yield Row("Fashion-MNIST: peak GB", memory, at_most=2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "y.npy", apart(write_deformed_fashion, folder / "X.npy", 1_000_000))
        large, memory = apart(_fit, folder, {"random_state": seed})
    yield Row("1M mapped rows: seconds to fit", large, at_most=3 * seconds)
    yield Row("1M mapped rows: peak GB beside the map", memory, at_most=2)


def main_tasks(files: list[Path]) -> list[Task]:
    fashion = Task("Fashion-MNIST", fashion_mnist(), 1000, 0.885, 0.76, 16)
    return [fashion, *(Task(path.stem, load_npz(path), 50, 0.925, 0.58) for path in files[:1])]


def glosses_task(path: Path) -> Task:
    """WordNet's glosses by lexicographer file, with 2,000 of them as the queries."""
    X, y, Xq, yq = load_npz(path)
    X, y = np.vstack([X[y >= 0], Xq[yq >= 0]]), np.concatenate([y[y >= 0], yq[yq >= 0]])
    asked, base = np.split(np.random.default_rng(0).permutation(len(y)), [2000])
    return Task("WordNet", Dataset(X[base], y[base], X[asked], y[asked]), 100, 0.7)


def all_rows(options: argparse.Namespace) -> Iterator[Row]:
    if options.only != "quality":
        yield from timing_rows(options.seed)
    if options.only != "timing":
        tasks = main_tasks(options.files)
        tasks += [glosses_task(options.glosses)] if options.glosses else []
        tasks += [Task(path.stem, load_npz(path), 50) for path in options.files[1:]]
        tasks += [Task(name, data, 50) for name, data in small_sets().items()]
        for task in tasks:
            yield from quality_rows(task, options.seed)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--glosses", type=Path)
    parser.add_argument("--only", choices=["quality", "timing", "choices"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.only == "choices":
        print_choices(main_tasks(options.files), options.seed)
        return
    print("| Measure | hashdb | Beside | Target | |\n|---|---|---|---|---|")
    missed = False
    for row in all_rows(options):
        print(row, flush=True)
        missed |= row.missed
    sys.exit(missed)


if __name__ == "__main__":
    main()

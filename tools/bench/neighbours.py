"""True neighbours beside Faiss and rabitqlib, on one thread each and at equal measured recall.

    python -m tools.bench.neighbours definitions.npz fashion --plot docs/img/neighbours.png

Each index is swept from a low effort up. Times at a recall are interpolated between the two efforts
around it, and each peer gets the best of its variants.
"""

import argparse
from pathlib import Path

import numpy as np

from hashdb import HashIndex
from tools.bench.data import scratch
from tools.bench.peer_neighbours import PEERS, K, Variant
from tools.bench.timing import describe_machine, duration, once, ratio, row, table
from tools.bench.truth import Truth, load

TARGETS = (0.95, 0.99)
RECALL, BATCH, SINGLE = range(3)
_LEAST_RECALL, _SINGLE_QUERIES, _REPEATS = 0.88, 250, 3
_HOPELESS = 12  # times hashdb's time, at which a sweep stops


def hashdb_variant(path, X):
    if not path.exists():
        HashIndex.build(path, X).close()
    index = HashIndex.open(path, threads=1)

    def tune(recall):
        return lambda Q: index.search(Q, K, recall=recall).ids

    return Variant("default", tune, [0.88, 0.91, 0.93, 0.945, 0.96, 0.97, 0.98, 0.986, 0.99, 0.993])


def sweep(variant, Q, truth, slowest=np.inf):
    """Rows of recall and seconds a query, in a batch and one by one."""
    points, singles = [], np.split(Q[:_SINGLE_QUERIES], _SINGLE_QUERIES)
    for effort in variant.efforts:
        search = variant.tune(effort)
        recall = truth.recall(search(Q))
        if recall < _LEAST_RECALL and effort != variant.efforts[-1]:
            continue
        repeats = _REPEATS if not points or points[-1][BATCH] < 3e-4 else 1
        batch = min(once(search, Q) for _ in range(repeats)) / len(Q)
        single = min(once(lambda f=search: [f(q) for q in singles]) for _ in range(repeats))
        points.append((recall, batch, single / len(singles)))
        has_stalled = len(points) > 2 and recall - points[-3][RECALL] < 0.001
        if recall >= TARGETS[-1] or batch > slowest or has_stalled:
            break
    return np.array(points)


def time_at(points, recall, column):
    """The time at a recall, or infinity if it was not reached."""
    if points[:, RECALL].max() < recall:
        return np.inf
    reached = np.maximum.accumulate(points[:, RECALL])
    misses = -np.log(1.0001 - np.append(reached, recall))
    return float(np.exp(np.interp(misses[-1], misses[:-1], np.log(points[:, column]))))


def compare(name, folder, peers):
    """Each index's sweeps on one set."""
    title, X, queries = load(name)
    Q = queries["Xq"]
    truth = Truth(X, Q)
    ours = hashdb_variant(folder / f"{title}.hdb", X)
    sweeps = {"hashdb": [sweep(ours, Q, truth)]}
    slowest = _HOPELESS * sweeps["hashdb"][0][-1, BATCH]
    for peer in peers:
        variants = PEERS[peer](X, lambda kind: folder / f"{title}.{kind}")
        sweeps[peer] = [sweep(variant, Q, truth, slowest) for variant in variants]
    sweeps["hashdb"].append(sweep(ours, Q, truth))  # before and after, as the peers have variants
    return f"{title}, {len(X):,} × {X.shape[1]}", sweeps


def report(title, sweeps):
    cases = [(recall, column) for column in (SINGLE, BATCH) for recall in TARGETS]
    names = {SINGLE: "One query", BATCH: "In a batch"}
    table(title, *(f"{names[column]}, {recall}" for recall, column in cases))
    times = {
        index: [min(time_at(points, *case) for points in variants) for case in cases]
        for index, variants in sweeps.items()
    }
    for index, own in times.items():
        cells = [
            "not reached"
            if time == np.inf
            else duration(time) + ("" if index == "hashdb" else f" ({ratio(time, ours)})")
            for time, ours in zip(own, times["hashdb"], strict=True)
        ]
        row(index, *cells)


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(results), 4), layout="constrained")
    recalls = np.linspace(0.92, TARGETS[-1], 30)
    for axes, (title, sweeps) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results, strict=True
    ):
        for index, variants in sweeps.items():
            speeds = [
                1 / min(time_at(points, recall, BATCH) for points in variants) or np.nan
                for recall in recalls
            ]
            axes.semilogy(recalls, speeds, label=index, linewidth=3 if index == "hashdb" else 1.5)
        axes.set(
            title=title, xlabel="recall@10", ylabel="queries a second, in a batch on one thread"
        )
        axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description="Time true neighbours beside the peers.")
    parser.add_argument("sets", nargs="+", help="fashion, or files of tools.embeddings")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the indexes for later runs")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    describe_machine("faiss-cpu", "rabitqlib")
    results = []
    with scratch() as folder:
        for name in options.sets:
            results.append(compare(name, options.keep or folder, options.peers))
            report(*results[-1])
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()

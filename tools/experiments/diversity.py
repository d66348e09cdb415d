"""How bits come to differ: local subsets (ICDM 2016, figure 4) and groups (ICIP 2017, figure 3)."""

from hashdb import ILH, KSH, PCAHash
from tools.experiments.methods import fitted, papers_model
from tools.experiments.panels import Panel
from tools.experiments.tasks import MOST_BITS, Setup, Task, by_class, by_nearness

LOCALITY_BITS = 64
SUBSET_SIZES = (30, 100, 300, 1000, 5000)


def locality(setup: Setup) -> list[Panel]:
    return [_against_subset_size(task) for task in (by_class(setup), by_nearness(setup))]


def groups(setup: Setup) -> list[Panel]:
    task, wide, n_bits = by_class(setup), by_class(setup, MOST_BITS), setup.bits(MOST_BITS)
    sizes = setup.lengths(1, 4, 16, 50, MOST_BITS)
    ksh = {
        name: [
            task.precision(papers_model(task, KSH, n_bits, solver=solver, group_bits=t))
            for t in sizes
        ]
        for name, solver in (("KSH", "smoothed"), ("KSHcut", "cut"))
    }
    pca_sizes = setup.lengths(1, 4, 8, 16, 32, 100, MOST_BITS)
    pca = [
        wide.precision(fitted(wide, PCAHash, n_bits, group_bits=t, subset_size=wide.subset_size))
        for t in pca_sizes
    ]
    title, unit = f"{task.name}, {n_bits} bits", "bits per group"
    return [
        Panel("lines", title, task.measure, ksh, sizes, unit),
        Panel("lines", title, task.measure, {"bagged PCA": pca}, pca_sizes, unit),
    ]


def _against_subset_size(task: Task) -> Panel:
    n_bits, sizes = task.setup.bits(LOCALITY_BITS), [*map(task.setup.rows, SUBSET_SIZES)]
    series = {
        name: [
            task.precision(papers_model(task, ILH, n_bits, diversity=diversity, subset_size=size))
            for size in sizes
        ]
        for name, diversity in (("ILH", "disjoint"), ("ILH-local", "local"))
    }
    return Panel("lines", task.name, task.measure, series, sizes, "rows per bit")

"""ICDM 2016, figures 2 and 3: what pruning gains, and what it needs."""

import numpy as np

from hashdb.data.labels import parse_labels
from hashdb.kernels.threads import core_count
from hashdb.quality.ranking import precision
from hashdb.quality.truth import by_labels
from tools.experiments.methods import greedy_bits, pool, precisions
from tools.experiments.panels import Panel
from tools.experiments.tasks import MOST_BITS, N_QUERIES, Setup, Task, by_class, deformed

N_ORDERS = 5


def against_bits(setup: Setup) -> list[Panel]:
    return [_against_bits(task) for task in (by_class(setup), deformed(setup))]


def by_pool_and_queries(setup: Setup) -> list[Panel]:
    task, most = by_class(setup), setup.bits(MOST_BITS)
    short, long = setup.lengths(4, 8, 12, 16, 24), setup.lengths(8, 16, 32, 64, 100, MOST_BITS)
    counts = [setup.rows(count) for count in (100, 500, N_QUERIES)]

    def fresh(pool_size, n_queries, lengths):
        return task.prefix_precisions(pool(task), greedy_bits(task, pool_size, n_queries), lengths)

    sizes = setup.lengths(25, 50, 100, 150, MOST_BITS)
    by_pool = {f"pool of {size}": fresh(size, counts[-1], short) for size in sizes}
    by_count = {f"{n:,} queries": fresh(most, n, long) for n in counts}
    flattered = {f"{n:,} queries": [_on_selectors(task, n, b) for b in long] for n in counts}
    return [
        Panel("lines", "By pool size", task.measure, by_pool, short),
        Panel("lines", "Scored on the selecting queries", task.measure, flattered, long),
        Panel("lines", "Scored on fresh queries", task.measure, by_count, long),
    ]


def _against_bits(task: Task) -> Panel:
    lengths, most = task.setup.lengths(8, 16, 32, 64), task.setup.bits(MOST_BITS)
    orders = [np.random.default_rng(seed).permutation(most) for seed in range(N_ORDERS)]
    unpruned = [task.prefix_precisions(pool(task), order, lengths) for order in orders]
    series = precisions(task, ["ILH-prune"], lengths)
    series[f"ILH, best of {N_ORDERS} orders"] = np.max(unpruned, axis=0)
    series[f"ILH, mean of {N_ORDERS} orders"] = np.mean(unpruned, axis=0)
    series |= precisions(task, ["KSHcut", "tPCA", "LSH"], lengths)
    return Panel("lines", task.name, task.measure, series, lengths)


def _on_selectors(task: Task, n_queries: int, n_bits: int) -> float:
    """The papers' way of scoring."""
    codes = pool(task).select(greedy_bits(task, task.setup.bits(MOST_BITS), n_queries)[:n_bits])
    labels = parse_labels(task.y, len(task.y)), parse_labels(task.selector_y[:n_queries], n_queries)
    asked = by_labels(labels[0], codes.selectors[:n_queries], labels[1], own=0)
    return precision(codes.base, asked, task.k, core_count())

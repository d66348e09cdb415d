from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid
from threadpoolctl import threadpool_limits

from hashdb import LSH
from tests.quality.reference import distances, hits
from tools.datasets import Dataset
from tools.experiments import baselines, comparisons, methods, panels
from tools.experiments.__main__ import RESULTS
from tools.experiments.catalogue import EXPERIMENTS
from tools.experiments.optimization import AGREEMENT
from tools.experiments.tasks import Setup, by_class, by_nearness

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_digits(return_X_y=True)


def noisy_digits(n_rows):
    rows = np.arange(n_rows) % 600
    yield X[rows] + np.random.default_rng(0).normal(size=(n_rows, 64)), Y[rows]


TOY = Setup("digits", lambda: Dataset(X[:600], Y[:600], X[-50:], Y[-50:]), noisy_digits, 20, 80)
LARGER_TOY = replace(  # on the toy's 25 rows a bit, an objective means little
    TOY, load=lambda: Dataset(X[:600], Y[:600], X[-400:], Y[-400:]), row_divisor=10
)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def bits_of(codes, n_bits):
    return np.unpackbits(codes, axis=1, count=n_bits)


def strip(n_rows=400):
    """Points in a box of 3.5 by 1, from left to right."""
    rng = np.random.default_rng(0)
    return np.column_stack([np.linspace(-1.75, 1.75, n_rows), rng.uniform(-0.5, 0.5, n_rows)])


def no_better_than_chance(results, at_toy_size=True):
    """The series whose last point, or whose mean if it is a sample, random bits could match."""
    found = []
    for panel in results:
        if panel.measure.startswith("precision"):
            floor = 0.025 if "nearest 1%" in panel.title else 0.135  # chance is 0.01 and 0.1
        else:
            floor = 0.03  # random bits have an objective and a correlation of about 0
        for label, values in panel.series.items():
            if at_toy_size and panel.measure == AGREEMENT and label.startswith("relaxed-codes"):
                continue  # the worst optimiser needs the full size, so only its precision counts
            figure = np.mean(values) if panel.kind == "spreads" else values[-1]
            found += [label] * (not floor < figure < 1.000001)
    return found


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_method_beats_chance_at_toy_size_and_the_results_reload(name, tmp_path):
    results = EXPERIMENTS[name](LARGER_TOY if name in ("solvers", "gap") else TOY)
    assert no_better_than_chance(results) == []
    panels.save(results, tmp_path / "results.json")
    for panel, loaded in zip(results, panels.load(tmp_path / "results.json"), strict=True):
        for label, values in panel.series.items():
            assert loaded.series[label] == pytest.approx(list(values), abs=1e-5)
            assert panel.kind == "spreads" or len(values) == len(panel.points)
            assert f"| {label} | " in str(loaded)


def test_one_broken_method_among_sound_ones_is_noticed(monkeypatch):
    def noise(task, n_bits):
        rng = np.random.default_rng(0)
        return task.encode(lambda rows: np.packbits(rng.random((len(rows), n_bits)) < 0.5, axis=1))

    monkeypatch.setitem(methods.METHODS, "broken", noise)
    assert no_better_than_chance(comparisons.short_codes(TOY)) == ["broken", "broken"]
    assert no_better_than_chance(comparisons.long_codes(TOY)) == ["broken"]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_saved_figure_beats_chance(name):
    assert no_better_than_chance(panels.load(RESULTS / f"{name}.json"), at_toy_size=False) == []


@pytest.mark.parametrize("make_task", [by_class, by_nearness])
def test_tasks_score_like_brute_force(make_task):
    task = make_task(TOY)
    ranks = cdist(task.queries, task.X).argsort(axis=1).argsort(axis=1)
    relevant = ranks < 6 if task.y is None else Y[-50:-25, None] == Y[:600]
    assert task.float_precision() == pytest.approx(relevant[ranks < task.k].mean())

    codes = task.encode(lambda rows: np.packbits(rows > 0, axis=1))
    found = hits(distances(task.queries > 0, task.X > 0), relevant, task.k)
    assert task.precision(codes) == pytest.approx(found.mean() / task.k)
    assert cdist(task.queries, task.selectors).min() > 0


def test_spectral_hashing_cuts_the_long_side_three_times_before_the_short():
    points = strip()
    bits = bits_of(baselines.spectral_hashing(points, 4)(points), 4)
    assert np.count_nonzero(np.diff(bits[:, :3], axis=0), axis=0).tolist() == [1, 2, 3]
    assert np.array_equal(bits[:, 3], points[:, 1] < (points[:, 1].min() + points[:, 1].max()) / 2)


def test_self_taught_hashing_first_cuts_a_strip_across_its_middle():
    points = strip()
    bit = bits_of(baselines.self_taught_hashing(points, 2)(points), 2)[:, 0]
    assert abs(np.corrcoef(bit, points[:, 0] > 0)[0, 1]) > 0.95


def test_reconstructive_embedding_reaches_zero_error_where_a_line_parts_the_classes():
    points, y = strip(60), np.arange(60) % 2
    points[:, 1] += 3 * y - 1.5
    differ = y[:, None] != y
    affinity = sparse.csr_array(np.where(differ, -1.0, 1.0) - np.eye(60))
    bits = bits_of(baselines.reconstructive_embedding(points, affinity, 4)(points), 4)
    assert np.array_equal(distances(bits, bits), 4 * differ)


def test_binary_autoencoder_improves_on_a_poor_start(monkeypatch):
    monkeypatch.setattr(baselines, "ITQ", LSH)
    rows = by_class(TOY, 200).X

    def error(codes):
        return np.linalg.lstsq(np.c_[bits_of(codes, 6), np.ones(len(rows))], rows)[1].sum()

    start = LSH(6, random_state=0).fit_transform(rows)
    assert error(baselines.binary_autoencoder(rows, 6)(rows)) < 0.95 * error(start)


def test_predicted_class_puts_every_other_class_equally_far_away():
    points, y = strip(90), np.arange(90) % 9
    points[:, 1] += 100 * y
    bits = bits_of(baselines.predicted_class(NearestCentroid(), points, y)(points), 9)
    assert np.array_equal(distances(bits, bits), 2 * (y[:, None] != y))

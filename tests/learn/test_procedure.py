"""The papers' procedure and the classic models, through the estimators."""

import pickle

import joblib
import numpy as np
import pytest
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_allclose
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA

from hashdb import ILH, ITQ, KSH, LSH, PCAHash
from hashdb.learn.solvers import SOLVERS
from hashdb.learn.subsets import DIVERSITIES
from tests.learn.cases import bits, blobs, digits, hamming, held_out_precision, precision

X, y = (part[:600] for part in digits())


def score(model):
    model.set_params(random_state=0).fit(X[200:], y[200:])
    return held_out_precision(model, X, y, 20)


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": solver} for solver in SOLVERS),
        *({"diversity": diversity, "subset_size": 150} for diversity in DIVERSITIES),
        {"hash_function": "kernel-svm"},
        {"hash_function": "shared-ridge"},
        {"max_features": 0.5},
    ],
    ids=lambda options: str(next(iter(options.values()))),
)
def test_every_option_retrieves_the_class(options):
    chance, options = 0.1, {"subset_size": 100, "n_pairs": 20, **options}
    assert score(ILH(12, **options)) > 3 * chance


def test_labels_beat_random_hyperplanes_and_coupling_beats_none():
    coupled, apart = (score(KSH(8, group_bits=size)) for size in (8, 1))
    assert coupled > apart
    assert score(ILH(16, solver="icm")) > score(LSH(16)) + 0.15


@pytest.mark.parametrize("function", ["kernel-svm", "shared-ridge"])
def test_kernel_functions_part_what_no_hyperplane_can(function):
    rings, labels = make_circles(400, noise=0.03, factor=0.5, random_state=0)
    model = ILH(1, hash_function=function, random_state=0).fit(rings[200:], labels[200:])
    assert held_out_precision(model, rings, labels, 50) > 0.97


def test_each_bit_draws_its_own_features():
    points, labels = blobs(100, 20, 4)
    used = (
        ILH(6, max_features=0.25, random_state=0).fit(points, labels).encoder_.output.weights != 0
    )
    assert used.sum(axis=0).tolist() == [5] * 6
    assert len(np.unique(used, axis=1).T) == 6


@pytest.mark.parametrize("kind", ["none", "pairs", "partly", "several"])
def test_the_procedure_takes_every_supervision(kind):
    points, labels = blobs(500, 12, 4, spread=1.5)
    pairs = np.random.default_rng(0).integers(300, size=(3000, 2))
    same = np.diff(labels[200:][pairs]).ravel() == 0
    arguments = {
        "none": {},
        "pairs": {"similar": pairs[same], "dissimilar": pairs[~same]},
        "partly": {"y": [label if row < 100 else None for row, label in enumerate(labels[200:])]},
        "several": {"y": [[label, 10 + row] for row, label in enumerate(labels[200:])]},
    }[kind]
    model = ILH(12, solver="cut", random_state=0).fit(points[200:], **arguments)
    assert held_out_precision(model, points, labels, 20) > 0.9


@pytest.mark.parametrize("diversity", DIVERSITIES)
def test_no_bit_is_constant_when_one_class_fills_the_subsets(diversity):
    points, labels = blobs(200, 5, 100)
    model = ILH(6, diversity=diversity, subset_size=10, random_state=0).fit(points, labels == 0)
    assert np.ptp(bits(model, points), axis=0).all()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_a_seed_gives_one_model_on_any_workers(backend):
    for model in (ILH(5, solver="cut"), KSH(6, group_bits=2), ILH(3, diversity="local")):
        alone = model.set_params(random_state=3).fit(X[:200], y[:200]).encoder_.to_bytes()
        with joblib.parallel_config(backend):
            assert model.set_params(n_jobs=2).fit(X[:200], y[:200]).encoder_.to_bytes() == alone


def test_a_task_carries_its_subset_and_no_more():
    sizes = []

    class Weighing(ThreadingBackend):
        def submit(self, task, callback=None):
            sizes.append(len(pickle.dumps(task.items)))
            return super().submit(task, callback)

    points, labels = blobs(20_000, 50, 2000)
    names = np.char.add("a long name for class ", labels.astype(str))
    with joblib.parallel_config(Weighing()):
        ILH(3, subset_size=100, n_jobs=2).fit(points, names)
    subset_bytes = 100 * 50 * 4
    assert len(sizes) == 3 and subset_bytes < min(sizes) <= max(sizes) < 1.3 * subset_bytes


def test_pca_bits_are_the_signs_of_the_principal_components():
    expected = PCA(8, svd_solver="full").fit_transform(X) > 0
    agreement = (bits(PCAHash(8, random_state=0).fit(X), X) == expected).mean(axis=0)
    assert np.maximum(agreement, 1 - agreement).min() > 0.995


def test_bagged_pca_takes_its_components_from_each_subset():
    weights = PCAHash(6, group_bits=2, random_state=0).fit(X).encoder_.output.weights
    cosines = abs(weights.T @ weights) / (weights[:, 0] @ weights[:, 0])
    assert_allclose(cosines[[0, 2, 4], [1, 3, 5]], 0, atol=1e-5)
    leading = (
        PCA(4, svd_solver="full").fit(X).components_ @ weights / np.linalg.norm(weights, axis=0)
    )
    assert np.linalg.norm(leading, axis=0).min() > 0.9
    assert cosines[np.triu_indices(6, 1)].max() < 0.999


def test_itq_rotates_the_principal_components_towards_corners():
    def closeness(scores):
        return abs(scores).mean() / np.sqrt(np.square(scores).mean())

    scores, components = (
        ITQ(8, random_state=0).fit(X).encoder_.scores(X),
        PCA(8, svd_solver="full").fit_transform(X),
    )
    rotation = np.linalg.lstsq(components, scores)[0]
    assert_allclose(rotation.T @ rotation / np.square(rotation[:, 0]).sum(), np.eye(8), atol=1e-3)
    rng = np.random.default_rng(0)
    turned = [components @ np.linalg.qr(rng.standard_normal((8, 8)))[0] for _ in range(50)]
    assert closeness(scores) > max(map(closeness, turned))


def test_lsh_distances_estimate_angles():
    centred = X[:30] - X[:30].mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    distances = hamming(LSH(4096, random_state=0).fit(X[:30]), X[:30], X[:30])
    assert_allclose(distances / 4096, np.arccos((unit @ unit.T).clip(-1, 1)) / np.pi, atol=0.04)


def test_the_tests_precision_averages_over_ties():
    assert precision(np.array([[0, 1, 1, 1, 1]]), np.array([[1, 1, 0, 0, 0]], bool), 2) == 0.625

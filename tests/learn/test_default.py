"""The default model's quality, on easy data and on data that breaks simpler models."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from hashdb import ILH, ITQ, KSH, LSH, PCAHash
from hashdb.learn import classes, network, training
from hashdb.learn.labelled import class_splits
from hashdb.learn.quiet import quiet_axes
from tests.learn.cases import (
    bits,
    blobs,
    digits,
    hamming,
    held_out_precision,
    neighbours_found,
    precision,
)

X, y = (part[:1000] for part in digits())
RNG = np.random.default_rng(0)


def fitted(X, y=None, n_bits=64, n_queries=200, **options):
    labels = None if y is None else y[n_queries:]
    return ILH(n_bits, random_state=0, **options).fit(X[n_queries:], labels)


def exact_precision(X, y, k, n_queries=200):
    return precision(cdist(X[:n_queries], X[n_queries:]), y[:n_queries, None] == y[n_queries:], k)


def test_digits_beat_exact_search_and_keep_their_neighbours():
    model, itq = fitted(X, y), ITQ(random_state=0).fit(X[200:])
    assert held_out_precision(model, X, y, 50) > 0.93 > 0.8 > exact_precision(X, y, 50)
    ours, theirs = (neighbours_found(one, X[:200], X[200:], 30) for one in (model, itq))
    assert ours > 0.7 * theirs
    assert len(np.unique(model.transform(X), axis=0)) > 0.95 * len(X)


def test_classes_that_the_model_never_saw_are_still_found():
    seen, asked = y[200:] < 7, y[:200] >= 7
    ours, theirs = (
        precision(hamming(model, X[:200][asked], X[200:]), y[:200][asked, None] == y[200:], 30)
        for model in (kind(random_state=0).fit(X[200:][seen], y[200:][seen]) for kind in (ILH, ITQ))
    )
    assert ours > 0.8 * theirs


def test_label_share_trades_neighbours_for_precision():
    models = [fitted(X, y, 32, label_share=share) for share in (0, 0.5, 1)]
    precisions = [held_out_precision(model, X, y, 50) for model in models]
    found = [neighbours_found(model, X[:200], X[200:], 20) for model in models]
    assert precisions == sorted(precisions) and precisions[2] > precisions[0] + 0.15
    assert found == sorted(found, reverse=True) and found[0] > found[2] + 0.1


@pytest.mark.parametrize("n_bits", [32, 128])
def test_without_labels_it_keeps_neighbours_as_well_as_itq_and_lsh(n_bits):
    ours, *theirs = (
        neighbours_found(kind(n_bits, random_state=0).fit(X[200:]), X[:200], X[200:], 20)
        for kind in (ILH, ITQ, LSH)
    )
    assert ours > max(theirs) - 0.01


@pytest.mark.parametrize("n_rows", [1, 2, 3, 5, 12, 40, 150])
def test_a_fit_on_few_rows_serves_later_ones_as_well_as_lsh(n_rows):
    def found(kind, labelled=False):
        starts = range(200, 1000, 200)
        parts = [slice(start, start + n_rows) for start in starts]
        models = [kind(random_state=p.start).fit(X[p], y[p] if labelled else None) for p in parts]
        assert min(len(np.unique(model.transform(X), axis=0)) for model in models) > 900
        return np.mean([neighbours_found(model, X[:100], X[100:], 10) for model in models])

    lsh = found(LSH)
    assert found(ILH) > lsh
    if n_rows <= 5:
        assert min(found(ILH, True), found(ITQ), found(PCAHash), found(KSH, True)) > lsh


def test_copies_of_a_few_rows_count_as_few():
    model = ILH(random_state=0).fit(np.tile(X[:3], (300, 1)), np.tile(y[:3], 300))
    assert len(np.unique(model.transform(X), axis=0)) > 900


@pytest.mark.parametrize(
    ("n_loud", "n_classes", "quietness"), [(300, 10, 1e-2), (40, 10, 1e-4), (300, 150, 1e-2)]
)
def test_labels_are_learned_from_quiet_directions(n_loud, n_classes, quietness):
    rng = np.random.default_rng(1)
    signal, labels = blobs(1700, 20, n_classes, spread=2)
    points = np.hstack([quietness * signal, rng.standard_normal((1700, n_loud))])
    points = points @ np.linalg.qr(rng.standard_normal((n_loud + 20, n_loud + 20)))[0]
    lda = LinearDiscriminantAnalysis(tol=1e-8).fit(points[200:], labels[200:])
    best = lda.score(points[:200], labels[:200])
    assert held_out_precision(fitted(points, labels), points, labels, 8) > best - 0.05 > 0.85


def test_no_quiet_direction_is_taken_from_noise():
    points, labels = blobs(600, 400, 5, spread=0)
    points, indicator = points.astype(np.float32), sparse.csr_array(np.eye(5)[labels])
    assert quiet_axes(points, indicator, np.eye(400, 50, dtype=np.float32), RNG).shape == (400, 0)


AWKWARD = {
    "constant and duplicate columns": np.hstack([X, X[:, :20], np.full((len(X), 9), 7.3)]),
    "wild scales": X * 10 ** RNG.uniform(-12, 12, 64),
    "a timestamp": np.column_stack([X, 1.7e9 + 1e7 * RNG.random(len(X))]),
    "tiny": X * 1e-25,
    "huge": X * 1e25,
    "far from the origin": X + 1e6,
    "corrupt rows": X * np.where(np.arange(len(X)) % 300 == 299, 1e6, 1)[:, None],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_columns_cost_little(name):
    assert held_out_precision(fitted(AWKWARD[name], y), AWKWARD[name], y, 50) > 0.91


@pytest.mark.parametrize("seed", range(6))
def test_no_quiet_direction_is_taken_from_rounding_error(seed):
    rng = np.random.default_rng(seed)
    points, labels = blobs(1000, 20, 5)
    loud = np.linalg.qr(rng.standard_normal((24, 20)))[0].astype(np.float32)
    points, indicator = (points @ loud.T).astype(np.float32), sparse.csr_array(np.eye(5)[labels])
    axes = quiet_axes(points, indicator, loud, rng)
    assert np.abs((points - points.mean(axis=0)) @ axes).max(initial=0) < 100


@pytest.mark.parametrize("scale", [1e-40, 1e36])
def test_scales_beyond_float32_are_refused(scale):
    with pytest.raises(ValueError, match="rescale them towards 1"):
        ILH().fit(X * scale, y)


@pytest.mark.parametrize(
    ("shape", "spread", "n_bits", "k"),
    [
        pytest.param((800, 32, 2), 0.4, 64, 20, id="2 classes"),
        pytest.param((15_200, 32, 5000), 1.5, 64, 3, id="5,000 classes"),
        pytest.param((800, 32, 100), 1.0, 64, 5, id="6 rows a class"),
        pytest.param((230, 16, 3), 1.0, 64, 8, id="30 rows"),
        pytest.param((800, 3, 6), 3.0, 256, 50, id="more bits than dimensions"),
        pytest.param((500, 1500, 5), 0.15, 64, 20, id="more dimensions than rows"),
    ],
)
def test_awkward_shapes_match_exact_search(shape, spread, n_bits, k):
    points, labels = blobs(*shape, spread)
    model = fitted(points, labels, n_bits)
    assert held_out_precision(model, points, labels, k) >= exact_precision(points, labels, k)
    assert np.ptp(bits(model, points), axis=0).all()


def test_a_class_of_one_row_in_a_hundred_is_found():
    points, labels = blobs(2020, 16, 101, spread=0)
    rare, shift = labels == 0, 1.2
    points[rare] += shift
    queries = np.random.default_rng(1).standard_normal((100, 16)) + shift
    model = ILH(random_state=0).fit(points, rare)
    found = precision(hamming(model, queries, points), rare[None], 10)
    assert found > 1.5 * precision(cdist(queries, points), rare[None], 10)


def test_several_labels_per_row():
    rng = np.random.default_rng(0)
    Y = rng.random((900, 12)) < 0.12
    points = Y @ rng.standard_normal((12, 40)) + 1.5 * rng.standard_normal((900, 40))
    asked = Y[:200].any(axis=1)
    relevant, queries = Y[:200][asked] @ Y[200:].T, points[:200][asked]
    found = precision(hamming(fitted(points, Y), queries, points[200:]), relevant, 30)
    assert found > precision(cdist(queries, points[200:]), relevant, 30) + 0.1


def test_a_third_of_the_labels_is_enough_and_their_type_does_not_matter():
    known = np.arange(len(X)) % 3 == 0
    model = fitted(X, np.where(known, y, -1), unlabeled=-1)
    assert held_out_precision(model, X, y, 50) > 0.85
    for labels in (np.where(known, y, np.nan), np.where(known, y.astype(str), None)):
        assert_array_equal(fitted(X, labels).transform(X), model.transform(X))


def random_pairs(labels, count, given):
    pairs = np.random.default_rng(2).integers(len(labels), size=(count, 2))
    same = np.diff(labels[pairs]).ravel() == 0
    return {name: pairs[same == (name == "similar")] for name in given}


@pytest.mark.parametrize("given", [["similar"], ["similar", "dissimilar"]])
def test_few_pairs_teach_which_columns_matter(given):
    points, labels = blobs(800, 6, 5, spread=2)
    points = np.hstack([points, 5 * np.random.default_rng(1).standard_normal((800, 20))])
    model = ILH(random_state=0).fit(points[200:], **random_pairs(labels[200:], 1000, given))
    assert held_out_precision(model, points, labels, 30) > 2 * exact_precision(points, labels, 30)


def test_many_pairs_are_as_good_as_the_classes_that_they_link():
    model = ILH(random_state=0).fit(X[200:], **random_pairs(y[200:], 20_000, ["similar"]))
    assert held_out_precision(model, X, y, 50) > 0.93


def test_dissimilar_pairs_alone_do_no_harm():
    model = ILH(random_state=0).fit(X[200:], **random_pairs(y[200:], 1000, ["dissimilar"]))
    assert held_out_precision(model, X, y, 50) > held_out_precision(fitted(X), X, y, 50) - 0.03


def test_labels_that_never_repeat_leave_the_geometry():
    assert_array_equal(fitted(X, np.arange(len(X))).transform(X), fitted(X).transform(X))


def test_memory_does_not_grow_with_a_mapped_file(tmp_path, monkeypatch):
    monkeypatch.setattr(classes, "_TRAINING_ROWS", 300)
    monkeypatch.setattr(classes, "_PROBE_ROWS", 300)
    monkeypatch.setattr(training, "_SAMPLE_ROWS", 300)
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (200_000, 256))
    mapped[:, 0] = labels = np.arange(len(mapped)) % 4
    tracemalloc.start()
    try:
        ILH(8).fit(mapped, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < mapped.nbytes


def test_class_splits_part_even_classes_that_lie_together():
    rng = np.random.default_rng(0)
    sides = class_splits(rng.standard_normal((10, 16)).repeat(2, axis=0), rng)
    assert abs(sides.sum(axis=0)).max() <= 4
    assert (16 * pdist(sides, "hamming")).min() >= 5


def test_the_networks_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    parameters = [rng.standard_normal(shape) for shape in [(3, 5), 5, (5, 4), 4]]
    inputs, targets = rng.standard_normal((6, 3)), rng.dirichlet(np.ones(5), 6)[:, :4]

    def loss():
        logits = (inputs @ parameters[0] + parameters[1]).clip(0) @ parameters[2] + parameters[3]
        return (np.log(1 + np.exp(logits).sum(axis=1)) - (targets * logits).sum(axis=1)).mean()

    gradients = network._gradients(parameters, inputs, targets)[0]
    for values, gradient in zip(parameters, gradients, strict=True):
        for position in np.ndindex(values.shape):
            before = loss()
            values[position] += 1e-7
            assert_allclose((loss() - before) / 1e-7, gradient[position], atol=1e-5)

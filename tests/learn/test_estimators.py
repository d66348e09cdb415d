"""What all models share: scikit-learn's conventions, saving, growing and choosing bits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from hashdb import ILH, ITQ, KSH, LSH, HashIndex, PCAHash
from hashdb.learn.solvers import SOLVERS
from hashdb.learn.subsets import DIVERSITIES
from tests.learn.cases import bits, blobs, digits, held_out_precision

X, y = blobs(120, 10, 4)
MODELS = [ILH(), ILH(solver="icm"), KSH(), LSH(), ITQ(), PCAHash()]
every_model = pytest.mark.parametrize("template", MODELS, ids=repr)


def variant(template, n_bits=11, **options):
    return clone(template).set_params(n_bits=n_bits, **{"random_state": 0, **options})


@every_model
def test_scikit_learns_estimator_checks(template):
    results = check_estimator(variant(template, 2), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@every_model
def test_a_model_saves_loads_and_serves_an_index(template, tmp_path):
    model = variant(template).fit(X, y)
    codes = model.transform(X)
    assert codes.dtype == np.uint8 and codes.shape == (120, 2) and not (codes[:, 1] & 31).any()
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.transform(X), codes)
    with HashIndex.create(tmp_path / "index", loaded) as index:
        assert_array_equal(index.get(index.add(X)).codes, codes)


def test_load_names_the_model_that_a_file_holds(tmp_path):
    LSH().fit(X).save(tmp_path / "model")
    with pytest.raises(ValueError, match="holds the model 'LSH'"):
        ILH.load(tmp_path / "model")


@every_model
def test_the_seed_decides_the_model_and_the_form_of_the_vectors_does_not(template):
    frozen = X.astype(np.float32)
    frozen.flags.writeable = False
    expected = variant(template).fit(X, y).encoder_.to_bytes()
    for form in (frozen, sparse.csc_array(X)):
        assert variant(template).fit(form, y).encoder_.to_bytes() == expected
    other = variant(template, random_state=1).fit(X, y)
    assert (other.transform(X) != variant(template).fit_transform(X, y)).any()


def test_blas_threads_neither_change_the_model_nor_stay_limited():
    points, labels = blobs(300, 200, 5)
    models = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            models.append(ILH(random_state=0).fit(points, labels).encoder_.to_bytes())
            assert threadpool_info() == before
    assert models[0] == models[1]


@every_model
def test_more_bits_leave_the_old_ones_alone(template, tmp_path):
    model = variant(template, 5).fit(X, y)
    old = model.encoder_.scores(X)
    model.save(tmp_path / "model")
    model = type(model).load(tmp_path / "model").set_params(n_bits=9, warm_start=True).fit(X, y)
    scores = model.encoder_.scores(X)
    assert_array_equal(scores[:, :5], old)
    assert len(np.unique(scores, axis=1).T) == 9
    assert np.ptp(bits(model, X), axis=0).all()


def test_neighbourhood_bits_can_be_added_with_labels_at_hand():
    model = ILH(4, label_share=0, warm_start=True).fit(X, y)
    assert model.set_params(n_bits=8).fit(X, y).encoder_.n_bits == 8


@pytest.mark.parametrize(
    ("first", "then", "labels", "message"),
    [
        ({}, {"n_bits": 2}, y, "only adds bits"),
        ({}, {}, y + 1, "4 is not one of them"),
        ({}, {"solver": "icm"}, y, "another way"),
        ({"solver": "icm"}, {"solver": None}, y, "another way"),
        ({"solver": "icm"}, {"hash_function": "kernel-svm"}, y, "another way"),
        ({"hash_function": "kernel-svm"}, {"hash_function": None}, y, "another way"),
    ],
)
def test_a_warm_start_that_cannot_work_keeps_the_model(first, then, labels, message):
    model = ILH(4, warm_start=True, **first).fit(X, y)
    before = model.encoder_
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"n_bits": 8, **then}).fit(X, labels)
    assert model.encoder_ is before


@pytest.mark.parametrize("score", ["precision", "f1"])
@pytest.mark.parametrize("template", [LSH(), ILH(subset_size=60)], ids=repr)
def test_a_pool_yields_better_bits_of_its_own(template, score):
    images, labels = (part[:700] for part in digits())
    plain, pool, chosen = (
        variant(template, n_bits, **options).fit(images[200:], labels[200:])
        for n_bits, options in [(6, {}), (32, {}), (6, {"pool": 32, "prune_score": score})]
    )
    offered, kept = ({*map(bytes, bits(model, images).T)} for model in (pool, chosen))
    assert len(kept) == 6 and kept < offered
    before, after = (held_out_precision(model, images, labels, 30) for model in (plain, chosen))
    assert after > before + 0.03


@pytest.mark.parametrize("options", [{}, {"solver": "icm"}, {"label_share": 0}])
def test_progress_rises_to_its_total_and_nothing_is_printed(options, capfd):
    calls = []
    ILH(4, progress=lambda *call: calls.append(call), **options).fit(X, y)
    _, done, total = zip(*calls, strict=True)
    assert list(done) == sorted(done) and done[-1] == total[-1]
    assert capfd.readouterr() == ("", "")


def test_the_encoder_records_what_trained_it():
    rows = X.astype(np.float32)
    encoder = ILH(8).fit(rows[:100], np.array(list("dcba"))[y[:100]]).encoder_
    assert (encoder.name, encoder.supervised, encoder.classes) == ("ILH", True, list("abcd"))
    assert encoder.trained_on(rows).tolist() == [True] * 100 + [False] * 20
    assert not ILH(8).fit(X).encoder_.supervised and not ITQ(8).fit(X, y).encoder_.supervised


def test_column_names_are_checked_after_loading(tmp_path):
    frame = pd.DataFrame(X).add_prefix("column ")
    LSH().fit(frame).save(tmp_path / "model")
    model = LSH.load(tmp_path / "model")
    for encode in (model.transform, model.encoder_.encode):
        with pytest.raises(ValueError, match="order"):
            encode(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (ILH(0), ValueError, "n_bits must be from 1 to 4096"),
        (ILH(4097), ValueError, "n_bits must be from 1 to 4096"),
        (ILH(8.0), TypeError, "n_bits must be an integer"),
        (ILH(8, pool=4), ValueError, "pool must be from 8"),
        (ILH(prune_score="map"), ValueError, "precision, f1"),
        (ILH(solver="graphcut"), ValueError, "cut, mac"),
        (ILH(hash_function="tree"), ValueError, "linear-svm"),
        (ILH(diversity=["local"]), ValueError, "disjoint"),
        (ILH(subset_size=1), ValueError, "subset_size"),
        (ILH(max_features=2), ValueError, "max_features"),
        (ILH(C=np.nan), ValueError, "C must be"),
        (ILH(label_share="half"), TypeError, "label_share must be a number"),
        (ILH(label_share=0.5, solver="icm"), ValueError, "leave one of them out"),
        (KSH(group_bits=0), ValueError, "group_bits"),
        (PCAHash(group_bits=0), ValueError, "group_bits"),
    ],
    ids=repr,
)
def test_bad_options_are_named(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.transform(X)


def test_bad_training_data_is_named():
    with pytest.raises(ValueError, match="row 7 holds NaN"):
        ILH().fit(np.where(np.arange(120)[:, None] == 7, np.nan, X), y)
    with pytest.raises(ValueError, match="at most 131,072 features"):
        ILH().fit(sparse.eye_array(5, 1 << 20))
    with pytest.raises(ValueError, match="labels must be classes"):
        ILH().fit(X, X[:, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_degenerate_data_gives_finite_scores(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n = pick(2, 3, 5, 30)
    points = rng.standard_normal((n, pick(1, 2, 10)))
    points = pick(points, 0 * points, points[np.arange(n) % 2], points > 2, points * 1e30)
    supervision = pick(
        {},
        {"y": rng.integers(3, size=n)},
        {"y": rng.random((n, 4)) < 0.3},
        {"similar": [[0, 1]]},
        {"dissimilar": [[0, 1]]},
    )
    options = {"solver": pick(*SOLVERS), "diversity": pick(*DIVERSITIES)}
    model = variant(pick(ILH(), ILH(**options), KSH(**options), *MODELS), 3)
    assert np.isfinite(model.fit(points, **supervision).encoder_.scores(points)).all()

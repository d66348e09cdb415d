"""`HashIndex.classify`, against a plain vote and against how often it is right."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from hashdb import HashIndex
from hashdb.operations import classify
from tests.learn.cases import blobs, digits

METRICS = ["hamming", "l2", "cosine", "ip"]
X, Y = blobs(4000, 48, 10, spread=0.36)  # so close that about a quarter of the answers are wrong
ROWS, ROW_Y, ASKED, ASKED_Y = X[:2500], Y[:2500], X[2500:], Y[2500:]


def filled(tmp_path, metric, rows, labels, **fields):
    if metric == "hamming":
        return HashIndex.build(tmp_path / "i.hdb", rows, labels, **fields)
    index = HashIndex.create(tmp_path / "i.hdb", metric=metric)
    index.add(rows, labels=labels, **fields)
    return index


def calibration_error(result, truth):
    gaps = (result.confidence - (result.labels == truth))[np.argsort(result.confidence)]
    return np.mean([abs(part.mean()) for part in np.array_split(gaps, 5)])


@pytest.mark.parametrize("metric", METRICS)
def test_it_matches_a_vote_and_is_right_as_often_as_it_says(tmp_path, metric):
    with filled(tmp_path, metric, ROWS, ROW_Y) as index:
        result, hits = index.classify(ASKED), index.search(ASKED, 10, include="labels")
        one = index.classify(ASKED[7])
    plain = np.array([np.bincount(labels).argmax() for labels in hits.labels])
    assert 0.9 > np.mean(result.labels == ASKED_Y) > np.mean(plain == ASKED_Y) - 0.005
    errors = [calibration_error(result, ASKED_Y)]
    for seed in (1, 2, 3) if metric == "hamming" else ():  # each model calibrates on only 125 rows
        with HashIndex.build(tmp_path / str(seed), ROWS, ROW_Y, random_state=seed) as index:
            errors.append(calibration_error(index.classify(ASKED), ASKED_Y))
    assert np.mean(errors) < 0.07
    assert type(one.labels) is int and one.labels == result.labels[7]
    assert one.confidence == pytest.approx(result.confidence[7], abs=1e-4)


def test_the_confidence_still_holds_after_a_prune(tmp_path):
    with filled(tmp_path, "hamming", ROWS, ROW_Y) as index:
        index.classify(ASKED[0])
        index.prune(24)
        assert calibration_error(index.classify(codes=index.encode(ASKED)), ASKED_Y) < 0.08


@pytest.mark.parametrize("metric", METRICS[:3])
def test_a_class_that_is_not_stored_gets_low_confidence(tmp_path, metric):
    images, names = digits()[0], np.char.add("digit ", digits()[1].astype(str))
    seen = digits()[1] < 7
    with filled(tmp_path, metric, images[400:][seen[400:]], names[400:][seen[400:]]) as index:
        result = index.classify(images[:400])
    assert np.mean(result.labels[seen[:400]] == names[:400][seen[:400]]) > 0.97
    assert result.confidence[seen[:400]].mean() > 0.9
    assert result.confidence[~seen[:400]].mean() < 0.4


def test_stored_copies_do_not_flatter_the_confidence(tmp_path):
    with filled(tmp_path, "l2", ROWS[:800].repeat(2, axis=0), ROW_Y[:800].repeat(2)) as index:
        assert calibration_error(index.classify(ASKED), ASKED_Y) < 0.09


def test_only_labelled_rows_that_match_vote_and_the_confidence_follows(tmp_path):
    labels = np.where(np.arange(2500) % 3, ROW_Y, None)
    shop = np.arange(2500) // 400
    voters = (shop == 1) & (np.arange(2500) % 3 > 0)
    with filled(tmp_path, "l2", ROWS, labels, metadata={"shop": shop}) as index:
        nearest = KNeighborsClassifier(1).fit(ROWS[voters], ROW_Y[voters]).predict(ASKED)
        assert np.array_equal(index.classify(ASKED, 1, where={"shop": 1}).labels, nearest)
        assert calibration_error(index.classify(ASKED, where={"shop": 1}), ASKED_Y) < 0.1
        nobody = index.classify(ASKED[0], where={"shop": 99})
        assert (nobody.labels, nobody.confidence) == (None, 0)
        assert index.classify(ASKED[:0]).confidence.shape == (0,)


@pytest.mark.parametrize("metric", ["hamming", "l2"])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_one_row_for_each_class_is_enough(tmp_path, metric, n_rows):
    with filled(tmp_path, metric, X[:n_rows], [*"abc"][:n_rows]) as index:
        result = index.classify(X[:n_rows] + 0.01)
    assert result.labels.tolist() == [*"abc"][:n_rows] and (result.confidence > 0.5).all()


@pytest.mark.parametrize("metric", ["hamming", "l2"])
def test_rows_with_several_labels_give_lists(tmp_path, metric):
    points, classes = blobs(420, 8, 4, spread=6)
    tags = [[f"class {one}", "even"] if one % 2 == 0 else [f"class {one}"] for one in classes]
    with filled(tmp_path, metric, points[20:], [[], *tags[21:]]) as index:
        result = index.classify(points[:20])
        assert sorted(index.classify(points[0]).labels) == tags[0]
    assert list(map(sorted, result.labels)) == tags[:20] and np.median(result.confidence) > 0.9


def test_a_small_write_is_seen_without_a_new_calibration_and_a_large_one_gets_it(
    tmp_path, monkeypatch
):
    fits, fit = [], classify.calibrate
    monkeypatch.setattr(classify, "calibrate", lambda *given: fits.append(1) or fit(*given))
    with filled(tmp_path, "l2", ROWS[:1000], ROW_Y[:1000]) as index:
        index.classify(ASKED[0], 1)
        index.add(ASKED[0], labels=[77])
        index.delete([3])
        assert index.classify(ASKED[0], 1).labels == 77 and len(fits) == 1
        index.update(np.arange(4, 1000), labels=np.random.default_rng(0).permutation(ROW_Y[4:1000]))
        assert index.classify(ASKED, 1).confidence.mean() < 0.2 and len(fits) == 2


def test_refusals_name_their_cause(tmp_path):
    with filled(tmp_path, "l2", ROWS[:20], None) as index:
        with pytest.raises(ValueError, match="no labels to classify with"):
            index.classify(ASKED)
        index.update(np.arange(20), labels=ROW_Y[:20])
        with pytest.raises(ValueError, match="k must be at least 1"):
            index.classify(ASKED, 0)
        with pytest.raises(ValueError, match="47 features"):
            index.classify(ASKED[:, 1:])

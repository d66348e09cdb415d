"""`HashIndex.prune`, `apply_prune` and `evaluate`, against NumPy."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from hashdb import ITQ, HashIndex
from hashdb.errors import ConflictError, ReadOnlyError
from tests.quality.reference import distances, hits, labelled_bits, pack

X, Y = load_digits(return_X_y=True)
BITS, CLASSES = labelled_bits(660, 64, 6)
ROWS, ROW_Y, ASKED, ASKED_Y = BITS[:600], CLASSES[:600], BITS[600:], CLASSES[600:]


@cache
def model():
    return ITQ(48, random_state=0).fit(X[:600])


@pytest.fixture
def empty(tmp_path):
    with HashIndex.create(tmp_path / "codes.hdb", n_bits=64) as index:
        yield index


@pytest.fixture
def index(empty):
    """Codes made elsewhere, with labels."""
    empty.add(codes=pack(ROWS), labels=ROW_Y)
    return empty


@pytest.fixture
def digits(tmp_path):
    """A model and the rows that trained it, without their vectors."""
    with HashIndex.create(tmp_path / "digits.hdb", model()) as index:
        index.add(X[:600], labels=Y[:600])
        yield index


def stored_bits(index):
    return np.unpackbits(np.vstack([rows.codes for rows in index]), axis=1, count=index.n_bits)


def check_evaluation(result, distance, relevant, k):
    found = hits(distance, relevant, k)
    assert (result.k, result.n_queries) == (k, len(distance))
    assert result.precision == pytest.approx(found.mean() / k)
    assert result.recall == pytest.approx(np.mean(found / np.maximum(relevant.sum(axis=1), 1)))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(9, 140), st.integers(0, 99))
def test_a_pruned_index_searches_like_numpy_on_the_kept_bits(tmp_path_factory, n_bits, seed):
    rng, (bits, y) = np.random.default_rng(seed), labelled_bits(200, n_bits, 4, seed)
    path, live = tmp_path_factory.mktemp("prune") / "i.hdb", np.flatnonzero(rng.random(200) < 0.7)
    with HashIndex.create(path, n_bits=n_bits) as index:
        index.add(codes=pack(bits), labels=y, metadata={"row": np.arange(200)})
        index.delete(np.setdiff1d(np.arange(200), live))
        length = int(rng.integers((n_bits - 1) // 8 * 8)) + 1
        report = index.prune(length)
    assert report.applied and len(set(report.kept_bits)) == len(report.curve) == length
    short = bits[:, report.kept_bits]
    with HashIndex.open(path) as index:
        index.check()
        rows = index.get(live)
        assert (index.n_bits, len(index)) == (length, len(live))
        assert np.array_equal(rows.codes, pack(short[live]))
        assert np.array_equal(rows.labels, y[live])
        assert [fields["row"] for fields in rows.metadata] == live.tolist()
        for where, allowed in (None, live), ({"label": 1}, live[y[live] == 1]):
            order = distances(short[:5], short[allowed]).argsort(axis=1, kind="stable")[:, :20]
            for queries in short[:5], bits[:5]:
                found = index.search(codes=pack(queries), k=20, where=where)
                assert np.array_equal(found.ids, allowed[order])


def test_the_model_shortens_with_the_codes(digits):
    expected = pack(np.unpackbits(model().transform(X), axis=1)[:, digits.prune(13).kept_bits])
    digits.add(X[600:])
    with HashIndex.open(digits.path, readonly=True) as reopened:
        assert reopened.model.n_bits == 13
        assert np.array_equal(reopened.encode(X), expected)
        assert np.array_equal(pack(stored_bits(reopened)), expected)


def test_a_second_prune_counts_from_the_first_and_stats_from_the_original(index):
    first, second = index.prune(32), index.prune(11)
    original = np.array(first.kept_bits)[second.kept_bits]
    assert (second.bits_before, index.stats()["original_bits"]) == (32, 64)
    assert index.stats()["kept_bits"] == original.tolist()

    index.add(codes=pack(ASKED[:30]))
    index.add(codes=pack(ASKED[30:, original]))
    assert np.array_equal(stored_bits(index), BITS[:, original])
    with pytest.raises(ValueError, match="4 bytes each"):
        index.add(codes=pack(ASKED[:, first.kept_bits]))


def test_the_curve_is_the_precision_of_each_prefix_and_the_choice_is_greedy(index):
    """With every query the same, the split into selecting and reporting ones does not matter."""
    query, relevant = ASKED[:1], ASKED_Y[:1, None] == ROW_Y
    report = index.prune(8, queries=pack(query.repeat(9, axis=0)), labels=[ASKED_Y[0]] * 9, k=90)

    def precision(bits):
        return hits(distances(query[:, bits], ROWS[:, bits]), relevant, 90)[0] / 90

    assert report.precision_before == pytest.approx(precision(list(range(64))))
    for step, value in enumerate(report.curve):
        before = report.kept_bits[:step]
        assert value == pytest.approx(precision(report.kept_bits[: step + 1]))
        best = max(precision([*before, bit]) for bit in range(64) if bit not in before)
        assert value == pytest.approx(best)


def test_stored_rows_are_the_default_queries_and_never_find_themselves(empty):
    """The labels are noise, so a query that found itself would lift precision from 0.1 to 1."""
    empty.add(codes=np.random.default_rng(0).integers(256, size=(600, 8), dtype=np.uint8))
    empty.update(np.arange(600), labels=np.arange(600) % 10)
    report = empty.prune(24, k=1)
    assert report.truth == "labels"
    assert [report.precision_before, report.precision_after] == pytest.approx([0.1, 0.1], abs=0.06)


def test_deleted_rows_have_no_say(index):
    expected = index.prune(16, dry_run=True)
    index.delete(index.add(codes=pack(1 - ROWS), labels=np.roll(ROW_Y, 1)))
    assert index.prune(16, dry_run=True) == expected


def test_a_large_index_is_scored_on_a_sample_from_all_over_it(empty, monkeypatch):
    monkeypatch.setattr("hashdb.operations.prune.sample_size", lambda n_bits: 500)
    bits = np.random.default_rng(0).integers(2, size=(5000, 64), dtype=np.uint8)
    y = np.arange(5000) // 1250
    bits[:, 40], bits[:, 7] = y % 2, y // 2
    empty.add(codes=pack(bits), labels=y)
    report = empty.prune(2)
    assert (sorted(report.kept_bits), report.k, report.precision_after) == ([7, 40], 500, 1)


def test_without_labels_the_full_code_names_the_neighbours(empty):
    empty.add(codes=pack(np.tile(ROWS[:, :8], 8)))
    report = empty.prune(keep=1)
    assert sorted(bit % 8 for bit in report.kept_bits) == list(range(8))
    assert (report.truth, report.precision_after, empty.n_bits) == ("neighbours", 1, 8)


def test_keep_takes_the_fewest_bytes_that_reach_its_share(index):
    curve = index.prune(56, dry_run=True).curve
    report = index.prune(keep=0.995)
    enough = np.flatnonzero(np.array(curve) >= 0.995 * report.precision_before)
    assert index.stats()["code_bytes"] == enough[0] // 8 + 1
    assert report.precision_after >= 0.995 * report.precision_before


def test_keep_that_saves_no_byte_changes_nothing_and_says_so(empty):
    bits = np.random.default_rng(0).integers(2, size=(300, 64), dtype=np.uint8)
    empty.add(codes=pack(bits))
    report = empty.prune(keep=0.99)
    assert not report.applied and not report.shortens and "nothing changes" in str(report)
    assert empty.apply_prune(report) == report
    assert np.array_equal(stored_bits(empty), bits)


def test_the_report_says_when_its_queries_trained_the_model(digits):
    def plan(**given):
        return digits.prune(16, dry_run=True, **given)

    for flattered in plan(), plan(queries=X[:90], labels=Y[:90]):
        assert not flattered.held_out and "trained the model" in str(flattered)
    fresh = plan(queries=X[600:690], labels=Y[600:690])
    digits.add(X[600:], labels=Y[600:])
    for fair in fresh, plan():
        assert fair.held_out and not fair.note


def test_a_dry_run_changes_nothing_and_can_be_applied_once(index):
    with HashIndex.open(index.path, readonly=True, threads=1) as reader:
        report = reader.prune(16, dry_run=True)
        for write in lambda: reader.prune(16), lambda: reader.apply_prune(report):
            with pytest.raises(ReadOnlyError):
                write()
        assert not report.applied and report == index.prune(16, dry_run=True)
        assert np.array_equal(stored_bits(index), ROWS)

        index.add(codes=pack(ASKED))
        assert index.apply_prune(report) == replace(report, applied=True)
        with pytest.raises(ConflictError, match="for 64 bits"):
            index.apply_prune(report)
        assert np.array_equal(stored_bits(reader), BITS[:, report.kept_bits])


@pytest.mark.parametrize("kept", [[], [0, 0], [64], [-1], list(range(57))])
def test_an_edited_report_must_name_distinct_bits_that_save_a_byte(index, kept):
    with pytest.raises(ValueError, match="distinct bits"):
        index.apply_prune(replace(index.prune(8, dry_run=True), kept_bits=kept))
    assert np.array_equal(stored_bits(index), ROWS)


@pytest.mark.parametrize("stage", ["selecting bits", "shortening codes"])
def test_a_prune_is_unseen_until_it_commits_and_absent_if_interrupted(digits, stage):
    before, seen = digits.search(X[-5:]), []

    def interrupt(current, done, total):
        if current == stage:
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(digits.search, X[-5:]).result())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        digits.prune(8, progress=interrupt)
    for result in seen[0], digits.search(X[-5:]):
        assert np.array_equal(result.ids, before.ids)
        assert np.array_equal(result.distances, before.distances)
    digits.check()
    assert digits.prune(8).bits_before == 48


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "either n_bits"),
        ({"n_bits": 8, "keep": 0.9}, ValueError, "either n_bits"),
        ({"n_bits": 57}, ValueError, "saves no byte.*n_bits=56 or fewer"),
        ({"n_bits": 128}, ValueError, "n_bits=56 or fewer"),
        ({"n_bits": 0.9}, TypeError, "must be an integer"),
        ({"keep": 98}, ValueError, "got 98"),
        ({"n_bits": 8, "k": 0}, ValueError, "k must be"),
        ({"n_bits": 8, "labels": ROW_Y}, ValueError, "pass both"),
        ({"n_bits": 8, "queries": pack(ASKED), "labels": [1, 2]}, ValueError, "2 labels for 60"),
        ({"n_bits": 8, "queries": X[:9]}, TypeError, "packed uint8"),
    ],
)
def test_a_refused_prune_changes_nothing(index, arguments, error, message):
    with pytest.raises(error, match=message):
        index.prune(**arguments)
    assert np.array_equal(stored_bits(index), ROWS)


def test_an_empty_index_has_nothing_to_score_with(empty):
    with pytest.raises(ValueError, match="at least 2 rows"):
        empty.prune(8)
    with pytest.raises(ValueError, match="no labelled rows"):
        empty.evaluate(codes=pack(ASKED), labels=ASKED_Y)


@pytest.mark.parametrize("k", [1, 37, 10_000])
@pytest.mark.parametrize("names", [np.arange(6) * 7 - 9, np.array([*"abcdeé"])])
def test_evaluate_sees_the_live_rows_and_their_newest_labels(empty, names, k):
    empty.add(codes=pack(ROWS), labels=names[ROW_Y])
    empty.delete(np.arange(0, 600, 3))
    live, y = np.flatnonzero(np.arange(600) % 3), ROW_Y.copy()
    y[live[:150]], y[live[-40:]] = -1, 0
    empty.update(live[:150], labels=[None] * 150)
    empty.update(live[-40:], labels=names[y[live[-40:]]])

    result = empty.evaluate(codes=pack(ASKED), labels=names[ASKED_Y], k=k)
    check_evaluation(result, distances(ASKED, ROWS[live]), ASKED_Y[:, None] == y[live], min(k, 400))


def test_evaluate_counts_a_row_that_shares_any_label(empty):
    tags = np.random.default_rng(0).random((660, 9)) < 0.15
    empty.add(codes=pack(ROWS), labels=tags[:600])
    result = empty.evaluate(codes=pack(ASKED), labels=tags[600:], k=20)
    tagged = tags[600:].any(axis=1)
    check_evaluation(result, distances(ASKED, ROWS)[tagged], tags[600:][tagged] @ tags[:600].T, 20)


def test_evaluate_takes_vectors_or_unpruned_codes_after_a_prune(digits):
    bits = np.unpackbits(model().transform(X), axis=1)[:, digits.prune(16).kept_bits]
    distance, relevant = distances(bits[-50:], bits[:600]), Y[-50:, None] == Y[:600]
    result = digits.evaluate(X[-50:], Y[-50:], k=30)
    check_evaluation(result, distance, relevant, 30)
    assert digits.evaluate(codes=model().transform(X[-50:]), labels=Y[-50:], k=30) == result
    check_evaluation(digits.evaluate(X[-1], Y[-1], k=30), distance[-1:], relevant[-1:], 30)


def test_map_of_a_ranking_without_ties(empty):
    y = np.random.default_rng(0).integers(3, size=64)
    empty.add(codes=pack(np.tri(64, dtype=np.uint8)), labels=y)
    ranks = np.flatnonzero(y == 1) + 1
    expected = np.mean(np.arange(1, len(ranks) + 1) / ranks)
    assert empty.evaluate(codes=bytes(8), labels=1).map == pytest.approx(expected)


@pytest.mark.parametrize(("class_size", "k"), [(2, 1), (12, 5), (300, 100)])
def test_k_fits_the_classes_so_that_perfect_codes_score_1(empty, class_size, k):
    y = np.arange(600) // class_size
    codes = y.astype(np.uint64)
    empty.add(codes=codes, labels=y)
    result, report = empty.evaluate(codes=codes, labels=y), empty.prune(16)
    assert (result.k, result.precision, result.map) == (k, 1, pytest.approx(1))
    assert (report.k, report.precision_before, report.precision_after) == (k, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "pass the queries' labels"),
        ({"labels": [None] * 60}, "no query has a label"),
        ({"labels": ["a"] * 60}, "same kind"),
        ({"labels": [1, 2]}, "2 labels for 60"),
        ({"labels": ASKED_Y, "k": 0}, "k must be"),
        ({"labels": ASKED_Y, "codes": None}, "pass query vectors"),
        ({"labels": ASKED_Y, "codes": None, "Q": X[:60]}, "no model"),
    ],
)
def test_evaluate_names_what_is_wrong(index, arguments, message):
    with pytest.raises(ValueError, match=message):
        index.evaluate(**{"codes": pack(ASKED)} | arguments)


def test_evaluate_needs_a_live_row_with_a_label(empty):
    empty.add(codes=pack(ROWS[:3]), labels=[1, None, None])
    empty.delete([0])
    with pytest.raises(ValueError, match="no labelled rows"):
        empty.evaluate(codes=pack(ASKED), labels=ASKED_Y)


@pytest.mark.parametrize("n_bits", [3, 21, 42, 85])
def test_evaluate_across_blocks_at_lengths_that_fill_a_score(tmp_path, n_bits):
    bits, y = labelled_bits(20_000, n_bits, 4)
    bits[0], bits[1], live = 0, 1, np.arange(20_000) % 7 != 3
    with HashIndex.create(tmp_path / "index", n_bits=n_bits) as index:
        index.add(codes=pack(bits), labels=y)
        index.delete(np.flatnonzero(~live))
        result = index.evaluate(codes=pack(bits[:6]), labels=y[:6], k=300)
    check_evaluation(result, distances(bits[:6], bits[live]), y[:6, None] == y[live], 300)

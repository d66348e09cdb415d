import json
from dataclasses import asdict

import numpy as np
import pytest

from hashdb.quality.pruning import plan_prune, select_bits_greedily
from hashdb.quality.trial import with_given_queries, with_stored_queries
from tests.quality.reference import distances, hits, labelled_bits, labels_of, pack

TELLING = [3, 17, 29]


def planted(n_rows, n_bits=32, seed=0):
    """Random bits, except three that spell the class."""
    bits = np.random.default_rng(seed).integers(2, size=(n_rows, n_bits), dtype=np.uint8)
    return pack(bits), bits[:, TELLING] @ [1, 2, 4]


def test_finds_the_telling_bits_and_reports_plain_values():
    codes, y = planted(900)
    steps = []
    report = plan_prune(codes, labels_of(y), 32, n_bits=3, progress=lambda *s: steps.append(s))
    assert sorted(report.kept_bits) == TELLING
    assert report.curve == pytest.approx([0.25, 0.5, 1], abs=0.03)
    assert report.precision_before < 0.4
    assert (report.precision_after, report.k, report.truth) == (1, 50, "labels")
    assert report.held_out and report.shortens and not report.applied and not report.note
    assert json.loads(json.dumps(asdict(report)))["bits_before"] == 32
    assert str(report).startswith("Would prune 32 bits to 3: precision at 50")
    assert steps == [("selecting bits", done, 3) for done in (1, 2, 3)]


def test_reports_on_queries_that_did_not_select():
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(300, 512), dtype=np.uint8)
    report = plan_prune(codes, labels_of(np.arange(300) % 30), 4096, n_bits=24, k=1)
    assert report.precision_after < 0.2


def test_figures_on_given_queries_match_brute_force():
    bits, y = labelled_bits(460, 40, 5)
    rows, row_y, asked, asked_y = bits[:400], y[:400], bits[400:], y[400:]
    arguments = pack(rows), labels_of(row_y), pack(asked), labels_of(asked_y)
    trial = with_given_queries(*arguments, np.zeros(60, bool), 2000, report=True)
    judges = np.unpackbits(trial.query_codes[: trial.n_report], axis=1)
    relevant = trial.query_labels.to_array()[: trial.n_report, None] == row_y

    report = plan_prune(
        *arguments[:2], 40, n_bits=9, k=30, queries=arguments[2], query_labels=arguments[3]
    )
    for kept, figure in (report.kept_bits, report.precision_after), (..., report.precision_before):
        found = hits(distances(judges[:, kept], rows[:, kept]), relevant, 30)
        assert figure == pytest.approx(found.mean() / 30)


@pytest.mark.parametrize("keep", [0.5, 0.9, 0.99, 1])
def test_keep_takes_the_fewest_bytes_and_fills_the_last(keep):
    bits, y = labelled_bits(900, 64, 30, noise=0.25)
    report = plan_prune(pack(bits), labels_of(y), 64, keep=keep)
    target = keep * report.precision_before
    longer = plan_prune(pack(bits), labels_of(y), 64, n_bits=56)
    assert report.kept_bits == longer.kept_bits[: report.n_bits]
    assert report.precision_after >= target
    last_byte = (report.n_bits - 1) // 8 * 8
    assert max(longer.curve[:last_byte], default=0) < target
    assert max(longer.curve[report.n_bits : last_byte + 8], default=0) < target


def catalogue():
    """Three bits spell the class, eight times over, and 21 others tell its rows apart."""
    bits = np.random.default_rng(0).integers(2, size=(900, 24), dtype=np.uint8)
    return np.hstack([np.tile(bits[:, :3], 8), bits[:, 3:], bits[:, 5:]]), bits[:, :3] @ [1, 2, 4]


def test_the_report_shows_the_neighbours_that_precision_hides():
    bits, y = catalogue()
    asked = bits[:1].repeat(9, axis=0)
    given = {"queries": pack(asked), "query_labels": labels_of([y[0]] * 9)}
    report = plan_prune(pack(bits), labels_of(y), 64, keep=0.98, **given)
    assert report.n_bits <= 8 and report.precision_after > 0.98 * report.precision_before

    short, whole = bits[:, report.kept_bits], distances(asked[:1], bits)
    found = hits(distances(short[:1], short), whole <= np.sort(whole)[0, 9], 10)
    assert report.neighbours_kept == pytest.approx(found[0] / 10) and found[0] < 5
    for code, collisions, self_found in (
        (bits, report.collisions_before, report.self_found_before),
        (short, report.collisions_after, report.self_found_after),
    ):
        among = distances(code, code)
        assert collisions == pytest.approx(np.mean((among == 0).sum(axis=1) > 1))
        assert self_found == pytest.approx(hits(among, np.eye(900, dtype=bool), 10).mean())
    assert f"Neighbours kept: {report.neighbours_kept:.0%}" in str(report)


@pytest.mark.parametrize("keep", [None, 0.99])
def test_keep_neighbours_holds_on_other_queries_too(keep):
    bits, y = catalogue()
    report = plan_prune(pack(bits[:700]), labels_of(y[:700]), 64, keep=keep, keep_neighbours=0.8)
    assert 8 < report.n_bits <= 40 and report.neighbours_kept >= 0.8
    assert report.precision_after >= (keep or 0) * report.precision_before
    short, whole = bits[:, report.kept_bits], distances(bits[700:], bits[:700])
    found = hits(distances(short[700:], short[:700]), whole <= np.sort(whole)[:, 9:10], 10)
    assert found.mean() / 10 > 0.77


@pytest.mark.parametrize("code_bits", [8, 24])
def test_keep_that_saves_no_byte_changes_nothing(code_bits):
    codes = planted(600)[0][:, : code_bits // 8]
    report = plan_prune(codes, None, code_bits, keep=0.99)
    assert not report.shortens
    assert report.kept_bits == list(range(code_bits))
    assert report.precision_after == report.precision_before == pytest.approx(report.curve[-1])
    assert "nothing changes" in str(report)


def test_without_labels_repeated_and_constant_bits_go():
    bits = np.unpackbits(planted(600)[0][:, :1], axis=1)
    report = plan_prune(pack(np.hstack([bits * 0, bits, bits])), None, 24, keep=1)
    assert sorted(bit % 8 for bit in report.kept_bits) == list(range(8))
    assert (report.truth, report.precision_before, report.precision_after) == ("neighbours", 1, 1)


@pytest.mark.parametrize(
    "y", [[7] * 300, list(range(300)), [None] * 300, [0, 0, 1, 1] + [None] * 296]
)
def test_labels_that_tell_nothing_give_way_to_neighbours(y):
    codes, _ = planted(300)
    report = plan_prune(codes, labels_of(y), 32, n_bits=8)
    assert report.kept_bits == plan_prune(codes, None, 32, n_bits=8).kept_bits
    assert report.truth == "neighbours" and "labels are too few" in report.note


def test_rows_without_a_label_are_not_wrong_answers():
    codes, y = planted(3000)
    labels = labels_of(np.where(np.arange(3000) % 5, np.nan, y))
    assert plan_prune(codes, labels, 32, n_bits=3).precision_after == 1


def test_thousands_of_classes():
    bits, y = labelled_bits(10_000, 32, 5000, noise=0)
    bits[:, :16] = np.unpackbits(planted(10_000)[0], axis=1)[:, :16]
    assert min(plan_prune(pack(bits), labels_of(y), 32, n_bits=16).kept_bits) == 16


@pytest.mark.parametrize("n_rows", [2, 3, 30])
@pytest.mark.parametrize("labelled", [False, True])
def test_tiny_inputs(n_rows, labelled):
    codes, y = planted(n_rows)
    labels = labels_of(y % 2) if labelled else None
    report = plan_prune(codes, labels, 32, n_bits=8, k=100)
    assert len(set(report.kept_bits)) == 8
    assert report.k < n_rows
    assert report == plan_prune(codes, labels, 32, n_bits=8)


def test_prefers_fresh_rows_without_favouring_their_class():
    y = np.arange(12_000) % 4
    trained = (y != 0) & (np.arange(12_000) < 8000)
    codes = np.arange(12_000, dtype=">u2").view(np.uint8).reshape(-1, 2)
    trial = with_stored_queries(codes, labels_of(y), trained, 2000, report=True)
    rows = trial.query_codes.view(">u2").ravel()
    assert len(set(rows)) == 3000 and not trained[rows].any()
    assert np.bincount(y[rows]) / 3000 == pytest.approx([0.25] * 4, abs=0.03)


@pytest.mark.parametrize(("n_trained", "held_out"), [(600, False), (550, True)])
def test_says_when_queries_trained_the_model(n_trained, held_out):
    codes, y = planted(600)
    report = plan_prune(codes, labels_of(y), 32, n_bits=8, trained=np.arange(600) < n_trained)
    assert report.held_out == held_out
    assert report.note.startswith("150 of the 200" if held_out else "All 200 queries trained")


def test_k_is_scaled_to_a_sample():
    codes, y = planted(600)
    sampled = plan_prune(codes, labels_of(y), 32, n_bits=8, k=400, population=6000)
    assert sampled.k == 400 and sampled.note.endswith("among 600 sampled rows.")
    coarse = plan_prune(codes, labels_of(y), 32, n_bits=8, k=3, population=6000)
    assert coarse.note.endswith("holds for k = 10.")
    assert sampled.curve == plan_prune(codes, labels_of(y), 32, n_bits=8, k=40).curve


@pytest.mark.parametrize("score", ["precision", "f1"])
def test_selection_alone_orders_any_number_of_bits(score):
    codes, y = planted(600)
    order = select_bits_greedily(codes, labels_of(y), 32, 32, score=score)
    assert sorted(order[:3]) == TELLING and sorted(order) == list(range(32))


ASKED = np.zeros((4, 4), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "either n_bits"),
        ({"n_bits": 8, "keep": 0.9}, ValueError, "either n_bits"),
        ({"n_bits": 25}, ValueError, "32 bits to 25 saves no byte.*n_bits=24 or fewer"),
        ({"n_bits": 0}, ValueError, "at least 1"),
        ({"n_bits": 0.9}, TypeError, "must be an integer"),
        ({"keep": 95}, ValueError, "at most 1, got 95"),
        ({"keep_neighbours": 0}, ValueError, "keep_neighbours= must be above 0"),
        ({"n_bits": 8, "keep_neighbours": 0.9}, ValueError, "either n_bits"),
        ({"keep": float("nan")}, ValueError, "got nan"),
        ({"keep": "most"}, TypeError, "got 'most'"),
        ({"n_bits": 8, "k": 0}, ValueError, "k must be"),
        ({"n_bits": 8, "score": "best"}, ValueError, "precision, f1"),
        ({"n_bits": 8, "queries": ASKED[:1]}, ValueError, "got 1 usable"),
        ({"n_bits": 8, "query_labels": labels_of([1])}, ValueError, "pass both"),
        ({"keep": 1, "queries": ASKED, "query_labels": labels_of([9] * 4)}, ValueError, "shares"),
        ({"keep": 1, "queries": ASKED, "query_labels": labels_of(["a"] * 4)}, ValueError, "kind"),
    ],
)
def test_refusals(arguments, error, message):
    codes, y = planted(50)
    with pytest.raises(error, match=message):
        plan_prune(codes, labels_of(y), 32, **arguments)


@pytest.mark.parametrize("n_rows", [0, 1])
def test_too_few_rows(n_rows):
    with pytest.raises(ValueError, match="at least 2 rows"):
        plan_prune(ASKED[:n_rows], None, 32, n_bits=8)

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb.quality.curve import Curve, precision_curve
from hashdb.quality.ranking import precision
from hashdb.quality.selection import SINGLE_STEPS, greedy_order
from hashdb.quality.truth import by_labels, by_neighbours
from tests.quality.reference import distances, hits, labelled_bits, labels_of, pack, without_self


class Problem:
    """Queries that are the first rows (`own`) or other rows, with a dense twin of their truth."""

    def __init__(self, n_rows, n_bits, k, truth, own, seed=0, n_queries=12):
        n_queries = min(n_queries, n_rows)
        bits, y = labelled_bits(n_rows + n_queries, n_bits, 3, seed)
        asked = slice(n_queries) if own else slice(n_rows, None)
        self.rows, self.asked = bits[:n_rows], bits[asked]
        self.codes, self.k = pack(self.rows), min(k, n_rows - own)
        self.others = without_self if own else np.asarray
        if truth == "neighbours":
            whole = self.others(distances(self.asked, self.rows))
            self.relevant = whole <= np.sort(whole, axis=1)[:, [self.k - 1]]
            self.queries = by_neighbours(self.codes, pack(self.asked), self.k, own, 2)
            return
        marks = np.eye(5, dtype=bool)[y]
        if truth == "several":
            marks |= np.random.default_rng(seed).random(marks.shape) < 0.2
        self.relevant = self.others(marks[asked] @ marks[:n_rows].T)
        labels = labels_of(marks[:n_rows]), labels_of(marks[asked])
        self.queries = by_labels(labels[0], pack(self.asked), labels[1], own)

    def score(self, bits, score="precision"):
        distance = self.others(distances(self.asked[:, bits], self.rows[:, bits]))
        found = hits(distance, self.relevant, self.k)
        if score == "precision":
            return np.mean(found / self.k)
        precise, recall = found / self.k, found / np.maximum(self.relevant.sum(axis=1), 1)
        return np.mean(2 * precise * recall / np.maximum(precise + recall, 1e-300))

    def order(self, score="precision", threads=2):
        return greedy_order(self.codes, self.rows.shape[1], self.queries, self.k, score, threads)

    def assert_best(self, before, taken, score="precision"):
        """The bits `taken` are the best few to add to those `before`."""
        left = set(range(self.rows.shape[1])) - set(before)
        scores = {bit: self.score([*before, bit], score) for bit in left}
        best = sorted(scores.values(), reverse=True)[: len(taken)]
        assert [scores[bit] for bit in taken] == pytest.approx(best, abs=1e-9)


problems = st.builds(
    Problem,
    n_rows=st.sampled_from([2, 3, 30, 63, 64, 65, 600]),
    n_bits=st.integers(1, 11),
    k=st.sampled_from([1, 2, 7, 40, 1000]),
    truth=st.sampled_from(["one", "several", "neighbours"]),
    own=st.integers(0, 1),
    seed=st.integers(0, 99),
)
quick = settings(max_examples=80, deadline=None, derandomize=True, database=None)


@quick
@given(problems, st.sampled_from(["precision", "f1"]))
def test_each_bit_is_the_best_by_brute_force(problem, score):
    order = list(problem.order(score))
    assert sorted(order) == list(range(problem.rows.shape[1]))
    for length, bit in enumerate(order):
        problem.assert_best(order[:length], [bit], score)


@quick
@given(problems)
def test_curve_and_precision_match_brute_force(problem):
    bits = list(range(problem.rows.shape[1]))[::-1]
    expected = [problem.score(bits[: length + 1]) for length in range(len(bits))]
    curve = precision_curve(problem.codes, problem.queries, bits, problem.k, 2)
    assert curve == pytest.approx(expected)
    assert precision(problem.codes, problem.queries, problem.k, 2) == pytest.approx(expected[-1])


@pytest.mark.parametrize("k", [1, 300, 599])
@pytest.mark.parametrize("n_bits", [15, 16, 70])
def test_a_curve_grown_in_steps_holds_the_widest_gaps(n_bits, k):
    problem = Problem(600, n_bits, k, "one", 1)
    problem.rows[20:] = np.where(np.arange(580)[:, None] % 3, 1 - problem.rows[0], problem.rows[0])
    curve = Curve(pack(problem.rows), problem.queries, k, n_bits, 2)
    for bits in np.array_split(np.arange(n_bits), 3):
        curve.extend(bits.tolist())
    assert curve.values == pytest.approx([problem.score(range(n + 1)) for n in range(n_bits)])


@pytest.mark.parametrize("truth", ["one", "neighbours"])
def test_long_codes_take_the_best_few_at_each_step(truth):
    problem = Problem(90, 150, 9, truth, 1)
    order = list(problem.order())
    assert sorted(order) == list(range(150))
    problem.assert_best(order[: SINGLE_STEPS - 1], order[SINGLE_STEPS - 1 : SINGLE_STEPS])
    length = SINGLE_STEPS
    while length < 150:
        problem.assert_best(order[:length], order[length : length + length // 8])
        length += length // 8


def test_same_order_on_any_thread_count():
    problem = Problem(2000, 40, 50, "several", 1, n_queries=300)
    orders = [list(islice(problem.order(threads=threads), 20)) for threads in (1, 2, 5)]
    assert orders[0] == orders[1] == orders[2]

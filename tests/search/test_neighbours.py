"""The pieces of the search by cells, each against plain NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb.search.neighbours.centres import choose_centres
from hashdb.search.neighbours.filling import (
    EMPTY,
    cell_slots,
    list_members,
    pack_choices,
    write_cell,
)
from hashdb.search.neighbours.layout import entries_at, planes_at
from hashdb.search.neighbours.principal import Space, fit_space
from hashdb.search.neighbours.products import Matrix

SEEDS = st.integers(0, 999)


@settings(max_examples=15)
@given(st.sampled_from([1, 2, 63, 65, 130]), st.sampled_from([1, 5, 300]), st.booleans(), SEEDS)
def test_a_space_is_a_shift_a_scale_and_a_product(n_features, n_rows, normalises, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), np.float32) + 3
    arrays = fit_space(X, normalises, rng)
    found = Space(arrays).put(X)
    points = X / np.linalg.norm(X.astype(float), axis=1, keepdims=True) if normalises else X
    placed = (points - arrays["mean"]) * arrays["scale"]
    basis = arrays["basis"] * arrays["basis_scales"][:, None]
    np.testing.assert_allclose(found.placed, placed, atol=1e-5)
    np.testing.assert_allclose(found.projected, placed @ basis.T, atol=3e-4)
    lengths = np.hypot(np.linalg.norm(found.projected, axis=1), found.outside)
    np.testing.assert_allclose(lengths, np.linalg.norm(placed, axis=1), rtol=0.02, atol=1e-5)


@settings(max_examples=15)
@given(st.sampled_from([1, 8, 64, 65, 4200]), st.integers(1, 9), SEEDS)
def test_the_nearest_centres_and_their_scores(n_centres, n_points, seed):
    rng = np.random.default_rng(seed)
    matrix = Matrix.near(rng.standard_normal((n_centres, 64), np.float32))
    points, count = rng.standard_normal((n_points, 64), np.float32), min(n_centres, 8)
    chosen, scores = choose_centres(matrix.rows(), points, count, matrix)
    gaps = points[:, None] - matrix.rows()
    costs = np.square(gaps).sum(axis=2)
    best = np.take_along_axis(costs, chosen, 1)
    np.testing.assert_allclose(best, np.sort(costs)[:, :count], rtol=1e-4)
    ways = np.take_along_axis(gaps, chosen[:, :, None], 1)
    along = (ways * ways[:, :1]).sum(axis=2)
    expected = (best + along**2 / best[:, :1]) / best[:, :1]
    np.testing.assert_allclose(scores[:, 1:], expected[:, 1:], rtol=1e-4)


def test_own_rows_spill_over_and_the_best_outsiders_fill_up():
    homes = np.repeat([0, 2], [600, 100])  # centre 1 has no rows of its own
    chosen = np.column_stack([homes, 2 - homes, np.ones(700, int)])
    scores = np.column_stack([np.zeros(700), np.linspace(9, 2, 700), np.full(700, 2)])
    members, centres, n_own = list_members(pack_choices(chosen, scores))
    assert (centres.tolist(), n_own.tolist()) == ([0, 0, 2], [512, 88, 100])
    held = [set(cell.tolist()) - {EMPTY} for cell in members]
    assert held == [set(range(512)), set(range(512, 700)), set(range(188, 700))]


def test_a_cell_holds_signs_in_the_order_of_distance():
    rng = np.random.default_rng(0)
    points, outside = rng.standard_normal((100, 64), np.float32), rng.random(100, np.float32)
    centre, slots = rng.integers(-127, 128, 64, np.int8), rng.permutation(1 << 20)[:100]
    cell, distances = write_cell(slots, points, outside, centre, 0.01)
    residuals = points - 0.01 * centre
    np.testing.assert_allclose(
        distances, np.hypot(np.linalg.norm(residuals, axis=1), outside), 1e-5
    )
    order = distances.argsort()
    np.testing.assert_array_equal(cell_slots(cell, 64), slots[order])
    planes = np.unpackbits(cell[planes_at(64) : entries_at(64)], bitorder="little").reshape(65, 512)
    np.testing.assert_array_equal(planes[:64, :100].T, residuals[order] > 0)
    assert not planes[64].any()

"""Cells: their recall against NumPy, and how they follow an index as it changes."""

import shutil

import numpy as np
import pytest

from hashdb import CorruptIndexError, HashIndex
from hashdb.operations import cells, neighbours
from hashdb.store.cells import list_parts
from tests.operations.reference import METRICS, assert_exact, recall_of, topics, true_distances

N_ROWS = 12_000


def awkward(n_rows, n_features, seed):
    """Unequal lengths and an offset mean, with copies and zero vectors."""
    rng = np.random.default_rng(seed)
    X = (topics(n_rows, n_features, seed) + 1) * rng.lognormal(0, 0.3, (n_rows, 1))
    X[1::10], X[5::200] = X[::10], 0
    return X.astype(np.float32)


X, Q = awkward(N_ROWS, 96, 0), awkward(300, 96, 1)


def parts_of(index):
    return index._read(lambda view: list_parts(view.header))


def bitmap(ids, n_rows=N_ROWS):
    return np.isin(np.arange(n_rows), ids)


@pytest.fixture(scope="module", params=METRICS)
def index(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "index"
    with HashIndex.create(path, metric=request.param) as made:
        made.add(X)
        assert made.stats()["cells"]["rows"] == N_ROWS
        yield made


@pytest.fixture
def early(monkeypatch):
    """Cells from few rows on, built one step at a time."""
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 100)
    monkeypatch.setattr(cells, "TAIL_ROWS", (150, 150))


@pytest.mark.parametrize("wanted", [0.8, 0.95, 0.99])
def test_a_requested_recall_is_met(index, wanted):
    found = index.search(Q, recall=wanted).ids
    assert recall_of(found, X, Q, index.metric) >= wanted - 0.01


def test_a_low_recall_is_not_exact_and_evaluate_measures_it(index):
    found = recall_of(index.search(Q, recall=0.5).ids, X, Q, index.metric)
    assert found < 1
    assert index.evaluate(Q, recall=0.5).recall == pytest.approx(found)
    assert 0.98 <= index.stats()["cells"]["recall"] <= 1


@pytest.mark.parametrize("k", [1, 10, 100, 1000])
def test_the_default_for_any_k(index, k):
    hits = index.search(Q[: 3000 // k], k)
    assert recall_of(hits.ids, X, Q[: 3000 // k], index.metric) >= 0.97
    true = np.take_along_axis(true_distances(X, Q[: 3000 // k], index.metric), hits.ids, 1)
    np.testing.assert_allclose(hits.distances, true, rtol=1e-6, atol=1e-12)
    assert (np.diff(hits.distances) >= 0).all()


def test_queries_of_another_kind(index):
    rng = np.random.default_rng(0)
    for other in (Q + Q[::-1], 4 * Q - 3, 3 * rng.standard_normal(Q.shape)):
        other = other.astype(np.float32)
        assert recall_of(index.search(other).ids, X, other, index.metric) >= 0.95


def test_a_recall_of_one_equals_numpy(index):
    extremes = np.float32([[0], [1e-25], [1e25]]) * Q[:3]
    for queries, k in ((Q, 10), (X[:40], 3), (Q[:5], 5000), *((one, 10) for one in extremes)):
        assert_exact(index.search(queries, k, recall=1), X, queries, k, index.metric)


@pytest.mark.parametrize("share", [0.001, 0.05, 0.3, 0.9])
def test_filters_near_and_far(index, share):
    spread = np.random.default_rng(0).random(N_ROWS) < share
    last_topics = np.arange(N_ROWS) >= N_ROWS * (1 - share)
    for allowed in (spread, last_topics):
        found = index.search(Q[:150], ids=np.flatnonzero(allowed)).ids
        assert allowed[found].all()
        assert recall_of(found, X, Q[:150], index.metric, allowed) >= 0.97


def test_hits_depend_on_neither_threads_nor_batch_nor_what_was_verified(index, tmp_path):
    expected = index.search(Q, recall=0.8).ids
    for threads in (1, 3):
        copy = shutil.copytree(index.path, tmp_path / str(threads))
        with HashIndex.open(copy, threads=threads, immutable=True) as fresh:
            singly = [fresh.search(query, recall=0.8).ids for query in Q[:60]]
            np.testing.assert_array_equal(singly, expected[:60])
            np.testing.assert_array_equal(fresh.search(Q[::-1], recall=0.8).ids, expected[::-1])


def test_a_stored_row_finds_itself(index):
    if index.metric != "ip":
        rows = np.arange(2, N_ROWS, 10)
        np.testing.assert_array_equal(index.search(X[rows], 1).ids[:, 0], rows)
    else:
        assert not (index.search(like=range(50)).ids == np.arange(50)[:, None]).any()


@pytest.mark.parametrize(
    ("n_features", "kept", "scale"),
    [
        (2, True, 1),
        (65, True, 1e-20),
        (65, True, 1e20),
        (33, "float16", 1),
        (130, "int8", 1),
        (1100, True, 1),
    ],
)
def test_other_widths_types_and_scales(tmp_path, early, n_features, kept, scale):
    vectors, queries = (topics(size, n_features, size) * np.float32(scale) for size in (3000, 200))
    with HashIndex.create(tmp_path / "index", keep_vectors=kept) as index:
        stored = index.get(index.add(vectors)).vectors
        assert index.stats()["cells"]["parts"] == 1
        assert recall_of(index.search(queries).ids, stored, queries, "l2") >= 0.97
        assert_exact(index.search(queries, recall=1), stored, queries, 10, "l2")
        index.check()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "kind", ["all equal", "all zero", "close copies", "outliers", "far clusters"]
)
def test_degenerate_data(tmp_path, early, metric, kind):
    rng, plain = np.random.default_rng(0), topics(2000, 70)
    vectors = {
        "all equal": np.ones_like(plain),
        "all zero": np.zeros_like(plain),
        "close copies": np.repeat(plain[::20], 20, axis=0)
        + 0.01 * rng.standard_normal(plain.shape),
        "outliers": plain * np.where(np.arange(2000) % 500, 1, 1e18)[:, None],
        "far clusters": plain + 1000 * rng.standard_normal((4, 70))[np.arange(2000) % 4],
    }[kind].astype(np.float32)
    queries = topics(100, 70, seed=1) + (
        vectors[:100] - plain[:100] if kind == "far clusters" else 0
    )
    with HashIndex.create(tmp_path / "index", metric=metric) as index:
        index.add(vectors)
        assert recall_of(index.search(queries).ids, vectors, queries, metric) >= 0.95
        assert_exact(index.search(queries, recall=1), vectors, queries, 10, metric)
        index.check()


def test_growing_topic_by_topic_and_then_shrinking(tmp_path, early, monkeypatch):
    monkeypatch.setattr(cells, "SECONDS", 0.02)
    monkeypatch.setattr(cells, "_ROW_SECONDS", 0)
    vectors, queries, had_draft = X[::3], Q[::2], False
    with HashIndex.create(tmp_path / "index", metric="cosine") as index:
        for start in range(0, len(vectors), 25):
            index.add(vectors[start : start + 25])
            had_draft |= not all(part.ready for part in parts_of(index))
            if start % 1000 == 975:
                found = index.search(queries).ids
                assert recall_of(found, vectors[: start + 25], queries, "cosine") >= 0.97
                index.check()
        assert had_draft
        assert index.stats()["cells"]["rows"] > len(vectors) / 2
        gone = np.random.default_rng(0).permutation(len(vectors))[: 7 * len(vectors) // 10]
        for ids in np.array_split(gone, 40):
            index.delete(ids)
        live = ~bitmap(gone, len(vectors))
        assert recall_of(index.search(queries).ids, vectors, queries, "cosine", live) >= 0.97
        assert_exact(index.search(queries, recall=1), vectors, queries, 10, "cosine", live)
        index.check()
        index.optimize()
        assert [(part.n_slots, part.ready) for part in parts_of(index)] == [(live.sum(), 1)]


def test_parts_stay_few_and_bounded(tmp_path, early, monkeypatch):
    monkeypatch.setattr(cells, "SECONDS", 1000)
    monkeypatch.setattr(cells, "PART_ROWS", 1024)
    vectors = topics(3900, 8)
    with HashIndex.create(tmp_path / "index") as index:
        index.add(vectors[:2400])
        assert [part.n_slots for part in parts_of(index)] == [1024, 1024, 352]
        for start in range(2400, 3900, 150):
            index.add(vectors[start : start + 150])
        sizes = [part.n_slots for part in parts_of(index)]
        assert (sum(sizes), max(sizes)) == (3900, 1024)
        assert len(sizes) <= 6
        assert (
            recall_of(index.search(vectors[::20] + 0.1).ids, vectors, vectors[::20] + 0.1, "l2")
            >= 0.97
        )


def test_a_small_index_is_exact_although_it_has_cells(tmp_path):
    with HashIndex.create(tmp_path / "index") as index:
        index.add(X[:9000])
        index.delete(range(1000))
        assert index.stats()["cells"] == {"rows": 9000, "parts": 1, "recall": None}
        assert_exact(index.search(Q, recall=0.5), X[:9000], Q, 10, "l2", np.arange(9000) >= 1000)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_duplicates_by_vectors(tmp_path, early, metric):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((1500, 70), np.float32)
    vectors[100:200] = vectors[:100] + 0.01 * rng.standard_normal((100, 70))
    vectors[300:340], vectors[400:430] = vectors[299], 0
    confirm, limit = (0.2, 0.2) if metric == "l2" else (0.999, 0.001)
    true = true_distances(vectors, vectors, metric)
    expected = np.argwhere(np.triu(true <= limit, 1))
    with HashIndex.create(tmp_path / "index", metric=metric) as index:
        index.add(vectors, metadata={"n": np.arange(1500)})
        pairs, distances = index.duplicates(confirm=confirm, pairs=True, distances=True)
        np.testing.assert_array_equal(pairs, expected)
        np.testing.assert_allclose(distances, true[*expected.T], atol=1e-7)
        groups = [
            group.tolist() for group in index.duplicates(confirm=confirm, where={"n": {"$gte": 98}})
        ]
        copies = [list(range(299, 340)), list(range(400, 430))][: 2 if metric == "l2" else 1]
        assert groups == [[98, 198], [99, 199], *copies]
        assert [group.tolist() for group in index.duplicates()] == copies


@pytest.mark.parametrize("place", [0, -2, -1])
def test_a_damaged_sketch_cell_or_head_is_an_error(tmp_path, early, place):
    vectors = topics(400, 70)
    with HashIndex.create(tmp_path / "index") as index:
        index.add(vectors)
        name = parts_of(index)[0].series
        blocks = index._read(lambda view: range(view.header.series[name].n_blocks))
        block = index._read(lambda view: view.block(name, blocks[place]))
    file = tmp_path / "index" / "data.mdb"
    file.write_bytes(file.read_bytes().replace(block, bytes([block[0] ^ 1]) + block[1:]))
    with HashIndex.open(tmp_path / "index") as index:
        for call in (lambda: index.search(vectors), index.check):
            with pytest.raises(CorruptIndexError, match="cells"):
                call()


def test_slow_batches_do_not_starve_the_merges(tmp_path, early, monkeypatch):
    monkeypatch.setattr(cells, "SECONDS", 0.05)
    monkeypatch.setattr(cells, "_ROW_SECONDS", 0)
    advance, clock = cells.advance, [1.0]

    def slowly(*arguments):
        advance(*arguments)
        clock[0] += 1

    monkeypatch.setattr(cells, "advance", slowly)
    monkeypatch.setattr(cells.time, "monotonic", lambda: clock[0])
    with HashIndex.create(tmp_path / "index") as index:
        for rows in np.split(topics(3000, 8), 20):
            index.add(rows)
        assert len(parts_of(index)) <= 5


def test_a_part_is_built_again_once_most_of_its_rows_are_reclaimed(tmp_path, early, monkeypatch):
    monkeypatch.setattr(cells, "SECONDS", 1000)
    with HashIndex.create(tmp_path / "index") as index:
        index.add(topics(6000, 8))
        index.delete(np.flatnonzero(np.arange(6000) % 10 < 7))
        assert index.stats()["deleted_rows"] == 0
        assert [part.n_slots for part in parts_of(index)] == [1800]


def test_a_crowd_of_near_copies_is_one_group(tmp_path, early):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((900, 20), np.float32)
    vectors[500:] = vectors[500] + 0.01 * rng.standard_normal((400, 20))
    with HashIndex.create(tmp_path / "index") as index:
        index.add(vectors)
        assert [one.tolist() for one in index.duplicates(confirm=0.5)] == [list(range(500, 900))]

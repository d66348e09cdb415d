"""scikit-learn's pipelines, and the columns and frames of pandas, Polars and Arrow."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from hashdb import ITQ, LSH, HashIndex, HashNeighborsTransformer

X, y = load_digits(return_X_y=True)
ITQ_32 = ITQ(32, random_state=0)


def test_the_transformer_passes_scikit_learn_s_checks():
    transformer = HashNeighborsTransformer(model=LSH(256, random_state=0))
    results = check_estimator(transformer, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_its_graph_is_that_of_kneighbors_on_the_bits(mode):
    ours = HashNeighborsTransformer(n_neighbors=4, mode=mode, model=ITQ_32).fit(X[:500])
    bits = np.unpackbits(ours.model_.transform(X[:600]), axis=1).astype(float)
    theirs = KNeighborsTransformer(n_neighbors=4, mode=mode, metric="manhattan").fit(bits[:500])
    graph, expected = ours.transform(X[400:600]), theirs.transform(bits[400:])
    assert graph.shape == expected.shape
    assert_array_equal(graph.indptr, expected.indptr)
    assert_array_equal(graph.data, expected.data)
    order = np.abs(bits[400:, None] - bits[:500]).sum(axis=2).argsort(axis=1, kind="stable")
    assert_array_equal(graph.indices, order[:, : graph.indptr[1]].ravel())
    assert ours.transform(X[:0]).shape == (0, 500)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_it_works_in_a_pipeline_that_passes_data_frames(library):
    def pipeline():
        graph = HashNeighborsTransformer(model=ITQ_32)
        return make_pipeline(StandardScaler(), graph, KNeighborsClassifier(metric="precomputed"))

    expected = pipeline().fit(X[:300], y[:300]).predict(X[300:400])
    asked = pipeline().set_output(transform=library).fit(X[:300], y[:300])
    assert_array_equal(asked.predict(X[300:400]), expected)
    with config_context(transform_output=library):
        assert_array_equal(pipeline().fit(X[:300], y[:300]).predict(X[300:400]), expected)
        assert list(LSH(9).fit_transform(X[:5]).columns) == ["lsh0", "lsh1"]


@pytest.mark.parametrize(
    ("interface", "kind"), [("sparray", sparse.csr_array), ("spmatrix", sparse.csr_matrix)]
)
def test_its_graph_follows_sparse_interface(interface, kind):
    transformer = HashNeighborsTransformer(model=ITQ_32)
    with config_context(sparse_interface=interface):
        assert type(transformer.fit_transform(X[:50])) is kind
        assert type(transformer.transform(X[:0])) is kind


@pytest.mark.parametrize("transformer", [LSH(9), HashNeighborsTransformer(model=LSH(9))], ids=repr)
def test_input_features_must_be_those_of_the_fit(transformer):
    transformer.fit(pd.DataFrame(X[:20, 2:4], columns=["a", "b"]))
    names = transformer.get_feature_names_out()
    assert_array_equal(transformer.get_feature_names_out(["a", "b"]), names)
    for wrong in ["b", "a"], ["a"]:
        with pytest.raises(ValueError, match="input_features"):
            transformer.get_feature_names_out(wrong)


def test_each_fitted_row_is_its_own_first_neighbour_among_equal_codes():
    graph = HashNeighborsTransformer(n_neighbors=2, model=ITQ_32).fit_transform(X[[0, 1] * 6])
    neighbours = graph.indices.reshape(12, 3)
    assert neighbours[:, 0].tolist() == list(range(12))
    assert (neighbours % 2 == neighbours[:, :1] % 2).all() and not graph.data.any()
    assert all(len(set(row)) == 3 for row in neighbours.tolist())


def test_it_serves_a_classifier_and_learns_from_its_labels():
    knn = KNeighborsClassifier(metric="precomputed")
    pipeline = make_pipeline(HashNeighborsTransformer(), knn).fit(X[:1000], y[:1000])
    assert pipeline[0].model_.encoder_.supervised
    assert pipeline.score(X[1000:], y[1000:]) > 0.9
    assert not HashNeighborsTransformer(supervised=False).fit(X, y).model_.encoder_.supervised


def test_it_serves_a_regressor_a_clustering_and_a_grid_search():
    ink = X.mean(axis=1)
    regression = make_pipeline(
        HashNeighborsTransformer(), KNeighborsRegressor(metric="precomputed")
    )
    assert regression.fit(X[::2], ink[::2]).score(X[1::2], ink[1::2]) > 0.4

    graph = HashNeighborsTransformer(n_neighbors=20, model=ITQ_32)
    clusters = make_pipeline(graph, DBSCAN(eps=6, metric="precomputed")).fit_predict(X[y < 2])
    assert adjusted_rand_score(y[y < 2], clusters) > 0.6

    pipeline = make_pipeline(graph, KNeighborsClassifier(metric="precomputed"))
    search = GridSearchCV(pipeline, {"hashneighborstransformer__model__n_bits": [2, 32]}, cv=2)
    assert list(search.fit(X, y).best_params_.values()) == [32]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 20}, "21 fitted rows"),
        ({"mode": "both"}, "connectivity"),
        ({"model": DBSCAN()}, "model must be"),
    ],
)
def test_it_names_a_bad_option(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HashNeighborsTransformer(**options).fit_transform(X[:20])


PLAIN = {
    "vector": X[:4].tolist(),
    "sku": ["007", "1e5", "é", "d"],
    "number": [2**62 + 1, -3, 0, 7],
    "kind": ["a", None, "b", "a"],
    "tags": [["x", "y"], [], None, ["y"]],
    "stock": [2**53 + 1, None, 0, -1],
    "price": [1.5, None, 2.0, 0.0],
    "sold": [True, None, False, True],
    "note": ["", None, "c", "d"],
}
FIELDS = ["stock", "price", "sold", "note"]
ARROW = pa.table(PLAIN)
FIXED_LISTS = ARROW.set_column(0, "vector", ARROW["vector"].cast(pa.list_(pa.float32(), 64)))
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
TABLES = {
    "pandas": ARROW.to_pandas(types_mapper=NULLABLE.get).set_axis([9, 3, 3, 0]),
    "pandas-categories": ARROW.to_pandas(types_mapper=NULLABLE.get, strings_to_categorical=True),
    "pandas-on-arrow": FIXED_LISTS.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame(PLAIN),
    "polars-arrays": pl.DataFrame(FIXED_LISTS).cast({"kind": pl.Categorical}),
    "arrow": ARROW,
    "arrow-chunks": pa.concat_tables([FIXED_LISTS[:1], FIXED_LISTS[1:]]),
    "arrow-dictionary": ARROW.set_column(3, "kind", ARROW["kind"].dictionary_encode()),
    "arrow-batch": ARROW.to_batches()[0],
}


@pytest.fixture(scope="module")
def model():
    return ITQ(32, random_state=0).fit(X[:300]).encoder_


@pytest.fixture
def index(tmp_path, model):
    with HashIndex.create(tmp_path / "index", model) as index:
        yield index


@pytest.mark.parametrize(("id", "label"), [("sku", "kind"), ("number", "tags")])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_columns_go_in_as_they_are(index, model, table, id, label):
    metadata = table[FIELDS] if isinstance(table, pd.DataFrame) else table.select(FIELDS)
    index.add(table["vector"], ids=table[id], labels=table[label], metadata=metadata)
    rows = index.get(table[id])
    assert rows.ids.tolist() == PLAIN[id]
    assert_array_equal(rows.codes, model.encode(X[:4]))
    expected = PLAIN["kind"] if label == "kind" else [tags or [] for tags in PLAIN["tags"]]
    assert rows.labels.tolist() == expected
    for name in FIELDS:
        stored = [row.get(name) for row in rows.metadata]
        assert list(map(repr, stored)) == list(map(repr, PLAIN[name]))
    assert index.search(table["vector"], k=1).ids.ravel().tolist() == PLAIN[id]
    assert index.count({"note": {"$in": table["note"][2:]}}) == 2


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_numbers_is_vectors(model, make):
    columns = {f"x{n}": X[:9, n].astype(np.int8 if n % 2 else np.float32) for n in range(64)}
    assert_array_equal(model.encode(make(columns)), model.encode(X[:9]))


def test_results_convert_to_a_dataframe(index):
    metadata = {"stock": PLAIN["stock"], "rank": [4, 3, 2, 1]}
    index.add(X[:4], ids=PLAIN["sku"], labels=PLAIN["kind"], metadata=metadata)
    hits = index.search(X[:2], k=3, include=["labels", "metadata"])
    frame = hits.to_frame()
    assert list(frame) == ["query", "rank", "id", "distance", "label", "stock", "metadata.rank"]
    assert frame["query"].tolist() == [0, 0, 0, 1, 1, 1]
    assert frame["id"].tolist() == hits.ids.ravel().tolist()
    assert frame["distance"].tolist() == hits.distances.ravel().tolist()
    assert frame["stock"][0] == 2**53 + 1 and frame["stock"][3] is pd.NA
    assert pl.from_pandas(index.get(PLAIN["sku"]).to_frame())["stock"].to_list() == PLAIN["stock"]
    assert index.search(X[0], ids=[]).to_frame().empty

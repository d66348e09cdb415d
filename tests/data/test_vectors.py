from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from hashdb.data.vectors import parse_vectors

X = np.random.default_rng(0).integers(0, 3, (7, 4)) * np.arange(1, 5)
NAMES = ["chunks", "detach", "tocsr", "columns"]  # also attributes that other arrays have

FORMS = {
    "lists": X.tolist(),
    "tuples": tuple(map(tuple, X)),
    "list of arrays": list(X),
    **{name: X.astype(name) for name in ("u1", "i1", "u8", "f2", "f4", "f8", ">f4", "g", "O")},
    "decimals": [[Decimal(value) for value in row] for row in X.tolist()],
    "fortran": np.asfortranarray(X, np.float32),
    "strided": np.repeat(X, 2, axis=1).astype(np.float32)[:, ::2],
    "masked": np.ma.array(X),
    **{name: sparse.coo_array(X).asformat(name) for name in ("csr", "csc", "coo", "lil", "dok")},
    "sparse matrix": sparse.csr_matrix(X),
    "pandas": pd.DataFrame(X, columns=NAMES),
    "pandas nullable": pd.DataFrame(X).astype("Int64"),
    "pandas mixed": pd.DataFrame(X).astype({0: float, 1: object}),
    "pandas column of lists": pd.Series(X.tolist()),
    "pandas frame of arrays": pd.DataFrame({"vector": list(X)}),
    "polars": pl.DataFrame(X, schema=NAMES),
    "polars lists": pl.Series(X.tolist()),
    "polars arrays": pl.Series(X),
    "arrow table": pa.table(dict(zip(NAMES, X.T, strict=True))),
    "arrow lists": pa.chunked_array([X[:2].tolist(), X[2:].tolist()]),
    "arrow fixed lists": pa.FixedSizeListArray.from_arrays(X.ravel(), 4),
    "dask": da.from_array(X, chunks=3),
}


def assert_reads_as_x(source):
    vectors, single = parse_vectors(source, 4)
    assert (vectors.shape, single) == ((7, 4), False)
    for rows, expected in [(vectors.read(2, 99), X[2:]), (vectors.take([5, 0, 5]), X[[5, 0, 5]])]:
        assert rows.dtype == np.float32 and rows.flags.c_contiguous
        assert_array_equal(rows, expected)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    assert_reads_as_x(FORMS[form])


def test_files_are_read_where_they_lie(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_reads_as_x(mapped)
    assert np.shares_memory(parse_vectors(mapped)[0].read(0, 7), mapped)
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("x", data=X)
        assert_reads_as_x(dataset)
        vectors = parse_vectors(dataset)[0]
        dataset[0, 0] = 99
        assert vectors.read(0, 1)[0, 0] == 99


@pytest.mark.parametrize(
    "vector",
    [X[1], X[1].tolist(), pd.Series(X[1], NAMES), pl.Series(X[1]), sparse.coo_array(X[1])],
    ids=["array", "list", "pandas", "polars", "sparse"],
)
def test_one_dimension_is_one_vector(vector):
    vectors, single = parse_vectors(vector)
    assert single
    assert_array_equal(vectors.read(0, 9), X[1:2])


@pytest.mark.parametrize("empty", [[], np.empty((0, 4)), sparse.csr_array((0, 4))])
def test_no_rows(empty):
    vectors, single = parse_vectors(empty, 4)
    assert (vectors.shape, single, list(vectors.chunks())) == ((0, 4), False, [])


def test_chunks_are_bounded_and_cover_every_row():
    wide = sparse.eye_array(50, 1 << 18, format="csr")
    chunks = list(parse_vectors(wide)[0].chunks())
    assert max(chunk.nbytes for _, chunk in chunks) <= 16 << 20
    assert [start for start, _ in chunks] == [chunk[0].argmax() for _, chunk in chunks]
    assert np.concatenate([chunk.argmax(axis=1) for _, chunk in chunks]).tolist() == [*range(50)]


@pytest.mark.parametrize("form", FORMS)
def test_only_frames_name_their_columns(form):
    named = form in ("pandas", "polars", "arrow table")
    assert parse_vectors(FORMS[form])[0].columns == (NAMES if named else [])


@pytest.mark.parametrize("wrap", [np.array, np.ndarray.tolist, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (-np.inf, "-inf"), (1e39, "1e.39")])
def test_values_that_are_not_finite_name_their_row(wrap, value, shown):
    bad = X.astype(float)
    bad[5, 2] = value
    vectors = parse_vectors(wrap(bad))[0]
    for read in (lambda: vectors.read(3, 7), lambda: vectors.take([6, 5])):
        with pytest.raises(ValueError, match=f"row 5 holds {shown} in column 2"):
            read()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([[1, 2], [3, None]], ValueError, "row 1 holds NaN in column 1"),
        (pd.DataFrame([[1, 2], [3, None]], dtype="Int64"), ValueError, "row 1 holds NaN"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), ValueError, "row 1 holds NaN"),
        ([[1, 2], [3]], ValueError, "vector 1 has 1 values"),
        ([[1, 2], None], ValueError, "vector 1 is None"),
        ([[1, 2, 3]], ValueError, "3 features, but 2"),
        (np.zeros((3, 2, 2)), ValueError, "flatten"),
        (np.zeros((3, 0)), ValueError, "0 feature"),
        ([[1j, 2]], ValueError, "Complex"),
        (da.ones((3, 2))[da.ones(3, dtype=bool)], ValueError, "compute_chunk_sizes"),
        ([["1", "2"]], TypeError, "numeric"),
        (pd.DataFrame({"a": [1, 2], "b": [3, "4"]}), TypeError, "row 1 holds '4' in column 1"),
        (pd.DataFrame({"a": [1], "b": [pd.Timestamp(0)]}), TypeError, "row 0 holds Timestamp"),
        ([[1, 2], [10**400, 2]], TypeError, "row 1 holds 1000"),
        ("red shoes", TypeError, "array or a list"),
        (None, TypeError, "array or a list"),
        ({"a": 1}, TypeError, "array or a list"),
        (iter([[1, 2]]), TypeError, "array or a list"),
    ],
)
def test_bad_vectors_name_the_cause(source, error, message):
    with pytest.raises(error, match=message):
        list(parse_vectors(source, 2)[0].chunks())

"""Bad input gets an error that names the cause, and a refusal changes nothing."""

import datetime
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hashdb import HashIndex, ReadOnlyError, UnknownIdError
from hashdb.data.filters import MAX_CONDITIONS, MAX_DEPTH
from hashdb.data.metadata import MAX_COLUMNS
from hashdb.data.row_fields import MAX_ID_CHARACTERS, MAX_TEXT_CHARACTERS
from hashdb.store import writer
from tests.trust.support import holds
from tools import workload
from tools.workload import VECTORS

X = VECTORS[:2]
CODES = np.array([[1, 16], [2, 32]], np.uint8)
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
DEEP_LIST = reduce(lambda inner, _: [inner], range(50_000), [])


def with_value(value):
    return np.where(np.arange(24).reshape(2, 12) == 15, value, X.astype(float))


def nested(depth):
    return reduce(lambda inner, _: {"$and": [inner]}, range(depth - 1), {"mark": 0})


def refusals(*cases):
    return pytest.mark.parametrize(
        ("given", "error", "message"), cases, ids=[case[2] for case in cases]
    )


@pytest.fixture
def hashes(tmp_path):
    """Two codes of 12 bits with integer ids, and no model."""
    with HashIndex.create(tmp_path / "hashes", n_bits=12) as index:
        index.add(codes=CODES, metadata={"big": [1, 2**60 + 1]})
        yield index


def refuses(index, error, message, call):
    before = (index.path / "data.mdb").read_bytes()
    with pytest.raises(error, match=message):
        call()
    return (index.path / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("call", ["add", "upsert"])
@refusals(
    ({"X": None}, ValueError, "pass vectors"),
    ({"X": X[:, :5]}, ValueError, "5 features, but 12"),
    ({"X": X.reshape(2, 3, 4)}, ValueError, "one or two dimensions"),
    ({"X": [[0.0] * 12, [0.0] * 11]}, ValueError, "vector 1 has 11"),
    ({"X": [["a"] * 12] * 2}, TypeError, "numeric"),
    ({"X": X + 1j}, ValueError, "Complex"),
    ({"X": with_value(np.nan)}, ValueError, "row 1 holds NaN"),
    ({"X": with_value(-np.inf)}, ValueError, "row 1 holds -inf"),
    ({"X": with_value(1e300)}, ValueError, "fit float32"),
    ({"ids": ["a"]}, ValueError, "1 ids for 2 rows"),
    ({"ids": [1, 2]}, TypeError, "has text ids"),
    ({"ids": ["a", 1]}, TypeError, "ids mixes"),
    ({"ids": ["a", None]}, ValueError, "position 1 is missing"),
    ({"ids": ["item-0", ""]}, ValueError, "position 1 is empty"),
    ({"ids": ["a", "b" * (MAX_ID_CHARACTERS + 1)]}, ValueError, "more than 4,096"),
    ({"ids": ["a", "\ud800"]}, ValueError, "not valid Unicode"),
    ({"ids": [b"a", b"b"]}, TypeError, "got b'a'"),
    ({"ids": {"a", "b"}}, TypeError, "ids is a set"),
    ({"ids": np.array([["a"], ["b"]])}, ValueError, "one-dimensional"),
    ({"ids": [DEEP_LIST, "a"]}, TypeError, r"got (a huge list|\[\[\[)"),
    ({"labels": [1]}, ValueError, "1 labels for 2 rows"),
    ({"labels": ["x", "y"]}, TypeError, "label column holds int"),
    ({"labels": [0.5, 1]}, ValueError, "must be classes"),
    ({"labels": {1, 2}}, TypeError, "labels is a set"),
    ({"labels": [list(range(1025)), []]}, ValueError, "more than 1024 labels"),
    ({"labels": [1, 2], "unlabeled": [1, 2]}, TypeError, "unlabeled must be one value"),
    ({"documents": ["one"]}, ValueError, "1 documents for 2 rows"),
    ({"documents": ["one", 2]}, TypeError, "row 1 must be text"),
    ({"documents": ["one", "\ud800"]}, ValueError, "documents: .* not valid"),
    ({"metadata": {"new": [DEEP_LIST, 1]}}, ValueError, "more than 64 levels"),
    ({"metadata": {"new": [[[0] * 1000] * 1000, 1]}}, ValueError, "more than 100,000 items"),
    ({"metadata": {"new": [["x" * 10**6] * 17, 1]}}, ValueError, "16,000,000 characters"),
    ({"metadata": {"new": [{1: 2}, 1]}}, TypeError, "keys must be text"),
    ({"metadata": {"new": [[b"x"], 1]}}, TypeError, "cannot hold b'x'"),
    ({"metadata": {"new": [{"a": 2**64}, 1]}}, ValueError, "18446744073709551616, outside"),
    ({"metadata": pa.table({"new": [datetime.timedelta(1)] * 2})}, TypeError, "'new': .*duration"),
    ({"metadata": {"new": [1]}}, ValueError, "1 values for 2 rows"),
    ({"metadata": {"new": [1, 2**63]}}, ValueError, "outside int64"),
    ({"metadata": {"new": range(2**63 - 1, 2**63 + 1)}}, ValueError, "holds 9223372036854775808"),
    ({"metadata": {"new": [np.timedelta64(1, "ns")] * 2}}, TypeError, "hold np.timedelta64"),
    ({"metadata": {"new": {"red", "blue"}}}, TypeError, "'new' is a set"),
    ({"metadata": {"new": bytearray(b"ab")}}, TypeError, "one entry per row"),
    ({"metadata": {"new": "x" * (MAX_TEXT_CHARACTERS + 1)}}, ValueError, "more than 1,000,000"),
    ({"metadata": {0: 1}}, TypeError, "name must be text"),
    ({"metadata": pa.table([[1, 2]] * 2, names=["a", "a"])}, ValueError, "are named 'a'"),
    ({"metadata": dict.fromkeys(map(str, range(MAX_COLUMNS)), 1)}, ValueError, "at most 1000"),
    ({"metadata": [{}, 5]}, TypeError, "row 1 must be a dict"),
)
def test_a_bad_row_refuses_its_batch(index, call, given, error, message):
    arguments = {"X": X, "ids": ["a", "b"], **given}
    assert refuses(index, error, message, lambda: getattr(index, call)(**arguments))
    assert len(index) == 600 and index.columns == {"mark": "int"}


@refusals(
    ({"codes": CODES[:, :1]}, ValueError, "12 bits take 2"),
    ({"codes": CODES[None]}, ValueError, "one or two dimensions"),
    ({"codes": [[1, 16], [2, 33]]}, ValueError, "code 1 has a bit set past"),
    ({"codes": CODES.view(np.int8)}, TypeError, "128"),
    ({"codes": CODES.astype(float)}, TypeError, "got dtype float64"),
    ({"codes": np.ones((2, 11), bool)}, ValueError, "11 bools each"),
    ({"codes": ["0110", "01"]}, ValueError, "code 1 has 1 bytes"),
    ({"codes": ["0110", "xyz0"]}, ValueError, "not hex"),
    ({"codes": {"0110", "0220"}}, TypeError, "codes is a set"),
    ({"codes": [2**64, 7]}, ValueError, "over 64 bits"),
    ({"codes": None, "X": X}, ValueError, "no model"),
    ({"X": X}, ValueError, "not both"),
    ({"ids": [5, 1]}, ValueError, "id 1 is already stored"),
    ({"ids": [5, 5]}, ValueError, "id 5 repeats"),
    ({"ids": ["5", "6"]}, TypeError, "has int ids"),
    ({"ids": [5.0, 6.0]}, TypeError, "got float"),
    ({"ids": [True, False]}, TypeError, "got bool"),
    ({"ids": [5, -(2**63) - 1]}, ValueError, "outside int64"),
    ({"ids": [5, 10**5000]}, ValueError, "a huge int"),
    ({"ids": np.array([5, 2**63], np.uint64)}, ValueError, "pass it as text"),
    ({"ids": pd.array([5, None], "Int64")}, ValueError, "is missing"),
)
def test_bad_codes_and_integer_ids(hashes, given, error, message):
    assert refuses(hashes, error, message, lambda: hashes.add(**{"codes": CODES, **given}))
    assert hashes.add(codes=CODES).tolist() == [2, 3]


@refusals(
    ("mark > 1", TypeError, "a filter is a dict"),
    ({"mark": {"$like": 1}}, ValueError, "unknown operator"),
    ({"$nor": [{"mark": 1}]}, ValueError, "filters combine with"),
    ({"mark": {}}, ValueError, "needs an operator"),
    ({"$and": []}, ValueError, "at least one filter"),
    ({"$or": [{}]}, ValueError, "at least one condition"),
    ({"mark": "1"}, TypeError, "holds int values"),
    ({"mark": None}, ValueError, "exists"),
    ({"mark": DEEP_LIST}, TypeError, "for a list use"),
    ({"mark": {"$in": 1}}, TypeError, "takes a list"),
    ({"mark": {"$exists": "no"}}, TypeError, "True or False"),
    (nested(MAX_DEPTH + 1), ValueError, "nested more than 64"),
    (nested(20_000), ValueError, "flatten it"),
    ({"$or": [{"mark": 0}] * (MAX_CONDITIONS + 1)}, ValueError, "more than 10000 conditions"),
)
def test_a_bad_filter_is_refused_by_every_call(index, given, error, message):
    for call in (
        lambda: index.delete(where=given),
        lambda: index.search(X, where=given),
        lambda: index.search_radius(X, where=given),
        lambda: index.count(given),
        lambda: next(index.batches(where=given)),
    ):
        assert refuses(index, error, message, call)


@refusals(
    (lambda index: index.delete(), ValueError, "say which rows"),
    (lambda index: index.delete(where={}), ValueError, "that has a condition"),
    (lambda index: index.delete(["item-0", 1]), TypeError, "mixes"),
    (lambda index: index.delete(where={"marks": {"$ne": 1}}), ValueError, "the field 'marks'"),
    (lambda index: index.delete(where={"$not": {"mark.x": 1}}), ValueError, "field 'mark.x'"),
    (lambda index: index.add(X), ValueError, "needs one in ids="),
    (lambda index: index.upsert(X, ids=None), ValueError, "upsert needs ids"),
    (lambda index: index.update(["item-0"]), ValueError, "say what changes"),
    (lambda index: index.update(["item-0", "x"], labels=1), UnknownIdError, "id 'x'"),
    (lambda index: index.get(["item-0", "y"]), KeyError, "id 'y'"),
    (lambda index: index.search(X, k=0), ValueError, "k must be at least 1"),
    (lambda index: index.search(X, k=2.0), TypeError, "k must be an integer"),
    (lambda index: index.search(X, rerank=5, metric="l1"), ValueError, "metric must be"),
    (lambda index: index.search(with_value(np.nan)), ValueError, "row 1 holds NaN"),
    (lambda index: index.search(X, include="ids"), ValueError, "cannot include"),
    (lambda index: index.search_radius(X, -1), ValueError, "radius must be at least 0"),
    (lambda index: index.prune(60), ValueError, "saves no byte"),
    (lambda index: index.reencode("model"), TypeError, "model must be"),
)
def test_other_bad_calls(index, given, error, message):
    assert refuses(index, error, message, lambda: given(index))


def test_a_bad_last_row_refuses_a_batch_that_was_partly_staged(index, contents, monkeypatch):
    monkeypatch.setattr(writer, "STAGE_BYTES", 1000)
    monkeypatch.setattr("hashdb.operations.add.chunk_rows", lambda *_: 2048)
    vectors = VECTORS.copy()
    vectors[-1, 0] = np.nan
    with pytest.raises(ValueError, match=f"row {len(vectors) - 1} holds NaN"):
        index.upsert(vectors, ids=[f"item-{n}" for n in range(5000, 1, -1)], metadata={"mark": 0.5})
    assert holds(index, contents) and index.columns == {"mark": "int"}


@pytest.mark.parametrize("access", ["readonly", "immutable"])
def test_a_read_only_handle_refuses_every_write(path, access):
    with HashIndex.open(path, **{access: True}) as index:
        for call in (
            lambda: index.add(X, ids=["a", "b"]),
            lambda: index.upsert(X, ids=["a", "b"]),
            lambda: index.update("item-0", labels=1),
            lambda: index.delete("item-0"),
            lambda: index.prune(16),
            lambda: index.reencode(workload.model(1)),
            index.optimize,
            index.vacuum,
        ):
            assert refuses(index, ReadOnlyError, "read-only", call)


def test_values_at_the_limits_come_back_exactly(index):
    ids = ["a", "a\0", " ", "'; --", "é", "e\u0301", "🙂" * MAX_ID_CHARACTERS]
    metadata = {
        "int": [-(2**63), 2**63 - 1, 0, None, 1, 2, 3],
        "float": [np.inf, -np.inf, 5e-324, None, 1.0, 2.0, 3.0],
        "text": ["", "\0", "x" * MAX_TEXT_CHARACTERS, None, "a", "b", "c"],
    }
    index.add(VECTORS[:7], ids=ids, metadata=metadata)
    rows = index.get(ids)
    assert rows.ids.tolist() == ids
    assert {name: [row.get(name) for row in rows.metadata] for name in metadata} == metadata
    assert index.count(nested(MAX_DEPTH)) == 1
    assert index.count({"$or": [{"mark": 0}] * MAX_CONDITIONS}) == 1
    assert len(index.search(X[0], k=10**30).ids) == len(index)


def test_the_largest_integer_id_ends_automatic_ids(hashes):
    ids = [-(2**63), 2**63 - 1]
    assert hashes.get(hashes.add(codes=CODES, ids=ids)).ids.tolist() == ids
    assert refuses(hashes, ValueError, "would pass", lambda: hashes.add(codes=CODES))


def test_gaps_in_an_arrow_dictionary_stay_gaps(hashes):
    column = pa.chunked_array([["red", None]]).dictionary_encode()
    rows = hashes.get(hashes.add(codes=CODES, labels=column, metadata={"colour": column}))
    assert rows.metadata == [{"colour": "red"}, {}] and rows.labels.tolist() == ["red", None]


def test_a_set_is_welcome_where_order_does_not_matter(index):
    assert index.count({"mark": {"$in": {0, -1}}}) == 2
    assert set(index.search(X[0], ids={"item-3", "item-4"}).ids) == {"item-3", "item-4"}
    assert index.delete(frozenset(["item-3", "item-4"])) == 2
    assert index.get(index.add(X[0], ids="a", labels={2, 1})).labels.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "table",
    [pa.table, pl.DataFrame, lambda data: pa.table(data).to_pandas(types_mapper=NULLABLE.get)],
    ids=["arrow", "polars", "pandas"],
)
def test_tables_keep_large_integers_beside_gaps(hashes, table):
    ids = hashes.add(codes=CODES, metadata=table({"big": [2**60 + 3, None], "ok": [None, True]}))
    assert hashes.get(ids).metadata == [{"big": 2**60 + 3}, {"ok": True}]
    hashes.update(ids, metadata={"big": pd.NA})
    assert hashes.get(ids).metadata == [{}, {"ok": True}]

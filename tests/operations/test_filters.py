"""Filters against a row-by-row reading of their documented meaning."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.search.reference import assert_top_k, index_of, random_codes
from tests.store.reference import matches

N_ROWS = 4500
NOON = dt.datetime(2024, 3, 2, 12)
TIMES = [NOON, NOON.date(), NOON.replace(tzinfo=dt.UTC), dt.datetime.min, dt.date(1969, 12, 31)]
TIMES += [NOON.replace(hour=hour, tzinfo=ZoneInfo("Europe/Paris")) for hour in (1, 13)]
LONG = ["x" * 64, "x" * 65, "x" * 64 + "é", "x" * 200 + "a", "x" * 200 + "b"]
SCALARS = {
    "flag": [False, True],
    "count": [-(2**63), -3, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1],
    "price": [-np.inf, -1.5, -0.0, 0.0, 1e-300, 2.0, 2.0**53, np.inf],
    "name": ["", "a", "a\0", "ab", "b", "é", "\uffff", "😀", *LONG],
    "at": TIMES,
}
ANY = [value for values in SCALARS.values() for value in values]
POOLS = SCALARS | {
    "mixed": [*ANY, [], [1, "a"], {"page": 1}],
    "tags": [[], [None], ["a"], ["b", "a", "b"], [["é"], 2.0], TIMES[:2], LONG[2:4], [-0.0]],
    "file": [
        *({"page": value} for value in ANY),
        *({}, {"page": None}, {"page": {}}, [{"page": 1}, {"page": [2]}, 3]),
        *({"a": {"b": 1}}, {"a.b": 2, "a": {"b": 1}}, {"a": [{"b": 2}]}),
    ],
    "file.page": [1, "b", *[None] * 6],
    "label": ["cat", "fox", None, None],
}
NUMBERS = [-2.5, 2.0, 2.0**53, 2**70, 2**63, -np.inf, 0, 2, 2**53 + 1, -(10**400)]
ISO = ["2024-03-02", "2024-03-02T12:00:00Z", "2024-03-02 13:00+01:00", "2024-03-02T11:59:59.999999"]
TEXTS = ["aa", "z", "x" * 100, "x" * 201]
OPERANDS = {
    "flag": SCALARS["flag"],
    "count": SCALARS["count"] + NUMBERS,
    "price": SCALARS["price"] + NUMBERS,
    "name": SCALARS["name"] + TEXTS,
    "at": TIMES + ISO,
    "label": ["cat", "dog", "eel", "fox", "cow"],
    "file.a.b": [1, 2],
    **dict.fromkeys(
        ["mixed", "mixed.page", "tags", "file", "file.page", "name.x", "nothing"],
        ANY + NUMBERS + ISO + TEXTS,
    ),
}


def conditions(field):
    operand = st.sampled_from(OPERANDS[field])
    kinds = dict.fromkeys(("$eq", "$ne", "$lt", "$lte", "$gt", "$gte", "$contains"), operand)
    kinds |= dict.fromkeys(("$in", "$nin"), st.lists(operand, max_size=4))
    kinds |= {"$exists": st.booleans(), "$not": operand.map(lambda value: {"$gt": value})}
    test = st.one_of(st.tuples(st.just(name), kind) for name, kind in kinds.items())
    return st.tuples(st.just(field), operand | st.lists(test, min_size=1, max_size=2).map(dict))


FILTERS = st.recursive(
    st.lists(st.sampled_from(list(OPERANDS)).flatmap(conditions), min_size=1, max_size=2).map(dict),
    lambda inner: (
        st.dictionaries(st.just("$not"), inner, min_size=1)
        | st.dictionaries(
            st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1
        )
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Rows that repeat 300 patterns. Some of them were added or changed by small writes."""
    rng = np.random.default_rng(0)

    def draw():
        row = {key: pool[rng.integers(len(pool))] for key, pool in POOLS.items()}
        row = {key: value for key, value in row.items() if value is not None and rng.random() < 0.8}
        return row, rng.choice(["cat", "dog", "eel"], rng.integers(3), replace=False).tolist()

    patterns, codes = [draw() for _ in range(300)], random_codes(rng, N_ROWS, 16)
    choice = rng.integers(len(patterns), size=N_ROWS)

    def fields(rows):
        metadata, labels = zip(*(patterns[number] for number in choice[rows]), strict=True)
        return {
            "metadata": [dict.fromkeys(POOLS) | row for row in metadata],
            "labels": list(labels),
        }

    path = tmp_path_factory.mktemp("filters") / "index"
    with index_of(path, codes[:-40], **fields(slice(-40))) as index:
        index.add(codes=codes[-40:], **fields(slice(-40, None)))
        for _ in range(3):
            rows = rng.integers(N_ROWS - 200, N_ROWS, size=30)
            choice[rows] = rng.integers(len(patterns), size=30)
            index.update(rows, **fields(rows))
        index.delete(np.arange(0, N_ROWS, 7))
        assert index.stats()["bytes"]["tail"] > 0
        yield index, codes, patterns, choice


def expected(table, where):
    _, _, patterns, choice = table
    passes = np.array([matches(where, *pattern) for pattern in patterns])
    return passes[choice] & (np.arange(N_ROWS) % 7 > 0)


@settings(max_examples=80)
@given(where=FILTERS)
def test_a_filter_applies_before_the_top_k(table, where):
    index, codes, allowed = *table[:2], expected(table, where)
    assert index.count(where) == allowed.sum()
    assert_top_k(index.search(codes=codes[:2], k=20, where=where), codes, codes[:2], 20, allowed)


@pytest.mark.parametrize("field", OPERANDS)
def test_every_operand_under_each_comparison(table, field):
    for operand in OPERANDS[field]:
        for where in ({field: operand}, {field: {"$gt": operand}}, {field: {"$lt": operand}}):
            assert table[0].count(where) == expected(table, where).sum(), where


def test_an_allow_list_and_a_filter_combine(table):
    index, codes, where = *table[:2], {"flag": True}
    hits = index.search(codes=codes[:1], k=N_ROWS, ids=[*range(300), 5, 10**9], where=where)
    assert_top_k(hits, codes, codes[:1], N_ROWS, expected(table, where) & (np.arange(N_ROWS) < 300))


def test_hits_come_with_their_fields_as_given(table):
    index, codes, patterns, choice = table
    hits = index.search(codes=codes[:1], k=N_ROWS, include=["labels", "metadata", "codes"])
    np.testing.assert_array_equal(hits.codes, codes[hits.ids])
    for id, labels, found in zip(hits.ids[0], hits.labels[0], hits.metadata[0], strict=True):
        metadata, given = patterns[choice[id]]
        assert labels == given
        assert repr(sorted(found.items())) == repr(sorted(metadata.items()))


def test_a_remembered_filter_tells_true_from_one(table):
    for where in ({"mixed": True}, {"mixed": 1}, {"mixed": np.True_}, {"mixed": True}):
        plain = {"mixed": np.asarray(where["mixed"]).item()}
        assert table[0].count(where) == expected(table, plain).sum()


@pytest.mark.parametrize("convert", [int, float, str, lambda n: [int(n)]])
def test_long_lists_of_values(tmp_path, convert):
    numbers = np.random.default_rng(1).integers(2000, size=9000)
    column = {"value": list(map(convert, numbers))}
    with index_of(tmp_path / "index", np.zeros((9000, 1), np.uint8), metadata=column) as index:
        where = {"value": {"$in": np.ravel(list(map(convert, range(0, 3000, 3))))}}
        found = index.search_radius(codes=b"\0", where=where).ids
    np.testing.assert_array_equal(found, np.flatnonzero(numbers % 3 == 0))

"""Filters against a row-by-row reading of their documented meaning."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.search.reference import COMPARISONS, assert_top_k, index_of, random_codes

N_ROWS = 4500
POOLS = {
    "flag": [False, True],
    "count": [-(2**63), -3, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1],
    "price": [-np.inf, -1.5, -0.0, 0.0, 1e-300, 2.0, 2.0**53, np.inf],
    "name": ["", "a", "a\0", "ab", "b", "é", "\uffff", "😀"],
    "label": ["cat", "dog", "eel"],
}
OPERANDS = POOLS | {
    "count": POOLS["count"] + [-2.5, 2.0, 2.0**53, 2**70, -np.inf],
    "price": POOLS["price"] + [0, 2, 2**53 + 1, -(10**400)],
    "name": POOLS["name"] + ["aa", "z"],
    "label": POOLS["label"] + ["cow"],
}


def holds(values, name, operand):
    """`values` has the row's one value, or its labels, or nothing."""
    if name == "$exists":
        return bool(values) == operand
    if name in ("$ne", "$nin"):
        return not holds(values, {"$ne": "$eq", "$nin": "$in"}[name], operand)
    return any(COMPARISONS[name](value, operand) for value in values)


def matches(row, where):
    def part(key, tests):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(row, inner) for inner in tests)
        tests = tests if isinstance(tests, dict) else {"$eq": tests}
        return all(holds(row[key], *test) for test in tests.items())

    return all(part(*item) for item in where.items())


def conditions(field):
    operand = st.sampled_from(OPERANDS[field])
    kinds = dict.fromkeys(("$eq", "$ne", "$lt", "$lte", "$gt", "$gte"), operand)
    kinds |= dict.fromkeys(("$in", "$nin"), st.lists(operand, max_size=4))
    tests = [st.tuples(st.just(name), kind) for name, kind in kinds.items()]
    test = st.one_of(*tests, st.tuples(st.just("$exists"), st.booleans()))
    return st.tuples(st.just(field), operand | st.lists(test, min_size=1, max_size=2).map(dict))


FILTERS = st.recursive(
    st.lists(st.one_of(*map(conditions, POOLS)), min_size=1, max_size=2).map(dict),
    lambda inner: st.dictionaries(
        st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng = np.random.default_rng(0)

    def draw(field):
        size = rng.integers(3) if field == "label" else int(rng.random() < 0.8)
        return [POOLS[field][i] for i in rng.choice(len(POOLS[field]), size, replace=False)]

    rows = [{field: draw(field) for field in POOLS} for _ in range(N_ROWS)]
    metadata = [{key: row[key][0] for key in POOLS if key != "label" and row[key]} for row in rows]
    codes, labels = random_codes(rng, N_ROWS, 16), [row["label"] for row in rows]
    path = tmp_path_factory.mktemp("filters") / "index"
    with index_of(path, codes, labels=labels, metadata=metadata) as index:
        index.delete(np.arange(0, N_ROWS, 7))
        yield index, codes, rows


@settings(max_examples=150)
@given(where=FILTERS)
def test_a_filter_applies_before_the_top_k(table, where):
    index, codes, rows = table
    allowed = np.array([bool(i % 7) and matches(row, where) for i, row in enumerate(rows)])
    assert index.count(where) == allowed.sum()
    assert_top_k(index.search(codes=codes[:2], k=20, where=where), codes, codes[:2], 20, allowed)


def test_an_allow_list_and_a_filter_combine(table):
    index, codes, rows = table
    hits = index.search(
        codes=codes[:1], k=N_ROWS, ids=[*range(300), 5, 10**9], where={"flag": True}
    )
    allowed = np.array(
        [i < 300 and i % 7 > 0 and row["flag"] == [True] for i, row in enumerate(rows)]
    )
    assert_top_k(hits, codes, codes[:1], N_ROWS, allowed)


def test_hits_come_with_their_fields(table):
    index, codes, rows = table
    hits = index.search(codes=codes[:2], k=30, include=["labels", "metadata", "codes"])
    np.testing.assert_array_equal(hits.codes, codes[hits.ids])
    for query, rank in np.ndindex(hits.ids.shape):
        row = rows[hits.ids[query, rank]]
        assert sorted(hits.labels[query, rank]) == sorted(row["label"])
        assert hits.metadata[query][rank] == {
            key: values[0] for key, values in row.items() if values and key != "label"
        }


@pytest.mark.parametrize("convert", [int, float, str])
def test_long_lists_of_values(tmp_path, convert):
    numbers = np.random.default_rng(1).integers(2000, size=9000)
    column = {"value": list(map(convert, numbers))}
    with index_of(tmp_path / "index", np.zeros((9000, 1), np.uint8), metadata=column) as index:
        where = {"value": {"$in": list(map(convert, range(0, 3000, 3)))}}
        found = index.search_radius(codes=b"\0", where=where).ids
    np.testing.assert_array_equal(found, np.flatnonzero(numbers % 3 == 0))

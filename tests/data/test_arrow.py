"""Each of Arrow's types gives the Python values that it stands for, or an error."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from hashdb.data.arrow import to_numpy, to_python

NOON = datetime(2024, 3, 1, 12)
NESTED = [{"w": 19.99, "tags": ["a"]}, None, {"w": None, "tags": []}]
LISTS = [[1, 2], None, [3, None]]


@pytest.mark.parametrize(
    "column, values",
    [
        (pa.nulls(1), [None]),
        (pa.array([True, None]), [True, None]),
        (pa.array([1, 0], pa.bool8()), [True, False]),
        (pa.array([2**63 - 1, None], pa.uint64()), [2**63 - 1, None]),
        (pa.array([19.99, np.nan, np.inf, None], pa.float32()), [19.99, None, np.inf, None]),
        (pa.array([0.1, None], pa.float16()), [0.1, None]),
        (np.array([19.99], np.float32), [19.99]),
        (pa.array([Decimal("19.99")]), [19.99]),
        (pa.array([Decimal(7)]), [7]),
        (pa.array([b"\1\xff", None]), ["01ff", None]),
        (pa.array([UUID(int=1).bytes], pa.uuid()), [str(UUID(int=1))]),
        (pa.array([time(9, 30)]), ["09:30:00"]),
        (pa.array([NOON.date()], pa.date64()), [date(2024, 3, 1)]),
        *[(pa.array([NOON, None], pa.timestamp(unit)), [NOON, None]) for unit in ("s", "ns")],
        (pd.Series([pd.Timestamp(NOON) + pd.Timedelta(1, "ns")]), [NOON]),
        (pd.Series(["a", None], dtype="category"), ["a", None]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
        (pl.Series([["a"], None]), [["a"], None]),
        (pa.chunked_array([["a"], ["b"]]), ["a", "b"]),
        (pc.run_end_encode(pa.array([5, 5, None])), [5, 5, None]),
        *[
            (pa.array([[0, 0], *LISTS], type)[1:], LISTS)
            for type in (pa.list_(pa.int8()), pa.list_(pa.int8(), 2), pa.list_view(pa.int8()))
        ],
        (pa.array(NESTED, pa.struct({"w": pa.float32(), "tags": pa.list_(pa.string())})), NESTED),
        (pa.array([{"a": 1}, None], pa.map_(pa.string(), pa.int8())), [{"a": 1}, None]),
        (pa.array(['{"a": [1]}', "2", None], pa.json_()), [{"a": [1]}, 2, None]),
    ],
)
def test_values(column, values):
    assert repr(to_python(column)) == repr(values)
    data, present = to_numpy(column)
    assert present.tolist() == [value is not None for value in values]
    assert repr(data[present].tolist()) == repr([value for value in values if value is not None])


def test_a_time_keeps_its_zone():
    (value,) = to_python(pa.array([NOON.replace(tzinfo=UTC)], pa.timestamp("ms", "+02:00")))
    assert value.isoformat() == "2024-03-01T14:00:00+02:00"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([timedelta(1)]),
        pa.array([[timedelta(1)]]),
        pa.array([{1: 1}], pa.map_(pa.int8(), pa.int8())),
        pd.Series([pd.Period("2024-03")]),
    ],
)
def test_an_unknown_type_is_an_error(column):
    with pytest.raises(TypeError, match="cannot be stored"):
        to_python(column)


def test_an_integer_is_never_rounded():
    with pytest.raises(ValueError, match=f"{2**63} is outside int64"):
        to_python(pa.array([1, 2**63], pa.uint64()))

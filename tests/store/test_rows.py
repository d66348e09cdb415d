"""What applications bring: documents, real metadata, UUIDs, empty batches and hashes."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import pytest

from hashdb import Checkpoint, HashIndex


@pytest.fixture
def index(tmp_path):
    with HashIndex.create(tmp_path / "index", n_bits=64) as index:
        yield index


def test_a_single_row_takes_its_dict_as_it_is(index):
    id, row = uuid.uuid4(), {"tags": ["a"], "file": {"page": 3}, "label": "x", "$ref": 1, "": 2}
    index.add(codes=bytes(8), ids=id, metadata=row, documents="text")
    found = index.get(str(id))
    assert (found.metadata, found.documents, id in index) == ([row], ["text"], True)
    assert index.count({"label": "x", "$ref": 1, "file.page": 3}) == 1
    found.metadata[0]["tags"].append("changed by the caller")
    index.update([id], metadata={"file": [None], "n": [5]})
    assert index.get(id).metadata == [{"tags": ["a"], "label": "x", "$ref": 1, "": 2, "n": 5}]


def test_empty_batches_change_nothing(index):
    assert index.add([]).tolist() == index.upsert([], ids=[], documents=[]).tolist() == []
    index.update([], metadata=[], labels=[], documents=[])
    assert index.add_rows(index.get([])).tolist() == [] and index.delete([]) == len(index) == 0


def test_a_field_that_no_row_has_is_missing_but_deletes_nothing(index):
    assert index.count({"typo": 1}) == index.delete(where={"typo": {"$ne": 1}}) == 0
    index.add(codes=[bytes(8)] * 3, metadata={"n": [1, 2, 3], "old": [1, None, None]})
    assert index.count({"typo": {"$ne": 1}}) == 3
    assert index.delete(where={"$or": [{"typo": 1}, {"n": 1}]}) == 1
    with pytest.raises(ValueError, match="no row has the field 'old'"):
        index.delete(where={"n": 2, "old": {"$exists": False}})
    with pytest.raises(ValueError, match="no row has the field ''"):
        index.delete(where={"": {"$ne": 1}})
    assert index.delete(where={"n": {"$ne": 2}}) == 1


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_narrow_floats_and_numpy_times_arrive_as_written(index, form):
    times = np.array(["2024-03-01T12", "NaT"], "M8[ns]")
    ids = index.add(codes=[bytes(8)] * 2, metadata=form({"p": np.float32([19.99, 1]), "at": times}))
    assert index.get(ids).metadata == [{"p": 19.99, "at": dt.datetime(2024, 3, 1, 12)}, {"p": 1.0}]
    assert index.count({"p": 19.99}) == index.count({"p": np.float32(19.99)}) == 1
    assert index.columns == {"p": "float", "at": "time"}


@pytest.mark.parametrize(
    "codes",
    [
        np.array([-5, 7]),
        [-5, 7],
        [2**64 - 5, 7],
        np.array([[1] * 61 + [0, 1, 1], [0] * 61 + [1] * 3], bool),
    ],
)
def test_signed_hashes_and_bools_are_codes(index, codes):
    stored = index.get(index.add(codes=codes)).codes
    assert [code.tobytes().hex() for code in stored] == ["f" * 15 + "b", "0" * 15 + "7"]
    assert index.search(codes=-5, k=1).ids.tolist() == [0]


def test_a_checkpoint_takes_numpy_numbers(index):
    index.add(codes=[], checkpoint=Checkpoint("place", {"row": np.int64(3)}))
    assert index.checkpoint("place") == {"row": 3}


def test_a_paused_reader_keeps_its_commit_through_small_writes_and_a_sweep(index):
    index.add(codes=[bytes(8)] * 100, documents=["old"] * 100)
    index.update(99, documents="edited")
    batches = index.batches(50)
    next(batches)
    index.update(98, documents="new")
    assert index.get(98).documents == ["new"]
    index.delete(range(60))
    assert index.stats()["deleted_rows"] == 0
    assert next(batches).documents == ["old"] * 49 + ["edited"]
    assert index.get([97, 98, 99]).documents == ["old", "new", "edited"]

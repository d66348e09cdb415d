"""What is typed or saved a little differently must not pick other rows or columns."""

import shlex
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from hashdb import HashIndex

X = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
FRAME = pd.DataFrame(X, columns=["width", "height", "depth", "mass"])
QUICK = "--method lsh --bits 16"


@pytest.mark.parametrize(
    "condition",
    ["label!='3'", 'label!="3"', "label!=3 and price<5", "label!=3&&price<5", "label<>3"],
)
def test_a_filter_in_another_syntax_deletes_nothing(run, shop, condition):
    assert "Repeat --where" in run.error(f"delete shop --where {shlex.quote(condition)}")
    assert len(shop.index) == 300


def test_an_empty_mapping_deletes_nothing(shop):
    with pytest.raises(ValueError, match="which rows"):
        shop.index.delete(where=MappingProxyType({}))


def test_typed_ids(run):
    np.save("rows.npy", X)
    run(f"build index rows.npy {QUICK}")
    assert "'007'" in run.error("delete index 007")
    assert [row["id"] for row in run.json("get index --ids-file -", "7 \r\n\r\n8\n")] == [7, 8]


def test_a_later_ingest_gives_columns_the_same_roles(run):
    rows = pd.DataFrame({"img": list(X), "embedding": list(-X), "email": "a@b.c", "label": -1})
    rows[:30].to_parquet("first.parquet", index=False)
    rows[30:].to_parquet("second.parquet", index=False)
    roles = "--vector-column img --ignore-column 'em*' --unlabeled -1"
    run(f"build index first.parquet {roles} {QUICK}")
    run("ingest index second.parquet")
    with HashIndex.open("index") as index:
        np.testing.assert_array_equal(index.get(range(60)).codes, index.encode(X))
        assert (index.columns, index.count({"label": {"$exists": True}})) == ({}, 0)


def test_named_features_may_come_in_any_order(run):
    FRAME[:20].to_csv("first.csv", index=False)
    FRAME[20:40].iloc[:, ::-1].to_csv("second.csv", index=False)
    FRAME[40:].iloc[:, [1, 0, 3, 2]].assign(price=2.5).to_csv("third.csv", index=False)
    run(f"build index first.csv second.csv {QUICK}")
    run("ingest index third.csv")
    with HashIndex.open("index") as index:
        np.testing.assert_array_equal(index.get(range(60)).codes, index.encode(X))
        assert index.columns == {"price": "float"}


def test_labels_from_a_side_file(run):
    np.save("rows.npy", X)
    rows = pd.DataFrame({"id": [f"row{n}" for n in range(60)], "label": np.arange(60) % 3})
    rows["id"].to_csv("ids.txt", index=False, header=False)
    rows.to_csv("alike.csv", index=False)
    rows[::-1].to_csv("reversed.csv", index=False)
    pd.Series(rows["label"].to_numpy()).to_csv("series.csv", index=False)
    sides = f"rows.npy {QUICK} --ids-file ids.txt --labels-file"
    assert "sort them alike" in run.error(f"build index {sides} reversed.csv")
    for name, labels in (("one", "alike.csv"), ("two", "series.csv --header")):
        run(f"build {name} {sides} {labels}")
        with HashIndex.open(name) as index:
            assert index.get(rows["id"]).labels.tolist() == rows["label"].tolist()


def test_an_export_without_a_model_keeps_its_codes(run):
    codes = np.packbits(np.random.default_rng(1).random((60, 12)) < 0.5, axis=1)
    with HashIndex.create("old", n_bits=12, keep_vectors=True) as index:
        index.add(X, codes=codes)
    run("export old rows.parquet")
    run("build new rows.parquet --bits 12")
    with HashIndex.open("new") as index:
        np.testing.assert_array_equal(index.get(range(60)).codes, codes)


def test_evaluate_refuses_labels_that_no_row_has(run, shop):
    np.savez("other.npz", X=shop.Q, y=shop.wanted + 100)
    assert "no stored row" in run.error("evaluate shop other.npz")

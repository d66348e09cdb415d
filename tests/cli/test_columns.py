"""What is typed or saved a little differently must not pick other rows or columns."""

import json
import shlex
from pathlib import Path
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


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_filters_reach_times_lists_and_dicts(run, suffix):
    rows = pd.DataFrame({"at": pd.date_range("2024-03-01 12:00", periods=3), "v": X[:3].tolist()})
    rows["tags"], rows["p"] = [["red", "new"], ["7"], []], np.float32([19.99, 1, 2])
    rows["file"] = [{"page": page, "new": page > 4} for page in (3, 4, 5)]
    rows.to_parquet("rows.parquet")
    rows.to_csv("rows.csv", index=False)
    rows.to_json("rows.jsonl", orient="records", lines=True, date_format="iso", double_precision=4)
    run(f"build index rows.{suffix} {QUICK}")
    for condition, ids in {
        "tags=red": [0],
        "tags=7": [1],
        "tags!=7": [0, 2],
        "p=19.99": [0],
        "file.page>=4": [1, 2],
        "file.page=3": [0],
        "file.new=true": [2],
        "at>2024-03-03": [2],
    }.items():
        assert [row["id"] for row in run.json(f"get index --where '{condition}'")] == ids
    run("delete index --where 'at<2024-03-02T00:00:00'")
    assert [row["id"] for row in run.json("get index --limit 9")] == [1, 2]


def test_times_stored_as_text_are_not_compared_with_another_spelling(run):
    with HashIndex.create("index", n_bits=8) as index:
        index.add(codes=["00"], metadata={"at": ["2024-03-02 12:00:00"], "on": ["01/12/2024"]})
    for condition in ("at<2024-03-02T00:00:00", "on<2024-03-02", "on<02/03/2024"):
        assert "ordered by letters" in run.error(f"delete index --where '{condition}'")
    assert run.json("get index --where 'at<2024-03-02 00:00:00'") == []


def test_a_field_that_no_row_has_gets_a_notice(run, shop):
    result = run.result("get shop --where 'prize<5' --json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, [])
    assert "no row has the field 'prize'. Fields: price, new, label" in result.stderr
    assert run.result("get shop --where 'price<5'").stderr == ""


def test_labels_go_by_their_columns_name_too(run, shop):
    expected = shop.rows.sku[shop.rows.kind == 3].tolist()
    for where in ("kind=3", """'{"kind": 3}'"""):
        assert [row["id"] for row in run.json(f"get shop --where {where}")] == expected


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.csv", "b.csv", "bare.csv", "c.csv", "a.jsonl", "a.list"]
)
def test_a_file_of_ids(run, shop, name):
    rows = shop.rows.loc[[7, 8], ["sku", "price"]]
    rows.to_parquet("a.parquet")
    rows.to_csv("a.csv", index=False)
    rows.to_json("a.jsonl", orient="records", lines=True)
    Path("b.csv").write_text("gone\n007\n008\n")
    Path("c.csv").write_text("sku,\n007,\n008,\n")
    Path("bare.csv").write_text("007\n\n008\n")
    Path("a.list").write_text("007\n008\n")
    run(f"delete shop --ids-file {name}")
    assert (len(shop.index), shop.index.contains(["007", "008"]).any()) == (298, False)


def test_update(run, shop):
    Path("a.csv").write_text("sku,kind,price,text\n007,1,,seven\n008,2,0.25,eight\n")
    assert run.json("update shop a.csv --document-column text") == {"updated": 2}
    rows = shop.index.get(["007", "008"])
    assert (rows.labels.tolist(), rows.documents) == ([1, 2], ["seven", "eight"])
    assert rows.metadata == [{"new": True}, {"price": 0.25, "new": True}]
    assert "--ignore-column, or ingest the rows with --upsert" in run.error(
        "update shop items.parquet"
    )


@pytest.mark.parametrize(
    "words, kept",
    [("--keep-vectors index", True), ("index --keep-vectors int8", "int8"), ("index", True)],
)
def test_keep_vectors_takes_a_type_or_none(run, words, kept):
    run(f"create {words} --metric cosine")
    with HashIndex.open("index") as index:
        assert (index.metric, index.keep_vectors, index.n_bits) == ("cosine", kept, 0)


def test_reencode_gives_a_model_to_an_index_without_one(run):
    np.save("rows.npy", X)
    run("create index")
    run("ingest index rows.npy")
    assert run.json("search index rows.npy -k 1")
    assert run.json("reencode index --method lsh")["n_bits"] == 64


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

"""An export is an ordinary file, from which the same index is made again."""

import csv
import json
from datetime import UTC, date, datetime
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb import HashIndex, build_from_files, export, ingest
from hashdb.ingestion import InputError
from tests.ingestion.samples import FIELDS, X, content, empty_index, model

FORMATS = ["parquet", "csv", "tsv", "jsonl"]
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1"]
TEXTS = [*FORMULAS, "", " ", "'", "'x", "007", "1,5", "NA", "true", "[1]", 'a"b', "a\r\nb", "é\0"]
TEXTS += ["2024-03-01", "{}", "NaT", "null", "Infinity"]
NOON = datetime(2024, 3, 1, 12, 0, 0, 5)


def assert_round_trip(index, file):
    export(index, file)
    with build_from_files(f"{file}.hdb", file) as copy:
        assert content(copy) == content(index)
        assert (copy.model and copy.model.to_bytes()) == (index.model and index.model.to_bytes())


@pytest.mark.parametrize("suffix", [*FORMATS, "csv.gz", "jsonl.zst"])
@pytest.mark.parametrize("keep_vectors", [False, True])
def test_the_same_index_is_made_again(suffix, keep_vectors):
    n = len(TEXTS)
    metadata = {
        "text": TEXTS,
        "=name": [None, 2**63 - 1, *range(n - 2)],
        "id": [1.0] * n,
        "vector": [np.inf, 1e-300, 1e22, -0.1, None, *[3.0] * (n - 5)],
        "Text": [True, None] * (n // 2) + [False] * (n % 2),
        "7": ["1"] * n,
    }
    with empty_index(keep_vectors=keep_vectors) as index:
        index.add(X[:n] / 3, ids=[text or "0" for text in TEXTS], labels=TEXTS, metadata=metadata)
        index.add(X[0], ids="bare")
        index.delete("NA")
        assert_round_trip(index, f"rows.{suffix}")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("labels", [[[1, 2], [], [3]], [["'a", "=b"], ["c"], []], [-1, None, 2]])
def test_labels_of_a_pruned_index(suffix, labels):
    with empty_index() as index:
        index.add(X[:3], labels=labels)
        index.prune(5)
        assert_round_trip(index, f"rows.{suffix}")


@settings(max_examples=15)
@given(st.lists(st.text("=+-'\",;\t\r\n\\[] 01.e#é", max_size=5), min_size=1, max_size=8))
def test_any_text_survives_csv(texts):
    folder = Path(mkdtemp(dir="."))
    with empty_index(folder / "index") as index:
        index.add(X[: len(texts)], labels=texts, metadata={"text": texts})
        assert_round_trip(index, folder / "rows.csv")


RICH = {
    "at": [NOON, None, NOON.replace(year=1900)],
    "zoned": [NOON.replace(tzinfo=UTC)] * 3,
    "days": [NOON.date(), NOON, NOON.replace(tzinfo=UTC)],
    "tags": [["a", "=b"], [], None],
    "file": [{"page": 1, "seen": [date(2024, 1, 2)]}, {"page": 2, "seen": []}, None],
    "shapes": [{"a": 1}, {"b": None}, {}],
    "marks": [{"$date": "2024-03-01"}, {"$$x": "Infinity", "y": -np.inf}, ["2024-03-01"]],
    "mixed": [7, "7", True],
    "truth": [0.5, True, None],
    "more": ["n/a", NOON, 0.5],
    "iso": ["2024-03-01", "2024-03-02", "2024-03-03"],
    "document": ["a.pdf", "b.pdf", None],
    "label": [1, 2, 3],
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("documents", [None, ["two\nlines", None, "007"]])
def test_lists_times_and_documents_come_back(suffix, documents):
    with empty_index() as index:
        index.add(X[:3], metadata=RICH, documents=documents)
        assert_round_trip(index, f"rows.{suffix}")


def test_other_programs_get_types_in_parquet_and_valid_json():
    with empty_index() as index:
        index.add(X[:3], metadata=RICH | {"far": [np.inf, 1, 2.5]})
        export(index, "rows.parquet")
        export(index, "rows.jsonl")
    schema = pq.read_schema("rows.parquet")
    types = [str(schema.field(name).type).split("<")[0] for name in ("at", "tags", "file", "far")]
    assert types == ["timestamp[us]", "list", "struct", "double"]
    first = Path("rows.jsonl").read_text().splitlines()[0]
    assert json.loads(first, parse_constant=pytest.fail)["far"] == np.inf


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("has_model, kept", [(False, True), (True, "float16"), (True, "int8")])
def test_the_metric_and_the_form_of_vectors_come_back(suffix, has_model, kept):
    settings = {"metric": "cosine", "keep_vectors": kept}
    with HashIndex.create("index", model() if has_model else None, **settings) as index:
        index.add(X, labels=FIELDS.label)
        export(index, f"rows.{suffix}")
        with build_from_files("copy", f"rows.{suffix}") as copy:
            assert (copy.metric, copy.keep_vectors, copy.n_bits) == ("cosine", kept, index.n_bits)
            before, after = index.sample(40), copy.sample(40)
    assert after.codes.tolist() == before.codes.tolist() and after.metadata == [{}] * 40
    np.testing.assert_allclose(after.vectors, before.vectors, atol=1e-6)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_empty_index_is_exported(suffix):
    with HashIndex.create("index") as index:
        assert export(index, f"rows.{suffix}").rows == 0


def test_codes_without_a_model():
    with HashIndex.create("index", n_bits=16) as index:
        index.add(codes=["1e50", "0007"])
        assert_round_trip(index, "rows.csv")
    assert not Path("rows.csv.model").exists()


def test_no_cell_of_a_csv_is_a_formula():
    with empty_index() as index:
        index.add(X[: len(FORMULAS)], ids=FORMULAS, labels=FORMULAS, metadata={"=x": FORMULAS})
        export(index, "rows.csv")
    with Path("rows.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "label", "'=x", "hash_code"]
    assert [row[:3] for row in rows] == [["'" + text] * 3 for text in FORMULAS]


def test_other_programs_read_a_filtered_export():
    with empty_index(keep_vectors=True) as index:
        index.add(X, ids=FIELDS.id, metadata=FIELDS[["price"]])
        for name in ("rows.parquet", "rows.jsonl"):
            assert export(index, name, where={"price": {"$lt": 2}}).rows == 2
    frame = pd.read_parquet("rows.parquet")
    assert frame.id.tolist() == ["007", "1e5"]
    np.testing.assert_array_equal(np.stack(frame.vector), X[:2])
    assert json.loads(Path("rows.jsonl").read_text().splitlines()[1]) == {
        "id": "1e5",
        "price": 1.25,
        "hash_code": model().encode(X[1]).tobytes().hex(),
        "vector": X[1].astype(float).round(4).tolist(),
    }


def test_an_export_replaces_no_file_unless_told_and_complete():
    def fail(*_):
        raise KeyboardInterrupt

    Path("rows.csv").write_text("mine")
    with empty_index() as index:
        index.add(X)
        with pytest.raises(FileExistsError):
            export(index, "rows.csv")
        with pytest.raises(KeyboardInterrupt):
            export(index, "rows.csv", overwrite=True, progress=fail)
    assert Path("rows.csv").read_text() == "mine"
    assert sorted(path.name for path in Path().iterdir()) == ["index", "rows.csv"]


@pytest.mark.parametrize("keep_vectors", [False, True])
def test_codes_of_another_model_never_go_in(keep_vectors):
    with empty_index(keep_vectors=keep_vectors) as index:
        index.add(X)
        export(index, "rows.parquet")
    with HashIndex.create("other", model(seed=1)) as other:
        if keep_vectors:
            ingest(other, "rows.parquet")
            assert other.sample(40).codes.tolist() == model(seed=1).encode(X).tolist()
        else:
            with pytest.raises(InputError, match="exported with another model"):
                ingest(other, "rows.parquet")

"""Ingest adds each row once, however it is stopped, and build trains on the whole input."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from hashdb import ConflictError, HashIndex, build_from_files, ingest
from hashdb.ingestion import InputError, read_files, train_from_files
from tests.ingestion.samples import FIELDS, LISTS, WIDE, X, content, empty_index, model, write


class Stop(Exception):
    pass


def stop_after(n_rows):
    def progress(stage, done, total):
        if stage == "adding" and done >= n_rows:
            raise Stop

    return progress


@pytest.fixture
def index():
    with empty_index() as index:
        yield index


@pytest.fixture
def expected():
    with empty_index("expected") as index:
        metadata = FIELDS.drop(columns=["id", "label"])
        index.add(X, ids=FIELDS.id, labels=FIELDS.label, metadata=metadata)
        return content(index)


@pytest.mark.parametrize("upsert", [False, True])
@pytest.mark.parametrize("stop", [7, 21, 25, 32, 40])
def test_a_stopped_ingest_resumes(index, expected, stop, upsert):
    WIDE[:25].to_csv("a.csv", index=False)
    LISTS[25:].to_parquet("b.parquet", index=False)
    files = ["a.csv", "b.parquet"]
    with pytest.raises(Stop):
        ingest(index, files, upsert=upsert, batch_size=7, progress=stop_after(stop))
    assert len(index) == stop
    report = ingest(index, files, upsert=upsert, batch_size=5)
    assert report.skipped == (0 if upsert and stop == 40 else stop)
    assert content(index) == expected


def test_a_killed_ingest_resumes(index):
    np.save("x.npy", X)
    script = """
import os, hashdb
def die(stage, done, total):
    if done == 21:
        os.kill(os.getpid(), 9)
hashdb.ingest("index", "x.npy", batch_size=7, progress=die)
"""
    root = str(Path(__file__).parents[2])
    environment = os.environ | {"PYTHONPATH": root, "TMPDIR": str(Path.cwd())}
    child = subprocess.run([sys.executable, "-c", script], env=environment, check=False)
    assert (child.returncode, len(index)) == (-signal.SIGKILL, 21)
    assert ingest(index, "x.npy").added == 19
    assert index.sample(99).codes.tolist() == model().encode(X).tolist()


def test_two_runs_at_once_add_no_row_twice(index):
    np.save("x.npy", X)
    with pytest.raises(ConflictError, match="another run"):
        ingest(index, "x.npy", batch_size=7, progress=lambda *_: ingest("index", "x.npy"))
    assert index.sample(99).codes.tolist() == model().encode(X).tolist()


def test_a_mended_file_goes_on_from_its_bad_row(index, expected):
    WIDE.assign(e2=WIDE.e2.where(WIDE.index != 30, np.inf)).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match=r"a.csv, row 31: number 3 of the vector is inf"):
        ingest(index, "a.csv", batch_size=7)
    WIDE.to_csv("a.csv", index=False)
    assert ingest(index, "a.csv").added == 12
    assert content(index) == expected


def test_a_file_that_grew_adds_its_new_rows(index, expected):
    LISTS[:15].to_json("a.jsonl", orient="records", lines=True)
    ingest(index, "a.jsonl")
    LISTS[15:].to_json("a.jsonl", orient="records", lines=True, mode="a")
    assert ingest(index, "a.jsonl", batch_size=4).added == 25
    assert content(index) == expected


def test_a_feed_may_grow_new_keys_and_kinds(index):
    rows = [{"n": 1, "t": "a"}, {"n": 2, "t": "b"}, {"n": "many", "t": ["c"], "new": True}]
    for count in (2, 3):
        write("a.jsonl", "\n".join(json.dumps(row | {"v": [0.5] * 4}) for row in rows[:count]))
        ingest(index, "a.jsonl")
    assert index.sample(9).metadata == rows


def test_a_stored_id_is_told_from_a_repeated_one(index):
    index.add(X[0], ids="sku3")
    LISTS.to_parquet("a.parquet")
    with pytest.raises(InputError, match="row 6: id 'sku3' is in the index already"):
        ingest(index, "a.parquet")


def test_a_copy_in_the_same_place_adds_nothing(index):
    np.save("x.npy", X)
    ingest(index, "x.npy")
    Path(shutil.copy("x.npy", "copy.npy")).replace("x.npy")
    assert (ingest(index, "x.npy").added, len(index)) == (0, 40)
    assert (ingest(index, "x.npy", again=True).added, len(index)) == (40, 80)


@pytest.mark.parametrize("column, value", [("e1", 9), ("id", "z"), ("label", "z"), ("stock", 9)])
def test_a_changed_file_is_noticed(index, expected, column, value):
    WIDE.to_csv("a.csv", index=False)
    ingest(index, "a.csv")
    changed = WIDE.copy()
    changed.loc[3, column] = value
    changed.to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="first 40 rows were ingested before"):
        ingest(index, "a.csv")
    assert content(index) == expected
    assert ingest(index, "a.csv", upsert=True).added == 40


def test_a_shortened_file_is_noticed(index):
    np.save("x.npy", X)
    ingest(index, "x.npy")
    np.save("x.npy", X[:9])
    with pytest.raises(InputError, match="changed"):
        ingest(index, "x.npy")


def test_upsert_puts_a_files_rows_back(index, expected):
    LISTS.to_parquet("a.parquet")
    ingest(index, "a.parquet", upsert=True)
    index.upsert(X[5], ids="007", labels="other")
    ingest(index, "a.parquet", upsert=True)
    assert content(index) == expected


@pytest.mark.parametrize("batch_size", [4, 100])
def test_a_repeated_id_is_named_by_row(index, batch_size):
    LISTS.assign(id=[*range(30), *range(10)]).to_parquet("a.parquet")
    with pytest.raises(InputError, match=r"a.parquet, row 31: id 0 is (taken|in the index)"):
        ingest(index, "a.parquet", batch_size=batch_size)


def test_stored_kinds_decide_how_text_is_read(index):
    ingest(index, write("a.csv", "id,n,zip,e0,e1,e2,e3\nx,1,007,1,2,3,4\n"))
    ingest(index, write("b.csv", "id,n,zip,e0,e1,e2,e3\n12,2.5,10,1,2,3,4\n"))
    assert repr(index.get(["x", "12"]).metadata) == repr(
        [{"n": 1, "zip": "007"}, {"n": 2.5, "zip": "10"}]
    )
    with pytest.raises(InputError, match=r"c.csv, row 1: column 'n' holds float values"):
        ingest(index, write("c.csv", "id,n,e0,e1,e2,e3\ny,many,1,2,3,4\n"))


def test_an_index_remembers_its_id_and_label_columns(index, expected):
    rows = LISTS.rename(columns={"id": "sku", "label": "kind"})
    rows[:9].to_parquet("a.parquet")
    rows[9:].to_csv("b.csv", index=False)
    ingest(index, "a.parquet", id_column="sku", label_column="kind")
    ingest(index, "b.csv")
    assert content(index) == expected


def test_a_misfit_is_refused_before_any_row_goes_in(index):
    np.save("narrow.npy", X[:, :3])
    with pytest.raises(InputError, match="have 3 numbers, but the index's model takes 4"):
        ingest(index, "narrow.npy")
    np.save("x.npy", X)
    with pytest.raises(InputError, match="upsert needs them"):
        ingest(index, "x.npy", upsert=True)
    assert len(index) == 0


def test_a_large_ingest_organises_and_a_small_one_rewrites_nothing():
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(64, 8), dtype=np.uint8)[rng.integers(64, size=1 << 18)]
    np.save("large.npy", codes)
    np.save("small.npy", codes[:10])
    with HashIndex.create("index", n_bits=64) as index:
        ingest(index, "large.npy", batch_size=50_000)
        assert index.stats()["zoned_rows"] == len(codes)
        index.delete([0])
        ingest(index, "small.npy")
        assert index.stats()["deleted_rows"] == 1


def test_build_equals_the_build_from_arrays():
    images, digits = (part[:300] for part in load_digits(return_X_y=True))
    np.savez("a.npz", X=images, y=digits)
    with (
        build_from_files("a", "a.npz", n_bits=16, batch_size=64) as ours,
        HashIndex.build("b", images, digits, n_bits=16) as theirs,
    ):
        assert ours.model.to_bytes() == theirs.model.to_bytes()
        assert content(ours) == content(theirs)


@pytest.mark.parametrize(
    "labelled, options, metric, kept",
    [
        (False, {}, "l2", True),
        (False, {"metric": "cosine", "keep_vectors": "int8"}, "cosine", "int8"),
        (False, {"n_bits": 16}, "hamming", False),
        (False, {"keep_vectors": False}, "hamming", False),
        (True, {}, "hamming", False),
        (True, {"metric": "ip"}, "ip", True),
    ],
)
def test_build_chooses_the_metric_as_for_arrays(labelled, options, metric, kept):
    (LISTS if labelled else LISTS.drop(columns="label")).to_parquet("a.parquet")
    with build_from_files("index", "a.parquet", **options) as index:
        assert (index.metric, index.keep_vectors, len(index)) == (metric, kept, 40)


@pytest.mark.parametrize("text", ["a,b\n0.5,1.5\n", "label,a,b\nx,0.5,1.5\n"])
def test_a_file_of_one_row_makes_an_index(text):
    with build_from_files("index", write("a.csv", text)) as index:
        assert index.search([0.5, 1.5]).ids.tolist() == [0]


def test_ann_benchmarks_tells_its_metric():
    h5py = pytest.importorskip("h5py")
    for distance, train in {"angular": X, "hamming": X > 0, "jaccard": X > 0}.items():
        with h5py.File(f"{distance}.hdf5", "w") as file:
            file.update(train=train, test=train[:3])
            file.attrs["distance"] = distance
    with build_from_files("a", "angular.hdf5") as index:
        assert index.metric == "cosine"
    with build_from_files("b", "hamming.hdf5") as index:
        assert index.sample(40).codes.tolist() == np.packbits(X > 0, axis=1).tolist()
    with pytest.raises(InputError, match="its distance is 'jaccard'"):
        build_from_files("c", "jaccard.hdf5")


def test_an_index_without_a_model_takes_named_features_in_any_order():
    rows = pd.DataFrame(X, columns=["width", "height", "depth", "mass"])
    rows[:20].to_csv("a.csv", index=False)
    rows[20:].iloc[:, ::-1].to_csv("b.csv", index=False)
    with HashIndex.create("index") as index:
        ingest(index, "a.csv")
        ingest(index, "b.csv")
        np.testing.assert_array_equal(index.sample(40).vectors, X)


def test_an_index_remembers_its_code_and_document_columns():
    with HashIndex.create("index", n_bits=16) as index:
        first = write("a.csv", "name,hash,body\nx,ffee,007\n")
        ingest(index, first, code_column="hash", document_column="body")
        ingest(index, write("b.csv", "name,hash,body\ny,abcd,8\n"))
        rows = index.sample(2)
    assert (rows.codes.tobytes().hex(), rows.documents) == ("ffeeabcd", ["007", "8"])
    assert rows.metadata == [{"name": "x"}, {"name": "y"}]


def test_the_sample_spans_sorted_files_and_keeps_a_rare_class():
    labels = np.repeat([0, 1, 2, 3, 4], [5000, 5000, 5000, 4997, 3])
    rows = np.random.default_rng(0).normal(size=(len(labels), 4)) + labels[:, None]
    np.savez("a.npz", X=rows[:9000], y=labels[:9000])
    np.savez("b.npz", X=rows[9000:], y=labels[9000:])
    with read_files(["a.npz", "b.npz"], batch_size=1000) as data:
        sample = data.sample(400)
    counts = np.bincount(sample.labels)
    assert counts[4] == 3 and counts[:4].min() > 90 and counts.sum() <= 500
    np.testing.assert_array_equal(sample.vectors, rows[sample.ids].astype(np.float32))
    assert sample.labels == labels[sample.ids].tolist()
    assert train_from_files(["a.npz", "b.npz"], sample=400).classes == [0, 1, 2, 3, 4]


def test_a_failed_build_leaves_nothing():
    LISTS.assign(id=[*range(39), 0]).to_parquet("a.parquet")
    with pytest.raises(InputError, match="row 40"):
        build_from_files("index", "a.parquet", model=model(), batch_size=7)
    assert [path.name for path in Path().iterdir()] == ["a.parquet"]

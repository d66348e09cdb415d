"""The commands on an index of vectors that has no model, against NumPy."""

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hashdb import HashIndex

X = np.random.default_rng(0).normal(size=(60, 6)).astype(np.float32)
X[50:52] = X[7], 2 * X[8]
Q = np.random.default_rng(1).normal(size=(4, 6)).astype(np.float32)
AT = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def notes(run):
    np.save("q.npy", Q)
    metadata = [{"n": n, "tags": ["a", "b"], "at": AT, "file": {"page": n}} for n in range(60)]
    with HashIndex.create("notes", metric="cosine") as index:
        index.add(X, documents=[f"text {n}" for n in range(60)], metadata=metadata)


def column(answers, name):
    return [[hit[name] for hit in answer["hits"]] for answer in answers]


@pytest.mark.parametrize(
    "options, apart",
    [
        ("", cdist(Q, X, "cosine")),
        ("--metric l2 --recall 1", cdist(Q, X)),
        ("--metric ip", -Q @ X.T),
    ],
)
def test_search_by_each_metric(run, options, apart):
    answers = run.json(f"search notes q.npy -k 3 {options}")
    assert np.allclose(column(answers, "distance"), np.sort(apart)[:, :3], atol=1e-5)
    found = np.array(column(answers, "id"))
    assert np.allclose(np.take_along_axis(apart, found, 1), np.sort(apart)[:, :3], atol=1e-5)
    assert column(answers, "document") == [[f"text {n}" for n in row] for row in found]


def test_within(run):
    answers = run.json("search notes q.npy -k 60 --within 0.4 --brief")
    wanted = [np.flatnonzero(row <= 0.4).tolist() for row in cdist(Q, X, "cosine")]
    assert list(map(sorted, column(answers, "id"))) == wanted


def test_stored_rows_as_queries(run):
    first, second, third = cdist(X[:1], X, "cosine")[0].argsort()[:3].tolist()
    assert column(run.json("search notes --id 0 -k 2"), "id") == [[first, second]]
    assert column(run.json("search notes --like 0 --like 7 -k 1"), "id") == [[second], [50]]
    assert column(run.json(f"search notes --like 0 -k 1 --exclude {second}"), "id") == [[third]]


def test_any_metadata_is_shown(run):
    metadata = {"n": 3, "tags": ["a", "b"], "at": AT.isoformat(), "file": {"page": 3}}
    row = {"id": 3, "metadata": metadata, "document": "text 3", "vector": X[3].tolist()}
    assert run.json("get notes 3") == [row]
    headings, cells = (re.split(" {2,}", line.strip()) for line in run("get notes 3").splitlines())
    shown = {"id": "3", "n": "3", "tags": "a, b", "at": AT.isoformat(), "file": '{"page": 3}'}
    assert dict(zip(headings, cells, strict=True)) == shown | {"document": "text 3"}
    assert run("search notes --like 7 -k 1").split()[-2:] == ["text", "50"]


def test_duplicates_by_vectors(run):
    assert run.json("duplicates notes --confirm 0.9999") == [[7, 50], [8, 51]]
    assert run.json("duplicates notes --confirm 0.9999 --where n!=7 --pairs") == [[8, 51]]
    assert run.json("duplicates notes --metric l2 --distances") == [[7, 50, 0]]
    assert run("duplicates notes --where 'n<50'") == "No duplicates.\n"


def test_evaluate_without_labels(run, shop):
    assert run("evaluate notes q.npy").split()[-3:] == ["4", "10", "1.000"]
    wanted = shop.index.evaluate(shop.Q).recall
    assert run.json("evaluate shop queries.npz --neighbours")["recall"] == wanted < 1


@pytest.mark.parametrize("name", ["notes", "empty"])
def test_info_and_report_need_no_model(run, name):
    HashIndex.create("empty", metric="cosine").close()
    assert re.search(r"model +none\n +metric +cosine\n +recall +exact", run(f"info {name}"))
    run(f"report {name}")
    assert "<td>cosine</td>" in Path(f"{name}.html").read_text("utf-8")


@pytest.mark.parametrize(
    "line, message",
    [
        ("search notes --code 00", "has no model"),
        ("search notes q.npy --radius 2", "has no model"),
        ("prune notes --bits 8 --yes", "has no model"),
        ("classify notes q.npy", "no label"),
    ],
)
def test_what_needs_codes_or_labels_says_so(run, line, message):
    assert message in run.error(line)

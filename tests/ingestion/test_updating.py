"""A file of changes alters the fields that it names, and nothing else."""

import pytest

from hashdb import update_from_files
from hashdb.ingestion import InputError
from tests.ingestion.samples import X, content, empty_index, write


@pytest.fixture
def index():
    with empty_index() as index:
        metadata = {"n": [1, 2, 3], "t": ["a", "b", "c"]}
        index.add(X[:3], labels=["x", "y", "z"], metadata=metadata, documents=["0", "1", "2"])
        yield index


@pytest.mark.parametrize("batch_size", [1, 9])
def test_json_clears_a_null_and_leaves_an_absent_key(index, batch_size):
    rows = """{"id": 0, "n": 9}
        {"id": 1, "t": null, "label": "new"}
        {"id": 2, "body": "text", "t": ["c", "d"]}
        {"id": 0, "n": 10, "label": null}"""
    file = write("a.jsonl", rows)
    assert update_from_files(index, file, document_column="body", batch_size=batch_size) == 4
    rows = index.get([0, 1, 2])
    assert rows.metadata == [{"n": 10, "t": "a"}, {"n": 2}, {"n": 3, "t": ["c", "d"]}]
    assert (rows.labels.tolist(), rows.documents) == ([None, "new", "z"], ["0", "1", "text"])


@pytest.mark.parametrize(
    "text, message",
    [
        ("id,n\n0,5\n7,5\n", "row 2: no stored row has the id 7"),
        ("id,n\n0,5\n1,many\n", "row 2: column 'n' holds int values"),
        ("n,t\n5,a\n", "it has no ids"),
        ("id\n0\n", "only ids"),
        ('id,embedding\n0,"[1.5,2,3,4]"\n', "cannot change vectors"),
    ],
)
def test_a_bad_file_changes_nothing(index, text, message):
    before = content(index)
    with pytest.raises(InputError, match=message):
        update_from_files("index", write("a.csv", text), batch_size=1)
    assert content(index) == before

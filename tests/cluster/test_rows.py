"""Documents, rich metadata and filters through shards, and writes that run late."""

from datetime import UTC, date, datetime
from uuid import uuid4

import numpy as np
import pytest

from hashdb import ConflictError, HashIndex
from hashdb.cluster import ShardedIndex
from hashdb.cluster.receipts import KEPT_TOKENS, Receipt
from hashdb.cluster.shards import Shards
from hashdb.errors import caller_names
from tests.cluster.reference import ids_in_shard

(A, B), (C, D) = ids_in_shard(0, 2), ids_in_shard(1, 2)
METADATA = {
    A: {"tags": ["red", "new"], "at": datetime(2024, 3, 1, 12, tzinfo=UTC), "size": 1, "rare": 1},
    B: {"tags": [], "at": date(2024, 3, 2), "size": 2, "file": {"page": 3}},
    C: {"tags": ["red"], "at": datetime(2024, 3, 3, 12), "size": "large"},
    D: {"size": "small", "file": {"name": "a"}},
}
DOCUMENTS = ["one", "two", None, None]


@pytest.fixture
def index(client, path):
    with ShardedIndex.create(client, path) as index:
        for id, vector, text in zip(METADATA, np.eye(4), DOCUMENTS, strict=True):
            index.add(vector, ids=id, metadata=METADATA[id], documents=text)
        yield index


def test_values_come_back_as_given_and_filters_see_all_shards(index):
    rows = index.get([D, A, C, B])
    assert rows.metadata == [METADATA[id] for id in (D, A, C, B)]
    assert rows.documents == [None, "one", None, "two"]
    assert index.columns["size"] == "mixed"
    for where, expected in [
        ({"tags": "red"}, {A, C}),
        ({"tags": {"$contains": "new"}}, {A}),
        ({"at": {"$gte": "2024-03-02"}}, {B, C}),
        ({"file.page": 3}, {B}),
        ({"size": "large"}, {C}),  # shard 0 has only numbers there
        ({"size": {"$lt": 2}}, {A}),
        ({"$not": {"rare": 1}}, {B, C, D}),
        ({"typo": 1}, set()),
    ]:
        hits = index.search(np.ones(4), where=where, include="metadata")
        assert dict(zip(hits.ids, hits.metadata, strict=True)) == {i: METADATA[i] for i in expected}
    with pytest.raises(TypeError, match="'rare' holds int"):
        index.count({"rare": "a"})


def test_delete_judges_a_field_by_the_rows_of_all_shards(index):
    assert index.absent_fields({"rare": 1, "file.name": "a", "typo": 1}) == ["typo"]
    for where in ({"typo": {"$ne": 1}}, {"$or": [{"size": 1}, {"file.typo": {"$exists": False}}]}):
        with pytest.raises(ValueError, match="typo"):
            index.delete(where=where)
    assert (index.delete(where={"typo": 1}), len(index)) == (0, 4)
    assert index.delete([A, C], where={"rare": {"$ne": 1}}) == 1
    assert index.delete(where={"file.name": {"$exists": False}}) == 2
    assert index.sample(9).ids.tolist() == [D]


def test_update_changes_only_what_it_names(index):
    changes = [{"size": None}, {"tags": ["blue"]}, {"new": 1}, {"new": 2}]
    index.update([A, C, D, D], metadata=changes, documents=["1", "3", "x", "4"])
    index.update(B, metadata={"tags": ["old"]}, labels="kept")
    rows = index.get([A, B, C, D])
    assert rows.documents == ["1", "two", "3", "4"]
    assert rows.labels.tolist() == [None, "kept", None, None]
    assert rows.metadata == [
        {name: value for name, value in METADATA[A].items() if name != "size"},
        METADATA[B] | {"tags": ["old"]},
        METADATA[C] | {"tags": ["blue"]},
        METADATA[D] | {"new": 2},
    ]
    assert index.classify(np.ones(4), where={"size": {"$ne": "large"}}).labels == "kept"
    index.update([], labels=[])
    assert index.add([]).size == index.delete([]) == 0


def test_a_uuid_goes_to_the_shard_of_its_text(client, path):
    index, ids = ShardedIndex.create(client, path), [uuid4() for _ in range(8)]
    index.add(np.eye(8), ids=ids)
    assert index.contains(list(map(str, ids))).all()
    assert len(index.search(like=ids[0], exclude=ids[1:3]).ids) == 5


def test_a_worker_names_arguments_as_the_caller_does(index):
    with caller_names.set({"like=": "--id"}), pytest.raises(ValueError, match="--id"):
        index.search()


def test_a_late_second_run_of_a_write_leaves_newer_rows_alone(index, monkeypatch):
    ran, on_each = [], Shards.on_each
    with monkeypatch.context() as patch:
        patch.setattr(Shards, "on_each", lambda *call: ran.append(call) or on_each(*call))
        index.upsert(np.ones((2, 4)), ids=[A, C], documents=["old", "old"])
        index.update([A, C], documents=["older", "older"])
        assert index.delete([A, C]) + index.delete(where={"size": {"$exists": True}}) == 4
    index.add(np.eye(4), ids=[A, B, C, D], metadata={"size": 5}, documents=["new"] * 4)
    for call in ran:
        on_each(*call)
    assert index.get([A, B, C, D]).documents == ["new"] * 4


def test_a_write_is_refused_once_its_receipt_may_have_been_dropped(tmp_path):
    def write(number, mark):
        def add(checkpoint):
            return shard.add(codes="00", checkpoint=checkpoint)

        return Receipt(f"token {number}", "list").once(shard, mark, add)

    with HashIndex.create(tmp_path / "shard", n_bits=8) as shard:
        for number in range(KEPT_TOKENS + 2):
            write(number, Receipt("", "list").mark(shard))
        assert write(2, "token 1") is None
        for number, mark in [(0, None), (1, "token 0")]:
            with pytest.raises(ConflictError, match="overtook"):
                write(number, mark)
        assert len(shard) == KEPT_TOKENS + 2

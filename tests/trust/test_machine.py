"""Random sequences of every operation, against a plain dict and NumPy."""

import datetime as dt
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from hashdb import DuplicateIdError, HashIndex
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.operations import upkeep
from hashdb.operations import zones as zoning
from hashdb.store import payloads, rows, writer
from tests.store.reference import matches, values_at
from tools.workload import MODEL_BITS, VECTORS, model, prune_report

SEEDS = st.integers(0, 2**32)
SIZES = st.sampled_from([1, 3, 40, 0, 600])
VALUES = {
    "number": [-(2**40), -1, 0, 1, 2, 7],
    "real": [-1.5, 0.0, 2.0, 2.25, 1e300],
    "text": ["", "a", "a\0", "ab", "é", "索"],
    "flag": [False, True],
    "label": [0, 1, 2, 3, 50],
    "any": [1, 2.5, "a", "long" * 99, dt.date(2024, 3, 1), [], ["a", 7], {"page": 1}],
}
OPERANDS = VALUES | dict.fromkeys(["any", "any.page"], (1, 7, "a", "long" * 99, "2024-03-01"))
DOCUMENTS = ["", "a note", "é" * 300, "long " * 2000]


def conditions(field):
    value = st.sampled_from(OPERANDS[field])
    return st.one_of(
        st.tuples(st.sampled_from(["$eq", "$ne", "$lt", "$lte", "$gt", "$gte"]), value),
        st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(value, max_size=3)),
        st.tuples(st.just("$exists"), st.booleans()),
    ).map(lambda test: {field: dict([test])})


FILTERS = st.recursive(
    st.one_of(*map(conditions, OPERANDS)),
    lambda inner: st.dictionaries(
        st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2), min_size=1
    ),
    max_leaves=3,
)


@dataclass(frozen=True)
class Row:
    vector: int  # its position in VECTORS
    label: int | None
    metadata: dict
    document: str | None

    @property
    def labels(self):
        return [] if self.label is None else [self.label]


def pick(rng, values, n):
    """`n` of the values or None, with their Python types."""
    options = [*values, None]
    return [options[position] for position in rng.integers(len(options), size=n)]


def present(metadata):
    return {name: value for name, value in metadata.items() if value is not None}


class Machine(RuleBasedStateMachine):
    first_rows = 0
    zoned_rows = 0  # the most that any example has had
    was_sweeping = False  # whether any step has ended in the middle of a sweep

    @initialize(
        ids=st.sampled_from(["automatic", "int", "text"]),
        keep_vectors=st.booleans(),
        stage_bytes=st.sampled_from([writer.STAGE_BYTES, 0, 20_000]),
        hurried=st.booleans(),
    )
    def create(self, ids, keep_vectors, stage_bytes, hurried):
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(writer, "STAGE_BYTES", stage_bytes)
        if hurried:  # folds and sweeps come early, and stay unfinished
            self.patch.setattr(rows, "TAIL_BLOCKS", 3)
            self.patch.setattr(rows, "FOLD_SECONDS", 0)
            self.patch.setattr(rows, "SMALL_UPDATE", 50)
            self.patch.setattr(payloads, "_BLOCK_BYTES", 12_000)
            self.patch.setattr(upkeep, "_is_wasteful", lambda header: header.n_deleted > 0)
            self.patch.setattr(upkeep, "SWEEP_SECONDS", 0)
            self.patch.setattr(upkeep, "_PASSED_PER_APPENDED", 1)
            self.patch.setattr(upkeep, "step_rows", lambda header: header.n_rows // 3 + 1)
        self.folder, self.copies = Path(tempfile.mkdtemp()), 0
        self.index = HashIndex.create(self.folder / "0", model(0), keep_vectors=keep_vectors)
        self.id_style, self.keep_vectors = ids, keep_vectors
        self.rows, self.next_id = {}, 0
        self.use_model(0)
        columns = {name: [] for name in VALUES if name != "label"}
        self.index.add(VECTORS[:0], metadata=columns)
        self.add(self.first_rows, 0)

    def teardown(self):
        if hasattr(self, "index"):
            with self.index:
                self.patch.undo()
                self.read_everything()
            shutil.rmtree(self.folder)

    def use_model(self, number):
        self.bits = np.unpackbits(model(number).transform(VECTORS), axis=1)[:, : MODEL_BITS[number]]

    def some_ids(self, rng, n):
        """Ids from a small range, so that they repeat and are often stored."""
        numbers = rng.integers(-5, 2 * n + len(self.rows) + 5, size=n).tolist()
        return [f"ключ {n}" for n in numbers] if self.id_style == "text" else numbers

    def stored_ids(self, rng, n):
        ids = list(self.rows)
        return [ids[position] for position in rng.integers(len(ids), size=n)] if ids else []

    def insert(self, call, ids, n, rng, **more):
        vectors, labels = rng.integers(len(VECTORS), size=n), pick(rng, VALUES["label"], n)
        names = [name for name in VALUES if name != "label" and rng.random() < 0.6]
        columns = {name: pick(rng, VALUES[name], n) for name in names}
        dicts = [{name: columns[name][row] for name in names} for row in range(n)]
        metadata = dicts if rng.random() < 0.5 else columns
        documents = pick(rng, DOCUMENTS[: 4 if n < 100 else 3], n)
        more |= {"documents": documents} if rng.random() < 0.5 else {}
        documents = more.get("documents", [None] * n)
        returned = call(VECTORS[vectors], ids=ids, labels=labels, metadata=metadata, **more)
        ids = list(range(self.next_id, self.next_id + n)) if ids is None else ids
        assert returned.tolist() == ids
        for row, id in enumerate(ids):
            self.rows.pop(id, None)
            self.rows[id] = Row(vectors[row], labels[row], present(dicts[row]), documents[row])
        if self.id_style != "text":
            self.next_id = max(self.next_id, max(ids, default=-1) + 1)

    @rule(n=SIZES, seed=SEEDS)
    def add(self, n, seed):
        rng = np.random.default_rng(seed)
        new = [id for id in dict.fromkeys(self.some_ids(rng, 2 * n)) if id not in self.rows][:n]
        if self.id_style == "automatic":
            self.insert(self.index.add, None, n, rng)
        else:
            self.insert(self.index.add, new, len(new), rng)

    @precondition(lambda self: self.first_rows and len(self.rows) < 3 * BLOCK_ROWS)
    @rule(seed=SEEDS)
    def add_a_block(self, seed):
        self.add(BLOCK_ROWS, seed)

    @rule(n=SIZES, seed=SEEDS)
    def upsert(self, n, seed):
        rng = np.random.default_rng(seed)
        self.insert(self.index.upsert, self.some_ids(rng, n), n, rng)

    @precondition(lambda self: self.rows)
    @rule(seed=SEEDS)
    def add_a_stored_id(self, seed):
        rng = np.random.default_rng(seed)
        with pytest.raises(DuplicateIdError):
            self.insert(self.index.add, self.some_ids(rng, 2) + self.stored_ids(rng, 1), 3, rng)

    @rule(n=SIZES, seed=SEEDS)
    def interrupted_upsert(self, n, seed):
        def interrupt(*_):
            raise KeyboardInterrupt

        rng = np.random.default_rng(seed)
        with pytest.raises(KeyboardInterrupt):
            self.insert(
                self.index.upsert, self.some_ids(rng, n + 1), n + 1, rng, progress=interrupt
            )

    @rule(n=SIZES, seed=SEEDS, field=st.sampled_from([*VALUES, "fraction", "document"]))
    def update(self, n, seed, field):
        rng = np.random.default_rng(seed)
        ids = self.stored_ids(rng, n)
        choices = {**VALUES, "fraction": [0.5], "document": DOCUMENTS}[field]
        field, values = "number" if field == "fraction" else field, pick(rng, choices, len(ids))
        is_own = field in ("label", "document")
        change = {f"{field}s": values} if is_own else {"metadata": {field: values}}
        self.index.update(ids, **change)
        for id, value in zip(ids, values, strict=True):
            row = self.rows[id]
            if is_own:
                self.rows[id] = replace(row, **{field: value})
            else:
                self.rows[id] = replace(row, metadata=present({**row.metadata, field: value}))

    def selected(self, where, ids, distrusted=()):
        allowed = self.rows if ids is None else set(ids)
        return [
            id
            for id, row in self.rows.items()
            if id in allowed and matches(where or {}, row.metadata, row.labels, distrusted)
        ]

    def absent_fields(self):
        return [
            field
            for field in OPERANDS
            if all(values_at(field, row.metadata, row.labels) is None for row in self.rows.values())
        ]

    @rule(n=st.none() | SIZES, seed=SEEDS, where=st.none() | FILTERS)
    def delete(self, n, seed, where):
        ids = None if n is None and where else self.some_ids(np.random.default_rng(seed), n or 0)
        gone = self.selected(where, ids)
        if where and gone != self.selected(where, ids, self.absent_fields()):
            with pytest.raises(ValueError, match="no row has the field"):
                self.index.delete(ids, where=where)
            return
        assert self.index.delete(ids, where=where) == len(gone)
        for id in gone:
            del self.rows[id]

    @precondition(lambda self: self.bits.shape[1] > 8)
    @rule(seed=SEEDS)
    def prune(self, seed):
        rng, before = np.random.default_rng(seed), self.bits.shape[1]
        kept = rng.permutation(before)[: rng.integers(1, (before - 1) // 8 * 8 + 1)].tolist()
        self.index.apply_prune(prune_report(kept, before))
        self.bits = self.bits[:, kept]

    @rule(number=st.integers(0, len(MODEL_BITS) - 1), new_vectors=st.booleans(), seed=SEEDS)
    def reencode(self, number, new_vectors, seed):
        batches = None
        if new_vectors or not self.keep_vectors:
            rng = np.random.default_rng(seed)
            ids = np.array(list(self.rows), object)[rng.permutation(len(self.rows))]
            vectors = rng.integers(len(VECTORS), size=len(ids))
            batches = [(ids[part::3], VECTORS[vectors[part::3]]) for part in range(3)]
            for id, vector in zip(ids, vectors, strict=True):
                self.rows[id] = replace(self.rows[id], vector=vector)
        self.index.reencode(model(number), batches)
        self.use_model(number)

    @rule(action=st.sampled_from(["optimize", "vacuum", "reopen", "restore"]))
    def maintain(self, action):
        if action in ("optimize", "vacuum"):
            getattr(self.index, action)()
            return
        if action == "restore":
            self.copies += 1
            self.index.backup(self.folder / str(self.copies))
        self.index.close()
        self.index = HashIndex.open(self.folder / str(self.copies))

    def ranking(self, ids, query):
        vectors = [self.rows[id].vector for id in ids]
        distances = (self.bits != self.bits[query]).sum(axis=1)[vectors]
        order = np.argsort(distances, kind="stable").tolist()
        return distances[order].tolist(), [ids[position] for position in order]

    @rule(k=st.sampled_from([1, 10, 5000]), n=st.none() | SIZES, seed=SEEDS, where=FILTERS)
    def search(self, k, n, seed, where):
        rng = np.random.default_rng(seed)
        query, radius = rng.integers(len(VECTORS)), int(rng.integers(20))
        allowed = None if n is None else self.some_ids(rng, n)
        distances, ids = self.ranking(self.selected(where, allowed), query)
        hits = self.index.search(VECTORS[query], k, where=where, ids=allowed, include="metadata")
        assert (hits.distances.tolist(), hits.ids.tolist()) == (distances[:k], ids[:k])
        assert hits.metadata == [self.rows[id].metadata for id in ids[:k]]
        near = self.index.search_radius(VECTORS[query], radius, where=where, ids=allowed)
        assert near.ids.tolist() == ids[: np.searchsorted(distances, radius, "right")]

    @rule()
    def read_everything(self):
        self.index.check()
        assert [id for rows in self.index.batches(999) for id in rows.ids] == list(self.rows)
        self.compare(list(self.rows))

    def compare(self, ids):
        found, rows = self.index.get(ids), [self.rows[id] for id in ids]
        vectors = [row.vector for row in rows]
        labels = [None] * len(ids) if found.labels is None else found.labels.tolist()
        assert labels == [row.label for row in rows]
        assert found.metadata == [row.metadata for row in rows]
        assert found.documents == [row.document for row in rows]
        assert np.array_equal(found.codes, np.packbits(self.bits[vectors], axis=1))
        assert not self.keep_vectors or found.vectors.tobytes() == VECTORS[vectors].tobytes()

    @invariant()
    def agrees(self):
        """Reads after every step, so that stale cached addresses would show."""
        rng = np.random.default_rng(len(self.rows))
        assert len(self.index) == len(self.rows)
        probes = self.some_ids(rng, 20)
        assert self.index.contains(probes).tolist() == [id in self.rows for id in probes]
        self.compare(self.stored_ids(rng, 20))
        self.compare(self.stored_ids(rng, 1))
        type(self).was_sweeping |= self.index._header().sweep is not None
        query = rng.integers(len(VECTORS))
        distances, ids = self.ranking(list(self.rows), query)
        hits = self.index.search(VECTORS[query], 10)
        assert (hits.distances.tolist(), hits.ids.tolist()) == (distances[:10], ids[:10])
        type(self).zoned_rows = max(self.zoned_rows, self.index.stats()["zoned_rows"])


@pytest.mark.parametrize(("first_rows", "examples"), [(0, 25), (BLOCK_ROWS + 100, 4)])
def test_any_sequence_of_operations_agrees_with_a_dict(monkeypatch, first_rows, examples):
    monkeypatch.setattr(zoning, "MIN_ROWS", BLOCK_ROWS)
    monkeypatch.setattr(zoning, "STEP_ROWS", BLOCK_ROWS)
    machine = type("Machine", (Machine,), {"first_rows": first_rows})
    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=examples,
            stateful_step_count=25,
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert machine.zoned_rows >= first_rows // BLOCK_ROWS * BLOCK_ROWS


@pytest.mark.parametrize(
    ("ids", "first_rows"), [("automatic", BLOCK_ROWS + 600), ("int", 50), ("text", 1200)]
)
def test_writes_in_the_middle_of_sweeps_agree_with_a_dict(ids, first_rows):
    machine = type("Machine", (Machine,), {"first_rows": first_rows})()
    machine.create(ids, keep_vectors=True, stage_bytes=20_000, hurried=True)
    rng = np.random.default_rng(0)
    try:
        for seed in range(40):
            n, field = int(rng.choice([1, 1, 3, 40, 100])), str(rng.choice([*VALUES, "document"]))
            match rng.integers(6):
                case 0:
                    machine.add(n, seed)
                case 1:
                    machine.upsert(n, seed)
                case 2 | 3:
                    machine.update(n, seed, field)
                case _:
                    machine.delete(n, seed, None)
            machine.agrees()
            if seed % 8 == 7:
                machine.read_everything()
                machine.search(10, None, seed, {"any": {"$in": ["a", 1]}, "label": {"$ne": 1}})
    finally:
        machine.teardown()
    assert machine.was_sweeping

"""The commands that take --scheduler, against a scheduler and workers on loopback."""

from pathlib import Path

import pytest

from tests.cluster.processes import Machines


@pytest.fixture
def scheduler(tmp_path_factory):
    machines = Machines(tmp_path_factory.mktemp("machines").resolve(), 2)
    try:
        machines.start_missing()
        yield f"--scheduler {machines.address}"
    finally:
        machines.close()


def test_a_cluster_gives_what_one_machine_gives(run, shop, scheduler):
    training = "items.parquet --label-column kind --bits 8 --set solver=relaxed-weights"
    run(f"train local.model {training}")
    run(f"train spread.model {training} {scheduler}")
    assert Path("spread.model").read_bytes() == Path("local.model").read_bytes()

    answers = []
    for name, option in (("local", ""), ("sharded", scheduler)):
        run(f"create {name} --model local.model {option}")
        ingest = f"ingest {name} items.parquet --id-column sku --label-column kind {option}"
        assert [run.json(ingest)["added"] for _ in range(2)] == [300, 0]
        found = run.json(f"search {name} queries.npz -k 300 --where 'price<9' {option}")
        found += run.json(f"search {name} --id 007 --radius 1 {option}")
        answers.append([sorted(map(str, answer["hits"])) for answer in found])
    assert answers[0] == answers[1] and len(answers[0][0]) == 18
    assert not Path("sharded").exists()
    assert sum(shard["rows"] for shard in run.json(f"info sharded {scheduler}")["shards"]) == 300
    assert "shards" in run(f"info sharded {scheduler}")

    answers = []
    for name, option in (("near", ""), ("spread", scheduler)):
        run(f"create {name} --metric cosine {option}")
        run(f"ingest {name} items.parquet --id-column sku --label-column kind {option}")
        run(f"delete {name} --where 'price<9' {option}")
        found = run.json(f"search {name} queries.npz -k 5 --where 'kind!=3' {option}")
        votes = run.json(f"classify {name} queries.npz {option}")
        recall = run.json(f"evaluate {name} queries.npz {option}")["recall"]
        answers.append((found, [vote["label"] for vote in votes], recall))
    assert answers[0] == answers[1]

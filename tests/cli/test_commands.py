"""Each command against NumPy or the library call that it stands for."""

import io
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from hashdb import ITQ, Encoder, HashIndex


def distances(shop, Q):
    codes = shop.index.encode(shop.X)
    return np.unpackbits(shop.index.encode(Q)[:, None] ^ codes, axis=2).sum(axis=2)


def column(answers, name):
    return [[hit[name] for hit in answer["hits"]] for answer in answers]


def test_search_equals_numpy(run, shop):
    answers, apart = run.json("search shop queries.npz -k 4"), distances(shop, shop.Q)
    best = apart.argsort(axis=1, kind="stable")[:, :4]
    assert [answer["query"] for answer in answers] == list(range(20))
    assert column(answers, "id") == shop.rows.sku.to_numpy()[best].tolist()
    assert column(answers, "distance") == np.sort(apart)[:, :4].tolist()
    assert column(answers, "label") == shop.rows.kind.to_numpy()[best].tolist()
    assert (
        answers[0]["hits"][0]["metadata"] == shop.rows[["price", "new"]].iloc[best[0, 0]].to_dict()
    )


def test_search_prints_a_table(run, shop):
    lines = run("search shop --id 007 -k 1 --where price=3.5").splitlines()
    assert [line.split() for line in lines] == [
        ["query", "rank", "id", "distance", "label", "price", "new"],
        ["007", "1", "007", "0", "7", "3.5", "True"],
    ]


@pytest.mark.parametrize(
    "where, query",
    [
        ("--where 'price<20'", "price < 20"),
        ("--where 'price >= 20.5' --where label!=3", "price >= 20.5 and kind != 3"),
        ("--where new=true", "new"),
        ("""--where '{"label": {"$in": [1, 2]}}'""", "kind in (1, 2)"),
        ("--where 'price<0'", "price < 0"),
    ],
)
def test_filters(run, shop, where, query):
    wanted = shop.rows.query(query).sku.tolist()
    assert [row["id"] for row in run.json(f"get shop {where}")] == wanted
    assert sorted(column(run.json(f"search shop --id 007 -k 999 {where}"), "id")[0]) == wanted
    assert run.json(f"delete shop {where} --dry-run")["deleted"] == len(wanted)
    assert len(shop.index) == 300
    assert run.json(f"delete shop {where}")["rows"] == len(shop.index) == 300 - len(wanted)


def test_radius(run, shop):
    answers = run.json("search shop queries.npz --radius 3 --brief")
    wanted = [shop.rows.sku[row <= 3].tolist() for row in distances(shop, shop.Q)]
    assert list(map(sorted, column(answers, "id"))) == wanted


def test_rerank_from_stdin(run, shop):
    np.save(piped := io.BytesIO(), shop.Q[0])
    answers = run.json("search shop - --format npy -k 3 --rerank 300", piped.getvalue())
    exact = np.sort(np.linalg.norm(shop.X - shop.Q[0], axis=1))[:3]
    assert column(answers, "score")[0] == pytest.approx(exact)
    assert column(run.json("search shop --id 007 -k 1 --rerank 99"), "id") == [["007"]]


def test_get_and_delete_by_id(run, shop):
    first, second = run.json("get shop 010 --ids-file -", "007\r\n")
    assert (first["id"], second["id"], second["vector"]) == ("010", "007", shop.X[7].tolist())
    assert second["code"] == shop.index.encode(shop.X[7]).tobytes().hex()
    assert len(run("get shop --limit 3").splitlines()) == 4
    assert "Not in the index: 1 id" in run("delete shop 007 007 7")
    assert "007" not in shop.index and len(shop.index) == 299


def test_an_index_of_codes(run):
    Path("hashes.csv").write_text("id,phash\n5,00ff\n6,00fe\n7,f0f0\n8,00ff\n")
    run("build hashes hashes.csv --code-column phash")
    assert run.json("duplicates hashes") == [[5, 8]]
    assert run.json("duplicates hashes --radius 1 --pairs") == [[5, 6], [5, 8], [6, 8]]
    assert run.json("ingest hashes - --format csv", "id,phash\n9,f0f1\n")["rows"] == 5
    assert column(run.json("search hashes --code f0f0 -k 2"), "id") == [[7, 9]]
    assert column(run.json("search hashes hashes.csv -k 1"), "id") == [[5], [6], [7], [5]]
    assert "integer ids, got 'x'" in run.error("get hashes x")


def test_evaluate_and_info(run, shop):
    assert run.json("evaluate shop queries.npz -k 5") == asdict(
        shop.index.evaluate(shop.Q, shop.wanted, 5)
    )
    assert run.json("info shop") == shop.index.stats(health=True)
    assert re.search(r"rows +300\n +bits +32 \(4 bytes\)", run("info shop"))


def test_classify(run, shop):
    wanted = shop.index.classify(shop.Q, 5, where={"new": True})
    found = run.json("classify shop queries.npz -k 5 --where new=true")
    assert [row["label"] for row in found] == wanted.labels.tolist()
    assert [row["confidence"] for row in found] == wanted.confidence.tolist()
    lines = run("classify shop queries.npz").splitlines()
    assert lines[0].split() == ["query", "label", "confidence"]
    assert np.mean([int(line.split()[1]) for line in lines[1:]] == shop.wanted) > 0.8


def test_prune_asks_first(run, shop):
    plan = shop.index.prune(8, dry_run=True)
    assert run.json("prune shop --bits 8 --dry-run") == asdict(plan)
    for answer in ("n\n", ""):
        refused = run.result("prune shop --bits 8", answer)
        assert refused.exit_code == 1 and "Drop 24 bits" in refused.stderr
        assert re.search(rf"8 +{plan.precision_after:.3f} +#+ +chosen", refused.stdout)
        assert f"{plan.neighbours_kept:.0%} of the neighbours" in refused.stderr
        assert f"collisions in {plan.collisions_after:.0%}" in refused.stderr
    assert shop.index.n_bits == 32
    assert "Would" not in run("prune shop --bits 8", "y\n")
    assert shop.index.stats()["kept_bits"] == plan.kept_bits


def test_prune_with_queries(run, shop):
    goal = {"keep": 0.8, "keep_neighbours": 0.6}
    plan = shop.index.prune(queries=shop.Q, labels=shop.wanted, dry_run=True, **goal)
    done = run.json("prune shop queries.npz --keep 0.8 --keep-neighbours 0.6 --yes")
    assert done == asdict(plan) | {"applied": True}
    assert shop.index.n_bits == plan.n_bits


def test_train_create_and_ingest(run, shop):
    run("train model items.parquet --method itq --bits 24 --seed 3 --set pool=32")
    model = ITQ(24, pool=32, random_state=3).fit(shop.X)
    assert Encoder.load("model").to_bytes() == model.encoder_.to_bytes()
    run("create new --model model")
    assert run.json("ingest new items.parquet")["added"] == 300
    assert "Skipped 300 rows" in run("ingest new items.parquet")
    with HashIndex.open("new") as index:
        assert index.sample(300).codes.tolist() == model.transform(shop.X).tolist()


@pytest.mark.parametrize("source", ["", "items.parquet --ignore-column kind"])
def test_reencode_trains_on_the_stored_labels(run, shop, source):
    assert run.json(f"reencode shop {source} --bits 40")["model"]["classes"] == 10
    assert shop.index.n_bits == 40
    assert shop.index.sample(300).codes.tolist() == shop.index.encode(shop.X).tolist()


def test_reencode_guesses_no_ids(run, shop):
    ITQ(16, random_state=0).fit(shop.X).save("model")
    run("build new queries.npz --method lsh")
    assert "keeps no vectors" in run.error("reencode new --model model")
    assert "--row-numbers" in run.error("reencode new queries.npz --model model")
    run("reencode new queries.npz --model model --row-numbers")
    codes = Encoder.load("model").encode(shop.Q)
    assert run.json("get new 19")[0]["code"] == codes[19].tobytes().hex()


def test_upkeep_keeps_the_rows(run, shop):
    run("delete shop --where 'price>=10'")
    rows = run.json("get shop --limit 99")
    waiting = shop.index.stats()["deleted_rows"]
    assert run.json("optimize shop") == {"reclaimed": waiting}
    assert shop.index.stats()["deleted_rows"] == 0
    sizes = run.json("vacuum shop")
    assert sizes["file_bytes"] == Path("shop/data.mdb").stat().st_size < sizes["bytes_before"]
    run("backup shop copy")
    run("export copy rows.csv")
    run("build again rows.csv")
    assert run.json("check again") == {"ok": True, "rows": 20}
    assert run.json("get again --limit 99") == rows
    assert (
        run("export shop - --format csv").splitlines() == Path("rows.csv").read_text().splitlines()
    )


def test_demo(run):
    exact, long, short = run.json("demo kept")["results"]
    assert exact["recall"] == 1 > long["recall"]
    assert exact["precision"] < 0.9 < min(long["precision"], short["precision"])
    info = run.json("info kept")
    assert (info["rows"], info["n_bits"]) == (1500, 16)

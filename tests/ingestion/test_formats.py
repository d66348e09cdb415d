"""Every format gives the rows that were written, and a bad one is named."""

import bz2
import gzip
import json
import lzma
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hashdb.ingestion import InputError
from tests.ingestion.samples import FIELDS, LISTS, RECORDS, WIDE, X, read, write

CSV = WIDE.to_csv(index=False)
JSONL = LISTS.to_json(orient="records", lines=True)
ARRAYS = {name: np.array(FIELDS[name].tolist()) for name in FIELDS}
TABLES = {
    "lists.csv": lambda name: LISTS.to_csv(name, index=False),
    "arrays.csv": lambda name: FIELDS.assign(v=list(X)).to_csv(name, index=False),
    "scalars.csv": lambda name: FIELDS.assign(v=list(map(list, X))).to_csv(name, index=False),
    "wide.csv": lambda name: write(name, CSV),
    "numbered.csv": lambda name: FIELDS.join(pd.DataFrame(X)).to_csv(name, index=False),
    "shuffled.csv": lambda name: WIDE[list(reversed(WIDE.columns))].to_csv(name, index=False),
    "lists.tsv": lambda name: LISTS.to_csv(name, sep="\t", index=False),
    "german.csv": lambda name: WIDE.to_csv(name, sep=";", decimal=",", index=False),
    "windows.csv": lambda name: WIDE.to_csv(
        name, index=False, lineterminator="\r\n", encoding="utf-8-sig"
    ),
    "title.csv": lambda name: write(name, "Stock list\nMade in 2024\n\n" + CSV),
    "padded-title.csv": lambda name: write(name, f"Stock{',' * 9}\nyear,2024{',' * 8}\n" + CSV),
    "sep.csv": lambda name: write(name, "sep=;\n" + WIDE.to_csv(sep=";", index=False)),
    "blank-rows.csv": lambda name: write(name, "\n" + CSV + ",,,,,,,,,\n\n" + '"",' * 9 + '""'),
    "last-separator.csv": lambda name: WIDE.assign(**{"": None}).to_csv(name, index=False),
    "spaced-labels.csv": lambda name: WIDE.assign(label=WIDE.label + " ").to_csv(name, index=False),
    "line-ends.csv": lambda name: write(name, CSV.replace("\nsku1", "\r\nsku1")),
    "spaces.csv": lambda name: write(name, CSV.replace("\nsku1", "\n  \nsku1")),
    "quoted.tsv": lambda name: WIDE.to_csv(name, sep="\t", index=False, quoting=1),
    "bom.jsonl": lambda name: write(name, "\ufeff" + JSONL.replace("\n", "\r\n\n")),
    "spread.jsonl": lambda name: write(
        name, "\n".join(json.dumps(row, indent=1) for row in LISTS.to_dict("records"))
    ),
    "[a]*'$x.csv": lambda name: write(name, CSV),
    "rows.jsonl": lambda name: write(name, JSONL),
    "rows.json": lambda name: LISTS.to_json(name, orient="records", indent=2),
    "wide.jsonl": lambda name: write(name, WIDE.to_json(orient="records", lines=True)),
    "rows.csv.gz": lambda name: write(name, gzip.compress(CSV.encode())),
    "rows.csv.xz": lambda name: write(name, lzma.compress(CSV.encode())),
    "rows.jsonl.bz2": lambda name: write(name, bz2.compress(JSONL.encode())),
    "rows.jsonl.zst": lambda name: write(name, pa.compress(JSONL.encode(), "zstd", asbytes=True)),
    "lists.parquet": lambda name: LISTS.astype({"label": "category"}).to_parquet(name),
    "groups.parquet": lambda name: WIDE.to_parquet(name, row_group_size=9),
    "polars.parquet": lambda name: pl.DataFrame(ARRAYS | {"v": X}).write_parquet(name),
    "rows.npz": lambda name: np.savez_compressed(name, X=X, **ARRAYS),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(name):
    TABLES[name](name)
    vectors, records = read(name, batch_size=7)
    np.testing.assert_array_equal(vectors, X)
    assert [sorted(map(repr, row.items())) for row in records] == [
        sorted(map(repr, row.items())) for row in RECORDS
    ]


MATRICES = {
    "x.npy": lambda name: np.save(name, X),
    "fortran.npy": lambda name: np.save(name, np.asfortranarray(X, ">f8")),
    "images.npy": lambda name: np.save(name, X.reshape(-1, 2, 2)),
    "bare.csv": lambda name: np.savetxt(name, X, delimiter=","),
    "comment.csv": lambda name: np.savetxt(name, X, delimiter=",", header="a,b,c,d"),
    "spaces.txt": lambda name: np.savetxt(name, X),
    "savetxt.csv": lambda name: np.savetxt(name, X, delimiter=",", header="e0,e1,e2,e3"),
    "savetxt.txt": lambda name: np.savetxt(name, X, header="e0 e1 e2 e3"),
    "titled.csv": lambda name: np.savetxt(name, X, delimiter=",", header="My vectors"),
    "german.csv": lambda name: pd.DataFrame(X).to_csv(
        name, sep=";", decimal=",", header=False, index=False
    ),
    "view.parquet": lambda name: pq.write_table(
        pa.table({"v": pa.array(X.tolist(), pa.list_view(pa.float32()))}), name
    ),
    "pandas.csv": lambda name: pd.DataFrame(X).to_csv(name, index=False),
    "indexed.csv": lambda name: pd.DataFrame(X).to_csv(name),
    "bare.jsonl": lambda name: write(name, "\n".join(map(json.dumps, X.tolist()))),
    "x.fvecs": lambda name: np.insert(X.view("<i4"), 0, 4, axis=1).tofile(name),
}


@pytest.mark.parametrize("name", MATRICES)
def test_matrices(name):
    MATRICES[name](name)
    np.testing.assert_array_equal(read(name)[0], X)


@pytest.mark.parametrize("name", ["one.npy", "one.csv", "one.json"])
def test_a_single_vector(name):
    np.save("one.npy", X[0])
    write("one.csv", ",".join(map(str, X[0])))
    write("one.json", json.dumps(X[0].tolist(), indent=1))
    np.testing.assert_array_equal(read(name)[0], X[:1])


def test_bvecs():
    write("x.bvecs", b"\2\0\0\0\1\xff\2\0\0\0\3\4")
    assert read("x.bvecs")[0].tolist() == [[1, 255], [3, 4]]


def test_ann_benchmarks_gives_train_as_rows_and_test_as_queries():
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.hdf5", "w") as file:
        file.update(train=X[:20], test=X[20:], neighbors=np.zeros((20, 3), int), distances=X[20:])
    vectors, records = read("a.hdf5")
    assert vectors.tolist() == X[:20].tolist() and records == [{}] * 20
    assert read("a.hdf5", queries=True)[0].tolist() == X[20:].tolist()


def test_an_archive_pairs_each_matrix_with_its_labels():
    np.savez("a.npz", X=X[:3], y=[5, 6, 7], Xq=X[3:5], yq=[8, 9])
    assert read("a.npz")[1] == [{"label": n} for n in (5, 6, 7)]
    assert read("a.npz", vector_column="Xq")[1] == [{"label": 8}, {"label": 9}]


def test_a_named_encoding():
    WIDE.to_csv("a.csv", index=False, encoding="utf-16")
    assert read("a.csv", encoding="utf-16")[1] == RECORDS
    with pytest.raises(InputError, match="encoding="):
        read("a.csv")


@pytest.mark.parametrize(
    "cells, ids",
    [
        (["1", "-2"], [1, -2]),
        (["1", "007"], ["1", "007"]),
        (["1e5", "2e5"], ["1e5", "2e5"]),
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["+1", "2"], ["+1", "2"]),
        (["1", "9" * 19], ["1", "9" * 19]),
    ],
)
def test_ids_keep_their_spelling(cells, ids):
    write("a.csv", "id,a,b\n" + "".join(f"{cell},0.5,1.5\n" for cell in cells))
    assert [row["id"] for row in read("a.csv")[1]] == ids


def test_a_kind_is_judged_on_every_row_of_every_file():
    write("a.csv", "id,n,e0,e1\n" + "".join(f"{n},{n},0.5,1.5\n" for n in range(70_000)))
    write("b.csv", "id,n,e0,e1\n007,2.5,0.5,1.5\n")
    assert repr(read(["a.csv", "b.csv"])[1][3]) == "{'id': '3', 'n': 3.0}"


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["1.0", "", "2.0"], [1, None, 2]),
        (["1", "-1", "NA"], [1, None, None]),
        (["['a', 'b']", "[]", "c"], [["a", "b"], [], ["c"]]),
        (["[1 2]", "3", "[-1]"], [[1, 2], [3], []]),
    ],
)
def test_labels(cells, labels):
    pd.DataFrame({"label": cells, "v": X[:3].tolist()}).to_csv("a.csv", index=False)
    assert [row["label"] for row in read("a.csv", unlabeled=-1)[1]] == labels


def test_an_indicator_matrix_gives_several_labels():
    np.savez("a.npz", X=X[:3], Y=np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool))
    assert [row["label"] for row in read("a.npz")[1]] == [[0, 2], [], [1]]


@pytest.mark.parametrize("labels_file", ["y.npy", "y.csv", "y.parquet"])
def test_side_files(labels_file):
    np.save("x.npy", X)
    write("ids.txt", "\r\n".join(FIELDS.id) + "\r\n\r\n")
    np.save("y.npy", ARRAYS["label"])
    FIELDS.label.to_csv("y.csv")
    FIELDS.to_parquet("y.parquet", row_group_size=11)
    records = read("x.npy", ids_file="ids.txt", labels_file=labels_file, batch_size=7)[1]
    assert records == FIELDS[["id", "label"]].to_dict("records")


def test_a_side_file_of_another_length():
    np.save("x.npy", X)
    with pytest.raises(InputError, match=r"ids.txt: it has 2 ids, but x.npy has 40 rows"):
        read("x.npy", ids_file=write("ids.txt", "a\nb\n"))


@pytest.mark.parametrize("name", ["a.npy", "words.npy", "a.csv", "a.txt", "a.parquet", "a.jsonl"])
def test_ready_made_codes(name):
    codes = np.array([[0, 0, 0, 0, 0, 0, 0, 7], [255, 1, 2, 3, 4, 5, 6, 0]], np.uint8)
    texts = [code.tobytes().hex() for code in codes]
    np.save("a.npy", codes)
    np.save("words.npy", codes.view(">u8").ravel().astype(np.uint64))
    write("a.csv", "\n".join(["phash", *texts]))
    write("a.txt", "\n".join(texts))
    pq.write_table(pa.table({"code": [code.tobytes() for code in codes]}), "a.parquet")
    write("a.jsonl", "\n".join(json.dumps({"bits": code}) for code in codes.tolist()))
    assert read(name, codes=True)[0].tolist() == codes.tolist()


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.csv", "a,b\n1,2\n3,x\n5,6\n", "a.csv, row 2: column 'b' has 'x'"),
        ("a.csv", "a,b\n1,2\n3,4\n5,\n", "a.csv, row 3: column 'b' lacks a value"),
        ("a.csv", "a,b\n1,2\n3,4\nnan,6\n", "a.csv, row 3: number 1 of the vector is nan"),
        ("a.csv", "a,b\n1,2\n3,4\n1e99,6\n", "a.csv, row 3: number 1 of the vector is inf"),
        ("a.csv", "a,b\n1,2\n3,4\n5,6,7\n", "a.csv: line 4 does not have the table's 2 cells"),
        ("a.csv", "a,b\n1\n3,4\n5,6\n", "a.csv: line 2 does not have the table's 2 cells"),
        ("a.csv", "1,2\n3,4,5\n6,7,8\n", "a.csv: line 2 does not have the table's 2 cells"),
        ("a.csv", "1,x,2\n3,4,5\n6,7,8\n", "has both numbers and 'x'"),
        ("a.csv", "0,1,2\n3,4,5\n6,7,8\n", "counts 0, 1 and so on, which may be names or values"),
        ("a.csv", "1,2,3\n0.3,0.4,0.5\n", "with header=True, or a row with header=False"),
        ("a.csv", "id,a,b\n1,1,2\n2,1,2\nTotal,2,4\n", "row 3: column 'id' has integer ids, but"),
        ("a.csv", "t,a,b\n2024-03-01,1,2\n2024-03-02,1,2\n3/3/24,1,2\n", "row 3: column 't' has"),
        ("a.csv", "t,a,b\n2024-03-01,1,2\n2024-02-31,1,2\n", "row 2: column 't' holds time"),
        ("a.csv", 'n,a,b\n"x,1,2\ny,1,2\nz",1,2\n', "line 2 has a quote that does not close"),
        ("a.csv", 'size,e0,e1,e2\n"[8,9]",0.5,1,2\n', "among size and the numbers e0, e1, e2"),
        ("a.csv", b"n,a,b\n" + b"x,1,2\n" * 2000 + b"\xe9,1,2\n", "row 2001: it is not UTF-8"),
        ("a.vec", "3 2\na 0.5 1\nb 0.5 1\n", "it has 2 words, but its first line counts 3"),
        ("a.txt", "a 0.5 1\nb 0.5 1 2\n", "row 2: column 'vector' has 3 numbers"),
        ("a.jsonl", '{"embedding": "cat", "a": 1, "b": 2}', "column 'embedding' has 'cat' where"),
        ("a.jsonl", '{"v": [1.5]}\n7\n', "a.jsonl, row 2: it is not one whole"),
        ("a.jsonl", '{"v": [1.5]}'.encode("utf-16"), "name its encoding"),
        ("a.json", '[{"v": [1.5]},\n{"v": [1', "line 2 column"),
        ("a.csv", "id,a,b\nx,1,2\ny,1,2\n,3,4\n", "a.csv, row 3: its id is missing"),
        ("a.csv", 'v\n"[1.5,2]"\n"[1.5,2]"\n"[1.5]"\n', "row 3: column 'v' has 1 numbers"),
        ("a.csv", "v\n[0.5 0.1 ... 0.2]\n", "NumPy shortened it"),
        ("a.csv", 'p,e0,e1\n1,1,2\n2,1,2\n"3,000",1,2\n', "row 3: column 'p' has numbers, but"),
        ("a.csv", "1,0.5,0.2\n2,0.1,0.3\n", "is its column 'column1' part of the vector?"),
        ("a.csv", "a,b,target\n0.5,0.2,1\n", "is its column 'target' part of the vector?"),
        ("a.csv", 'n,a,b\nx,1,2\n"y,1,2\nz,1,2\n', "quote"),
        ("a.csv", 'n,a,b\n"x,1,2\n"y",1,2\nz,1,2\n', "quote"),
        ("a.csv", "0.5\n1,2,3\n4,5,6\n", "line 2 does not have the table's 1 cells"),
        ("a.csv", "nm,400,410,420\nx,0.5,1.5,2.5\n", "counts 400, 410 and so on"),
        ("a.csv", "a,[0.1, 0.2, 0.3, 0.4]\nb,[0.4, 0.5, 0.6, 0.4]\n", "write each inside quotes"),
        ("a.csv", "a,b\nx,0.5,1\ny,1,2\n", "line 2 does not have the table's 2 cells, but 3"),
        ("a.csv", "a,a\n1,2\n", "2 of its columns are called 'a'"),
        ("a.csv", "a,b\n", "a header and no rows"),
        ("a.csv", "name\nx\n", "found no vector"),
        ("a.csv", "", "it is empty"),
        (
            "a.jsonl",
            '{"v": [1.5]}\n{"v": [1\n{"v": [1.5]}\n',
            "a.jsonl, row 2: it is not one whole",
        ),
        ("a.jsonl", '{"v": [1.5]}\n{"v": [1.5]}\n{}\n', "a.jsonl, row 3: column 'v' lacks"),
        ("a.jsonl", '{"a": [1.5], "b": [2.5]}', "choose the vector among a, b"),
        ("a.fvecs", "\1\0\0\0abcd\1\0\0\0ab", "a.fvecs, row 2: it is cut short"),
        ("a.npy", "text", "a.npy: it is not in NumPy's .npy format"),
        ("a.npz", "text", "a.npz: it is damaged"),
        ("a.parquet", "text", "a.parquet: it is damaged"),
        ("a.csv.gz", "text", "a.csv.gz: Not a gzipped file"),
        ("a.xlsx", "text", "save it as CSV"),
        ("a.data", "text", "its name does not tell its format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(name, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(write(name, text), batch_size=2)


def test_rows_of_plain_text_are_not_taken_for_a_title():
    codes, records = read(write("a.csv", ",phash\na,ffee\nb,abcd\n"), code_column="phash")
    assert (codes.tobytes().hex(), records) == ("ffeeabcd", [{"unnamed1": "a"}, {"unnamed1": "b"}])


def test_options_overrule_the_sniffer():
    write("a.csv", "My rows\n7;0,5;0,25\n8;1,5;2\n")
    options = {"separator": ";", "skip_rows": 1, "header": False, "id_column": "column1"}
    vectors, records = read("a.csv", **options)
    assert (vectors.tolist(), records) == ([[0.5, 0.25], [1.5, 2]], [{"id": 7}, {"id": 8}])


def test_text_column_keeps_what_looks_numeric():
    write("a.csv", 'p,zip,e0,e1\n1,10,1,2\n2,11,1,2\n"3,000",12,1,2\n')
    assert read("a.csv", text_column=["p", "zip"])[1][2] == {"p": "3,000", "zip": "12"}


def test_pickles_are_never_loaded():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    np.savez("a.npz", X=X[:1], notes=np.array([Trap()]))
    with pytest.raises(InputError, match=r"array 'notes'.*pickled"):
        read("a.npz")
    assert read("a.npz", ignore_column="notes")[1] == [{}]
    assert not Path("sprung").exists()


def test_files_must_agree():
    np.save("a.npy", X)
    np.save("b.npy", X[:, :3])
    with pytest.raises(InputError, match=r"b.npy has vectors of 3 numbers"):
        read(["a.npy", "b.npy"])
    with pytest.raises(InputError, match="named twice"):
        read(["a.npy", "./a.npy"])

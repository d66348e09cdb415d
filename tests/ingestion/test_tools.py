"""Files as pandas, Polars, PyArrow, NumPy and word-vector tools write them."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashdb import ingest
from hashdb.ingestion import InputError
from tests.ingestion.samples import FIELDS, LISTS, X, empty_index, read, write

WORDS = st.text('ab é,;\t"\n|', max_size=6).map("w{}".format)
TIMES = st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)).filter(lambda time: time.hour)
SCALARS = [
    (pa.bool_(), st.booleans()),
    (pa.int32(), st.integers(-(2**31), 2**31 - 1)),
    (pa.float64(), st.integers(-(10**6), 10**6).map(lambda n: n / 8)),
    (pa.string(), WORDS),
    (pa.timestamp("us"), TIMES),
    (pa.timestamp("ns", "UTC"), TIMES.map(lambda time: time.replace(tzinfo=UTC))),
]
NESTED = [
    (pa.list_(pa.string()), st.lists(WORDS, max_size=3)),
    (pa.list_(pa.int64()), st.lists(st.integers(-9, 9), max_size=3)),
    (
        pa.struct({"n": pa.int64(), "s": pa.string()}),
        st.fixed_dictionaries({"n": st.integers(0, 9), "s": WORDS}),
    ),
]


@st.composite
def tables(draw):
    n_rows = draw(st.integers(1, 4))
    columns = draw(st.lists(st.sampled_from(SCALARS + NESTED), min_size=1, max_size=4))
    return pa.table(
        {
            "pqrs"[n]: pa.array([draw(values | st.none()) for _ in range(n_rows)], type)
            for n, (type, values) in enumerate(columns)
        }
    )


def written_files(table, folder):
    """The table with vectors, by every tool in every format in which it can write it."""
    vectors = X[: len(table)]
    lists = table.append_column("embedding", pa.array(list(vectors)))
    frame = pd.DataFrame(lists.to_pylist())
    pq.write_table(lists, folder / "arrow.parquet")
    pl.from_arrow(lists).write_parquet(folder / "polars.parquet")
    pl.from_arrow(lists).write_ndjson(folder / "polars.jsonl")
    frame.to_parquet(folder / "pandas.parquet")
    frame.to_csv(folder / "pandas.csv", index=False)
    frame.to_csv(folder / "pandas.tsv", index=False, sep="\t")
    lists.to_pandas().to_csv(folder / "numpy-lists.csv", index=False)
    frame.to_json(folder / "pandas.json", orient="records", date_format="iso", date_unit="us")
    if not any(pa.types.is_nested(type) for type in table.schema.types):
        wide = pa.table(table.to_pydict() | {f"e{n}": vectors[:, n] for n in range(4)})
        pa.csv.write_csv(wide, folder / "arrow.csv")
        pl.from_arrow(wide).write_csv(folder / "polars.csv")
    return sorted(folder.iterdir())


@settings(max_examples=12)
@given(tables())
def test_the_same_table_gives_the_same_index(table):
    folder = Path(mkdtemp(dir="."))
    files, vectors = written_files(table, folder), X[: len(table)]
    expected = [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]
    with empty_index(folder / "index", keep_vectors=True, metric="l2") as index:
        for frame in (table, pl.from_arrow(table), table.to_pandas()):
            assert index.get(index.add(vectors, metadata=frame)).metadata == expected
        for file in files:
            found, records = read(file)  # on its own, so with no help from the stored kinds
            np.testing.assert_array_equal(found, vectors)
            assert [{k: v for k, v in row.items() if v is not None} for row in records] == expected
            first = index.next_id
            ingest(index, file)
            assert index.get(range(first, index.next_id)).metadata == expected


def test_dates_stay_dates_and_text_column_keeps_them_as_text():
    write("a.csv", "day,e0,e1\n2024-03-01,0.5,1\nNaT,0.5,1\n")
    assert read("a.csv")[1] == [{"day": date(2024, 3, 1)}, {"day": None}]
    assert read("a.csv", text_column="day")[1][0] == {"day": "2024-03-01"}


def test_lists_of_numpys_scalars():
    rows = {"tags": [list(np.array(["a", "b"]))], "n": [list(np.arange(2))], "embedding": [X[0]]}
    pd.DataFrame(rows).to_csv("a.csv", index=False)
    assert read("a.csv")[1] == [{"tags": ["a", "b"], "n": [0, 1]}]


def test_an_unknown_type_names_its_column():
    LISTS.assign(took=timedelta(1)).to_parquet("a.parquet")
    with pytest.raises(InputError, match=r"column 'took'.*duration.*ignore_column='took'"):
        read("a.parquet")
    assert len(read("a.parquet", ignore_column="took")[1]) == 40


@pytest.mark.parametrize(
    "values, expected",
    [
        (["n/a", 1249.99, 5], [None, 1249.99, 5.0]),
        (["n/a", "NA", ""], ["n/a", "NA", ""]),
        (["7", 7, [7], "n/a"], ["7", 7, [7], "n/a"]),
        (["'x", "true", "null", "[1]"], ["'x", "true", "null", "[1]"]),
        ([float("nan"), 1.5, float("inf")], [None, 1.5, float("inf")]),
        ([{"$date": "2024-03-01"}, {"a": None}], [{"$date": "2024-03-01"}, {"a": None}]),
        ([["x"], "NA", ""], [["x"], "NA", ""]),
        ([True, "None", False], [True, "None", False]),
        ([1, "", 2], [1, "", 2]),
        ([1, 2.5, 17 * 10**14], [1, 2.5, 17 * 10**14]),
        ([2.5, 17 * 10**17 + 1], [2.5, 17 * 10**17 + 1]),
        (["2024-03-01", "soon", "never"], ["2024-03-01", "soon", "never"]),
    ],
)
def test_json_values(values, expected):
    write("a.jsonl", "\n".join(json.dumps({"p": value, "v": [0.5, 1]}) for value in values))
    assert repr([row["p"] for row in read("a.jsonl")[1]]) == repr(expected)


@pytest.mark.parametrize("more", [{}, {"box": [0.5, 1.5]}])
def test_a_vector_of_integers_is_the_vector(more):
    fields = {"price": 1.5, "year": 2020} | more
    vectors, records = read(write("a.jsonl", json.dumps({"embedding": [1, -2, 5]} | fields)))
    assert (vectors.tolist(), records) == ([[1, -2, 5]], [fields])


def test_hashes_that_json_holds_as_numbers_are_not_hex():
    write("a.jsonl", '{"h": 1234}\n{"h": -1}\n')
    assert read("a.jsonl", code_column="h")[0].tobytes().hex() == f"{1234:016x}" + "ff" * 8


def test_pandas_keeps_a_range_of_ids_in_its_notes():
    frame = pd.DataFrame({"id": range(1001, 1007), "v": list(X[:6])}).set_index("id")
    frame.to_parquet("a.parquet")
    assert read("a.parquet", batch_size=4)[1] == [{"id": n} for n in range(1001, 1007)]
    frame.assign(part=[0, 1] * 3).to_parquet("parts", partition_cols=["part"])
    try:
        assert [row["id"] for row in read("parts")[1]] == [1001, 1003, 1005, 1002, 1004, 1006]
    except InputError as error:  # whether the ids are saved depends on PyArrow's version
        assert "reset_index()" in str(error)


def test_a_folder_of_partitions():
    rows = LISTS.assign(label=["a/b", "café", None, "x=y"] * 10, year=[9, 10] * 20)
    rows[["id", "label", "year", "embedding"]].to_parquet("parts", partition_cols=["year", "label"])
    Path("parts/_SUCCESS").touch()
    labels = [None if pd.isna(label) else label for label in rows.label]
    expected = {id: (labels[n], rows.year[n]) for n, id in enumerate(rows.id)}
    for files in ("parts", sorted(Path("parts").rglob("*.parquet"))):
        assert {row["id"]: (row["label"], row["year"]) for row in read(files)[1]} == expected
    assert read("parts")[1][0]["year"] == 9


@pytest.mark.parametrize(
    "titles", [['"Heroes', "b", 'single 12"'], ['"Weird Al" live', "b", "c"], ["a", "b", '"c']]
)
def test_quotes_in_plain_tsv_are_text(titles):
    lines = [f"{title}\t{n}.5\t1.5\n" for n, title in enumerate(titles)]
    vectors, records = read(write("a.tsv", "title\te0\te1\n" + "".join(lines)))
    assert (vectors[:, 0].tolist(), [row["title"] for row in records]) == ([0.5, 1.5, 2.5], titles)


def test_an_option_decides_about_quotes():
    write("a.csv", 'n,a,b\n"x,1,2\ny",1,2\n')
    assert read("a.csv", quotes=False)[1] == [{"n": '"x'}, {"n": 'y"'}]
    assert read("a.csv", quotes=True)[1] == [{"n": "x,1,2\ny"}]


def test_a_column_has_one_role():
    np.savetxt("a.csv", np.c_[X, np.arange(40)], delimiter=",")
    vectors, records = read("a.csv", label_column="column5", vector_column="column*")
    assert (vectors.tolist(), records[3]) == (X.tolist(), {"label": 3})
    assert read("a.csv", ignore_column="column5", vector_column="column*")[0].shape == (40, 4)
    with pytest.raises(InputError, match="both label_column= and vector_column= name it"):
        read("a.csv", label_column="column5", vector_column=["column1", "column5"])


@pytest.mark.parametrize("name, top, end", [("glove.txt", "", ""), ("fasttext.vec", "7 4\n", " ")])
def test_word_vectors(name, top, end):
    words = ["the", ",", '"', "1990", "nan", ". . .", "'s"]
    lines = [f"{word} {' '.join(map(str, X[n]))}{end}\n" for n, word in enumerate(words)]
    vectors, records = read(write(name, top + "".join(lines)), batch_size=3)
    assert (vectors.tolist(), records) == (X[:7].tolist(), [{"id": word} for word in words])


@pytest.mark.parametrize("header", [None, False])
def test_the_embedding_projectors_files(header):
    np.savetxt("vecs.tsv", X[:3], delimiter="\t")
    names = ["New York", '"Heroes', "a, b"]
    records = read("vecs.tsv", ids_file=write("meta.tsv", "\n".join(names)), header=header)[1]
    assert records == [{"id": name} for name in names]


def test_a_header_is_not_taken_for_a_missing_value():
    np.save("x.npy", X[:3])
    with pytest.raises(InputError, match="it has 2 labels"):
        read("x.npy", labels_file=write("y.csv", "label\na\nb\n"))


@pytest.mark.parametrize("labels", [["a", None, "b"], [1, 2, None], [None, 1, 2]])
def test_a_single_column_of_labels_with_a_gap(labels):
    np.save("x.npy", X[:3])
    pd.DataFrame({"label": labels}).to_csv("y.csv", index=False)
    assert read("x.npy", labels_file="y.csv")[1] == [{"label": label} for label in labels]


def test_a_record_array_of_many_fields():
    rows = np.random.default_rng(0).random((3, 768), np.float32)
    np.save("a.npy", rows.view([(f"e{n}", "f4") for n in range(768)])[:, 0])
    np.testing.assert_array_equal(read("a.npy")[0], rows)


def test_hdf5_groups_and_labels_of_any_length():
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.h5", "w") as file:
        file["data/embeddings"], file["data/ids"] = X[:3], FIELDS.id[:3].tolist()
        file["notes/phase"] = np.zeros(9, complex)
        labels = file.create_dataset("data/labels", (3,), h5py.vlen_dtype(np.int32))
        labels[0], labels[2] = [4, 5], [6]
    vectors, records = read("a.h5")
    assert vectors.tolist() == X[:3].tolist() and records[0] == {"id": "007", "label": [4, 5]}
    assert [row["label"] for row in records[1:]] == [[], [6]]

"""A file that could be misread gives the right values, or a refusal that names the option."""

import json

import numpy as np
import pandas as pd
import pytest

from hashdb import build_from_files, ingest, update_from_files
from hashdb.ingestion import InputError
from tests.ingestion.samples import X, empty_index, read, write


def column(name, cells):
    return write(name, "p,e0,e1,e2,e3\n" + "".join(f"{cell},0.5,1,2,3\n" for cell in cells))


def stored(index):
    return [row.get("p") for row in index.get(range(len(index))).metadata]


@pytest.mark.parametrize("vector", ["[0.1,0.2]", "[1,2]"])
def test_a_quoted_comma_is_no_decimal_comma(vector):
    write("a.csv", f'id,sizes,price,embedding\n1,"8,10",1.125,"{vector}"\n')
    assert read("a.csv")[1] == [{"id": 1, "sizes": "8,10", "price": 1.125}]


def test_decimal_commas_between_commas():
    pd.DataFrame(X).add_prefix("e").assign(p=2.5).to_csv("a.csv", decimal=",", index=False)
    vectors, records = read("a.csv")
    assert (vectors.tolist(), records[0]) == (X.tolist(), {"p": 2.5})


@pytest.mark.parametrize("fmt", ["%.18e", "%.4f"])
@pytest.mark.parametrize("place", [0, 4])
def test_whole_numbers_beside_the_vector(fmt, place):
    np.savetxt("a.csv", np.insert(X, place, np.arange(40) % 3, axis=1), fmt, ",")
    with pytest.raises(InputError, match=f"'column{place + 1}' part of the vector"):
        read("a.csv")
    vectors, records = read("a.csv", label_column=f"column{place + 1}")
    assert (vectors.tolist(), records[2]) == (X.tolist(), {"label": 2})


def test_a_named_index_is_not_part_of_the_vector():
    frame = pd.DataFrame(X[:3], columns=list("wxyz"), index=pd.Index([10, 25, 30], name="item"))
    frame.to_parquet("a.parquet")
    vectors, records = read("a.parquet")
    assert (vectors.tolist(), records[1]) == (X[:3].tolist(), {"item": 25})
    frame.to_csv("a.csv")
    frame.reset_index().to_parquet("b.parquet")
    for name in ("a.csv", "b.parquet"):
        with pytest.raises(InputError, match="'item' part of the vector"):
            read(name)


@pytest.mark.parametrize("names", [range(1, 5), [400.0, 402.0, 404.0, 406.0], [0.4, 0.3, 0.2, 0.1]])
@pytest.mark.parametrize("rows", [X, (X * 99).astype(int)], ids=["floats", "ints"])
def test_evenly_spaced_numbers_may_be_a_header(names, rows):
    pd.DataFrame(rows, columns=names).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="header=True, or a row with header=False"):
        read("a.csv")
    assert len(read("a.csv", header=True)[0]) == 40


@pytest.mark.parametrize("text", ["1,2,3\n4,5,6\n", "7,7,7\n1,9,4\n"])
def test_evenly_spaced_rows(text):
    assert len(read(write("a.csv", text))[0]) == 2


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_integers_of_one_length_may_be_the_vector(name):
    def save(lists):
        frame = pd.DataFrame({"scores": [[0.5, 0.25]] * 2, "vec": lists})
        frame.to_json("a.jsonl", orient="records", lines=True)
        frame.to_csv("a.csv", index=False)
        frame.to_parquet("a.parquet")
        return name

    with pytest.raises(InputError, match="among scores, vec with vector_column"):
        read(save([[1, 2, 3], [4, -5, 6]]))
    assert read(save([[1, 2, 3], [4]]))[0].tolist() == [[0.5, 0.25]] * 2


def test_a_longer_vector_is_not_cut():
    short = write("a.csv", "id,e0,e1,e2\n1,0.5,1.5,2.5\n")
    long = write("b.csv", "id,e0,e1,e2,e3\n2,0.5,1.5,2.5,3.5\n")
    with pytest.raises(InputError, match="also has e3"):
        read([short, long])
    with build_from_files("index", short, metric="cosine") as index:
        with pytest.raises(InputError, match="also has e3"):
            ingest(index, long)
        ingest(index, long, vector_column="e[012]")
        ingest(index, write("c.csv", "id,e0,e1,e2,e3\n3,0.5,1.5,2.5,4.5\n"))
        assert index.get([2, 3]).metadata == [{"e3": 3.5}, {"e3": 4.5}]


def test_a_column_of_gaps_has_no_kind_yet():
    with empty_index() as index:
        ingest(index, column("a.csv", ["NA", "NA"]))
        ingest(index, column("b.csv", [9.5, 100]))
        assert stored(index) == [None, None, 9.5, 100]


def test_each_cell_of_a_mixed_column_has_its_own_kind():
    with empty_index() as index:
        index.add(X[:5], metadata=[{"p": value} for value in (1, "a", 2, 3, 4)])
        update_from_files(index, write("a.csv", "id,p\n0,5\n1,b\n2,007\n3,True\n4,2.5\n"))
        assert repr(stored(index)) == repr([5, "b", "007", True, 2.5])


@pytest.mark.parametrize("values", [[1, 2.5, 17 * 10**14], [1, "", 2], [["x"], "NA", ""]])
def test_json_values_are_stored(values):
    write("a.jsonl", "\n".join(json.dumps({"p": p, "v": X[0].tolist()}) for p in values))
    with empty_index() as index:
        ingest(index, "a.jsonl")
        assert stored(index) == values


def test_a_long_integer_among_floats():
    assert read(column("a.csv", [2.5, 17 * 10**14]))[1] == [{"p": 2.5}, {"p": 1.7e15}]


def test_a_word_among_numbers():
    with pytest.raises(InputError, match=r"row 2: column 'p' has numbers.*text_column='p'"):
        read(column("a.csv", [5, "unknown", 100]))
    for cells in (["1984", "Emma", "Dune"], ["7", "8", "9", "A12", "none"]):
        assert read(column("a.csv", cells))[1] == [{"p": cell} for cell in cells]

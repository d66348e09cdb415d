"""Files and Dask arrays are read and encoded on the workers."""

import dask.array as da
import numpy as np
import pytest
from distributed import get_worker
from numpy.testing import assert_array_equal

from hashdb import DuplicateIdError, HashIndex, ingest
from hashdb.cluster import ShardedIndex
from hashdb.ingestion import InputError
from tests.cluster.reference import write_parquet


@pytest.fixture
def index(client, path, digits):
    with ShardedIndex.create(client, path, digits.model) as index:
        yield index


def on_a_worker(block):
    get_worker()  # raises anywhere else
    return block


def test_files_give_the_rows_that_one_index_gets(index, tmp_path, digits):
    files = write_parquet(tmp_path, digits.X, 5, kind=digits.y, ink=digits.X.sum(axis=1))
    steps = []
    report = index.ingest(
        files, label_column="kind", batch_size=100, progress=lambda *step: steps.append(step)
    )
    with HashIndex.create(tmp_path / "single", digits.model) as single:
        assert report == ingest(single, files, label_column="kind")
        expected = next(single.batches())
    assert index.get(expected.ids).to_frame().equals(expected.to_frame())
    assert steps[-1] == ("adding", 1797, 1797)

    files[0].touch()
    assert index.ingest(files, label_column="kind").added == 0
    assert len(index) == 1797
    assert index.ingest(files[:1], label_column="kind", again=True).added == 360
    assert_array_equal(index.get(range(1797, 1797 + 360)).codes, digits.codes[:360])


@pytest.mark.parametrize("upsert", [False, True])
def test_large_files_go_in_parts_that_keep_the_rows_order(
    client, path, tmp_path, digits, monkeypatch, upsert
):
    monkeypatch.setattr("hashdb.cluster.files.PART_BYTES", 20_000)
    X, options, steps = digits.X[:600], {"batch_size": 50, "upsert": upsert}, []
    columns = {"id": [*range(300), *range(299, -1, -1)]} if upsert else {}
    files = write_parquet(tmp_path, X, 2, **columns)
    index = ShardedIndex.create(client, path)
    index.ingest(files, progress=lambda _, done, total: steps.append(done), **options)
    expected = X[:299:-1] if upsert else X
    assert_array_equal(index.get(range(len(expected))).vectors, expected)
    assert (len(index), steps) == (len(expected), [100, 200, 400, 500, 600])


def test_files_bring_documents_and_lists_and_keep_their_columns_roles(client, path, tmp_path):
    files = [tmp_path / name for name in ("a.csv", "b.csv", "c.csv")]
    files[0].write_text('sku,x,y,text,tags\na,1,2,one,"[""red""]"\n')
    files[1].write_text('sku,y,x,text,tags\nb,4,3,two,"[""red"", ""new""]"\n')
    files[2].write_text("y,text,x,sku\n6,three,5,c\n")
    index = ShardedIndex.create(client, path)
    index.ingest(files[:2], id_column="sku", document_column="text", vector_column=["x", "y"])
    index.ingest(files[2])
    rows = index.get(["a", "b", "c"])
    assert rows.vectors.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert rows.documents == ["one", "two", "three"]
    assert index.count({"tags": "red"}) == 2


def test_a_file_that_has_grown_goes_on_where_it_ended(index, tmp_path, digits):
    index.ingest(write_parquet(tmp_path, digits.X[:40], 1))
    assert index.ingest(write_parquet(tmp_path, digits.X[:70], 1)).added == 30
    assert_array_equal(index.get(range(70)).codes, digits.codes[:70])


def test_files_are_typed_alike_and_may_have_side_files(index, tmp_path, digits):
    files, sides = [], []
    for name, (sku, rows) in {"a": ("1", [0]), "b": ("007", [1])}.items():
        files.append(tmp_path / f"{name}.npy")
        sides.append(tmp_path / f"{name}.txt")
        np.save(files[-1], digits.X[rows])
        sides[-1].write_text(sku)
    index.ingest(files, ids_file=sides)
    assert_array_equal(index.get(["1", "007"]).codes, digits.codes[:2])


def test_a_changed_file_is_refused_or_upserted(index, tmp_path, digits):
    files = write_parquet(tmp_path, digits.X[:40], 2, sku=range(40))
    index.ingest(files, id_column="sku")
    write_parquet(tmp_path, digits.X[40:80], 2, sku=[*range(20), *range(10, 30)])
    with pytest.raises(InputError, match=r"part-0\.parquet.*changed"):
        index.ingest(files, id_column="sku")
    index.ingest(files, id_column="sku", upsert=True)
    expected = digits.codes[[*range(40, 50), *range(60, 80), *range(30, 40)]]
    assert_array_equal(index.get(range(40)).codes, expected)
    assert len(index) == 40


def test_bad_files_are_named_and_can_be_mended(index, tmp_path, digits):
    X = digits.X[:40].copy()
    files = write_parquet(tmp_path, X, 2, sku=[*range(39), 0])
    with pytest.raises(DuplicateIdError, match=r"part-1\.parquet: id 0"):
        index.ingest(files, id_column="sku")
    with pytest.raises(InputError, match="twice"):
        index.ingest([*files, files[0]])
    with pytest.raises(FileNotFoundError, match="absent"):
        index.ingest([files[0], tmp_path / "absent.parquet"])
    with pytest.raises(InputError, match="standard input"):
        index.ingest("-")
    X[24, 3] = np.inf
    with pytest.raises(InputError, match=r"part-1\.parquet, row 5"):
        index.ingest(write_parquet(tmp_path, X, 2, sku=range(40)), id_column="sku")
    assert len(index) == 0
    mended = write_parquet(tmp_path, digits.X[:40], 2, sku=range(40))
    assert index.ingest(mended, id_column="sku").added == len(index) == 40


def test_a_dask_array_is_computed_on_the_workers(index, digits):
    X = da.from_array(digits.X, chunks=(300, 40)).map_blocks(on_a_worker, meta=digits.X[:0])
    ids = index.add(X, labels=da.from_array(digits.y, chunks=700), metadata={"row": range(1797)})
    stored = index.get(ids)
    assert ids.tolist() == stored.columns["row"].data.tolist() == list(range(1797))
    assert_array_equal(stored.codes, digits.codes)
    assert_array_equal(stored.labels, digits.y)
    index.upsert(X[298:302], ids=[0, 1, 0, 2])
    assert_array_equal(index.get([0, 1, 2]).codes, digits.codes[[300, 299, 301]])


def test_bad_dask_arrays(index, digits):
    X = digits.X[:30].copy()
    X[23, 1] = np.nan
    lazy = da.from_array(X, chunks=10)
    with pytest.raises(ValueError, match="starts at row 20, row 3 holds NaN"):
        index.add(lazy)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        index.add(lazy[lazy[:, 2] > 0])
    with pytest.raises(ZeroDivisionError):
        index.add(lazy.map_blocks(lambda block: 1 // 0, meta=X[:0]))
    assert len(index) == 0

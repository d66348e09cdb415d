"""An index of format 1 is read without a write, and a kill during its upgrade loses nothing."""

import shutil
import signal
from itertools import count

import pytest

from hashdb import HashIndex
from hashdb.store.header import FORMAT_VERSION
from tests.store.test_formats import FIXTURES, N_SHOP, shop_rows, zoned_rows
from tests.trust.support import in_child
from tests.trust.test_crashes import die_at


@pytest.fixture(params=["shop.hdb", "zoned.hdb"])
def old(request, tmp_path):
    return shutil.copytree(FIXTURES / "format-1" / request.param, tmp_path / request.param)


def version(index):
    return index._database.read(lambda view: view.header.version)


def assert_whole(index):
    """The index has the rows from which its fixture was written."""
    index.check()
    if index.model is None:
        codes, ids = zoned_rows()
        assert index.get(ids).codes.tolist() == codes.tolist()
        assert index.search(codes=codes[7], k=1).distances.tolist() == [0]
    else:
        vectors, ids, labels, metadata = shop_rows()
        rows = index.get(ids[10:])
        assert rows.vectors.tolist() == vectors[10:].tolist()
        assert (rows.labels.tolist(), rows.metadata) == (labels[10:], metadata[10:])
        assert rows.codes.tolist() == index.encode(vectors[10:]).tolist()
        assert index.checkpoint("place") == {"row": N_SHOP}


@pytest.mark.parametrize("access", [{}, {"readonly": True}, {"immutable": True}])
def test_reading_changes_no_byte(old, access):
    before = (old / "data.mdb").read_bytes()
    with HashIndex.open(old, **access) as index:
        assert_whole(index)
        assert version(index) == 1
    assert (old / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("n_rows", [1, 600])
def test_a_kill_at_each_step_of_the_first_write(old, n_rows):
    def write(path):
        with HashIndex.open(path) as index:
            rows = index.get([*next(index.batches(1)).ids] * n_rows)
            ids = [f"new-{n}" if index.id_kind == "text" else 10_000 + n for n in range(n_rows)]
            given = {"X": rows.vectors} if index.model else {"codes": rows.codes}
            index.add(**given, ids=ids, metadata={"new": True})

    with HashIndex.open(old, immutable=True) as index:
        outcomes, n_old = [], len(index)
    for step in count():
        copy = shutil.copytree(old, old.with_name(f"step-{step}"))
        ended = in_child(die_at, step, lambda at=copy: write(at), 3000)
        with HashIndex.open(copy) as index:
            assert_whole(index)
            outcomes.append((version(index), len(index) - n_old))
            if outcomes[-1][1] == 0:
                write(copy)
                assert_whole(index)
        if ended != signal.SIGKILL:
            break
    assert ended is None and outcomes == sorted(outcomes)
    assert set(outcomes) == {(1, 0), (FORMAT_VERSION, n_rows)}

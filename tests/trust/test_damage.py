"""A damaged or foreign file gives a typed error: never a signal, a wrong row or a new index."""

import contextlib
import os
import shutil
import struct

import lmdb
import msgpack
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_digest

from hashdb import (
    CorruptIndexError,
    Encoder,
    FormatVersionError,
    HashDBError,
    HashIndex,
    IndexExistsError,
    IndexNotFoundError,
)
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.operations import zones as zoning
from hashdb.store.blocks import FRAME_BYTES, HEADER_KEY, block_key, frame, unframe
from hashdb.store.header import FORMAT_VERSION, decode_header
from tests.trust.support import holds, in_child, plan
from tools import workload
from tools.workload import VECTORS, read_hits, read_rows

PAGE = os.sysconf("SC_PAGE_SIZE")
FUZZ = settings(max_examples=150, deadline=None, derandomize=True, database=None)
ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.integers(-2, 70)
    | st.floats()
    | st.binary(max_size=8)
    | st.sampled_from(["", "int", "text", "codes"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("codes"), inner),
    max_leaves=6,
)


@pytest.fixture
def used(path, contents):
    """The contents after some writes to `path`, which leave deleted rows and free pages."""
    with HashIndex.open(path) as index:
        for kind in ("upsert", "delete"):
            write = plan(kind, contents)
            write.run(index)
            contents = write.after
    return contents


def raw(path):
    return lmdb.open(str(path), lib_version=0, map_size=1 << 30)


def stored(path, key):
    with raw(path) as env, env.begin() as txn:
        return txn.get(key)


def store(path, key, value):
    with raw(path) as env, env.begin(write=True) as txn:
        txn.delete(key) if value is None else txn.put(key, value)


def flipped(data, position, mask=1):
    return data[:position] + bytes([data[position] ^ mask]) + data[position + 1 :]


def is_refused(path, contents):
    """Whether opening or `check` finds damage. Either way no read is wrong, even after a write."""
    expected = contents.rows(), contents.hits(0)
    try:
        index = HashIndex.open(path)
    except CorruptIndexError:
        return True
    with index:
        refused = True
        with contextlib.suppress(CorruptIndexError):
            index.check()
            refused = False
        with contextlib.suppress(*[CorruptIndexError] * refused):
            assert (read_rows(index), read_hits(index, 0)) == expected
            index.optimize()
            assert (read_rows(index), read_hits(index, 0)) == expected
    return refused


def refusals(path, contents, files):
    """`is_refused` for each content of the data file, in a child that may die of a signal."""

    def run():
        outcomes = []
        for data in files:
            (path / "data.mdb").write_bytes(data)
            outcomes.append(is_refused(path, contents))
        return outcomes

    outcomes = in_child(run)
    assert isinstance(outcomes, list)
    return outcomes


def test_a_file_cut_at_any_page_is_refused_unless_only_free_pages_went(path, used):
    data = (path / "data.mdb").read_bytes()
    cuts = sorted({1, 100, PAGE + 100, PAGE + 200, len(data) - 1, *range(0, len(data), PAGE)})
    outcomes = refusals(path, used, (data[:cut] for cut in cuts))
    assert outcomes == sorted(outcomes, reverse=True) and sum(outcomes) > 0.7 * len(cuts)


def test_a_file_cut_while_open_is_refused(index, path):
    def run():
        read_hits(index, 0)
        os.truncate(path / "data.mdb", 2 * PAGE)
        for call in (index.check, lambda: read_hits(index, 0), lambda: index.delete("item-0")):
            with pytest.raises(CorruptIndexError, match=r"truncated|beyond"):
                call()

    assert in_child(run) is None


def test_a_healthy_file_that_ends_before_its_last_free_pages_opens(path, contents):
    with raw(path) as env:
        for _ in range(20):
            with env.begin(write=True) as txn:
                txn.put(b"brief", bytes(1 << 20))
                txn.delete(b"brief")
            if (path / "data.mdb").stat().st_size < (env.info()["last_pgno"] + 1) * PAGE:
                break
        else:
            pytest.fail("LMDB wrote every page")
    with HashIndex.open(path) as index:
        assert holds(index, contents)


@pytest.mark.parametrize("access", [{}, {"readonly": True}, {"immutable": True}])
@pytest.mark.parametrize(
    "data",
    [b"", b"id,x\n1,2\n", bytes(1 << 16), np.random.default_rng(0).bytes(1 << 16)],
    ids=["empty", "text", "zeros", "noise"],
)
def test_an_empty_or_foreign_file_is_refused_and_left_as_it_is(path, data, access):
    (path / "data.mdb").write_bytes(data)
    with pytest.raises(CorruptIndexError, match="not a hashdb index"):
        HashIndex.open(path, **access)
    with pytest.raises(IndexExistsError):
        HashIndex.create(path, n_bits=8)
    assert (path / "data.mdb").read_bytes() == data


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("key", [None, b"theirs", HEADER_KEY])
def test_another_programs_lmdb_is_refused_and_left_as_it_is(tmp_path, version, key):
    with lmdb.open(str(tmp_path), lib_version=version) as env, env.begin(write=True) as txn:
        if key:
            txn.put(key, b"value")
    data = (tmp_path / "data.mdb").read_bytes()
    with pytest.raises(CorruptIndexError):
        HashIndex.open(tmp_path)
    assert (tmp_path / "data.mdb").read_bytes() == data


def test_open_creates_nothing_where_no_index_is(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe/data.mdb")
    (tmp_path / "file").touch()
    before = sorted(tmp_path.rglob("*"))
    for name in ("absent", "absent/deeper", "empty", "pipe", "file/inside"):
        with pytest.raises(IndexNotFoundError, match=name):
            HashIndex.open(tmp_path / name)
    with pytest.raises(CorruptIndexError, match="an index is a folder"):
        HashIndex.open(tmp_path / "file")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("data", [None, b"", b"noise" * 50_000], ids=["gone", "empty", "noise"])
def test_the_lock_file_of_a_closed_index_does_not_matter(path, contents, data):
    (path / "lock.mdb").unlink() if data is None else (path / "lock.mdb").write_bytes(data)
    with HashIndex.open(path) as index:
        assert holds(index, contents)


def test_a_newer_format_asks_for_an_upgrade(path):
    store(path, HEADER_KEY, frame(HEADER_KEY, msgpack.packb([FORMAT_VERSION + 1, {"new": 1}])))
    with pytest.raises(FormatVersionError, match="upgrade"):
        HashIndex.open(path)


def test_a_flipped_byte_in_any_block_stops_check_and_enters_no_backup(path, used, monkeypatch):
    monkeypatch.setattr(zoning, "MIN_ROWS", BLOCK_ROWS)
    with HashIndex.open(path) as index:
        index.add(VECTORS[:3700], ids=[*map(str, range(3700))], checkpoint=("file", 1, None))
        index.reencode(workload.model(1))
        rows = read_rows(index)
    series = decode_header(stored(path, HEADER_KEY)).series
    kinds = "checkpoints codes deleted ids labels metadata model runs trained vectors zones"
    assert {name.split("/")[0] for name in series} == set(kinds.split())
    with raw(path) as env, env.begin() as txn:
        blocks = dict(txn.cursor())
    rng = np.random.default_rng(0)
    for key, value in blocks.items():
        at_open = key in (HEADER_KEY, block_key(series["model"].number, 0))
        for position in (rng.integers(FRAME_BYTES), rng.integers(len(value))):
            store(path, key, flipped(value, position))
            if at_open:
                with pytest.raises(CorruptIndexError, match="checksum"):
                    HashIndex.open(path)
                continue
            with HashIndex.open(path) as index:
                with pytest.raises(CorruptIndexError, match="checksum"):
                    index.check()
                try:
                    index.backup(path.with_name("backup"))
                except CorruptIndexError as error:
                    assert "checksum" in str(error)
                else:  # a backup builds derived blocks again
                    with HashIndex.open(path.with_name("backup")) as copy:
                        assert read_rows(copy) == rows
                    shutil.rmtree(copy.path)
        store(path, key, value)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fate", ["flipped", "lost", "swapped"])
@pytest.mark.parametrize("name", ["codes", "ids", "deleted", "labels/0", "metadata/mark", "runs/0"])
def test_no_read_uses_a_damaged_block_and_no_write_hides_it(path, used, name, fate):
    series = decode_header(stored(path, HEADER_KEY)).series
    key, other = (block_key(series[one].number, 0) for one in (name, "trained"))
    fates = {"flipped": flipped(stored(path, key), 200), "swapped": stored(path, other)}
    store(path, key, fates.get(fate))
    with HashIndex.open(path) as index:
        with pytest.raises(CorruptIndexError, match=name):
            index.get(used.rows()["ids"])
        for kind in ("upsert", "update", "vacuum"):
            with contextlib.suppress(CorruptIndexError):
                write = plan(kind, used)
                write.run(index)
                used = write.after
        with contextlib.suppress(CorruptIndexError):  # else it was built again from sound blocks
            assert holds(index, used)


def test_check_reads_the_disk_again_although_searches_have_verified_the_block(index, path):
    read_rows(index)
    position = (path / "data.mdb").read_bytes().index(b"item-17item-18")
    with (path / "data.mdb").open("r+b") as file:
        os.pwrite(file.fileno(), b"x", position)
    with pytest.raises(CorruptIndexError, match="ids"):
        index.check()


def structure_bytes(data):
    """The positions in LMDB's meta pages, and those of every tree page's head and nodes."""
    metas, trees = [*range(152), *range(PAGE, PAGE + 152)], []
    for start in range(2 * PAGE, len(data), PAGE):
        number, kind, lower, upper = struct.unpack_from("Q2xHHH", data, start)
        if number * PAGE == start and kind in (1, 2):
            trees += [*range(start, start + lower), *range(start + upper, start + PAGE)]
    return metas, trees


def test_flipped_bytes_in_lmdbs_own_pages_give_an_error_or_the_right_rows(path, used):
    with HashIndex.open(path) as index:
        index.vacuum()  # leaves only pages that are in use
    data, rng = (path / "data.mdb").read_bytes(), np.random.default_rng(0)
    metas, trees = structure_bytes(data)
    positions = [*rng.choice(metas, 60, replace=False), *rng.choice(trees, 200, replace=False)]
    files = (flipped(data, position, 1 << rng.integers(8)) for position in positions)
    assert sum(refusals(path, used, files)) > 100


@pytest.mark.parametrize("meta", [0, PAGE])
@pytest.mark.parametrize("field", [136, 144], ids=["last page", "transaction"])
def test_a_flipped_number_in_a_meta_page_never_undoes_a_commit(path, used, meta, field):
    data = (path / "data.mdb").read_bytes()
    outcomes = refusals(path, used, (flipped(data, meta + field + byte, 4) for byte in range(8)))
    assert all(outcomes) or (field == 136 and not any(outcomes))  # the older page's is unused


def test_check_notices_a_root_that_points_to_the_commit_before(path, used):
    data = bytearray((path / "data.mdb").read_bytes())
    first, second = slice(128, 136), slice(PAGE + 128, PAGE + 136)
    data[first], data[second] = data[second], data[first]
    (path / "data.mdb").write_bytes(data)
    with pytest.raises(CorruptIndexError), HashIndex.open(path) as index:
        index.check()


def places(tree):
    """Each (container, key) in nested lists and dicts."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutated(payload, place, value, remove):
    tree = msgpack.unpackb(payload)
    everywhere = list(places(tree))
    container, key = everywhere[place % len(everywhere)]
    container[key] = value
    if remove:
        del container[key]
    return msgpack.packb(tree)


@pytest.fixture(scope="module")
def header(original):
    return bytes(unframe(HEADER_KEY, stored(original[0], HEADER_KEY), "the header"))


@FUZZ
@given(st.integers(0, 999), ANYTHING, st.booleans(), st.none() | st.integers(0, 999))
def test_a_fuzzed_header_is_refused_or_reads_back_as_written(header, place, value, remove, flip):
    payload = mutated(header, place, value, remove)
    payload = payload if flip is None else flipped(header, flip % len(header), place % 255 + 1)
    with contextlib.suppress(CorruptIndexError, FormatVersionError):
        decoded = decode_header(frame(HEADER_KEY, payload))
        assert msgpack.unpackb(decoded.encode()[FRAME_BYTES:]) == msgpack.unpackb(payload)


def test_a_header_with_a_valid_checksum_and_wrong_numbers_crashes_nothing(path, used):
    header = bytes(unframe(HEADER_KEY, stored(path, HEADER_KEY), "the header"))
    numbers = [container[key] for container, key in places(msgpack.unpackb(header))]

    def run():
        for place, number in enumerate(numbers):
            for value in (0, number + 1, number + 3000) if type(number) is int else ():
                store(path, HEADER_KEY, frame(HEADER_KEY, mutated(header, place, value, False)))
                with contextlib.suppress(HashDBError), HashIndex.open(path) as index:
                    for call in (
                        index.check,
                        lambda: index.search(VECTORS[0], rerank=999, where={"mark": {"$ne": 0}}),
                        lambda: index.get(next(index.batches()).ids),
                    ):
                        with contextlib.suppress(HashDBError, ValueError):
                            call()

    assert in_child(run) is None


@FUZZ
@given(st.integers(0, 999), ANYTHING, st.booleans())
@example(1, [-1], False)
def test_a_fuzzed_model_is_refused_or_encodes(place, value, remove):
    good = workload.model(0).encoder_.to_bytes()
    body = mutated(good[24:], place, value, remove)
    with contextlib.suppress(CorruptIndexError):
        model = Encoder.from_bytes(good[:16] + xxh3_64_digest(body) + body)
        assert model.encode(np.ones(model.n_features)).shape == ((model.n_bits + 7) // 8,)


def test_a_model_with_any_byte_flipped_or_cut_off_is_refused():
    good = workload.model(0).encoder_.to_bytes()
    for position in [*range(64), *range(64, len(good), 97)]:
        for data in (flipped(good, position), good[:position]):
            with pytest.raises((CorruptIndexError, FormatVersionError)):
                Encoder.from_bytes(data)

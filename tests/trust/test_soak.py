"""A short run of each part of the soak, and proof that the parts notice broken promises."""

import time

import pytest

from hashdb import HashIndex
from hashdb.store import blocks
from tests.trust.support import in_child
from tools import workload
from tools.soak import BrokenPromise
from tools.soak.damage import REWRITES, damage_before_rewrites
from tools.soak.kills import interrupt_writes, kill_upgrades, kill_writers
from tools.soak.sharing import write_beside_readers

BOTH_KINDS = pytest.mark.parametrize("rich", [False, True], ids=["plain", "rich"])


@BOTH_KINDS
def test_kills(tmp_path, rich):
    tally = kill_writers(tmp_path / "index", kills=16, rows=1000, seed=0, rich=rich)
    assert tally.pop("acknowledged") > 0
    assert tally.total() == 16
    with HashIndex.open(tmp_path / "index") as index:
        assert bool(index._header().cells) == rich


def test_kills_during_an_upgrade(tmp_path):
    assert kill_upgrades(tmp_path, kills=6, seed=0)["upgrade"] > 0


@BOTH_KINDS
def test_ctrl_c(tmp_path, rich):
    assert in_child(interrupt_writes, tmp_path / "index", 20, 1000, 0, rich).total() == 20


@BOTH_KINDS
def test_damage_between_a_read_and_each_kind_of_rewrite(tmp_path, rich):
    assert in_child(damage_before_rewrites, tmp_path, 3 * len(REWRITES), 600, 0, rich)["reported"]


def test_readers_in_processes_threads_and_forks(tmp_path):
    tally, _ = write_beside_readers(tmp_path / "index", 1.5, 2, 1000, seed=0, rich=True)
    assert len(tally) == 4 and min(tally.values()) > 0


def slow_halves(*arguments):
    """The same outcomes, by way of a state that no reader should see."""
    for write in workload.writes(*arguments):

        def run(index, write=write):
            index.add(workload.VECTORS[0], ids="half way", labels=0, metadata={"mark": 0})
            time.sleep(0.05)
            write.run(index)
            index.delete("half way")

        yield write._replace(run=run)


def test_kills_notice_a_partial_write(tmp_path):
    with pytest.raises(BrokenPromise, match="rows are there"):
        kill_writers(tmp_path / "index", 50, 300, 0, slow_halves)


def test_kills_notice_a_lost_write(tmp_path):
    def forgetful(*arguments):
        for write in workload.writes(*arguments):
            yield write._replace(run=lambda index: time.sleep(0.005))

    with pytest.raises(BrokenPromise, match="rows are there"):
        kill_writers(tmp_path / "index", 50, 300, 0, forgetful)


def test_readers_notice_a_partial_write(tmp_path):
    with pytest.raises(BrokenPromise, match="matches none of the writes"):
        write_beside_readers(tmp_path / "index", 30, 1, 300, 0, slow_halves)


def test_flips_notice_a_store_without_checksums(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_checksum", lambda key, value: 0)
    with pytest.raises(BrokenPromise, match="the damage in"):
        in_child(damage_before_rewrites, tmp_path, 50, 300, 0)

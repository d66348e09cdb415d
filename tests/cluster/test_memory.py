"""Dask's memory limits: a shard's map does not count, and a paused worker holds up no call."""

import time

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from hashdb import HashIndex
from hashdb.cluster import ShardedIndex, ShardLostError
from tests.cluster.processes import LOOPBACK

LIMIT = 450 << 20


def test_a_shard_larger_than_the_memory_limit_works_and_the_limit_still_holds(tmp_path):
    options = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "silence_logs": 50}
    options |= {"n_workers": 1, "threads_per_worker": 1, "scheduler_kwargs": {"dashboard": False}}
    codes = np.random.default_rng(0).integers(0, 256, (1 << 17, 128), np.uint8)
    with (
        LocalCluster(memory_limit=LIMIT, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        index = ShardedIndex.create(client, tmp_path / "index", n_bits=1024, wait=0)
        with HashIndex.open(tmp_path / "index/shard-0") as shard:
            while shard.stats()["file_bytes"] < LIMIT:
                shard.add(codes=codes, defer=True)
            copies = len(shard) // len(codes)
            shard.search(codes=codes[5], k=copies)  # compiles here, not within the limit
        (nanny,) = cluster.workers.values()
        worker = psutil.Process(nanny.pid)

        for _ in range(2):
            assert not index.search(codes=codes[5], k=copies).distances.any()
            time.sleep(0.3)  # Dask looks ten times a second
        assert worker.memory_info().rss > LIMIT

        def hoard(dask_worker):
            dask_worker.hoard = np.ones(LIMIT, np.uint8)

        client.run(hoard, on_error="ignore")
        deadline = time.monotonic() + 30
        while worker.is_running() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not worker.is_running()


def set_limit(limit, dask_worker):
    manager = dask_worker.memory_manager
    before, manager.memory_limit = manager.memory_limit, limit
    manager._maybe_pause_or_unpause(dask_worker, 1000)
    return before


def test_a_paused_worker_is_named_and_serves_again_when_it_resumes(client, path, digits):
    index = ShardedIndex.create(client, path, digits.model, wait=0)
    index.add(digits.X[:100])
    worker = index.stats()["shards"][1]["worker"]
    limit = client.run(set_limit, 1, workers=[worker])[worker]
    try:
        with pytest.raises(ShardLostError, match=f"shard 1 .* paused the worker {worker}"):
            index.add(da.from_array(digits.X, chunks=500))
        with pytest.raises(ShardLostError, match=f"paused the worker {worker}"):
            ShardedIndex.open(client, path, wait=0)
    finally:
        client.run(set_limit, limit, workers=[worker])
    assert len(index) == 100

import socket
import subprocess
import sys

import psutil
import pytest
from distributed import get_task_stream

from hashdb import ILH
from hashdb.cluster import connect, training_on
from tests.cluster.processes import LOOPBACK


def test_the_cluster_trains_the_model_that_one_process_does(machines, digits):
    def fit():
        return ILH(6, solver="icm", subset_size=200, random_state=3).fit(digits.X, digits.y)

    with connect(machines.address) as client, get_task_stream(client) as stream:  # noqa: SIM117
        with training_on(client):
            remote = fit()
    assert sum("train_group" in task["key"] for task in stream.data) == 6
    assert remote.encoder_.to_bytes() == fit().encoder_.to_bytes()


def test_connect_starts_nothing_and_names_an_address_that_does_not_answer():
    for address in (None, "", " "):
        with pytest.raises(ValueError, match="address"):
            connect(address)
    with socket.socket() as silent:
        silent.bind((LOOPBACK, 0))
        address = "tcp://{}:{}".format(*silent.getsockname())
        with pytest.raises(ConnectionError, match=address):
            connect(address, timeout=0.2)


def test_the_test_cluster_listens_on_loopback_only(machines):
    pids = [None, *(process.pid for process in machines.processes.values())]
    sockets = [one for pid in pids for one in psutil.Process(pid).net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {LOOPBACK}


def test_one_machine_never_imports_dask_and_a_missing_dask_is_named():
    program = """
import sys
from hashdb import HashIndex, ingest
assert not {"dask", "distributed"} & sys.modules.keys()
sys.modules["distributed"] = None
import hashdb.cluster
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "'cluster' extra" in done.stderr

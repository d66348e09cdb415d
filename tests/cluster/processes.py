"""A real scheduler, and worker processes on loopback that each run in a folder of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"
_ROOT = Path(__file__).parents[2]


class Machines:
    """A relative path means another place to each worker, as it would on separate machines."""

    def __init__(self, root, n_workers):
        self.folders = [root / f"machine-{number}" for number in range(n_workers)]
        self._scheduler = LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=50,
        )
        self.address = self._scheduler.scheduler_address
        self.client = Client(self.address, set_as_default=False)
        self.processes = {}

    def start_missing(self):
        """Start a worker in each folder that has none, and wait until they have joined."""
        for folder in self.folders:
            if folder not in self.processes or self.processes[folder].poll() is not None:
                folder.mkdir(exist_ok=True)
                self.processes[folder] = self._start(folder)
        self.client.wait_for_workers(len(self.folders), timeout=120)

    def folder_of(self, worker):
        return self.client.run(Path.cwd, workers=[worker])[worker]

    def kill(self, worker):
        process = self.processes[self.folder_of(worker)]
        process.kill()
        process.wait()

    def die_in(self, worker, method, *, call=1, committed=True):
        """Make a worker kill itself just before or after its n-th call of a HashIndex method."""
        self.client.run(_arm, method, call, committed, workers=[worker])

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()
        self.client.close()
        self._scheduler.close()

    def _start(self, folder):
        command = [sys.executable, "-m", "dask", "worker", self.address, "--host", LOOPBACK]
        command += ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0", "--no-nanny"]
        command += ["--nthreads", "1", "--local-directory", "scratch", "--death-timeout", "60"]
        environment = os.environ | {"PYTHONPATH": str(_ROOT)}
        with (folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)


def _arm(method, call, committed):
    from hashdb import HashIndex

    original, calls = getattr(HashIndex, method), []

    def fatal(index, argument, **options):
        if method != "add_rows" or len(argument):  # an empty batch only carries a note
            calls.append(None)
        if len(calls) < call:
            return original(index, argument, **options)
        if committed:
            original(index, argument, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(HashIndex, method, fatal)

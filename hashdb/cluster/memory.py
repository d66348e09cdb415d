"""Keep Dask from counting a shard's memory map against its worker's memory limit.

Dask pauses a worker at 80% of the limit, and its nanny kills it at 95%. Both go by the resident
size, which includes every page of a mapped file that has been read, although the operating system
takes such pages back whenever it needs them. A large shard would so stop a worker that is short of
nothing. Dask has no setting for this, so both monitors are told to leave mapped files out.
"""

from contextlib import suppress

import psutil
from distributed import Client, Nanny, get_worker


def discount_on_worker() -> None:
    """Change the measure of the worker that runs this task."""
    monitor = get_worker().monitor

    def unmapped_bytes() -> int:
        memory = monitor.proc.memory_info()
        return memory.rss - getattr(memory, "shared", 0)  # only Linux reports it

    monitor.get_process_memory = unmapped_bytes  # type: ignore[method-assign]


def discount_on_nannies(client: Client, workers: set[str]) -> None:
    """Change the measure of those of the workers' nannies that enforce a limit."""

    # A nested function travels by value, so that the nanny need not import hashdb and numba.
    def discount(dask_worker: Nanny) -> None:
        nanny, manager = dask_worker, dask_worker.memory_manager

        def enforce_limit() -> None:
            if nanny.pid and manager.memory_limit:
                with suppress(psutil.Error):  # the worker has just ended
                    memory = psutil.Process(nanny.pid).memory_info()
                    if memory.rss - getattr(memory, "shared", 0) > most:
                        manager.memory_monitor(nanny)

        if timer := nanny.periodic_callbacks.get("memory_monitor"):
            most = (manager.memory_limit or 0) * manager.memory_terminate_fraction
            timer.callback = enforce_limit

    known = client.scheduler_info(n_workers=-1)["workers"]
    if watched := [worker for worker in workers if known.get(worker, {}).get("nanny")]:
        client.run(discount, workers=watched, nanny=True, on_error="ignore")

"""Reach a scheduler that is running already, and train models on its workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from joblib import parallel_config

from hashdb.data.arguments import brief


def connect(address: str, *, timeout: float = 10) -> Client:
    """A client of the scheduler at `address`. TLS settings come from Dask's configuration."""
    if not isinstance(address, str) or not address.strip():  # Dask would start a cluster
        raise ValueError(f"a scheduler's address is like tcp://host:8786, got {brief(address)}")
    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"no Dask scheduler answered at {address} within {timeout:g} s; "
            "check the address, or start one with `dask scheduler`"
        ) from error


@contextmanager
def training_on(client: Client) -> Iterator[None]:
    """Inside the block, models whose bits train independently do so on the client's workers."""
    try:
        with parallel_config(backend="dask", client=client, n_jobs=-1):
            yield
    except (FutureCancelledError, KilledWorker) as error:
        raise ConnectionError(
            "a worker was lost during training, along with rows that it held; train again"
        ) from error

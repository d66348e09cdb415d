"""Reach a scheduler that is running already, and train models on its workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from joblib import parallel_config

from hashdb.data.arguments import brief


def connect(address: str, *, timeout: float = 10) -> Client:
    """Connect to a Dask scheduler that is running already. This starts no cluster.

    Parameters
    ----------
    address : str
        Such as "tcp://10.0.0.1:8786". For "tls://", the files come from Dask's configuration.
    timeout : float, default 10
        Seconds to wait for an answer.

    Returns
    -------
    distributed.Client
        Close it when you are done, or use it in a `with` block.

    Raises
    ------
    ValueError
        If the address is empty.
    ConnectionError
        If no scheduler answers.
    """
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
    """Inside the `with` block, train models whose bits are independent on a cluster's workers.

    The model is the one that a single process trains. The default model has no independent bits,
    and still trains in this process.

    Parameters
    ----------
    client : distributed.Client
        As from `connect`.

    Yields
    ------
    None

    Raises
    ------
    ConnectionError
        If a worker is lost along with rows that it held.
    """
    try:
        with parallel_config(backend="dask", client=client, n_jobs=-1):
            yield
    except (FutureCancelledError, KilledWorker) as error:
        raise ConnectionError(
            "a worker was lost during training, along with rows that it held; train again"
        ) from error

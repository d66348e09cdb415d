"""Past one machine, on Dask: training on a cluster, and an index in shards on its workers."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "a cluster needs Dask; install hashdb with its 'cluster' extra", name=error.name
    ) from None

from hashdb.cluster.connection import connect, training_on
from hashdb.cluster.index import ShardedIndex
from hashdb.cluster.tasks import ShardLostError

__all__ = ["ShardLostError", "ShardedIndex", "connect", "training_on"]

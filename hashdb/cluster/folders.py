"""A worker's side of the shards: making, finding and opening their folders."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from hashdb.cluster.memory import discount_on_worker
from hashdb.cluster.tasks import ShardLostError
from hashdb.data.results import Checkpoint
from hashdb.errors import CorruptIndexError, IndexNotFoundError, StorageError
from hashdb.index import HashIndex
from hashdb.store.folders import require_free
from hashdb.store.locks import identity

_MEMBERSHIP = "cluster/shard"
_PREFIX = "shard-"


class Shard(NamedTuple):
    """Shard `number` of the `total` that were made together under `path`, and share a `token`."""

    path: str
    token: str
    number: int
    total: int

    @property
    def folder(self) -> Path:
        return Path(self.path, f"{_PREFIX}{self.number}")

    def __str__(self) -> str:
        return f"shard {self.number} ({self.folder})"


class _Opened(NamedTuple):
    shard: Shard
    inode: tuple[int, int]
    handle: HashIndex


_opened: dict[Path, _Opened] = {}  # an open handle keeps its model and its table of blocks


def require_unused(path: str) -> None:
    folder = Path(path).expanduser()
    if not folder.is_dir() or any(folder.iterdir()):
        require_free(folder)


def create(shard: Shard, settings: dict[str, Any]) -> None:
    """`settings` are the keywords of `HashIndex.create`."""
    with HashIndex.creating(shard.folder, **settings) as index:
        set_checkpoint(index, Checkpoint(_MEMBERSHIP, shard[1:]))


def find(path: str) -> dict[Shard, tuple[int, int]]:
    """The shards that this worker sees under `path`, each with its folder's device and inode."""
    discount_on_worker()
    found = {}
    for folder in Path(path).expanduser().glob(f"{_PREFIX}*"):
        if folder.name.removeprefix(_PREFIX).isdecimal() and any(folder.glob("*")):
            try:
                with HashIndex.open(folder, readonly=True) as index:
                    membership = get_checkpoint(index, _MEMBERSHIP)
            except CorruptIndexError as error:
                raise CorruptIndexError(f"the shard in {folder}: {error}") from None
            if membership and (shard := Shard(path, *membership)).folder.name == folder.name:
                found[shard] = identity(folder.stat())
    return found


def call(shard: Shard, function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(index, *inputs)` on a shard of this worker."""
    try:
        return function(_open(shard), *inputs)
    except FileNotFoundError, IndexNotFoundError:
        release(shard)
        raise ShardLostError("its folder is gone") from None
    except (CorruptIndexError, StorageError) as error:
        raise type(error)(f"{shard} on {get_worker().address}: {error}") from None


def release(shard: Shard) -> None:
    """Forget the handle. It closes when the last call that uses it has ended."""
    _opened.pop(shard.folder, None)


def get_checkpoint(index: HashIndex, name: str) -> Any:
    """One of the cluster's own checkpoints, whose form the caller knows."""
    return index.checkpoint(name)


def set_checkpoint(index: HashIndex, checkpoint: Checkpoint) -> None:
    index.add_rows(index.get([]), checkpoint=checkpoint)


def worker_threads() -> int:
    return get_worker().state.nthreads


def _open(shard: Shard) -> HashIndex:
    inode = identity(shard.folder.expanduser().stat())
    opened = _opened.get(shard.folder)
    if opened is None or (opened.shard, opened.inode) != (shard, inode):
        index = HashIndex.open(shard.folder, threads=worker_threads())
        if index.checkpoint(_MEMBERSHIP) != list(shard[1:]):
            raise ShardLostError("its folder now holds another index")
        opened = _opened[shard.folder] = _Opened(shard, inode, index)
    return opened.handle

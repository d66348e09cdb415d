"""Writes that take effect once, however often and however late their tasks run.

Dask can run a task twice: a worker that was given up for lost may still get to it, long after
another one has. So each write has a random token, which a shard commits along with the change.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from hashdb.cluster.folders import get_checkpoint
from hashdb.data.results import Checkpoint
from hashdb.errors import ConflictError
from hashdb.index import HashIndex

KEPT_TOKENS = 64  # in each list


class Receipt(NamedTuple):
    """A write's token, and the checkpoint that lists it once a shard has made the write."""

    token: str
    checkpoint: str

    @classmethod
    def new(cls, source: str | None = None) -> Receipt:
        """A file's parts have a list of their own. Other writes share 16, so each is short."""
        token = secrets.token_hex(8)
        return cls(token, f"cluster/tokens/{source or token[0]}")

    def is_in(self, index: HashIndex) -> bool:
        return self.token in self._tokens(index)

    def mark(self, index: HashIndex) -> str | None:
        """Where the list stands. Take it while preparing the write, and pass it to `once`."""
        return next(reversed(self._tokens(index)), None)

    def once[T](self, index: HashIndex, mark: str | None, write: Callable[..., T]) -> T | None:
        """`write(checkpoint=...)`, or None if the shard has made this write already."""
        while self.token not in (tokens := self._tokens(index)):
            if mark not in tokens if mark else len(tokens) == KEPT_TOKENS:
                raise ConflictError(
                    "so many writes overtook this one that a shard cannot tell whether it has made "
                    "it already, and left it out; look at the rows, and run it again if need be"
                )
            kept = [*tokens, self.token][-KEPT_TOKENS:]
            try:
                return write(checkpoint=Checkpoint(self.checkpoint, kept, tokens or None))
            except ConflictError:
                if self._tokens(index) == tokens:  # else another write came between
                    raise
        return None

    def _tokens(self, index: HashIndex) -> list[str]:
        return get_checkpoint(index, self.checkpoint) or []

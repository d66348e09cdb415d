"""Which worker serves each shard, and calls that follow a shard when that changes."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from distributed import Client, fire_and_forget

from hashdb.cluster import folders, memory
from hashdb.cluster.folders import Shard
from hashdb.cluster.tasks import ShardLostError, Task, WorkerPausedError, run_tasks
from hashdb.errors import ConflictError, IndexNotFoundError

_ATTEMPTS = 3
_PAUSE_SECONDS = 0.2


class Shards:
    """The shards of one index. A call waits up to `wait` seconds for a lost one to be found."""

    def __init__(self, client: Client, path: str, wait: float) -> None:
        self.client = client
        self.path = path
        self.wait = wait
        self.places: list[tuple[Shard, str]] = []  # each shard, with its worker's address
        self._asked: set[str] = set()
        self._locate()

    @classmethod
    def create(cls, client: Client, path: str, wait: float, settings: dict[str, Any]) -> Self:
        """Make a shard on each worker. `settings` are the keywords of `HashIndex.create`."""
        workers, token = sorted(client.nthreads()), secrets.token_hex(8)
        if not workers:
            raise ValueError("the scheduler has no workers; start one for each shard first")
        unused = partial(folders.require_unused, path)
        _results(run_tasks(client, [Task(worker, unused) for worker in workers], wait))
        shards = [Shard(path, token, number, len(workers)) for number in range(len(workers))]
        tasks = [
            Task(worker, partial(folders.create, shard, settings))
            for shard, worker in zip(shards, workers, strict=True)
        ]
        for shard, outcome in zip(shards, run_tasks(client, tasks, wait), strict=True):
            if isinstance(outcome, Exception):
                raise type(outcome)(
                    f"cannot make {shard}: {outcome}. Remove {path} on the workers and try again"
                )
        return cls(client, path, wait)

    def __len__(self) -> int:
        return len(self.places)

    def on_all(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Any]:
        """`function(index, *arguments, **keywords)` on every shard."""
        bound = partial(_with_arguments, function, arguments, keywords)
        return self.on_each(bound, dict.fromkeys(range(len(self)), ()))

    def on_first(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The same on shard 0, which keeps what all the shards must agree on."""
        return self.on_each(partial(_with_arguments, function, arguments, {}), {0: ()})[0]

    def on_each(
        self, function: Callable[..., Any], inputs: Mapping[int, Sequence[Any]]
    ) -> list[Any]:
        """`function(index, *inputs[number])` on those shards. It must be safe to run twice."""
        self._spread_out()

        def task(number: int) -> Task:
            shard, worker = self.places[number]
            return Task(worker, partial(folders.call, shard, function), inputs[number])

        return self._persist(task, list(inputs), lambda number: str(self.places[number][0]))

    def anywhere(self, tasks: Sequence[Task]) -> list[Any]:
        """The results of tasks that need no shard."""
        return self._persist(tasks.__getitem__, range(len(tasks)), lambda _: "reading the input")

    def patience(self) -> Iterator[None]:
        """Yields at once, and then after short pauses until `wait` seconds have passed."""
        deadline = time.monotonic() + self.wait
        yield
        while time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            yield

    def release(self) -> None:
        """Let the workers close the shards, without waiting for them."""
        if self.client.status == "running":
            for shard, worker in self.places:
                place = {"workers": worker, "allow_other_workers": True}  # lest it wait for ever
                release = partial(folders.release, shard)
                fire_and_forget(self.client.submit(release, pure=False, **place))

    def _persist(
        self, task: Callable[[int], Task], numbers: Sequence[int], name: Callable[[int], str]
    ) -> list[Any]:
        outcomes: dict[int, Any] = {}
        lost = numbers
        for attempt in range(_ATTEMPTS):
            if attempt:
                self._locate()
            ran = run_tasks(self.client, [task(number) for number in lost], self.wait)
            outcomes.update(zip(lost, ran, strict=True))
            lost = [number for number in lost if isinstance(outcomes[number], ShardLostError)]
            for number in lost:
                if isinstance(outcomes[number], WorkerPausedError):
                    raise ShardLostError(f"{name(number)} is held up: {outcomes[number]}")
            if not lost:
                return _results([outcomes[number] for number in numbers])
        raise ShardLostError(
            f"{name(lost[0])} failed {_ATTEMPTS} times, the last because {outcomes[lost[0]]}; "
            "see the workers' logs"
        )

    def _spread_out(self) -> None:
        """While a worker serves several shards, watch for new workers that could take one."""
        crowded = len({worker for _, worker in self.places}) < len(self)
        if crowded and self.client.nthreads().keys() - self._asked:
            self._locate()

    def _locate(self) -> None:
        """Ask every worker which shards it sees, until all are found or the wait is over."""
        for _ in self.patience():
            workers = sorted(self.client.nthreads())
            seen, paused = self._sightings(workers)
            known = [shard for shard, _ in self.places] or list(seen)
            if not known:
                if workers:
                    break
                continue
            shards = [known[0]._replace(number=number) for number in range(known[0].total)]
            if not (missing := [shard for shard in shards if shard not in seen]):
                self.places, self._asked = _assign(shards, seen), set(workers)
                memory.discount_on_nannies(self.client, {worker for _, worker in self.places})
                return
        if paused:
            raise ShardLostError(f"cannot find every shard of {self.path}: {paused}")
        asked = f"(workers asked: {len(workers)})"
        if not known:
            raise IndexNotFoundError(f"no worker sees a sharded index at {self.path} {asked}")
        raise ShardLostError(
            f"lost {', '.join(map(str, missing))}: no worker sees the folder {asked}; "
            "start one where it is, or restore it from a backup"
        )

    def _sightings(self, workers: list[str]) -> tuple[dict[Shard, list[str]], Exception | None]:
        """The workers that see each shard, and the error of one that is too paused to tell."""
        tasks = [Task(worker, partial(folders.find, self.path)) for worker in workers]
        outcomes = run_tasks(self.client, tasks, self.wait)
        answers: list[Any] = [{} if isinstance(one, ShardLostError) else one for one in outcomes]
        seen: dict[Shard, list[str]] = defaultdict(list)
        inodes: dict[Shard, tuple[int, int]] = {}
        for worker, found in zip(workers, _results(answers), strict=True):
            for shard, inode in found.items():
                seen[shard].append(worker)
                if inodes.setdefault(shard, inode) != inode:
                    raise ConflictError(
                        f"{seen[shard][0]} and {worker} each have a copy of {shard}, and writes "
                        "would reach only one; move the older copy away"
                    )
        if len({shard.token for shard in seen}) > 1:
            raise ConflictError(f"the shards under {self.path} belong to different indexes")
        return seen, next((one for one in outcomes if isinstance(one, WorkerPausedError)), None)


def _assign(shards: list[Shard], seen: dict[Shard, list[str]]) -> list[tuple[Shard, str]]:
    """Workers on one machine see the same folders; give each shard to the least loaded."""
    load: Counter[str] = Counter()
    places = []
    for shard in shards:
        worker = min(seen[shard], key=load.__getitem__)
        load[worker] += 1
        places.append((shard, worker))
    return places


def _with_arguments(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], index: Any
) -> Any:
    return function(index, *arguments, **keywords)


def _results(outcomes: list[Any]) -> list[Any]:
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes

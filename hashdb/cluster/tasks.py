"""Run calls as Dask tasks, and notice when the worker that one needs has gone or stands still."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from hashdb.data.results import Rows
from hashdb.errors import HashDBError, caller_names

_POLL_SECONDS = 0.2
_REPORT_SECONDS = 2.0  # what the scheduler knows of a worker's tasks can be about this old
_INLINE_BYTES = 1 << 20  # larger inputs go by `scatter`, so that the scheduler does not keep them


class ShardLostError(HashDBError):
    """No worker can serve a shard. Calls work again once one that sees its folder is running."""


class WorkerPausedError(ShardLostError):
    """A worker is there, but Dask lets it start no task. Trying again at once cannot help."""


class Task(NamedTuple):
    """`function(*inputs)` on one worker, or with None on any. Futures arrive as their values."""

    worker: str | None
    function: Callable[..., Any]
    inputs: Sequence[Any] = ()


@dataclass(frozen=True)
class _Outcome:
    """A task's result or error. Bare lists and tuples would not keep their types on the wire."""

    value: Any


def submit(client: Client, task: Task, *, may_move: bool = False) -> Future:
    """Start a task. Its future is an input for others, which pass on any error that it meets.

    With `may_move`, the task's worker is only preferred, and another runs it if that one is gone.
    """
    return client.submit(
        partial(_guarded, task.function, dict(caller_names.get())),
        *task.inputs,
        key=f"hashdb-{uuid4().hex}",  # with equal keys, Dask would answer from an earlier run
        workers=task.worker,
        allow_other_workers=may_move and task.worker is not None,
    )


def run_tasks(client: Client, tasks: Sequence[Task], wait: float) -> list[Any]:
    """Wait for every task's result or error.

    The error is ShardLostError if the task's worker left, or stood paused for `wait` seconds.
    """
    return client.sync(_run_all, client, tasks, max(wait, _REPORT_SECONDS))


async def _run_all(client: Client, tasks: Sequence[Task], wait: float) -> list[Any]:
    """Dask holds a task for ever if its worker is gone or paused, so watch the workers."""
    runs = [asyncio.ensure_future(_run(client, task)) for task in tasks]
    given_up: dict[int, ShardLostError] = {}
    since: dict[str, float] = {}
    try:
        while runs and (await asyncio.wait(runs, timeout=_POLL_SECONDS))[1]:
            workers, now = (await client.scheduler.identity())["workers"], time.monotonic()
            since = {name: since.get(name, now) for name in workers if _is_still(workers[name])}
            stuck = [name for name in since if now - since[name] >= wait]
            for number, (task, run) in enumerate(zip(tasks, runs, strict=True)):
                if (error := _obstacle(task, workers, stuck)) and run.cancel():
                    given_up[number] = error
    finally:
        for run in runs:
            run.cancel()
    return [given_up.get(number) or run.result() for number, run in enumerate(runs)]


def _is_still(worker: dict[str, Any]) -> bool:
    """Whether a worker is paused, with no task running whose end might free its memory."""
    return worker["status"] == "paused" and not _count(worker, "executing")


def _count(worker: dict[str, Any], *states: str) -> int:
    return sum(worker["metrics"].get("task_counts", {}).get(state, 0) for state in states)


def _obstacle(task: Task, workers: dict[str, Any], stuck: list[str]) -> ShardLostError | None:
    """Why a task will never end, if that is so."""
    if not (task.worker in workers if task.worker else workers):
        return ShardLostError("its worker left the cluster")
    roams = not task.worker or any(isinstance(item, Future) for item in task.inputs)
    for name in stuck:
        holds_tasks = _count(workers[name], "ready", "waiting")  # perhaps this one, or its input
        if name == task.worker or (roams and (holds_tasks or len(stuck) == len(workers))):
            return WorkerPausedError(
                f"Dask has paused the worker {name}, which is short of memory; restart it, "
                "with a higher memory limit if this happens again"
            )
    return None


async def _run(client: Client, task: Task) -> Any:
    try:
        inputs = [
            await client.scatter(item, workers=task.worker, hash=False)
            if isinstance(item, Rows | np.ndarray) and sizeof(item) > _INLINE_BYTES
            else item
            for item in task.inputs
        ]
    except (OSError, KeyError) as error:  # KeyError: the scheduler has dropped the worker
        return ShardLostError(f"its input could not be sent ({error!r})")
    future = submit(client, task._replace(inputs=inputs))
    try:
        return await asyncio.shield(_fetch(client, future))  # a client's gathers share a request
    finally:
        future.release()


async def _fetch(client: Client, future: Future) -> Any:
    try:
        return (await client.gather(future)).value
    except (CommClosedError, FutureCancelledError, KilledWorker) as error:
        return ShardLostError(f"its task was lost ({type(error).__name__})")
    except Exception as error:
        return error


def _guarded(function: Callable[..., Any], names: Any, *inputs: Any) -> _Outcome:
    """A refusal is an answer: as a failed task, Dask would log it along with the user's data."""
    values = [item.value if isinstance(item, _Outcome) else item for item in inputs]
    for value in values:
        if isinstance(value, Exception):
            return _Outcome(value)
    try:
        with caller_names.set(names):
            return _Outcome(function(*values))
    except (HashDBError, ValueError, TypeError, OSError) as error:
        return _Outcome(error)


@sizeof.register(_Outcome)
def _outcome_bytes(outcome: _Outcome) -> int:
    return sizeof(outcome.value)


@sizeof.register(Rows)
def _rows_bytes(rows: Rows) -> int:
    """Dask moves a task to its input, and spills to disk, by these estimates.

    They also decide where a file is cut into parts, so the same rows must give the same estimate.
    """
    columns = [rows.ids, rows.codes, rows.vectors, rows.documents]
    columns += [values.data for values in rows.columns.values()]
    return sum(_column_bytes(column) for column in columns if column is not None)


def _column_bytes(column: Any) -> int:
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column.nbytes
    step = len(column) // 100 + 1
    return step * sum(64 + len(str(item)) for item in column[::step])

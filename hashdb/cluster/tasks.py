"""Run calls as Dask tasks, and notice when the worker that one needs has gone."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

from dask.sizeof import sizeof
from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from hashdb.data.results import Rows
from hashdb.errors import HashDBError

_POLL_SECONDS = 0.2
_INLINE_BYTES = 1 << 20  # larger rows go by `scatter`, so that the scheduler does not keep them


class ShardLostError(HashDBError):
    """No worker can serve a shard. Calls work again once one that sees its folder is running."""


class Task(NamedTuple):
    """`function(*inputs)` on one worker, or with None on any. Futures arrive as their values."""

    worker: str | None
    function: Callable[..., Any]
    inputs: Sequence[Any] = ()


@dataclass(frozen=True)
class _Outcome:
    """A task's result or error. Bare lists and tuples would not keep their types on the wire."""

    value: Any


def submit(client: Client, task: Task) -> Future:
    """Start a task. Its future is an input for others, which pass on any error that it meets."""
    return client.submit(
        partial(_guarded, task.function),
        *task.inputs,
        key=f"hashdb-{uuid4().hex}",  # with equal keys, Dask would answer from an earlier run
        workers=task.worker,
    )


def run_tasks(client: Client, tasks: Sequence[Task]) -> list[Any]:
    """Wait for every task's result or error; the error is ShardLostError if its worker went."""
    return client.sync(_run_all, client, tasks)


async def _run_all(client: Client, tasks: Sequence[Task]) -> list[Any]:
    """Dask holds a task for ever if its worker is gone, so look at who is left while waiting."""
    runs = [asyncio.ensure_future(_run(client, task)) for task in tasks]
    try:
        while runs and (await asyncio.wait(runs, timeout=_POLL_SECONDS))[1]:
            alive = await client.nthreads()
            for task, run in zip(tasks, runs, strict=True):
                if not (task.worker in alive if task.worker else alive):
                    run.cancel()
    finally:
        for run in runs:
            run.cancel()
    return [
        ShardLostError("its worker left the cluster") if run.cancelled() else run.result()
        for run in runs
    ]


async def _run(client: Client, task: Task) -> Any:
    try:
        inputs = [
            await client.scatter(item, workers=task.worker, hash=False)
            if isinstance(item, Rows) and sizeof(item) > _INLINE_BYTES
            else item
            for item in task.inputs
        ]
    except (OSError, KeyError) as error:  # KeyError: the scheduler has dropped the worker
        return ShardLostError(f"its rows could not be sent ({error!r})")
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


def _guarded(function: Callable[..., Any], *inputs: Any) -> _Outcome:
    """A refusal is an answer: as a failed task, Dask would log it along with the user's data."""
    values = [item.value if isinstance(item, _Outcome) else item for item in inputs]
    for value in values:
        if isinstance(value, Exception):
            return _Outcome(value)
    try:
        return _Outcome(function(*values))
    except (HashDBError, ValueError, TypeError, OSError) as error:
        return _Outcome(error)


@sizeof.register(_Outcome)
def _outcome_bytes(outcome: _Outcome) -> int:
    return sizeof(outcome.value)


@sizeof.register(Rows)
def _rows_bytes(rows: Rows) -> int:
    """Dask moves a task to its input, and spills to disk, by these estimates."""
    arrays = [rows.ids, rows.codes, *(values.data for values in rows.columns.values())]
    return sum(64 * array.size if array.dtype == object else array.nbytes for array in arrays)

"""A prune of all shards: choose the bits once, note them on shard 0, then shorten each shard.

The note stays until every shard is done, so whoever finds it finishes that same prune. Then it
becomes the new code length, which no earlier note equals: a plan made before cannot take its place.
"""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hashdb.cluster import reading
from hashdb.cluster.folders import set_checkpoint
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import read_state
from hashdb.data.arguments import Progress
from hashdb.data.results import Checkpoint
from hashdb.errors import ConflictError, argument
from hashdb.index import HashIndex
from hashdb.operations.prune import plan_on_sample
from hashdb.operations.stored_model import require_codes
from hashdb.quality.pruning import sample_size
from hashdb.quality.report import PruneReport

_NOTE = "cluster/prune"


def prune(
    shards: Shards,
    goal: dict[str, Any],
    dry_run: bool,
    progress: Progress | None,
    queries: Any,
    labels: Any,
    k: Any,
) -> PruneReport:
    """`goal` has the arguments `n_bits`, `keep` and `keep_neighbours`."""
    note = shards.on_first(HashIndex.checkpoint, _NOTE)
    if isinstance(note, dict):
        noted = {name: note.get(name) for name in goal}
        if goal != noted:
            given = ", ".join(argument(name, value) for name, value in noted.items() if value)
            raise ConflictError(f"a prune is unfinished; to finish it, prune with {given} first")
        return PruneReport(**note["report"]) if dry_run else _finish(shards, note, progress)
    state = read_state(shards, None)
    require_codes(state.header)
    sample = reading.sample_codes(shards, state, sample_size(state.header.n_bits))
    arguments = (state.header, state.model, sample.codes, sample.label_sets, sample.trained)
    report = plan_on_sample(*arguments, queries, labels, None, progress, k=k, **goal)
    if dry_run or not report.shortens:
        return report
    plan: dict[str, Any] = {name: np.asarray(value).item() for name, value in goal.items()}
    # A note must equal itself, which NaN does not. It is the default of those that can have it.
    plan["report"] = {name: value for name, value in asdict(report).items() if value == value}
    shards.on_first(_note_plan, plan, note)
    return _finish(shards, plan, progress)


def _finish(shards: Shards, plan: dict[str, Any], progress: Progress | None) -> PruneReport:
    report = PruneReport(**plan["report"])
    if progress:
        progress("shortening codes", 0, len(shards))
    shards.on_all(_shorten, report)
    if progress:
        progress("shortening codes", len(shards), len(shards))
    shards.on_first(_note_done, plan)
    return replace(report, applied=True)


def _note_plan(index: HashIndex, plan: dict[str, Any], previous: int | None) -> None:
    try:
        set_checkpoint(index, Checkpoint(_NOTE, plan, previous))
    except ConflictError:
        if index.checkpoint(_NOTE) != plan:  # else this task ran before
            raise ConflictError("another prune began meanwhile; this one changed nothing") from None


def _shorten(index: HashIndex, report: PruneReport) -> None:
    try:
        index.apply_prune(report)
    except ConflictError:
        if index.n_bits > report.n_bits:  # else the shard has been shortened already
            raise


def _note_done(index: HashIndex, plan: dict[str, Any]) -> None:
    with suppress(ConflictError):  # another client finished it too
        set_checkpoint(index, Checkpoint(_NOTE, plan["report"]["n_bits"], plan))

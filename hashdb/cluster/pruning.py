"""A prune of all shards: choose the bits once, note them on shard 0, then shorten each shard.

The note stays until every shard is done, so whoever finds it finishes that same prune. Then it
becomes the new code length, which no earlier note equals: a plan made before cannot take its place.
"""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from hashdb.cluster import reading
from hashdb.cluster.folders import set_checkpoint
from hashdb.cluster.shards import Shards
from hashdb.cluster.state import read_state
from hashdb.data.arguments import Progress
from hashdb.data.results import Checkpoint
from hashdb.errors import ConflictError
from hashdb.index import HashIndex
from hashdb.operations.prune import plan_on_sample
from hashdb.quality.pruning import PruneReport, sample_size

_NOTE = "cluster/prune"


def prune(
    shards: Shards,
    n_bits: Any,
    keep: Any,
    dry_run: bool,
    progress: Progress | None,
    queries: Any,
    labels: Any,
    k: Any,
) -> PruneReport:
    note = shards.on_first(HashIndex.checkpoint, _NOTE)
    if isinstance(note, dict):
        unfinished = PruneReport(**note["report"])
        if (n_bits, keep) != (note["n_bits"], note["keep"]):
            goal = f"n_bits={note['n_bits']}" if note["keep"] is None else f"keep={note['keep']}"
            raise ConflictError(f"a prune is unfinished; run prune({goal}) first, to finish it")
        return unfinished if dry_run else _finish(shards, note, progress)
    state = read_state(shards, None)
    rows = reading.sample(shards, state, sample_size(state.header.n_bits))
    sample = (state.header, state.model, rows.codes, rows.label_sets, rows.trained)
    report = plan_on_sample(*sample, queries, labels, None, progress, n_bits=n_bits, keep=keep, k=k)
    if dry_run or not report.shortens:
        return report
    goal_bits, goal_keep = (report.n_bits, None) if keep is None else (None, float(keep))
    plan = {"n_bits": goal_bits, "keep": goal_keep, "report": asdict(report)}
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

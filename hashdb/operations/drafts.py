"""Work on the draft of a part until it is ready, or until the time is up."""

import time
from functools import partial

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.operations.neighbours import (
    load_cells,
    new_searcher,
    part_shape,
    read_head,
    verify_blocks,
)
from hashdb.search.neighbours.building import BUILT, Builder, pack, unpack
from hashdb.search.neighbours.calibration import Calibrator, query_count
from hashdb.search.neighbours.principal import Arrays
from hashdb.search.neighbours.searcher import Lineup, Setting, row_work
from hashdb.store.cells import (
    GONE,
    Part,
    list_parts,
    put_bytes,
    read_bytes,
    read_part_rows,
    set_parts,
)
from hashdb.store.snapshot import View
from hashdb.store.vectors import read_vectors
from hashdb.store.writer import Writer

# Costs up to these are those of a query's own row, or of a copy of it.
_OWN_COST = {"l2": 0.0, "cosine": 1e-12, "ip": -np.inf}


def advance(
    writer: Writer, draft: Part, deadline: float, threads: int, progress: Progress | None
) -> None:
    """Do at least one step, and commit: either the ready part, or the state of the work."""
    header, read = writer.header, writer.database.read
    stored, rows = read(read_bytes, draft.draft_series), read(read_part_rows, draft)
    state = unpack(stored) if stored else {}

    def vectors_of(slots: np.ndarray) -> np.ndarray:
        """Zeros stand in for rows that have ceased to exist."""
        exists = rows[slots] != GONE
        found = read(read_vectors, rows[slots][exists].astype(np.int64))
        if len(found) == len(slots):
            return found
        vectors = np.zeros((len(slots), header.n_features), np.float32)
        vectors[exists] = found
        return vectors

    def report(stage: int) -> None:
        if progress:
            progress(
                "organising",
                draft.start + (draft.stop - draft.start) * stage // (BUILT + 1),
                header.n_rows,
            )

    if "queries" not in state:
        put = partial(writer.put, draft.series)
        builder = Builder(
            state, part_shape(header, draft), header.metric == "cosine", vectors_of, put, threads
        )
        while builder.stage < BUILT:
            report(builder.stage)
            builder.step()
            if builder.stage < BUILT and time.monotonic() > deadline:
                return _suspend(writer, draft, state)
        writer.put(draft.series, writer.header.series[draft.series].n_blocks, pack(builder.head()))
        asked = np.random.default_rng(1).choice(
            draft.n_slots, query_count(draft.n_slots), replace=False
        )
        state = {"queries": vectors_of(asked), "own_slots": asked}
        _suspend(writer, draft, state)  # searches read only what is committed
    trial = partial(read, _trial, draft, rows, threads)
    calibrator = Calibrator(
        state, rows == GONE, _OWN_COST[header.metric], row_work(header.n_features), trial
    )
    while not calibrator.step():
        report(BUILT)
        if time.monotonic() > deadline:
            return _suspend(writer, draft, state)
    _publish(writer, draft, read(read_head, draft) | {"ladder": state["ladder"]})


def _suspend(writer: Writer, draft: Part, state: Arrays) -> None:
    put_bytes(writer, draft.draft_series, pack(state))
    writer.commit()


def _publish(writer: Writer, draft: Part, head: Arrays) -> None:
    writer.put(draft.series, writer.header.series[draft.series].n_blocks - 1, pack(head))
    writer.drop(draft.draft_series)
    others = [
        part for part in list_parts(writer.header) if not draft.start <= part.start < draft.stop
    ]
    set_parts(writer, [*others, draft._replace(ready=1)])
    writer.commit()


def _trial(
    view: View,
    draft: Part,
    rows: np.ndarray,
    threads: int,
    setting: Setting | None,
    queries: np.ndarray,
    k: int,
    floors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search the draft alone; see `calibration.Trial`."""
    derived = view.snapshot.derived
    if draft not in derived:
        slots = np.flatnonzero(rows != GONE)
        derived[draft] = load_cells(view, draft), slots, rows[slots]
    cells, slots, existing = derived[draft]
    searcher = new_searcher(view, view.header.metric, Lineup([(cells, setting)]), range(0))
    trials = np.empty((len(queries), k + 2))
    trials[:, 0] = floors
    found, _ = searcher.many(queries, k, 0, 0, threads, partial(verify_blocks, view), trials)
    found = np.append(slots, 0)[existing.searchsorted(found.astype(np.uint32))]
    return found, trials[:, 2:], trials[:, 1]

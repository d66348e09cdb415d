"""`prune`: choose the bits to keep, and shorten the model and every code to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief
from hashdb.data.codes import code_bytes, parse_codes, select_bits
from hashdb.data.labels import Labels
from hashdb.data.row_fields import parse_row_labels
from hashdb.errors import ConflictError, argument
from hashdb.kernels.planes import BLOCK_ROWS
from hashdb.model.encoder import Encoder
from hashdb.operations.get import sample_rows
from hashdb.operations.reencode import spans, start_codes
from hashdb.operations.stored_model import (
    current_codes,
    model_digest,
    read_model,
    require_codes,
    write_model,
)
from hashdb.operations.upkeep import organise
from hashdb.quality.pruning import plan_prune, sample_size
from hashdb.quality.report import PruneReport
from hashdb.store.codes import append_codes, read_code_range, read_codes
from hashdb.store.columns import read_labels
from hashdb.store.database import Pin
from hashdb.store.flags import read_flags
from hashdb.store.header import TRAINED, Header
from hashdb.store.writer import Writer


def apply_prune(
    writer: Writer, report: PruneReport, threads: int, progress: Progress | None
) -> PruneReport:
    """Shorten the model and every code to the report's bits, and commit."""
    if not hasattr(report, "kept_bits"):
        raise TypeError(f"apply_prune takes the report of a dry run, got {brief(report)}")
    header, read, bits = writer.header, writer.database.read, report.kept_bits
    if report.bits_before != header.n_bits:
        raise ConflictError(
            f"the report is for {report.bits_before} bits, but the index now has {header.n_bits}; "
            "run prune again"
        )
    if report.model_digest not in (None, read(model_digest)):
        raise ConflictError("the report is for another model than the index's; run prune again")
    if not report.shortens:
        return report
    distinct = set(bits) & set(range(header.n_bits))
    if len(distinct) != len(bits) or not 0 < code_bytes(len(bits)) < code_bytes(header.n_bits):
        raise ValueError(f"kept_bits {brief(bits)} must be distinct bits that save at least a byte")
    model = read(lambda view: view.once(read_model))
    if model is not None:
        write_model(writer, model.select(bits))
    original = header.kept_bits or range(header.n_bits)
    header.kept_bits = tuple(original[bit] for bit in bits)
    start_codes(writer, len(bits))
    for rows in spans(header.n_rows, 16 * BLOCK_ROWS, "shortening codes", progress):
        codes = read(read_code_range, rows.start, rows.stop)
        append_codes(writer, rows.start, select_bits(codes, bits))
    writer.commit()
    organise(writer, threads, thorough=True, progress=progress)
    return replace(report, applied=True)


def plan(
    pin: Pin,
    queries: Any,
    labels: Any,
    threads: int,
    progress: Progress | None,
    **goal: Any,
) -> PruneReport:
    """Choose bits on a sample of the stored rows."""
    header, model = pin.read(lambda view: (view.header, view.once(read_model)))
    require_codes(header)
    rows = pin.read(sample_rows, sample_size(header.n_bits))
    sample = (
        pin.read(read_codes, rows),
        pin.read(read_labels, rows),
        pin.read(read_flags, TRAINED, rows),
    )
    return plan_on_sample(header, model, *sample, queries, labels, threads, progress, **goal)


def plan_on_sample(
    header: Header,
    model: Encoder | None,
    codes: np.ndarray,
    stored_labels: Labels | None,
    trained: np.ndarray,
    queries: Any,
    labels: Any,
    threads: int | None,
    progress: Progress | None,
    **goal: Any,
) -> PruneReport:
    """`queries` and `labels` are as the user gave them. Without a model, `queries` are codes."""
    if queries is not None:
        queries, single, trained = _parse_queries(header, model, queries, threads)
        labels = parse_row_labels(labels, len(queries), single, None)
    elif labels is not None:
        raise ValueError(
            f"{argument('labels')} gives the labels of {argument('queries')}; pass both or neither"
        )
    report = plan_prune(
        codes,
        stored_labels,
        header.n_bits,
        queries=queries,
        query_labels=labels,
        trained=trained,
        population=header.n_live,
        threads=threads,
        progress=progress,
        **goal,
    )
    return replace(report, model_digest=None if model is None else model.digest)


def _parse_queries(
    header: Header, model: Encoder | None, queries: Any, threads: int | None
) -> tuple[np.ndarray, bool, np.ndarray]:
    """Their codes, whether there was a single one, and which of them trained the model."""
    if model is None:
        codes, single = parse_codes(queries, header.n_bits, header.original_bits)
        return current_codes(codes, header), single, np.zeros(len(codes), bool)
    vectors, single = model.parse(queries)
    trained = np.zeros(len(vectors), bool)
    for start, chunk in vectors.chunks():
        trained[start : start + len(chunk)] = model.trained_on(chunk)
    return np.atleast_2d(model.encode(queries, threads=threads)), single, trained

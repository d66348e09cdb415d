"""What an index holds and how good its codes are: stats, evaluation and the plan for a prune."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from hashdb import metrics
from hashdb.arguments import Progress
from hashdb.codes import code_bytes, parse_codes
from hashdb.encoder import Encoder
from hashdb.fields import parse_row_labels
from hashdb.filters import LABEL_FIELD, has_value, is_one_of
from hashdb.labels import Labels
from hashdb.models import current_codes, read_model
from hashdb.prune import PruneReport, plan_prune, sample_size
from hashdb.queries import query_codes
from hashdb.reads import count_rows, sample_rows
from hashdb.scoring.histograms import Base
from hashdb.scoring.truth import require_kind
from hashdb.store.arrays import code_blocks, read_codes
from hashdb.store.columns import read_labels
from hashdb.store.database import Pin
from hashdb.store.flags import live_bitmap, read_flags
from hashdb.store.header import FORMAT_VERSION, TRAINED, Header
from hashdb.store.matching import label_series, mark_column, matching_rows
from hashdb.store.snapshot import View
from hashdb.values import kind_of

_SAMPLE_ROWS = 100_000


def stats(view: View, file_bytes: int, health: bool) -> dict[str, Any]:
    header, model = view.header, view.once(read_model)
    parts: Counter[str] = Counter()
    for name, series in header.series.items():
        part = name.split("/")[0]
        parts["id_lookup" if part == "runs" else part] += series.n_bytes
    result = {
        "rows": header.n_live,
        "deleted_rows": header.n_deleted,
        "n_bits": header.n_bits,
        "code_bytes": code_bytes(header.n_bits),
        "original_bits": header.original_bits,
        "kept_bits": list(header.kept_bits or range(header.n_bits)),
        "id_kind": header.id_kind,
        "next_id": header.next_id,
        "label_kind": header.label_kind,
        "multi_label": header.multi_label,
        "columns": dict(header.columns),
        "keep_vectors": header.keep_vectors,
        "model": model
        and {
            "name": model.name,
            "n_features": model.n_features,
            "supervised": model.supervised,
            "classes": len(model.classes),
        },
        "unseen_label_rows": _unseen_label_rows(view, model.classes) if model else 0,
        "zoned_rows": sum(header.zones),
        "format_version": FORMAT_VERSION,
        "file_bytes": file_bytes,
        "bytes": dict(parts),
    }
    if health:
        codes = read_codes(view, sample_rows(view, metrics.HEALTH_ROWS))
        result["health"] = metrics.code_health(codes, header.n_bits)
    return result


def evaluate(
    pin: Pin, Q: Any, codes: Any, labels: Any, k: Any, threads: int, progress: Progress | None
) -> metrics.Evaluation:
    queries, single = pin.read(query_codes, Q, codes, threads)
    query_labels = parse_row_labels(labels, len(queries), single, None)
    if query_labels is None:
        raise ValueError("pass the queries' labels, which say what counts as relevant")
    return pin.read(_evaluate_in_place, queries, query_labels, k, threads, progress)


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
        raise ValueError("labels= are the labels of queries=; pass both or neither")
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


def _evaluate_in_place(
    view: View, queries: np.ndarray, labels: Labels, k: Any, threads: int, progress: Progress | None
) -> metrics.Evaluation:
    header, kind = view.header, view.header.label_kind
    if kind is None or not matching_rows(view, has_value(LABEL_FIELD, kind)).any():
        raise ValueError(
            "the index has no labelled rows to evaluate against; add some with labels="
        )
    require_kind(labels, kind)
    if k is None:
        sample = read_labels(view, sample_rows(view, _SAMPLE_ROWS))
        assert sample is not None
        k = metrics.default_k(sample, header.n_live)

    def rows_with(label: Any) -> np.ndarray:
        return matching_rows(view, is_one_of(LABEL_FIELD, kind, [label]))

    base = Base(header.n_bits, code_blocks(view, slice(None)), view.once(live_bitmap))
    return metrics.evaluate(base, rows_with, queries, labels, k, threads, progress)


def _unseen_label_rows(view: View, classes: Any) -> int:
    kind = view.header.label_kind
    if not view.header.label_slots:
        return 0
    seen = is_one_of(LABEL_FIELD, kind, [item for item in classes if kind_of(type(item)) == kind])
    unseen = np.zeros_like(view.once(live_bitmap))
    for name in label_series(view.header):
        unseen |= mark_column(view, name, has_value(LABEL_FIELD, kind)) & ~mark_column(
            view, name, seen
        )
    return count_rows(unseen & view.once(live_bitmap))

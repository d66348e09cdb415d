"""`evaluate`: how well searches of an index find what they should."""

from typing import Any

import numpy as np

from hashdb.data.arguments import Progress
from hashdb.data.filters import LABEL_FIELD, has_value, is_one_of
from hashdb.data.labels import Labels
from hashdb.data.row_fields import parse_row_labels
from hashdb.operations.get import sample_rows
from hashdb.operations.search import query_codes
from hashdb.quality import precision
from hashdb.quality.histograms import Base
from hashdb.quality.truth import require_kind
from hashdb.store.codes import code_blocks
from hashdb.store.columns import read_labels
from hashdb.store.database import Pin
from hashdb.store.flags import live_bitmap
from hashdb.store.matching import matching_rows
from hashdb.store.snapshot import View

_SAMPLE_ROWS = 100_000


def evaluate(
    pin: Pin, Q: Any, codes: Any, labels: Any, k: Any, threads: int, progress: Progress | None
) -> precision.Evaluation:
    queries, single = pin.read(query_codes, Q, codes, threads)
    query_labels = parse_row_labels(labels, len(queries), single, None)
    if query_labels is None:
        raise ValueError("pass the queries' labels, which say what counts as relevant")
    return pin.read(_evaluate_in_place, queries, query_labels, k, threads, progress)


def _evaluate_in_place(
    view: View, queries: np.ndarray, labels: Labels, k: Any, threads: int, progress: Progress | None
) -> precision.Evaluation:
    header, kind = view.header, view.header.label_kind
    if kind is None or not matching_rows(view, has_value(LABEL_FIELD, kind)).any():
        raise ValueError(
            "the index has no labelled rows to evaluate against; add some with labels="
        )
    require_kind(labels, kind)
    if k is None:
        sample = read_labels(view, sample_rows(view, _SAMPLE_ROWS))
        assert sample is not None
        k = precision.default_k(sample, header.n_live)

    def rows_with(label: Any) -> np.ndarray:
        return matching_rows(view, is_one_of(LABEL_FIELD, kind, [label]))

    base = Base(header.n_bits, code_blocks(view, slice(None)), view.once(live_bitmap))
    return precision.evaluate(base, rows_with, queries, labels, k, threads, progress)

"""`stats`: what an index holds, as plain values."""

from collections import Counter
from typing import Any

import numpy as np

from hashdb.data.codes import code_bytes
from hashdb.data.column import kind_of
from hashdb.data.filters import HAS_LABEL, has_any_label
from hashdb.operations.get import count_rows, sample_rows
from hashdb.operations.neighbours import describe_cells
from hashdb.operations.stored_model import read_model
from hashdb.quality.health import HEALTH_ROWS, code_health
from hashdb.store.codes import read_codes
from hashdb.store.columns import label_series
from hashdb.store.flags import live_bitmap
from hashdb.store.matching import mark_labels
from hashdb.store.snapshot import View
from hashdb.store.vectors import kept_as


def stats(view: View, file_bytes: int, health: bool) -> dict[str, Any]:
    header, model = view.header, view.once(read_model)
    parts: Counter[str] = Counter()
    for name, series in header.series.items():
        part = name.split("/")[0]
        parts["id_lookup" if part in ("runs", "moved") else part] += series.n_bytes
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
        "has_documents": header.has_documents,
        "metric": header.metric,
        "keep_vectors": kept_as(header),
        "n_features": header.n_features or (model.n_features if model else None),
        "model": model
        and {
            "name": model.name,
            "n_features": model.n_features,
            "supervised": model.supervised,
            "classes": len(model.classes),
        },
        "unseen_label_rows": _unseen_label_rows(view, model.classes) if model else 0,
        "zoned_rows": header.zoned_rows,
        "cells": describe_cells(view),
        "format_version": header.version,
        "file_bytes": file_bytes,
        "bytes": dict(parts),
    }
    if health and header.n_bits:
        codes = read_codes(view, sample_rows(view, HEALTH_ROWS))
        result["health"] = code_health(codes, header.n_bits)
    return result


def _unseen_label_rows(view: View, classes: Any) -> int:
    kind = view.header.label_kind
    if not view.header.label_slots:
        return 0
    seen = has_any_label(item for item in classes if kind_of(type(item)) == kind)
    unseen = np.zeros_like(view.once(live_bitmap))
    for name in label_series(view.header):
        unseen |= mark_labels(view, name, HAS_LABEL) & ~mark_labels(view, name, seen)
    return count_rows(unseen & view.once(live_bitmap))

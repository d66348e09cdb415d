"""What a new index starts from: its header, its model, and for `build` the fit."""

from typing import Any

import numpy as np

from hashdb.data.arguments import Progress, brief, whole_number
from hashdb.data.codes import MAX_BITS
from hashdb.data.metrics import HAMMING, parse_metric
from hashdb.data.records import VECTOR_TYPES
from hashdb.errors import argument
from hashdb.model.encoder import Encoder, as_encoder
from hashdb.operations.add import NewRows
from hashdb.store.header import Header

DEFAULT_BITS = 64


def first_header(
    model: Encoder | None, n_bits: Any, keep_vectors: Any = None, metric: Any = None
) -> Header:
    """The header of an empty index. `keep_vectors` and `metric` are None for their defaults."""
    has_codes = model is not None or n_bits is not None
    metric = default_metric(metric, keep_vectors, has_codes)
    vector_type = _vector_type(keep_vectors, metric)
    if has_codes:
        given = model.n_bits if model and n_bits is None else n_bits
        n_bits = whole_number("n_bits", given, 1, MAX_BITS)
    elif metric == HAMMING:
        raise ValueError(
            f"pass a fitted model, or {argument('n_bits')} for codes that are made elsewhere"
        )
    if model is not None and model.n_bits != n_bits:
        raise ValueError(
            f"{argument('n_bits')} is {n_bits}, but the model makes {model.n_bits}; leave it out"
        )
    return Header(n_bits or 0, n_bits or 0, bool(vector_type), metric, vector_type or "float32")


def default_metric(metric: Any, keep_vectors: Any, asks_for_codes: bool) -> str:
    """`metric`, or if that is None, what the other arguments of `build` or `create` imply.

    Labels, `n_bits`, a model and a model's options all ask for codes.
    """
    drops_vectors = keep_vectors is not None and not keep_vectors
    return parse_metric(metric) or (HAMMING if asks_for_codes or drops_vectors else "l2")


def _vector_type(keep_vectors: Any, metric: str) -> str | None:
    """The form in which vectors are kept, or None if they are not."""
    if keep_vectors is None:
        return None if metric == HAMMING else "float32"
    if isinstance(keep_vectors, str) and keep_vectors in VECTOR_TYPES:
        return keep_vectors
    if not isinstance(keep_vectors, int | np.bool_):
        raise ValueError(
            f"{argument('keep_vectors')} must be True, False or one of {', '.join(VECTOR_TYPES)}, "
            f"got {brief(keep_vectors)}"
        )
    if not keep_vectors and metric != HAMMING:
        raise ValueError(
            f"{argument('metric', metric)} compares vectors, so they must be kept; "
            f"{argument('keep_vectors', 'int8')} keeps them in a quarter of the space"
        )
    return "float32" if keep_vectors else None


def needs_fit(model: Any) -> bool:
    return model is None or (hasattr(model, "fit") and not hasattr(model, "encoder_"))


def fit_model(
    batch: NewRows,
    model: Any,
    n_bits: int | None,
    progress: Progress | None,
    options: dict[str, Any],
) -> Encoder:
    """`model` if it is fitted, else a fitted copy of it, or of the default with a fixed seed."""
    if model is None:
        from hashdb.learn import ILH

        settings = {"random_state": 0, "progress": progress, **options}
        model = ILH(DEFAULT_BITS if n_bits is None else n_bits, **settings)
    elif options:
        raise TypeError(
            f"{', '.join(options)} would configure the default model; "
            f"set them on {argument('model')}"
        )
    if needs_fit(model):
        from sklearn.base import clone

        model = clone(model).fit(batch.vectors, batch.labels)
    return as_encoder(model)

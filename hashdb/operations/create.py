"""What a new index starts from: its header, its model, and for `build` the fit."""

from typing import Any

from hashdb.data.arguments import Progress, whole_number
from hashdb.data.codes import MAX_BITS
from hashdb.model.encoder import Encoder, as_encoder
from hashdb.operations.add import NewRows
from hashdb.store.header import Header

DEFAULT_BITS = 64


def first_header(model: Encoder | None, n_bits: Any, keep_vectors: bool) -> Header:
    if model is None and n_bits is None:
        raise ValueError("pass a fitted model, or n_bits= for codes that are made elsewhere")
    n_bits = whole_number(
        "n_bits", model.n_bits if model and n_bits is None else n_bits, 1, MAX_BITS
    )
    if model is not None and model.n_bits != n_bits:
        raise ValueError(
            f"n_bits is {n_bits}, but the model makes {model.n_bits}; leave n_bits out"
        )
    return Header(n_bits, n_bits, bool(keep_vectors))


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
            f"{', '.join(options)} would configure the default model; set them on model="
        )
    if needs_fit(model):
        from sklearn.base import clone

        model = clone(model).fit(batch.vectors, batch.labels)
    return as_encoder(model)

"""Checks and conversions that several public calls share."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

PathLike = str | os.PathLike[str]
Progress = Callable[[str, int, int | None], None]
"""Called as `progress(stage, done, total)` during long work; `total` is None when unknown."""


def whole_number(name: str, value: Any, low: int, high: int | None = None) -> int:
    """Return `value` as an int, or refuse it under its argument's `name`."""
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, got {brief(value)}")
    if value < low or (high is not None and value > high):
        span = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {span}, got {brief(value)}")
    return int(value)


def brief(value: Any) -> str:
    """A value's repr, cut to fit in an error message."""
    plain = isinstance(value, np.generic) and value.dtype.kind not in "mM"
    try:
        text = repr(value.item() if plain else value)
    except RecursionError, ValueError:  # nested too deep, or too many digits
        text = f"a huge {type(value).__name__}"
    return text if len(text) <= 60 else text[:57] + "..."


def in_any_order(values: Any) -> Any:
    """Let a set pass `as_column`, where order does not matter."""
    return list(values) if isinstance(values, set | frozenset) else values


def as_column(name: str, values: Any) -> np.ndarray:
    """One entry per row, from a list or a NumPy, pandas, Polars, Arrow or torch column.

    Anything but a plain numeric array comes back as Python objects, because NumPy's own
    conversion would turn `[1, "a"]` into text and large integers beside a gap into floats.
    """
    if isinstance(values, range) and max(abs(values.start), abs(values.stop)) < 2**53:
        return np.arange(values.start, values.stop, values.step)
    if isinstance(values, set | frozenset):
        raise TypeError(f"{name} is a set, which has no order to match the rows; pass a list")
    if isinstance(values, str | bytes | bytearray | Mapping) or not hasattr(values, "__iter__"):
        raise TypeError(f"{name} must have one entry per row, got {brief(values)}")
    if hasattr(values, "detach"):  # torch, which may track gradients or be bfloat16
        values = (values.detach().double() if values.is_floating_point() else values).numpy()
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    elif hasattr(getattr(values, "type", None), "index_type") and values.null_count:
        values = values.to_pylist()  # NumPy fills the gaps of an Arrow dictionary with values
    elif hasattr(values, "__array__"):
        array = np.asarray(values)
        filled_gaps = array.dtype.kind == "f" and not isinstance(values, np.ndarray)
        if array.ndim != 1 or not (filled_gaps and np.isnan(array).any()):
            if array.ndim == 0:
                raise TypeError(f"{name} must have one entry per row, got {brief(values)}")
            return array.astype(object) if array.dtype.kind in "UST" else array
        values = values.to_pylist() if hasattr(values, "to_pylist") else values
    return np.fromiter(values, dtype=object)

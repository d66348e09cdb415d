"""The ways in which an index measures nearness, and the arguments that go with them."""

import math
from numbers import Real
from typing import Any

from hashdb.data.arguments import brief
from hashdb.errors import argument

HAMMING = "hamming"
VECTOR_METRICS = ("l2", "cosine", "ip")
METRICS = (HAMMING, *VECTOR_METRICS)
DEFAULT_RECALL = 0.98
_FLOAT32_MAX = 3.4e38


def parse_metric(metric: Any) -> str | None:
    """`metric` if it is None or the name of one."""
    if metric is None or (isinstance(metric, str) and metric in METRICS):
        return metric
    raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {brief(metric)}")


def parse_recall(recall: Any) -> float:
    """The share of the true neighbours that is wanted; None stands for the default."""
    if recall is None:
        return DEFAULT_RECALL
    if not 0 < _number("recall", recall) <= 1:
        raise ValueError(f"{argument('recall')} must be above 0 and at most 1, got {brief(recall)}")
    return float(recall)


def parse_within(within: Any) -> float | None:
    """The largest distance that is wanted, or None for any."""
    if within is None:
        return None
    if math.isnan(distance := _number("within", within)):
        raise ValueError(f"{argument('within')} must be a distance, got NaN")
    return distance if abs(distance) <= _FLOAT32_MAX else math.copysign(math.inf, distance)


def _number(name: str, value: Any) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{argument(name)} must be a number, got {brief(value)}")
    return float(value)

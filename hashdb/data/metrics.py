"""The names of the ways in which an index measures nearness."""

from typing import Any

from hashdb.data.arguments import brief

HAMMING = "hamming"
VECTOR_METRICS = ("l2", "cosine", "ip")
METRICS = (HAMMING, *VECTOR_METRICS)


def parse_metric(metric: Any) -> str | None:
    """`metric` if it is None or the name of one."""
    if metric is None or (isinstance(metric, str) and metric in METRICS):
        return metric
    raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {brief(metric)}")

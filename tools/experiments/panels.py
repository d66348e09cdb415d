"""An experiment's results, as Markdown tables and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Panel:
    """Named series of `measure`, each with a value for every one of `points`, in `unit`.

    In "spreads" each series is a sample instead, and there are no points.
    """

    kind: Literal["lines", "dots", "spreads"]
    title: str
    measure: str
    series: dict[str, Sequence[float]]
    points: Sequence[int] = ()
    unit: str = "bits"

    def __str__(self) -> str:
        columns, series = [self.unit, *(f"{point:,}" for point in self.points)], self.series
        if self.kind == "spreads":
            columns = ["", "mean", "deviation"]
            series = {name: [np.mean(sample), np.std(sample)] for name, sample in series.items()}
        rows = [columns, ["---"] * len(columns)]
        rows += [[name, *(f"{value:.3f}" for value in values)] for name, values in series.items()]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        return f"{self.title}: {self.measure}\n\n{lines}"


def save(panels: Sequence[Panel], path: Path) -> None:
    """A panel per line, to five decimals."""
    lines = []
    for panel in panels:
        series = {name: np.round(values, 5).tolist() for name, values in panel.series.items()}
        lines.append(json.dumps(asdict(panel) | {"series": series}))
    path.parent.mkdir(exist_ok=True)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def load(path: Path) -> list[Panel]:
    return [Panel(**fields) for fields in json.loads(path.read_text())]

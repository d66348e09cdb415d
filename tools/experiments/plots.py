"""Draw an experiment's panels side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from tools.experiments.panels import Panel


def draw(panels: Sequence[Panel], path: Path) -> None:
    columns = 2 if len(panels) == 4 else len(panels)
    rows = len(panels) // columns
    size = max(min(5.2 * columns, 12), 6.5), 4.5 * rows
    figure = Figure(size, dpi=80, layout="constrained")
    for panel, axes in zip(panels, figure.subplots(rows, columns, squeeze=False).flat, strict=True):
        {"lines": _lines, "dots": _dots, "spreads": _spreads}[panel.kind](panel, axes)
        axes.set_title(panel.title, fontsize="medium")
        axes.grid(alpha=0.3)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)  # a third of the size


def _legend(axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False, fontsize=8)


def _lines(panel: Panel, axes) -> None:
    for name, values in panel.series.items():
        axes.plot(panel.points, values, marker="o", markersize=3, label=name)
    axes.set(xscale="log", xlabel=panel.unit, ylabel=panel.measure)
    axes.set_xticks(panel.points, [f"{point:,}" for point in panel.points])
    axes.minorticks_off()
    _legend(axes)


def _dots(panel: Panel, axes) -> None:
    values = np.array(list(panel.series.values()))
    for point, column, marker in zip(panel.points, values.T, "ox", strict=True):
        axes.plot(column, list(panel.series), marker, label=f"{point:,} {panel.unit}")
    axes.set(xlabel=panel.measure)
    axes.locator_params("x", nbins=6)
    axes.invert_yaxis()
    _legend(axes)


def _spreads(panel: Panel, axes) -> None:
    samples, names = list(panel.series.values()), list(panel.series)
    axes.boxplot(samples, tick_labels=names, orientation="horizontal")
    axes.set(xlabel=panel.measure)
    axes.invert_yaxis()

"""The report: one HTML page that loads nothing and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from hashdb import __version__
from hashdb.cli import charts
from hashdb.cli.output import counted, printable, size
from hashdb.cli.pruning import losses
from hashdb.cli.summary import Stats, contents, health, parts, warnings
from hashdb.quality.health import HEALTH_ROWS, bit_correlations, crowd_sizes

_SAMPLE_VALUES = 1 << 26
_HEATMAP_CELLS = 64
_TOP_LABELS = 10
_CROWDS = {"1": 1, "2": 2, "3-9": 3, "10-99": 10, "100-999": 100, "1,000+": 1000}
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --line: #dde2e8;
  --mark: #2563b0; --card: #fff; --page: #f4f6f8 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6eaf0; --soft: #a0abba; --line: #343d4a;
  --mark: #6aa9f0; --card: #1b212a; --page: #11151b } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 1080px; margin: auto; padding: 20px; overflow-wrap: anywhere }
main { display: grid; gap: 16px;
  grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)) }
section, aside { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 14px 18px }
aside { border-left: 4px solid #d08a1a; margin-bottom: 16px }
h1 { font-size: 24px } h2 { font-size: 16px; margin: 0 0 8px }
p, footer { color: var(--soft); font-size: 13px; margin: 8px 0 0 }
th { text-align: left; vertical-align: top; font-weight: 400; color: var(--soft);
  padding-right: 16px; white-space: nowrap }
.figures { width: 100% } .figures th { white-space: normal }
.figures td { text-align: right; white-space: nowrap; padding-left: 8px }
svg { width: 100%; overflow: visible } text { fill: var(--soft); font-size: 12px }
rect, circle { fill: var(--mark) } polyline { fill: none; stroke: var(--mark); stroke-width: 2 }
.grid { stroke: var(--line) } .axis { stroke: var(--soft); fill: none }
"""


def render(index: Any, stats: Stats, trials: list[Any]) -> str:
    """`trials` are the reports of dry-run prunes, longest first. A tiny index has none."""
    width = getattr(index.sample(1).vectors, "size", 0) + stats["n_bits"]
    rows = index.sample(min(HEALTH_ROWS, _SAMPLE_VALUES // max(width, 1)))
    sections = [_section("Contents", _table((contents(stats) | health(stats)).items(), "facts"))]
    basis = f"From {counted(len(rows), 'row')}."
    if trials:
        sections.append(_precision(trials[0]))
        if trials[0].shortens:
            sections.append(_pruning(trials))
    if len(rows) and stats["n_bits"]:
        sections += [
            _balance(stats["health"]["balance"]),
            _correlation(rows.codes, stats["n_bits"]),
            _collisions(rows.codes, basis),
        ]
    sections.append(_section("Bytes by part", charts.bars(parts(stats), size, "Bytes by part")))
    if rows.label_sets is not None and len(rows.label_sets.indices):
        sections.append(_labels(rows.label_sets, basis))
    name = _text(index.path.name)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: hashdb report</title>
<style>{_STYLE}</style>
<h1>{name}</h1>
{"".join(f"<aside>{_text(warning)}</aside>" for warning in warnings(stats))}
<main>
{"".join(sections)}</main>
<footer>Written by hashdb {__version__}</footer>
</html>
"""


def _precision(report: Any) -> str:
    points = dict(enumerate(report.curve, 1)) | {report.bits_before: report.precision_before}
    meaning = {
        "labels": "share a label with the query",
        "neighbours": "the whole code would also find",
    }
    order = "the best" if report.shortens else "the first"
    note = report.note if report.shortens else ""
    return _section(
        "Precision against bits",
        charts.curve(points, "bits"),
        f"The share of the top {report.k:,} hits that {meaning[report.truth]}, with only {order} "
        f"bits. Where the curve is flat, a prune costs little precision. {note}",
    )


def _pruning(trials: list[Any]) -> str:
    tables = [losses(trial) for trial in trials]
    lengths = [trials[0].bits_before, *(trial.n_bits for trial in trials)]
    lines = [["bits", *map(str, lengths)]] + [
        [name, before, *(table[name][1] for table in tables)]
        for name, (before, _) in tables[0].items()
    ]
    caption = (
        "Precision can stay high while the rows of a class become one code. Neighbours kept is "
        "the share of a query's top 10 that the whole code also finds."
    )
    return _section("What 'hashdb prune' would keep", _table(lines, "figures"), caption)


def _balance(shares: list[float]) -> str:
    chart = charts.columns(shares, [str(bit) for bit in range(len(shares))], "bit", ideal=0.5)
    caption = "The share of rows in which each bit is 1. A bit near 0% or 100% tells little."
    return _section("Bit balance", chart, caption)


def _correlation(codes: np.ndarray, n_bits: int) -> str:
    matrix = bit_correlations(codes, n_bits)[1]
    group = -(-n_bits // _HEATMAP_CELLS)
    starts = np.arange(0, n_bits, group)
    matrix = np.maximum.reduceat(np.maximum.reduceat(matrix, starts), starts, axis=1)
    caption = "The absolute correlation of each pair of bits. At 1, one repeats the other."
    grouped = f" A cell is the strongest pair among {group} by {group} bits." * (group > 1)
    return _section("Bit correlation", charts.heatmap(matrix, n_bits - 1), caption + grouped)


def _collisions(codes: np.ndarray, basis: str) -> str:
    crowds = crowd_sizes(codes)
    rows = np.histogram(crowds, [*_CROWDS.values(), np.inf], weights=crowds)[0]
    chart = charts.columns((rows / len(codes)).tolist(), list(_CROWDS), "rows with the same code")
    caption = "The share of rows by how many have their code. Rows with one code tie in a search."
    return _section("Collisions", chart, f"{caption} {basis}")


def _labels(labels: Any, basis: str) -> str:
    counts = np.bincount(labels.indices)
    top = np.argsort(-counts, kind="stable")[:_TOP_LABELS]
    values = {printable(str(labels.classes[n])): int(counts[n]) for n in top}
    caption = f"Rows with each of the {len(top)} commonest of {len(counts):,} labels. {basis}"
    return _section("Labels", charts.bars(values, "{:,}".format, "Rows by label"), caption)


def _table(lines: Iterable[Sequence[str]], style: str) -> str:
    """Each line begins with its heading."""
    rows = (
        f"<tr><th>{_text(name)}</th>{''.join(f'<td>{_text(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in lines
    )
    return f'<table class="{style}">{"".join(rows)}</table>'


def _section(title: str, html: str, caption: str = "") -> str:
    return f"<section><h2>{title}</h2>{html}{caption and f'<p>{_text(caption)}</p>'}</section>\n"


def _text(text: str) -> str:
    return escape(printable(text))

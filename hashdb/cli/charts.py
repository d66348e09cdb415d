"""Small SVG charts. Colours come from the page's style sheet, and all text is escaped here."""

from collections.abc import Callable, Sequence
from html import escape

import numpy as np

WIDTH, HEIGHT = 480, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, WIDTH - 14, 12, HEIGHT - 40


def columns(
    shares: Sequence[float], names: Sequence[str], axis: str, ideal: float | None = None
) -> str:
    """A column for each share from 0 to 1. With `ideal`, columns start from that line."""
    step = (_RIGHT - _LEFT) / len(shares)
    base, every = _y(ideal or 0), 1 if len(shares) <= 10 else 1 << (len(shares) // 9).bit_length()
    marks = [_frame(axis)]
    for n, (share, name) in enumerate(zip(shares, names, strict=True)):
        x, top = _LEFT + n * step, min(base, _y(share))
        tip = f"{axis} {name}: {share:.1%}"
        marks.append(_box(x + 0.1 * step, top, 0.8 * step, abs(base - _y(share)), tip))
        if n % every == 0:
            marks.append(_text(x + step / 2, _BOTTOM + 15, name))
    marks.append(_line(base, "axis"))
    return _svg(marks, HEIGHT, f"Share by {axis}")


def curve(points: dict[int, float], axis: str) -> str:
    """Shares from 0 to 1 against whole numbers on a doubling scale."""
    last = max(*points, 2)

    def x(n: int) -> float:
        return _LEFT + 8 + (_RIGHT - _LEFT - 16) * float(np.log(n) / np.log(last))

    line = " ".join(f"{x(n):.1f},{_y(share):.1f}" for n, share in points.items())
    marks = [_frame(axis), f'<polyline points="{line}"/>']
    ticks = [1 << power for power in range(last.bit_length()) if x(last) - x(1 << power) > 24]
    for n in (*ticks, last):
        marks.append(_text(x(n), _BOTTOM + 15, str(n)))
        if n in points:
            marks.append(f'<circle cx="{x(n):.1f}" cy="{_y(points[n]):.1f}" r="3.5"/>')
            above = points[n] < 0.9  # the curve rises, so its upper left is free
            place = (x(n) - 7 * (above and n > 1), _y(points[n]) + (-9 if above else 17))
            marks.append(_text(*place, f"{points[n]:.1%}"))
    return _svg(marks, HEIGHT, f"Precision by {axis}")


def heatmap(shares: np.ndarray, last: int) -> str:
    """A square of values from 0 to 1, whose sides run from 0 to `last`."""
    side, left = _BOTTOM + 16 - _TOP, 110
    cell = side / len(shares)
    marks = ['<g shape-rendering="crispEdges">']
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.01:
            marks.append(_box(left + column * cell, _TOP + row * cell, cell, cell, opacity=share))
    marks.append(f'</g><path class="axis" d="M{left} {_TOP}h{side}v{side}h-{side}z"/>')
    for place, name in ((5, "0"), (side - 5, str(last))):
        marks.append(_text(left + place, _TOP + side + 15, name))
        marks.append(_text(left - 6, _TOP + place + 4, name, "end"))
    for n, share in enumerate((1, 0.75, 0.5, 0.25)):
        marks.append(_box(left + side + 24, _TOP + 22 * n, 16, 16, opacity=share))
        marks.append(_text(left + side + 46, _TOP + 22 * n + 12, f"{share:.2f}", "start"))
    return _svg(marks, HEIGHT, "Correlation of each pair of bits")


def bars(values: dict[str, int], spell: Callable[[int], str], title: str) -> str:
    """A named horizontal bar for each value."""
    left, marks = 150, []
    for n, (name, value) in enumerate(values.items()):
        length = (WIDTH - left - 70) * value / max(*values.values(), 1)
        short = name if len(name) <= 22 else name[:20] + "…"
        marks.append(_text(left - 8, 22 * n + 15, short, "end"))
        marks.append(_box(left, 22 * n + 3, max(length, 1), 16, name))
        marks.append(_text(left + length + 6, 22 * n + 15, spell(value), "start"))
    return _svg(marks, 22 * len(values) + 2, title)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _frame(axis: str) -> str:
    lines = [
        _line(_y(share), "grid") + _text(_LEFT - 6, _y(share) + 4, f"{share:.0%}", "end")
        for share in (0, 0.25, 0.5, 0.75, 1)
    ]
    return "".join(lines) + _text((_LEFT + _RIGHT) / 2, HEIGHT - 6, axis)


def _line(y: float, style: str) -> str:
    return f'<path class="{style}" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>'


def _box(x: float, y: float, width: float, height: float, tip: str = "", opacity: float = 1) -> str:
    box = f'<rect x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}"'
    return (
        f"{box}><title>{escape(tip)}</title></rect>" if tip else f'{box} opacity="{opacity:.2f}"/>'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(marks: list[str], height: int, title: str) -> str:
    size = f'viewBox="0 0 {WIDTH} {height}"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(marks)}</svg>'

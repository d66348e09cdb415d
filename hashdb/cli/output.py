"""Tables for people, JSON for programs, and progress bars."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import islice
from typing import Any

_LONGEST_TEXT = 60
_ROWS_AT_ONCE = 2000


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str = "") -> None:
    print(printable(text))


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def size(n_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.2f} TB"


def bar(share: float, width: int = 30) -> str:
    return "#" * round(share * width)


def shortened(value: Any) -> Any:
    """A value for a table's cell. Numbers stay numbers, so that they align."""
    if isinstance(value, list | dict):
        value = _cell(value)
    long = isinstance(value, str) and len(value) > _LONGEST_TEXT
    return value[: _LONGEST_TEXT - 3] + "..." if long else value


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers align right. Long output comes in parts, and a later part may widen a column."""
    rows, widths = iter(rows), [0] * len(headings)
    top = [[printable(heading)] for heading in headings]
    while (part := list(islice(rows, _ROWS_AT_ONCE))) or any(top):
        columns = []
        for n, values in enumerate(zip(*part, strict=True) if part else [()] * len(headings)):
            texts = (top[n] if any(headings) else []) + [_cell(value) for value in values]
            widths[n] = max([widths[n], *map(len, texts)])
            numeric = any(type(value) in (int, float) for value in values)
            align = str.rjust if numeric else str.ljust
            ragged = n == len(headings) - 1 and not numeric  # one cell there may be very long
            columns.append(texts if ragged else [align(text, widths[n]) for text in texts])
        sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))
        top = [[] for _ in headings]


def print_json(value: Any) -> None:
    print(_json(value))


def print_json_list(items: Iterable[Any]) -> None:
    """One JSON array, written as it comes, with an item on each line."""
    before = "["
    for item in items:
        sys.stdout.write(before + _json(item))
        before = ",\n "
    print("[]" if before == "[" else "]")


def conclude(as_json: bool, facts: dict[str, Any], *sentences: str) -> None:
    """End a command with its facts as JSON, or with the sentences that are not empty."""
    if as_json:
        print_json(facts)
    for sentence in () if as_json else filter(None, sentences):
        say(sentence)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None] | None]:
    """A `progress=` that draws a bar for each stage, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    shown: dict[str, Any] = {}

    def progress(stage: str, done: int, total: int | None) -> None:
        if stage not in shown:
            if shown:
                shown.popitem()[1].close()
            large = (total or 0) >= 10_000
            shown[stage] = tqdm(
                desc=stage, total=total, initial=done, leave=False, unit="", unit_scale=large
            )
        shown[stage].total = total
        shown[stage].update(done - shown[stage].n)

    try:
        yield progress
    finally:
        for meter in shown.values():
            meter.close()


def _cell(value: Any) -> str:
    if type(value) is str:
        return printable(value)
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, dict):
        return printable(json.dumps(value, ensure_ascii=False, default=_time))
    if isinstance(value, date):
        return _time(value)
    return "" if value is None else f"{value:.7g}" if type(value) is float else str(value)


def _time(value: date) -> str:
    """Dates and times are the only stored values that JSON lacks."""
    return value.isoformat()


_encode = json.JSONEncoder(allow_nan=False, default=_time).encode


def _json(value: Any) -> str:
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def _finite(value: Any) -> Any:
    """JSON has no infinity, so that goes as the text "inf"."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

"""Judge, from all of a column's cells, what kind of value it holds.

The kinds are bool, int, "whole" (ints written as 1.0), float, time, "nested" (lists and dicts),
text, "mixed" (each cell tells its own kind), "gaps" (only words such as NA) and None (no value).
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hashdb.data.arguments import brief
from hashdb.data.arrow import kind_of_type
from hashdb.errors import argument
from hashdb.ingestion.cells import NUMBERS, bare, first_uncastable, matches
from hashdb.ingestion.table import BadRow, Table

_VALUES = (*NUMBERS, "bool", "time", "nested")
_OURS: dict[Any, str] = {"date": "time", "list": "nested", "dict": "nested", "json": "text"}


class Kinds(NamedTuple):
    """The kind of the ids, of the labels and of each metadata column; None where unknown."""

    id: str | None
    label: str | None
    columns: dict[str, str | None]

    def joined(self, other: Kinds) -> Kinds:
        """Kinds that hold the values of both."""
        names = self.columns | other.columns
        columns = {name: _widest(self.columns.get(name), other.columns.get(name)) for name in names}
        return Kinds(_widest(self.id, other.id), _widest(self.label, other.label), columns)

    def settled(self, stored: Kinds) -> Kinds:
        """What to read text as. An index's `stored` kinds win, but ints may widen to floats."""
        columns = {}
        for name, found in self.columns.items():
            kept = stored.columns.get(name)
            own = {"whole": "float", "gaps": None, "mixed": "text"}.get(str(found), found)
            is_mixed = kept in ("mixed", "json")
            own = "mixed" if is_mixed and own in ("text", "nested") else own
            yields = kept is None or is_mixed or (kept, found) == ("int", "float")
            columns[name] = own if yields else _OURS.get(kept, kept)
        label = {"int": "int", "whole": "int", "bool": "bool"}.get(str(self.label), "text")
        label = "nested" if self.label == "nested" else stored.label or label
        return Kinds(stored.id or ("int" if self.id == "int" else "text"), label, columns)


def kind_of_typed(type: pa.DataType, role: str) -> str | None:
    """Ids and labels of a float type are ints, as pandas holds them beside gaps."""
    kind = kind_of_type(type)
    return "int" if kind == "float" and role != "metadata" else _OURS.get(kind, kind)


class Tally:
    """How many cells of a column of text spell each kind, and the first row and cell of each.

    Other text is told apart as "word" (no digit), "code" (such as A12) and "text" (the rest).
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, tuple[int, Any]] = {}
        self._has_blanks = self._has_long_ints = False

    def add(self, cells: pa.Array, start: int) -> None:
        rows = np.flatnonzero(cells.is_valid())
        rest = bare(cells.drop_null(), self._table.decimal_comma)
        if self._table.escaped:
            self._has_blanks |= bool(matches(cells, "blank").true_count)
            self._has_long_ints |= bool(matches(rest, "long int").true_count)
        for kind in ("gaps", *_VALUES, "word", "code", "text"):
            found = np.asarray(rest.is_null() if kind == "gaps" else matches(rest, kind))
            if kind == "int" and first_uncastable(rest.filter(found), pa.int64()) is not None:
                kind = "code"
            if len(own := rows[found]):
                self._counts[kind] += len(own)
                self._firsts.setdefault(kind, (start + own[0], cells[own[0]].as_py()))
                rest, rows = rest.filter(~found), rows[~found]

    def kind(self, role: str) -> str | None:
        found = set(self._counts) - {"gaps"}
        if role == "metadata" and self._table.escaped and len(found) > 1:
            if self._table.is_export:  # where even ints beside floats stay ints
                return "mixed" if found & set(_VALUES) else "text"
            if not found <= set(NUMBERS) and found & set(_VALUES) - {"time"}:
                return "mixed"
        if role == "metadata" and self._table.escaped and found and found <= set(_VALUES):
            has_strings = "gaps" in self._counts and found & {"bool", "nested"}
            if has_strings or self._has_blanks or (self._has_long_ints and len(found) > 1):
                return "mixed"  # as one kind, it would lose strings or digits
        if "nested" in found and role != "label" and not self._mostly("nested"):
            return "text"
        return _widest(*(kind if kind in ("gaps", *_VALUES) else "text" for kind in self._counts))

    def refuse_strays(self, name: str, role: str) -> None:
        """A few odd cells would turn a column of numbers or times into text, without a sign."""
        usual, odd = "", set[str]()
        if role == "id" and self._mostly("int") and "code" not in self._counts:
            usual, odd = "integer ids", {"word", "text"}
        elif role == "metadata" and self._mostly(*NUMBERS) and not self._table.escaped:
            usual, odd = "numbers", {"text"} if "code" in self._counts else {"word", "text"}
        elif role == "metadata" and self._mostly("time"):
            usual, odd = "times", set(self._counts) - {"time", "gaps"}
        for row, cell in sorted(self._firsts[kind] for kind in odd & set(self._firsts)):
            cell = brief(cell.removeprefix("'" * self._table.escaped))
            advice = (
                f"mend or remove that, or keep all as text with {argument('text_column', name)}"
            )
            raise BadRow(row, f"column {name!r} has {usual}, but also {cell}; {advice}")

    def _mostly(self, *kinds: str) -> bool:
        n_values = self._counts.total() - self._counts["gaps"]
        return 2 * sum(self._counts[kind] for kind in kinds) > n_values


def _widest(*kinds: str | None) -> str | None:
    found = {kind for kind in kinds if kind}
    found = found - {"gaps"} or found
    if len(found) <= 1:
        return found.pop() if found else None
    if found <= set(NUMBERS):
        return max(found, key=NUMBERS.index)
    return "nested" if "nested" in found else "text"

"""Decide which columns are the vector, the code, the id, the label and the metadata."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from hashdb.ingestion.escaping import CODE, ID, LABEL, VECTOR
from hashdb.ingestion.options import ReadOptions, as_list
from hashdb.ingestion.table import KindsByName, Table

_USUAL_VECTORS = (VECTOR, "vectors", "embedding", "embeddings", "x", "train")
_NO_FEATURE = re.compile(r"(.*[_ ])?(id|sku|label|class|target|category)", re.IGNORECASE)
_UNNAMED = re.compile(r"(unnamed|column)\d+")
_ROW_NUMBERS = re.compile(r"unnamed\d+|Unnamed: \d+|__index_level_\d+__|index")


@dataclass(frozen=True)
class Layout:
    """Column names by role. `vector` is one list column, or one column per dimension."""

    vector: list[str]
    code: str | None
    id: str | None
    label: str | None
    metadata: list[str]

    @property
    def matrices(self) -> list[str]:
        return [*self.vector, *filter(None, [self.code])]

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*filter(None, [self.id, self.label]), *self.metadata]))

    def __str__(self) -> str:
        roles: dict[str, Sequence[str | None]] = {
            "vector": self.vector,
            "code": [self.code],
            "id": [self.id],
            "label": [self.label],
            "metadata": self.metadata,
        }
        return "; ".join(f"{role}: {listed(names)}" for role, names in roles.items() if any(names))


def choose_layout(table: Table, options: ReadOptions, queries: bool) -> Layout:
    usual = options.usual if table.heights is None and CODE not in table.shapes else {}
    ignored = matching(table, options.ignore_column) + [
        name
        for name in table.shapes
        for pattern in usual.get("ignore", ())
        if name.lower() == pattern.lower() or fnmatchcase(name, pattern)
    ]
    free = [name for name in table.shapes if name not in ignored]

    def claim(given: str | None, *words: str) -> str | None:
        if given is not None:
            return named(table, given)
        return next((name for word in words for name in free if name.lower() == word), None)

    def claim_role(role: str, given: str | None) -> str | None:
        known = usual.get(role)
        return claim(known if given is None and known in free else given, role, f"{role}s")

    id = None if options.ids_file else claim_role(ID, options.id_column)
    label = None if options.labels_file else claim_role(LABEL, options.label_column)
    code = claim(options.code_column, CODE, *(["code", "codes"] if options.codes else []))
    free = [name for name in free if name not in (id, label, code)]
    vector = matching(table, options.vector_column)
    features = list(usual.get("features", ()))
    if not (vector or options.codes or code):
        if features and set(features) <= set(free) and not _UNNAMED.fullmatch(features[0]):
            vector = features
        elif usual.get(VECTOR) in free:
            vector = [usual[VECTOR]]
    if not vector and options.codes and code is None:
        code = free[0] if len(free) == 1 else _list_column(table, free, queries)
        if code is None:
            raise ValueError(f"name the codes with --code-column; it has {listed(free)}")
    elif not vector and code == CODE:
        vector = [name for name in free if name == VECTOR]
    elif not vector and (column := _list_column(table, free, queries)):
        vector = [column]
    elif not vector and code is None:
        vector = _number_columns(table, free)
    if sorted(vector) == sorted(features):
        vector = features
    rest = [name for name in free if name != code and name not in vector]

    if table.heights is not None:  # arrays of another length belong to another set of rows
        height = table.heights[vector[0] if vector else str(code)]
        rest = [name for name in rest if table.heights[name] == height]
        rest = [name for name in rest if table.shapes[name] != "floats"]
        for name in filter(None, [id, label, code, *vector]):
            if table.heights[name] != height:
                raise ValueError(f"array {name!r} has {table.heights[name]} rows, not {height}")
        if label is None and vector and not options.labels_file:  # X goes with y, Xq with yq
            label = next(
                (n for n in rest if "x" + n[1:] == vector[0].lower() and n[0] in "yY"), None
            )
            rest = [name for name in rest if name != label]
    if LABEL in rest and not queries:
        raise ValueError(
            f"its column {LABEL!r} cannot be metadata, because filters know the labels by that "
            f"name; rename it, or add --ignore-column {LABEL}"
        )
    return Layout(vector, code, id, label, [] if queries else rest)


def without_blanks(layout: Layout, kinds: KindsByName) -> Layout:
    """Without columns of no name and no value, as a separator at each line's end makes."""
    blank = [name for name in layout.metadata if not kinds[name] and _UNNAMED.fullmatch(name)]
    return replace(layout, metadata=[name for name in layout.metadata if name not in blank])


def side_column(table: Table, role: str, given: str | None) -> str:
    """The column of a side file that holds the ids or the labels."""
    names = [name for name in table.shapes if not _ROW_NUMBERS.fullmatch(name)]
    usual = [name for name in names if name.lower() in (role, f"{role}s")]
    if given is None and len(usual or names) != 1:
        raise ValueError(f"choose the {role}s among {listed(names)} with --{role}-column")
    return (usual or names)[0] if given is None else named(table, given)


def named(table: Table, name: str) -> str:
    found = [column for column in table.shapes if column.lower() == name.lower()]
    if name in found or len(found) == 1:
        return name if name in found else found[0]
    raise ValueError(f"it has no column {name!r}, only {listed(list(table.shapes), 12)}")


def matching(table: Table, patterns: str | Sequence[str]) -> list[str]:
    names = []
    for pattern in as_list(patterns):
        matches = [name for name in table.shapes if fnmatchcase(name, pattern)]
        exact = pattern in table.shapes or not matches
        names += [named(table, pattern)] if exact else _in_number_order(matches)
    return list(dict.fromkeys(names))


def _list_column(table: Table, free: list[str], queries: bool) -> str | None:
    for shape in ("floats", "integers"):
        lists = [name for name in free if table.shapes[name] == shape]
        if queries and {"train", "test"} <= set(lists):
            return "test"
        usual = [name for name in lists if name.lower() in _USUAL_VECTORS]
        if len(lists) == 1 or len(usual) == 1:
            return (usual or lists)[0]
        if lists:
            raise ValueError(f"choose the vector among {listed(lists)} with --vector-column")
    return None


def _number_columns(table: Table, free: list[str]) -> list[str]:
    """Columns that differ only by a number, such as e0 to e383, or else every numeric column."""
    numeric = [name for name in free if table.shapes[name] in ("number", "integer")]
    numeric = [name for name in numeric if not _ROW_NUMBERS.fullmatch(name)]
    families: dict[str, list[str]] = {}
    for name in numeric:
        families.setdefault(re.sub(r"\d+", "#", name), []).append(name)
    runs = sorted((names for names in families.values() if len(names) > 1), key=len, reverse=True)
    if len(numeric) < 2:
        usual = [name for name in free if name.lower() in _USUAL_VECTORS]
        if usual:
            return usual[:1]
        raise ValueError(
            f"found no vector among its columns ({listed(list(table.shapes), 12)}); "
            "name it with --vector-column, or ready-made codes with --code-column. "
            "If those are not its columns, set --separator or --skip-rows; JSON needs an object "
            "for each row"
        )
    if not runs:
        _refuse_strays([name for name in numeric if _NO_FEATURE.fullmatch(name)])
        return numeric
    if 2 * len(runs[0]) < len(numeric) or (len(runs) > 1 and 4 * len(runs[1]) > len(runs[0])):
        raise ValueError(
            f"which of {listed(numeric)} make the vector? "
            "Name them with --vector-column, which takes patterns such as 'emb_*'"
        )
    family = re.sub(r"\d+", "#", runs[0][0])
    headerless = family == "column#"  # there, a column of text is an id or a label, not a fault
    whole = [name for name in numeric if table.shapes[name] == "integer"]
    if headerless and len(whole) <= min(2, len(numeric) - 2):
        _refuse_strays([name for name in whole if name in (numeric[0], numeric[-1])])
    members = [name for name in free if re.sub(r"\d+", "#", name) == family]
    return _in_number_order(runs[0] if headerless else members)


def _refuse_strays(names: list[str]) -> None:
    """An id or a class among the vector's numbers would spoil every search without a sign."""
    if names:
        raise ValueError(
            f"is its column {names[0]!r} part of the vector? If so, name them all with "
            "--vector-column; if not, pass it as --id-column, --label-column or --ignore-column"
        )


def _in_number_order(names: list[str]) -> list[str]:
    """Columns of one family go by their numbers, so that their order in the file cannot matter."""
    if len({re.sub(r"\d+", "#", name) for name in names}) > 1:
        return names
    return sorted(names, key=lambda name: [int(part) for part in re.findall(r"\d+", name)])


def listed(names: Sequence[str | None], most: int = 6) -> str:
    if len(names) <= most:
        return ", ".join(map(str, names))
    return f"{', '.join(map(str, names[: most - 2]))} ... {names[-1]} ({len(names)} columns)"

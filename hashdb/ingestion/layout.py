"""Decide which columns are the vector, the code, the id, the label, the document and metadata."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from hashdb.data.metrics import HAMMING
from hashdb.errors import argument
from hashdb.ingestion.escaping import CODE, DOCUMENT, ID, LABEL, VECTOR
from hashdb.ingestion.options import ReadOptions, as_list
from hashdb.ingestion.table import SCALARS, Table

Purpose = Literal["rows", "queries", "changes", "id", "label"]
"""What a file holds: new rows, queries (no metadata), changes (no vectors), or just one role."""

_VECTOR_NAMES = (VECTOR, "vectors", "embedding", "embeddings")
_USUAL_VECTORS = (*_VECTOR_NAMES, "x", "train")
_NO_FEATURE = re.compile(r"(.*[_ ])?(id|sku|label|class|target|category)", re.IGNORECASE)
_ROW_NUMBERS = re.compile(r"unnamed\d+|Unnamed: \d+|__index_level_\d+__|index")
is_unnamed = re.compile(r"(unnamed|column)\d+").fullmatch


@dataclass(frozen=True)
class Layout:
    """Column names by role. `vector` is one list column, or one column per dimension."""

    vector: list[str]
    code: str | None
    id: str | None
    label: str | None
    document: str | None
    metadata: list[str]

    @property
    def matrices(self) -> list[str]:
        return [*self.vector, *filter(None, [self.code])]

    @property
    def fields(self) -> list[str]:
        return [*filter(None, [self.id, self.label, self.document]), *self.metadata]

    @property
    def columns(self) -> list[str]:
        return self.matrices + self.fields

    def __str__(self) -> str:
        roles = {role: as_list(names or ()) for role, names in vars(self).items()}
        return "; ".join(f"{role}: {listed(names)}" for role, names in roles.items() if names)


def choose_layout(table: Table, options: ReadOptions, purpose: Purpose) -> Layout:
    """Give each column one role: the one named for it, else the index's usual, else a guess."""
    if purpose in (ID, LABEL):
        return _side_layout(table, options, purpose)
    is_export = table.is_export
    usual = {} if table.is_archive or is_export else options.usual
    roles = _named_roles(table, options)
    ignored = {p.lower() for p in usual.get("ignore", ())}
    free = [name for name in table.shapes if name not in roles and name.lower() not in ignored]
    free = [n for n in free if not any(fnmatchcase(n, p) for p in usual.get("ignore", ()))]

    def claim(role: str, *words: str) -> str | None:
        found = [name for name in roles if roles[name] == role]
        found += [name for name in free if name == usual.get(role)]
        found += [name for word in words for name in free if name.lower() == word]
        if found and found[0] in free:
            free.remove(found[0])
        return found[0] if found else None

    wants_codes = options.codes or table.metric == HAMMING
    id = None if options.ids_file else claim(ID, ID, "ids")
    label = None if options.labels_file else claim(LABEL, LABEL, "labels")
    code = claim("code", CODE, *(["code", "codes"] if wants_codes else []))
    after_code = list(table.shapes)[list(table.shapes).index(CODE) :] if is_export else []
    document = claim(DOCUMENT, *{DOCUMENT} & set(after_code))  # metadata stands before the code
    vector = [name for name in roles if roles[name] == VECTOR]
    usual = {} if wants_codes and code is None else usual  # what is left holds codes
    features = list(usual.get("features", ()))
    if not vector and features and set(features) <= set(free) and not is_unnamed(features[0]):
        vector = features
        known = {*features, *usual.get("metadata", ())}
        runs = [run for run in _runs(table, free) if not set(run).isdisjoint(features)]
        if purpose != "changes" and (more := [n for run in runs for n in run if n not in known]):
            raise ValueError(
                f"the vector so far is {listed(features)}, but it also has {listed(more)}. A "
                f"longer vector needs an index of its own; if that is metadata, name the vector "
                f"with {argument('vector_column')}, or pass {argument('ignore_column')}"
            )
    vector = vector or as_list(claim(VECTOR, *[VECTOR] * is_export) or ())
    if purpose == "changes":
        if found := vector + [name for name in free if name.lower() in _VECTOR_NAMES]:
            raise ValueError(
                f"an update cannot change vectors; leave out its column {found[0]!r} with "
                f"{argument('ignore_column')}, or ingest the rows with {argument('upsert', True)}"
            )
        code = None
    elif not vector and wants_codes and code is None:
        code = free[0] if len(free) == 1 else _list_column(table, free, purpose)
        if code is None:
            raise ValueError(f"name the codes, of {listed(free)}, with {argument('code_column')}")
    elif not vector and not is_export:
        vector = as_list(_list_column(table, free, purpose) or ())
        vector = vector or ([] if code else _number_columns(table, free))
    vector = features if sorted(vector) == sorted(features) else vector
    rest = [name for name in free if name != code and name not in vector]

    if table.is_archive and table.heights:  # arrays of another length belong to other rows
        own = [name for name in [*vector, code, id, label, document] if name] or rest
        height = table.heights[own[0]]
        rest = [n for n in rest if table.heights[n] == height and table.shapes[n] != "floats"]
        if odd := [name for name in own if table.heights[name] != height]:
            raise ValueError(f"array {odd[0]!r} has {table.heights[odd[0]]} rows, not {height}")
        if label is None and vector and not options.labels_file:  # X goes with y, Xq with yq
            twins = [n for n in rest if "x" + n[1:] == vector[0].lower() and n[0] in "yY"]
            label = rest.pop(rest.index(twins[0])) if twins else None
    if purpose == "queries":
        document, rest = None, []
    return Layout(vector, code, id, label, document, rest)


def _side_layout(table: Table, options: ReadOptions, role: str) -> Layout:
    """A file of labels may have ids too, which then have to agree with those of the rows."""
    names = [name for name in table.shapes if not _ROW_NUMBERS.fullmatch(name)]
    usual = [n for n in names if n.lower() in (role, f"{role}s") or n == options.usual.get(role)]
    given, option = getattr(options, f"{role}_column"), argument(f"{role}_column")
    if given is None and len(usual or names) != 1:
        raise ValueError(f"choose the {role}s among {listed(names)} with {option}")
    own = (usual or names)[0] if given is None else named(table, given)
    if role == ID:
        return Layout([], None, own, None, None, [])
    keys = () if table.is_archive else (ID, (options.id_column or ID).lower())
    ids = [name for name in names if name != own and name.lower() in keys]
    return Layout([], None, ids[0] if ids else None, own, None, [])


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


def _named_roles(table: Table, options: ReadOptions) -> dict[str, str]:
    """The role of each column that an option names. A pattern takes only what names have left."""
    given = {
        ID: None if options.ids_file else options.id_column,
        LABEL: None if options.labels_file else options.label_column,
        "code": options.code_column,
        DOCUMENT: options.document_column,
        "ignore": options.ignore_column,
        VECTOR: options.vector_column,
    }
    wishes = [(role, text) for role, texts in given.items() for text in as_list(texts or ())]
    exact: dict[str, str] = {}
    for role, text in wishes:
        if role in ("ignore", VECTOR) and text not in table.shapes and re.search(r"[*?[]", text):
            continue
        if (other := exact.setdefault(name := named(table, text), role)) != role:
            both = f"{argument(f'{other}_column')} and {argument(f'{role}_column')}"
            raise ValueError(f"its column {name!r} has one role, but both {both} name it")
    roles: dict[str, str] = {}
    for role, text in wishes:
        for name in matching(table, text):
            if exact.get(name, role) == role:
                roles.setdefault(name, role)
    for role in {role for role, _ in wishes} - {*roles.values(), "ignore"}:
        raise ValueError(f"the columns that {argument(f'{role}_column')} names have other roles")
    return roles


def _list_column(table: Table, free: list[str], purpose: Purpose) -> str | None:
    """The list with a vector's usual name, or else the only one that could be the vector."""
    lists = [name for name in free if table.shapes[name] in ("floats", "integers")]
    if purpose == "queries" and {"train", "test"} <= set(lists):
        return "test"
    if len(usual := [name for name in lists if name.lower() in _USUAL_VECTORS]) == 1:
        return usual[0]
    if floats := [name for name in lists if table.shapes[name] == "floats"]:
        lists = [name for name in lists if name in floats or _has_one_length(table, name)]
    runs = [names for names in _runs(table, free) if len(names) > 2]
    if len(lists) > 1 or (lists and runs):
        rivals = listed(lists) + (f" and the numbers {listed(runs[0])}" if runs else "")
        raise ValueError(f"choose the vector among {rivals} with {argument('vector_column')}")
    return lists[0] if lists else None


def _has_one_length(table: Table, name: str) -> bool:
    """Whether the first lists of integers, typed or spelled, are alike as vectors would be."""
    with closing(table.read([name], 100)) as chunks:
        cells: list[object] = next((chunk[name].tolist() for chunk in chunks), [])
    lengths = {len(re.findall(r"\d+", str(cell))) for cell in cells}
    return len(lengths) == 1 and min(lengths) > 1


def _numeric(table: Table, free: list[str]) -> list[str]:
    numeric = [name for name in free if table.shapes[name] in SCALARS]
    return [name for name in numeric if not _ROW_NUMBERS.fullmatch(name)]


def _runs(table: Table, free: list[str]) -> list[list[str]]:
    """Numeric columns whose names differ only by a number, such as e0 to e383; longest first."""
    families: dict[str, list[str]] = {}
    for name in _numeric(table, free):
        families.setdefault(re.sub(r"\d+", "#", name), []).append(name)
    return sorted((names for names in families.values() if len(names) > 1), key=len, reverse=True)


def _number_columns(table: Table, free: list[str]) -> list[str]:
    """The one run of numbered columns, or else every numeric column."""
    numeric, runs = _numeric(table, free), _runs(table, free)
    words = _VECTOR_NAMES if len(numeric) > 1 else _USUAL_VECTORS
    if not runs and (usual := [name for name in free if name.lower() in words]):
        return usual[:1]  # it holds no list of numbers, and reading it will say what it holds
    if len(numeric) < 2:
        raise ValueError(
            f"found no vector among its columns ({listed(list(table.shapes), 12)}); name it with "
            f"{argument('vector_column')}, or ready-made codes with {argument('code_column')}. "
            f"If those are not its columns, set {argument('separator')} or {argument('skip_rows')}"
        )
    whole = [name for name in numeric if table.shapes[name] != "number"]
    are_few = len(whole) <= min(2, len(numeric) - 2)  # so they may be an id and a class
    outer = [name for name in whole if are_few and name in (numeric[0], numeric[-1])]
    if not runs:
        _refuse_strays([name for name in numeric if _NO_FEATURE.fullmatch(name)] + outer)
        return numeric
    if 2 * len(runs[0]) < len(numeric) or (len(runs) > 1 and 4 * len(runs[1]) > len(runs[0])):
        raise ValueError(
            f"which of {listed(numeric)} make the vector? Name them with "
            f"{argument('vector_column')}, which takes patterns such as 'emb_*'"
        )
    family = re.sub(r"\d+", "#", runs[0][0])
    headerless = family == "column#"  # there, a column of text is an id or a label, not a fault
    if headerless or family == "#":  # names that only count say nothing of a column's role
        _refuse_strays([name for name in outer if name in runs[0]])
    members = [name for name in free if re.sub(r"\d+", "#", name) == family]
    return _in_number_order(runs[0] if headerless else members)


def _refuse_strays(names: list[str]) -> None:
    """An id or a class among the vector's numbers would spoil every search without a sign."""
    if names:
        raise ValueError(
            f"is its column {names[0]!r} part of the vector? If so, name them all with "
            f"{argument('vector_column')}; if not, pass it as {argument('id_column')}, "
            f"{argument('label_column')} or {argument('ignore_column')}"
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

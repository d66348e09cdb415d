"""The names and spellings that let an exported file be read back exactly."""

import pyarrow as pa
import pyarrow.compute as pc

ID, LABEL, CODE, VECTOR = "id", "label", "hash_code", "vector"
_PREFIX = "metadata."

# Text that a spreadsheet would run as a formula, or that any reader would take for another kind.
_NOT_PLAIN = (
    r"(?i)^\s*([=+\-@'\[\t\r\n]|[\d.,:/e+\-]*\d[\d.,:/e+\-]*\s*$"
    r"|(true|false|inf|infinity|nan|na|#?n/a|null|none|\\n)?\s*$)"
)


def column_name(name: str) -> str:
    """A metadata column's name in an export, kept apart from the export's own columns."""
    clashes = name.lower() in (ID, LABEL, CODE, VECTOR) or name.startswith(_PREFIX)
    return _PREFIX + name if clashes else name


def metadata_name(column: str) -> str:
    return column.removeprefix(_PREFIX)


def escape(cells: pa.Array) -> pa.Array:
    """Mark text as text in CSV cells, with the apostrophe that spreadsheets use for it."""
    marked = pc.binary_replace_slice(cells, 0, 0, "'")
    return pc.if_else(pc.match_substring_regex(cells, _NOT_PLAIN), marked, cells)


def unescape(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, "^'", "", max_replacements=1)

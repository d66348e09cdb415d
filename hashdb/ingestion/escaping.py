"""The names and spellings that let an exported file be read back exactly."""

import json
import re
from datetime import date, datetime
from typing import Any

ID, LABEL, CODE, DOCUMENT, VECTOR = "id", "label", "hash_code", "document", "vector"
_PREFIX = "metadata."
_TIME_KEY = "$date"

# Text that a spreadsheet would run as a formula, or that any reader would take for another kind.
_NOT_PLAIN = re.compile(
    r"(?i)\s*([=+\-@'\[{\t\r\n]|[.,:/e+\-]*\d[\d.,:/e+\-]*\s*$|\d{4}-\d\d-\d\d"
    r"|(true|false|inf|infinity|nan|nat?|#?n/a|null|none|\\n)\s*$|$)"
)
_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')


def column_name(name: str, has_documents: bool) -> str:
    """A metadata column's name in an export, kept apart from the export's own columns."""
    own = (ID, LABEL, CODE, VECTOR, "", DOCUMENT if has_documents else "")
    return _PREFIX + name if name.lower() in own or name.startswith(_PREFIX) else name


def metadata_name(column: str) -> str:
    return column.removeprefix(_PREFIX)


def escape(text: str) -> str:
    """Mark text as text in a CSV cell, with the apostrophe that spreadsheets use for it."""
    return "'" + text if _NOT_PLAIN.match(text) else text


def parse_time(text: str) -> date:
    """A date, or with a time of day a datetime, from ISO 8601."""
    return (date if len(text) == len("2024-03-01") else datetime).fromisoformat(text)


def to_json(value: Any) -> str:
    """Valid JSON. Infinity, which JSON lacks, is written as a number too large for a float."""
    text = json.dumps(value, ensure_ascii=False, default=lambda time: time.isoformat())
    return _TEXT_OR_INFINITY.sub(lambda m: m[1] or "1e999", text) if "Infinity" in text else text


def tagged(value: Any) -> Any:
    """The value with each time as {"$date": text}. Keys that start with $ get another $."""
    if isinstance(value, dict):
        return {"$" * key.startswith("$") + key: tagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(tagged, value))
    return {_TIME_KEY: value.isoformat()} if isinstance(value, date) else value


def untagged(value: Any) -> Any:
    """The inverse of `tagged`."""
    if isinstance(value, dict):
        if list(value) == [_TIME_KEY]:
            return parse_time(value[_TIME_KEY])
        return {key.removeprefix("$"): untagged(item) for key, item in value.items()}
    return list(map(untagged, value)) if isinstance(value, list) else value

"""Users' ids, labels and documents, checked and typed before anything is written."""

from operator import countOf
from typing import Any

import numpy as np

from hashdb.data.arguments import as_column, brief, in_any_order
from hashdb.data.column import DTYPES, INT64_MAX, is_missing, kind_of, parse_values, plain_text
from hashdb.data.labels import Labels, parse_labels

MAX_ID_CHARACTERS = 4096
MAX_TEXT_CHARACTERS = 1_000_000
MAX_DOCUMENT_CHARACTERS = 16_000_000
MAX_LABELS_PER_ROW = 1024


def parse_ids(ids: Any, kind: str | None) -> np.ndarray:
    """Ids as int64, or as text in an object array. `kind` is the index's, if it has one yet."""
    if type(ids) is int and kind != "text" and abs(ids) <= INT64_MAX:
        return np.array([ids])
    ids = [ids] if type(ids) is str or is_scalar(ids) else in_any_order(ids)
    if kind != "int" and (texts := _plain_texts(ids)) is not None:
        return np.fromiter(texts, object, len(texts))
    values = parse_values("ids", ids)
    if len(values) == 0:
        return np.empty(0, DTYPES[kind or "int"])
    if not values.present.all():
        raise ValueError(f"the id at position {values.present.argmin()} is missing")
    if values.kind not in ("int", "text"):
        raise TypeError(f"ids must be integers or text, got {values.kind} {brief(values.data[0])}")
    if kind not in (None, values.kind):
        raise TypeError(f"this index has {kind} ids, got {values.kind} {brief(values.data[0])}")
    if values.kind == "text":
        check_text("ids", values.data.tolist(), None)
    return np.array(values.data)  # never the caller's own array


def _plain_texts(ids: Any) -> list[str] | None:
    """The usual text ids, checked the quick way; None for any others."""
    if type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype.kind in "OUT":
        ids = ids.tolist()
    if (
        type(ids) is list
        and ids
        and type(ids[0]) is str
        and countOf(map(type, ids), str) == len(ids)
    ):
        check_text("ids", ids, None)
        return ids
    return None


def parse_new_ids(ids: Any, kind: str | None, n_rows: int) -> np.ndarray:
    """Like `parse_ids`, for the ids that `n_rows` new rows are to have."""
    parsed = parse_ids(as_column("ids", ids) if isinstance(ids, set | frozenset) else ids, kind)
    if len(parsed) != n_rows:
        raise ValueError(f"got {len(parsed)} ids for {n_rows} rows; pass one for each row")
    if parsed.dtype == object:
        lengths = set(map(len, texts := parsed.tolist()))
        if 0 in lengths:
            raise ValueError(f"the id at position {texts.index('')} is empty")
        if max(lengths, default=0) > MAX_ID_CHARACTERS:
            check_text("ids", texts, MAX_ID_CHARACTERS)
    return parsed


def last_occurrences(ids: np.ndarray) -> np.ndarray | None:
    """The ascending positions of each id's last occurrence, or None if no id repeats."""
    if ids.dtype == object:
        if len(set(ids.tolist())) == len(ids):
            return None
        return np.sort(list(dict(zip(ids.tolist(), range(len(ids)), strict=True)).values()))
    if (ids[1:] > ids[:-1]).all() or np.diff(np.sort(ids)).all():
        return None
    return np.sort(len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1])


def parse_row_labels(labels: Any, n_rows: int, single: bool, unlabeled: Any) -> Labels | None:
    """Like `parse_labels`, but one label may stand for every row, and a single row take a list."""
    if labels is None:
        return None
    if is_scalar(labels):
        labels = [labels] * n_rows
    elif single and (
        isinstance(labels, set | frozenset)
        or (isinstance(labels, list | tuple) and len(labels) != 1)
        or (isinstance(labels, np.ndarray) and labels.ndim == 1 and len(labels) != 1)
    ):
        labels = [labels]
    parsed = parse_labels(labels, n_rows, unlabeled)
    if parsed.counts.max(initial=0) > MAX_LABELS_PER_ROW:
        row = parsed.counts.argmax()
        raise ValueError(f"row {row} has more than {MAX_LABELS_PER_ROW} labels")
    if parsed.kind == "text":
        check_text("labels", parsed.classes.tolist(), MAX_TEXT_CHARACTERS)
    return parsed


def parse_documents(documents: Any, n_rows: int) -> list[str | None] | None:
    """One text or None for each row. A single row may give its text without a list."""
    if documents is None:
        return None
    if isinstance(documents, str):
        documents = [documents]
    texts = documents if type(documents) is list else as_column("documents", documents).tolist()
    if len(texts) != n_rows:
        raise ValueError(f"got {len(texts)} documents for {n_rows} rows; pass one for each row")
    if set(map(type, texts)) != {str}:
        for row, text in enumerate(texts):
            if not (isinstance(text, str) or is_missing(text)):
                raise TypeError(f"the document of row {row} must be text, got {brief(text)}")
        texts = [plain_text(text) if isinstance(text, str) else None for text in texts]
    check_text("documents", list(filter(None, texts)), MAX_DOCUMENT_CHARACTERS)
    return texts


def check_text(what: str, texts: list[str], most: int | None) -> None:
    """Refuse a text of over `most` characters, or one that UTF-8 cannot hold."""
    if most is not None and max(map(len, texts), default=0) > most:
        raise ValueError(f"{what}: {brief(max(texts, key=len))} has more than {most:,} characters")
    if not all(map(str.isascii, texts)):
        try:
            for text in texts:
                text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{what}: {brief(error.object)} is not valid Unicode") from None


def is_scalar(value: Any) -> bool:
    """Whether this is one id or label, and not a column of them."""
    return type(value) is str or kind_of(type(value)) is not None

"""Stored rows and hits as dicts for JSON, and as the cells of a table."""

from typing import Any

from hashdb.cli.output import shortened

Record = dict[str, Any]


def of_hits(result: Any, query: Any = ...) -> list[Record]:
    """The hits of a result for one query, or those of the query with this number in a batch."""
    fields = {
        "id": result.ids,
        "distance": result.distances,
        "score": result.scores,
        "label": result.labels,
        "metadata": result.metadata,
        "document": result.documents,
    }
    if query is not ...:
        fields = {name: values[query] for name, values in fields.items() if values is not None}
    return _records(fields)


def of_rows(rows: Any, stats: dict[str, Any], with_vectors: bool) -> list[Record]:
    fields = {
        "id": rows.ids,
        "code": [code.tobytes().hex() for code in rows.codes] if stats["n_bits"] else None,
        "label": rows.labels,
        "metadata": rows.metadata,
        "document": rows.documents if stats["has_documents"] else None,
        "vector": rows.vectors if with_vectors else None,
    }
    return _records(fields)


def included(stats: dict[str, Any]) -> list[str]:
    """The `include` that fetches whatever this index has to show."""
    has = {"labels": "label_kind", "metadata": "columns", "documents": "has_documents"}
    return [name for name, key in has.items() if stats[key]]


def headings(stats: dict[str, Any]) -> list[str]:
    """The columns of a table for what `included` fetches."""
    label = ["label"] * bool(stats["label_kind"])
    return label + list(stats["columns"]) + ["document"] * stats["has_documents"]


def cells(record: Record, stats: dict[str, Any]) -> list[Any]:
    """A record's values under `headings`."""
    values = [record.get("label")] * bool(stats["label_kind"])
    values += [record["metadata"].get(name) for name in stats["columns"]]
    return list(map(shortened, values + [record.get("document")] * stats["has_documents"]))


def _records(fields: dict[str, Any]) -> list[Record]:
    columns = {
        name: values if isinstance(values, list) else values.tolist()
        for name, values in fields.items()
        if values is not None
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

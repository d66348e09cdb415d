"""An index's `stats(health=True)` in words, for both the terminal and the report."""

from typing import Any

from hashdb.cli.output import counted, size
from hashdb.cli.training import describe

Stats = dict[str, Any]
_LOPSIDED = 0.05


def contents(stats: Stats) -> dict[str, str]:
    rows = f"{stats['rows']:,}"
    if stats["deleted_rows"]:
        rows += f", and {stats['deleted_rows']:,} deleted"
    labels = stats["label_kind"] or "none"
    columns = [f"{name} ({kind or 'empty'})" for name, kind in stats["columns"].items()]
    facts = {
        "rows": rows,
        "bits": _bits(stats),
        "model": describe(stats["model"]) if stats["n_bits"] else "none",
        "metric": stats["metric"],
        "recall": _recall(stats),
        "vectors": _vectors(stats),
        "ids": stats["id_kind"] or "none yet",
        "labels": labels + ", several a row" * stats["multi_label"],
        "metadata": ", ".join(columns) or "none",
        "documents": "kept" if stats["has_documents"] else "none",
        "file": size(stats["file_bytes"]),
    }
    if "shards" in stats:
        facts["shards"] = str(len(stats["shards"]))
    return facts


def parts(stats: Stats) -> dict[str, int]:
    """Bytes by part, largest first. They add up to the file."""
    found = {name.replace("_", " "): n for name, n in stats["bytes"].items() if n}
    found = dict(sorted(found.items(), key=lambda item: -item[1]))
    return found | {"free and overhead": max(stats["file_bytes"] - sum(found.values()), 0)}


def health(stats: Stats) -> dict[str, str]:
    found = stats.get("health")
    if not found or not found["rows"]:
        return {}
    facts = {"sample": counted(found["rows"], "row")} if found["rows"] < stats["rows"] else {}
    return facts | {
        "bit balance": f"{min(found['balance']):.0%} to {max(found['balance']):.0%} ones",
        "bit correlation": f"{found['mean_correlation']:.2f} on average, "
        f"{found['max_correlation']:.2f} at most",
        "distinct codes": f"{found['distinct_codes']:,}",
        "collisions": f"{found['collision_share']:.1%} of rows share a code, "
        f"at most {found['largest_collision']:,} rows each"
        if found["collision_share"]
        else "none",
    }


def warnings(stats: Stats) -> list[str]:
    """What deserves action, each with the command that takes it."""
    found, notes = stats.get("health") or {"rows": 0, "balance": []}, []
    lopsided = sum(min(share, 1 - share) < _LOPSIDED for share in found["balance"])
    if found["rows"] >= 100 and lopsided and stats["metric"] == "hamming":
        notes.append(
            f"{lopsided} of the bits hardly ever change. 'hashdb prune' drops what does not help."
        )
    if stats["unseen_label_rows"] and stats["model"]["supervised"]:
        notes.append(
            f"The model never saw the label of {counted(stats['unseen_label_rows'], 'row')}. "
            "'hashdb reencode' trains a new one."
        )
    return notes


def _bits(stats: Stats) -> str:
    if not stats["n_bits"]:
        return "none"
    pruned = f", pruned from {stats['original_bits']}" * (stats["original_bits"] != stats["n_bits"])
    return f"{stats['n_bits']} ({counted(stats['code_bytes'], 'byte')}){pruned}"


def _recall(stats: Stats) -> str:
    if stats["metric"] == "hamming":
        return "exact, on the codes"
    measured = stats.get("cells", {}).get("recall")
    if measured is None:
        return "exact; every vector is compared"
    return f"{measured:.3f} of the true top 10, measured at the default setting"


def _vectors(stats: Stats) -> str:
    if not (kept := stats["keep_vectors"]):
        return "not kept"
    width = f", {counted(stats['n_features'], 'number')} each" if stats["n_features"] else ""
    return f"kept as {'float32' if kept is True else kept}{width}"

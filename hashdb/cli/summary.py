"""An index's `stats(health=True)` in words, for both the terminal and the report."""

from typing import Any

from hashdb.cli.output import counted, size
from hashdb.cli.training import describe

Stats = dict[str, Any]
_LOPSIDED = 0.05


def contents(stats: Stats) -> dict[str, str]:
    rows, bits = f"{stats['rows']:,}", f"{stats['n_bits']} ({counted(stats['code_bytes'], 'byte')})"
    if stats["deleted_rows"]:
        rows += f", and {stats['deleted_rows']:,} deleted"
    if stats["original_bits"] != stats["n_bits"]:
        bits += f", pruned from {stats['original_bits']}"
    labels = stats["label_kind"] or "none"
    columns = [f"{name} ({kind or 'empty'})" for name, kind in stats["columns"].items()]
    facts = {
        "rows": rows,
        "bits": bits,
        "model": describe(stats["model"]),
        "ids": stats["id_kind"] or "none yet",
        "labels": labels + ", several a row" * stats["multi_label"],
        "metadata": ", ".join(columns) or "none",
        "vectors": "kept" if stats["keep_vectors"] else "not kept",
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
    found = stats["health"]
    if not found["rows"]:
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
    found, notes = stats["health"], []
    lopsided = sum(min(share, 1 - share) < _LOPSIDED for share in found["balance"])
    if found["rows"] >= 100 and lopsided:
        notes.append(
            f"{lopsided} of the bits hardly ever change. 'hashdb prune' drops what does not help."
        )
    if stats["unseen_label_rows"] and stats["model"]["supervised"]:
        notes.append(
            f"The model never saw the label of {counted(stats['unseen_label_rows'], 'row')}. "
            "'hashdb reencode' trains a new one."
        )
    if stats["deleted_rows"] > stats["rows"] / 4:
        notes.append("Many rows are deleted. 'hashdb optimize' reclaims them.")
    return notes

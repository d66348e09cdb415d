"""A seeded stream of every kind of write, with what the index must hold after each one.

The expected contents are plain NumPy arrays, and never come from an index.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hashdb import LSH, HashIndex
from hashdb.quality.pruning import PruneReport

MODEL_BITS = (64, 40, 100)
SHARES = {"add": 6, "upsert": 6, "update": 3, "delete": 3, "delete where": 1}
SHARES |= {"optimize": 2, "prune": 1, "reencode": 1, "vacuum": 1}
N_LABELS = 7
_STEPS = 64

_rng = np.random.default_rng(0)
_CENTRES = _rng.normal(size=(200, 12))  # clustered, so that a large index gets zones
VECTORS = np.float32(_CENTRES[_rng.integers(200, size=4999)] + 0.1 * _rng.normal(size=(4999, 12)))
VECTORS = np.round(VECTORS * _STEPS) / _STEPS  # so that squared distances are exact in float32


@cache
def model(number: int) -> LSH:
    return LSH(MODEL_BITS[number], random_state=number).fit(VECTORS)


@cache
def _model_bits(number: int) -> np.ndarray:
    return np.unpackbits(model(number).transform(VECTORS), axis=1)


@cache
def _extras(number: int) -> dict[str, Any]:
    """More metadata for a rich row: a list, and for some a time, a dict or a key of mixed kinds."""
    more = (
        {"at": datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=number)},
        {"file": {"page": number, "name": f"naïve {number % 9}"}},
        {"mixed": (number, str(number), number / 4)[number % 3]},
        {},
    )
    return {"tags": [f"tag {number % 3}", "any"], **more[number % 4]}


@cache
def _document(number: int) -> str | None:
    return f"text {number} " * (4000 if number % 500 == 1 else number % 10) or None


def _ids(keys: np.ndarray) -> list[str]:
    return [f"item-{key}" for key in keys.tolist()]


@dataclass(frozen=True)
class Contents:
    """An index's rows, oldest first. A row's serial number decides its vector and its label."""

    keys: np.ndarray
    serials: np.ndarray
    marks: np.ndarray  # a metadata column that `update` changes
    next_serial: int = 0
    model: int = 0
    bits: tuple[int, ...] = tuple(range(MODEL_BITS[0]))
    rich: bool = False  # with a vector metric, documents and more kinds of metadata

    def only(self, rows: np.ndarray) -> Contents:
        return replace(
            self, keys=self.keys[rows], serials=self.serials[rows], marks=self.marks[rows]
        )

    def codes(self, serials: np.ndarray) -> np.ndarray:
        return np.packbits(_model_bits(self.model)[:, self.bits], axis=1)[serials % len(VECTORS)]

    def metadata(self) -> list[dict[str, Any]]:
        pairs = zip(self.marks.tolist(), (self.serials % len(VECTORS)).tolist(), strict=True)
        return [{"mark": mark, **(_extras(n) if self.rich else {})} for mark, n in pairs]

    def documents(self) -> list[str | None]:
        return [_document(n) if self.rich else None for n in (self.serials % len(VECTORS)).tolist()]

    def rows(self) -> dict[str, Any]:
        """What `read_rows` must return."""
        return {
            "ids": _ids(self.keys),
            "codes": self.codes(self.serials).tobytes(),
            "vectors": VECTORS[self.serials % len(VECTORS)].tobytes(),
            "labels": (self.serials % N_LABELS).tolist(),
            "metadata": self.metadata(),
            "documents": self.documents(),
        }

    def hits(self, query: int) -> dict[str, Any]:
        """What `read_hits` must return."""
        if self.rich and query % 2:
            numbers = self.serials % len(VECTORS)
            squares = _squares(VECTORS[numbers[numbers % 3 != query % 3]], query)
            return {"squares": sorted(squares)[:20]}
        allowed = self.only(self.serials % N_LABELS != query % N_LABELS)
        differences = allowed.codes(allowed.serials) ^ self.codes(np.array([query]))
        distances = np.bitwise_count(differences).sum(axis=1)
        best = np.argsort(distances, kind="stable")[:20]
        return {
            "ids": _ids(allowed.keys[best]),
            "distances": distances[best].tolist(),
            "marks": allowed.marks[best].tolist(),
        }


EMPTY = Contents(*np.empty((3, 0), np.int64))


def read_rows(index: HashIndex) -> dict[str, Any]:
    """Everything in the index, read in several batches."""
    batches = list(index.batches(2000))
    return {
        "ids": [id for rows in batches for id in rows.ids],
        "codes": b"".join(rows.codes.tobytes() for rows in batches),
        "vectors": b"".join(rows.vectors.tobytes() for rows in batches),
        "labels": [label for rows in batches for label in rows.labels.tolist()],
        "metadata": [row for rows in batches for row in rows.metadata],
        "documents": [text for rows in batches for text in rows.documents or [None] * len(rows)],
    }


def read_hits(index: HashIndex, query: int) -> dict[str, Any]:
    """A filtered search by vector, which needs the model, the codes and the columns to agree."""
    if query % 2 and index.metric == "l2":
        return _read_neighbours(index, query)
    where = {"label": {"$ne": query % N_LABELS}}
    hits = index.search(VECTORS[query], 20, where=where, metric="hamming", include="metadata")
    return {
        "ids": hits.ids.tolist(),
        "distances": hits.distances.tolist(),
        "marks": [row["mark"] for row in hits.metadata],
    }


def _read_neighbours(index: HashIndex, query: int) -> dict[str, Any]:
    """The exact search's distances. The approximate one must at least return what it claims."""
    where = {"tags": {"$ne": f"tag {query % 3}"}}
    for recall in (0.98, 1):
        hits = index.search(VECTORS[query], 20, where=where, recall=recall, include="vectors")
        squares = np.rint((hits.distances * _STEPS) ** 2).tolist()
        if squares != _squares(hits.vectors, query) or len(set(hits.ids)) < len(squares):
            return {"wrong at recall": recall}
    return {"squares": squares}


def _squares(vectors: np.ndarray, query: int) -> list[float]:
    return (((vectors - VECTORS[query]) * _STEPS) ** 2).sum(axis=1).tolist()


class Write(NamedTuple):
    kind: str
    run: Any  # takes the index
    after: Contents


def make_write(kind: str, before: Contents, size: int, rng: np.random.Generator) -> Write:
    """A write of one kind. Those that take rows take up to `size`."""
    chosen = rng.permutation(len(before.keys))[:size]
    match kind:
        case "add":
            return _insert("add", before, chosen[:0], size)
        case "upsert":
            return _insert("upsert", before, chosen[: size // 2 + 1], size // 2)
        case "update":
            marks, mark = before.marks.copy(), int(rng.integers(1 << 40))
            marks[chosen] = mark
            return Write(
                kind,
                lambda index: index.update(_ids(before.keys[chosen]), metadata={"mark": mark}),
                replace(before, marks=marks),
            )
        case "delete":
            after = before.only(np.delete(np.arange(len(before.keys)), chosen))
            return Write(kind, lambda index: index.delete(_ids(before.keys[chosen])), after)
        case "delete where":
            label = int(rng.integers(N_LABELS))
            after = before.only(before.serials % N_LABELS != label)
            return Write(kind, lambda index: index.delete(where={"label": label}), after)
        case "prune" if len(before.bits) > 16:
            kept = rng.permutation(len(before.bits))[8:].tolist()
            report = prune_report(kept, len(before.bits))
            after = replace(before, bits=tuple(before.bits[bit] for bit in kept))
            return Write(kind, lambda index: index.apply_prune(report), after)
        case "prune" | "reencode":
            number = (before.model + 1) % len(MODEL_BITS)
            after = replace(before, model=number, bits=tuple(range(MODEL_BITS[number])))
            return Write("reencode", lambda index: index.reencode(model(number)), after)
    return Write(kind, getattr(HashIndex, kind), before)


def prune_report(kept: list[int], bits_before: int) -> PruneReport:
    """A dry run's report with chosen bits, so that the outcome is known beforehand."""
    return PruneReport(kept, bits_before, len(kept), [], 1, 1, 1, "labels", True, shortens=True)


def writes(contents: Contents, seed: int, rows: int, without: str = "") -> Iterator[Write]:
    """Endless writes that keep the index near `rows` rows, leaving out the kind `without`."""
    rng = np.random.default_rng(seed)
    kinds = [kind for kind, share in SHARES.items() if kind != without for _ in range(share)]
    while True:
        kind, size = kinds[rng.integers(len(kinds))], int((rows / 2) ** rng.random())
        if len(contents.keys) < 0.9 * rows and kind.startswith("delete"):
            kind = "add"
        elif len(contents.keys) > 1.5 * rows and kind in ("add", "upsert"):
            kind = "delete"
        write = make_write(kind, contents, size, rng)
        yield write
        contents = write.after


def create(path: Any, rows: int, rich: bool = False) -> Contents:
    """Build an index with `rows` rows, and return its contents."""
    write = _insert("add", replace(EMPTY, rich=rich), EMPTY.keys, rows)
    options = {"model": model(0), "keep_vectors": True, "metric": "l2" if rich else None}
    HashIndex.build(path, **options, **_columns(write.after)).close()
    return write.after


def _insert(kind: str, before: Contents, replaced: np.ndarray, n_new: int) -> Write:
    serials = before.next_serial + np.arange(len(replaced) + n_new)
    keys = np.append(before.keys[replaced], serials[len(replaced) :])
    batch = Contents(keys, serials, -serials, rich=before.rich)
    rest = before.only(np.delete(np.arange(len(before.keys)), replaced))
    after = replace(
        before,
        keys=np.append(rest.keys, batch.keys),
        serials=np.append(rest.serials, batch.serials),
        marks=np.append(rest.marks, batch.marks),
        next_serial=before.next_serial + len(serials),
    )
    return Write(kind, lambda index: getattr(index, kind)(**_columns(batch)), after)


def _columns(batch: Contents) -> dict[str, Any]:
    return {
        "X": VECTORS[batch.serials % len(VECTORS)],
        "ids": _ids(batch.keys),
        "labels": batch.serials % N_LABELS,
        "metadata": batch.metadata() if batch.rich else {"mark": batch.marks},
        "documents": batch.documents() if batch.rich else None,
    }

"""A tour on scikit-learn's digits, which needs no download."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

import hashdb
from hashdb.cli import options
from hashdb.cli.output import print_json, print_table, say

_K = 50
_QUERIES = 297
_BUILT_ROWS = 1000
_SHORT_BITS = 16


@click.command()
@click.argument("path", metavar="[INDEX]", required=False)
@options.as_json
def demo(path: str | None, as_json: bool) -> None:
    """Build, search and prune an index of handwritten digits.

    It works in a temporary folder, unless INDEX names a place to keep the result.
    """
    with TemporaryDirectory(prefix="hashdb-") as folder:
        results = _tour(path or Path(folder, "digits.hdb"), (lambda _: None) if as_json else _tell)
    if as_json:
        print_json({"k": _K, "queries": _QUERIES, "results": results})
        return
    say()
    print_table(
        ["search", "bytes a row", f"precision at {_K}"],
        ([row["search"], row["bytes"], f"{row['precision']:.3f}"] for row in results),
    )
    say()
    say(f"Precision is the share of hits that show the query's digit, over {_QUERIES} new images.")
    say(
        f"Next: hashdb info {path}" if path else "Next, with your own file: hashdb build INDEX FILE"
    )


def _tour(path: str | Path, tell: Any) -> list[dict[str, Any]]:
    tell("The first run compiles the search kernels for this CPU, which takes a while.")
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.metrics import pairwise_distances

    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    Q, wanted = X[order[:_QUERIES]], y[order[:_QUERIES]]
    X, y = X[order[_QUERIES:]], y[order[_QUERIES:]]

    def result(search: str, n_bytes: int, hits: np.ndarray) -> dict[str, Any]:
        precision = float((y[hits] == wanted[:, None]).mean())
        return {"search": search, "bytes": n_bytes, "precision": precision}

    exact = pairwise_distances(Q, X).argsort(axis=1, kind="stable")[:, :_K]
    results = [result("exact, on float32", 4 * X.shape[1], exact)]
    with hashdb.HashIndex.build(path, X[:_BUILT_ROWS], y[:_BUILT_ROWS]) as index:
        tell(
            f"Built an index of {len(index):,} labelled 8x8 images, with {index.n_bits}-bit codes."
        )
    with hashdb.HashIndex.open(path) as index:
        added = index.add(X[_BUILT_ROWS:], labels=y[_BUILT_ROWS:])
        tell(f"Reopened it and added {len(added)} more.")
        hits = index.search(Q[0], k=5, include=["labels"])
        tell(
            f"Searched for a new image of a {wanted[0]}: ids {hits.ids.tolist()} at distances "
            f"{hits.distances.tolist()} show {np.asarray(hits.labels).tolist()}."
        )
        long = index.n_bits
        results.append(result(f"hashdb, {long} bits", long // 8, index.search(Q, k=_K).ids))
        index.prune(_SHORT_BITS)
        tell(f"Pruned it in place from {long} bits to {index.n_bits}.")
        name = f"hashdb, pruned to {index.n_bits} bits"
        return [*results, result(name, index.n_bits // 8, index.search(Q, k=_K).ids)]


def _tell(text: str) -> None:
    click.echo(text)  # flushes, so that each step shows as it ends

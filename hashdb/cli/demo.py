"""A tour on scikit-learn's digits, which needs no download."""

from collections.abc import Callable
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
    """Try both jobs on handwritten digits: true neighbours, and the same class first.

    It works in a temporary folder, unless INDEX names a place to keep the labelled index.
    """
    with TemporaryDirectory(prefix="hashdb-") as folder:
        paths = Path(folder, "neighbours.hdb"), Path(path or Path(folder, "digits.hdb"))
        results = _tour(*paths, (lambda _: None) if as_json else _tell)
    if as_json:
        print_json({"k": _K, "queries": _QUERIES, "results": results})
        return
    say()
    print_table(
        ["search", "bytes a row", "recall@10", f"precision at {_K}"],
        (
            [row["search"], row["bytes"], f"{row['recall']:.3f}", f"{row['precision']:.3f}"]
            for row in results
        ),
    )
    say()
    say(f"Over {_QUERIES} new images, recall is the share of the true 10 nearest that were found,")
    say("and precision is the share of hits that show the query's digit.")
    say(
        f"Next: hashdb info {path}" if path else "Next, with your own file: hashdb build INDEX FILE"
    )


def _tour(plain: Path, labelled: Path, tell: Callable[[str], None]) -> list[dict[str, Any]]:
    tell("The first run compiles the search kernels for this CPU, which takes a while.")
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.metrics import pairwise_distances

    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    Q, wanted = X[order[:_QUERIES]], y[order[:_QUERIES]]
    X, y = X[order[_QUERIES:]], y[order[_QUERIES:]]
    apart = pairwise_distances(Q, X, metric="sqeuclidean")
    tenth = np.sort(apart)[:, 9:10]

    def result(search: str, n_bytes: int, index: Any) -> dict[str, Any]:
        hits = index.search(Q, k=_K).ids
        recall = float((np.take_along_axis(apart, hits[:, :10], axis=1) <= tenth).mean())
        precision = float((y[hits] == wanted[:, None]).mean())
        return {"search": search, "bytes": n_bytes, "recall": recall, "precision": precision}

    def show(index: Any) -> None:
        hits = index.search(Q[0], k=5)
        distances = [round(distance, 1) for distance in hits.distances.tolist()]
        tell(
            f"   A new image of a {wanted[0]} finds ids {hits.ids.tolist()} at distances "
            f"{distances}, which show {y[hits.ids].tolist()}."
        )

    with hashdb.HashIndex.create(plain) as index:
        index.add(X)
        tell(f"1. True neighbours: added {len(index):,} 8x8 images to an empty index.")
        show(index)
        results = [result("true neighbours, on float32", 4 * X.shape[1], index)]
    with hashdb.HashIndex.build(labelled, X[:_BUILT_ROWS], y[:_BUILT_ROWS]) as index:
        tell(f"2. Same class first: learned {index.n_bits}-bit codes from {len(index):,} labels.")
    with hashdb.HashIndex.open(labelled) as index:
        added = index.add(X[_BUILT_ROWS:], labels=y[_BUILT_ROWS:])
        tell(f"   Reopened that index and added {len(added)} more images.")
        show(index)
        long = index.n_bits
        results.append(result(f"learned codes, {long} bits", long // 8, index))
        index.prune(_SHORT_BITS)
        tell(f"   Pruned it in place from {long} bits to {index.n_bits}.")
        return [*results, result(f"pruned to {index.n_bits} bits", index.n_bits // 8, index)]


def _tell(text: str) -> None:
    click.echo(text)  # flushes, so that each step shows as it ends

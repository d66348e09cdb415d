"""The main job on all of Fashion-MNIST: build, reopen in a new process, prune and insert."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import NearestNeighbors

from hashdb import HashIndex
from tools.datasets import fashion_mnist

K = 1000


def use(path):
    _, labels, queries, wanted = fashion_mnist()
    with HashIndex.open(path) as index:

        def report(step):
            precision = (labels[index.search(queries, K).ids] == wanted[:, None]).mean()
            print(f"{step}, {index.n_bits} bits: precision at {K:,} is {precision:.4f}")

        report("Reopened")
        start = time.perf_counter()
        index.prune(16)
        report(f"Pruned in place in {time.perf_counter() - start:.1f} s")
        found = sum(index.add(image)[0] in index.search_radius(image, 0).ids for image in queries)
        print(f"Inserted one by one and found at distance 0: {found:,} of {len(queries):,}")


def main():
    images, labels, queries, wanted = fashion_mnist()
    exact = NearestNeighbors(n_neighbors=K).fit(images.astype(np.float32))
    hits = exact.kneighbors(queries.astype(np.float32), return_distance=False)
    precision = (labels[hits] == wanted[:, None]).mean()
    print(f"Exact float search: precision at {K:,} is {precision:.4f}")
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder) / "fashion.hdb", time.perf_counter()
        HashIndex.build(path, images, labels).close()
        print(f"Built on {len(images):,} images in {time.perf_counter() - start:.1f} s", flush=True)
        with multiprocessing.get_context("spawn").Pool(1) as process:
            process.apply(use, [path])
            process.close()
            process.join()


if __name__ == "__main__":
    main()

"""Learned codes, where zones skip most rows, against Faiss's flat and approximate indexes."""

import argparse
from functools import partial

import faiss
import numpy as np

from hashdb import HashIndex
from tools.bench.data import fashion_model, learned_codes, scratch, stored
from tools.bench.peer_faiss import best_seconds, compare_top_k, flat_index, in_calls
from tools.bench.timing import compared, count, describe_machine, once, seconds, table
from tools.datasets import fashion_mnist

BATCH = 1000
RECALL = 0.999


def flat(codes, queries):
    name, peer = f"{count(len(codes))} rows", flat_index(codes)
    with stored(codes) as index:
        for k, batch in ((10, 1), (10, BATCH), (1000, BATCH)):
            work = f"{name}, k = {k:,}, " + ("one query" if batch == 1 else f"batch of {batch:,}")
            compared(work, "flat", *compare_top_k(index, peer, queries, batch, k, budget=1.5))


def approximate(codes, queries):
    """Each index gets the least effort at which its hits are as close as the exact ones."""
    n_bits, calls = 8 * codes.shape[1], in_calls(queries, BATCH)
    with stored(codes) as index:
        furthest = index.search(codes=queries, k=10).distances[:, -1:]
        ours = seconds(lambda batch: index.search(codes=batch, k=10), calls)

    def tune(name, peer, set_effort, efforts):
        for effort in efforts:
            set_effort(effort)
            recall = (peer.search(queries, 10)[0] <= furthest).mean()
            if recall >= RECALL:
                break
        theirs = seconds(lambda batch: peer.search(batch, 10), calls)
        work = f"{count(len(codes))} rows, k = 10, batch of {BATCH:,}"
        compared(work, f"{name}{effort}, recall {recall:.4f}", ours, theirs)

    for n_lists in (256, 1024, 4096):
        ivf = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(n_bits), n_bits, n_lists)
        ivf.train(codes[: 50 * n_lists])
        ivf.add(codes)
        probes = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 256)
        tune(f"IVF, {n_lists:,} lists, nprobe ", ivf, partial(setattr, ivf, "nprobe"), probes)
    graph = faiss.IndexBinaryHNSW(n_bits, 32)
    graph.add(codes)
    depths = (16, 32, 64, 128, 256, 512, 1024)
    tune("HNSW, M 32, efSearch ", graph, partial(setattr, graph.hnsw, "efSearch"), depths)


def duplicates(codes):
    peer, sample = flat_index(codes), codes[:: len(codes) // 2000].copy()
    theirs = once(peer.range_search, sample, 3) * len(codes) / len(sample)
    with stored(codes) as index:
        ours = seconds(lambda _: index.duplicates(2), budget=2)
    compared(f"{count(len(codes))} rows, `duplicates(2)`", "range, extrapolated", ours, theirs)


def float_query():
    images, _, queries, _ = fashion_mnist()
    queries, peer = queries.astype(np.float32), faiss.IndexFlatL2(images.shape[1])
    peer.add(images.astype(np.float32))
    theirs = best_seconds(lambda query: peer.search(query, 10), in_calls(queries, 1), 1.5)
    with scratch() as folder:
        HashIndex.build(folder / "index", images, model=fashion_model()).close()
        with HashIndex.open(folder / "index") as index:
            ours = seconds(index.search, queries, 1.5)
    compared("60,000 images, one float query", "`IndexFlatL2`", ours, theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saved", help="an .npz file that keeps the codes between runs")
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    options = parser.parse_args()
    describe_machine("faiss-cpu")
    codes, queries = learned_codes(max(options.rows), options.saved)
    table("Learned codes of 64 bits", "Faiss index", "hashdb", "Faiss", "Ratio")
    for n_rows in options.rows:
        flat(codes[:n_rows], queries)
    duplicates(codes[: min(options.rows)])
    float_query()
    approximate(codes[: min(options.rows)], queries)


if __name__ == "__main__":
    main()

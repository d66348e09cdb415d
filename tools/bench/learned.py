"""Learned codes, where zones skip most rows, against Faiss's flat and approximate indexes."""

import argparse
from bisect import bisect_left

import faiss
import numpy as np

from hashdb import HashIndex
from tools.bench.data import SOURCES, fashion_model, learned_codes, scratch, stored
from tools.bench.peer_faiss import best_seconds, compare_top_k, flat_index, in_calls
from tools.bench.timing import (
    compared,
    count,
    describe_machine,
    duration,
    once,
    ratio,
    row,
    seconds,
    table,
)
from tools.datasets import fashion_mnist

BATCH = 1000
RECALL = 0.999


def against_faiss(name, codes, queries, lists):
    peer, calls = flat_index(codes), in_calls(queries, BATCH)
    with stored(codes) as index:
        one, batch = (compare_top_k(index, peer, queries, size, 10, 0.3) for size in (1, BATCH))
        furthest = index.search(codes=calls[0], k=10).distances[:, -1:]
        index.vacuum()
        size = index.stats()["file_bytes"] / len(codes)
    ivf, setting = min(tuned_ivf(codes, n_lists, calls[0], furthest) for n_lists in lists)
    cells = [f"{duration(ours)}, {ratio(theirs, ours)}" for ours, theirs in (one, batch)]
    peers = " / ".join(map(duration, (one[1], batch[1])))
    row(name, f"{size:.0f}", *cells, peers, f"{ratio(ivf, batch[0])} ({setting})")


def tuned_ivf(codes, n_lists, queries, furthest):
    """The time and setting of Faiss's IVF, with the fewest probes that reach RECALL.

    A hit counts if it is as close as the `furthest` exact one. The IVF's counting mode is left
    out, because in faiss-cpu 1.16 it found no hits here.
    """
    n_bits = 8 * codes.shape[1]
    ivf = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(n_bits), n_bits, n_lists)
    ivf.train(codes[:: len(codes) // (40 * n_lists)].copy())
    ivf.add(codes)

    def reaches(n_probes):
        ivf.nprobe = n_probes
        return (ivf.search(queries, 10)[0] <= furthest).mean() >= RECALL

    enough = next(n_probes for n_probes in 2 ** np.arange(13) if reaches(int(n_probes)))
    fewer = range(enough // 2 + 1, enough + 1)
    ivf.nprobe = fewer[bisect_left(fewer, True, hi=len(fewer) - 1, key=reaches)]
    setting = f"{ivf.nprobe} of {n_lists:,} lists"
    return seconds(lambda batch: ivf.search(batch, 10), [queries]), setting


def many_hits(codes, queries):
    with stored(codes) as index:
        times = compare_top_k(index, flat_index(codes), queries, BATCH, 1000)
    compared(f"{count(len(codes))} rows, k = 1,000, batch of {BATCH:,}", "flat", *times)


def duplicates(codes):
    peer, sample = flat_index(codes), codes[:: len(codes) // 2000].copy()
    theirs = once(peer.range_search, sample, 3) * len(codes) / len(sample)
    with stored(codes) as index:
        ours = seconds(lambda _: index.duplicates(2), budget=1)
    compared(f"{count(len(codes))} rows, `duplicates(2)`", "range, extrapolated", ours, theirs)


def float_query():
    images, _, queries, _ = fashion_mnist()
    queries, peer = queries.astype(np.float32), faiss.IndexFlatL2(images.shape[1])
    peer.add(images.astype(np.float32))
    theirs = best_seconds(lambda query: peer.search(query, 10), in_calls(queries, 1), 0.5)
    with scratch() as folder:
        HashIndex.build(folder / "index", images, model=fashion_model()).close()
        with HashIndex.open(folder / "index") as index:
            ours = seconds(index.search, queries, 0.5)
    compared("60,000 images, one float query", "`IndexFlatL2`", ours, theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saved", help="a folder that keeps the codes between runs")
    parser.add_argument("--definitions", help="the text embeddings from tools.embeddings")
    parser.add_argument("--lists", type=int, nargs="+", default=[1024], help="the IVF's to try")
    options = parser.parse_args()
    describe_machine("faiss-cpu")
    sources = [source for source in SOURCES if source != "text" or options.definitions]
    sets = [
        found
        for source in sources
        for found in learned_codes(source, options.saved, options.definitions)
    ]
    headings = "One query", f"Batch of {BATCH:,}", "Faiss flat, one / batch", "Batch against IVF"
    table("1M codes of 64 bits, k = 10", "Bytes a row", *headings)
    for found in sets:
        against_faiss(*found, options.lists)
    name, codes, queries = sets[0]
    table(name, "Faiss index", "hashdb", "Faiss", "Ratio")
    many_hits(codes, queries)
    duplicates(codes)
    float_query()


if __name__ == "__main__":
    main()

"""The peers for true neighbours by Euclidean distance, each with the settings worth trying.

A builder takes the rows and a function that names the files in which to keep its indexes. It gives
`Variant`s, whose searches run on one thread.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
import rabitqlib

from tools.bench.timing import THREADS

K = 10


class Variant(NamedTuple):
    """`tune(effort)` gives a function from a batch of queries to the ids of their hits."""

    name: str
    tune: Callable
    efforts: list


def rising(first, last):
    """Efforts that grow by about two fifths."""
    count = int(np.log(last / first) / np.log(1.4)) + 1
    return sorted({round(effort) for effort in np.geomspace(first, last, count)})


def n_lists(X):
    return 1 << round(np.log2(3 * len(X) ** 0.5))


def build_hnsw(X):
    faiss.omp_set_num_threads(THREADS)
    index = faiss.IndexHNSWFlat(X.shape[1], 32)
    index.hnsw.efConstruction = 64
    index.add(X)
    return index


def faiss_hnsw(X, file):
    """One graph, over float32, float16 and 8-bit vectors."""
    graph = _kept_faiss(file("hnsw"), lambda: build_hnsw(X))
    indexes = {"float32": graph}
    for name, kind in (("float16", "QT_fp16"), ("8 bits", "QT_8bit")):
        index = indexes[name] = faiss.IndexHNSWSQ(
            X.shape[1], getattr(faiss.ScalarQuantizer, kind), 32
        )
        index.train(X)
        index.storage.add(X)
        index.hnsw, index.ntotal = graph.hnsw, len(X)

    def tune(index, effort):
        index.hnsw.efSearch = effort
        return lambda Q: index.search(Q, K)[1]

    return [
        Variant(name, partial(tune, index), rising(10, 2000)) for name, index in indexes.items()
    ]


def faiss_fast_scan(X, file):
    """Lists of 4-bit product codes, whose best candidates are refined."""

    def build():
        faiss.omp_set_num_threads(THREADS)
        index = faiss.index_factory(X.shape[1], f"IVF{n_lists(X)},PQ{X.shape[1] // 2}x4fs")
        index.cp.niter = 10
        index.train(X)
        index.add(X)
        return index

    lists, variants = _kept_faiss(file("fast-scan"), build), []

    def tune(index, stored, factor, effort):
        lists.nprobe, index.k_factor = effort, factor
        return lambda Q: index.search(Q, K)[1]

    for name, kind, factors in (("8 bits", "SQ8", (2, 4)), ("float32", "Flat", (3, 6))):
        stored = faiss.index_factory(X.shape[1], kind)
        stored.train(X)
        stored.add(X)
        index = faiss.IndexRefine(lists, stored)
        for factor in factors:
            tuning = partial(tune, index, stored, factor)
            variants.append(Variant(f"{factor}k refined by {name}", tuning, rising(2, n_lists(X))))
    return variants


def rabitq_ivf(X, file):
    def build(bits):
        index = rabitqlib.IvfIndex(X.shape[1], n_lists(X), nbits=bits, seed=0)
        index.add(X, num_threads=THREADS)
        return index

    def tune(index, effort):
        return lambda Q: index.search(Q, K, effort, num_threads=1)[0]

    return [
        Variant(f"{bits} bits", partial(tune, index), rising(2, n_lists(X)))
        for bits in (8, 32)
        for index in [_kept(rabitqlib.IvfIndex, file(f"rabitq-{bits}"), partial(build, bits))]
    ]


def symphony(X, file):
    def build():
        index = rabitqlib.SymqgIndex(X.shape[1], seed=0)
        index.add(X, num_threads=THREADS)
        return index

    def tune(effort):
        return lambda Q: index.search(Q, K, effort, num_threads=1)[0]

    index = _kept(rabitqlib.SymqgIndex, file("symphony"), build)
    return [Variant("degree 32", tune, rising(10, 2000))]


def _kept_faiss(path, build):
    if not path.exists():
        faiss.write_index(build(), str(path))
    faiss.omp_set_num_threads(1)
    return faiss.read_index(str(path))


def _kept(kind, path, build):
    if not path.exists():
        build().save(path)
    return kind.load(path)


PEERS = {
    "Faiss HNSW": faiss_hnsw,
    "Faiss IVF fast scan": faiss_fast_scan,
    "rabitqlib IVF": rabitq_ivf,
    "SymphonyQG": symphony,
}

"""Faiss's flat binary index at its best, timed beside hashdb on the same queries."""

import faiss
import numpy as np

from tools.bench.timing import THREADS, seconds

faiss.omp_set_num_threads(THREADS)


def flat_index(codes):
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)
    return index


def in_calls(queries, batch):
    """The queries as the inputs of calls: single codes for hashdb, or batches."""
    return [queries[start : start + batch] for start in range(0, len(queries) - batch + 1, batch)]


def best_seconds(call, calls, budget):
    """Faiss's time on all cores or, if that is faster for a single query, on one."""
    times = []
    for threads in (1, THREADS) if len(calls[0]) == 1 else (THREADS,):
        faiss.omp_set_num_threads(threads)
        times.append(seconds(call, calls, budget))
    return min(times)


def compare_top_k(index, peer, queries, batch, k, budget=0.4):
    """Seconds per call for hashdb, and for the better of the peer's two modes."""
    calls = in_calls(queries, batch)
    theirs = []
    for peer.use_heap in (False, True):
        theirs.append(best_seconds(lambda codes: peer.search(codes, k), calls, budget))
    some = calls[0][:16]
    if not np.array_equal(
        index.search(codes=calls[0], k=k).distances[:16], peer.search(some, k)[0]
    ):
        raise SystemExit("hashdb and Faiss disagree on the distances")
    ours = seconds(lambda codes: index.search(codes=codes, k=k), _own_form(calls), budget)
    return ours, min(theirs)


def compare_radius(index, peer, queries, batch, radius, budget=0.4):
    """Seconds per call for hashdb and the peer, whose radius is exclusive and hits unsorted."""
    calls = in_calls(queries, batch)
    theirs = best_seconds(lambda codes: peer.range_search(codes, radius + 1), calls, budget)
    ends, distances, _ = peer.range_search(calls[0][:16], radius + 1)
    found = index.search_radius(codes=calls[0], radius=radius)
    for hits, start, end in zip(found, ends, ends[1:], strict=False):
        if not np.array_equal(hits.distances, np.sort(distances[start:end])):
            raise SystemExit("hashdb and Faiss disagree on the rows within a radius")
    ours = seconds(
        lambda codes: index.search_radius(codes=codes, radius=radius), _own_form(calls), budget
    )
    return ours, theirs


def _own_form(calls):
    return [codes[0] if len(codes) == 1 else codes for codes in calls]

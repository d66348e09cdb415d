"""Add and search through LangChain, beside its stores for Chroma and Faiss.

    python -m tools.bench.frameworks definitions.npz

The file comes from `tools.embeddings`. Embeddings are looked up, so that only the stores are
timed. A document has a text id, about 200 characters and three metadata keys. Every store has its
default settings, with the cosine as its metric.
"""

import argparse

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

from hashdb.integrations.langchain import HashDBVectorStore
from tools.bench.data import scratch
from tools.bench.timing import describe_machine, duration, once, ratio, row, seconds, table

BATCH, K, N_QUERIES, N_SHELVES = 5000, 10, 200, 10  # Chroma refuses batches of over 5,461


class LookUp(Embeddings):
    """A text begins with the number of its vector."""

    def __init__(self, X, Q):
        self.X, self.Q = X, Q.tolist()

    def embed_documents(self, texts):
        return self.X[[int(text.partition(" ")[0]) for text in texts]].tolist()

    def embed_query(self, text):
        return self.Q[int(text)]


def hashdb_store(folder, embedding):
    return HashDBVectorStore(folder / "store", embedding)


def chroma_store(folder, embedding):
    from chromadb.config import Settings
    from langchain_chroma import Chroma

    return Chroma(
        embedding_function=embedding,
        persist_directory=str(folder),
        collection_configuration={"hnsw": {"space": "cosine"}},
        client_settings=Settings(anonymized_telemetry=False, is_persistent=True),
    )


def faiss_store(folder, embedding, factory="Flat"):
    """It lives in memory alone. On vectors of length 1, its distance orders as the cosine does."""
    import faiss
    from langchain_community.docstore.in_memory import InMemoryDocstore
    from langchain_community.vectorstores import FAISS

    index = faiss.index_factory(embedding.X.shape[1], factory)
    if factory != "Flat":
        index.hnsw.efSearch = 64
    return FAISS(embedding, index, InMemoryDocstore(), {})


STORES = {
    "hashdb": hashdb_store,
    "Chroma": chroma_store,
    "Faiss, flat": faiss_store,
    "Faiss, `HNSW32`": lambda folder, embedding: faiss_store(folder, embedding, "HNSW32"),
}


def measure(store, documents, truths):
    """Seconds to add, then seconds and recall of a search with no filter and with one."""
    batches = (documents[start : start + BATCH] for start in range(0, len(documents), BATCH))
    results = [(sum(once(store.add_documents, batch) for batch in batches), None)]
    queries = [str(number) for number in range(N_QUERIES)]
    # Faiss's store filters afterwards, so it has to fetch many more to fill k places.
    more = {"fetch_k": 2 * K * N_SHELVES} if type(store).__name__ == "FAISS" else {}
    for how, truth in zip(({}, {"filter": {"shelf": 0}} | more), truths, strict=True):

        def search(query, how=how):
            return store.similarity_search(query, K, **how)

        found = [{int(hit.id) for hit in search(query)} for query in queries]
        recall = np.mean([len(hits & set(true)) for hits, true in zip(found, truth, strict=True)])
        results.append((seconds(search, queries, budget=1), recall / K))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    options = parser.parse_args()
    describe_machine("langchain-core", "chromadb", "faiss-cpu")
    with np.load(options.file) as file:
        X, Q = file["X"], file["Xq"][:N_QUERIES]
    X = X[np.sort(np.random.default_rng(0).permutation(len(X))[: options.rows])]
    X, Q = (
        part / np.linalg.norm(part.astype(np.float32), axis=1, keepdims=True) for part in (X, Q)
    )
    documents = [
        Document(
            f"{n} {'lorem ipsum ' * 16}",
            id=str(n),
            metadata={"source": f"file-{n // 50}.txt", "page": n % 50, "shelf": n % N_SHELVES},
        )
        for n in range(len(X))
    ]
    truths = [step * np.argpartition(-Q @ X[::step].T, K)[:, :K] for step in (1, N_SHELVES)]
    table("Store", f"Add {len(X):,}", "Search (recall@10)", "With a 10% filter")
    ours = None
    for name in options.stores:
        with scratch() as folder:
            results = measure(STORES[name](folder, LookUp(X, Q)), documents, truths)
        ours = ours or results
        cells = (
            duration(time)
            + ("" if recall is None else f" ({recall:.3f})")
            + ("" if results is ours else f", {ratio(time, own)}")
            for (time, recall), (own, _) in zip(results, ours, strict=True)
        )
        row(name, *cells)


if __name__ == "__main__":
    main()

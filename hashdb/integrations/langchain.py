"""An index as a LangChain vector store. It needs the extra `langchain`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self
from uuid import uuid4

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from hashdb.data.arguments import PathLike
from hashdb.integrations.adapting import get_existing, open_or_create, similarity

Filter = Mapping[str, Any] | None

# An index takes None for a missing value, so the keys that hold it are listed under this one.
_NONES = "_hashdb_nones"


class HashDBVectorStore(VectorStore):
    """Documents and their embeddings in an index on disk, which is opened or else created.

    The methods are those of LangChain's `VectorStore`. Every search takes `filter`, a filter as
    for `HashIndex.search`, and `recall`.

    Parameters
    ----------
    path : str or path
        The index's folder.
    embedding : Embeddings
        Turns texts and queries into vectors.
    metric : {"cosine", "l2", "ip"}, optional
        What searches order by. The default is "cosine" for a new index, and else the index's own.

    Attributes
    ----------
    index : HashIndex
        The open index, for calls such as `backup` and `close`.

    Raises
    ------
    ValueError
        If the metric is unknown.
    IndexExistsError
        If something other than an index is at `path`.

    Examples
    --------
    >>> from langchain_core.embeddings import DeterministicFakeEmbedding
    >>> store = HashDBVectorStore("notes.hdb", DeterministicFakeEmbedding(size=8))
    >>> store.add_texts(["rain", "sun"], [{"label": "wet"}, {"label": "dry"}], ids=["a", "b"])
    ['a', 'b']
    >>> store.similarity_search("sun", filter={"label": "wet"})
    [Document(id='a', metadata={'label': 'wet'}, page_content='rain')]
    """

    def __init__(self, path: PathLike, embedding: Embeddings, *, metric: str | None = None) -> None:
        self.index = open_or_create(path, metric)
        self.metric = metric or self.index.metric
        self._embedding = embedding

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        path: PathLike,
        metric: str | None = None,
    ) -> Self:
        """Open or create the store at `path`, and add the texts."""
        store = cls(path, embedding, metric=metric)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        """The embedding model."""
        return self._embedding

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **_: Any,  # LangChain's indexing passes batch_size
    ) -> list[str]:
        """Embed and store texts in one commit. A known id is replaced, a missing one made up."""
        texts = list(texts)
        given = [None] * len(texts) if ids is None else ids
        names = [str(uuid4() if id is None else id) for id in given]
        self.index.upsert(
            self._embedding.embed_documents(texts) if texts else [],
            ids=names,
            documents=texts,
            metadata=[_to_stored(each or {}) for each in metadatas] if metadatas else None,
        )
        return names

    def delete(self, ids: list[str] | None = None, *, filter: Filter = None, **_: Any) -> bool:
        """Delete the documents that have these ids and match the filter. One must be given."""
        if ids is None and not filter:
            raise ValueError("pass ids= or filter= to say which documents to delete")
        self.index.delete(ids, where=filter or None)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The documents with these ids, in that order. Unknown ids are left out."""
        return _documents(get_existing(self.index, ids))

    def similarity_search(self, query: str, k: int = 4, **how: Any) -> list[Document]:
        """The k documents nearest to a text."""
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **how)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **how: Any
    ) -> list[Document]:
        """The k documents nearest to a vector."""
        return _documents(self._search(embedding, k, **how))

    def similarity_search_with_score(
        self, query: str, k: int = 4, **how: Any
    ) -> list[tuple[Document, float]]:
        """The k documents nearest to a text, each with its distance. Lower is nearer."""
        hits = self._search(self._embedding.embed_query(query), k, **how)
        return list(zip(_documents(hits), hits.distances.tolist(), strict=True))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **how: Any
    ) -> list[Document]:
        """Of the `fetch_k` documents nearest to a text, k that also differ from each other."""
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            embedding, k, fetch_k, lambda_mult, **how
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **how: Any,
    ) -> list[Document]:
        """Of the `fetch_k` documents nearest to a vector, k that also differ from each other."""
        hits = self._search(embedding, max(k, fetch_k), "vectors", **how)
        documents = _documents(hits)
        chosen = maximal_marginal_relevance(np.asarray(embedding), hits.vectors, lambda_mult, k)
        return [documents[place] for place in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda distance: max(similarity(self.metric, distance), 0.0)

    def _search(
        self, embedding: list[float], k: int, *more: str, filter: Filter = None, **how: Any
    ) -> Any:
        include = ("documents", "metadata", *more)
        return self.index.search(
            embedding, k, where=filter or None, metric=self.metric, include=include, **how
        )


def _documents(rows: Any) -> list[Document]:
    """From `Rows`, or from the hits of one query."""
    ids = rows.ids.tolist()
    texts = [None] * len(ids) if rows.documents is None else rows.documents
    return [
        Document(text or "", id=str(id), metadata=_from_stored(metadata))
        for id, text, metadata in zip(ids, texts, rows.metadata, strict=True)
    ]


def _to_stored(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    nones = [key for key, value in metadata.items() if value is None]
    return {**metadata, _NONES: nones} if nones else metadata


def _from_stored(stored: dict[str, Any]) -> dict[str, Any]:
    nones = stored.pop(_NONES, ())
    return stored | dict.fromkeys(nones)

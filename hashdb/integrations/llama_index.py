"""An index as a LlamaIndex vector store. It needs the extra `llama-index`."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

from hashdb.data.arguments import PathLike
from hashdb.index import HashIndex
from hashdb.integrations.adapting import get_existing, open_or_create, similarity

_SOURCE = "_node_source"  # a node's own metadata may have a key ref_doc_id
_EMPTY = "_node_empty"  # the keys that hold "" or [], which no filter of an index finds otherwise
_COMPARISONS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
}


class HashDBVectorStore(BasePydanticVectorStore):
    """Nodes and their embeddings in an index on disk, which is opened or else created.

    The methods are those of LlamaIndex's `BasePydanticVectorStore`. Every write is durable at
    once, so there is nothing to persist.

    Parameters
    ----------
    path : str or path
        The index's folder.
    metric : {"cosine", "l2", "ip"}, optional
        What queries order by. The default is "cosine" for a new index, and else the index's own.

    Raises
    ------
    ValueError
        If the metric is unknown.
    IndexExistsError
        If something other than an index is at `path`.

    Examples
    --------
    >>> from llama_index.core import MockEmbedding, VectorStoreIndex
    >>> store = HashDBVectorStore("notes.hdb")
    >>> index = VectorStoreIndex.from_vector_store(store, MockEmbedding(embed_dim=8))
    >>> index.insert_nodes([TextNode(text="rain")])
    >>> [hit.text for hit in index.as_retriever().retrieve("weather")]
    ['rain']
    """

    stores_text: bool = True
    path: str
    metric: str
    _index: HashIndex = PrivateAttr()

    def __init__(self, path: PathLike, *, metric: str | None = None, **fields: Any) -> None:
        index = open_or_create(path, metric)
        fields |= {"path": str(index.path), "metric": metric or index.metric}
        super().__init__(**fields)
        self._index = index

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex serialises the store."""
        return "HashDBVectorStore"

    @property
    def client(self) -> HashIndex:
        """The open index, for calls such as `backup` and `close`."""
        return self._index

    def add(self, nodes: Sequence[BaseNode], **_: Any) -> list[str]:
        """Store nodes that have embeddings, in one commit. A known id is replaced."""
        ids = [node.node_id for node in nodes]
        self._index.upsert(
            [node.get_embedding() for node in nodes],
            ids=ids,
            documents=[node.get_content() for node in nodes],
            metadata=[_metadata(node) for node in nodes],
        )
        return ids

    def delete(self, ref_doc_id: str, **_: Any) -> None:
        """Delete the nodes that came from this source document."""
        self._index.delete(where={_SOURCE: ref_doc_id})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **_: Any
    ) -> None:
        """Delete the nodes that have these ids and match the filters. With neither, none."""
        where = self._where(filters)
        if node_ids is not None or where is not None:
            self._index.delete(node_ids, where=where)

    def clear(self) -> None:
        """Delete every node."""
        self._index.delete(where={"_node_type": {"$exists": True}})

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The nodes that have these ids and match the filters, with their embeddings."""
        where = self._where(filters)
        if node_ids is not None and where is None:
            return _nodes(get_existing(self._index, node_ids))
        nodes = [node for rows in self._index.batches(where=where) for node in _nodes(rows)]
        if node_ids is None:
            return nodes
        by_id = {node.node_id: node for node in nodes}
        return [by_id[id] for id in dict.fromkeys(node_ids) if id in by_id]

    def query(self, query: VectorStoreQuery, **how: Any) -> VectorStoreQueryResult:
        """The nearest nodes. `how` goes to `HashIndex.search`, as `recall=1` does."""
        if query.mode != VectorStoreQueryMode.DEFAULT or query.query_embedding is None:
            raise ValueError("this store answers only queries with an embedding, in mode 'default'")
        # LlamaIndex's retrievers pass empty lists of ids to mean no restriction.
        sources = {_SOURCE: {"$in": query.doc_ids}} if query.doc_ids else None
        hits: Any = self._index.search(
            query.query_embedding,
            query.similarity_top_k,
            ids=query.node_ids or None,
            where=_joined("$and", [self._where(query.filters), sources]),
            metric=self.metric,
            include=("documents", "metadata"),
            **how,
        )
        scores = [similarity(self.metric, distance) for distance in hits.distances.tolist()]
        return VectorStoreQueryResult(_nodes(hits), scores, hits.ids.tolist())

    def _where(self, filters: MetadataFilters | None) -> Any:
        if filters is None:
            return None
        parts = [
            self._where(part) if isinstance(part, MetadataFilters) else self._condition(part)
            for part in filters.filters
        ]
        if filters.condition == FilterCondition.NOT:
            either = _joined("$or", parts)
            return either and {"$not": either}
        return _joined("$or" if filters.condition == FilterCondition.OR else "$and", parts)

    def _condition(self, filter: MetadataFilter) -> Any:
        name, value = filter.key, filter.value
        values = value if isinstance(value, list) else [value]
        match filter.operator:
            case FilterOperator.IN | FilterOperator.ANY:
                return {name: {"$in": values}}
            case FilterOperator.NIN:
                return {name: {"$nin": values}}
            case FilterOperator.ALL:
                return {"$and": [{name: {"$exists": True}}, *({name: each} for each in values)]}
            case FilterOperator.CONTAINS:
                element = {name: {"$contains": value}}
                if self._index.columns.get(name) not in ("text", "mixed"):
                    return element
                return {"$or": [element, self._among_texts(name, lambda text: str(value) in text)]}
            case FilterOperator.IS_EMPTY:
                return {"$or": [{name: {"$exists": False}}, {_EMPTY: name}]}
            case FilterOperator.TEXT_MATCH:
                return self._among_texts(name, lambda text: str(value) in text)
            case FilterOperator.TEXT_MATCH_INSENSITIVE:
                return self._among_texts(name, lambda text: str(value).lower() in text.lower())
        return {name: {_COMPARISONS[filter.operator]: value}}

    def _among_texts(self, name: str, matches: Callable[[str], bool]) -> Any:
        """An index has no filter for parts of a text, so this reads every row with the key."""
        batches = self._index.batches(where={name: {"$exists": True}})
        values = (metadata.get(name) for rows in batches for metadata in rows.metadata)
        return {name: {"$in": {text for text in values if isinstance(text, str) and matches(text)}}}


def _joined(operator: str, parts: list[Any]) -> Any:
    parts = [part for part in parts if part is not None]
    return {operator: parts} if parts else None


def _metadata(node: BaseNode) -> dict[str, Any]:
    """The node's own keys for filters, beside the whole node as JSON."""
    standard = node_to_metadata_dict(node, remove_text=isinstance(node, TextNode))
    own = json.loads(standard["_node_content"])["metadata"]  # `standard` overwrote its doc_id
    empty = [key for key, value in own.items() if value in ("", [])]
    return standard | own | {_SOURCE: node.ref_doc_id, _EMPTY: empty or None}


def _nodes(rows: Any) -> list[BaseNode]:
    """From `Rows`, or from the hits of one query."""
    nodes = []
    for place, metadata in enumerate(rows.metadata):
        node = metadata_dict_to_node(metadata)
        if isinstance(node, TextNode):
            node.set_content(rows.documents[place])
        if rows.vectors is not None:
            node.embedding = rows.vectors[place].tolist()
        nodes.append(node)
    return nodes

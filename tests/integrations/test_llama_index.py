"""The store under a real VectorStoreIndex, beside LlamaIndex's own store in memory."""

import asyncio
import zlib

import numpy as np
import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import IndexNode, MediaResource, Node, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery

from hashdb.integrations.llama_index import HashDBVectorStore


class Seeded(BaseEmbedding):
    def _get_text_embedding(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).normal(size=12).tolist()

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, text):
        return self._get_text_embedding(text)


def nodes():
    return [
        TextNode(
            id_=str(n),
            text=f"text {n}",
            metadata={"n": n, "label": ["Red fox", "red hen", ""][n % 3]}
            | ({"tags": ["a", "b", "c"][: n % 4]} if n % 5 else {}),
        )
        for n in range(40)
    ]


def over(store, nodes=(), **how):
    context = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex(list(nodes), storage_context=context, embed_model=Seeded(), **how)


def filters(*conditions, condition="and"):
    parts = [MetadataFilter(key=key, operator=test, value=value) for key, test, value in conditions]
    return MetadataFilters(filters=parts, condition=condition)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "store"
    over(HashDBVectorStore(path), nodes()).vector_store.client.close()
    return VectorStoreIndex.from_vector_store(HashDBVectorStore(path), Seeded()), over(
        None, nodes()
    )


@pytest.mark.parametrize(
    "chosen",
    [
        None,
        filters(),
        *(filters(("n", test, 17)) for test in ("==", "!=", ">", ">=", "<", "<=")),
        filters(("n", "in", [1, 2, 99])),
        filters(("label", "nin", ["red hen"])),
        filters(("label", "==", "Red fox")),
        filters(("label", "text_match", "red")),
        filters(("label", "text_match", "blue")),
        filters(("label", "text_match_insensitive", "RED")),
        filters(("label", "contains", "fox")),
        filters(("label", "is_empty", None)),
        filters(("tags", "is_empty", None)),
        filters(("tags", "contains", "b")),
        filters(("tags", "any", ["c", "z"])),
        filters(("tags", "all", ["a", "b"])),
        filters(("nowhere", "==", 1)),
        *(
            filters(("n", "<", 9), ("tags", "contains", "c"), condition=c)
            for c in ("and", "or", "not")
        ),
    ],
)
def test_retrieval_equals_that_of_the_store_in_memory(pair, chosen):
    found, wanted = (
        index.as_retriever(similarity_top_k=40, filters=chosen).retrieve("query") for index in pair
    )
    assert [(hit.id_, hit.text, hit.metadata) for hit in found] == [
        (hit.id_, hit.text, hit.metadata) for hit in wanted
    ]
    assert [hit.score for hit in found] == pytest.approx([hit.score for hit in wanted], abs=1e-5)


def test_nested_filters_ids_and_async(pair):
    either = filters(("n", "<", 2), ("n", ">", 37), condition="or")
    nested = MetadataFilters(filters=[either, MetadataFilter(key="label", value="Red fox")])
    hits = asyncio.run(pair[0].as_retriever(similarity_top_k=9, filters=nested).aretrieve("query"))
    assert {hit.id_ for hit in hits} == {"0", "39"}
    store = pair[0].vector_store
    assert [node.id_ for node in store.get_nodes(["39", "1", "unknown", "0"], nested)] == [
        "39",
        "0",
    ]
    assert store.query(VectorStoreQuery([1.0] * 12, 5, node_ids=["7"])).ids == ["7"]
    with pytest.raises(ValueError, match="mode 'default'"):
        store.query(VectorStoreQuery([1.0] * 12, mode="hybrid"))


def test_a_source_document_is_replaced_and_deleted(tmp_path):
    store = HashDBVectorStore(tmp_path / "store")
    splitter = SentenceSplitter(chunk_size=60, chunk_overlap=0, tokenizer=str.split)
    index = over(store, transformations=[splitter])
    index.delete_ref_doc("not yet there")
    for name in ("a", "b"):
        index.insert(Document(id_=name, text=f"{name} word. " * 100, metadata={"ref_doc_id": "x"}))
    assert len(store.get_nodes(filters=filters(("ref_doc_id", "==", "x")))) == len(store.client) > 4
    only_b = store.query(VectorStoreQuery([1.0] * 12, 99, doc_ids=["b"]))
    assert {node.ref_doc_id for node in only_b.nodes} == {"b"}
    index.update_ref_doc(Document(id_="a", text="changed"))
    index.delete_ref_doc("b")
    assert [(node.ref_doc_id, node.text) for node in store.get_nodes()] == [("a", "changed")]


def test_nodes_come_back_whole_until_deleted(tmp_path):
    store = HashDBVectorStore(tmp_path / "store")
    store.clear()
    given = [
        TextNode(text="plain", metadata={"none": None, "deep": {"a": [1]}}, embedding=[1, 0]),
        IndexNode(text="pointer", index_id="other", embedding=[0, 1]),
        Node(text_resource=MediaResource(text="resource"), embedding=[1, 1]),
    ]
    ids = store.add(given)
    assert store.get_nodes(ids) == given
    store.delete_nodes()
    store.delete_nodes(ids[:1])
    assert store.get_nodes() == given[1:]
    store.clear()
    assert store.query(VectorStoreQuery([1, 0])).nodes == []

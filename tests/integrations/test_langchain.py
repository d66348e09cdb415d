"""LangChain's own suite for vector stores, and what it leaves out."""

from datetime import UTC, datetime

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from hashdb import IndexExistsError
from hashdb.integrations.langchain import HashDBVectorStore

EMBEDDING = DeterministicFakeEmbedding(size=12)
DOCUMENTS = [
    Document(f"text {n}", id=str(n), metadata={"n": n, "label": "ab"[n % 2], "tags": [n % 3, 7]})
    for n in range(60)
]


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        store = HashDBVectorStore(tmp_path / "store", self.get_embeddings())
        with store.index:
            yield store


@pytest.fixture
def store(tmp_path):
    store = HashDBVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path / "store")
    with store.index:
        yield store


@pytest.fixture(scope="module")
def reference():
    return InMemoryVectorStore.from_documents(DOCUMENTS, EMBEDDING)


def test_relevance_is_the_cosine_but_never_negative(store, reference):
    found = store.similarity_search_with_relevance_scores("text 5", k=60)
    wanted = reference.similarity_search_with_score("text 5", k=60)
    assert [document for document, _ in found] == [document for document, _ in wanted]
    cosines = [max(score, 0) for _, score in wanted]
    assert [score for _, score in found] == pytest.approx(cosines, abs=1e-5)
    strict = {
        "search_type": "similarity_score_threshold",
        "search_kwargs": {"score_threshold": 0.99},
    }
    assert store.as_retriever(**strict).invoke("text 5") == [DOCUMENTS[5]]


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_a_store_keeps_its_metric(tmp_path, metric):
    HashDBVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path / "s", metric=metric)
    store = HashDBVectorStore(tmp_path / "s", EMBEDDING)
    X = np.array(EMBEDDING.embed_documents([document.page_content for document in DOCUMENTS]))
    q = np.array(EMBEDDING.embed_query("query"))
    distances = np.linalg.norm(X - q, axis=1) if metric == "l2" else -X @ q
    found = store.similarity_search_with_score("query", k=5)
    assert [int(document.id) for document, _ in found] == distances.argsort()[:5].tolist()
    assert [score for _, score in found] == pytest.approx(np.sort(distances)[:5], abs=1e-4)
    scores = [score for _, score in store.similarity_search_with_relevance_scores("query", k=60)]
    assert 1 >= scores[0] > scores[-1] >= 0 and scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("lambda_mult", [0, 0.5, 1])
def test_maximal_marginal_relevance(store, reference, lambda_mult):
    how = {"k": 5, "fetch_k": 15, "lambda_mult": lambda_mult}
    found = store.max_marginal_relevance_search("query", **how)
    assert found == reference.max_marginal_relevance_search("query", **how)
    assert store.max_marginal_relevance_search("query", filter={"n": -1}) == []


@pytest.mark.parametrize(
    "filter, matches",
    [
        ({}, lambda n: True),
        ({"label": "b"}, lambda n: n % 2),
        ({"tags": 2, "n": {"$lt": 30}}, lambda n: n % 3 == 2 and n < 30),
        ({"$not": {"label": {"$in": ["a"]}}}, lambda n: n % 2),
        ({"nowhere": 1}, lambda n: False),
    ],
)
def test_filters(store, reference, filter, matches):
    wanted = reference.similarity_search("query", 8, filter=lambda each: matches(int(each.id)))
    assert store.similarity_search("query", 8, filter=filter) == wanted


def test_any_metadata_comes_back(store):
    metadata = {
        "label": {"deep": [1, None, "x"]},
        "n": "now text",
        "none": None,
        "$ref": 1.5,
        "a.b": True,
        "at": datetime(2026, 3, 1, 12, tzinfo=UTC),
    }
    document = Document("", id="odd", metadata=metadata)
    store.add_documents([document])
    assert store.get_by_ids(["odd", "unknown", "3"]) == [document, DOCUMENTS[3]]
    assert store.similarity_search("x", filter={"at": {"$gt": "2026-01-01"}}) == [document]


def test_deleting_needs_ids_or_a_filter(store):
    with pytest.raises(ValueError, match="which documents"):
        store.delete()
    store.delete([])
    store.delete(filter={"label": "a"})
    assert store.get_by_ids([str(n) for n in range(60)]) == DOCUMENTS[1::2]


def test_langchains_indexing_replaces_a_changed_source(tmp_path):
    store, records = HashDBVectorStore(tmp_path / "s", EMBEDDING), InMemoryRecordManager("test")
    assert store.add_texts([]) == []
    for texts in (["one", "two"], ["two", "three"]):
        documents = [Document(text, metadata={"source": "a.txt"}) for text in texts]
        index(documents, records, store, cleanup="full", key_encoder="sha256")
    assert {found.page_content for found in store.similarity_search("x")} == {"two", "three"}


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(IndexExistsError):
        HashDBVectorStore(tmp_path, EMBEDDING)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]

"""Real Text Embeddings Inference servers, taken by address, and the stub that imitates them."""

import httpx
import pytest

from sightline import Embedding, Limits, Reranking
from sightline.embedding.cross_encoder import CrossEncoder
from sightline.embedding.embedder import Embedder, resolve_model_identity
from sightline.errors import BadConfig
from tests.support.embedders import (
    EmbeddingServer,
    create_reranking_server,
    get_real_server_url,
    load_local_embedder,
)
from tests.support.lessons import (
    GARDEN,
    LESSON_SCHEMA,
    MUSIC,
    QUEUES,
    declare_lesson,
    insert_lesson,
    search_keys,
    search_results,
)

LONG_TEXT = "word " * 600


@pytest.fixture
def embedding_url():
    return get_real_server_url("SIGHTLINE_TEST_TEI_URL")


@pytest.fixture
def reranking_url():
    return get_real_server_url("SIGHTLINE_TEST_RERANKER_URL")


def assert_same_responses(url, stub, requests):
    """Assert that `stub` has the statuses and /info fields of the server at `url`."""
    stub.max_tokens = 512
    for path, body in requests:
        real, imitated = (
            httpx.post(base + path, json=body, timeout=60) for base in (url, stub.url)
        )
        assert real.status_code == imitated.status_code, (path, real.text)
    real_info, stub_info = (httpx.get(f"{base}/info").json() for base in (url, stub.url))
    assert stub_info.keys() <= real_info.keys()
    assert stub_info["model_type"].keys() == real_info["model_type"].keys()


def test_stub_responds_like_the_embedding_server(embedding_url):
    requests = [
        *(("/embed", {"inputs": inputs}) for inputs in (["a"], [], [""], ["a"] * 33, [LONG_TEXT])),
        ("/embed", {"inputs": [LONG_TEXT], "truncate": False}),
        ("/rerank", {"query": "a", "texts": ["b"]}),
        ("/v1/embed", {}),
    ]
    with EmbeddingServer() as stub:
        assert_same_responses(embedding_url, stub, requests)


def test_stub_responds_like_the_reranking_server(reranking_url):
    requests = [
        *(("/rerank", {"query": "a", "texts": texts}) for texts in (["b"], [], ["b"] * 33)),
        ("/embed", {"inputs": ["a"]}),
    ]
    with create_reranking_server() as stub:
        assert_same_responses(reranking_url, stub, requests)


def test_server_and_local_model_agree(embedding_url):
    identity = resolve_model_identity(Embedding(provider="tei", url=embedding_url))
    assert (identity.pooling, identity.dimensions) == ("mean", 384)
    vectors = Embedder(identity).embed_documents([GARDEN, MUSIC], 60)
    local_vectors = load_local_embedder().embed_documents([GARDEN, MUSIC], 60)
    assert (vectors * local_vectors).sum(axis=1).min() > 0.97


def test_cross_encoder_scores_any_text_in_request_order(reranking_url):
    passages = [MUSIC, GARDEN, LONG_TEXT, "", "\0\ud83d", "数据库"]
    scores = CrossEncoder(reranking_url).score_passages("how to water tomatoes", passages, 60)
    assert len(scores) == len(passages) and scores.index(max(scores)) == 1


def test_lessons_are_embedded_and_reranked(environment, embedding_url, reranking_url):
    environment.execute(LESSON_SCHEMA)
    garden, _, queues = (insert_lesson(environment, text) for text in (GARDEN, MUSIC, QUEUES))
    app = environment.create_synced_app(
        declare_lesson(),
        embedding=Embedding(provider="tei", url=embedding_url),
        reranking=Reranking(url=reranking_url),
        limits=Limits(search_seconds=60),
    )
    assert search_keys(app, "watering vegetable plants") == [garden]
    [result] = search_results(app, "what should happen when a message delivery fails?")
    assert (result.id, result.citation.heading) == (queues, "Retries")
    assert app.status().alerts == []


def test_swapped_servers_are_configuration_errors(environment, embedding_url, reranking_url):
    with pytest.raises(BadConfig, match="not an embedding model"):
        resolve_model_identity(Embedding(provider="tei", url=reranking_url))
    environment.execute(LESSON_SCHEMA)
    lesson, reranking = declare_lesson(index_type="text"), Reranking(url=embedding_url)
    with pytest.raises(BadConfig, match="not a cross-encoder"):
        environment.create_app(lesson, reranking=reranking).install()


def test_check_warns_of_a_version_with_wrong_qwen3_vectors(environment):
    environment.execute(LESSON_SCHEMA)
    with EmbeddingServer() as stub:
        app = environment.create_app(
            declare_lesson(), embedding=Embedding(provider="tei", url=stub.url)
        )
        for model, version, is_faulty in [
            ("Qwen/Qwen3-Embedding-0.6B", "1.9.3", True),
            ("Qwen/Qwen3-Embedding-0.6B", "1.10.0", False),
            ("test/minilm", "1.9.3", False),
        ]:
            stub.info |= {"model_id": model, "version": version}
            assert any("to 1.10" in str(finding) for finding in app.check().findings) == is_faulty

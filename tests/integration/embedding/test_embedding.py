"""The embedding providers: the real default model, a real llama.cpp, and faulty servers."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from sightline.config.embedding import EMBEDDING_KEY_VARIABLE, Embedding, ModelIdentity
from sightline.deadline import Deadline
from sightline.embedding import circuit_breaker, embedder
from sightline.embedding.embedder import Embedder, get_embedder, resolve_model_identity
from sightline.embedding.model_files import resolve_model_directory
from sightline.embedding.onnx import OnnxModel
from sightline.embedding.protocols import TextFragment
from sightline.errors import BadConfig, ServiceUnavailable
from tests.support.embedders import (
    EmbeddingServer,
    get_real_server_url,
    load_local_embedder,
    run_llama_cpp,
)
from tests.support.polling import wait_until

TEXTS = [
    "To attach an external hard drive, run the mount command.",
    "Knead the dough and leave it to rise before baking.",
    "The goalkeeper saved a penalty in the last minute.",
]
QUESTIONS = ["using a USB disk", "how is bread made", "football match"]
FILLER = "The committee met on Tuesday to review the budget. "
for_each_server_provider = pytest.mark.parametrize("provider", ["openai", "tei"])


@pytest.fixture(autouse=True)
def _unset_api_key(monkeypatch):
    monkeypatch.delenv(EMBEDDING_KEY_VARIABLE, raising=False)


@pytest.fixture
def server():
    with EmbeddingServer() as server:
        yield server


@pytest.fixture(scope="session")
def llama_settings(tmp_path_factory):
    with run_llama_cpp(tmp_path_factory.mktemp("llama")) as settings:
        yield settings


@pytest.fixture(params=["local", "llama.cpp", "openai", "tei", "real tei"])
def any_model(request, server):
    if request.param == "local":
        return load_local_embedder()
    if request.param == "llama.cpp":
        return get_embedder(resolve_model_identity(request.getfixturevalue("llama_settings")))
    if request.param == "real tei":
        url = get_real_server_url("SIGHTLINE_TEST_TEI_URL")
        return create_embedder(Embedding(provider="tei", url=url))
    server.max_tokens = 200
    return create_embedder(server.build_settings(request.param))


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(
        resolve_model_directory(load_local_embedder().identity), tmp_path / "model"
    )


def create_embedder(settings):
    return Embedder(resolve_model_identity(settings))


def write_json(model_directory, name, content):
    (model_directory / name).parent.mkdir(exist_ok=True)
    (model_directory / name).unlink(missing_ok=True)
    (model_directory / name).write_text(json.dumps(content))


def run_python(program, **variables):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


def build_numbered_words(count):
    return " ".join(f"w{number}" for number in range(count))


# Every provider


def test_question_is_nearest_to_its_answer(any_model):
    vectors = any_model.embed_documents(TEXTS, 60)
    assert (vectors.shape, vectors.dtype) == ((3, 384), np.float32)
    assert [(vectors @ any_model.embed_query(question, 60)).argmax() for question in QUESTIONS] == [
        0,
        1,
        2,
    ]


def test_any_text_yields_a_unit_vector(any_model):
    unusual_texts = [
        "",
        " \n",
        "\x00",
        "\u200b",
        "\ud83d",
        "😀" * 50,
        "[SEP]",
        "x" * 5000,
        "数据库" * 200,
    ]
    assert np.linalg.norm(any_model.embed_documents(unusual_texts, 60), axis=1) == pytest.approx(
        1, abs=1e-5
    )
    assert any_model.embed_query("", 60).shape == (384,)
    assert any_model.embed_documents([], 60).shape == (0, 384)


def test_end_of_long_text_affects_its_vector(any_model):
    vectors = any_model.embed_documents([FILLER * 60 + f"{text} " * 20 for text in TEXTS], 60)
    assert [(vectors @ any_model.embed_query(question, 60)).argmax() for question in QUESTIONS] == [
        0,
        1,
        2,
    ]


def test_vector_is_independent_of_its_batch(any_model):
    rng = random.Random(1)
    words = " ".join(TEXTS).split()
    texts = [" ".join(rng.choices(words, k=rng.randint(1, 30))) for _ in range(40)]
    batch_vectors = any_model.embed_documents(texts, 60)
    for row in rng.sample(range(40), 6):
        assert batch_vectors[row] @ any_model.embed_documents([texts[row]], 60)[0] > 0.9999


def test_fragment_split_preserves_all_text():
    rng = random.Random(2)
    for _ in range(500):
        text = "a" + "".join(rng.choices("ab数😀 \n", k=rng.randint(0, 80))) + "z"
        parts = [fragment.text for fragment in TextFragment(0, text).split(rng.randint(2, 100))]
        assert "".join("".join(parts).split()) == "".join(text.split())
        assert all(0 < len(part) < len(text) for part in parts)


# Settings and identity


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"provider": "cohere"}, "use 'local', 'tei' or 'openai'"),
        ({"modle": "x"}, "Did you mean 'model'"),
        ({"provider": "tei"}, "embedding.url must be"),
        ({"provider": "tei", "url": "localhost:80"}, "embedding.url must be"),
        ({"provider": "tei", "url": "http://me:hunter2"}, "embedding.url must be"),
        ({"provider": "tei", "url": "http://me:hunter2@localhost"}, EMBEDDING_KEY_VARIABLE),
        ({"provider": "openai", "url": "http://localhost/v1?key=hunter2"}, EMBEDDING_KEY_VARIABLE),
        ({"url": "http://localhost"}, "does not apply to the provider 'local'"),
        ({"file": "../model.onnx"}, "inside the model"),
        ({"file": "onnx/model_quantised.onnx"}, "Did you mean 'onnx/model_quantized.onnx'"),
        ({"dimensions": 0}, "embedding.dimensions"),
        ({"dimensions": 385}, "the model has 384"),
        ({"model": "./no-such-directory"}, "not a directory"),
        ({"model": "~no-such-user/model"}, "not a directory"),
        ({"model": "not a name"}, "neither a directory nor a model"),
    ],
)
def test_invalid_setting_is_named_in_the_error(settings, message):
    with pytest.raises(BadConfig, match=message) as raised:
        resolve_model_identity(Embedding(**settings))
    assert "hunter2" not in str(raised.value)


def test_default_model_is_pinned_to_its_commit_and_training_length():
    identity = load_local_embedder().identity
    assert len(identity.revision) == 40
    assert (identity.pooling, identity.max_tokens) == ("mean", 256)
    assert (
        get_embedder(resolve_model_identity(Embedding(revision=identity.revision)))
        is load_local_embedder()
    )


def test_vector_space_digest_covers_all_fields_except_url_and_probe():
    identity = load_local_embedder().identity
    for name, value in identity:
        other = identity.model_copy(update={name: 7 if type(value) is int else "other"})
        assert (other.vector_space_digest == identity.vector_space_digest) == (
            name in ("url", "probe")
        ), name


def test_cached_model_loads_without_hub_requests(server):
    identity = load_local_embedder().identity
    output = run_python(
        "import sys\n"
        "from sightline.embedding import get_embedder, resolve_model_identity\n"
        "from sightline.config.embedding import Embedding, ModelIdentity\n"
        f"stored = ModelIdentity.model_validate_json({identity.model_dump_json()!r})\n"
        "model = get_embedder(stored)\n"
        "assert not {'onnxruntime', 'huggingface_hub', 'httpx'} & set(sys.modules)\n"
        "assert resolve_model_identity(Embedding()) == stored\n"
        "print(model.embed_query('disk', 60).tolist())",
        HF_ENDPOINT=server.url,
    )
    assert json.loads(output) == load_local_embedder().embed_query("disk", 60).tolist()
    assert server.requests == []


def test_failed_download_reports_its_status(server, tmp_path):
    server.status = 403
    output = run_python(
        "from sightline.embedding import resolve_model_identity\n"
        "from sightline.config.embedding import Embedding\n"
        "try: resolve_model_identity(Embedding())\n"
        "except Exception as error: print(error.code, error)",
        HF_ENDPOINT=server.url,
        HF_HUB_CACHE=str(tmp_path),
    )
    assert output.startswith("service_unavailable could not download the embedding model")
    assert "status 403" in output


# The local provider


def test_model_directory_is_identified_by_content_hash(model_directory, tmp_path):
    identity = resolve_model_identity(Embedding(model="./model").resolve_model_path(tmp_path))
    assert (
        Embedder(identity).embed_documents(TEXTS, 60)
        == load_local_embedder().embed_documents(TEXTS, 60)
    ).all()

    moved = model_directory.rename(tmp_path / "moved")
    assert (
        resolve_model_identity(Embedding(model=str(moved))).vector_space_digest
        == identity.vector_space_digest
    )
    with pytest.raises(ServiceUnavailable, match="is missing"):
        Embedder(identity).embed_query("disk", 60)

    moved.rename(model_directory)
    (model_directory / identity.file).write_bytes(b"other weights")
    assert (
        resolve_model_identity(Embedding(model=str(model_directory))).vector_space_digest
        != identity.vector_space_digest
    )
    with pytest.raises(ServiceUnavailable, match="different model"):
        Embedder(identity).embed_query("disk", 60)
    with pytest.raises(ServiceUnavailable, match="cannot be loaded"):
        create_embedder(Embedding(model=str(model_directory))).embed_query("disk", 60)


def test_pooling_and_token_limit_are_read_from_model_files(model_directory):
    write_json(model_directory, "sentence_bert_config.json", {"max_seq_length": 100})
    vectors = set()
    for mode, pooling in [
        ("mean_tokens", "mean"),
        ("cls_token", "cls"),
        ("lasttoken", "last_token"),
    ]:
        pooling_config = {"pooling_mode_max_tokens": False, f"pooling_mode_{mode}": True}
        write_json(model_directory, "1_Pooling/config.json", pooling_config)
        model = create_embedder(Embedding(model=str(model_directory)))
        assert (model.identity.pooling, model.identity.max_tokens) == (pooling, 100)
        vectors.add(model.embed_query("disk", 60).tobytes())
    assert len(vectors) == 3
    assert (
        resolve_model_identity(Embedding(model=str(model_directory), max_tokens=9000)).max_tokens
        == 512
    )


@pytest.mark.parametrize("pooled", [False, True])
def test_decoder_uses_last_token_unless_it_has_a_pooled_output(model_directory, pooled):
    """In the test model, a token's hidden state is its position and its attention mask."""
    graph = f"""
        <ir_version: 8, opset_import: ["": 13]>
        toy (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] position_ids,
             float[b, 8, past, 128] "past_key_values.0.key")
        => (float[b, n, 2] states {", float[b, 2] sentence_embedding" * pooled})
        <int64[1] last = {{2}}> {{
            positions = Unsqueeze(position_ids, last)
            ones = Unsqueeze(attention_mask, last)
            both = Concat<axis = 2>(positions, ones)
            states = Cast<to = 1>(both)
            sentence_embedding = ReduceMean<axes = [1], keepdims = 0>(states)
        }}"""
    onnx.save(onnx.parser.parse_model(graph), model_directory / "toy.onnx")
    write_json(
        model_directory, "config.json", {"architectures": ["Qwen3ForCausalLM"], "hidden_size": 2}
    )
    position, one = create_embedder(
        Embedding(model=str(model_directory), file="toy.onnx")
    ).embed_query("a b c", 60)
    assert position / one == pytest.approx(2 if pooled else 4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "'max_tokens', is not"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "dense layer"),
        ("config.json", {}, "hidden_size"),
    ],
)
def test_unsupported_model_is_rejected(model_directory, name, content, message):
    write_json(model_directory, name, content)
    with pytest.raises(BadConfig, match=message):
        resolve_model_identity(Embedding(model=str(model_directory)))


@pytest.mark.parametrize(
    "text", [build_numbered_words(700), "中文" * 700, "f(x[1]);" * 200], ids=len
)
def test_long_text_is_split_to_the_token_limit_without_loss(text, monkeypatch):
    model = OnnxModel(load_local_embedder().identity)
    monkeypatch.setattr(model, "_run_inference", lambda ids: ids)
    model_inputs = [
        ids for _, ids in model.embed([TextFragment(0, text)], "passage ", Deadline(60))
    ]
    assert 128 < max(map(len, model_inputs)) <= 256
    decoded_inputs = [
        "".join(model._tokenizer.decode(ids).replace("#", "").split()) for ids in model_inputs
    ]
    assert all(fragment.startswith("passage") for fragment in decoded_inputs)
    assert "".join(decoded_inputs).replace("passage", "") == text.replace(" ", "")


def test_prefix_longer_than_the_token_limit_is_rejected():
    with pytest.raises(BadConfig, match="uses all of the model's tokens"):
        create_embedder(Embedding(max_tokens=32, query_instruction="a " * 40)).embed_query(
            "disk", 60
        )


def test_reduced_dimensions_keep_the_leading_components():
    leading = load_local_embedder().embed_query("disk", 60)[:64]
    truncated = create_embedder(Embedding(dimensions=64)).embed_query("disk", 60)
    assert truncated == pytest.approx(leading / np.linalg.norm(leading), abs=1e-6)


def test_large_batch_times_out_without_blocking_queries():
    model = load_local_embedder()
    expected = model.embed_query("disk", 60)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(model.embed_documents, [FILLER * 20] * 5000, 3)
        time.sleep(0.2)
        query_vectors = list(pool.map(model.embed_query, ["disk"] * 8, [60] * 8))
        assert not batch.done()
        with pytest.raises(ServiceUnavailable, match="timed out"):
            batch.result(20)
    assert (np.array([*query_vectors, model.embed_query("disk", 60)]) == expected).all()


def test_idle_embedder_has_no_thread():
    threads_before = set(threading.enumerate())
    model = create_embedder(Embedding())
    assert len(model.embed_documents(TEXTS, 60)) == len(TEXTS)
    wait_until(lambda: set(threading.enumerate()) <= threads_before)


def test_slow_load_runs_once_and_continues_after_a_timeout(monkeypatch):
    model, loads = Embedder(load_local_embedder().identity), []

    def load_slowly(identity):
        loads.append(identity)
        time.sleep(0.5)
        return OnnxModel(identity)

    monkeypatch.setattr(embedder, "load_model", load_slowly)
    with pytest.raises(ServiceUnavailable, match="loading the embedding model timed out"):
        model.embed_query("disk", 0.1)
    with ThreadPoolExecutor() as pool:
        list(pool.map(model.embed_documents, [TEXTS] * 4, [60] * 4))
    assert len(loads) == 1


# Servers


def test_llama_cpp_and_the_local_model_agree(llama_settings):
    identity = resolve_model_identity(llama_settings)
    assert resolve_model_identity(llama_settings).has_same_vector_space(
        ModelIdentity(**json.loads(identity.model_dump_json()))
    )
    llama_vectors = get_embedder(identity).embed_documents(TEXTS, 60)
    assert (llama_vectors * load_local_embedder().embed_documents(TEXTS, 60)).sum(
        axis=1
    ).min() > 0.97


def test_input_that_llama_cpp_rejects_as_too_long_is_split(llama_settings):
    start = "1," * 400  # 800 tokens in few bytes, but the model accepts 512
    vectors = create_embedder(llama_settings).embed_documents(
        [f"{start} {text * 8}" for text in TEXTS], 60
    )
    assert [
        (vectors @ load_local_embedder().embed_query(question, 60)).argmax()
        for question in QUESTIONS
    ] == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("provider", "status"), [("tei", 422), ("tei", 413), ("openai", 400), ("openai", None)]
)
def test_server_receives_every_word_and_a_prefix_for_each_fragment(server, provider, status):
    server.max_tokens, server.too_long_status, server.truncates = 50, status, status is None
    model = create_embedder(server.build_settings(provider, document_prefix="passage: "))
    server.texts.clear()
    model.embed_documents(["first", build_numbered_words(300), "last"], 60)
    assert all(text.startswith("passage: ") for text in server.texts)
    assert (
        " ".join(server.texts).replace("passage: ", "") == f"first {build_numbered_words(300)} last"
    )


def test_qwen3_gets_its_instruction_on_queries_only(server):
    server.info |= {"model_id": "Qwen/Qwen3-Embedding-0.6B", "model_sha": "abc123"}
    model = create_embedder(Embedding(provider="tei", url=server.url))
    assert (model.identity.model, model.identity.revision) == (server.info["model_id"], "abc123")
    model.embed_documents(["a lesson"], 60)
    model.embed_query("a question", 60)
    assert server.texts == [
        "a lesson",
        "Instruct: Given a web search query, retrieve relevant passages that answer the query"
        "\nQuery:a question",
    ]


@pytest.mark.parametrize("limit", ["max_client_batch_size", "max_concurrent_requests"])
def test_tei_batch_size_limit_is_respected(server, limit):
    server.info[limit] = 4
    create_embedder(server.build_settings("tei")).embed_documents(TEXTS * 3, 60)
    assert max(len(body["inputs"]) for _, body in server.requests if body) == 4


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"model_id": "other/model", "served_model_name": "other/model"}, "the server has"),
        ({"model_sha": "v2"}, "revision is 'v1', but the server has 'v2'"),
        ({"model_type": {"reranker": {"id2label": {}}}}, "not an embedding model"),
    ],
)
def test_tei_model_must_match_the_settings(server, info, message):
    model = create_embedder(server.build_settings("tei", revision="v1"))
    server.info |= info
    with pytest.raises(BadConfig, match=message):
        resolve_model_identity(server.build_settings("tei", revision="v1"))
    with pytest.raises(ServiceUnavailable, match="different model"):
        model.embed_documents(TEXTS, 60)


@for_each_server_provider
def test_changed_model_with_the_same_name_is_detected(server, provider):
    model = create_embedder(server.build_settings(provider))
    server.transform_vectors = lambda vectors: [
        [number + 0.001 for number in vector] for vector in vectors
    ]
    model.embed_query("disk", 60)
    assert resolve_model_identity(server.build_settings(provider)).has_same_vector_space(
        model.identity
    )

    server.transform_vectors = lambda vectors: [vector[::-1] for vector in vectors]
    with pytest.raises(ServiceUnavailable, match="different model"):
        model.embed_query("disk", 60)
    assert not resolve_model_identity(server.build_settings(provider)).has_same_vector_space(
        model.identity
    )


@for_each_server_provider
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"status": 500}, "status 500"),
        ({"status": 401}, f"status 401. Check {EMBEDDING_KEY_VARIABLE}"),
        ({"status": 422}, "status 422"),
        ({"status": 200}, "malformed response"),
        ({"transform_vectors": lambda vectors: vectors[1:]}, "1 vectors for 2 texts"),
        (
            {"transform_vectors": lambda vectors: [vector[:9] for vector in vectors]},
            "9 dimensions, not 384",
        ),
        ({"transform_vectors": lambda vectors: [[1.0], vectors[1]]}, "1 dimensions, not 384"),
        ({"transform_vectors": lambda vectors: [[0] * 384, vectors[1]]}, "zero or not finite"),
        (
            {"transform_vectors": lambda vectors: [[float("nan")] * 384, vectors[1]]},
            "zero or not finite",
        ),
    ],
)
def test_error_names_its_cause_without_text_or_key(server, provider, fault, message, monkeypatch):
    monkeypatch.setenv(EMBEDDING_KEY_VARIABLE, "hunter2")
    model = create_embedder(server.build_settings(provider))
    vars(server).update(fault)
    with pytest.raises(ServiceUnavailable, match=message) as raised:
        model.embed_documents(["a confidential remark, " * 3], 60)
    assert "confidential" not in str(raised.value) and "hunter2" not in str(raised.value)


@for_each_server_provider
def test_api_key_is_read_from_the_environment(server, provider, monkeypatch):
    server.key = "hunter2"
    with pytest.raises(BadConfig, match=EMBEDDING_KEY_VARIABLE):
        resolve_model_identity(server.build_settings(provider))
    monkeypatch.setenv(EMBEDDING_KEY_VARIABLE, "hunter2\n")
    assert (
        "hunter2" not in resolve_model_identity(server.build_settings(provider)).model_dump_json()
    )


@for_each_server_provider
def test_transient_error_is_retried(server, provider):
    model = create_embedder(server.build_settings(provider))
    server.next_statuses = [429, 503]
    assert model.embed_query("disk", 60) @ load_local_embedder().embed_query("disk", 60) > 0.9999


def test_unreachable_server_is_reported():
    with EmbeddingServer() as server:
        model = create_embedder(server.build_settings())
    with pytest.raises(ServiceUnavailable, match="cannot reach the embedding server"):
        model.embed_query("disk", 60)


def test_queries_fail_fast_after_a_timeout_and_then_recover(server, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "PAUSE_SECONDS", 1)
    model = create_embedder(server.build_settings())
    server.delay = 2
    with pytest.raises(ServiceUnavailable, match="timed out"):
        model.embed_query("disk", 0.5)
    server.delay = 0
    with pytest.raises(ServiceUnavailable, match="timed out"):
        model.embed_query("paused", 60)
    time.sleep(1)
    model.embed_query("disk", 60)
    model.embed_query("disk", 60)
    assert "paused" not in server.texts

"""Embedding servers on loopback: one that injects faults, and the real llama.cpp."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import httpx
import pytest
from safetensors.numpy import load_file

from sightline.config.embedding import Embedding
from sightline.demo.binaries import install_conda_packages
from sightline.demo.postgres import find_free_port
from sightline.embedding import hub
from sightline.embedding.embedder import get_embedder, resolve_model_identity
from sightline.embedding.remote import PROBE_TEXT
from tests.support.polling import wait_until


@cache
def load_local_embedder():
    return get_embedder(resolve_model_identity(Embedding()))


class EmbeddingServer(ThreadingHTTPServer):
    """Serves the default local model, through OpenAI's API and through that of TEI 1.10.

    TEI's routes, defaults and statuses follow router/src/http/server.rs in its repository.
    Here a word counts as a token. Set an attribute to change the response to the next request.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (path, body), in order
        self.texts = []  # the embedded or reranked texts, excluding PROBE_TEXT
        self.status = None  # if set, the HTTP status of every response
        self.next_statuses = []  # HTTP statuses for the next responses, one each
        self.retry_after = None  # if set, the Retry-After header of each error response
        self.delay = 0
        self.key = None
        self.transform_vectors = lambda vectors: vectors
        self.score_passage = len  # for /rerank
        self.max_tokens = 10_000
        self.too_long_status = 422
        self.truncates = False  # over OpenAI's API, as Ollama does
        self.info = {
            "model_id": "test/minilm",
            "model_sha": None,
            "served_model_name": "test/minilm",
            "model_type": {"embedding": {"pooling": "mean"}},
            "max_client_batch_size": 32,
            "max_concurrent_requests": 512,
            "auto_truncate": True,
            "version": "1.10.1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def build_settings(self, provider="openai", **overrides):
        """Return the `Embedding` settings that point `provider` at this server."""
        url = self.url + ("/v1" if provider == "openai" else "")
        return Embedding(**{"provider": provider, "url": url, "model": "test/minilm", **overrides})

    def build_response(self, path, body, authorization):
        """Return the HTTP status and the JSON body of the response to one request."""
        self.requests.append((path, body))
        time.sleep(self.delay)
        if status := self.status or (self.next_statuses and self.next_statuses.pop(0)):
            return status, {"error": f"failed on {body} with {authorization}"}
        if self.key and authorization != f"Bearer {self.key}":
            return 401, {"error": f"{authorization} is wrong"}
        if path == "/info":
            return 200, self.info | {"max_input_length": self.max_tokens}
        if path == "/embed":
            if "embedding" not in self.info["model_type"]:
                return 424, {"error": "Model is not an embedding model"}
            if len(body["inputs"]) > self.info["max_client_batch_size"]:
                return 422, {"error": "batch size > maximum allowed batch size"}
            if len(body["inputs"]) > self.info["max_concurrent_requests"]:
                return 429, {"error": "Model is overloaded"}
            return self._embed(body["inputs"], body.get("truncate", self.info["auto_truncate"]))
        if path == "/rerank":
            return self._rerank(body["texts"])
        if path != "/v1/embeddings":
            return 404, {}
        status, vectors = self._embed(body["input"], self.truncates)
        if status != 200:
            return status, vectors
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        # Punctuation is counted too, as in a real tokenizer.
        tokens = (len(text.replace(",", " , ").split()) for text in body["input"])
        usage = {"prompt_tokens": sum(min(count, self.max_tokens) for count in tokens)}
        return 200, {"data": data[::-1], "model": body["model"], "usage": usage}

    def _rerank(self, texts):
        if not texts:
            return 400, {"error": "`texts` cannot be empty"}
        if "reranker" not in self.info["model_type"]:
            return 424, {"error": "model is not a re-ranker model"}
        if len(texts) > self.info["max_client_batch_size"]:
            return 422, {"error": "batch size > maximum allowed batch size"}
        self.texts += texts
        ranks = [{"index": i, "score": self.score_passage(text)} for i, text in enumerate(texts)]
        return 200, sorted(ranks, key=lambda rank: -rank["score"])

    def _embed(self, texts, truncate):
        if not (texts and all(texts)):
            return 400, {"error": "`inputs` cannot be empty"}
        if truncate:
            texts = [" ".join(text.split(" ")[: self.max_tokens]) for text in texts]
        if any(len(text.split()) > self.max_tokens for text in texts):
            return self.too_long_status, {"error": f"must have less than {self.max_tokens} tokens"}
        self.texts += [text for text in texts if text != PROBE_TEXT]
        return 200, self.transform_vectors(
            load_local_embedder().embed_documents(texts, 60).tolist()
        )


def create_reranking_server():
    """Return an `EmbeddingServer` that reports a cross-encoder as its model."""
    server = EmbeddingServer()
    server.info["model_type"] = {"reranker": {"id2label": {"0": "LABEL_0"}}}
    return server


def get_real_server_url(variable):
    """Return the address of a real Text Embeddings Inference in `variable`, or skip the test."""
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        status, response_body = self.server.build_response(
            self.path, body, self.headers["Authorization"]
        )
        with suppress(ConnectionError):  # the client may have timed out
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            if status != 200 and self.server.retry_after:
                self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(response_body).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def run_llama_cpp(directory):
    """Run llama.cpp with all-MiniLM-L6-v2 at full precision, and yield its `Embedding` settings."""
    program = install_conda_packages("llama.cpp", "llama.cpp * cpu*") / "llama-server"
    port = find_free_port()
    command = [program, "--model", _write_gguf(directory / "minilm.gguf"), "--embeddings"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    log = directory / "llama.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_until(lambda: server.poll() is not None or _is_healthy(port), timeout=120)
            assert server.poll() is None, log.read_text()
            yield Embedding(provider="openai", url=f"http://127.0.0.1:{port}/v1", model="minilm")
        finally:
            server.kill()


def _is_healthy(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health").is_success


def _write_gguf(path):
    """Convert the model to llama.cpp's format at `path`, and return `path`."""
    files = ["config.json", "vocab.txt", "model.safetensors"]
    model = "sentence-transformers/all-MiniLM-L6-v2"
    source = hub.download_files(model, hub.list_files(model, None)[0], files)
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)

    # WordPiece prefixes the tokens that continue a word, and llama.cpp those that begin one.
    vocabulary = (source / "vocab.txt").read_text(encoding="utf-8").rstrip("\n").split("\n")
    special = {token for token in vocabulary if token.startswith("[") and token.endswith("]")}
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_token_list(
        [t if t in special else t[2:] if t.startswith("##") else f"▁{t}" for t in vocabulary]
    )

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in load_file(source / "model.safetensors").items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

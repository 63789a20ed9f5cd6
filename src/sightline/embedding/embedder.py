"""The provider-independent embedder: lazy loading, and averaging of fragments."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sightline.config.embedding import Embedding, ModelIdentity, Provider
from sightline.deadline import Deadline
from sightline.embedding.circuit_breaker import CircuitBreaker
from sightline.embedding.protocols import (
    EmbeddingModel,
    EmbeddingTimeout,
    TextFragment,
    Vectors,
    check_deadline,
    check_dimensions,
    normalize_vectors,
    sanitize_text,
)
from sightline.errors import BadConfig, ServiceUnavailable, require_extra

QWEN3_INSTRUCTION = (
    "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:"
)


class _Provider(NamedTuple):
    describe: Callable[[Embedding], ModelIdentity]
    load: Callable[[ModelIdentity], EmbeddingModel]


def _import_provider(name: Provider) -> _Provider:
    """Import the provider `name` on demand, since its libraries are optional and slow to load."""
    with require_extra("semantic"):
        if name == "local":
            from sightline.embedding import model_files, onnx

            return _Provider(model_files.describe_model, onnx.OnnxModel)
        from sightline.embedding import openai, tei

        if name == "tei":
            return _Provider(tei.describe_model, tei.TeiModel)
        return _Provider(openai.describe_model, openai.OpenAiModel)


def resolve_model_identity(settings: Embedding) -> ModelIdentity:
    """Return the identity of the model that `settings` currently resolve to.

    This may download the model or send requests to its server.
    """
    identity = _import_provider(settings.provider).describe(settings)
    dimensions = settings.dimensions or identity.native_dimensions
    if dimensions > identity.native_dimensions:
        raise BadConfig(
            f"embedding.dimensions is {dimensions}, but the model has {identity.native_dimensions}."
        )
    instruction = settings.query_instruction
    if instruction is None:
        instruction = QWEN3_INSTRUCTION if "qwen3-embedding" in identity.model.lower() else ""
    return identity.model_copy(
        update={
            "dimensions": dimensions,
            "query_instruction": instruction,
            "document_prefix": settings.document_prefix,
        }
    )


def load_model(identity: ModelIdentity) -> EmbeddingModel:
    return _import_provider(identity.provider).load(identity)


class Embedder:
    """Embeds texts with the model of `identity`. It is thread-safe, and has no thread when idle."""

    def __init__(self, identity: ModelIdentity) -> None:
        self.identity = identity
        self._lock = threading.Lock()
        self._model_future: Future[EmbeddingModel] | None = None
        self._circuit_breaker = CircuitBreaker()

    def embed_documents(self, texts: Sequence[str], timeout: float) -> Vectors:
        """Return a matrix with a unit vector for each of `texts`, even while queries are paused."""
        if not texts:
            return np.empty((0, self.identity.dimensions), np.float32)
        try:
            vectors = self._embed(texts, self.identity.document_prefix, Deadline(timeout))
        except EmbeddingTimeout:
            raise  # The batch may just be large, so queries are not paused.
        except ServiceUnavailable as error:
            self._circuit_breaker.record_failure(error)
            raise
        self._circuit_breaker.record_success()
        return vectors

    def embed_query(self, text: str, timeout: float) -> Vectors:
        """Return the unit vector of the query `text`. See `embed_queries`."""
        return self.embed_queries([text], timeout).ravel()

    def embed_queries(self, texts: Sequence[str], timeout: float) -> Vectors:
        """Return a unit vector for each query. Shortly after a failure, repeat that failure."""
        deadline = Deadline(timeout)
        check_deadline(deadline)  # A `timeout` that is already spent must not pause other queries.
        with self._circuit_breaker.guard_query(deadline):
            return self._embed(texts, self.identity.query_instruction, deadline)

    def _embed(self, texts: Sequence[str], prefix: str, deadline: Deadline) -> Vectors:
        """Return, for each of `texts`, the mean of its fragments' vectors, weighted by length."""
        dimensions = self.identity.dimensions
        fragments = [TextFragment(row, sanitize_text(text)) for row, text in enumerate(texts)]
        sums = np.zeros((len(texts), dimensions), np.float32)
        for fragment, vector in self._get_model(deadline).embed(fragments, prefix, deadline):
            check_dimensions(vector, self.identity.native_dimensions)
            sums[fragment.row] += len(fragment.text) * normalize_vectors(vector[:dimensions])
        return normalize_vectors(sums)

    def _get_model(self, deadline: Deadline) -> EmbeddingModel:
        """Return the model. A temporary thread loads it, so a download can outlast `deadline`."""
        with self._lock:
            future = self._model_future
            if future is None or (future.done() and future.exception()):
                loader = ThreadPoolExecutor(1, "sightline-model")
                future = self._model_future = loader.submit(load_model, self.identity)
                loader.shutdown(wait=False)
        try:
            return future.result(deadline.remaining)
        except TimeoutError:
            raise EmbeddingTimeout("loading the embedding model timed out.") from None


_embedders: dict[ModelIdentity, Embedder] = {}


def get_embedder(identity: ModelIdentity) -> Embedder:
    """Return the process-wide embedder for `identity`. Its model is loaded on first use."""
    return _embedders.setdefault(identity, Embedder(identity))

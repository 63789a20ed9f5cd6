"""What the server providers share: the HTTP client, batching, and detection of a changed model."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import httpx

from sightline.config.embedding import EMBEDDING_KEY_VARIABLE, ModelIdentity
from sightline.config.validation import read_api_key
from sightline.deadline import Deadline
from sightline.embedding.protocols import (
    MAX_BATCH_SIZE,
    EmbeddingTimeout,
    TextFragment,
    Vectors,
    build_model_changed_error,
    check_dimensions,
    normalize_vectors,
)
from sightline.errors import BadConfig, ServiceUnavailable
from sightline.http_client import HttpStatusError, JsonClient, build_bearer_header

# Sent with every batch; its vector identifies the model. Changing it would invalidate every index
# that was built with a server.
PROBE_TEXT = "Where do 12 rivers meet?"
_PROBE_DIMENSIONS = 128
_PROBE_TIMEOUT = 60
# In characters. A text this short was not rejected for its length.
_MIN_SPLITTABLE_LENGTH = 16
# For a long input, OpenAI returns 400 and llama.cpp 400 or 500, so only the body identifies it.
_INPUT_SIZE_ERROR = re.compile(
    rb"too (large|long|many)|context|batch size|tokens|length", re.IGNORECASE
)
_TEI_INFERENCE_FAILED = 424

EmbedTexts = Callable[[list[str]], list[Vectors]]


class EmbeddingStatusError(HttpStatusError, ServiceUnavailable):
    """An error response. The message omits `body`, which may quote a text or the key."""

    def __init__(self, url: str, status: int, body: bytes) -> None:
        self.is_input_too_large = status in (413, 422) or (
            status in (400, 500) and _INPUT_SIZE_ERROR.search(body) is not None
        )
        self.is_misconfigured = status < 500 and status not in (429, _TEI_INFERENCE_FAILED)
        hint = None
        if status in (401, 403):
            hint = f"Check {EMBEDDING_KEY_VARIABLE}."
        elif self.is_misconfigured:
            hint = "Check embedding.provider, url and model."
        super().__init__(status, f"the embedding server at {url} returned status {status}.", hint)
        is_transient = self.retryable or status == _TEI_INFERENCE_FAILED
        self.retryable = is_transient and not self.is_input_too_large


class EmbeddingClient(JsonClient):
    """The client for the embedding server at `url`."""

    service_name = "the embedding server"
    url_setting = "embedding.provider and url"
    error_class = ServiceUnavailable
    timeout_error_class = EmbeddingTimeout
    connect_timeout = 10
    max_response_bytes = 32 * 2**20

    def __init__(self, url: str | None) -> None:
        assert url
        try:
            httpx.URL(url)
        except httpx.InvalidURL:
            raise BadConfig(f"embedding.url is not a valid URL: {url}.") from None
        super().__init__(url)

    def _build_headers(self) -> dict[str, str]:
        return build_bearer_header(read_api_key(EMBEDDING_KEY_VARIABLE))

    def _build_status_error(self, url: str, status: int, body: bytes) -> HttpStatusError:
        return EmbeddingStatusError(url, status, body)


@contextmanager
def open_probe_connection(url: str | None) -> Iterator[tuple[EmbeddingClient, Deadline]]:
    """Yield a client and a deadline for identifying the model at `url`.

    The server has never responded yet, so a rejected key, path or model raises `BadConfig`.
    """
    with closing(EmbeddingClient(url)) as client:
        try:
            yield client, Deadline(_PROBE_TIMEOUT)
        except EmbeddingStatusError as error:
            if error.is_misconfigured:
                raise BadConfig(error.message, error.hint) from None
            raise


def probe_identity(embed_texts: EmbedTexts, **known_fields: object) -> ModelIdentity:
    """Embed the probe, and return `known_fields` with the dimensions and fingerprint added."""
    (vector,) = _embed_and_check_count(embed_texts, [PROBE_TEXT])
    measured_fields = {
        "native_dimensions": vector.size,
        "dimensions": vector.size,
        "probe": _compute_fingerprint(vector),
    }
    return ModelIdentity.model_validate(known_fields | measured_fields)


def embed_in_batches(
    embed_texts: EmbedTexts,
    identity: ModelIdentity,
    fragments: list[TextFragment],
    prefix: str,
    batch_size: int = MAX_BATCH_SIZE,
) -> Iterator[tuple[TextFragment, Vectors]]:
    """Embed `fragments` in requests of at most `batch_size` texts, one of which is the probe.

    A batch that the server rejects as too large is halved, and so is a single fragment. Raises
    `ServiceUnavailable` if the probe's vector does not match `identity`.
    """

    def embed_batch(batch: list[TextFragment]) -> Iterator[tuple[TextFragment, Vectors]]:
        texts = [prefix + fragment.text for fragment in batch]
        try:
            *vectors, probe_vector = _embed_and_check_count(embed_texts, [*texts, PROBE_TEXT])
        except EmbeddingStatusError as error:
            is_splittable = len(batch) > 1 or len(batch[0].text) > _MIN_SPLITTABLE_LENGTH
            if not (error.is_input_too_large and is_splittable):
                raise
        else:
            check_dimensions(probe_vector, identity.native_dimensions)
            if not identity.is_probe_close(_compute_fingerprint(probe_vector)):
                raise build_model_changed_error(f"the embedding server at {identity.url}")
            yield from zip(batch, vectors, strict=True)
            return
        parts = batch if len(batch) > 1 else batch[0].split(2)
        yield from embed_batch(parts[: len(parts) // 2])
        yield from embed_batch(parts[len(parts) // 2 :])

    fragments_per_batch = batch_size - 1
    for start in range(0, len(fragments), fragments_per_batch):
        yield from embed_batch(fragments[start : start + fragments_per_batch])


def _embed_and_check_count(embed_texts: EmbedTexts, texts: list[str]) -> list[Vectors]:
    vectors = embed_texts(texts)
    if len(vectors) != len(texts):
        message = f"the embedding server returned {len(vectors)} vectors for {len(texts)} texts."
        raise ServiceUnavailable(message)
    return vectors


def _compute_fingerprint(vector: Vectors) -> tuple[float, ...]:
    """Return the leading components of `vector`, normalized and rounded for storage."""
    components = normalize_vectors(vector[:_PROBE_DIMENSIONS])
    # Adding zero turns -0.0 into 0.0, as jsonb does. The stored probe must hash as this one does.
    return tuple(round(float(component), 3) + 0.0 for component in components)

"""The provider for any server with OpenAI's /embeddings API, which reports no limit or revision."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from pydantic import BaseModel

from sightline.config.embedding import Embedding, ModelIdentity
from sightline.deadline import Deadline
from sightline.embedding.protocols import TextFragment, Vectors
from sightline.embedding.remote import (
    EmbeddingClient,
    EmbeddingStatusError,
    embed_in_batches,
    open_probe_connection,
    probe_identity,
)
from sightline.errors import ServiceUnavailable

_DEFAULT_MAX_TOKENS = 2048
_SPECIAL_TOKEN_ALLOWANCE = 4  # for the tokens that a model adds around a text


class _EmbeddingItem(BaseModel):
    index: int
    embedding: list[float]


class _Usage(BaseModel):
    prompt_tokens: int | None = None


class _EmbeddingResponse(BaseModel):
    data: list[_EmbeddingItem]
    usage: _Usage | None = None


def describe_model(settings: Embedding) -> ModelIdentity:
    """Return the identity of the model in `settings`, by probing its server."""
    with open_probe_connection(settings.url) as (client, deadline):
        identity = probe_identity(
            partial(_embed_texts, client, settings.model, deadline),
            provider="openai",
            model=settings.model,
            url=client.url,
            revision=settings.revision,
        )
        max_tokens = settings.max_tokens or _probe_max_tokens(client, settings.model, deadline)
    return identity.model_copy(update={"max_tokens": max_tokens})


def _probe_max_tokens(client: EmbeddingClient, model: str, deadline: Deadline) -> int:
    """Return the server's token limit, by sending a text with one token for each character.

    Some servers truncate a long input silently, but then report fewer tokens in `usage`.
    """
    long_text = "1," * (_DEFAULT_MAX_TOKENS // 2)
    try:
        usage = _request_embeddings(client, model, deadline, [long_text]).usage
    except EmbeddingStatusError as error:
        if error.is_input_too_large:
            return _DEFAULT_MAX_TOKENS  # It rejects long inputs, which are then split.
        raise
    return min((usage and usage.prompt_tokens) or _DEFAULT_MAX_TOKENS, _DEFAULT_MAX_TOKENS)


class OpenAiModel:
    """The `EmbeddingModel` of the provider "openai"."""

    def __init__(self, identity: ModelIdentity) -> None:
        self._identity = identity
        self._client = EmbeddingClient(identity.url)

    def embed(
        self, fragments: list[TextFragment], prefix: str, deadline: Deadline
    ) -> Iterable[tuple[TextFragment, Vectors]]:
        assert self._identity.max_tokens
        max_bytes = max(
            self._identity.max_tokens - _SPECIAL_TOKEN_ALLOWANCE - len(prefix.encode()), 1
        )
        embed_texts = partial(_embed_texts, self._client, self._identity.model, deadline)
        return embed_in_batches(
            embed_texts, self._identity, list(_split_to_fit(max_bytes, fragments)), prefix
        )


def _split_to_fit(max_bytes: int, fragments: list[TextFragment]) -> Iterator[TextFragment]:
    """Split `fragments` to `max_bytes`: without the tokenizer, assume one token for each byte."""
    for fragment in fragments:
        if (byte_count := len(fragment.text.encode())) <= max_bytes:
            yield fragment
        else:
            yield from _split_to_fit(max_bytes, fragment.split(math.ceil(byte_count / max_bytes)))


def _request_embeddings(
    client: EmbeddingClient, model: str, deadline: Deadline, texts: list[str]
) -> _EmbeddingResponse:
    return client.send_request(
        "POST",
        "/embeddings",
        deadline,
        _EmbeddingResponse.model_validate_json,
        {"model": model, "input": texts},
    )


def _embed_texts(
    client: EmbeddingClient, model: str, deadline: Deadline, texts: list[str]
) -> list[Vectors]:
    """Return a vector for each of `texts`, in their order."""
    items = sorted(
        _request_embeddings(client, model, deadline, texts).data, key=lambda item: item.index
    )
    if any(item.index != index for index, item in enumerate(items)):
        raise ServiceUnavailable(
            "the embedding server returned indexes that do not match the inputs."
        )
    return [np.array(item.embedding, np.float32) for item in items]

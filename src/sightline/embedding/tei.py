"""The provider for Hugging Face's Text Embeddings Inference, whose API can disable truncation."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import PurePosixPath

import numpy as np
from pydantic import BaseModel, TypeAdapter

from sightline.config.embedding import DEFAULT_MODEL, Embedding, ModelIdentity
from sightline.deadline import Deadline
from sightline.embedding.protocols import (
    MAX_BATCH_SIZE,
    TextFragment,
    Vectors,
    build_model_changed_error,
)
from sightline.embedding.remote import (
    EmbeddingClient,
    embed_in_batches,
    open_probe_connection,
    probe_identity,
)
from sightline.errors import BadConfig, ServiceUnavailable, quote_value
from sightline.http_client import JsonClient

BATCH_SIZE_HINT = "Raise its --max-client-batch-size and --max-concurrent-requests."


class _ModelType(BaseModel):
    pooling: str | None = None


class ServerInfo(BaseModel):
    """The response of /info."""

    model_id: str
    model_sha: str | None = None  # the server's --revision, if any
    served_model_name: str | None = None
    model_type: dict[str, _ModelType] = {"embedding": _ModelType()}
    max_client_batch_size: int = MAX_BATCH_SIZE
    max_concurrent_requests: int = 512
    version: str = ""

    @property
    def max_batch_size(self) -> int:
        """The texts that one request may have. The server counts each as a concurrent request."""
        return min(self.max_client_batch_size, self.max_concurrent_requests)

    @property
    def pooling(self) -> str | None:
        return self.model_type.get("embedding", _ModelType()).pooling

    @property
    def has_causal_mask_fault(self) -> bool:
        """Whether it may embed a batch of equally long texts with no causal mask."""
        version = [int(number) for number in re.findall(r"\d+", self.version)]
        return "qwen3" in self.model_id.lower() and [1] <= version < [1, 10]

    def has_model(self, model: str) -> bool:
        """Return whether it serves `model`. A server started on a directory reports its path."""
        path = PurePosixPath(self.model_id)
        is_same_directory = path.is_absolute() and path.name == PurePosixPath(model).name
        return is_same_directory or model in (self.model_id, self.served_model_name)

    def has_revision(self, revision: str | None) -> bool:
        return self.model_sha is None or revision is None or self.model_sha == revision


_EMBED_RESPONSE = TypeAdapter(list[list[float]])


def fetch_server_info(client: JsonClient, deadline: Deadline) -> ServerInfo:
    return client.send_request("GET", "/info", deadline, ServerInfo.model_validate_json)


def describe_model(settings: Embedding) -> ModelIdentity:
    """Return the identity of the server's model, after checking it against `settings`."""
    with open_probe_connection(settings.url) as (client, deadline):
        info = fetch_server_info(client, deadline)
        model = info.model_id if settings.model == DEFAULT_MODEL else settings.model
        if "embedding" not in info.model_type:
            raise BadConfig(
                f"the server's model {quote_value(info.model_id)} is not an embedding model."
            )
        if not info.has_model(model):
            message = (
                f"embedding.model is {quote_value(model)}, "
                f"but the server has {quote_value(info.model_id)}."
            )
            raise BadConfig(message, "Correct or remove the setting.")
        if not info.has_revision(settings.revision):
            message = (
                f"embedding.revision is {quote_value(settings.revision)}, "
                f"but the server has {quote_value(info.model_sha)}."
            )
            raise BadConfig(message, "Correct or remove the setting.")
        _get_batch_size(info)
        return probe_identity(
            partial(_embed_texts, client, deadline),
            provider="tei",
            model=model,
            url=client.url,
            revision=info.model_sha or settings.revision,
            pooling=info.pooling,
        )


class TeiModel:
    """The `EmbeddingModel` of the provider "tei"."""

    def __init__(self, identity: ModelIdentity) -> None:
        self._identity = identity
        self._client = EmbeddingClient(identity.url)

    def embed(
        self, fragments: list[TextFragment], prefix: str, deadline: Deadline
    ) -> Iterable[tuple[TextFragment, Vectors]]:
        identity = self._identity
        info = fetch_server_info(self._client, deadline)
        is_same_model = info.has_model(identity.model) and info.has_revision(identity.revision)
        if not is_same_model or info.pooling != identity.pooling:
            raise build_model_changed_error(f"the embedding server at {identity.url}")
        embed_texts = partial(_embed_texts, self._client, deadline)
        return embed_in_batches(embed_texts, identity, fragments, prefix, _get_batch_size(info))


def _get_batch_size(info: ServerInfo) -> int:
    """Return the batch size to use, which must fit at least one text and the probe."""
    if info.max_batch_size < 2:
        message = "the embedding server accepts only one text in each request."
        raise ServiceUnavailable(message, BATCH_SIZE_HINT)
    return min(info.max_batch_size, MAX_BATCH_SIZE)


def _embed_texts(client: EmbeddingClient, deadline: Deadline, texts: list[str]) -> list[Vectors]:
    body = {"inputs": texts, "truncate": False, "normalize": True}
    return [
        np.array(row, np.float32)
        for row in client.send_request(
            "POST", "/embed", deadline, _EMBED_RESPONSE.validate_json, body
        )
    ]

"""Checks the model servers, for faults that the embedding model's identity does not show."""

from collections.abc import Iterator
from contextlib import closing, suppress

from sightline.config.embedding import Embedding
from sightline.config.registry import Registry
from sightline.config.reranking import Reranking
from sightline.deadline import Deadline
from sightline.errors import BadConfig, ServiceUnavailable, quote_value, require_extra
from sightline.install.findings import Finding


def check_embedding_server(
    settings: Embedding, registry: Registry, timeout: float
) -> Iterator[Finding]:
    """Warn if the version of Text Embeddings Inference computes wrong vectors with its model."""
    if settings.provider != "tei" or all(s.index_type == "text" for s in registry.enabled.values()):
        return
    with require_extra("semantic"):
        from sightline.embedding import remote, tei

    # Resolving the model's identity reports a failed request.
    with suppress(ServiceUnavailable), closing(remote.EmbeddingClient(settings.url)) as client:
        info = tei.fetch_server_info(client, Deadline(timeout))
        if info.has_causal_mask_fault:
            message = (
                f"embedding: Text Embeddings Inference {quote_value(info.version)} returns wrong "
                "Qwen3 vectors for a batch of equally long texts, unless it uses flash attention."
            )
            yield Finding(None, "warning", message, "Upgrade it to 1.10 or later.")


def check_reranking_server(
    settings: Reranking | None, registry: Registry, timeout: float
) -> Iterator[Finding]:
    """Yield an error if the server cannot rerank as configured, or a warning if it is down."""
    if settings is None:
        return
    if not any(surface.chunks for surface in registry.enabled.values()):
        yield Finding(None, "note", "reranking: no enabled surface has `chunks`, so it is unused.")
        return
    try:
        _verify_reranking_server(settings, timeout)
    except (BadConfig, ServiceUnavailable) as error:
        message = f"reranking: {error.message}"
        yield Finding(
            None, "error" if isinstance(error, BadConfig) else "warning", message, error.hint
        )


def _verify_reranking_server(settings: Reranking, timeout: float) -> None:
    from sightline.embedding import cross_encoder, tei

    info = tei.fetch_server_info(cross_encoder.get_cross_encoder(settings.url), Deadline(timeout))
    if "reranker" not in info.model_type:
        raise BadConfig(
            f"the server's model {quote_value(info.model_id)} is not a cross-encoder.",
            "Set reranking.url to a server that runs one.",
        )
    if settings.passages > info.max_batch_size:
        raise BadConfig(
            f"reranking.passages is {settings.passages}, but the server accepts "
            f"{info.max_batch_size} texts in a request.",
            tei.BATCH_SIZE_HINT,
        )

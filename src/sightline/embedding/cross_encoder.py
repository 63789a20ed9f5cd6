"""Scores passages for a query with a cross-encoder, on Text Embeddings Inference."""

from collections.abc import Sequence
from functools import cache, partial

from pydantic import BaseModel, FiniteFloat, TypeAdapter

from sightline.config.reranking import RERANKING_KEY_VARIABLE
from sightline.config.validation import read_api_key
from sightline.deadline import Deadline
from sightline.embedding.circuit_breaker import CircuitBreaker
from sightline.embedding.protocols import sanitize_text
from sightline.errors import ServiceUnavailable, require_extra

with require_extra("semantic"):
    from sightline.http_client import HttpStatusError, JsonClient, build_bearer_header


class _Rank(BaseModel):
    index: int
    score: FiniteFloat


_RERANK_RESPONSE = TypeAdapter(list[_Rank])


class _RerankingStatusError(HttpStatusError, ServiceUnavailable):
    """An error response. The message omits its body, which may quote a passage or the key."""


class CrossEncoder(JsonClient):
    """The client for the reranking server at `url`."""

    service_name = "the reranking server"
    url_setting = "reranking.url"
    error_class = ServiceUnavailable
    max_response_bytes = 2**20
    max_awaited_retry_after = 0  # A search has its results without the server.

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._circuit_breaker = CircuitBreaker()

    def score_passages(self, query: str, passages: Sequence[str], timeout: float) -> list[float]:
        """Return the logit of each of `passages`. Shortly after a failure, repeat that failure."""
        body = {
            "query": sanitize_text(query),
            "texts": [sanitize_text(passage) for passage in passages],
            "raw_scores": True,
            "truncate": True,
        }
        deadline, parse = Deadline(timeout), partial(_parse_scores, len(passages))
        with self._circuit_breaker.guard_query(deadline):
            return self.send_request("POST", "/rerank", deadline, parse, body)

    def _build_headers(self) -> dict[str, str]:
        return build_bearer_header(read_api_key(RERANKING_KEY_VARIABLE))

    def _build_status_error(self, url: str, status: int, body: bytes) -> HttpStatusError:
        hint = f"Check {RERANKING_KEY_VARIABLE}." if status in (401, 403) else None
        message = f"{self.service_name} at {url} returned status {status}."
        return _RerankingStatusError(status, message, hint)


def _parse_scores(passage_count: int, response: bytes) -> list[float]:
    """Return the scores in `response`, which is sorted by score, in the order of the passages."""
    scores = {rank.index: rank.score for rank in _RERANK_RESPONSE.validate_json(response)}
    return [scores[index] for index in range(passage_count)]


@cache
def get_cross_encoder(url: str) -> CrossEncoder:
    """Return the process-wide client for `url`."""
    return CrossEncoder(url)

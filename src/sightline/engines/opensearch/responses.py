"""Validates OpenSearch's responses. A partial result is an error, never a shorter list of hits."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from sightline.engines.opensearch.auth import PASSWORD_VARIABLE, REGION_VARIABLE, USER_VARIABLE
from sightline.errors import IndexUnavailable, quote_value
from sightline.retry_policy import RETRYABLE_STATUSES

Json = dict[str, Any]

_CLAUSE_LIMIT_TYPES = ("too_many_clauses", "too_many_nested_clauses")
# By status or by error type.
_HINTS = {
    "401": f"Check {USER_VARIABLE} and {PASSWORD_VARIABLE}, or {REGION_VARIABLE}.",
    "403": f"Check the permissions of {USER_VARIABLE} or the AWS identity, and the index's blocks.",
    "413": "Raise the cluster's http.max_content_length.",
    **dict.fromkeys(
        _CLAUSE_LIMIT_TYPES, "Raise the cluster's indices.query.bool.max_clause_count."
    ),
}


class OpenSearchError(IndexUnavailable):
    """An error response. It reports only the type: the reason can quote a document or a query."""

    def __init__(self, status: int, error: object) -> None:
        self.error_type = _get_error_type(error)
        detail = f" {quote_value(self.error_type)}" if self.error_type else ""
        hint = _HINTS.get(self.error_type) or _HINTS.get(str(status))
        super().__init__(f"OpenSearch returned status {status}{detail}.", hint)
        self.exceeds_clause_limit = self.error_type in _CLAUSE_LIMIT_TYPES
        self.retryable = status in RETRYABLE_STATUSES and not self.exceeds_clause_limit

    @property
    def is_index_missing(self) -> bool:
        """Whether OpenSearch itself reported it. A 404 from a proxy does not count."""
        return self.error_type == "index_not_found_exception"


def parse_response(path: str, status: int, content: str) -> Json:
    """Return the JSON object in `content`, the response to a request for `path`.

    Raises:
        OpenSearchError: `status` is not 2xx, or a search, a shard or a bulk action failed.
        ValueError, LookupError, TypeError: `content` is malformed.
    """
    if not 200 <= status < 300:
        error = None
        with suppress(ValueError, LookupError, TypeError):  # A proxy's error page is not JSON.
            error = orjson.loads(content)["error"]
        raise OpenSearchError(status, error)
    response = {**orjson.loads(content)}
    if validate := _VALIDATORS.get(path.rpartition("/")[2]):
        validate(response)
    return response


def _get_error_type(error: object) -> str:
    """Return the type of the root cause of `error`, which a failed search wraps."""
    if not isinstance(error, dict):
        return ""
    return str((error.get("root_cause") or [error])[0].get("type", ""))


def _validate_search(response: Json) -> None:
    """Raise if `response` reports an error, a timeout or a shard with no result."""
    if "error" in response:
        raise OpenSearchError(response["status"], response["error"])
    shards = response["_shards"]
    if response["timed_out"] or shards["failed"] or shards["successful"] < shards["total"]:
        raise OpenSearchError(503, {"type": "partial_results"})


def _validate_multi_search(response: Json) -> None:
    for search in response["responses"]:
        _validate_search(search)


def _validate_bulk(response: Json) -> None:
    if response["errors"]:
        # Deleting an absent document has status 404 but no error.
        results = [r for item in response["items"] for r in item.values() if "error" in r]
        raise OpenSearchError(results[0]["status"], results[0]["error"])


_VALIDATORS: dict[str, Callable[[Json], None]] = {
    "_search": _validate_search,
    "_msearch": _validate_multi_search,
    "_bulk": _validate_bulk,
}

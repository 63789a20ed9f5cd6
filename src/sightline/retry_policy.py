"""The HTTP statuses that are retried, and the backoff, for every engine and model server."""

RETRYABLE_STATUSES = frozenset({429, 500, 502, 503, 504})
RETRY_DELAYS = (0.02, 0.1, 0.3)  # in seconds

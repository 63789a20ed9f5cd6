"""Sends one request to one node, before its deadline, without logging or quoting a body."""

from typing import Any, NamedTuple

from sightline.deadline import Deadline
from sightline.errors import IndexUnavailable, require_extra

with require_extra("opensearch"):
    import opensearchpy
    import urllib3

_CONNECT_TIMEOUT = 1.0
_READ_BYTES = 2**16


class NodeConnection(opensearchpy.Urllib3HttpConnection):
    """The connections to one node. Its errors name the node, but never a path or a body."""

    def log_request_success(self, *arguments: Any, **options: Any) -> None:
        """Do nothing: the library would log the body, which contains a query or documents."""

    log_request_fail = log_request_success

    def build_timeout_error(self) -> IndexUnavailable:
        return IndexUnavailable(f"the request to OpenSearch at {self._url} timed out.")

    def build_malformed_response_error(self) -> IndexUnavailable:
        message = f"OpenSearch at {self._url} returned a malformed response."
        return IndexUnavailable(message, "Check engine.opensearch.url.")

    def build_connection_error(self, error: object) -> IndexUnavailable:
        # Only these errors predate the request, so only their text cannot quote it.
        cause: object = type(error).__name__
        if isinstance(error, urllib3.exceptions.SSLError):
            cause = error
        elif isinstance(error, urllib3.exceptions.ConnectTimeoutError):
            cause = error.__cause__
        return IndexUnavailable(f"cannot reach OpenSearch at {self._url} ({cause}).")

    @property
    def _url(self) -> str:
        return f"{self.host}{self.url_prefix}"

    def _create_urllib3_pool(self) -> None:
        super()._create_urllib3_pool()
        self.pool = _DeadlinePool(self.pool)


class _Response(NamedTuple):
    """The attributes of a urllib3 response that opensearch-py reads."""

    status: int
    headers: urllib3.HTTPHeaderDict
    data: bytearray


class _DeadlinePool:
    """Wraps `pool`, whose own timeout restarts at each read, and so never ends a slow response."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self.close = pool.close
        pool.ConnectionCls = _limit_connect_time(pool.ConnectionCls)

    def urlopen(self, *request: Any, timeout: Deadline, **options: Any) -> _Response:
        # A timeout of 0 would make the socket non-blocking.
        limits = urllib3.Timeout(total=max(timeout.remaining, 0.001))
        body = bytearray()
        with self._pool.urlopen(
            *request, timeout=limits, preload_content=False, redirect=False, **options
        ) as response:
            while chunk := response.read1(_READ_BYTES):
                if timeout.is_expired:
                    raise urllib3.exceptions.ReadTimeoutError(self._pool, "", "deadline expired")
                body += chunk
        return _Response(response.status, response.headers, body)


def _limit_connect_time(connection_class: Any) -> type:
    """Return a subclass of `connection_class` that waits `_CONNECT_TIMEOUT` to connect.

    urllib3's own connect timeout would also limit the time to send a bulk request.
    """

    class Connection(connection_class):  # type: ignore[misc]
        timeout: float

        def connect(self) -> None:
            request_timeout, self.timeout = self.timeout, min(self.timeout, _CONNECT_TIMEOUT)
            super().connect()
            self.timeout = request_timeout
            self.sock.settimeout(request_timeout)

    return Connection

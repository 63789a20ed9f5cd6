"""Configures opensearch-py with failover and retries that share the request's deadline.

Each call of the client takes a `Deadline` as its `request_timeout`, and raises `IndexUnavailable`.
A retry can send any request twice.
"""

import os
import ssl
import time
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, cast
from urllib.parse import urlsplit

import orjson

from sightline.deadline import Deadline
from sightline.engines.opensearch.auth import create_authenticator
from sightline.engines.opensearch.connection import NodeConnection
from sightline.engines.opensearch.responses import Json, OpenSearchError, parse_response
from sightline.errors import BadConfig, IndexUnavailable, require_extra
from sightline.retry_policy import RETRY_DELAYS

with require_extra("opensearch"):
    import certifi
    import opensearchpy
    from opensearchpy import OpenSearch as OpenSearch

# How long a node is skipped after a failure, provided that another one is healthy.
_DEAD_NODE_SECONDS = 10
_IDLE_CONNECTIONS_PER_NODE = 32
_ALL_STATUSES = range(1000)


def create_client(urls: Sequence[str]) -> OpenSearch:
    """Return a thread-safe client that uses the nodes at `urls` round-robin."""
    return OpenSearch(
        list(map(_parse_node_url, urls)),
        transport_class=_DeadlineTransport,
        connection_class=NodeConnection,
        selector_class=_SharedRoundRobinSelector,
        randomize_hosts=False,
        dead_timeout=_DEAD_NODE_SECONDS,
        timeout_cutoff=0,
        pool_maxsize=_IDLE_CONNECTIONS_PER_NODE,
        http_auth=create_authenticator(),
        ssl_context=_create_ssl_context(),
    )


def encode_ndjson(objects: Iterable[Json]) -> bytes:
    return b"".join(orjson.dumps(line) + b"\n" for line in objects)


def send_bulk(
    client: OpenSearch, index: str, timeout: float, actions: bytes, **options: Any
) -> Json:
    """Send the NDJSON `actions` with the query parameters `options`. Raise if any action failed."""
    # The server stops waiting for a shard before the client stops waiting for the server.
    options |= {"timeout": f"{round(timeout * 1000 / 2)}ms", "request_timeout": Deadline(timeout)}
    response: Json = client.bulk(index=index, body=actions, **options)
    return response


def _parse_node_url(url: str) -> Json:
    """Return the connection options of `url`. opensearch-py's own default port is 9200."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"scheme": parts.scheme, "host": parts.hostname, "port": port, "url_prefix": parts.path}


def _create_ssl_context() -> ssl.SSLContext:
    file, directory = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    try:
        if directory and not file:
            return ssl.create_default_context(capath=directory)
        return ssl.create_default_context(cafile=file or certifi.where())
    except OSError:
        raise BadConfig("SSL_CERT_FILE does not name a file of certificates.") from None


class _DeadlineTransport(opensearchpy.Transport):
    """Replaces the library's retry loop, which has no backoff and restarts the timeout.

    connection error, or a retryable status    try each other node, then back off and retry
    timeout, or a malformed response           try each other node
    any other error status                     fail
    """

    def perform_request(  # type: ignore[override]
        self, method: str, url: str, params: Json, body: Any = None, headers: Any = None
    ) -> Json:
        deadline: Deadline = params.pop("request_timeout")
        content = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        failover_delays = [0.0] * (len(self.hosts) - 1)
        for attempt in count():
            node = self.get_connection()
            if deadline.is_expired:
                raise node.build_timeout_error()
            delays = [*failover_delays, *RETRY_DELAYS]
            try:
                status, _, text = node.perform_request(
                    method, url, params, content, deadline, _ALL_STATUSES, headers
                )
                return parse_response(url, status, text)
            except OpenSearchError as error:
                if not error.retryable:
                    raise
                failure: IndexUnavailable = error
            except opensearchpy.ConnectionError as error:
                if isinstance(error.info, IndexUnavailable):  # from the authenticator
                    raise error.info from None
                if deadline.is_expired or isinstance(error, opensearchpy.ConnectionTimeout):
                    failure, delays = node.build_timeout_error(), failover_delays
                else:
                    failure = node.build_connection_error(error.info)
            except (ValueError, LookupError, TypeError):
                failure, delays = node.build_malformed_response_error(), failover_delays
            self.mark_dead(node)
            if attempt >= len(delays) or delays[attempt] >= deadline.remaining:
                break
            time.sleep(delays[attempt])
        raise failure

    def close(self) -> None:
        """Close the connections to every node. The library omits those marked as dead."""
        for node in self.seed_connections:
            cast(NodeConnection, node).close()


class _SharedRoundRobinSelector(opensearchpy.ConnectionSelector):
    """Unlike the library's selector, this one does not restart at the first node in each thread."""

    def __init__(self, opts: Any) -> None:
        super().__init__(opts)
        self._request_counter = count()

    def select(self, connections: Sequence[opensearchpy.Connection]) -> Any:
        return connections[next(self._request_counter) % len(connections)]

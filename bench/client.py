"""A minimal keep-alive JSON client, so that client overhead is not attributed to the server."""

import json
import threading
import time
from http.client import HTTPConnection

# Servers close a connection that has been idle for five seconds.
_MAX_IDLE_SECONDS = 3
_TIMEOUT_SECONDS = 300


class Client(threading.local):
    """An HTTP client with one connection per thread."""

    def __init__(self, url, headers=None):
        self.url = url
        self._headers = {"Content-Type": "application/json", **(headers or {})}
        self._connection = HTTPConnection(url.split("//")[1], timeout=_TIMEOUT_SECONDS)
        self._last_used_at = 0.0

    def send_request(self, method, path, body=None, headers=None):
        if time.monotonic() - self._last_used_at > _MAX_IDLE_SECONDS:
            self._connection.close()
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        self._last_used_at = 0.0  # forces a reconnect if the request fails
        self._connection.request(method, path, body, self._headers | (headers or {}))
        response = self._connection.getresponse()
        content = response.read()
        self._last_used_at = time.monotonic()
        if response.status >= 300:
            raise RuntimeError(f"{path.split('?')[0]}: {response.status} {content[:300]}")
        return json.loads(content)

"""Opens the listening socket, and serves an ASGI application on it with uvicorn."""

import gc
import socket

import uvicorn
from fastapi import FastAPI

from sightline.errors import BadConfig
from sightline.web.http_protocol import BoundedHttpProtocol

SHUTDOWN_TIMEOUT = 10


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or raise `BadConfig`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        hint = "Choose another --host or --port."
        raise BadConfig(f"cannot listen on {host}:{port}: {error.strerror}.", hint) from None
    # Accepted connections inherit this. Without it each response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the http:// URL of `listener`."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(api: FastAPI, listener: socket.socket) -> None:
    """Serve `api` on `listener` until SIGINT or SIGTERM. uvicorn selects uvloop if installed."""
    config = uvicorn.Config(
        api,
        access_log=False,  # It would record users' queries.
        log_level="warning",
        proxy_headers=False,  # It would trust loopback regardless of http.trusted_proxies.
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
        http=BoundedHttpProtocol,
        ws="none",
    )
    gc.freeze()  # Otherwise each full collection traverses every imported module, during a request.
    uvicorn.Server(config).run([listener])

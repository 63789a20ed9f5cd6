"""The ASGI application at /mcp, which imports the MCP SDK on its first request."""

from importlib import import_module

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from sightline.app import Sightline
from sightline.web.auth import Authenticator


class McpRoute:
    """Authenticates each request and passes it to the streamable HTTP transport."""

    def __init__(self, app: Sightline, authenticator: Authenticator, requires_user: bool) -> None:
        self._requires_user = requires_user
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = await self._authenticator.authenticate(
            Request(scope), require_user=self._requires_user
        )
        # In a thread, so that the first request does not block the event loop.
        transports = await run_in_threadpool(import_module, "sightline.web.mcp.transports")
        await transports.handle_http_request(
            self._app, self._authenticator, caller, scope, receive, send
        )

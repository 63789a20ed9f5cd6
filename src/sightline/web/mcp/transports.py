"""Serves the tools with the official MCP SDK, over stdio and over streamable HTTP."""

import json
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Receive, Scope, Send

from sightline.app import Sightline
from sightline.errors import SightlineError
from sightline.web.auth import Authenticator, Caller, authenticate_bearer
from sightline.web.errors import report_error
from sightline.web.mcp.schemas import INSTRUCTIONS
from sightline.web.mcp.tools import Tools, UnknownTool
from sightline.web.tokens import Tokens

_VERSION = version("sightline-search")
_MAX_REQUEST_BYTES = 1024 * 1024

log = logging.getLogger("sightline")


async def serve_stdio(app: Sightline, tokens: Tokens, token: str) -> None:
    """Serve until standard input closes. Each call verifies `token` again, so it can expire."""
    authenticate = partial(authenticate_bearer, tokens, f"Bearer {token}")
    caller = await authenticate()
    server = _create_server(Tools(app, Authenticator(app, tokens)), caller, authenticate)
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


async def handle_http_request(
    app: Sightline,
    authenticator: Authenticator,
    caller: Caller,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """Handle one request statelessly: no session outlives its token, and no lifespan is needed."""

    async def get_caller() -> Caller:
        return caller

    manager = StreamableHTTPSessionManager(
        _create_server(Tools(app, authenticator), caller, get_caller),
        stateless=True,
        json_response=True,
        # A page that uses DNS rebinding to reach this host still sends an unlisted Origin.
        security_settings=TransportSecuritySettings(
            validate_host=False, allowed_origins=list(app.http.origins)
        ),
        max_request_body_size=_MAX_REQUEST_BYTES,
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _create_server(
    tools: Tools, caller: Caller, authenticate: Callable[[], Awaitable[Caller]]
) -> Server[Any]:
    """Return a server that lists `tools` for `caller`, and awaits `authenticate` for each call."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[types.Tool(**tool) for tool in tools.list_tools(caller)]
        )

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await tools.call_tool(await authenticate(), call.name, call.arguments or {})
        except UnknownTool as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except SightlineError as error:
            return _build_error_result(error.code, *report_error(error))
        except Exception:
            # The SDK would send the exception's message to the client.
            log.exception("an MCP tool failed.")
            return _build_error_result(SightlineError.code, "Search is unavailable.", None)
        return types.CallToolResult(content=[_to_text_content(result)], structured_content=result)

    return Server(
        "sightline",
        version=_VERSION,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _build_error_result(code: str, message: str, hint: str | None) -> types.CallToolResult:
    """Return the error as a tool result, which the model can read, not as a protocol error."""
    error = {"code": code, "message": message, "hint": hint}
    return types.CallToolResult(content=[_to_text_content(error)], is_error=True)


def _to_text_content(value: dict[str, Any]) -> types.TextContent:
    return types.TextContent(text=json.dumps(value, ensure_ascii=False))

"""A synchronous wrapper around the official MCP client."""

import json
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.oauth import BearerAuth


class McpClient:
    """Blocking calls to a connected `mcp.Client`."""

    def __init__(self, portal, client):
        self._portal = portal
        self._client = client

    def list_tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def call_tool(self, tool, **arguments):
        """Return the error body of `tool`, or its result, which the client has validated."""
        result = self._portal.call(self._client.call_tool, tool, arguments)
        [text] = result.content
        body = json.loads(text.text)
        assert result.structured_content == (None if result.is_error else body)
        assert result.is_error == ("code" in body)
        return body

    def search_ids(self, query, **arguments):
        return [
            result["id"] for result in self.call_tool("search", query=query, **arguments)["results"]
        ]


@contextmanager
def connect_mcp(server, token=None, **options):
    """Yield an `McpClient` that is connected to `server`, with `token` as its bearer token."""
    client = Client(server, auth=token and BearerAuth(token), read_timeout_seconds=60, **options)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield McpClient(portal, client)

"""The MCP server; see docs/how-to/mcp.md. `tools` and `transports` are slow to import."""

"""The HTTP API, the MCP server and the pages. Routes delegate to methods of `Sightline`."""

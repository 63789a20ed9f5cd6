"""The vector engine that uses a Chroma server, through its HTTP API."""

"""Real servers for the tests.

The module of an engine with its own server is named after the engine. Its `run_server()` starts the
server on loopback and yields its part of the [engine] table, such as {"meilisearch": {"url": ...}}.
SIGHTLINE_TEST_<ENGINE>_URL selects an existing server instead.
"""

import os
from contextlib import ExitStack
from importlib import import_module

from tests.support.paths import find_memory_directory

TEXT_ENGINES = ("embedded", "postgres_fts", "meilisearch", "opensearch")
VECTOR_ENGINES = ("embedded", "pgvector", "chromadb")
if "SIGHTLINE_TEST_MEILISEARCH_URL" in os.environ:  # conda-forge's build is too old for vectors.
    VECTOR_ENGINES += ("meilisearch",)
_SERVERLESS = ("embedded", "postgres_fts", "pgvector")


class EngineServers(ExitStack):
    """Starts each engine's server on first use, and stops them all on exit."""

    def __init__(self):
        super().__init__()
        self._settings_by_engine = {name: {} for name in _SERVERLESS}

    def get_settings(self, name):
        """Return the part of the [engine] table that points at the server of the engine `name`."""
        if url := os.environ.get(f"SIGHTLINE_TEST_{name.upper()}_URL"):
            return {name: {"url": url}}
        if name not in self._settings_by_engine:
            module = import_module(f"tests.support.servers.{name}")
            server = module.run_server(find_memory_directory())
            self._settings_by_engine[name] = self.enter_context(server)
        return self._settings_by_engine[name]

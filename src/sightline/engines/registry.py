"""Opens and caches the engine at each endpoint. An adapter is imported when it is first needed."""

import threading
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, cast

from sightline.config.engines import EngineEndpoint, EngineKind
from sightline.config.settings import Limits
from sightline.engines.protocols import IndexStore, TextEngine
from sightline.engines.vector_protocols import VectorEngine
from sightline.postgres.database import Database

# By kind and engine name, the adapter's class under `sightline.engines`.
_ADAPTERS = {
    ("text", "embedded"): "tantivy.engine.TantivyEngine",
    ("text", "meilisearch"): "meilisearch.text_engine.MeilisearchTextEngine",
    ("text", "opensearch"): "opensearch.engine.OpenSearchEngine",
    ("text", "postgres_fts"): "postgres_fts.engine.PostgresFtsEngine",
    ("vector", "embedded"): "flat_vectors.engine.FlatVectorEngine",
    ("vector", "chromadb"): "chroma.engine.ChromaEngine",
    ("vector", "meilisearch"): "meilisearch.vector_engine.MeilisearchVectorEngine",
    ("vector", "pgvector"): "pgvector.engine.PgvectorEngine",
}


class EngineContext(NamedTuple):
    """An adapter's dependencies. Every adapter is constructed as `Adapter(endpoint, context)`."""

    index_directory: Path
    database: Database  # the application's database, through a pool that only engines use
    limits: Limits


class EngineRegistry:
    """Holds one adapter for each kind and endpoint. Thread-safe."""

    def __init__(self, context: EngineContext) -> None:
        self._context = context
        self._engines: dict[tuple[EngineKind, EngineEndpoint], IndexStore] = {}
        self._lock = threading.Lock()

    def get_text_engine(self, endpoint: EngineEndpoint) -> TextEngine:
        return cast(TextEngine, self.get_store("text", endpoint))

    def get_vector_engine(self, endpoint: EngineEndpoint) -> VectorEngine:
        return cast(VectorEngine, self.get_store("vector", endpoint))

    def get_store(self, engine_kind: EngineKind, endpoint: EngineEndpoint) -> IndexStore:
        """Return the adapter of `engine_kind` at `endpoint`, constructing it on the first call."""
        with self._lock:
            if (engine_kind, endpoint) not in self._engines:
                module, class_name = _ADAPTERS[engine_kind, endpoint.engine].rsplit(".", 1)
                adapter_class = getattr(import_module(f"sightline.engines.{module}"), class_name)
                self._engines[engine_kind, endpoint] = adapter_class(endpoint, self._context)
            return self._engines[engine_kind, endpoint]

    def close(self) -> None:
        """Close every adapter and the engines' connection pool."""
        with self._lock:
            engines, self._engines = self._engines, {}
        for engine in engines.values():
            engine.close()
        self._context.database.close()

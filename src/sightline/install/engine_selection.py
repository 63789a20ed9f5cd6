"""Selects the engines and the embedding model of a surface's index, and checks those engines."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from sightline.config.embedding import Embedding, ModelIdentity
from sightline.config.engines import Engine, EngineEndpoint
from sightline.engines.protocols import build_index_schema
from sightline.engines.registry import EngineRegistry
from sightline.engines.trigger_indexing import supports_trigger_indexing
from sightline.engines.vector_protocols import AdvisingEngine
from sightline.errors import BadConfig, IndexUnavailable, ServiceUnavailable
from sightline.install.findings import Diagnostic
from sightline.install.resolve import ResolvedSurface
from sightline.postgres.columns import build_key_sql
from sightline.postgres.index_definition import (
    CHUNKER_VERSION,
    ContentColumn,
    IndexDefinition,
    VectorDefinition,
)
from sightline.postgres.index_versions import IndexRecord

_DRIFT_HINT = "Revert the setting, or delete that index from the server and run `sightline sync`."
_SYNONYM_DRIFT_HINT = "Publish the output of `sightline synonyms show` again."

log = logging.getLogger("sightline")


class EngineSelector:
    """Serves one `check`: it resolves the embedding model's identity at most once."""

    def __init__(self, engine: Engine, embedding: Embedding, engines: EngineRegistry) -> None:
        self._engine = engine
        self._embedding = embedding
        self._engines = engines

    def select_engines(
        self, resolved: ResolvedSurface, installed: IndexDefinition | None
    ) -> ResolvedSurface:
        """Return `resolved` with the endpoints, model and pipeline keys set in its definition.

        The model identity of `installed` is reused if it has the same vector space.
        """
        declaration, definition = resolved.declaration, resolved.definition
        text_engine, vector_engine = self._engine.select_engines(declaration.engine)
        endpoint = self._engine.get_endpoint(text_engine)
        vectors = trigger_table = None
        if declaration.index_type != "text":
            installed_vectors = installed.vectors if installed else None
            vectors = self._resolve_vectors(vector_engine, definition, installed_vectors)
        elif declaration.freshness == "sync_on_write":
            trigger_table = _find_trigger_table(resolved, endpoint)
        changes = {
            "content": _derive_content_pipeline(definition),
            "endpoint": endpoint,
            "match_settings": self._engine.get_match_settings(text_engine),
            "vectors": vectors,
            "lazy_vectors": declaration.freshness == "async_lazy",
            "trigger_table": trigger_table,
        }
        return replace(resolved, definition=definition.model_copy(update=changes))

    def check_engines(
        self, definition: IndexDefinition, versions: list[IndexRecord]
    ) -> Iterator[Diagnostic]:
        """Report the unavailable engines of `definition`, and settings drift in its `versions`.

        An unavailable engine that a version already uses is only a warning, so that an outage does
        not prevent a server from starting.
        """
        for engine_kind, endpoint in definition.endpoints:
            store = self._engines.get_store(engine_kind, endpoint)
            indexes = [v for v in versions if (engine_kind, endpoint) in v.definition.endpoints]
            try:
                store.check_server()
                if isinstance(store, AdvisingEngine):
                    yield from (Diagnostic("warning", *text) for text in store.list_warnings())
                for index in indexes:
                    if index.role == "retired" or index.state == "new":
                        continue
                    index_schema = build_index_schema(index.definition)
                    for setting in store.detect_drift(index.name, index_schema):
                        message = f"{setting} has been changed in the index {index.name}."
                        hint = _SYNONYM_DRIFT_HINT if setting == "synonyms" else _DRIFT_HINT
                        yield Diagnostic("error", message, hint)
            except IndexUnavailable as error:
                yield Diagnostic("warning" if indexes else "error", error.message)

    def _resolve_vectors(
        self, engine: str, definition: IndexDefinition, installed: VectorDefinition | None
    ) -> VectorDefinition:
        """Return the vector definition. An unavailable model with unchanged settings is reused."""
        endpoint = self._engine.get_endpoint(engine)
        settings_digest = _hash_text(repr(self._embedding))
        model = self._model_identity
        if isinstance(model, ServiceUnavailable):
            if not (installed and installed.settings_digest == settings_digest):
                raise BadConfig(f"embedding: {model.message}", model.hint)
            log.warning("the embedding model is assumed to be unchanged, since %s", model.message)
            model = installed.model
        elif installed and model.has_same_vector_space(installed.model):
            model = model.model_copy(update={"probe": installed.model.probe})
        model_digest = _hash_text(f"{model.vector_space_digest} {model.probe}")
        text_digest = _hash_source_text_sql(definition)
        pipeline_key = f"vectors {CHUNKER_VERSION} {model_digest} {text_digest}"
        return VectorDefinition(endpoint, model, settings_digest, pipeline_key)

    @cached_property
    def _model_identity(self) -> ModelIdentity | ServiceUnavailable:
        from sightline.embedding.embedder import resolve_model_identity

        try:
            return resolve_model_identity(self._embedding)
        except ServiceUnavailable as error:
            return error


def _derive_content_pipeline(definition: IndexDefinition) -> ContentColumn | None:
    """Return the content column with a pipeline key that covers its key, revision and format.

    Versions that identify files differently must not share extracted text.
    """
    if not (content := definition.content):
        return None
    revision_name = content.revision and content.revision.name
    digest = _hash_text(repr([build_key_sql(definition.key), revision_name, content.format_sql]))
    return replace(content, pipeline_key=f"{content.pipeline_key} {digest}")


def _hash_source_text_sql(definition: IndexDefinition) -> str:
    """Return a digest of how `definition` reads a row's text.

    Versions that read it differently would otherwise overwrite each other's vectors indefinitely.
    """
    text_formats = [(text.title, text.format) for text in definition.texts]
    source_text_sql = definition.build_source_text_sql(0)
    return _hash_text(repr([build_key_sql(definition.key), source_text_sql, text_formats]))


def _find_trigger_table(resolved: ResolvedSurface, endpoint: EngineEndpoint) -> str | None:
    """Return the table whose trigger can index the surface at `endpoint`, or None.

    The source must read plain text from one table. With a join, concurrent writes to parent and
    child would corrupt the index or deadlock, and only Python strips markup.
    """
    definition, dependencies = resolved.definition, resolved.dependencies
    if definition.content or any(text.format != "text" for text in definition.texts):
        return None
    if len(resolved.watches) != 1 or resolved.watches[0].documents or dependencies.functions:
        return None
    table = resolved.watches[0].table
    # Transition rows do not have the table's row type, so a whole-row reference would fail.
    if list(dependencies.tables) != [table] or dependencies.tables[table] is None:
        return None
    return table if supports_trigger_indexing(endpoint, definition.source, table) else None


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]

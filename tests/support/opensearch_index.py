"""Indexes, documents and queries for the tests of the OpenSearch adapter."""

import uuid

from sightline import Limits
from sightline.analysis.fields import TextFieldType
from sightline.config.engines import EngineEndpoint
from sightline.config.languages import LANGUAGES
from sightline.content.source_text import PlainText
from sightline.engines.opensearch.engine import OpenSearchEngine
from sightline.engines.protocols import (
    Filters,
    IndexSchema,
    Scope,
    TextDocument,
    TextQuery,
)
from sightline.engines.registry import EngineContext
from sightline.postgres.index_definition import TENANT_FILTER
from tests.support.text_documents import build_boolean_query

BODY = TextFieldType(is_title=False, is_exact=False)
TITLE = TextFieldType(is_title=True, is_exact=False)
EXACT = TextFieldType(is_title=False, is_exact=True)
CHAT_SCHEMA = IndexSchema(True, (BODY,), ("english",), (False,), (TENANT_FILTER,))
MULTI_FIELD_SCHEMA = IndexSchema(True, (TITLE, BODY, EXACT), LANGUAGES, (False,), (TENANT_FILTER,))
LONG_TIMEOUT_LIMITS = Limits(search_seconds=60)


def create_engine(*urls, shards=1, limits=LONG_TIMEOUT_LIMITS):
    return OpenSearchEngine(
        EngineEndpoint("opensearch", urls, shards), EngineContext(None, None, limits)
    )


def build_document(key, *texts, scope="1", language="english"):
    return TextDocument(str(key), PlainText(texts, language, None), 0, 0, 0, [scope, scope])


def build_query(q, natural_language=False, match="all"):
    boolean_query = build_boolean_query(q, match, natural_language) if isinstance(q, str) else q
    return TextQuery(Scope((["1"],)), boolean_query, Filters())


class OpenIndex:
    """A new index on `engine`, with an open writer and reader."""

    def __init__(self, engine, index_schema):
        self.engine, self.index_schema = engine, index_schema
        self.name = f"sightline_test_{uuid.uuid4().hex[:8]}"
        engine.create_index(self.name, index_schema)
        self.writer = engine.open_writer(self.name, index_schema)
        self.reader = engine.open_reader(self.name, index_schema)

    def add_documents(self, *documents):
        for text_document in documents:
            self.writer.upsert(text_document)
        commit_sequence = self.writer.commit()
        self.reader.refresh(commit_sequence)
        return commit_sequence

    def search_keys(self, q, **options):
        return [int(key) for key, *_ in self.reader.search(build_query(q, **options), None, 5000)]

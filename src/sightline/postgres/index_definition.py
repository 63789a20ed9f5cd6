"""`IndexDefinition`: a declaration resolved against the database, from which an index is built.

It is stored as JSON in sightline.index.layout. A field's alias is its stored key, which SQL reads.
"""

import hashlib
import json
from dataclasses import astuple, dataclass
from operator import not_
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from sightline.config.embedding import ModelIdentity
from sightline.config.engines import EngineEndpoint, EngineKind, MatchSettings
from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.config.surface import EXTRACTED_FORMATS, IndexDeclaration
from sightline.postgres.columns import (
    BYTES,
    Column,
    TextColumn,
    build_key_sql,
    build_normalized_key_sql,
)
from sightline.postgres.ranking_columns import SortColumn, build_boost_sql, build_position_sql
from sightline.postgres.statement import format_array, is_storable

# Increment when text analysis changes: every index is then rebuilt. An adapter whose own format
# changes reports its older indexes as not current instead, so that no other engine's are rebuilt.
INDEX_FORMAT = 2
# Increment when chunking changes: content is then extracted, transcribed and embedded again.
CHUNKER_VERSION = 1
# Increment when a `file` is read differently: each is then read again, and its stored text serves
# until then. Recordings are not transcribed again, and unchanged text keeps its vectors.
EXTRACTOR_VERSION = 2

# Internal filters. A declared filter's name cannot start with "@".
GROUP_FILTER = "@group"
TENANT_FILTER = "@tenant"
UNEMBEDDED_FILTER = "@unembedded"


def _store_as(key: str) -> object:
    """Return the annotation that makes a field's JSON key `key`."""
    return Field(validation_alias=key, serialization_alias=key)


def compute_declaration_digest(declaration: IndexDeclaration) -> str:
    """Return a digest of the fields of `declaration` that determine an index's contents."""
    indexed_fields: list[object] = [
        INDEX_FORMAT,
        declaration.table,
        declaration.source,
        declaration.key,
        declaration.text,
        declaration.title,
        sorted(declaration.formats.items()),
        sorted(declaration.exact),
        declaration.language,
        declaration.language_column,
        declaration.synonym_tenant,
        declaration.group,
        declaration.time,
        sorted(declaration.filters.items()),
        [path.column for path in declaration.access.access_paths],
        declaration.chunks and astuple(declaration.chunks),
        *sorted(declaration.substring),
    ]
    if declaration.sorts or declaration.boost:
        indexed_fields += [sorted(declaration.sorts.items()), declaration.boost]
    if (chunks := declaration.chunks) and (chunks.format == "file" or chunks.format_column):
        indexed_fields.append(EXTRACTOR_VERSION)
    return hashlib.sha256(json.dumps(indexed_fields).encode()).hexdigest()


@dataclass(frozen=True)
class ContentColumn:
    """The resolved `chunks` of a declaration: a column of long content, and its metadata."""

    column: Column
    format: str
    format_column: Column | None
    context: tuple[Column, ...]
    revision: Column | None
    pipeline_key: Annotated[str, _store_as("recipe")]  # the cache key of its extracted text

    def to_sql(self) -> str:
        """Return SQL for the content, as bytea or as text."""
        column = self.column.to_sql()
        return column if self.column.type == BYTES else f"({column})::text"

    @property
    def format_sql(self) -> str:
        """SQL for the name of a row's content format."""
        if self.format_column:
            return f"coalesce(lower(btrim({self.format_column.to_sql()}::text)), 'text')"
        return f"'{self.format}'::text"

    @property
    def is_inline_sql(self) -> str:
        """SQL that tests whether a row's content needs no extraction."""
        return f"({self.format_sql} IN {EXTRACTED_FORMATS}) IS NOT TRUE"

    @property
    def inline_digest_sql(self) -> str:
        """SQL for the SHA-256 of a row's content, or NULL if it is not inline."""
        content = self.to_sql()
        data = content if self.column.type == BYTES else f"convert_to({content}, 'UTF8')"
        return f"CASE WHEN {self.is_inline_sql} THEN encode(sha256({data}), 'base64') END"

    @property
    def descriptor_sql(self) -> str:
        """SQL for a JSON array: whether there is content, its revision, its format and its context.

        Inline content with no revision is hashed. A file is not, since the column may be its path.
        """
        content, is_inline = self.to_sql(), self.is_inline_sql
        is_binary = self.column.type == BYTES
        revision = self.inline_digest_sql
        if self.revision:
            # Where the revision is only a counter, the size or path distinguishes most files.
            discriminator = (
                f"octet_length({content})::text"
                if is_binary
                else f"CASE WHEN {is_inline} THEN '' ELSE {content} END"
            )
            declared_revision = self.revision.build_text_sql(self.revision.to_sql())
            revision = f"coalesce({declared_revision} || ' ' || {discriminator}, {revision})"
        context = [f"left({c.build_text_sql(c.to_sql())}, 1000)" for c in self.context]
        parts = [f"{self.column.to_sql()} IS NOT NULL", revision, self.format_sql, *context]
        return f"json_build_array({', '.join(parts)})::text"

    @property
    def columns(self) -> list[Column]:
        return [self.column, *self.context, *filter(None, [self.format_column, self.revision])]


@dataclass(frozen=True)
class VectorDefinition:
    """The engine and the embedding model of a vector index."""

    endpoint: Annotated[EngineEndpoint, _store_as("home")]
    model: ModelIdentity
    # Of the [embedding] settings that selected the model.
    settings_digest: Annotated[str, _store_as("settings")]
    # Equal for all vectors that can be compared and reused.
    pipeline_key: Annotated[str, _store_as("recipe")]


class IndexDefinition(BaseModel):
    """Stored with each index version, so that a worker projects exactly what `install` validated.

    The SQL that its members return refers to the source by the alias `doc`.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    digest: str  # see `compute_declaration_digest`
    source: str
    key: tuple[Column, ...]
    texts: tuple[TextColumn, ...]  # the title first
    language: str
    language_column: Column | None
    time: Column | None
    scopes: tuple[Column, ...]
    filters: tuple[tuple[str, Column], ...]
    sorts: tuple[tuple[str, tuple[SortColumn, ...]], ...] = Field((), exclude_if=not_)
    boost: Column | None = Field(None, exclude_if=not_)
    content: ContentColumn | None = None
    endpoint: Annotated[EngineEndpoint, _store_as("home")] = EngineEndpoint()  # of the text index
    match_settings: MatchSettings | None = None  # of the text engine
    vectors: VectorDefinition | None = None
    # Whether a document is embedded only after a search has requested it.
    lazy_vectors: Annotated[bool, _store_as("lazy")] = False
    # The table whose trigger updates the index in the application's own transaction.
    trigger_table: Annotated[str | None, _store_as("kept_on")] = None

    @property
    def has_passages(self) -> bool:
        return bool(self.content or self.vectors)

    @property
    def has_title(self) -> bool:
        return any(text.title for text in self.texts)

    @property
    def endpoints(self) -> list[tuple[EngineKind, EngineEndpoint]]:
        if self.vectors:
            return [("text", self.endpoint), ("vector", self.vectors.endpoint)]
        return [("text", self.endpoint)]

    @property
    def pipeline_keys(self) -> list[str]:
        """The keys of its derivations: the passage indexes, extracted text and vectors."""
        keys = [part.pipeline_key for part in (self.content, self.vectors) if part]
        # The query `prune_derivations` builds the same key from the stored definition.
        return keys and [" ".join(["passages", self.digest, *keys]), *keys]

    @property
    def passage_pipeline_key(self) -> str:
        return self.pipeline_keys[0]

    @property
    def from_sql(self) -> str:
        """The source as a FROM item."""
        return f"{wrap_in_parentheses(self.source)} doc"

    @property
    def indexed_columns(self) -> list[Column]:
        texts = [text.column for text in self.texts]
        optional = [column for column in (self.language_column, self.time, self.boost) if column]
        optional += [part.column for _, sort_columns in self.sorts for part in sort_columns]
        optional += self.content.columns if self.content else []
        return [*self.key, *texts, *optional, *self.scopes, *(c for _, c in self.filters)]

    def build_ranking_sql(self) -> list[str]:
        """Return SQL for a text with the position in each sort, then one with any boost."""
        positions = [build_position_sql(sort_columns) for _, sort_columns in self.sorts]
        return [*positions, f"{build_boost_sql(self.boost)}::text"] if self.boost else positions

    def get_filter_column(self, name: str) -> Column | None:
        return dict(self.filters).get(name)

    @property
    def key_condition_sql(self) -> str:
        """SQL that selects the rows whose keys `bind_keys` binds."""
        arrays = [f":key_{index}::{column.type}[]" for index, column in enumerate(self.key)]
        if len(self.key) == 1:
            return f"{self.key[0].to_sql()} = ANY({arrays[0]})"
        columns = ", ".join(column.to_sql() for column in self.key)
        return f"({columns}) IN (SELECT * FROM unnest({', '.join(arrays)}))"

    @property
    def not_erased_sql(self) -> str:
        """SQL that tests whether a row of `:surface` has no tombstone."""
        return (
            "NOT EXISTS (SELECT FROM sightline.tombstone erased WHERE erased.surface = :surface "
            f'AND erased.key = ({build_normalized_key_sql(self.key)}) COLLATE "C")'
        )

    @property
    def has_ambiguous_keys(self) -> bool:
        """Whether equal keys can have several text representations, such as 1.5 and 1.50."""
        return build_normalized_key_sql(self.key) != build_key_sql(self.key)

    @property
    def allows_concurrent_writers(self) -> bool:
        """Whether every worker may write the index, and not only the leader.

        Documents are locked by the text of their keys, which must therefore be unambiguous.
        """
        is_embedded = any(endpoint.engine == "embedded" for _, endpoint in self.endpoints)
        return not (is_embedded or self.has_ambiguous_keys)

    def is_compatible_with(self, other: "IndexDefinition") -> bool:
        """Return whether an index of this definition gives usable candidates for `other`."""
        ignored = dict.fromkeys(
            ("digest", "source", "language", "endpoint", "match_settings", "trigger_table", "boost")
        )
        return self.model_copy(update=ignored) == other.model_copy(update=ignored)

    def bind_keys(self, keys: list[str]) -> dict[str, str]:
        """Return the placeholder values of `key_condition_sql`, omitting malformed `keys`."""
        if len(self.key) == 1:
            return {"key_0": format_array(keys)}
        split_keys = [parts for key in keys if (parts := self.split_key(key))]
        return {
            f"key_{index}": format_array(parts[index] for parts in split_keys)
            for index in range(len(self.key))
        }

    def split_key(self, key: str) -> list[str] | None:
        """Return the value of each key column in `key`, or None if `key` is malformed."""
        if len(self.key) == 1:
            return [key]
        try:
            parts = json.loads(key, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            return None
        if not (isinstance(parts, list) and len(parts) == len(self.key)):
            return None
        return parts if all(isinstance(part, str) and is_storable(part) for part in parts) else None

    def build_source_text_sql(self, max_characters: int) -> str:
        """Return a select list: language, tenant, group, content descriptor, then each text.

        Each text is truncated to `max_characters` + 1, so that the caller can detect an overflow.
        """
        metadata = [sql or "NULL::text" for sql in self.list_metadata_expressions()]
        texts = [f"left({text.to_sql()}, {max_characters + 1})" for text in self.texts]
        return ", ".join(metadata + texts)

    def list_metadata_expressions(self) -> list[str | None]:
        """Return SQL for the language, tenant, group and content descriptor; None if undeclared."""
        tenant, group = self.get_filter_column(TENANT_FILTER), self.get_filter_column(GROUP_FILTER)
        columns = (self.language_column, tenant, group)
        expressions = [c.build_normalized_sql(c.to_sql()) if c else None for c in columns]
        return [*expressions, self.content.descriptor_sql if self.content else None]

    @property
    def timestamp_sql(self) -> str:
        """SQL for the document's time in microseconds since 1970. A time with no zone is UTC."""
        if self.time is None:
            return "NULL::int8"
        seconds = f"extract(epoch FROM {self.time.to_sql()})"
        return f"(nullif(nullif({seconds}, 'Infinity'), '-Infinity') * 1000000)::int8"

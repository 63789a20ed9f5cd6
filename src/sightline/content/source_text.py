"""A row's searchable text: the raw columns from Postgres, and the same without markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import repeat
from typing import Any, NamedTuple

from sightline.config.languages import NO_STEMMING, find_language
from sightline.config.surface import EDITOR_FORMATS
from sightline.content.indexed_text import build_indexed_texts
from sightline.content.markup import convert_rich_text_to_html, strip_markup
from sightline.content.passages import UnreadableContent
from sightline.postgres.index_definition import IndexDefinition

# For each column of `IndexDefinition.build_source_text_sql`, its value in each of several rows.
SourceTextColumns = Sequence[Sequence[str | None]]


class ContentMetadata(NamedTuple):
    """The description of a row's long content. It does not include the content."""

    is_present: bool = False
    revision: str | None = None  # changes whenever the content does
    format: Any = None  # a format name from the row, not yet validated
    context: Sequence[str | None] = ()  # the `context` columns, which prefix each embedding input

    @property
    def identity(self) -> tuple[bool, str | None, Any]:
        """The fields that determine the result of an extraction."""
        return self.is_present, self.revision, self.format


class SourceText(NamedTuple):
    """The columns of `IndexDefinition.build_source_text_sql`."""

    language: str | None
    tenant: str | None  # selects the synonym dictionary
    group: str | None
    content_json: str | None  # parsed by `content`
    texts: Sequence[str | None]  # one for each of `IndexDefinition.texts`, with its markup

    @classmethod
    def from_columns(cls, columns: Sequence[Any]) -> "SourceText":
        return cls(columns[0], columns[1], columns[2], columns[3], columns[4:])

    @property
    def character_count(self) -> int:
        """The total length of `texts`."""
        return sum(map(len, filter(None, self.texts)))

    @property
    def content(self) -> ContentMetadata:
        if not self.content_json:
            return ContentMetadata()
        is_present, revision, content_format, *context = json.loads(self.content_json)
        return ContentMetadata(is_present, revision, content_format, context)


class PlainText(NamedTuple):
    """A row's text without markup, with the language and tenant that its analysis needs."""

    texts: Sequence[str]  # one for each of `IndexDefinition.texts`
    language: str
    tenant: str | None


def compute_text_hash(source_text: SourceText) -> int:
    """Return an unsigned 64-bit hash of everything that determines matching and grouping.

    Indexes store it, and the recheck compares it with the live row's. The trigger of the
    postgres_fts engine computes the same value in SQL.
    """
    language, tenant, group, content_json, texts = source_text
    values = [value or "" for value in (language, tenant, group, content_json, *texts)]
    return _hash_rows([values])[0]


def compute_text_hashes(columns: SourceTextColumns) -> list[int]:
    """Return the `compute_text_hash` of each row of `columns`."""
    return _hash_rows(zip(*map(_replace_nulls, columns), strict=True))


def decode_source_texts(columns: SourceTextColumns) -> tuple[Iterator[SourceText], list[int]]:
    """Return the `SourceText` and the `compute_text_hash` of each row of `columns`."""
    texts_by_row = zip(*columns[4:], strict=True) if columns[4:] else repeat(())
    fields = zip(*columns[:4], texts_by_row, strict=False)
    return map(tuple.__new__, repeat(SourceText), fields), compute_text_hashes(columns)


def to_plain_text(definition: IndexDefinition, source_text: SourceText) -> PlainText:
    """Strip the markup from `source_text` and resolve its language.

    A row with no language gets that of `definition`. An unknown language disables stemming.
    """
    texts = [
        strip_markup(text, column.format) if text else ""
        for text, column in zip(source_text.texts, definition.texts, strict=True)
    ]
    return PlainText(texts, resolve_language(definition, source_text.language), source_text.tenant)


def to_plain_columns(
    definition: IndexDefinition, columns: SourceTextColumns
) -> tuple[list[list[str]], list[str], Sequence[str | None]]:
    """Return the `to_plain_text` of the rows of `columns` by column: texts, languages, tenants.

    Each text is followed by its markers: see `indexed_text`.
    """
    languages, tenants, _, _, *text_columns = columns
    resolved = {language: resolve_language(definition, language) for language in set(languages)}
    plain_columns = [
        build_indexed_texts(texts, column)
        for texts, column in zip(map(_replace_nulls, text_columns), definition.texts, strict=True)
    ]
    return plain_columns, list(map(resolved.__getitem__, languages)), tenants


def find_malformed_rows(definition: IndexDefinition, columns: SourceTextColumns) -> dict[int, str]:
    """Return the cause for each row of `columns` that has malformed rich text, by row index."""
    causes = {}
    for texts, column in zip(columns[4:], definition.texts, strict=False):
        if column.format in (*EDITOR_FORMATS, "slack_json"):
            for row_index, text in enumerate(texts):
                try:
                    convert_rich_text_to_html(text or "", column.format)
                except UnreadableContent as error:
                    causes[row_index] = f"its column {column.column.name!r} is malformed. {error}"
    return causes


def resolve_language(definition: IndexDefinition, language: str | None) -> str:
    """Return the language in which to stem a row whose language column has `language`."""
    return (find_language(language) or NO_STEMMING) if language else definition.language


def _replace_nulls(values: Sequence[str | None]) -> list[str]:
    return [value or "" for value in values]


def _hash_rows(rows: Iterable[Sequence[str]]) -> list[int]:
    from_bytes = int.from_bytes
    return [from_bytes(sha256(text.encode()).digest()[:8]) for text in map("\0".join, rows)]

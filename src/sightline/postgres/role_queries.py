"""Builds SQL for a surface with `access.role`. The role cannot use the sightline schema."""

from dataclasses import astuple, replace

from sightline.config.surface import EXTRACTED_FORMATS
from sightline.errors import BadConfig
from sightline.postgres.columns import BYTES, Column, build_key_sql
from sightline.postgres.derivation_queries import build_stored_columns
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import Statement

# JSON formats a time as ISO 8601, whatever the session's settings.
_ISO = "translate(json_build_array({}) ->> 0, 'T', ' ')"
_UTC = _ISO.format("({}) AT TIME ZONE 'UTC'")
_TEXT_REPRESENTATIONS = {
    "pg_catalog.date": _ISO,
    "pg_catalog.timestamp": _ISO,
    "pg_catalog.timestamptz": f"regexp_replace({_UTC}, '(?<=[0-9])(?=( BC)?$)', '+00')",
    BYTES: "(chr(92) || 'x' || encode({}, 'hex'))",
}
_SESSION_DEPENDENT_TYPES = (
    *("float4", "float8", "interval", "daterange", "tsrange", "tstzrange"),
    *("datemultirange", "tsmultirange", "tstzmultirange"),
)
_FILE_HEAD_BYTES = 65_536


class _RoleColumn(Column):
    """A column whose SQL uses only built-in functions."""

    def build_text_sql(self, value: str) -> str:
        """Return SQL for the same text of `value` as `sightline.text_form` gives."""
        if (type_name := self.type.removeprefix("pg_catalog.")) in _SESSION_DEPENDENT_TYPES:
            message = (
                f"access.role: column {self.name!r} has type {type_name}, "
                "whose text representation depends on session settings."
            )
            raise BadConfig(message, "In 'source', convert it to text or numeric.")
        if self.textual:
            return super().build_text_sql(value)
        return _TEXT_REPRESENTATIONS.get(self.type, "({})::text").format(f"({value})::{self.type}")


def to_role_definition(definition: IndexDefinition) -> IndexDefinition:
    """Return a copy of `definition` whose SQL calls no function in the sightline schema."""

    def convert_column(column: Column) -> Column:
        return _RoleColumn(*astuple(column))

    if content := definition.content:
        revision = content.revision and convert_column(content.revision)
        content = replace(
            content, context=tuple(map(convert_column, content.context)), revision=revision
        )
    changes = {
        "key": tuple(map(convert_column, definition.key)),
        "language_column": definition.language_column
        and convert_column(definition.language_column),
        "scopes": tuple(map(convert_column, definition.scopes)),
        "filters": tuple((name, convert_column(column)) for name, column in definition.filters),
        "content": content,
    }
    return definition.model_copy(update=changes)


def build_role_key_sql(definition: IndexDefinition) -> str:
    """Return `build_key_sql` for a role. That function ignores a column's subclass."""
    sql = build_key_sql(definition.key)
    for column, role_column in zip(definition.key, to_role_definition(definition).key, strict=True):
        sql = sql.replace(
            Column.build_text_sql(column, column.to_sql()),
            role_column.build_text_sql(column.to_sql()),
        )
    return sql


def build_fingerprint_sql(definition: IndexDefinition) -> str:
    """Return SQL for a hash that distinguishes two views of long content with one revision.

    A policy can hide a part of what `source` joins into the content, and leave the revision
    unchanged.
    """
    if not ((content := definition.content) and content.revision):
        return "NULL::text"
    data = f"convert_to({content.to_sql()}, 'UTF8')"
    if content.column.type == BYTES:
        prefix = f"substring({content.to_sql()} FOR {_FILE_HEAD_BYTES})"
        data = (
            f"CASE WHEN {content.format_sql} IN {EXTRACTED_FORMATS} THEN {prefix} "
            f"ELSE {content.to_sql()} END"
        )
    return f"octet_length({content.to_sql()}) || encode(sha256({data}), 'base64')"


def build_contents_statement(definition: IndexDefinition, max_characters: int) -> Statement:
    """Return the role's statement for the key, fingerprint, inline content and source text."""
    definition, inline = to_role_definition(definition), "NULL"
    if content := definition.content:
        truncated = f"substring({content.to_sql()} FOR {max_characters + 1})"
        inline = (
            f"CASE WHEN ({content.format_sql} IN {EXTRACTED_FORMATS}) IS NOT TRUE "
            f"THEN {truncated} END"
        )
    return Statement(
        f"SELECT {build_role_key_sql(definition)}, {build_fingerprint_sql(definition)}, {inline}, "
        f"{definition.build_source_text_sql(max_characters)} "
        f"FROM {definition.from_sql} WHERE {definition.key_condition_sql}"
    )


def build_derivations_statement(definition: IndexDefinition) -> Statement:
    """Return the session role's statement for the key, fingerprint and stored columns.

    The fingerprint is that of the content that was indexed. The inline content is empty.
    """
    return Statement(
        f"SELECT {build_key_sql(definition.key)}, {build_fingerprint_sql(definition)}, "
        f"{build_stored_columns(definition, -1)} "
        f"FROM {definition.from_sql} WHERE {definition.key_condition_sql} "
        f"AND {definition.not_erased_sql}"
    )

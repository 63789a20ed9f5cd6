"""Builds the SQL with which the worker reads documents and keys from a surface's source."""

from collections.abc import Sequence

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.postgres.columns import Column, build_key_sql, build_normalized_key_sql
from sightline.postgres.derivation_queries import build_stored_columns, select_by_keys
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.search_queries import EVERYONE
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.triggers import ResolvedWatch


def select_documents(definition: IndexDefinition, max_characters: int) -> Statement:
    """Build a query for the key, the timestamp, the filter values, the positions and boost, any
    `StoredContent` and the `SourceText` of the bound keys."""
    columns = [definition.timestamp_sql, *build_filter_value_columns(definition)]
    columns += definition.build_ranking_sql()
    if definition.has_passages:
        columns.append(build_stored_columns(definition, max_characters))
    return select_by_keys(definition, max_characters, columns)


def build_filter_value_columns(definition: IndexDefinition) -> list[str]:
    """Return SQL for a text or a text array for each access path, then for each filter."""
    scopes = [_build_match_expression(column) for column in definition.scopes] or [f"'{EVERYONE}'"]
    return scopes + [_build_match_expression(column) for _, column in definition.filters]


def select_key_representations(
    definition: IndexDefinition, from_clause: str | None = None
) -> Statement:
    """Build a query for the engine's form and the tombstone's form of each bound key that exists
    in `from_clause`, which defaults to the source."""
    return Statement(
        f"SELECT {build_key_sql(definition.key)}, {build_normalized_key_sql(definition.key)} "
        f"FROM {from_clause or definition.from_sql} WHERE {definition.key_condition_sql}"
    )


def select_key_page(
    definition: IndexDefinition, from_clause: str, is_first_page: bool
) -> Statement:
    """Build a query for an array of the next `:size` keys of `from_clause`, in order.

    Unless `is_first_page`, they follow the key in `:key_0`, `:key_1` and so on.
    """
    columns = ", ".join(column.to_sql() for column in definition.key)
    conditions = [f"{column.to_sql()} IS NOT NULL" for column in definition.key]
    if not is_first_page:
        last_key = ", ".join(f":key_{n}::{column.type}" for n, column in enumerate(definition.key))
        conditions.append(f"({columns}) > ({last_key})")
    return Statement(
        f"SELECT ARRAY(SELECT {build_key_sql(definition.key)} FROM {from_clause} "
        f"WHERE {' AND '.join(conditions)} ORDER BY {columns} LIMIT :size)"
    )


def build_watched_keys_subquery(
    definition: IndexDefinition, watches: Sequence[ResolvedWatch], where: str = "true"
) -> str | None:
    """Return a FROM item with every key that satisfies `where` in the tables that `watches` watch
    by document key, or None if there are no such tables. It does not run `source`."""
    selects = [
        "SELECT "
        + ", ".join(
            f"{watched.to_sql('watched')}::{column.type} AS {quote_identifier(column.name)}"
            if watched.type != column.type
            else f"{watched.to_sql('watched')} AS {quote_identifier(column.name)}"
            for watched, column in zip(watch.key, definition.key, strict=True)
        )
        + f" FROM {watch.table} watched WHERE {where}"
        for watch in watches
        if watch.documents is None
    ]
    return f"({' UNION ALL '.join(selects)}) doc" if selects else None


def build_expansion_query(definition: IndexDefinition, query: str) -> str:
    """Wrap a watch's `documents` `query` to return the distinct keys as text, in column `key`."""
    names = ", ".join(quote_identifier(column.name) for column in definition.key)
    return (
        f"SELECT DISTINCT {build_key_sql(definition.key)} AS key "
        f"FROM {wrap_in_parentheses(query)} doc({names})"
    )


def _build_match_expression(column: Column) -> str:
    """Return SQL for the normalized value of `column`. Installed trigger bodies contain it."""
    if not column.array:
        return column.build_normalized_sql(column.to_sql())
    elements = f"unnest({column.to_sql()}) held WHERE held IS NOT NULL"
    return f"ARRAY(SELECT {column.build_normalized_sql('held')} FROM {elements})"

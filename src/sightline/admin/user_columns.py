"""Finds the table columns that hold user ids, from an access rule's plans and the catalog."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sightline.config.sql_lexer import replace_placeholders, wrap_in_parentheses
from sightline.config.surface import Access
from sightline.install import query_plans
from sightline.postgres import catalog, probes, validation
from sightline.postgres.columns import TEXT, Column
from sightline.postgres.expressions import list_node_expressions
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.transaction import Transaction
from sightline.postgres.validation import ColumnName

# Replaces :actor. It is a valid uuid, smallint and text, and is recognizable in a plan.
_SENTINEL_DIGITS = "31337"
_SENTINEL = f"'{_SENTINEL_DIGITS:0>32}'"
_SENTINEL_PATTERN = rf"'?\{{?[0-]*{_SENTINEL_DIGITS}\b\}}?'?(?:::[\w \[\]]+)?"


class UserColumn(NamedTuple):
    table: str  # qualified and quoted
    column: Column

    def __str__(self) -> str:
        return f"{self.table}.{self.column.name}"

    @property
    def comparable_type(self) -> str:
        return TEXT if self.column.textual else self.column.type


class UserColumns(NamedTuple):
    compared: list[UserColumn]  # the rule compares these with :actor
    primary: list[UserColumn]  # these list every user; empty if the database has no such table


def find_user_columns(
    tx: Transaction, definition: IndexDefinition, access: Access, active_sql: str | None
) -> UserColumns:
    """Return the columns that `access` and `active_sql` compare with :actor, and the user table's.

    Foreign keys identify the user table. Without one, its name and column type do.
    """
    queries = [path.scopes for path in access.access_paths if path.scopes]
    queries += [f"SELECT {wrap_in_parentheses(sql)}" for sql in (access.version, active_sql) if sql]
    conditions = [access.allow] if access.allow else []
    conditions += [
        f":actor = ANY({column.to_sql()})" if column.array else f"{column.to_sql()} = :actor"
        for path, column in zip(access.access_paths, definition.scopes, strict=True)
        if path.owner
    ]
    queries += [
        f"SELECT FROM {definition.from_sql} WHERE {wrap_in_parentheses(sql)}" for sql in conditions
    ]
    names = [name for query in queries for name in _find_compared_columns(tx, query)]
    compared = _resolve_columns(tx, names)
    referenced = [end for name in names for end in validation.list_referenced_columns(tx, name)]
    if referenced:
        return UserColumns(compared, _resolve_columns(tx, referenced))
    types = {column.comparable_type for column in compared}
    conventional = _resolve_columns(tx, validation.list_conventional_user_columns(tx))
    primary = [column for column in conventional if not types or column.comparable_type in types]
    return UserColumns(compared, primary)


def _find_compared_columns(tx: Transaction, query: str) -> Iterator[ColumnName]:
    """Yield the table columns that the plan of `query` compares with :actor."""
    sql = replace_placeholders(query, lambda name: _SENTINEL if name == "actor" else ":claims")
    if (plan := probes.try_explain_plan(tx, Statement(sql))) is None:
        return  # The id has another type, or only access.role may run the query.
    nodes = query_plans.iter_nodes(plan)
    text = "\n".join(expression for node in nodes for expression in list_node_expressions(node))
    for scan in query_plans.iter_scans(plan):
        column = rf'(?<![\w"])"?{re.escape(scan["Alias"])}"?\.("[^"]+"|\w+)'
        names = re.findall(rf"{column}(?:\)::[\w ]+)? (?:=|<>|@>|&&) {_SENTINEL_PATTERN}", text)
        names += re.findall(rf"{_SENTINEL_PATTERN} (?:=|<>) (?:ANY )?\(*{column}", text)
        for name in names:
            table = validation.format_qualified_name(tx, scan["Schema"], scan["Relation Name"])
            yield ColumnName(table, name.strip('"'))


def _resolve_columns(tx: Transaction, names: Iterable[ColumnName]) -> list[UserColumn]:
    """Return each of `names` with its type, omitting those that this role cannot fully read."""
    columns = []
    for name in dict.fromkeys(names):
        if validation.is_fully_readable(tx, name):
            query = f"SELECT {quote_identifier(name.column)} FROM {name.table}"
            columns.append(UserColumn(name.table, catalog.describe_columns(tx, query)[0]))
    return columns

"""Build the `source`, key and watches of a drafted surface."""

import re

from sightline.postgres.introspection import Columns, Table, TableColumn
from sightline.scaffold import naming
from sightline.scaffold.access import AccessPath, InferredRule
from sightline.scaffold.membership import build_scope_sql
from sightline.scaffold.toml_writer import MultilineSql, TomlEntry

# Such a name needs no quoting, and is short enough to extend.
_PLAIN_ID = re.compile(r"[a-z][a-z_]{0,30}_id")


def _format_column_names(columns: Columns) -> str | list[str]:
    return columns[0].name if len(columns) == 1 else [column.name for column in columns]


def _get_alias(level: int) -> str:
    """Return the SQL alias of the table itself (`level` 0) or of an ancestor."""
    return f"p{level}" if level else "t"


class SourceBuilder:
    """Build the `source` and the watches of a table, joining the parents that `rule` needs.

    `columns` are selected besides the key and the columns of the access paths.
    """

    def __init__(self, table: Table, rule: InferredRule, columns: list[TableColumn]) -> None:
        self._table = table
        self._selected = {column.name: f"t.{column.sql}" for column in (*table.key, *columns)}
        self._has_computed_columns = False
        self._names_by_path: dict[tuple[int, Columns], str] = {}
        tables = rule.list_tables(table)
        conditions_by_level = [
            _build_visibility_conditions(
                ancestor, _get_alias(level), level < rule.shared_level_count
            )
            for level, ancestor in enumerate(tables)
        ]
        required_levels = [
            level for level, conditions in enumerate(conditions_by_level) if conditions
        ] + [path.ancestor_level for path in rule.access_paths]
        self._joins = rule.ancestors[: max(required_levels, default=0)]
        self._conditions = [
            condition for conditions in conditions_by_level for condition in conditions
        ]
        for path in rule.access_paths:
            if path[:2] not in self._names_by_path:
                self._names_by_path[path[:2]] = self._select_path_column(
                    path, tables[path.ancestor_level]
                )

    def get_column_name(self, path: AccessPath) -> str:
        """Return the source's name for the column of `path`, which is one of the rule's."""
        return self._names_by_path[path[:2]]

    def select_time(self, column: TableColumn) -> None:
        """Add `column` to the select list under its own name, converting an epoch number."""
        expression = naming.build_time_sql(column, "t")
        if column.kind != "time":
            self._has_computed_columns = True
            expression += f" AS {column.sql}"
        self._selected[column.name] = expression

    def build_entries(self) -> list[TomlEntry]:
        """Return `table` and `key` or, if a query is needed, `source`, `key` and `watch`."""
        table = self._table
        key = TomlEntry("key", _format_column_names(table.key))
        if not (self._joins or self._conditions or self._has_computed_columns):
            return [TomlEntry("table", table.sql), key]
        lines = [f"SELECT {', '.join(self._selected.values())}", f"FROM {table.sql} t"]
        for level in range(1, len(self._joins) + 1):
            is_inner_join = all(foreign_key.is_not_null for foreign_key in self._joins[:level])
            lines.append(
                self._build_join(level) if is_inner_join else f"LEFT {self._build_join(level)}"
            )
        lines += [
            f"{'  AND' if index else 'WHERE'} {condition}"
            for index, condition in enumerate(self._conditions)
        ]
        watches = [{"table": table.sql, "column": _format_column_names(table.key)}] + [
            {
                "table": foreign_key.target.sql,
                "column": _format_column_names(foreign_key.target_columns),
                "documents": self._build_documents_query(level),
            }
            for level, foreign_key in enumerate(self._joins)
        ]
        return [TomlEntry("source", MultilineSql(lines)), key, TomlEntry("watch", watches)]

    def _select_path_column(self, path: AccessPath, table: Table) -> str:
        """Add the column of `path`, which is in `table`, to the select list. Return its name."""
        first, alias = path.columns[0], _get_alias(path.ancestor_level)
        conditions = naming.build_owner_conditions(table, first, alias)
        if path.ancestor_level == 0 and len(path.columns) == 1 and not conditions:
            self._selected[first.name] = f"t.{first.sql}"
            return first.name
        self._has_computed_columns = True
        is_plain_name = len(path.columns) == 1 and _PLAIN_ID.fullmatch(first.normalized_name)
        name = first.normalized_name if is_plain_name else "scope"
        while name in self._selected or any(column.name == name for column in self._table.columns):
            name = f"{'active' if conditions else 'parent'}_{name}"
        expression = build_scope_sql(path.columns, alias)
        if conditions:
            expression = f"CASE WHEN {' AND '.join(conditions)} THEN {expression} END"
        self._selected[name] = f"{expression} AS {name}"
        return name

    def _build_join(self, level: int) -> str:
        foreign_key = self._joins[level - 1]
        on = " AND ".join(
            f"{_get_alias(level)}.{target.sql} = {_get_alias(level - 1)}.{column.sql}"
            for column, target in zip(foreign_key.columns, foreign_key.target_columns, strict=True)
        )
        return f"JOIN {foreign_key.target.sql} {_get_alias(level)} ON {on}"

    def _build_documents_query(self, level: int) -> str:
        """Return `watch.documents` for the parent of the table at `level`: its descendants'
        keys.
        """
        foreign_key = self._joins[level]
        references = ", ".join(
            f"{_get_alias(level)}.{column.sql}" for column in foreign_key.columns
        )
        condition = f"{references} = ANY(:keys)"
        if len(foreign_key.columns) > 1:
            parts = ", ".join(
                f"(k ->> {index})::{column.type}"
                for index, column in enumerate(foreign_key.target_columns)
            )
            condition = f"({references}) IN (SELECT {parts} FROM unnest(:keys::jsonb[]) k)"
        key = ", ".join(f"t.{column.sql}" for column in self._table.key)
        joins = map(self._build_join, range(1, level + 1))
        return " ".join([f"SELECT {key} FROM {self._table.sql} t", *joins, f"WHERE {condition}"])


def _build_visibility_conditions(table: Table, alias: str, is_shared: bool) -> list[str]:
    """Return SQL conditions that exclude deleted rows and, if `is_shared`, unpublished ones."""
    conditions = naming.build_unset_conditions(table, naming.DELETED_COLUMN, alias)
    if is_shared:
        conditions += naming.build_unset_conditions(table, naming.PRIVATE_COLUMN, alias)
        published_columns = table.find_columns(naming.PUBLISHED_COLUMN, "boolean")
        conditions += [f"{alias}.{column.sql} IS NOT FALSE" for column in published_columns]
        for column in naming.find_time_columns(table, naming.PUBLISHED_COLUMN):
            conditions.append(naming.build_flag_condition(column, alias, is_set=True))
    return conditions

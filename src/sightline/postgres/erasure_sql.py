"""The SQL that decides which erasure rules cover a document.

`select_covering_rules` is the one definition of coverage. The recheck, the worker and the triggers
each apply it to their own rows.
"""

from collections.abc import Iterable, Sequence

from psycopg.sql import quote

from sightline.config.sql_lexer import replace_placeholders, wrap_in_parentheses
from sightline.postgres.columns import (
    INTEGER,
    TEXT,
    Column,
    build_key_sql,
    build_normalized_key_sql,
)
from sightline.postgres.query_loader import load_template
from sightline.postgres.search_queries import Coverage
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.surfaces import BaseTable, ErasureSchema, SurfaceRecords
from sightline.postgres.triggers import ResolvedWatch

_PLAIN_KEYS = (INTEGER, TEXT, "pg_catalog.varchar")
# The arguments of sightline.add_tombstones, from `doc` joined to `select_covering_rules`.
_TOMBSTONE_ARRAYS = (
    "array_agg(covering.rule_id), array_agg({key}), "
    "array_agg(covering.parent_surface), array_agg(covering.parent_key)"
)


def get_schema(records: SurfaceRecords, surface: str) -> ErasureSchema:
    schema = records[surface].erasure_schema
    assert schema
    return schema


def select_covering_rules(
    records: SurfaceRecords, surface: str, is_newer: str | None = None
) -> str:
    """Return SQL for the `rule_id`, `parent_surface` and `parent_key` of each rule on `doc`.

    A parent counts only through its tombstones; `select_ancestry` reaches further.
    `is_newer` replaces the SQL that tells whether `doc` was created after the filter rule `r`.
    """
    schema, aliases = get_schema(records, surface), _format_list(records[surface].names)
    key = _format_key(schema)
    branches = [
        "SELECT t.rule_id, t.parent_surface, t.parent_key FROM sightline.tombstone t "
        f"WHERE t.surface IN {aliases} AND t.key = {key}"
    ]
    # A row whose time is in the future, or unknown, may be older than the rule.
    is_newer = is_newer or (
        f"{schema.definition.timestamp_sql} BETWEEN extract(epoch FROM r.created_at) * 1000000 + 1 "
        "AND extract(epoch FROM clock_timestamp()) * 1000000"
    )
    branches += (
        f"SELECT r.id, NULL, NULL FROM sightline.erasure_rule r WHERE r.surface IN {aliases} "
        f"AND r.field = {quote(column.name)} AND r.value = {_format_match(column, column)} "
        f"AND ({is_newer}) IS NOT TRUE"
        for column in schema.filter_columns
    )
    branches += (
        "SELECT t.rule_id, t.surface, t.key FROM sightline.tombstone t "
        f"WHERE t.surface IN {_format_list(records[parent].names)} "
        f"AND t.key = {_format_match(column, _get_key_column(records, parent, column))}"
        for parent, column in schema.parent_columns.items()
    )
    return (
        f"(SELECT * FROM ({' UNION ALL '.join(branches)} OFFSET 0) matched "
        f"WHERE matched.rule_id <> ALL({_select_exemptions(records, surface)}))"
    )


def build_coverage(records: SurfaceRecords, surface: str) -> Coverage:
    """Return the SQL with which a recheck applies the rules in its own statement."""
    parents = [
        f"sightline.has_indirect_rules({quote(parent)})"
        for parent in get_schema(records, surface).parent_columns
        if records[parent].has_source
    ]
    return Coverage(
        is_uncovered=f"NOT EXISTS {select_covering_rules(records, surface)}",
        is_complete=f"(SELECT NOT ({' OR '.join(parents) or 'false'}))",
    )


def select_ancestry(records: SurfaceRecords, surface: str, include_hidden: bool) -> Statement:
    """Return the statement for each bound key's rules and parents.

    Its columns are the key, the covering rule ids, the exempted rule ids, and for each parent
    surface the document's parent keys, or NULL if no rule can cover those indirectly.
    """
    schema = get_schema(records, surface)
    parents = [
        f"CASE WHEN (SELECT sightline.has_indirect_rules({quote(parent)})) "
        f"THEN {_format_values(column, _get_key_column(records, parent, column))} END"
        for parent, column in schema.parent_columns.items()
    ]
    columns = [
        build_normalized_key_sql(schema.key),
        f"ARRAY(SELECT rule_id FROM {select_covering_rules(records, surface)} covering)",
        _select_exemptions(records, surface),
        *parents,
    ]
    rows = _select_rows(schema, schema.definition.key_condition_sql, include_hidden)
    return Statement(f"SELECT {', '.join(columns)} FROM {rows}")


def insert_tombstones(records: SurfaceRecords, surface: str, include_hidden: bool) -> Statement:
    """Return the statement that adds the bound keys' tombstones, dated `:requested_at` or now."""
    schema = get_schema(records, surface)
    return Statement(
        f"SELECT sightline.add_tombstones({quote(surface)}, "
        "coalesce(:requested_at, clock_timestamp()), "
        f"{_TOMBSTONE_ARRAYS.format(key=build_normalized_key_sql(schema.key))}) "
        f"FROM {_select_rows(schema, schema.definition.key_condition_sql, include_hidden)}, "
        f"LATERAL {select_covering_rules(records, surface)} covering HAVING count(*) > 0"
    )


def select_matching_keys(records: SurfaceRecords, surface: str, column: Column) -> str:
    """Return SQL for the `key` of each row whose `column` holds one of `:match_values`."""
    schema = get_schema(records, surface)
    values = (
        f"ARRAY(SELECT sightline.parsed(value, NULL::{column.type}) "
        "FROM unnest(:match_values::text[]) value)"
    )
    conditions = [column.build_any_condition(values)]
    for parent, parent_column in schema.parent_columns.items():
        key = _get_key_column(records, parent, column)
        # Such a key has several text representations. No index serves this comparison.
        if (
            parent_column == column
            and column.textual
            and key.type not in (column.type, *_PLAIN_KEYS)
        ):
            conditions.append(f"{_format_values(column, key)} && :match_values::text[]")
    rows = _select_rows(schema, f"({' OR '.join(conditions)})", include_hidden=True)
    return f"SELECT {build_normalized_key_sql(schema.key)} AS key FROM {rows}"


def build_match_function(records: SurfaceRecords, surface: str) -> str | None:
    """Return the body of a function from a column's name and values to the matching keys.

    It handles only the filter columns that no watched table has, such as computed or joined ones.
    No trigger sees their old values, so `erase_where` must list their rows before these can change.
    """
    if not records[surface].has_source:
        return None
    schema = get_schema(records, surface)
    branches = [
        f"IF $1 = {quote(column.name)} THEN RETURN (SELECT array_agg(key) FROM ("
        + replace_placeholders(select_matching_keys(records, surface, column), lambda _: "$2")
        + ") matches); END IF;"
        for column in schema.filter_columns
        if not any(_is_copied(schema, table, column) for table in schema.tables)
    ]
    body = f"#variable_conflict use_column\nBEGIN {' '.join(branches)} RETURN NULL; END"
    return body if branches else None


def count_covered(records: SurfaceRecords, surface: str) -> Statement:
    """Return a read-only statement that counts the documents that `:rule_id` covers."""
    return Statement(
        f"SELECT count(*) FROM {get_schema(records, surface).definition.from_sql} WHERE EXISTS ("
        f"SELECT FROM {select_covering_rules(records, surface)} c WHERE rule_id = :rule_id::uuid)"
    )


def build_trigger_blocks(
    records: SurfaceRecords, surface: str, captures: Sequence[ResolvedWatch]
) -> dict[ResolvedWatch, str]:
    return {
        capture: _build_trigger_block(records, surface, table)
        for table in get_schema(records, surface).tables
        for capture in captures
        if (capture.table, capture.key, capture.documents) == (table.name, table.key, None)
    }


def _build_trigger_block(records: SurfaceRecords, surface: str, table: BaseTable) -> str:
    """Return the part of `table`'s trigger that adds tombstones for rows which stop matching.

    An application often erases an author and anonymizes their rows in one transaction, before the
    worker has seen the rule. It is empty where no rule can test a column of `table`.
    """
    schema = get_schema(records, surface)
    if not any(
        _is_copied(schema, table, column)
        for column in (*schema.filter_columns, *schema.parent_columns.values())
    ):
        return ""
    old, new = (_select_table_rows(schema, table, rows) for rows in ("old_rows", "new_rows"))
    # A deleted row needs a tombstone only to carry the rule to its dependents.
    is_parent = any(
        surface in records[parent].names
        for record in records.values()
        for parent in record.erase_with
    )
    changed_rows, is_newer = f"{old} EXCEPT {new}", None
    if schema.time and schema.filter_columns and not _is_copied(schema, table, schema.time):
        # Any update may change the time, which is unknown here. Once the rule's tasks are done,
        # each older row has its tombstone, so a row that is still indexed is a newer one.
        changed_rows = (
            f"SELECT * FROM ({old}) doc "
            f"WHERE {build_key_sql(schema.key)} IN (SELECT unnest(changed))"
        )
        is_newer = (
            "NOT EXISTS (SELECT FROM sightline.erasure_task WHERE rule_id = r.id) AND EXISTS ("
            "SELECT FROM sightline.index i JOIN sightline.receipt d ON d.index_id = i.id "
            f"WHERE i.surface = {quote(surface)} "
            f'AND d.key = ({build_key_sql(schema.key)}) COLLATE "C")'
        )
    return load_template("tombstone_block").substitute(
        surface=quote(surface),
        operations="'UPDATE', 'DELETE'" if is_parent else "'UPDATE'",
        arrays=_TOMBSTONE_ARRAYS.format(key=build_normalized_key_sql(schema.key)),
        old_rows=old,
        changed_rows=changed_rows,
        covering=select_covering_rules(records, surface, is_newer),
    )


def _is_copied(schema: ErasureSchema, table: BaseTable, column: Column) -> bool:
    return column.name in table.columns or column in schema.key


def _select_rows(schema: ErasureSchema, condition: str, include_hidden: bool) -> str:
    """Return SQL for the relation `doc`: the rows of `source` that meet `condition` and, if
    `include_hidden`, the rows of its tables that it excludes now and may return later."""
    columns = ", ".join(column.to_sql() for column in (*schema.key, *schema.columns))
    selects = [f"SELECT {columns} FROM {schema.definition.from_sql} WHERE {condition}"]
    same_key = " AND ".join(f"{part.to_sql('visible')} = {part.to_sql()}" for part in schema.key)
    selects += (
        f"SELECT {columns} FROM ({_select_table_rows(schema, table, table.name)}) doc "
        f"WHERE {condition} "
        f"AND NOT EXISTS (SELECT FROM {wrap_in_parentheses(schema.source)} visible "
        f"WHERE {same_key})"
        for table in schema.tables
        if include_hidden
    )
    return f"({' UNION ALL '.join(selects)}) doc"


def _select_table_rows(schema: ErasureSchema, table: BaseTable, relation: str) -> str:
    """Return SQL for `relation`, which has `table`'s columns, under the source's column names."""
    key = [
        f"{own.to_sql('base')}{'' if own.type == part.type else f'::{part.type}'} "
        f"AS {quote_identifier(part.name)}"
        for own, part in zip(table.key, schema.key, strict=True)
    ]
    others = [
        (
            f"base.{quote_identifier(table.columns[column.name])}"
            if column.name in table.columns
            else f"NULL::{column.type}{'[]' * column.array}"
        )
        + f" AS {quote_identifier(column.name)}"
        for column in schema.columns
    ]
    return f"SELECT {', '.join(key + others)} FROM {relation} base"


def _select_exemptions(records: SurfaceRecords, surface: str) -> str:
    return (
        "ARRAY(SELECT x.rule_id FROM sightline.erasure_exemption x "
        f"WHERE x.surface IN {_format_list(records[surface].names)} "
        f"AND x.key = {_format_key(get_schema(records, surface))})"
    )


def _get_key_column(records: SurfaceRecords, parent: str, default: Column) -> Column:
    schema = records[parent].erasure_schema if parent in records else None
    return schema.key[0] if schema else default


def _format_key(schema: ErasureSchema) -> str:
    return f'({build_normalized_key_sql(schema.key)}) COLLATE "C"'


def _format_value(value: str, column: Column, target: Column) -> str:
    """Return SQL for the canonical text of `value`, an element of `column`, in `target`'s type."""
    if column.type != target.type:
        value = f"sightline.parsed({column.build_text_sql(value)}, NULL::{target.type})"
    return f'({target.build_normalized_sql(value)}) COLLATE "C"'


def _format_values(column: Column, target: Column) -> str:
    if column.array:
        element = _format_value("element", column, target)
        return f"ARRAY(SELECT {element} FROM unnest({column.to_sql()}) element)"
    return f"ARRAY[{_format_value(column.to_sql(), column, target)}]"


def _format_match(column: Column, target: Column) -> str:
    """Return SQL for the right side of an equality with any of `column`'s values."""
    if column.array:
        return f"ANY({_format_values(column, target)})"
    return _format_value(column.to_sql(), column, target)


def _format_list(names: Iterable[str]) -> str:
    return f"({', '.join(map(quote, names))})"

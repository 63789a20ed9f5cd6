"""Checks that a `source` has a unique key, and that every table it indexes is watched."""

from collections.abc import Iterator

from sightline.errors import BadConfig, quote_value
from sightline.install import query_plans
from sightline.install.findings import Diagnostic
from sightline.install.resolve import ResolvedSurface
from sightline.postgres import catalog, probes
from sightline.postgres.errors import PostgresError, describe_error, is_query_canceled, is_row_error
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.transaction import Transaction


def check_watches(tx: Transaction, resolved: ResolvedSurface) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each way in which `source` can change without firing a trigger."""
    definition = resolved.definition
    full_plan = catalog.explain_generic_plan(tx, Statement(f"SELECT * FROM {definition.from_sql}"))
    if full_plan["Node Type"] == "Limit":
        hint = "A row can then leave the source without firing its trigger. Use WHERE."
        yield Diagnostic("warning", "source has a LIMIT or an OFFSET.", hint)
    watched_tables = {watch.table for watch in resolved.watches}
    indexed_tables = _find_indexed_tables(tx, resolved)
    for table in resolved.dependencies.tables:
        root = catalog.get_partition_root(tx, table)
        if watched_tables.isdisjoint((table, root)):
            yield _describe_unwatched_table(tx, table, is_indexed=root in indexed_tables)
    for function in resolved.dependencies.functions:
        hint = "Any table that it reads needs a watch."
        yield Diagnostic("note", f"source calls {function}().", hint)


def check_key_uniqueness(tx: Transaction, resolved: ResolvedSurface) -> Iterator[Diagnostic]:
    """Raise `BadConfig` if the key is not unique. Warn if no unique index guarantees it."""
    table, source_tables = resolved.table, resolved.dependencies.tables
    key_names = [column.name for column in resolved.definition.key]
    key_label = f"({', '.join(key_names)})"
    if table and _has_unique_index(tx, table.name, key_names):
        return
    if table and table.is_plain_table:
        columns = ", ".join(map(quote_identifier, key_names))
        raise BadConfig(
            f"key: {key_label} is not unique: {table.name} has no unique index on it.",
            f"Choose another key, or run: CREATE UNIQUE INDEX ON {table.name} ({columns});",
        )
    quarantine_hint = "A document with a duplicate key is quarantined."
    try:
        duplicate_key = probes.find_duplicate_key(tx, resolved.definition)
    except PostgresError as error:
        if not (is_row_error(error) or is_query_canceled(error)):
            raise
        message = f"could not prove that the key is unique: {describe_error(error)}."
        yield Diagnostic("warning", message, quarantine_hint)
        return
    if duplicate_key is not None:
        raise BadConfig(
            f"key: {key_label} is not unique: several rows have {quote_value(duplicate_key)}.",
            "Source must return one row per document: aggregate what it joins.",
        )
    if len(source_tables) == 1:
        [(name, columns_read)] = source_tables.items()
        if set(key_names) <= set(columns_read or ()) and not _has_unique_index(tx, name, key_names):
            message = f"no unique index on {name} keeps {key_label} unique."
            yield Diagnostic("warning", message, quarantine_hint)


def _find_indexed_tables(tx: Transaction, resolved: ResolvedSurface) -> set[str]:
    """Return the tables on which the rows or the indexed columns of `source` depend."""
    # The planner removes the joins and subqueries that only produce other columns.
    definition = resolved.definition
    columns = ", ".join(column.to_sql() for column in definition.indexed_columns)
    statement = Statement(f"SELECT {columns} FROM {definition.from_sql}")
    plan = catalog.explain_generic_plan(tx, statement)
    return {query_plans.get_scanned_table(tx, scan) for scan in query_plans.iter_scans(plan)}


def _describe_unwatched_table(tx: Transaction, table: str, *, is_indexed: bool) -> Diagnostic:
    relation = catalog.find_relation(tx, table)
    if relation and relation.kind == "m":
        return Diagnostic("note", f"source reads {table}.", relation.watch_hint)
    message = f"source reads {table}, and nothing watches it."
    if not is_indexed:
        return Diagnostic("note", message, "That is fine: nothing from it is indexed.")
    if relation and not relation.supports_triggers:
        return Diagnostic("warning", message, relation.watch_hint)
    return Diagnostic(
        "warning", message, "Its changes will not reach the index: add it to 'watch'."
    )


def _has_unique_index(tx: Transaction, table: str, key_names: list[str]) -> bool:
    return any(
        index.is_unique and set(index.columns) <= set(key_names)
        for index in catalog.list_indexes(tx, table)
    )

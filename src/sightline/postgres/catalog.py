"""Query the catalog about the application's relations and SQL. Nothing here persists a change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from uuid import uuid4

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.postgres.columns import INTEGER, Column
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("catalog")
# Widened, so that a migration from int to bigint needs no new index.
_NARROW_INTEGERS = ("pg_catalog.int2", "pg_catalog.int4")
_WATCH_HINTS = {
    "m": "A materialized view needs no watch: each REFRESH resyncs the surface.",
    "f": "A foreign table cannot be watched: run `sightline reconcile --full` after it changes.",
}


class Relation(NamedTuple):
    """A table, view, materialized view or foreign table."""

    name: str  # qualified and quoted
    supports_triggers: bool
    is_plain_table: bool  # it has no partitions or children, and is not a partition
    kind: str  # pg_class.relkind

    @property
    def watch_hint(self) -> str:
        """How changes reach the index if this relation supports no triggers."""
        return _WATCH_HINTS.get(self.kind, "Watch the tables that it reads.")


class TableIndex(NamedTuple):
    """A Postgres index."""

    columns: list[str]  # "" for an expression
    is_primary: bool
    is_unique: bool  # false for a partial index


class QueryDependencies(NamedTuple):
    """What a query reads, directly or through views."""

    tables: dict[str, list[str] | None]  # the columns read; None if it may read any
    functions: list[str]  # not immutable, so they may read tables that are not listed
    views: list[str]  # including materialized views


def find_relation(tx: Transaction, table: str) -> Relation | None:
    """Return the relation that the search path resolves `table` to, or None."""
    rows = tx.fetch_rows(_SQL["find_relation"], table=table)
    return Relation(*rows[0]) if rows else None


def list_relation_names(tx: Transaction) -> list[str]:
    """Return the names of the application's tables and views."""
    return [name for (name,) in tx.fetch_rows(_SQL["list_relation_names"])]


def resolve_names(tx: Transaction, names: Iterable[str]) -> dict[str, str]:
    """Return the schema in which the search path finds each relation or function in `names`."""
    return dict(tx.fetch_rows(_SQL["resolve_names"], names=format_array(sorted(names))))


def has_object(tx: Transaction, schema: str, name: str) -> bool:
    """Return whether `schema` contains a relation or a function called `name`."""
    return bool(tx.fetch_value(_SQL["has_object"], schema=schema, name=name))


def get_partition_root(tx: Transaction, table: str) -> str:
    """Return the qualified name of `table`'s topmost partitioned ancestor, or else its own."""
    return str(tx.fetch_value(_SQL["get_partition_root"], table=table))


def describe_columns(tx: Transaction, query: str) -> list[Column]:
    """Return the result columns of `query`, with domains and arrays reduced to their base type."""
    name_and_oids = tx.describe_columns(wrap_in_parentheses(query))
    base_types = {
        oid: tx.fetch_rows(_SQL["get_base_type"], oid=oid)[0]
        for oid in {oid for _, oid in name_and_oids}
    }
    return [
        Column(name, INTEGER if type_name in _NARROW_INTEGERS else type_name, is_array, is_text)
        for name, oid in name_and_oids
        for type_name, is_array, is_text in [base_types[oid]]
    ]


def find_column_origins(tx: Transaction, query: str) -> dict[str, tuple[str, str]]:
    """Return the table and the column that each of `query`'s columns copies, if any."""
    probe = f"SELECT * FROM {wrap_in_parentheses(query)} probe LIMIT 0"
    cursor = tx.connection.execute(probe.encode(), prepare=False)
    assert cursor.pgresult and cursor.description
    return {
        column.name: origin
        for index, column in enumerate(cursor.description)
        for origin in tx.fetch_rows(
            _SQL["get_column_origin"],
            table_oid=cursor.pgresult.ftable(index),
            column_number=cursor.pgresult.ftablecol(index),
        )
    }


def list_indexes(tx: Transaction, table: str) -> list[TableIndex]:
    """Return the valid indexes of `table`."""
    return [TableIndex(*row) for row in tx.fetch_rows(_SQL["list_indexes"], table=table)]


@contextmanager
def create_probe_view(tx: Transaction, query: str) -> Iterator[None]:
    """Create the temporary view sightline_probe, so that pg_depend lists what `query` reads.

    It is rolled back after the block: a lasting view would block the application's migrations.
    """
    with tx.begin_savepoint(keep=False):
        subquery = wrap_in_parentheses(query)
        tx.execute_script(f"CREATE TEMPORARY VIEW sightline_probe AS SELECT 1 FROM {subquery} doc")
        yield


def find_dependencies(tx: Transaction, query: str) -> QueryDependencies:
    with create_probe_view(tx, query):
        rows = tx.fetch_rows(_SQL["list_probe_dependencies"])
    return QueryDependencies(
        tables={name: columns for kind, name, columns in rows if kind == "table"},
        functions=[name for kind, name, _ in rows if kind == "function"],
        views=[name for kind, name, _ in rows if kind == "view"],
    )


def has_only_array_parameters(tx: Transaction, statement: Statement) -> bool:
    """Return whether Postgres infers an array type for every parameter of `statement`."""
    name = _prepare_statement(tx, statement)
    result = tx.fetch_value(_SQL["has_only_array_parameters"], name=name)
    tx.execute_script(f"DEALLOCATE {name}")
    return result is not False  # NULL if it has no parameters


def explain_generic_plan(tx: Transaction, statement: Statement) -> dict[str, Any]:
    """Return the generic plan of `statement`, with an index scan wherever one is possible."""
    name = _prepare_statement(tx, statement)
    parameter_count = len(statement.parameter_names)
    arguments = f"({', '.join(['NULL'] * parameter_count)})" if parameter_count else ""
    with tx.begin_savepoint(keep=False):
        tx.execute_script(
            "SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off; "
            "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; "
            "SET LOCAL enable_partition_pruning = off"
        )
        [(plans,)] = tx.execute_script(f"EXPLAIN (VERBOSE, FORMAT JSON) EXECUTE {name}{arguments}")
        tx.execute_script(f"DEALLOCATE {name}")
    return dict(plans[0]["Plan"])


def _prepare_statement(tx: Transaction, statement: Statement) -> str:
    """Prepare `statement` under a unique name, and return the name."""
    name = f"sightline_{uuid4().hex}"
    tx.execute_script(f"PREPARE {name} AS {statement.sql}")
    return name

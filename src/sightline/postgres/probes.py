"""Read-only test queries that `check` runs on the application's SQL and rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.errors import BadConfig, suggest_name
from sightline.postgres import catalog
from sightline.postgres.columns import Column, build_key_sql
from sightline.postgres.errors import is_query_canceled, is_row_error
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.transaction import Transaction

_NARROW_INTEGER_OIDS = [psycopg.postgres.types[name].oid for name in ("int2", "int4")]
_SAMPLE_SIZE = 1000
_ROW_BY_ROW_SAMPLE_SIZE = 25
_OVERFLOWING_VALUE = re.compile(r"\d(\.\d+)?e\+\d+")


@contextmanager
def attribute_errors(tx: Transaction, setting: str) -> Iterator[None]:
    """Run the block in a savepoint, and raise invalid SQL as a `BadConfig` that names `setting`."""
    try:
        with tx.begin_savepoint():
            yield
    except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
        hint = error.diag.message_hint
        if isinstance(error, psycopg.errors.IndeterminateDatatype):
            hint = "Cast the placeholder there, as in :actor::text."
        elif isinstance(error, psycopg.errors.UndefinedTable) and not hint:
            missing_table = "".join((error.diag.message_primary or "").split('"')[1:2])
            hint = suggest_name(missing_table, catalog.list_relation_names(tx))
        raise BadConfig(f"{setting}: {error.diag.message_primary or error}.", hint) from None


def try_explain_plan(tx: Transaction, statement: Statement) -> dict[str, Any] | None:
    """Return the generic plan of `statement`, or None if it is invalid or not permitted."""
    try:
        with tx.begin_savepoint():
            return catalog.explain_generic_plan(tx, statement)
    except (psycopg.DataError, psycopg.ProgrammingError):
        return None


def has_invalid_datetime(tx: Transaction, query: str) -> bool:
    """Return whether `query` has a literal that fails to parse as a date or time."""
    try:
        with tx.begin_savepoint():
            tx.describe_columns(wrap_in_parentheses(query))
    except (psycopg.DataError, psycopg.ProgrammingError) as error:
        # Other types, such as enums, also validate their literals.
        return isinstance(error, psycopg.errors.InvalidDatetimeFormat)
    return False


def is_narrow_integer(tx: Transaction, query: str, column_name: str) -> bool:
    """Return whether `query`'s column `column_name` is a smallint or an integer."""
    type_oids = dict(tx.describe_columns(wrap_in_parentheses(query)))
    return type_oids[column_name] in _NARROW_INTEGER_OIDS


def contains_value(tx: Transaction, table: str, column: Column, value: str) -> bool | None:
    """Return whether `table` has `value` in `column`, or None if `value` is not of its type."""
    condition = column.build_any_condition(":values")
    statement = Statement(f"SELECT EXISTS (SELECT FROM {table} doc WHERE {condition})")
    rows = tx.find_rows(statement, {"values": format_array([value])})
    return rows[0][0] if rows else None


def find_duplicate_key(tx: Transaction, definition: IndexDefinition) -> str | None:
    """Return a key that several rows of `source` have, or None. This scans all of `source`."""
    columns = ", ".join(column.to_sql() for column in definition.key)
    with tx.begin_savepoint():
        rows = tx.execute_script(
            f"SELECT {build_key_sql(definition.key)} FROM {definition.from_sql} "
            f"WHERE ROW({columns}) IS NOT NULL GROUP BY {columns} HAVING count(*) > 1 LIMIT 1"
        )
    return next((key for (key,) in rows), None)


def sample_magnitudes(tx: Transaction, definition: IndexDefinition, expression: str) -> list[float]:
    """Return absolute values of `expression` in some rows of `source`.

    NULL, zero and infinity are omitted. The list is empty after a row error or a timeout.
    """
    value = f"abs(({expression})::float8)"
    query = f"SELECT {value} FROM {definition.from_sql} WHERE {value} NOT IN (0, 'Infinity', 'NaN')"
    try:
        try:
            with tx.begin_savepoint():
                return [number for (number,) in tx.execute_script(f"{query} LIMIT {_SAMPLE_SIZE}")]
        except psycopg.DataError:
            with tx.begin_savepoint():
                return list(_sample_row_by_row(tx, definition, query))
    except psycopg.Error as error:
        if is_row_error(error) or is_query_canceled(error):
            return []
        raise


def _sample_row_by_row(tx: Transaction, definition: IndexDefinition, query: str) -> Iterator[float]:
    """Yield the result of `query` for one key at a time, skipping rows that raise data errors.

    Microseconds overflow to_timestamp(), whose error message then contains the value.
    """
    key_rows = tx.execute_script(
        f"SELECT {build_key_sql(definition.key)} FROM {definition.from_sql} "
        f"LIMIT {_ROW_BY_ROW_SAMPLE_SIZE}"
    )
    statement = Statement(f"{query} AND {definition.key_condition_sql}")
    for key in [key for (key,) in key_rows if key is not None]:
        try:
            with tx.begin_savepoint():
                rows = tx.fetch_rows(statement, **definition.bind_keys([key]))
        except psycopg.errors.DatetimeFieldOverflow as error:
            if match := _OVERFLOWING_VALUE.search(error.diag.message_primary or ""):
                yield float(match[0])
        except psycopg.DataError:
            continue
        else:
            yield from (number for (number,) in rows)

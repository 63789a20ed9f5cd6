"""Catalog lookups that validate a `source` and access cases."""

from typing import NamedTuple

from sightline.postgres.query_loader import load_queries
from sightline.postgres.transaction import Transaction

_SQL = load_queries("validation")


class ColumnName(NamedTuple):
    table: str  # qualified and quoted
    column: str


def list_function_bodies(tx: Transaction, schema: str | None, name: str) -> list[str]:
    """Return the bodies of the application's SQL and PL/pgSQL functions called `name`.

    If `schema` is None, the search path resolves `name`.
    """
    rows = tx.fetch_rows(_SQL["list_function_bodies"], schema=schema, name=name)
    return [body for (body,) in rows]


def list_referenced_columns(tx: Transaction, name: ColumnName) -> list[ColumnName]:
    """Return the columns at which the chains of foreign keys from the column `name` end."""
    rows = tx.fetch_rows(_SQL["list_referenced_columns"], **name._asdict())
    return [ColumnName(*row) for row in rows]


def list_conventional_user_columns(tx: Transaction) -> list[ColumnName]:
    """Return the unique columns of tables with names such as `users` and `auth_user`."""
    return [ColumnName(*row) for row in tx.fetch_rows(_SQL["list_conventional_user_columns"])]


def is_fully_readable(tx: Transaction, name: ColumnName) -> bool:
    """Return whether the current role can read the column `name` in every row."""
    return bool(tx.fetch_value(_SQL["is_fully_readable"], **name._asdict()))


def format_qualified_name(tx: Transaction, schema: str, name: str) -> str:
    """Return `schema`.`name`, quoted only where Postgres requires it."""
    return str(tx.fetch_value(_SQL["format_qualified_name"], schema=schema, name=name))

"""PostgREST's pre-request function, which rejects a user by raising an exception."""

from collections.abc import Iterable
from functools import lru_cache

import psycopg

from sightline.postgres.pipeline import Step
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.transaction import Transaction

_SQL = load_queries("roles")
# PL/pgSQL errors, invalid authorization, and PostgREST's codes that select an HTTP status.
_REJECTION_SQLSTATES = ("P0", "28", "PT", "PGRST")


def read_configured_functions(tx: Transaction, role: str) -> list[str]:
    """Return the values of `pgrst.db_pre_request` that apply to `role` in this database."""
    return [name for (name,) in tx.fetch_rows(_SQL["list_pre_request_functions"], role=role)]


def build_steps(function_names: Iterable[str | None]) -> list[Step]:
    """Return the steps that set the request settings and call each distinct function."""
    calls = [_build_call(name) for name in dict.fromkeys(function_names) if name]
    return [Step(statement, {}, False) for statement in (_SQL["set_request"], *calls) if calls]


def is_rejection(error: psycopg.Error) -> bool:
    """Return whether the function raised `error` deliberately, with any SQLSTATE."""
    is_explicit_raise = error.diag.source_function == "exec_stmt_raise"
    return is_explicit_raise or (error.sqlstate or "").startswith(_REJECTION_SQLSTATES)


@lru_cache
def _build_call(function_name: str) -> Statement:
    """As in PostgREST, the name is case-sensitive and its first dot ends the schema name."""
    return Statement(f"SELECT {'.'.join(map(quote_identifier, function_name.split('.', 1)))}()")

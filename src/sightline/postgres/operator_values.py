"""Runs an operator's `suggest` query."""

import re
from functools import lru_cache

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_reader import SqlUser, fetch_declared_rows
from sightline.postgres.statement import Statement, is_storable
from sightline.postgres.transaction import Transaction

_LIKE_SYNTAX = re.compile(r"[\\%_]")


@lru_cache(maxsize=256)
def build_suggest_statement(suggest_sql: str) -> Statement:
    """Return the statement for the first `:value_count` values of `suggest_sql`, in its order."""
    return Statement(
        f"SELECT found.value::text FROM {wrap_in_parentheses(suggest_sql)} found(value) "
        "WHERE found.value IS NOT NULL LIMIT :value_count::int"
    )


def fetch_operator_values(
    tx: Transaction,
    user: SqlUser,
    policies: SurfacePolicies | None,
    suggest_sql: str,
    prefix: str,
    limit: int,
) -> list[str]:
    """Return up to `limit` values of `suggest_sql`. `:prefix` is `prefix`, escaped for LIKE."""
    if not is_storable(prefix):
        return []
    values = {"prefix": _LIKE_SYNTAX.sub(r"\\\g<0>", prefix), "value_count": limit}
    rows = fetch_declared_rows(tx, user, policies, build_suggest_statement(suggest_sql), values)
    return [value for (value,) in rows]

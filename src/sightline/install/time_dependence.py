"""Rejects a `source` whose rows or indexed columns depend on the current time.

No trigger fires when time passes, so the index would miss the change. The analysis reads the query
plan, in which Postgres has expanded views and removed the columns that are not indexed.
"""

import re
from collections.abc import Iterable

from sightline.config.sql_lexer import tokenize_sql, wrap_in_parentheses
from sightline.errors import BadConfig
from sightline.postgres import catalog, probes, validation
from sightline.postgres.expressions import find_function_calls, list_plan_expressions
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import Statement
from sightline.postgres.transaction import Transaction

_STABLE_EQUIVALENTS = {"clock_timestamp": "now()", "timeofday": "now()::text"}
_CLOCK_FUNCTIONS = ("now", "transaction_timestamp", "statement_timestamp", *_STABLE_EQUIVALENTS)
_CLOCK_KEYWORD = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?", re.IGNORECASE)
_RELATIVE_DATE = re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.IGNORECASE)
# Matches the space-separated tokens that follow a string which is cast to a date or time type.
_TEMPORAL_CAST = re.compile(r'(:: "(text|cstring)" (\) )?)?:: "(date|time(stamp)?(tz)?)"')


def reject_time_dependent_source(tx: Transaction, definition: IndexDefinition) -> None:
    """Raise `BadConfig` if the rows or indexed columns of `source` depend on the clock."""
    source = _replace_volatile_calls(tx, definition)
    plan = catalog.explain_generic_plan(tx, _select_indexed_columns(definition, source))
    expressions = list_plan_expressions(plan)
    reference = _find_clock_reference(tx, expressions, set())
    if reference := reference or _find_relative_date(tx, definition, source, expressions):
        raise BadConfig(
            f"source: its rows or indexed columns depend on the current time, through {reference}. "
            "No trigger fires when time passes, so the index would become stale.",
            "Select the column in 'source' and move the condition to access.allow, as in "
            "allow = \"doc.published_at <= now()\". A column that is only in 'show' may use it.",
        )


def _select_indexed_columns(definition: IndexDefinition, source: str) -> Statement:
    columns = ", ".join(column.to_sql() for column in definition.indexed_columns)
    return Statement(f"SELECT {columns} FROM {wrap_in_parentheses(source)} doc")


def _replace_volatile_calls(tx: Transaction, definition: IndexDefinition) -> str:
    """Return `source` with volatile clock functions replaced by their stable equivalents.

    The planner keeps an unused output column if it is volatile, and removes a stable one.
    """
    rewritten = source = definition.source
    for call in reversed(list(find_function_calls(source))):
        if call.is_builtin and call.name in _STABLE_EQUIVALENTS and not call.arguments:
            replacement = _STABLE_EQUIVALENTS[call.name]
            rewritten = rewritten[: call.start] + replacement + rewritten[call.end :]
    if rewritten == source:
        return source
    # A call with no alias determines its column's name, which other SQL may refer to.
    is_valid = probes.try_explain_plan(tx, _select_indexed_columns(definition, rewritten))
    return rewritten if is_valid else source


def _find_clock_reference(
    tx: Transaction, sql_texts: Iterable[str], visited: set[tuple[str | None, str]]
) -> str | None:
    """Return the first reference to the clock, also in the bodies of the functions called."""
    for sql in sql_texts:
        tokens = tokenize_sql(sql)
        for index, (token, start, end) in enumerate(tokens):
            is_qualified = index > 0 and tokens[index - 1][0] == "."
            if _CLOCK_KEYWORD.fullmatch(sql[start:end]) and not is_qualified:
                return sql[start:end].upper()
            if token.startswith("'") and _RELATIVE_DATE.fullmatch(token.strip("' ")):
                following = " ".join(text for text, _, _ in tokens[index + 1 : index + 6])
                if _TEMPORAL_CAST.match(following):
                    return token
        for call in find_function_calls(sql):
            if call.is_builtin and call.name in _CLOCK_FUNCTIONS and not call.arguments:
                return f"{call.name}()"
            if call.is_builtin and call.name == "age" and len(call.arguments) == 1:
                return "age()"
            if (call.schema, call.name) not in visited:
                visited.add((call.schema, call.name))
                bodies = validation.list_function_bodies(tx, call.schema, call.name)
                if reference := _find_clock_reference(tx, bodies, visited):
                    return f"{reference} in {call.name}()"
    return None


def _find_relative_date(
    tx: Transaction, definition: IndexDefinition, source: str, expressions: list[str]
) -> str | None:
    """Return a literal such as 'now' that is parsed as a date or time and affects the plan.

    The parser converts it to a constant, so it is detected by substituting other values.
    """
    for token, start, end in tokenize_sql(source):
        if token.startswith('"') or not _RELATIVE_DATE.search(token):
            continue
        invalid_source, fixed_source = (
            source[:start] + _RELATIVE_DATE.sub(value, token) + source[end:]
            for value in ("invalid", "2001-02-03")
        )
        if probes.has_invalid_datetime(tx, invalid_source):
            plan = probes.try_explain_plan(tx, _select_indexed_columns(definition, fixed_source))
            # There is no plan if the type does not accept a date, as with 'now'::time.
            if plan is None or list_plan_expressions(plan) != expressions:
                return token
    return None

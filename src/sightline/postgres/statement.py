"""SQL with `:name` placeholders, and the quoting of values in generated SQL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import psycopg.sql

from sightline.config.sql_lexer import replace_placeholders


class Statement:
    """SQL whose `:name` placeholders are compiled to positional parameters.

    Each occurrence of a placeholder is a separate parameter, so Postgres infers a type for each.
    """

    def __init__(self, sql: str) -> None:
        self.template = sql
        self.parameter_names: list[str] = []
        self.sql = replace_placeholders(sql, self._add_parameter)

    @cached_property
    def encoded_sql(self) -> bytes:
        """`sql` in UTF-8. Reusing it spares psycopg from encoding and hashing it for each call."""
        return self.sql.encode()

    def _add_parameter(self, name: str) -> str:
        self.parameter_names.append(name)
        parameter = f"${len(self.parameter_names)}"
        return f"({parameter}::jsonb)" if name == "claims" else parameter

    def bind(self, values: Mapping[str, object]) -> list[object]:
        """Return the positional parameters for `values`, which are keyed by placeholder name."""
        return [values[name] for name in self.parameter_names]


@dataclass
class ChangeLog:
    """The statements that a dry run of `install` would apply, in order, with values inlined."""

    statements: list[str] = field(default_factory=list)

    def add_sql(self, sql: str) -> None:
        self.statements.append(sql)

    def add_statement(self, statement: Statement, values: Mapping[str, object]) -> None:
        self.add_sql(replace_placeholders(statement.template, lambda n: quote_literal(values[n])))


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_literal(value: object) -> str:
    return psycopg.sql.quote(value)


def format_array(values: Iterable[str]) -> str:
    """Return `values` as an untyped array literal, several times faster than psycopg's dumper."""
    # Postgres text cannot contain NUL, so it is safe as a temporary separator.
    values = list(values)
    escaped = "\0".join(values).replace("\\", "\\\\").replace('"', '\\"')
    return '{"' + escaped.replace("\0", '","') + '"}' if values else "{}"


def is_storable(text: str) -> bool:
    """Return whether Postgres can store `text`. If not, it cannot be a key or a user id."""
    return re.search("[\0\ud800-\udfff]", text) is None

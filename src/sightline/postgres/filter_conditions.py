"""Builds the SQL that applies a request's filters exactly, for the recheck and for counts.

The SQL refers to the source row as `doc` and calls nothing in the sightline schema, so it also runs
under `access.role`. Its text depends on the structure of the filters, and never on their values.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.config.surface import IndexDeclaration, Predicate
from sightline.postgres.columns import Column
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.statement import format_array

_Bound = tuple[str, bool] | None  # a normalized value, and whether it is inclusive


class SqlFilters(Protocol):
    """The fields of `engines.protocols.Filters` that Postgres applies."""

    @property
    def conditions(self) -> Sequence[tuple[str, Sequence[str], bool]]: ...
    @property
    def before(self) -> int | None: ...
    @property
    def after(self) -> int | None: ...
    @property
    def ranges(self) -> Sequence[tuple[str, _Bound, _Bound, bool]]: ...
    @property
    def excluded_periods(self) -> Sequence[tuple[int, int]]: ...
    @property
    def predicates(self) -> Sequence[tuple[str, bool]]: ...
    @property
    def disjunctions(self) -> Sequence[Sequence["SqlFilters"]]: ...


class FilterSql(NamedTuple):
    """SQL conditions, all of which a row must meet, and the values of their placeholders.

    The conditions may also use `:actor` and `:claims`, which are not in `values`.
    """

    conditions: tuple[str, ...]
    values: dict[str, object]


def build_filter_sql(
    definition: IndexDefinition, declaration: IndexDeclaration, filters: SqlFilters
) -> FilterSql:
    """Return the conditions of `filters`. Their placeholders are named `:filter_N`."""
    builder = _ConditionBuilder(definition, declaration)
    return FilterSql(tuple(builder.iter_conditions(filters)), builder.values)


def build_predicate_condition(definition: IndexDefinition, predicate: Predicate) -> str:
    """Return SQL that tests whether `doc` satisfies `predicate`. It may be NULL."""
    if predicate.keys is None:
        return wrap_in_parentheses(predicate.condition or "")
    key_columns = ", ".join(column.to_sql() for column in definition.key)
    return f"({key_columns}) IN {wrap_in_parentheses(predicate.keys)}"


class _ConditionBuilder:
    def __init__(self, definition: IndexDefinition, declaration: IndexDeclaration) -> None:
        self.values: dict[str, object] = {}
        self._definition = definition
        self._predicates = declaration.predicates

    def iter_conditions(self, filters: SqlFilters) -> Iterator[str]:
        definition = self._definition
        for name, values, negated in filters.conditions:
            placeholder = self._bind_value(format_array(values))
            yield _apply_negation(self._get_column(name).build_any_condition(placeholder), negated)
        for name, lower, upper, negated in filters.ranges:
            yield _apply_negation(self._build_range(self._get_column(name), lower, upper), negated)
        if filters.before is not None:
            yield f"{definition.timestamp_sql} < {self._bind_value(filters.before)}::int8"
        if filters.after is not None:
            yield f"{definition.timestamp_sql} > {self._bind_value(filters.after)}::int8"
        for period in filters.excluded_periods:
            bounds = " AND ".join(f"{self._bind_value(time)}::int8" for time in period)
            yield _apply_negation(f"{definition.timestamp_sql} BETWEEN {bounds}", True)
        for name, negated in filters.predicates:
            condition = build_predicate_condition(definition, self._predicates[name])
            yield _apply_negation(condition, negated)
        for disjunction in filters.disjunctions:
            operands = (" AND ".join(self.iter_conditions(item)) or "true" for item in disjunction)
            yield f"({' OR '.join(operands)})"

    def _build_range(self, column: Column, lower: _Bound, upper: _Bound) -> str:
        """Return SQL that tests whether `column`, or one element of it, is within both bounds."""
        operand = "element" if column.array else column.to_sql()
        comparisons = " AND ".join(
            f"{operand} {operator}{'=' * bound[1]} {self._bind_value(bound[0])}::{column.type}"
            for operator, bound in ((">", lower), ("<", upper))
            if bound
        )
        if column.array:
            return f"EXISTS (SELECT FROM unnest({column.to_sql()}) element WHERE {comparisons})"
        return f"({comparisons})"

    def _get_column(self, filter_name: str) -> Column:
        return dict(self._definition.filters)[filter_name]

    def _bind_value(self, value: object) -> str:
        """Store `value` under a new name, and return its placeholder."""
        name = f"filter_{len(self.values)}"
        self.values[name] = value
        return f":{name}"


def _apply_negation(condition: str, negated: bool) -> str:
    """Return `condition` or, if `negated`, its negation, which a NULL passes."""
    return f"({condition}) IS NOT TRUE" if negated else condition

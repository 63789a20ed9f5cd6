"""Derives the watches of a queryset from the equalities that relate its tables to its model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.db.models.expressions import Col
from django.db.models.sql import Query
from django.db.models.sql.datastructures import Join

from sightline.config.surface import Watch
from sightline.contrib.django.settings import get_connection
from sightline.postgres.statement import quote_identifier


class _Column(NamedTuple):
    alias: str
    name: str
    is_unique: bool = False


_Equality = tuple[_Column, _Column]


class _Table(NamedTuple):
    """One use of a table, whose `column` equals `parent_column` or else is the document's key."""

    name: str
    column: str
    parent: "_Table | None" = None
    parent_column: str = ""

    def build_watch(self) -> Watch:
        # A deleted row joins nothing, so the query starts from its parent.
        documents = self.parent and self.parent.build_query(self.parent_column, "= ANY(:keys)")
        return Watch(table=self.name, column=(self.column,), documents=documents)

    def build_query(self, column: str, predicate: str) -> str:
        """Return SQL for the keys of the documents that have a row whose `column` passes."""
        sql = (
            f"SELECT {quote_identifier(self.column)} FROM {self.name} "
            f"WHERE {quote_identifier(column)} {predicate}"
        )
        return self.parent.build_query(self.parent_column, f"IN ({sql})") if self.parent else sql


def list_watches(queryset: QuerySet[Any]) -> list[Watch]:
    """Return a watch for each table of `queryset`, of its joins and of its related subqueries."""
    query, options = queryset.query, queryset.model._meta
    root = _Table(_quote_table(options.db_table), options.pk.column)
    tables = [root, *_iter_tables(query, {query.base_table: root}, [])]
    return [table.build_watch() for table in dict.fromkeys(tables)]


def _iter_tables(
    query: Any, outer_tables: dict[str, _Table], outer_equalities: list[_Equality]
) -> Iterator[_Table]:
    """Yield the tables of `query` and its subqueries that equalities relate to `outer_tables`."""
    tables = dict(outer_tables)
    equalities = [*_iter_join_equalities(query), *outer_equalities, *_iter_equalities(query.where)]
    pairs = [pair for left, right in equalities for pair in ((left, right), (right, left))]
    while pair := next(
        (
            (known, new)
            for known, new in pairs
            if known.alias in tables and new.alias not in tables and new.alias in query.alias_map
        ),
        None,
    ):
        known, new = pair
        parent, name = tables[known.alias], _quote_table(query.alias_map[new.alias].table_name)
        is_same_row = new.is_unique and (name, new.name) == (parent.name, known.name)
        tables[new.alias] = parent if is_same_row else _Table(name, new.name, parent, known.name)
        yield tables[new.alias]
    for expression in (query.where, *query.annotation_select.values()):
        for subquery, subquery_equalities in _iter_subqueries(expression):
            yield from _iter_tables(subquery, tables, subquery_equalities)


def _iter_join_equalities(query: Any) -> Iterator[_Equality]:
    for alias, join in query.alias_map.items():
        if isinstance(join, Join) and query.alias_refcount[alias]:
            parent_column, column = join.join_cols[0]
            yield _Column(join.parent_alias, parent_column), _Column(alias, column)


def _iter_equalities(condition: Any) -> Iterator[_Equality]:
    """Yield the equalities of two columns that `condition` implies."""
    if getattr(condition, "connector", None) == "AND" and not condition.negated:
        for child in condition.children:
            yield from _iter_equalities(child)
    elif getattr(condition, "lookup_name", None) == "exact":
        yield from _list_column_equality(condition.lhs, condition.rhs)


def _iter_subqueries(expression: Any) -> Iterator[tuple[Query, list[_Equality]]]:
    """Yield each outermost subquery, with the equality that `column IN (subquery)` tests."""
    if isinstance(expression, Query):
        yield expression, []
    elif getattr(expression, "lookup_name", None) == "in" and _is_plain_query(expression.rhs):
        yield expression.rhs, _list_column_equality(expression.lhs, expression.rhs.select[0])
    elif hasattr(expression, "get_source_expressions"):
        for child in expression.get_source_expressions():
            yield from _iter_subqueries(child)


def _is_plain_query(value: Any) -> bool:
    """Return whether `value` is a query for one column, in which no row displaces another."""
    return (
        isinstance(value, Query)
        and len(value.select) == 1
        and not (value.is_sliced or value.distinct_fields or value.combinator)
    )


def _list_column_equality(*operands: Any) -> list[_Equality]:
    """Return the equality of the two `operands`, or nothing unless both are columns."""
    if not all(isinstance(operand, Col) for operand in operands):
        return []
    left, right = (_Column(item.alias, item.target.column, item.target.unique) for item in operands)
    return [(left, right)]


def _quote_table(name: str) -> str:
    return str(get_connection().ops.quote_name(name))  # `db_table` may have a schema in quotes.

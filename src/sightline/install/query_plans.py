"""Traverses EXPLAIN output, and finds the tables that are fully scanned for lack of an index."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sightline.postgres import catalog
from sightline.postgres.statement import quote_identifier
from sightline.postgres.transaction import Transaction

PlanNode = dict[str, Any]
_IDENTIFIER = r'(?:"(?:[^"]|"")+"|\w+)'
_CAST = r"(?:\)::[\w ]+)?"
# A value that varies between executions: a parameter, or another table's column.
_VARIABLE = rf"(?:ANY )?\(*(?:\$\d+|InitPlan|{_IDENTIFIER}\.{_IDENTIFIER})"
_KEY_ARRAY_CONDITION = re.compile(r"= ANY \(+\$1\b")


class MissingIndex(NamedTuple):
    table: str
    column: str | None  # None if the query compares an expression


def iter_nodes(node: PlanNode) -> Iterator[PlanNode]:
    """Yield `node` and its descendants, depth first."""
    yield node
    for child in node.get("Plans", ()):
        yield from iter_nodes(child)


def iter_scans(plan: PlanNode) -> Iterator[PlanNode]:
    """Yield the nodes of `plan` that read a table."""
    return (node for node in iter_nodes(plan) if "Relation Name" in node)


def get_scanned_table(tx: Transaction, scan: PlanNode) -> str:
    """Return the table that `scan` reads or, for a partition, its root table."""
    return catalog.get_partition_root(tx, _format_relation(scan))


def find_missing_indexes(tx: Transaction, plan: PlanNode) -> Iterator[MissingIndex]:
    """Yield each table that `plan` filters or joins on a column that leads no index."""
    join_filters = " ".join(node.get("Join Filter", "") for node in iter_nodes(plan))
    for scan in iter_scans(plan):
        indexes = catalog.list_indexes(tx, _format_relation(scan))
        leading_columns = {index.columns[0] for index in indexes}  # "" for an expression
        index_condition = f"{scan.get('Index Cond', '')} {scan.get('Recheck Cond', '')}".strip()
        row_filter, alias = scan.get("Filter", ""), scan["Alias"]
        key_conditions = [c for c in row_filter.split(" AND ") if _KEY_ARRAY_CONDITION.search(c)]
        # The key array is applied as a filter, after the rows were found by some other path.
        filters_by_keys = bool(key_conditions) and "$" not in index_condition
        if filters_by_keys:
            columns = _find_compared_columns(alias, " ".join(key_conditions))
        elif "" in leading_columns and index_condition:
            continue
        else:
            columns = _find_compared_columns(alias, f"{index_condition} {row_filter}")
            columns = columns or _find_compared_columns(alias, join_filters)
        if leading_columns.isdisjoint(columns) and (columns or filters_by_keys):
            yield MissingIndex(get_scanned_table(tx, scan), next(iter(columns), None))


def _format_relation(scan: PlanNode) -> str:
    return f"{quote_identifier(scan['Schema'])}.{quote_identifier(scan['Relation Name'])}"


def _find_compared_columns(alias: str, conditions: str) -> list[str]:
    """Return the columns of `alias` that `conditions` compare with a parameter or a column."""
    column = rf'(?<![\w"])"?{re.escape(alias)}"?\.({_IDENTIFIER})'
    names = re.findall(rf"{column}{_CAST} (?:=|&&|@>) {_VARIABLE}", conditions)
    names += re.findall(rf"{_VARIABLE}\)*(?:::[\w ]+)? = \(?{column}", conditions)
    return [name.strip('"') for name in names]

"""Finds the table columns that determine a query's rows and some of its output columns.

pg_depend lists every column that a query mentions, even if only an unused output column does. So
this reads the analyzed query, through subqueries, CTEs, views and UNION ALL. Unlike a plan, that
does not vary with statistics, indexes or constraints.
"""

from collections.abc import Iterable
from typing import Any

from sightline.postgres import catalog
from sightline.postgres.columns import Column
from sightline.postgres.node_tree import Node, parse_node_tree
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("catalog")
_PROBE_VIEW = "pg_temp.sightline_probe"
# Only a reference makes the expressions in these fields live. Those in any other field always are.
_ON_DEMAND_FIELDS = {"targetList", "cteList", "subquery", "joinaliasvars"}


def find_live_columns(
    tx: Transaction, from_sql: str, columns: Iterable[Column]
) -> set[tuple[str, str]]:
    """Return the table and name of each column on which the rows or `columns` of `from_sql` depend.

    `from_sql` has the alias `doc`. The result is incomplete if `QueryDependencies` says that the
    query may read any column.
    """
    row = ", ".join(column.to_sql() for column in columns)
    with catalog.create_probe_view(tx, f"SELECT FROM {from_sql} WHERE ROW({row}) IS NULL"):
        analysis = _Analysis(tx)
        analysis.get_view(_PROBE_VIEW)
    oids, numbers = (format_array(item[index] for item in analysis.columns) for index in (0, 1))
    return set(tx.fetch_rows(_SQL["list_column_names"], table_oids=oids, column_numbers=numbers))


class _Analysis:
    def __init__(self, tx: Transaction) -> None:
        self.columns: set[tuple[str, str]] = set()  # the table's OID and the column's number
        self._tx = tx
        self._views: dict[str, _QueryLevel] = {}

    def get_view(self, view: str) -> "_QueryLevel":
        """Return the query of `view`, which is a name or an OID, with its rows marked live."""
        if view not in self._views:
            [(oid, tree)] = self._tx.fetch_rows(_SQL["get_view_tree"], view=view)
            level = _QueryLevel(self, parse_node_tree(tree)[0], None)
            # Before Postgres 16, a view's range table has entries for the view itself.
            self._views[view] = self._views[oid] = level
            level.mark_rows()
        return self._views[view]


class _QueryLevel:
    """One QUERY node. `parent` is the query in which it is nested."""

    def __init__(self, analysis: _Analysis, query: Node, parent: "_QueryLevel | None") -> None:
        self._analysis = analysis
        self._query = query
        self._parent = parent
        self._range_table: list[Node] = query["rtable"] or []
        self._targets: dict[str, Node] = {item["resno"]: item for item in query["targetList"] or ()}
        self._children: dict[int, _QueryLevel] = {}  # by the id of their node
        self._live_outputs: set[str] = set()

    def mark_rows(self) -> None:
        """Mark what determines which rows the query has."""
        self._mark_expression(_list_eager_values(self._query))
        for entry in self._range_table:
            self._find_producer(entry)
        # A set-returning function multiplies rows, and most set operations compare whole rows.
        needs_all = self._query["hasTargetSRFs"] == "true" or not _is_union_all(
            self._query["setOperations"]
        )
        for number, target in self._targets.items():
            if needs_all or target["ressortgroupref"] != "0":  # in DISTINCT, GROUP or ORDER BY
                self.mark_output(number)

    def mark_output(self, number: str) -> None:
        """Mark what determines the output column `number`."""
        if number in self._live_outputs or number not in self._targets:
            return
        self._live_outputs.add(number)
        self._mark_expression(self._targets[number]["expr"])
        if self._query["setOperations"]:  # The target refers only to the first operand.
            for entry in self._range_table:
                if entry.get("subquery"):
                    self._get_child(entry["subquery"]).mark_output(number)

    def mark_all_outputs(self) -> None:
        for number in self._targets:
            self.mark_output(number)

    def _mark_expression(self, value: Any) -> None:
        if isinstance(value, list):
            for item in value:
                self._mark_expression(item)
        elif not isinstance(value, dict):
            return
        elif value[""] == "VAR":
            level = self._get_ancestor(value["varlevelsup"])
            level._mark_column(level._range_table[int(value["varno"]) - 1], value["varattno"])
        elif value[""] == "QUERY":
            self._get_child(value).mark_all_outputs()
        else:
            self._mark_expression(_list_eager_values(value))

    def _mark_column(self, entry: Node, number: str) -> None:
        """Mark the column `number` of the range table's `entry`."""
        if producer := self._find_producer(entry):
            producer.mark_output(number)
        elif entry.get("joinaliasvars"):
            self._mark_expression(entry["joinaliasvars"][int(number) - 1])
        elif "relid" in entry:
            self._analysis.columns.add((entry["relid"], number))

    def _find_producer(self, entry: Node) -> "_QueryLevel | None":
        """Return the subquery, view or CTE that the range table's `entry` reads, if any."""
        if entry.get("subquery"):
            return self._get_child(entry["subquery"])
        if entry.get("relkind") == "v":
            return self._analysis.get_view(entry["relid"])
        if "ctename" not in entry:
            return None
        level = self._get_ancestor(entry["ctelevelsup"])
        cte = next(item for item in level._query["cteList"] if item["ctename"] == entry["ctename"])
        producer = level._get_child(cte["ctequery"])
        if cte["cterecursive"] == "true":  # CYCLE and SEARCH read its columns by name.
            producer.mark_all_outputs()
        return producer

    def _get_child(self, query: Node) -> "_QueryLevel":
        """Return the level of the nested `query`, with its rows marked live."""
        if id(query) not in self._children:
            child = self._children[id(query)] = _QueryLevel(self._analysis, query, self)
            child.mark_rows()
        return self._children[id(query)]

    def _get_ancestor(self, distance: str) -> "_QueryLevel":
        level = self
        for _ in range(int(distance)):
            assert level._parent
            level = level._parent
        return level


def _list_eager_values(node: Node) -> list[Any]:
    return [value for name, value in node.items() if name not in _ON_DEMAND_FIELDS]


def _is_union_all(operation: Node | None) -> bool:
    """Return whether the tree of set operations `operation` compares no rows. It may be None."""
    if operation is None or operation[""] != "SETOPERATIONSTMT":
        return True
    operands = operation["larg"], operation["rarg"]
    return not operation["groupClauses"] and all(map(_is_union_all, operands))

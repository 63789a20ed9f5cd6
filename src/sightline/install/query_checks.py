"""Plans each query of a surface under the role that will run it, which also validates the SQL."""

from collections.abc import Iterator

from sightline.config.sql_lexer import wrap_in_parentheses
from sightline.errors import BadConfig
from sightline.install import query_plans
from sightline.install.epoch_units import validate_time_values
from sightline.install.findings import Diagnostic
from sightline.install.resolve import ResolvedSurface
from sightline.install.row_security import list_roles, switch_role
from sightline.install.time_dependence import reject_time_dependent_source
from sightline.postgres import catalog, role_queries, search_queries, source_queries
from sightline.postgres.filter_conditions import build_predicate_condition
from sightline.postgres.probes import attribute_errors
from sightline.postgres.statement import Statement, quote_identifier
from sightline.postgres.transaction import Transaction

LabeledQuery = tuple[str, Statement]
# Only validated. Their table scans are analyzed as part of another query.
_ALLOW, _KEY_OR_FILTERS, _CONTENT = _VALIDATE_ONLY = ("access.allow", "key or filters", "chunks")


def check_queries(
    tx: Transaction, resolved: ResolvedSurface, active_sql: str | None
) -> Iterator[Diagnostic]:
    """Raise `BadConfig` for an invalid query, and warn of each missing index."""
    access = resolved.declaration.access
    reader_roles: list[str | None] = [*list_roles(access)] or [None]
    queries: list[tuple[str | None, LabeledQuery]] = [
        (None, query) for query in _iter_internal_queries(resolved, active_sql)
    ]
    queries += [
        (role, query) for role in reader_roles for query in _iter_user_queries(resolved, active_sql)
    ]
    labels_by_missing_index: dict[query_plans.MissingIndex, dict[str, None]] = {}
    for role, (label, statement) in queries:
        with attribute_errors(tx, label), switch_role(tx, access, role):
            plan = catalog.explain_generic_plan(tx, statement)
            _reject_runtime_failures(tx, label, statement, plan)
        if label in _VALIDATE_ONLY:
            continue
        for missing_index in query_plans.find_missing_indexes(tx, plan):
            labels_by_missing_index.setdefault(missing_index, {})[label] = None
    with attribute_errors(tx, "source"):
        reject_time_dependent_source(tx, resolved.definition)
        time_findings = list(validate_time_values(tx, resolved.definition))
    yield from time_findings
    for (table, column), labels in labels_by_missing_index.items():
        hint = "Index the key's expression, or use a plain column."
        if column:
            hint = f"CREATE INDEX ON {table} ({quote_identifier(column)});"
        message = f"a missing index causes a full scan of {table} in {', '.join(labels)}."
        yield Diagnostic("warning", message, hint)


def _iter_internal_queries(
    resolved: ResolvedSurface, active_sql: str | None
) -> Iterator[LabeledQuery]:
    """Yield the queries that run under Sightline's own role."""
    definition = resolved.definition
    yield "source", source_queries.select_documents(definition, 1)
    if active_sql:
        yield "auth.active", Statement(f"SELECT {wrap_in_parentheses(active_sql)} IS TRUE")
    for watch in resolved.watches:
        if watch.documents:
            expansion = Statement(source_queries.build_expansion_query(definition, watch.documents))
            yield f"watch.documents of {watch.table}", expansion
    yield (
        _KEY_OR_FILTERS,
        source_queries.select_key_page(definition, definition.from_sql, is_first_page=False),
    )


def _iter_user_queries(resolved: ResolvedSurface, active_sql: str | None) -> Iterator[LabeledQuery]:
    """Yield the queries that run on behalf of a user.

    Each fragment comes before the recheck that contains it, so that an error names its setting.
    """
    definition, declaration = resolved.definition, resolved.declaration
    access = declaration.access
    for path in access.access_paths:
        if path.scopes:
            yield "access.scopes", Statement(f"SELECT ARRAY{wrap_in_parentheses(path.scopes)}")
    if access.version:
        yield (
            "access.version",
            Statement(f"SELECT {search_queries.build_access_version_sql(access.version)}"),
        )
    if access.allow:
        condition = wrap_in_parentheses(access.allow)
        yield _ALLOW, Statement(f"SELECT {condition} IS TRUE FROM {definition.from_sql}")
    yield (
        "the recheck",
        search_queries.build_recheck_statement(definition, declaration, 1, active_sql),
    )
    for name, operator in declaration.operators.items():
        if operator.filter and operator.lookup:
            lookup = search_queries.build_lookup_statement(
                definition, access, operator.filter, operator.lookup
            )
            yield f"operators.{name}.lookup", lookup
        if operator.suggest:
            suggest = Statement(f"SELECT * FROM {wrap_in_parentheses(operator.suggest)} found")
            yield f"operators.{name}.suggest", suggest
    for name, predicate in declaration.predicates.items():
        label = f"predicates.{name}"
        if predicate.keys:
            yield (
                label,
                search_queries.build_predicate_keys_statement(definition, access, predicate, 1),
            )
        conditions = [f"({build_predicate_condition(definition, predicate)}) IS TRUE"]
        yield (
            label,
            search_queries.build_recheck_statement(
                definition, declaration, 1, active_sql, conditions
            ),
        )
    all_filters = [column.build_any_condition(":values") for _, column in definition.filters]
    yield (
        _KEY_OR_FILTERS,
        search_queries.build_recheck_statement(definition, declaration, 1, active_sql, all_filters),
    )
    if access.role:
        yield (
            "access.scopes",
            Statement(f"SELECT {search_queries.build_grants_sql(definition, access)}"),
        )
        yield _CONTENT, role_queries.build_contents_statement(definition, 1)


def _reject_runtime_failures(
    tx: Transaction, label: str, statement: Statement, plan: query_plans.PlanNode
) -> None:
    """Raise for a `statement` that can be planned but would fail when it is executed."""
    if any(node["Node Type"] == "LockRows" for node in query_plans.iter_nodes(plan)):
        raise BadConfig(
            f"{label} locks rows, but must be read-only.", "Remove FOR UPDATE or FOR SHARE."
        )
    if label.startswith("watch.documents") and not catalog.has_only_array_parameters(tx, statement):
        raise BadConfig(
            f"{label} uses :keys as a scalar, but it is an array.", "Write = ANY(:keys)."
        )
    if label == "access.version" and not statement.parameter_names:
        tx.fetch_rows(statement)  # This raises if the query returns one row per user.

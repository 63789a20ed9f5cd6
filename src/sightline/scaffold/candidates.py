"""Decide whether an inferred access rule is uncertain, and list the rules that may replace it."""

from collections.abc import Iterator
from typing import NamedTuple

from sightline.postgres.introspection import Columns, Table
from sightline.scaffold import naming
from sightline.scaffold.access import AccessPath, InferredRule, RuleInferrer
from sightline.scaffold.membership import UserModel, build_scope_sql, get_columns_in_key_order


class Candidate(NamedTuple):
    """A possible entry of `access.any`. With no `scopes_sql`, the column has an owner's id."""

    path: AccessPath
    description: str
    scopes_sql: str | None = None


class _Reference(NamedTuple):
    """The `columns` of the ancestor at `level`, which contain the key of `group`."""

    level: int
    columns: Columns
    group: Table


def list_doubts(table: Table, rule: InferredRule, user_model: UserModel) -> list[str]:
    """Return each reason why `rule` may not be the application's own rule for `table`."""
    tables = rule.list_tables(table)
    memberships = [membership for path in rule.access_paths for membership in path.memberships]
    doubts = [f"{m.table.name} {m.doubt}" for m in memberships if m.doubt]
    doubts += (
        f"{restriction.name} may restrict {ancestor.name}"
        for ancestor in tables
        for restriction in user_model.restriction_tables.get(ancestor, ())
    )
    # Whatever a group's own columns say, its members may read it.
    non_group_tables = tables[: rule.shared_level_count or (0 if memberships else 1)]
    doubts += (
        f"{ancestor.name}.{column.name} may select who reads a row"
        for ancestor in non_group_tables
        for column in ancestor.find_columns(naming.AUDIENCE_COLUMN)
    )
    if not naming.PERSONAL_TABLE.fullmatch(table.normalized_name):
        doubts += (
            f"{ancestor.name}.{column.name} references a parent in any of several tables"
            for ancestor in non_group_tables
            for column in ancestor.find_columns(naming.POLYMORPHIC_PARENT_COLUMN)
            if naming.is_polymorphic(ancestor, column)
        )
    if memberships:
        doubts += _iter_group_doubts(table, rule, user_model)
    return list(dict.fromkeys(doubts))


def _iter_group_doubts(table: Table, rule: InferredRule, user_model: UserModel) -> Iterator[str]:
    """Yield the reasons why another group, or an owner, may decide instead of the rule's group."""
    [path] = rule.access_paths
    references = list(_iter_references(table, rule))
    group = next((r.group for r in references if r[:2] == path[:2]), None)
    if group is None:  # A tenant that has no table.
        return
    enclosing_groups = {group, *(r.group for r in references if r.level > path.ancestor_level)}
    enclosing_groups |= {foreign_key.target for foreign_key in group.foreign_keys}
    if naming.PARTICIPANT_TABLE.fullmatch(path.memberships[0].table.normalized_name):
        enclosing_groups = {group}  # Participants may be only the subscribers among its readers.
    for other in dict.fromkeys(reference.group for reference in references):
        is_tenant = naming.OUTERMOST_TENANT_TABLE.fullmatch(other.normalized_name)
        if user_model.memberships.get(other) and other not in enclosing_groups and not is_tenant:
            yield f"both {group.name} and {other.name} have members"
    if rule.shared_level_count and rule.ancestors and user_model.find_user_columns(table):
        parent = rule.ancestors[0]
        # A schema that declares no column NOT NULL says nothing by omitting it.
        has_required_columns = any(
            column.is_not_null and column.kind != "boolean" and column not in table.key
            for column in table.columns
        )
        if has_required_columns and any(column.may_be_null for column in parent.columns):
            yield f"a row need not belong to any of {parent.target.name}"


def list_candidates(
    table: Table, rule: InferredRule, rule_inferrer: RuleInferrer, user_model: UserModel
) -> list[Candidate]:
    """Return the ways in which a user may be related to a row of `table`, the nearest first."""
    candidates: dict[object, Candidate] = {}
    for level, columns, group in _iter_references(table, rule):
        path = AccessPath(level, columns)
        for description, scopes_sql in _iter_group_scopes(group, user_model):
            candidates.setdefault(scopes_sql, Candidate(path, description, scopes_sql))
    for path in rule.access_paths:
        for membership in path.memberships:
            description = f"The users in {membership.table.name}."
            candidates.setdefault(
                membership.scopes_sql, Candidate(path, description, membership.scopes_sql)
            )
    owners, creators = rule_inferrer.find_owner_columns(table)
    owner_paths = [AccessPath(0, (column,)) for column in owners + creators]
    for path in owner_paths + [path for path in rule.access_paths if not path.memberships]:
        column = path.columns[0]
        table_name = rule.list_tables(table)[path.ancestor_level].name
        candidates[column] = Candidate(path, f"The user in {table_name}.{column.name}.")
    return list(candidates.values())


def _iter_references(table: Table, rule: InferredRule) -> Iterator[_Reference]:
    """Yield `table` itself, and each table that it or one of its joined ancestors references."""
    yield _Reference(0, table.key, table)
    for level, ancestor in enumerate(rule.list_tables(table)):
        for foreign_key in ancestor.foreign_keys:
            is_child = naming.CHILD_REFERENCE_COLUMN.fullmatch(
                foreign_key.columns[-1].normalized_name
            )
            columns = get_columns_in_key_order(foreign_key)
            if columns and foreign_key.target is not table and not is_child:
                yield _Reference(level, columns, foreign_key.target)


def _iter_group_scopes(group: Table, user_model: UserModel) -> Iterator[tuple[str, str]]:
    """Yield a description and a query for each set of rows of `group` that a user may read."""
    for membership in user_model.memberships.get(group, ()):
        if membership.user_column:
            doubt = f", which {membership.doubt}" if membership.doubt else ""
            yield f"The users in {membership.table.name}{doubt}.", membership.scopes_sql
    is_tenant = naming.TENANT_TABLE.fullmatch(group.normalized_name)
    if is_tenant or not (user_model.memberships.get(group) and group.is_readable):
        return
    select = f"SELECT {build_scope_sql(group.key, 'g')} FROM {group.sql} g WHERE"
    for pattern, operator in ((naming.PUBLIC_COLUMN, ""), (naming.RESTRICTED_COLUMN, "NOT ")):
        for column in group.find_columns(pattern, "boolean"):
            description = f"Every user, where {operator.lower()}{group.name}.{column.name}."
            yield description, f"{select} {operator}g.{column.sql}"

"""Infer who may read a row: its group's members, the readers of its parent, or its owner.

Of two candidate rules the more restrictive is chosen. No inferred rule admits every user.
"""

from itertools import takewhile
from typing import NamedTuple

from sightline.postgres.introspection import Columns, ForeignKey, Table, TableColumn
from sightline.scaffold import naming
from sightline.scaffold.membership import Membership, UserModel, build_scope_sql

MAX_JOINS = 3
_MAX_DEPTH = 50


class AccessPath(NamedTuple):
    """One alternative of an access rule. `columns` belong to the ancestor at `ancestor_level`."""

    ancestor_level: int
    columns: Columns
    memberships: tuple[Membership, ...] = ()  # if empty, the columns contain an owner's id
    extra_scope_queries: tuple[str, ...] = ()  # further queries for `access.scopes`
    group_depth: int = 0  # the number of the group's ancestors


class InferredRule(NamedTuple):
    """The access rule of one table, which its child tables may inherit."""

    ancestors: tuple[ForeignKey, ...] = ()  # to the parent, then to its parent
    access_paths: tuple[AccessPath, ...] = ()
    # True even if the owner cannot be inferred, so that no child table gets a wider rule.
    is_restricted: bool = False
    # The number of tables, from this one upwards, that inherit a group from a parent or tenant.
    shared_level_count: int = 0

    def list_tables(self, table: Table) -> list[Table]:
        """Return `table`, whose rule this is, and the ancestors that a source may join."""
        return [table, *(foreign_key.target for foreign_key in self.ancestors[:MAX_JOINS])]


class RuleInferrer:
    """Infer and cache the rule of each table, from its own columns and its parents' rules."""

    def __init__(self, user_model: UserModel) -> None:
        self._user_model = user_model
        self._rules: dict[Table, InferredRule] = {}

    def get_rule(self, table: Table, depth: int = 0) -> InferredRule:
        """Return the rule of `table`. `depth` is the recursion depth, limited to `_MAX_DEPTH`."""
        if table not in self._rules and depth < _MAX_DEPTH:
            # A provisional rule, for a cycle of foreign keys that returns to this table.
            memberships = self._user_model.memberships.get(table, [])
            self._rules[table] = InferredRule(
                (), _build_member_paths(table, memberships, [], 0), is_restricted=True
            )
            self._rules[table] = self._infer_rule(table, depth)
        return self._rules.get(table, InferredRule(is_restricted=True))

    def _infer_rule(self, table: Table, depth: int) -> InferredRule:
        """Return the first rule that applies to `table`, in the order of docs/how-to/init.md."""
        parents = [
            (foreign_key, self.get_rule(foreign_key.target, depth + 1))
            for foreign_key in self._list_parents(table)
        ]
        foreign_key, parent_rule = max(
            parents, key=lambda parent: _rank_parent(table, *parent), default=(None, InferredRule())
        )
        ancestors = _build_ancestors(table, foreign_key, parent_rule) if foreign_key else ()
        owners, creators = self.find_owner_columns(table)
        if memberships := self._user_model.memberships.get(table):
            return InferredRule(
                ancestors, _build_member_paths(table, memberships, owners, len(ancestors)), True
            )
        owner_paths = tuple(AccessPath(0, (column,)) for column in owners or creators)
        if owners and naming.PERSONAL_TABLE.fullmatch(table.normalized_name):
            return InferredRule(ancestors, owner_paths, True)
        inherited_paths = (
            tuple(_derive_child_path(path, foreign_key) for path in parent_rule.access_paths)
            if foreign_key
            else ()
        )
        inherited_paths = tuple(
            path
            for path in inherited_paths
            if path.ancestor_level <= min(MAX_JOINS, len(ancestors))
        )
        if any(path.memberships for path in inherited_paths):
            return InferredRule(
                ancestors, inherited_paths, True, parent_rule.shared_level_count + 1
            )
        if not parent_rule.is_restricted and (tenant_path := self._find_tenant_path(table)):
            return InferredRule(ancestors, (tenant_path,), True, 1)
        # The creator of a category does not own the rows that other users add to it.
        if owners:
            inherited_paths = tuple(
                path
                for path in inherited_paths
                if not naming.CREATOR_COLUMN.fullmatch(path.columns[0].normalized_name)
            )
        paths = tuple(dict.fromkeys(owner_paths + inherited_paths))
        return InferredRule(
            ancestors,
            paths,
            bool(paths) or parent_rule.is_restricted,
            parent_rule.shared_level_count + 1 if inherited_paths else 0,
        )

    def _list_parents(self, table: Table) -> list[ForeignKey]:
        """Return the foreign keys through which `table` may inherit a rule."""
        return [
            foreign_key
            for foreign_key in table.foreign_keys
            if foreign_key.target is not table
            and foreign_key.target.is_readable
            and not (
                self._user_model.is_user_table(foreign_key.target)
                or _is_child_reference(table, foreign_key)
            )
        ]

    def find_owner_columns(self, table: Table) -> tuple[list[TableColumn], list[TableColumn]]:
        """Return the columns of the users who own a row, and of those who only created it."""
        user_columns = self._user_model.find_user_columns(table)
        owners, authors, recipients, creators = (
            [column for column in user_columns if pattern.fullmatch(column.normalized_name)]
            for pattern in (
                naming.OWNER_COLUMN,
                naming.AUTHOR_COLUMN,
                naming.RECIPIENT_COLUMN,
                naming.CREATOR_COLUMN,
            )
        )
        if authors:
            # In a table with an author, a user column is the row's subject, not its owner.
            owners = [column for column in owners if column.normalized_name.startswith("owner")]
        if self._user_model.is_user_table(table):
            return [column for column in user_columns if column in table.key], []
        return owners + authors + recipients + (creators if recipients else []), creators

    def _find_tenant_path(self, table: Table) -> AccessPath | None:
        """Return the path through a tenant column that `table` shares with the user table, or
        None.
        """
        for column in table.non_foreign_key_columns:
            if membership := self._user_model.tenant_columns.get(
                (column.normalized_name, column.kind)
            ):
                return AccessPath(0, (column,), (membership,))
        return None


def _build_ancestors(
    table: Table, foreign_key: ForeignKey, parent_rule: InferredRule
) -> tuple[ForeignKey, ...]:
    """Return the foreign keys from `table` upwards, without a cycle or an optional lookup table."""
    if not (foreign_key.is_not_null or parent_rule.is_restricted):
        return ()
    chain = (foreign_key, *parent_rule.ancestors)[:_MAX_DEPTH]
    return tuple(takewhile(lambda key: key.target is not table, chain))


def _is_child_reference(table: Table, foreign_key: ForeignKey) -> bool:
    """Return whether `foreign_key` references a child, as a cookbook's cover_recipe_id does."""
    name = foreign_key.columns[-1].normalized_name
    is_named_after_target = foreign_key.target.normalized_name.endswith(name.removesuffix("_id"))
    is_mutual = any(
        reverse_key.target is table and (reverse_key.is_not_null or not is_named_after_target)
        for reverse_key in foreign_key.target.foreign_keys
    )
    return not foreign_key.is_not_null and bool(
        is_mutual or naming.CHILD_REFERENCE_COLUMN.fullmatch(name)
    )


def _build_member_paths(
    group: Table, memberships: list[Membership], owners: list[TableColumn], depth: int
) -> tuple[AccessPath, ...]:
    """Return the paths that admit the members and the `owners` of a row of `group`."""
    usable_memberships = tuple(membership for membership in memberships if membership.user_column)
    if not usable_memberships:
        return tuple(AccessPath(0, (owner,)) for owner in owners)
    key = build_scope_sql(group.key, "g")
    owner_queries = (
        f"SELECT {key} FROM {group.sql} g WHERE g.{owner.sql} = :actor" for owner in owners
    )
    return (AccessPath(0, group.key, usable_memberships, tuple(owner_queries), depth),)


def _derive_child_path(path: AccessPath, foreign_key: ForeignKey) -> AccessPath:
    """Return the parent's `path` for its child, with no join if `foreign_key` has the columns."""
    column_by_target = dict(zip(foreign_key.target_columns, foreign_key.columns, strict=True))
    if path.ancestor_level == 0 and all(column in column_by_target for column in path.columns):
        return path._replace(columns=tuple(column_by_target[column] for column in path.columns))
    return path._replace(ancestor_level=path.ancestor_level + 1)


def _rank_parent(table: Table, foreign_key: ForeignKey, rule: InferredRule) -> tuple[object, ...]:
    """Return a sort key that prefers the parent with the fewest readers, then the most likely
    one.
    """
    is_in_table_name = foreign_key.target.normalized_name in table.normalized_name
    specificity = max(
        (path.group_depth for path in rule.access_paths if path.memberships), default=None
    )
    if specificity is None:
        # An owned row is either a real parent, or only a label that its owner applied to this row.
        is_parent = (
            is_in_table_name
            or not rule.access_paths
            or (foreign_key.is_not_null and bool(rule.ancestors))
        )
        specificity = _MAX_DEPTH if is_parent else -1
    return (
        rule.is_restricted,
        specificity,
        foreign_key.is_not_null,
        is_in_table_name,
        # Each optional reference on the way to a group makes that group less likely to decide.
        len(rule.ancestors) * (1 if foreign_key.is_not_null else -1),
    )

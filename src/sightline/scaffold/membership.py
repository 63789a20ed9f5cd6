"""Infer the user table, the columns that reference it, and the tables that list groups' members."""

from collections import Counter, defaultdict
from itertools import permutations
from typing import NamedTuple

from sightline.postgres.introspection import Columns, ForeignKey, Table, TableColumn
from sightline.scaffold import naming


class Membership(NamedTuple):
    """A table that relates users to a group. `user_column` is None if it cannot be inferred."""

    table: Table
    user_column: TableColumn | None
    group_columns: Columns  # these contain the group's key
    doubt: str = ""  # why it may grant no access, as a predicate of the table's name
    # Set if `user_column` has the key of a group of users instead, whose members this lists.
    nested: "Membership | None" = None

    @property
    def scopes_sql(self) -> str:
        """The query for `access.scopes`: the groups of which `:actor` is an active member."""
        assert self.user_column
        users = f"IN ({self.nested.scopes_sql})" if self.nested else "= :actor"
        conditions = [
            f"m.{self.user_column.sql} {users}",
            *naming.build_membership_conditions(self.table, "m"),
        ]
        where = " AND ".join(conditions)
        scope = build_scope_sql(self.group_columns, "m")
        return f"SELECT {scope} FROM {self.table.sql} m WHERE {where}"


def build_scope_sql(columns: Columns, alias: str) -> str:
    """Return SQL for `columns` as one scope value, even if they form a composite key."""
    references = ", ".join(f"{alias}.{column.sql}" for column in columns)
    return references if len(columns) == 1 else f"ROW({references})::text"


def get_columns_in_key_order(foreign_key: ForeignKey) -> Columns | None:
    """Return the columns of `foreign_key` that reference its target's key, or None if they do
    not.
    """
    column_by_target = dict(zip(foreign_key.target_columns, foreign_key.columns, strict=True))
    key = foreign_key.target.key
    return (
        tuple(column_by_target[column] for column in key)
        if key and set(key) <= set(column_by_target)
        else None
    )


class UserModel:
    """The users, memberships and tenants that are inferred from the names in `tables`."""

    def __init__(self, tables: list[Table]) -> None:
        self.user_table = _find_user_table(tables)
        # Includes the keys of tables that share the user table's key, such as Supabase's profiles.
        self._user_id_columns = set(self.user_table.key if self.user_table else ())
        self._user_id_columns |= {
            table.key[0]
            for table in tables
            if len(table.key) == 1 and table.key[0] in self.find_user_columns(table)
        }
        self.memberships: dict[Table, list[Membership]] = defaultdict(list)
        self.membership_tables: set[Table] = set()
        self.restriction_tables: dict[Table, list[Table]] = defaultdict(list)
        # Tenants that have no table, by the normalized name and the kind of their column.
        self.tenant_columns: dict[tuple[str, str], Membership] = {}
        for table in tables:
            if foreign_key := self._find_group_reference(table):
                self._add_membership_table(table, foreign_key)
            elif naming.RESTRICTION_TABLE.fullmatch(table.normalized_name):
                for target in dict.fromkeys(
                    foreign_key.target for foreign_key in table.foreign_keys
                ):
                    self.restriction_tables[target].append(table)
        for table in filter(self.is_user_table, tables):
            self._add_tenant_memberships(table)
        for table in tables:
            self._add_group_grants(table)

    def is_user_table(self, table: Table) -> bool:
        """Return whether `table` is keyed by user id."""
        return len(table.key) == 1 and table.key[0] in self._user_id_columns

    def find_user_columns(self, table: Table) -> list[TableColumn]:
        """Return the columns of `table` that contain a user id, by foreign key or by name."""
        referencing_columns = [
            column
            for foreign_key in table.foreign_keys
            for column, target in zip(foreign_key.columns, foreign_key.target_columns, strict=True)
            if target in self._user_id_columns
        ]
        kinds = [self.user_table.key[0].kind] if self.user_table else ["integer", "text", "uuid"]
        return referencing_columns + [
            column
            for column in table.non_foreign_key_columns
            if column.kind in kinds
            and naming.USER_COLUMN.fullmatch(column.normalized_name)
            and not naming.is_polymorphic(table, column)
        ]

    @property
    def active_user_sql(self) -> str | None:
        """The condition for `auth.active`, or None if the user table has no status columns."""
        users = self.user_table
        if not (
            users
            and users.is_readable
            and (conditions := naming.build_active_conditions(users, "u"))
        ):
            return None
        where = " AND ".join([f"u.{users.key[0].sql} = :actor", *conditions])
        return f"EXISTS (SELECT FROM {users.sql} u WHERE {where})"

    def _find_group_reference(self, table: Table) -> ForeignKey | None:
        """Return the foreign key to the group whose members `table` lists, or None.

        Likes and bookmarks have the same columns as memberships and grant nothing, so the table's
        name decides.
        """
        if self.is_user_table(table):
            return None
        words = set(table.normalized_name.split("_"))
        foreign_keys = [
            foreign_key
            for foreign_key in table.foreign_keys
            if not self.is_user_table(foreign_key.target)
        ]
        if naming.MEMBERSHIP_TABLE.fullmatch(table.normalized_name):
            foreign_keys = [
                foreign_key
                for foreign_key in foreign_keys
                if not naming.NON_GROUP_TABLE.fullmatch(foreign_key.target.normalized_name)
            ]
        else:
            join_words = {
                "to",
                "user",
                *naming.GRANT_WORDS,
                *(self.user_table.normalized_name.split("_") if self.user_table else ()),
            }
            foreign_keys = [
                foreign_key
                for foreign_key in foreign_keys
                if words & join_words - naming.GRANT_WORDS
                and words <= join_words | set(foreign_key.target.normalized_name.split("_"))
            ]

        def rank_group(foreign_key: ForeignKey) -> tuple[int, bool]:
            shared_words = words.intersection(foreign_key.target.normalized_name.split("_"))
            return len(shared_words), not naming.TENANT_TABLE.fullmatch(
                foreign_key.target.normalized_name
            )

        return max(foreign_keys, key=rank_group, default=None)

    def _add_membership_table(self, table: Table, foreign_key: ForeignKey) -> None:
        """Record `table` as listing the members of `foreign_key`'s target."""
        user_columns = [
            column
            for column in self.find_user_columns(table)
            if not (
                "by" in column.normalized_name.split("_")
                or naming.CREATOR_COLUMN.fullmatch(column.normalized_name)
            )
        ]
        if len(user_columns) > 1:
            user_columns = [
                column
                for column in user_columns
                if naming.OWNER_COLUMN.fullmatch(column.normalized_name)
            ]
        if not user_columns and naming.ROLE_TABLE.fullmatch(table.normalized_name):
            return  # It defines roles, and assigns them to no user.
        *prefix_words, _ = table.normalized_name.split("_")
        is_named_after_other = prefix_words and not any(
            word in foreign_key.target.normalized_name for word in prefix_words
        )
        if is_named_after_other and table.find_columns(naming.FOLLOW_COLUMN):
            return  # It lists followers, as thread_memberships does for posts.
        group_columns = get_columns_in_key_order(foreign_key)
        user_column = (
            user_columns[0]
            if len(user_columns) == 1 and group_columns and table.is_readable
            else None
        )
        self.memberships[foreign_key.target].append(
            Membership(table, user_column, group_columns or (), _find_doubt(table))
        )
        self.membership_tables.add(table)

    def _add_group_grants(self, table: Table) -> None:
        """Record `table` if it relates rows to groups of users, as category_groups does."""
        words = set(table.normalized_name.split("_")) - naming.GRANT_WORDS - {"to"}
        if len(table.foreign_keys) != 2 or not table.is_readable or self.find_user_columns(table):
            return
        for row_key, group_key in permutations(table.foreign_keys):
            group_name = group_key.target.normalized_name
            group_memberships = [
                membership
                for membership in self.memberships.get(group_key.target, ())
                if membership.user_column and not membership.nested
            ]
            if (
                group_memberships
                and naming.USER_GROUP_TABLE.fullmatch(group_name)
                and words == set(f"{row_key.target.normalized_name}_{group_name}".split("_"))
                and len(get_columns_in_key_order(group_key) or ()) == 1
                and (columns := get_columns_in_key_order(row_key))
            ):
                doubt = f"may grant access through {group_key.target.name}"
                self.memberships[row_key.target].append(
                    Membership(table, group_key.columns[0], columns, doubt, group_memberships[0])
                )
                self.membership_tables.add(table)

    def _add_tenant_memberships(self, user_table: Table) -> None:
        """Record `user_table` as the membership table of each tenant that it references."""
        if not user_table.is_readable:
            return
        for foreign_key in user_table.foreign_keys:
            is_tenant = naming.TENANT_TABLE.fullmatch(
                foreign_key.target.normalized_name
            ) and not self.is_user_table(foreign_key.target)
            if (
                is_tenant
                and foreign_key.target not in self.memberships
                and (group_columns := get_columns_in_key_order(foreign_key))
            ):
                self.memberships[foreign_key.target].append(
                    Membership(user_table, user_table.key[0], group_columns)
                )
        for column in user_table.non_foreign_key_columns:
            if naming.TENANT_COLUMN.fullmatch(
                column.normalized_name
            ) and column.normalized_name.endswith("id"):
                membership = Membership(user_table, user_table.key[0], (column,))
                self.tenant_columns[column.normalized_name, column.kind] = membership


def _find_doubt(table: Table) -> str:
    """Return why the rows of the membership `table` may grant no access, or ""."""
    name = table.normalized_name
    is_explicit = (
        naming.MEMBERSHIP_TABLE.fullmatch(name)
        or naming.GRANT_WORDS.intersection(name.split("_"))
        or table.find_columns(naming.MEMBER_ROLE_COLUMN)
    )
    if table.find_columns(naming.FOLLOW_COLUMN) or (
        table.find_columns(naming.READ_STATE_COLUMN) and not is_explicit
    ):
        return "may only record what users read or follow"
    for column in table.find_columns(naming.STATUS_COLUMN):
        if not naming.list_active_statuses(column):
            return f"may grant access only for some values of {column.name}"
    return ""


def _find_user_table(tables: list[Table]) -> Table | None:
    """Return the table that most likely stores the users, or None."""
    reference_counts = Counter(
        foreign_key.target for table in tables for foreign_key in table.foreign_keys
    )

    def rank_table(table: Table) -> tuple[bool, bool, bool, int]:
        is_supabase = (table.schema, table.name) == ("auth", "users")
        has_exact_name = bool(naming.USER_TABLE.fullmatch(table.normalized_name))
        return (
            is_supabase,
            has_exact_name,
            table.normalized_name.endswith("user"),
            reference_counts[table],
        )

    def is_candidate(table: Table) -> bool:
        if naming.USER_TABLE.fullmatch(table.normalized_name):
            return True
        # A table of customers that each belong to a user is not the user table.
        is_owned = not table.normalized_name.endswith("user") and table.find_columns(
            naming.USER_COLUMN
        )
        has_credentials = naming.USER_LIKE_TABLE.fullmatch(
            table.normalized_name
        ) and table.find_columns(naming.CREDENTIAL_COLUMN)
        return bool(has_credentials and not is_owned)

    return max(
        (table for table in tables if len(table.key) == 1 and is_candidate(table)),
        key=rank_table,
        default=None,
    )

"""Run a statement as the application's role, and return its rows only if row security applied."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sightline.config.sql_lexer import contains_identifier
from sightline.config.surface import IndexDeclaration
from sightline.errors import QueryFailed
from sightline.postgres import pre_request
from sightline.postgres.errors import PostgresError, is_parameter_error, is_row_error
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.pipeline import Row, Step
from sightline.postgres.query_loader import load_queries
from sightline.postgres.statement import Statement, format_array
from sightline.postgres.transaction import Transaction

_SQL = load_queries("roles")


class RowSecurityStatus(NamedTuple):
    """The state of row-level security on one table, for the role that reads it."""

    table: str
    is_enabled: bool
    is_configured: bool  # it is enabled, or the table has policies
    is_active: bool  # for this role
    owner_rights_view: str | None  # a view that reads the table with its owner's privileges

    @property
    def is_enforced(self) -> bool:
        return self.is_active and not self.owner_rights_view

    @property
    def is_bypassed(self) -> bool:
        return self.is_configured and not self.is_enforced


class RoleAttributes(NamedTuple):
    is_superuser: bool
    bypasses_row_security: bool
    session_user: str  # Sightline's own login role


def find_role_attributes(tx: Transaction, role: str) -> RoleAttributes | None:
    """Return the attributes of `role`, or None if it does not exist."""
    rows = tx.fetch_rows(_SQL["get_role_attributes"], role=role)
    return RoleAttributes(*rows[0]) if rows else None


def list_role_fragments(
    declaration: IndexDeclaration, definition: IndexDefinition
) -> list[tuple[str, str]]:
    """Return the setting name and the SQL of each declared fragment that runs as the role."""
    access = declaration.access
    fragments = [
        ("source", definition.source),
        *(("access.scopes", path.scopes) for path in access.access_paths),
        ("access.allow", access.allow),
        ("access.version", access.version),
        *declaration.request_fragments.items(),
    ]
    return [(setting, sql) for setting, sql in fragments if sql]


def list_probed_relations(tx: Transaction) -> list[int]:
    """Return the OIDs of the relations that the view of `catalog.create_probe_view` references."""
    return [oid for (oid,) in tx.fetch_rows(_SQL["list_probed_relations"])]


def list_probed_definers(tx: Transaction) -> list[str]:
    """Return the SECURITY DEFINER functions that the view of `catalog.create_probe_view` calls."""
    return [name for (name,) in tx.fetch_rows(_SQL["list_probed_definers"])]


def find_reachable_relations(tx: Transaction, relation_oids: Iterable[int]) -> str:
    """Return the tables that `relation_oids` are or read, as JSON for `fetch_row_security`."""
    oids = format_array(map(str, relation_oids))
    return json.dumps(tx.fetch_rows(_SQL["list_reachable_relations"], relation_oids=oids))


def fetch_row_security(
    tx: Transaction, role: str, reachable_relations: str
) -> list[RowSecurityStatus]:
    """Return the status of each of `reachable_relations`. Call it inside `use_role` for `role`."""
    rows = tx.fetch_rows(_SQL["get_row_security"], role=role, relations=reachable_relations)
    return [RowSecurityStatus(*row) for row in rows]


@contextmanager
def use_role(tx: Transaction, role: str, claims: str) -> Iterator[None]:
    """Run the block as `role` with the JSON `claims`, and roll it back. `tx` must be explicit."""
    with tx.begin_savepoint(keep=False):
        tx.execute(_SQL["set_role"], role=role, claims=claims)
        yield


class SurfacePolicies:
    """The row-level security that one surface relies on, with its catalog lookups cached."""

    def __init__(self, declaration: IndexDeclaration, definition: IndexDefinition) -> None:
        self.surface = declaration.name
        self._access = declaration.access
        self._sql = "\n".join(sql for _, sql in list_role_fragments(declaration, definition))
        self._reachable_relations: str | None = None
        # By role: the last value read of `pgrst.db_pre_request`. Every pipeline revalidates it.
        self._configured_functions: dict[str, list[str]] = {}

    def get_user_role(self, actor: str | None, claims: str) -> "UserRole":
        """Return the role that `actor` reads as, which is the anonymous role for None."""
        name = self._access.anonymous_role if actor is None else self._access.role
        assert name
        return UserRole(name, claims, self)

    def get_configured_functions(
        self, tx: Transaction, role: str, *, reload: bool = False
    ) -> list[str]:
        """Return the pre-request functions that `pgrst.db_pre_request` sets for `role`."""
        if reload or role not in self._configured_functions:
            self._configured_functions[role] = pre_request.read_configured_functions(tx, role)
        return self._configured_functions[role]

    def build_pre_request_steps(self, configured_functions: list[str]) -> list[Step]:
        """Return the statements that call `configured_functions` and `access.pre_request`."""
        return pre_request.build_steps([*configured_functions, self._access.pre_request])

    def get_reachable_relations(self, tx: Transaction) -> str:
        """Return `find_reachable_relations` for the surface's SQL.

        A read-only transaction cannot create a probe view, so any identifier in the SQL that
        matches a relation's name counts as a reference to it.
        """
        if (relations := self._reachable_relations) is None:
            candidates = tx.fetch_rows(_SQL["find_relations_in_sql"], sql=self._sql)
            oids = [
                oid
                for oid, name, schema, is_visible in candidates
                if contains_identifier(self._sql, name)
                and (is_visible or contains_identifier(self._sql, schema))
            ]
            relations = self._reachable_relations = find_reachable_relations(tx, oids)
        return relations

    def find_catalog_values(self, role: str) -> tuple[str, list[str]] | None:
        """Return the reachable relations and the functions of `role`, if both are cached."""
        relations, functions = self._reachable_relations, self._configured_functions.get(role)
        return None if relations is None or functions is None else (relations, functions)

    def build_enforcement_error(self, role: str) -> QueryFailed:
        """Return the error for a `role` that bypassed a policy, and drop the cached relations."""
        self._reachable_relations = None  # A migration may have changed what the views read.
        return QueryFailed(
            f"surface.{self.surface}: row-level security does not hold for {role!r}.",
            "Run `sightline check`.",
        )


class FrameResult(NamedTuple):
    """The rows of a `RoleFrame`'s steps. Use them only if `is_valid`."""

    role_row_lists: list[list[Row]]
    own_row_lists: list[list[Row]]
    is_enforced: bool  # the role was subject to some policy, and bypassed none
    has_current_functions: bool  # the pre-request functions that ran are still the configured ones

    @property
    def is_valid(self) -> bool:
        return self.is_enforced and self.has_current_functions


class RoleFrame:
    """The steps that set `role` before some statements, and verify and reset it afterwards."""

    def __init__(self, role: "UserRole", relations: str, functions: list[str]) -> None:
        self._values = {"role": role.name, "claims": role.claims, "relations": relations}
        self._functions = functions
        self.setup = [
            Step(_SQL["set_role"], self._values),
            *role.policies.build_pre_request_steps(functions),
        ]

    def build_steps(self, role_steps: Sequence[Step], own_steps: Sequence[Step]) -> list[Step]:
        """Return a pipeline that runs `role_steps` as the role, then `own_steps` as the login."""
        return [
            *self.setup,
            # Never prepared: a cached plan can retain one role's policies, or one user's result of
            # a function that is wrongly marked IMMUTABLE.
            *(step._replace(is_preparable=False) for step in role_steps),
            # After `role_steps`, whose locks prevent changes to the tables' row security.
            Step(_SQL["get_row_security"], self._values),
            Step(_SQL["reset_role"], self._values),
            Step(_SQL["list_pre_request_functions"], self._values),
            *own_steps,
        ]

    def split_results(self, row_lists: list[list[Row]], role_step_count: int) -> FrameResult:
        """Decode the rows of the pipeline that `build_steps` returned."""
        role_end = len(self.setup) + role_step_count
        status_rows, _, function_rows, *own_row_lists = row_lists[role_end:]
        statuses = [RowSecurityStatus(*row) for row in status_rows]
        return FrameResult(
            row_lists[len(self.setup) : role_end],
            own_row_lists,
            any(s.is_enforced for s in statuses) and not any(s.is_bypassed for s in statuses),
            [name for (name,) in function_rows] == self._functions,
        )


class UserRole(NamedTuple):
    """One user, as the policies see them: a Postgres role and the claims of a token."""

    name: str
    claims: str  # JSON
    policies: SurfacePolicies

    def find_rows(
        self,
        tx: Transaction,
        statement: Statement,
        values: Mapping[str, object],
        own_statement: Statement | None = None,
    ) -> tuple[list[Row], list[Row]]:
        """Return the rows of `statement` as this role, and of `own_statement` as the login role.

        Both take `values` and run in one round trip. There are no rows if an id or key does not
        parse, the `role` claim names another role, or a pre-request function rejects the user.

        Raises:
            QueryFailed: Row-level security did not apply to `statement`.
        """
        if not self.matches_role_claim():
            return [], []
        policies = self.policies
        functions = policies.get_configured_functions(tx, self.name)
        frame = RoleFrame(self, policies.get_reachable_relations(tx), functions)
        own_steps = [Step(own_statement, values)] if own_statement else []
        try:
            row_lists = tx.execute_pipeline(frame.build_steps([Step(statement, values)], own_steps))
        except PostgresError as error:
            if is_parameter_error(error) or self._is_user_id_cast_error(error):
                return [], []
            if tx.is_broken:
                raise
            if policies.get_configured_functions(tx, self.name, reload=True) != functions:
                return self.find_rows(tx, statement, values, own_statement)
            if (
                frame.setup[1:]
                and pre_request.is_rejection(error)
                and _is_rejected(tx, frame.setup)
            ):
                return [], []
            raise
        result = frame.split_results(row_lists, 1)
        if not result.has_current_functions:
            policies.get_configured_functions(tx, self.name, reload=True)
            return self.find_rows(tx, statement, values, own_statement)
        if not result.is_enforced:
            raise policies.build_enforcement_error(self.name)
        return result.role_row_lists[0], result.own_row_lists[0] if own_statement else []

    def find_frame(self) -> RoleFrame | None:
        """Return the frame, or None if it needs a catalog query or the `role` claim differs."""
        catalog_values = self.policies.find_catalog_values(self.name)
        if catalog_values and self.matches_role_claim():
            return RoleFrame(self, *catalog_values)
        return None

    def describe_rejection(self, tx: Transaction) -> str | None:
        """Return why this user is rejected before any policy is evaluated, or None."""
        if not self.matches_role_claim():
            return f"The `role` claim is not {self.name!r}, the role of this surface."
        functions = self.policies.get_configured_functions(tx, self.name)
        calls = self.policies.build_pre_request_steps(functions)
        set_role = Step(_SQL["set_role"], {"role": self.name, "claims": self.claims})
        if calls and _is_rejected(tx, [set_role, *calls]):
            return "The pre-request function rejects this user."
        return None

    def matches_role_claim(self) -> bool:
        """Return whether the `role` claim is absent or names this role."""
        return bool(json.loads(self.claims).get("role", self.name) == self.name)

    def _is_user_id_cast_error(self, error: PostgresError) -> bool:
        """Return whether a policy failed to cast the user's id, as `auth.uid()` does with "17"."""
        quoted_id = f'"{json.loads(self.claims).get("sub")}"'
        return is_row_error(error) and quoted_id in (error.diag.message_primary or "")


def _is_rejected(tx: Transaction, setup: list[Step]) -> bool:
    """Run `setup` alone, to distinguish a pre-request rejection from an error in a policy."""
    try:
        tx.execute_pipeline([*setup, Step(_SQL["reset_role"], {})])
    except PostgresError as error:
        return pre_request.is_rejection(error)
    return False

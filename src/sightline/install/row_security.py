"""Rejects an `access.role` that would bypass the policies, which may be the only access rule."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from sightline.config.sql_lexer import (
    contains_identifier,
    replace_placeholders,
    wrap_in_parentheses,
)
from sightline.config.surface import Access
from sightline.errors import BadConfig, quote_value
from sightline.install.findings import Diagnostic
from sightline.install.resolve import ResolvedSurface
from sightline.postgres import catalog, pre_request, roles
from sightline.postgres.errors import (
    PostgresError,
    describe_error,
    is_permission_error,
    is_row_error,
)
from sightline.postgres.probes import attribute_errors
from sightline.postgres.roles import RowSecurityStatus, SurfacePolicies
from sightline.postgres.statement import quote_identifier
from sightline.postgres.transaction import Transaction

# The user id parses as a UUID, a number and text.
_PLACEHOLDER_CLAIMS = json.dumps({"sub": "0" * 32})
_AUTHORIZING_SETTINGS = ("source", "access.scopes", "access.allow")


def list_roles(access: Access) -> list[str]:
    return [role for role in (access.role, access.anonymous_role) if role]


def get_row_security_hint(error: BadConfig) -> str | None:
    """Return a hint if `error` means that a policy applies to Sightline's own role.

    Its queries run with row_security off, so Postgres rejects any that a policy would filter.
    """
    if "would be affected by row-level security" not in error.message:
        return None
    return (
        "Sightline's own role must see every row, or the worker would treat the rest as deleted. "
        "Connect as a role with BYPASSRLS, or as the owner of tables without FORCE."
    )


@contextmanager
def switch_role(tx: Transaction, access: Access, role: str | None) -> Iterator[None]:
    """Run the block as `role`, after its pre-request functions. None keeps the current role."""
    if role is None:
        yield
        return
    try:
        with roles.use_role(tx, role, _PLACEHOLDER_CLAIMS if role == access.role else "{}"):
            _call_pre_request_functions(tx, access, role)
            yield
    except PostgresError as error:
        if not is_permission_error(error):
            raise
        raise BadConfig(
            f"as {quote_value(role)}: {error.diag.message_primary}.",
            "Grant that privilege, or write a 'source' with only the columns that it may read.",
        ) from None


def check_policies(tx: Transaction, resolved: ResolvedSurface) -> Iterator[Diagnostic]:
    """Raise `BadConfig` if a role of the surface bypasses a policy. Warn of unprotected reads."""
    declaration, definition = resolved.declaration, resolved.definition
    access = declaration.access
    if not access.role:
        return
    relations_by_setting = []
    for setting, sql in roles.list_role_fragments(declaration, definition):
        query = replace_placeholders(sql, lambda n: "(NULL::jsonb)" if n == "claims" else "NULL")
        if setting == "access.allow" or setting.endswith(".condition"):
            query = f"SELECT {wrap_in_parentheses(query)} FROM {definition.from_sql}"
        with attribute_errors(tx, setting), catalog.create_probe_view(tx, query):
            relations = roles.find_reachable_relations(tx, roles.list_probed_relations(tx))
            definer_functions = roles.list_probed_definers(tx)
        relations_by_setting.append((setting, relations))
        yield from _check_definer_functions(setting, definer_functions)
    # A search verifies these relations, which may be a superset of those found above.
    search_relations = SurfacePolicies(declaration, definition).get_reachable_relations(tx)
    for role in list_roles(access):
        _validate_role(tx, role)
        with switch_role(tx, access, role):
            tables = [
                (setting, status)
                for setting, relations in relations_by_setting
                for status in roles.fetch_row_security(tx, role, relations)
            ]
            search_statuses = roles.fetch_row_security(tx, role, search_relations)
        for status in [*(status for _, status in tables), *search_statuses]:
            _reject_policy_bypass(role, status)
        yield from _check_policy_coverage(access, role, tables)
        for name in pre_request.read_configured_functions(tx, role):
            yield Diagnostic("note", f"searches call {name}(), which pgrst.db_pre_request names.")


def _call_pre_request_functions(tx: Transaction, access: Access, role: str) -> None:
    """Validate each function by calling it. The settings that it makes apply to later plans."""
    configured_functions = pre_request.read_configured_functions(tx, role)
    setting_by_function = dict.fromkeys(configured_functions, "pgrst.db_pre_request")
    if access.pre_request:
        setting_by_function[access.pre_request] = "access.pre_request"
    for function, setting in setting_by_function.items():
        try:
            with tx.begin_savepoint():
                tx.execute_script("SET LOCAL transaction_read_only = on")
                for step in pre_request.build_steps([function]):
                    tx.execute(step.statement)
        except PostgresError as error:
            # The placeholder user does not exist, so the function may reject it or fail on it.
            if pre_request.is_rejection(error) or is_row_error(error):
                continue
            if tx.is_broken:
                raise
            raise BadConfig(
                f"{setting}: {function}() fails as {quote_value(role)}: {describe_error(error)}.",
                "It must exist, take no arguments, be executable by that role, and not write "
                "when request.method is GET. Write its name as schema.function, unquoted.",
            ) from None


def _check_definer_functions(setting: str, functions: list[str]) -> Iterator[Diagnostic]:
    """Reject SECURITY DEFINER `functions` in `source`, and warn of them in any other `setting`."""
    for function in functions:
        message = f"{setting} calls {function}(), which runs as its owner and bypasses policies."
        if setting == "source":
            raise BadConfig(message, "Make it SECURITY INVOKER, or join what it reads.")
        hint = "Make it SECURITY INVOKER, unless it checks the user itself."
        yield Diagnostic("warning", message, hint)


def _validate_role(tx: Transaction, role: str) -> None:
    """Raise `BadConfig` unless `role` exists, is subject to policies, and SET ROLE to it works."""
    if not (attributes := roles.find_role_attributes(tx, role)):
        raise BadConfig(f"there is no role {quote_value(role)}.", "Write its exact name, unquoted.")
    if attributes.is_superuser or attributes.bypasses_row_security:
        cause = "is a superuser" if attributes.is_superuser else "has BYPASSRLS"
        hint = "Name the role that your application's users read as."
        raise BadConfig(f"the role {quote_value(role)} {cause}, so no policy applies to it.", hint)
    try:
        with roles.use_role(tx, role, "{}"):
            pass
    except PostgresError as error:
        if not is_permission_error(error):
            raise
        session_user = attributes.session_user
        raise BadConfig(
            f"{quote_value(session_user)} may not SET ROLE to {quote_value(role)}.",
            f"GRANT {quote_identifier(role)} TO {quote_identifier(session_user)};",
        ) from None


def _reject_policy_bypass(role: str, status: RowSecurityStatus) -> None:
    """Raise `BadConfig`, with the statement that fixes it, if `role` bypasses a table's policy."""
    table, view = status.table, status.owner_rights_view
    if not status.is_bypassed:
        return
    if not status.is_enabled:
        message = f"{table} has policies, but its row-level security is off."
        raise BadConfig(message, f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;")
    if view:
        message = f"the view {view} reads {table} as its owner, which bypasses the policies."
        hint = f"Read the table, or from Postgres 15: ALTER VIEW {view} SET (security_invoker);"
        raise BadConfig(message, hint)
    raise BadConfig(
        f"the role {quote_value(role)} has the owner's rights on {table}, and skips its policies.",
        f"ALTER TABLE {table} FORCE ROW LEVEL SECURITY;",
    )


def _check_policy_coverage(
    access: Access, role: str, tables: list[tuple[str, RowSecurityStatus]]
) -> Iterator[Diagnostic]:
    """Require an enforced policy. `tables` pairs each setting with each table that it reads."""
    authorizing = [status for setting, status in tables if setting in _AUTHORIZING_SETTINGS]
    if not any(status.is_enforced for status in authorizing):
        raise BadConfig(
            f"no table that it reads has row-level security, so {quote_value(role)} hides nothing.",
            "Enable it on one, or remove access.role.",
        )
    for status in authorizing:
        if not status.is_enabled:
            hint = "Any role with SELECT on it reads every row."
            yield Diagnostic("warning", f"{status.table} has no row-level security.", hint)
    if not contains_identifier(access.allow or "", "not"):
        return
    source_tables = {status.table for setting, status in tables if setting == "source"}
    for setting, status in tables:
        if setting == "access.allow" and status.is_enforced and status.table not in source_tables:
            message = f"access.allow has a NOT, and reads {status.table} under policies."
            hint = "A row that they hide from the user, such as a ban, has no effect."
            yield Diagnostic("warning", message, hint)

"""Warns about access rules that are valid but probably not what their author intends."""

from collections.abc import Iterator

from sightline.config.sql_lexer import contains_identifier, find_placeholders
from sightline.config.surface import Access
from sightline.install.findings import Diagnostic


def check_access_rule(access: Access, active_sql: str | None) -> Iterator[Diagnostic]:
    """Yield warnings and notes about `access`, from its text alone. `active_sql` is auth.active."""
    if access.allow and not contains_identifier(access.allow, "doc"):
        hint = "Write doc.column: in a subquery, an unqualified name may resolve to another table."
        yield Diagnostic("warning", "access.allow never mentions doc.", hint)
    has_constant_scopes = any(
        path.scopes and not find_placeholders(path.scopes) for path in access.access_paths
    )
    if has_constant_scopes and not access.role:
        hint = "Every user gets the same scopes. Did you omit :actor?"
        yield Diagnostic("warning", "access.scopes ignores the user.", hint)
    if access.anonymous:
        yield from _check_anonymous_access(access, active_sql)


def _check_anonymous_access(access: Access, active_sql: str | None) -> Iterator[Diagnostic]:
    if access.access_paths and all(path.owner for path in access.access_paths):
        message = "access.anonymous has no effect: an anonymous user owns no document."
        hint = "Remove it, or add a scope for public documents under access.any."
        yield Diagnostic("warning", message, hint)
    is_unscoped = access.signed_in and not access.role
    if is_unscoped and not access.allow:
        yield Diagnostic("note", "every document is public: access.anonymous needs no token.")
    if is_unscoped and _is_deny_list(access.allow or ""):
        message = "only access.allow restricts anonymous users, and it has a NOT."
        hint = "With :actor NULL, a rule such as NOT EXISTS (a ban) is true for every document."
        yield Diagnostic("warning", message, hint)
    if active_sql:
        hint = "A deactivated user who signs out finds the public documents."
        yield Diagnostic("note", "auth.active is not evaluated for a request with no token.", hint)


def _is_deny_list(condition: str) -> bool:
    """Return whether `condition` appears to exclude specific users: it has NOT and :actor."""
    return contains_identifier(condition, "not") and "actor" in find_placeholders(condition)

"""Finds the access rule that denies a user, by running the recheck with one rule at a time."""

from collections.abc import Iterator
from dataclasses import replace

from sightline.admin.explain.explanation import Reason
from sightline.config.surface import Access
from sightline.engines.protocols import Filters, list_values
from sightline.errors import QueryFailed, quote_value
from sightline.indexing.source_reader import SourceRow
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.transaction import Transaction
from sightline.search.request import User
from sightline.search.searcher import Searcher
from sightline.search.surface import BoundSurface

_UNRESTRICTED_ACCESS = Access(signed_in=True)
_VERSION_HINT = "access.version must change with every grant."
_MAX_LISTED_SCOPES = 10


def find_access_denials(
    tx: Transaction, searcher: Searcher, surface: BoundSurface, user: User, row: SourceRow
) -> Iterator[Reason]:
    """Yield each reason why `user` may not read `row`; nothing if the recheck passes."""
    declaration, access = surface.declaration, surface.declaration.access
    if not user.can_search(declaration):
        yield Reason("out_of_scope", "It is for signed-in users, and this is not a valid user id.")
        return
    if surface.fetch_visible_row(tx, user, row.key):
        return
    if access.role:
        policies = SurfacePolicies(declaration, surface.selection.definition)
        if cause := policies.get_user_role(user.actor, user.claims).describe_rejection(tx):
            yield Reason("row_security", cause)
            return

    def is_allowed_by(rule: Access, active_sql: str | None = None) -> bool:
        recheck = _build_partial_surface(searcher, surface, rule, active_sql).recheck
        try:
            return bool(recheck.fetch_visible_rows(tx, user, [row.key], Filters()))
        except QueryFailed:
            return True  # The policies are on a table that only another part of the rule reads.

    if not is_allowed_by(_UNRESTRICTED_ACCESS):
        yield Reason("quarantined", "Its text is longer than limits.document_characters.")
        return
    reasons = []
    if not is_allowed_by(_UNRESTRICTED_ACCESS, searcher.active_sql):
        reasons.append(Reason("inactive", "auth.active is not true for this user."))
    unscoped = replace(access, owner=None, scope=None, scopes=None, any=(), signed_in=True)
    if access.role and not is_allowed_by(replace(unscoped, allow=None)):
        role = quote_value(access.role)
        message = f"The policies hide the row from this user, as the role {role}."
        reasons.append(Reason("row_security", message, "They may read claims: see --claims."))
    else:
        if not is_allowed_by(replace(access, allow=None)):
            reasons.append(Reason("out_of_scope", _describe_missing_scopes(access, row)))
        if not is_allowed_by(unscoped):
            reasons.append(Reason("not_allowed", "access.allow is not true for this user."))
    if not (reasons or surface.recheck.fetch_visible_rows(tx, user, [row.key], Filters())):
        message = "The installed access rule, which differs from this declaration's, denies it."
        reasons.append(Reason("not_allowed", message, "`sightline install` installs this one."))
    yield from reasons or [Reason("access_control", "The access_control function rejects it.")]


def find_stale_cache_reasons(
    tx: Transaction, surface: BoundSurface, user: User, row: SourceRow
) -> Iterator[Reason]:
    """Yield a reason if `user` may read `row`, but the scopes in this process's cache omit it."""
    if not surface.declaration.access.version:
        return
    if not (snapshot := surface.load_snapshot(tx, user, ())):
        return
    cached_scopes = snapshot.scope.access_paths if snapshot.scope else ()
    if all(
        set(list_values(filter_value)).isdisjoint(scopes)
        for filter_value, scopes in zip(row.filter_values, cached_scopes, strict=False)
    ):
        message = "This process cached the user's scopes before a grant."
        yield Reason("stale_version", message, _VERSION_HINT)


def list_cache_notes(surface: BoundSurface) -> list[Reason]:
    """Return a note about the scope caches of other processes, if `surface` caches scopes."""
    if not surface.declaration.access.version:
        return []
    message = "Another process, such as a server, may have cached the user's scopes before a grant."
    return [Reason("stale_version", message, _VERSION_HINT)]


def _build_partial_surface(
    searcher: Searcher, surface: BoundSurface, rule: Access, active_sql: str | None
) -> BoundSurface:
    """Return `surface` with `rule` and `active_sql` as its only access conditions."""
    definition = surface.selection.definition
    if not rule.access_paths:
        definition = definition.model_copy(update={"scopes": ()})
    declaration = replace(surface.declaration, access=rule)
    selection = replace(surface.selection, definition=definition)
    return searcher.build_surface(declaration, selection, active_sql, is_partial=True)


def _describe_missing_scopes(access: Access, row: SourceRow) -> str:
    """Return one sentence per access path, with the values that `row` has for it."""
    sentences = []
    for path, filter_value in zip(access.access_paths, row.filter_values, strict=False):
        values = ", ".join(map(quote_value, list_values(filter_value)[:_MAX_LISTED_SCOPES]))
        mismatch = "is not this user" if path.owner else "`scopes` does not give this user"
        sentences.append(
            f"Its {path.column} is {values}, which {mismatch}."
            if values
            else f"It has no {path.column}."
        )
    return " ".join(sentences)

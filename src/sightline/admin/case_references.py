"""Verifies that the row and the user of an access case exist.

Otherwise a case with `visible: false` would pass under any access rule.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from sightline.admin import erasure_ledger
from sightline.admin.user_columns import UserColumns, find_user_columns
from sightline.config.settings import AccessCase
from sightline.config.surface import IndexDeclaration
from sightline.errors import quote_value
from sightline.postgres import explain, probes
from sightline.postgres.statement import is_storable
from sightline.postgres.transaction import Transaction
from sightline.search.request import User
from sightline.search.searcher import Searcher
from sightline.search.surface import BoundSurface


class CaseReferences:
    """Looks up the rows and users of `cases`, and caches what it resolves for each surface."""

    def __init__(self, searcher: Searcher, cases: Iterable[AccessCase]) -> None:
        self._searcher = searcher
        self._users_with_visible_case = {case.user for case in cases if case.visible}
        self._surfaces: dict[str, BoundSurface] = {}
        self._user_columns: dict[str, UserColumns] = {}

    def has_row(self, declaration: IndexDeclaration, key: str) -> bool:
        """Return whether `key` is in `source`, in a table watched by key, or erased."""
        if not is_storable(key):
            return False
        with self._begin_read() as tx:
            definition = self._get_surface(tx, declaration).selection.definition
            return (
                explain.find_watched_key(tx, declaration.name, definition, key) is not None
                or explain.find_source_key(tx, definition, key) is not None
                or bool(explain.list_erasure_rules(tx, declaration.name, key))
            )

    def is_deleted(self, declaration: IndexDeclaration, key: str) -> bool:
        """Return whether the ledger records the removal of `key` from the index."""
        with self._begin_read() as tx:
            return is_storable(key) and bool(
                erasure_ledger.list_entries(tx, declaration.name, key, False, 1)
            )

    def find_user_error(
        self, declaration: IndexDeclaration, case: AccessCase, user: User
    ) -> str | None:
        """Return the evidence that the user of `case` does not exist, or None."""
        subject = f"user {quote_value(case.user)}"
        if not is_storable(case.user):
            return f"{subject} is not a valid id"
        with self._begin_read() as tx:
            surface = self._get_surface(tx, declaration)
            if declaration.name not in self._user_columns:
                self._user_columns[declaration.name] = find_user_columns(
                    tx, surface.selection.definition, declaration.access, self._searcher.active_sql
                )
            compared, primary = self._user_columns[declaration.name]
            searched_columns = []  # those whose type accepts the id
            for column in primary + compared:
                is_present = probes.contains_value(tx, column.table, column.column, case.user)
                if is_present:
                    return None
                if is_present is not None:
                    searched_columns.append(column)
            if compared and not searched_columns:
                return f"{subject} is not a valid value of {compared[0]}"
            if user_tables := [str(column) for column in primary if column in searched_columns]:
                return f"{subject} is not in {' or '.join(user_tables)}"
            # No table lists the users, so any evidence of this one is accepted.
            if case.claims is not None or case.user in self._users_with_visible_case:
                return None
            if (
                not compared
                and (snapshot := surface.load_snapshot(tx, user, ()))
                and snapshot.scope
            ):
                return None
        return (
            f"{subject} has no row in the tables of the access rule, and no visible case. "
            'If the user exists only outside the database, add "claims": {} to the case'
        )

    def _begin_read(self) -> AbstractContextManager[Transaction]:
        timeout = self._searcher.limits.worker_seconds
        return self._searcher.database.with_timeout(timeout).begin_read()

    def _get_surface(self, tx: Transaction, declaration: IndexDeclaration) -> BoundSurface:
        if declaration.name not in self._surfaces:
            self._surfaces[declaration.name] = self._searcher.bind_surface(tx, declaration)
        return self._surfaces[declaration.name]

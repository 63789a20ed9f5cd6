"""The access rule and erasure rules that are installed now.

A process may have loaded its declaration before the last `install`, so it applies these as well.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from sightline.config.surface import IndexDeclaration
from sightline.content.source_text import decode_source_texts
from sightline.engines.protocols import Filters
from sightline.errors import IndexUnavailable
from sightline.postgres import access_rule, erasure_sql, search_path
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.recheck_reader import RecheckReader
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_queries import Coverage
from sightline.postgres.surface_state import SurfaceState
from sightline.postgres.surfaces import AccessRule, SurfaceRecords
from sightline.postgres.transaction import Transaction
from sightline.search.erasure_filter import ErasureFilter
from sightline.search.request import User

# Returns those of the given keys that the user may read.
KeyFilter = Callable[[Transaction, User, list[str]], Collection[str]]

log = logging.getLogger("sightline")


@dataclass(frozen=True)
class InstalledRules:
    """One surface's installed rules in one `state`."""

    surface: str
    state: SurfaceState
    access_filter: KeyFilter | None  # None if the installed access rule is this process's own
    erasure_filter: ErasureFilter
    erasure_coverage: Coverage | None  # None if the installed source differs from this process's

    @property
    def coverage(self) -> Coverage | None:
        """The SQL for a recheck to include, or None if tombstones suffice or it cannot apply."""
        return self.erasure_coverage if self.state.has_indirect_rules else None

    def is_compiled_for(self, state: SurfaceState) -> bool:
        return (self.state.revision, self.state.search_path) == (state.revision, state.search_path)

    def with_state(self, state: SurfaceState) -> "InstalledRules":
        return self if state == self.state else replace(self, state=state)

    def is_sufficient(self, applied_coverage: Coverage | None) -> bool:
        """Return whether `filter_keys` would keep every key, and so run no statement."""
        return not self.access_filter and self._is_erasure_applied(applied_coverage)

    def filter_keys(
        self,
        tx: Transaction,
        user: User,
        canonical_keys: dict[str, str],
        applied_coverage: Coverage | None,
    ) -> Collection[str]:
        """Return those keys of `canonical_keys` that the rules leave visible to `user`.

        `applied_coverage` is a coverage that the recheck has already applied completely.
        """
        keys: Collection[str] = canonical_keys
        if self.access_filter:
            keys = self.access_filter(tx, user, list(keys))
        if self._is_erasure_applied(applied_coverage) or not keys:
            return keys
        rule_ids = self.erasure_filter.find_rules(tx, self.surface, keys)
        # A row that has left the source since the recheck is absent, and so hidden.
        return {key for key in keys if rule_ids.get(canonical_keys[key]) == set()}

    def _is_erasure_applied(self, applied_coverage: Coverage | None) -> bool:
        if not self.state.has_indirect_rules:
            return True
        return applied_coverage is not None and applied_coverage == self.coverage


class RuleCompiler:
    """Compiles a surface's record. With `is_partial`, it ignores the installed access rule."""

    def __init__(
        self,
        declaration: IndexDeclaration,
        definition: IndexDefinition,
        active_sql: str | None,
        is_partial: bool,
    ) -> None:
        self._declaration = declaration
        self._own_rule = access_rule.build_rule(declaration.access, definition, active_sql)
        self._is_partial = is_partial

    def compile_rules(
        self, tx: Transaction, records: SurfaceRecords, state: SurfaceState
    ) -> InstalledRules:
        """Return the rules in `records`, after verifying the connection's search path.

        Raises:
            IndexUnavailable: The surface was removed, or installed with another key.
            BadConfig: The search path resolves a name to another schema than at `install`.
        """
        name = self._declaration.name
        record = records.get(name)
        if not (record and (rule := record.access_rule) and rule.key == self._own_rule.key):
            raise IndexUnavailable(
                f"surface.{name} has been removed, or installed with another key.",
                "Restart any process that has an older declaration.",
            )
        search_path.verify_declaration(tx, record, self._declaration)
        access_filter = None
        if rule != self._own_rule and not self._is_partial:
            log.warning("surface.%s: another access rule or source is installed; both apply", name)
            access_filter = _compile_access_rule(name, rule)
        is_own_source = erasure_sql.get_schema(records, name).source == self._own_rule.source
        coverage = erasure_sql.build_coverage(records, name) if is_own_source else None
        return InstalledRules(name, state, access_filter, ErasureFilter(records), coverage)


def _compile_access_rule(surface: str, rule: AccessRule) -> KeyFilter:
    declaration, definition = access_rule.build_declaration(surface, rule)
    policies = SurfacePolicies(declaration, definition) if declaration.access.role else None
    reader = RecheckReader(declaration, definition, policies, rule.active, 0, decode_source_texts)

    def filter_keys(tx: Transaction, user: User, keys: list[str]) -> Collection[str]:
        if not user.can_search(declaration):
            return ()
        return {row.key for row in reader.fetch_rows(tx, user, keys, Filters()).rows}

    return filter_keys

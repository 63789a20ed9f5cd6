"""The recheck: Postgres decides which candidates a user may see now, and returns their text."""

from sightline.config.settings import Limits
from sightline.config.surface import IndexDeclaration
from sightline.content.source_text import SourceText, decode_source_texts
from sightline.engines.protocols import Filters, MatchList
from sightline.postgres.count_reader import CountOptions, CountReader, Counts
from sightline.postgres.errors import PostgresError, is_lock_timeout, is_row_error
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.recheck_reader import RecheckedRow, RecheckReader, RecheckResult
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_queries import Coverage
from sightline.postgres.surface_reads import Read
from sightline.postgres.surface_state import SurfaceCache, SurfaceState, fetch_surface_state
from sightline.postgres.transaction import Transaction
from sightline.search.installed_rules import InstalledRules, RuleCompiler
from sightline.search.request import User

LiveRow = RecheckedRow[SourceText]


class Recheck:
    """Applies this process's declaration, and then the installed rules. Thread-safe.

    With `is_partial`, only the erasure rules among the installed ones apply.
    """

    def __init__(
        self,
        declaration: IndexDeclaration,
        definition: IndexDefinition,
        policies: SurfacePolicies | None,
        active_sql: str | None,
        limits: Limits,
        record_cache: SurfaceCache,
        is_partial: bool = False,
    ) -> None:
        self._surface = declaration.name
        self._has_role = policies is not None
        self._max_characters = limits.document_characters
        self._reader = RecheckReader(
            declaration,
            definition,
            policies,
            active_sql,
            self._max_characters,
            decode_source_texts,
        )
        self._count_reader = CountReader(declaration, definition, policies, active_sql)
        self._record_cache = record_cache
        self._compiler = RuleCompiler(declaration, definition, active_sql, is_partial)
        self._latest_rules: InstalledRules | None = None

    def fetch_visible_rows(
        self, tx: Transaction, user: User, keys: list[str], filters: Filters
    ) -> dict[str, LiveRow]:
        """Return, by key, the rows of `keys` that `user` may read and that pass `filters`.

        The statement includes the erasure rules that were installed at the previous call. It also
        returns the surface's state, so further statements run only if those were not sufficient.
        """
        coverage = rules.coverage if (rules := self._latest_rules) else None
        try:
            result = self._reader.fetch_rows(tx, user, keys, filters, coverage)
        except PostgresError as error:
            if coverage and not is_lock_timeout(error):
                self._latest_rules = None  # The coverage may name a column that was dropped.
            raise
        if not ((rows := self._index_rows(result)) and result.state):
            return {}
        rules = self._resolve_rules(tx, result.state)
        canonical_keys = {key: row.canonical_key for key, row in rows.items()}
        visible_keys = rules.filter_keys(tx, user, canonical_keys, result.applied_coverage)
        return {key: row for key, row in rows.items() if key in visible_keys}

    def build_read(
        self, user: User, keys: list[str], filters: Filters
    ) -> Read[RecheckResult[SourceText]] | None:
        """Return the first statement of `fetch_visible_rows`, or None if it would need others."""
        rules = self._latest_rules
        if rules and rules.is_sufficient(None if self._has_role else rules.coverage):
            return self._reader.build_read(user, keys, filters, rules.coverage)
        return None

    def accept_result(self, result: RecheckResult[SourceText]) -> dict[str, LiveRow] | None:
        """Return the visible rows of a `build_read`, or None if the installed rules need more."""
        if result.state is None:
            return {}
        if self._are_rules_applied(result.state, result.applied_coverage):
            return self._index_rows(result)
        return None

    @property
    def can_count_alone(self) -> bool:
        """Whether the statement of `count_visible_rows` applied every rule at the last recheck."""
        rules = self._latest_rules
        return not self._has_role and rules is not None and rules.is_sufficient(rules.coverage)

    def count_visible_rows(
        self,
        tx: Transaction,
        user: User,
        matches: MatchList,
        filters: Filters,
        options: CountOptions,
        is_rechecked: bool,
    ) -> Counts | None:
        """Return the counts of `matches`, or None if they must pass `fetch_visible_rows` first.

        That is so if the installed rules need further statements, or if a row cannot be evaluated.
        With `is_rechecked`, they have passed it.
        """
        rules = None if is_rechecked else self._latest_rules
        coverage = rules.coverage if rules else None
        try:
            counts = self._count_reader.fetch_counts(tx, user, *matches, filters, coverage, options)
        except PostgresError as error:
            if is_rechecked or not is_row_error(error):
                raise
            tx.restart()
            return None
        if is_rechecked or self._are_rules_applied(counts.state, counts.applied_coverage):
            return counts
        return None

    def load_installed_rules(self, tx: Transaction) -> InstalledRules:
        """Return the current rules. See `RuleCompiler.compile_rules` for the errors."""
        return self._resolve_rules(tx, fetch_surface_state(tx, self._surface))

    def probe_installed_rules(self, tx: Transaction, user: User) -> None:
        """Run the installed access rule's statement for no keys, to see whether it fails."""
        self.load_installed_rules(tx).filter_keys(tx, user, {}, None)

    def _are_rules_applied(
        self, state: SurfaceState | None, applied_coverage: Coverage | None
    ) -> bool:
        """Return whether a statement that read `state` has applied all the installed rules."""
        rules = self._latest_rules
        return rules is not None and rules.state == state and rules.is_sufficient(applied_coverage)

    def _index_rows(self, result: RecheckResult[SourceText]) -> dict[str, LiveRow]:
        """Return, by key, the rows of `result` that are within `limits.document_characters`."""
        limit = self._max_characters
        return {row.key: row for row in result.rows if row.source_text.character_count <= limit}

    def _resolve_rules(self, tx: Transaction, state: SurfaceState) -> InstalledRules:
        """Return the rules for `state`, compiled again only if a record or search path changed."""
        rules = self._latest_rules
        if rules is None or not rules.is_compiled_for(state):
            records = self._record_cache.get_records(tx, self._surface, state)
            rules = self._compiler.compile_rules(tx, records, state)
        self._latest_rules = rules = rules.with_state(state)
        return rules

"""A declared surface bound to one index version, with what its searches share."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from sightline.config.settings import Limits
from sightline.config.surface import IndexDeclaration
from sightline.content.document_content import DocumentContent, split_content_columns
from sightline.content.source_text import compute_text_hash
from sightline.deadline import Deadline
from sightline.engines.protocols import Filters, TextReader, build_index_schema
from sightline.engines.registry import EngineRegistry
from sightline.engines.vector_protocols import VectorReader
from sightline.errors import SightlineError
from sightline.postgres.recheck_reader import ContentReader
from sightline.postgres.roles import SurfacePolicies
from sightline.postgres.search_reader import ScopeReader, SnapshotRow
from sightline.postgres.statement import is_storable
from sightline.postgres.surface_reads import Read
from sightline.postgres.surface_state import SurfaceCache
from sightline.postgres.transaction import Transaction
from sightline.search.filters import FilterResolver
from sightline.search.highlight import Highlighter
from sightline.search.index_selection import IndexSelection
from sightline.search.recheck import LiveRow, Recheck
from sightline.search.rendering import MatchedRow, ResultRenderer
from sightline.search.request import User
from sightline.search.scopes import ScopeCache, Snapshot, SnapshotCache

if TYPE_CHECKING:
    from sightline.search.passages.cache import DocumentCache


class BoundSurface:
    """One surface's statements, engine readers and caches. Thread-safe.

    With `is_partial`, `declaration` has only part of an access rule, and the installed rule is not
    applied in addition. `explain` uses that to test each part.
    """

    def __init__(
        self,
        declaration: IndexDeclaration,
        selection: IndexSelection,
        engines: EngineRegistry,
        scope_cache: ScopeCache,
        record_cache: SurfaceCache,
        active_sql: str | None,
        limits: Limits,
        is_partial: bool = False,
    ) -> None:
        access, definition = declaration.access, selection.definition
        policies = SurfacePolicies(declaration, definition) if access.role else None
        self.name = declaration.name
        self.declaration = declaration
        self.selection = selection
        self.index = selection.index
        self.definition = definition
        self.policies = policies
        self.scope_reader = ScopeReader(access, definition, policies, active_sql)
        self.filter_resolver = FilterResolver(declaration, definition, policies)
        self.recheck = Recheck(
            declaration, definition, policies, active_sql, limits, record_cache, is_partial
        )
        self.content_reader = ContentReader(
            self.name, definition, policies, limits.document_characters
        )
        self.renderer = ResultRenderer(declaration, definition)
        self.snapshot_cache = SnapshotCache(access, selection, scope_cache)
        self.shared_read_exclusion = Deadline(0)  # see `prefetch.execute_shared`
        self._engines = engines
        self.limits = limits

    @cached_property
    def text_reader(self) -> TextReader:
        definition = self.index.definition
        engine = self._engines.get_text_engine(definition.endpoint)
        return engine.open_reader(self.index.name, build_index_schema(definition))

    @cached_property
    def vector_reader(self) -> VectorReader:
        definition = self.index.definition
        assert definition.vectors
        engine = self._engines.get_vector_engine(definition.vectors.endpoint)
        return engine.open_reader(self.index.name, build_index_schema(definition))

    @cached_property
    def document_cache(self) -> "DocumentCache":
        from sightline.search.passages.cache import DocumentCache  # imports NumPy

        return DocumentCache(self.name, self.definition, bool(self.declaration.access.role))

    def import_modules(self) -> None:
        """Import what a search will need, so that the import does not count as a slow surface."""
        definition = self.index.definition
        with suppress(SightlineError):  # The search that needs the adapter reports the error.
            self._engines.get_text_engine(definition.endpoint)
            if definition.vectors:
                self._engines.get_vector_engine(definition.vectors.endpoint)
        if definition.has_passages:
            import_module("sightline.search.passages.stream")

    def build_snapshot_read(self, user: User, phrases: Iterable[str]) -> Read[SnapshotRow | None]:
        """Return the read whose row `SnapshotCache.resolve_snapshot` takes."""
        cached = self.snapshot_cache.get_cached_scope(user)
        version = cached.version if cached else None
        return self.scope_reader.build_snapshot_read(user, self.index, phrases, version)

    def load_snapshot(self, tx: Transaction, user: User, phrases: Iterable[str]) -> Snapshot | None:
        """Return the snapshot with the synonyms of `phrases`, or None if `user` is rejected.

        Raises:
            IndexReplaced: The surface's index versions have changed since the selection.
        """
        row = self.build_snapshot_read(user, phrases).execute(tx, user.get_role(self.policies))
        return self.snapshot_cache.resolve_snapshot(
            row, user, phrases, lambda: self.scope_reader.fetch_scopes(tx, user)
        )

    def fetch_visible_row(self, tx: Transaction, user: User, key: str) -> LiveRow | None:
        """Return the row with `key` if it passes the recheck and `access_control`."""
        if not is_storable(key):
            return None
        rows = self.recheck.fetch_visible_rows(tx, user, [key], Filters())
        return next(iter(self.apply_access_control(user, rows, Highlighter(())).values()), None)

    def fetch_contents(
        self, tx: Transaction, user: User, rows: Mapping[str, LiveRow]
    ) -> dict[str, DocumentContent]:
        """Return the unparsed long content of those of `rows` that are unchanged."""
        contents = {}
        for key, fingerprint, columns in self.content_reader.fetch_contents(tx, user, list(rows)):
            source_text, stored = split_content_columns(columns)
            if (
                (row := rows.get(key))
                and row.fingerprint == fingerprint
                and row.text_hash == compute_text_hash(source_text)
            ):
                limit = self.limits.document_characters
                contents[key] = DocumentContent(self.definition, source_text, stored, limit)
        return contents

    def probe_content(self, tx: Transaction, user: User) -> None:
        """Run the statement that loads long content, for no keys."""
        self.content_reader.fetch_contents(tx, user, [])

    def apply_access_control(
        self, user: User, rows: dict[str, LiveRow], highlighter: Highlighter
    ) -> dict[str, LiveRow]:
        """Return those of `rows` that the declaration's `access_control` function returns."""
        access_control = self.declaration.access_control
        if access_control is None or not rows:
            return rows
        results = [
            MatchedRow(self.renderer, row, highlighter).render_result() for row in rows.values()
        ]
        allowed_keys = {
            result.id
            for result in access_control(user.actor, results)
            if result.resource_type == self.name
        }
        return {key: row for key, row in rows.items() if key in allowed_keys}

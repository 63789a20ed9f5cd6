"""Runs the stages of a search over all its surfaces, and opens single results."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

from sightline.config.reranking import Reranking
from sightline.config.settings import Limits
from sightline.config.surface import IndexDeclaration
from sightline.engines.protocols import Filters
from sightline.engines.registry import EngineRegistry
from sightline.errors import IndexUnavailable, NotFound
from sightline.postgres import index_versions, installation, schema
from sightline.postgres.database import Database
from sightline.postgres.index_versions import IndexRecord
from sightline.postgres.surface_state import SurfaceCache
from sightline.postgres.transaction import Transaction
from sightline.search.counting.request_counter import RequestCounter
from sightline.search.counting.summary import summarize_counts
from sightline.search.cursor import CursorCipher, SurfaceCursor, get_match_level
from sightline.search.embedding import QueryEmbeddings
from sightline.search.highlight import Highlighter
from sightline.search.index_selection import IndexReplaced, IndexSelection, select_index
from sightline.search.match_levels import apply_match_level, get_initial_level
from sightline.search.merge import SURFACE_ERRORS, PageMerger
from sightline.search.metrics import SearchMetrics
from sightline.search.multi_search import run_deferred_searches
from sightline.search.page_builder import PageBuilder, select_model
from sightline.search.planner import QueryPlanner, SurfacePlan
from sightline.search.prefetch import Prefetch, execute_shared
from sightline.search.rendering import Excerpt, MatchedRow
from sightline.search.request import Request, User
from sightline.search.results import Citation, Page, Result
from sightline.search.scopes import ScopeCache
from sightline.search.session import SearchSession
from sightline.search.surface import BoundSurface
from sightline.search.surface_search import SurfaceAccess, SurfaceSearch

T = TypeVar("T")


class Searcher:
    """Searches the declared surfaces. Thread-safe.

    Args:
        database: The pool for searches, with `limits.search_seconds` as its timeout.
        engines: The engine adapters.
        active_sql: The `auth.active` query.
        limits: The `[limits]` settings.
        index_id: An index version to search instead of the serving one.
        scope_cache: A cache to share with another searcher.
        reranking: The `[reranking]` settings, if any.
        read_only: Whether to enqueue no job and to add no entry to `scope_cache`.
        metrics: Where to record each search, if anywhere.
    """

    def __init__(
        self,
        database: Database,
        engines: EngineRegistry,
        active_sql: str | None,
        limits: Limits,
        index_id: int | None = None,
        scope_cache: ScopeCache | None = None,
        *,
        reranking: Reranking | None = None,
        read_only: bool = False,
        metrics: SearchMetrics | None = None,
    ) -> None:
        self.database = database
        self.engines = engines
        self.active_sql = active_sql
        self.limits = limits
        self.reranking = reranking
        self._index_id = index_id
        self._scope_cache = (
            scope_cache if scope_cache and not read_only else ScopeCache(scope_cache)
        )
        self._read_only = read_only
        self._metrics = metrics
        self._record_cache = SurfaceCache()
        self._surfaces: dict[str, BoundSurface] = {}
        self._cursor_cipher: CursorCipher | None = None

    def to_read_only(self) -> "Searcher":
        """Return a searcher that answers as this one does, but writes no job or shared cache."""
        settings = self.active_sql, self.limits, self._index_id, self._scope_cache
        return Searcher(
            self.database, self.engines, *settings, reranking=self.reranking, read_only=True
        )

    def search(self, request: Request, cursor: str | None) -> Page:
        """Return the page of `request` that follows `cursor`, or else its first page."""
        started_at, timeout = perf_counter(), self.limits.search_seconds
        level = get_match_level(cursor) if cursor else get_initial_level(request)
        level_request = apply_match_level(request, level)
        with self._open_session(request.user) as session:
            merger = PageMerger(len(request.surfaces), session.tasks)
            surfaces = self._bind_surfaces(session, request, merger)
            names = [declaration.name for declaration in request.surfaces]
            positions = self._cipher.decrypt_cursor(level_request, cursor)
            cursors = dict(zip(names, positions, strict=True))

            embeddings = QueryEmbeddings(request.plain_text, timeout / 2)
            models = [select_model(surface, request) for surface in surfaces]
            embeddings.embed_all(models, session.tasks)

            planner = QueryPlanner(session, level_request)
            prefetches = self._run_prefetches(session, planner, surfaces, cursors, merger)
            plan_functions = {
                name: partial(self._plan_search, session, planner, prefetch.surface, prefetch)
                for name, prefetch in prefetches.items()
            }
            builder = PageBuilder(
                session, level_request, cursors, merger, embeddings, self.reranking
            )
            page = builder.build_page(plan_functions, timeout)
            if merger.has_no_match and not cursor:
                page = builder.loosen_page(page, timeout)
            degraded, total, facets = merger.degraded_reasons, None, None
            if request.counts_total or request.facets:
                searches = {} if merger.has_no_match and not cursor else builder.searches
                counter = RequestCounter(session, request, embeddings)
                counts = counter.count_surfaces(searches, builder.request.match_level)
                if not all(item.is_complete for item in counts.values()):
                    degraded.append("counts")
                total, facets = summarize_counts(
                    request, counts, self.limits.max_counted_matches, degraded
                )
        next_cursor = None
        if page.has_more:
            positions = [merger.get_cursor(n, page.is_incomplete) or cursors[n] for n in names]
            next_cursor = self._cipher.encrypt_cursor(builder.request, positions)
        if session.used_standby:
            degraded.append("standby")
        if self._metrics:
            duration = perf_counter() - started_at
            self._metrics.record_search(duration, len(page.results), session.budget.rejected_count)
        return Page(page.results, next_cursor, degraded, total, facets)

    def map_surfaces(
        self, request: Request, operation: Callable[[SurfaceSearch], T], prefetches: bool = True
    ) -> tuple[list[T], list[str]]:
        """Return `operation` of the search of each surface that can match, and `Page.degraded`.

        As in `search`, a surface that fails or is slow is omitted, unless it is the only one.
        With `prefetches`, the first batch of candidates is fetched along with the scopes.
        """
        with self._open_session(request.user) as session:
            merger = PageMerger(len(request.surfaces), session.tasks)
            surfaces = {item.name: item for item in self._bind_surfaces(session, request, merger)}
            planner = QueryPlanner(session, request)
            prefetch_by_name: Mapping[str, Prefetch | None] = dict.fromkeys(surfaces)
            if prefetches:
                cursors = dict.fromkeys(surfaces, SurfaceCursor())
                bound = list(surfaces.values())
                prefetch_by_name = self._run_prefetches(session, planner, bound, cursors, merger)

            def run_operation(name: str) -> tuple[list[T], str | None]:
                plan = self._plan_search(session, planner, surfaces[name], prefetch_by_name[name])
                return [operation(plan.search)] if plan.search else [], plan.degraded_reason

            tasks = {name: partial(run_operation, name) for name in sorted(prefetch_by_name)}
            values: list[T] = []
            for name, outcome in session.tasks.run_tasks(tasks, SURFACE_ERRORS).items():
                if isinstance(outcome, Exception):
                    merger.record_failure(name, outcome)
                else:
                    values += outcome[0]
                    merger.add_stream(name, None, outcome[1])
        return values, merger.degraded_reasons + ["standby"] * session.used_standby

    def open_result(self, declaration: IndexDeclaration | None, key: str, user: User) -> Result:
        """Return the document with `key` and its full text, after a recheck.

        Raises:
            NotFound: `declaration` is None, or the document is absent or hidden from `user`.
        """
        if declaration and user.can_search(declaration):
            with self._open_session(user) as session:
                surface = self._get_surface(session, declaration)
                access, highlighter = SurfaceAccess(session, surface), Highlighter(())
                row, excerpt = access.fetch_row(key, Filters(), highlighter), None
                if row and declaration.chunks:
                    content = access.fetch_contents({row.key: row}).get(row.key)
                    excerpt = Excerpt(content.chunked.text, [], Citation()) if content else None
            if row and (excerpt or not declaration.chunks):
                matched_row = MatchedRow(surface.renderer, row, highlighter, excerpt)
                return matched_row.render_result(include_full_text=True)
        raise NotFound("there is no such resource.")

    def prepare_search(
        self, declaration: IndexDeclaration, request: Request
    ) -> SurfaceSearch | None:
        """Return the engine query of `request` for one surface, or None if nothing can match."""
        session = self._open_session(request.user)  # It starts no thread, so it can stay open.
        surface = self._get_surface(session, declaration)
        return self._plan_search(session, QueryPlanner(session, request), surface, None).search

    def bind_surface(self, tx: Transaction, declaration: IndexDeclaration) -> BoundSurface:
        """Select the index version for `declaration`, which later searches use too."""
        return self._bind_version(tx, declaration, self._load_versions(tx))

    def build_surface(
        self,
        declaration: IndexDeclaration,
        selection: IndexSelection,
        active_sql: str | None,
        is_partial: bool = False,
    ) -> BoundSurface:
        """Return a surface that caches no scope for other searches. See `BoundSurface`."""
        caches = ScopeCache(), self._record_cache
        return BoundSurface(
            declaration, selection, self.engines, *caches, active_sql, self.limits, is_partial
        )

    @property
    def _cipher(self) -> CursorCipher:
        assert self._cursor_cipher, "`_load_versions` sets it"
        return self._cursor_cipher

    def _open_session(self, user: User) -> SearchSession:
        return SearchSession(self.database, self.limits, user, self._read_only)

    def _get_surface(self, session: SearchSession, declaration: IndexDeclaration) -> BoundSurface:
        return self._surfaces.get(declaration.name) or session.run_sql(
            None, lambda tx: self.bind_surface(tx, declaration)
        )

    def _bind_surfaces(
        self, session: SearchSession, request: Request, merger: PageMerger
    ) -> list[BoundSurface]:
        """Return the surfaces that the user may search, and record those that have no index."""
        declarations = list(filter(request.user.can_search, request.surfaces))
        surfaces = {item.name: self._surfaces.get(item.name) for item in declarations}
        # With no surface to search, this still reports a standby or an unavailable database.
        if not (surfaces and all(surfaces.values())):
            versions = session.run_sql(None, self._load_versions)
            for declaration in (item for item in declarations if not surfaces[item.name]):
                bind = partial(self._bind_version, declaration=declaration, versions=versions)
                try:
                    surface = surfaces[declaration.name] = session.run_sql(None, bind)
                    if len(declarations) > 1:
                        surface.import_modules()
                except IndexUnavailable as error:
                    merger.record_failure(declaration.name, error)
        return list(filter(None, surfaces.values()))

    def _load_versions(self, tx: Transaction) -> list[IndexRecord]:
        """Verify the installation, reload the cursor key, and return all index versions."""
        schema.require_current(tx)
        self._cursor_cipher = CursorCipher(index_versions.get_cursor_key(tx))
        installation.verify_reader(tx, self.database.address)
        return index_versions.list_versions(tx)

    def _bind_version(
        self, tx: Transaction, declaration: IndexDeclaration, versions: list[IndexRecord]
    ) -> BoundSurface:
        selection = select_index(declaration, versions, self._index_id)
        caches = self._scope_cache, self._record_cache
        surface = BoundSurface(
            declaration, selection, self.engines, *caches, self.active_sql, self.limits
        )
        surface.recheck.load_installed_rules(tx)  # verifies the search path
        self._surfaces[declaration.name] = surface
        return surface

    def _run_prefetches(
        self,
        session: SearchSession,
        planner: QueryPlanner,
        surfaces: list[BoundSurface],
        cursors: dict[str, SurfaceCursor],
        merger: PageMerger,
    ) -> dict[str, Prefetch]:
        """Return the prefetch of each of `surfaces`, and record those whose engine is too slow."""
        tasks = {
            surface.name: partial(planner.start_prefetch, surface, cursors[surface.name].sort_key)
            for surface in _interleave_engines(surfaces)
        }
        prefetches = {}
        for name, outcome in session.tasks.run_tasks(tasks, ()).items():
            if isinstance(outcome, Exception):
                merger.record_failure(name, outcome)
            else:
                prefetches[name] = outcome
        if any(prefetch.deferred_search for prefetch in prefetches.values()):
            errors = run_deferred_searches(prefetches.values(), self.engines, session.tasks)
            for name, error in errors.items():
                del prefetches[name]
                merger.record_failure(name, error)
        if len(prefetches) > 1:
            timeout = min(self.limits.search_seconds, self.limits.slow_surface_seconds)
            execute_shared(session, list(prefetches.values()), timeout)
        return prefetches

    def _plan_search(
        self,
        session: SearchSession,
        planner: QueryPlanner,
        surface: BoundSurface,
        prefetch: Prefetch | None,
    ) -> SurfacePlan:
        """Plan the search of `surface`, which is bound again if its index versions changed."""
        while True:
            try:
                return planner.plan_search(surface, prefetch)
            except IndexReplaced:
                self._surfaces.pop(surface.name, None)
                surface, prefetch = self._get_surface(session, surface.declaration), None


def _interleave_engines(surfaces: Sequence[BoundSurface]) -> Sequence[BoundSurface]:
    """Return `surfaces` in round-robin order of engine, so that none queues behind a hung one."""
    if len(surfaces) == 1:
        return surfaces
    counts: Counter[object] = Counter()

    def assign_round(surface: BoundSurface) -> int:
        counts[endpoint := surface.index.definition.endpoint] += 1
        return counts[endpoint]

    return sorted(surfaces, key=assign_round)

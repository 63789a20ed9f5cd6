"""The load-scopes stage: builds one surface's engine query from a request and live access data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sightline.analysis.query import BooleanQuery
from sightline.config.sorts import OLDEST
from sightline.engines.protocols import FilterCondition, Filters, Scope, SortKey, TextQuery
from sightline.errors import IndexUnavailable
from sightline.postgres.index_definition import GROUP_FILTER
from sightline.postgres.search_reader import SynonymEntry
from sightline.search import synonyms
from sightline.search.filter_values import InvalidValues
from sightline.search.highlight import Highlighter
from sightline.search.matching import build_surface_query
from sightline.search.prefetch import Prefetch
from sightline.search.request import Request
from sightline.search.scopes import Snapshot
from sightline.search.session import SearchSession
from sightline.search.stream import get_first_batch_size
from sightline.search.surface import BoundSurface
from sightline.search.surface_search import SurfaceAccess, SurfaceSearch


class SurfacePlan(NamedTuple):
    search: SurfaceSearch | None  # None if nothing can match
    degraded_reason: str | None


class QueryPlanner:
    """Plans `request` for each of its surfaces."""

    def __init__(self, session: SearchSession, request: Request) -> None:
        self._session = session
        self._request = request
        self._invalid_values = InvalidValues(request)
        self._phrases = synonyms.list_synonym_phrases(request.query)
        self._sorted_phrases = sorted(self._phrases)

    def start_prefetch(self, surface: BoundSurface, after: SortKey | None) -> Prefetch:
        """Return the prefetch of `surface`, with the candidates that follow `after` if possible.

        That takes cached scopes, and an engine query that depends on no further statement.
        """
        request, prefetch = self._request, Prefetch(self._session, surface, self._sorted_phrases)
        if surface.definition.has_passages or request.within is not None:
            return prefetch
        assumed = surface.snapshot_cache.predict_snapshot(request.user, self._sorted_phrases)
        if (
            assumed.scope
            and assumed.state != "new"
            and not _select_tenants_to_probe(surface, assumed.synonyms)
            and (filters := surface.filter_resolver.resolve_without_query(request))
        ):
            search = self._build_search(surface, assumed.scope, assumed.synonyms, filters, None)
            limit = get_first_batch_size(request.end_offset)
            is_shared = len(request.surfaces) > 1 and request.sort != OLDEST  # see `oldest_first`
            if is_shared and surface.index.definition.endpoint.is_meilisearch:
                prefetch.defer_search(assumed, search, after, limit)
            else:
                prefetch.fetch_candidates(assumed, search, after, limit)
        return prefetch

    def plan_search(self, surface: BoundSurface, prefetch: Prefetch | None) -> SurfacePlan:
        """Return the search of `surface`, with its text reader refreshed.

        Raises:
            IndexReplaced: `surface` must be bound again.
            IndexUnavailable: The engine failed.
        """
        access, request = SurfaceAccess(self._session, surface), self._request
        if (snapshot := self._load_snapshot(surface, access, prefetch)) is None:
            return SurfacePlan(None, None)
        reason = surface.selection.degraded_reason if snapshot.state == "ready" else "backfill"
        resolver = surface.filter_resolver
        filters = resolver.resolve_without_query(request) or access.run_sql(
            lambda tx: resolver.resolve_filters(tx, request, self._invalid_values)
        )
        if filters is None or snapshot.scope is None or snapshot.state == "new":
            return SurfacePlan(None, reason)
        try:
            if prefetch and (search := prefetch.confirm_search(snapshot)):
                return SurfacePlan(search, reason)
            if (restriction := self._resolve_within(surface, access, filters)) is None:
                return SurfacePlan(None, reason)
            surface.text_reader.refresh(snapshot.commit_sequence)
            search = self._build_search(surface, snapshot.scope, snapshot.synonyms, *restriction)
        except IndexUnavailable:
            # If a swap has just deleted the index, this raises IndexReplaced.
            access.run_sql(lambda tx: surface.load_snapshot(tx, request.user, ()))
            raise
        return SurfacePlan(search, reason)

    def replan_search(self, search: SurfaceSearch) -> SurfaceSearch:
        """Return `search`, which was planned at another match level, at that of the request."""
        boolean_query = self._build_boolean_query(search.surface, search.query.synonym_entries)
        return search.replace_query(replace(search.query, boolean_query=boolean_query))

    def _load_snapshot(
        self, surface: BoundSurface, access: SurfaceAccess, prefetch: Prefetch | None
    ) -> Snapshot | None:
        user, phrases = self._request.user, self._sorted_phrases
        if prefetch:
            prefetch.execute_alone()
        if not (prefetch and prefetch.snapshot_row):
            return access.run_sql(lambda tx: surface.load_snapshot(tx, user, phrases))
        return surface.snapshot_cache.resolve_snapshot(
            prefetch.snapshot_row,
            user,
            phrases,
            lambda: access.run_sql(lambda tx: surface.scope_reader.fetch_scopes(tx, user)),
        )

    def _resolve_within(
        self, surface: BoundSurface, access: SurfaceAccess, filters: Filters
    ) -> tuple[Filters, str | None] | None:
        """Return `filters` restricted to the group of `within`, and a key to exclude.

        Return None if the document is hidden, or has neither a group nor long content.
        """
        if self._request.within is None:
            return filters, None
        row = access.fetch_row(self._request.within, Filters(), Highlighter(()))
        has_content = surface.definition.content is not None
        if row is None or (row.source_text.group is None and not has_content):
            return None
        if (group := row.source_text.group) is not None:
            conditions = [*filters.conditions, FilterCondition(GROUP_FILTER, [group])]
            filters = filters._replace(conditions=conditions)
        return filters, None if has_content else row.key

    def _build_search(
        self,
        surface: BoundSurface,
        scope: Scope,
        entries: list[SynonymEntry],
        filters: Filters,
        excluded_key: str | None,
    ) -> SurfaceSearch:
        """Return the search for the request's query, with synonyms and the match mode applied."""
        if probed := _select_tenants_to_probe(surface, entries):
            in_scope = synonyms.find_tenants_in_scope(surface.text_reader, scope, sorted(probed))
            out_of_scope = probed.difference(in_scope)
            entries = [entry for entry in entries if entry.tenant not in out_of_scope]
        if tenants := {entry.tenant for entry in entries if entry.alternatives is None}:
            entries = entries + self._session.run_sql(
                surface.name,
                lambda tx: surface.scope_reader.fetch_tenant_synonyms(tx, self._phrases, tenants),
            )
        query = self._build_boolean_query(surface, entries)
        sort, typed_text = self._request.sort, self._request.text
        text_query = TextQuery(scope, query, filters, sort, typed_text, entries)
        return SurfaceSearch(self._session, surface, text_query, excluded_key)

    def _build_boolean_query(
        self, surface: BoundSurface, entries: Sequence[SynonymEntry]
    ) -> BooleanQuery:
        query = synonyms.expand_synonyms(self._request.query, self._phrases, entries)
        return build_surface_query(query, self._request, surface.declaration, surface.definition)


def _select_tenants_to_probe(surface: BoundSurface, entries: list[SynonymEntry]) -> set[str]:
    """Return the tenants whose `entries` are used only if they have a document in the scope.

    Large entries are costly to load. On Meilisearch every alternative adds a query, and reduces the
    number of clauses that one query can match and rank together.
    """
    if surface.index.definition.endpoint.is_meilisearch:
        return {entry.tenant for entry in entries if entry.tenant}
    return {entry.tenant for entry in entries if entry.alternatives is None}

"""Counts a request on all its surfaces, at the first match level that has a visible match."""

import logging
from collections import Counter
from collections.abc import Mapping
from functools import partial

from sightline.analysis.match_modes import MatchLevel
from sightline.engines.protocols import MatchList
from sightline.postgres.count_reader import CountOptions, Counts
from sightline.search.counting.surface_counter import CountTimeout, SurfaceCounter, SurfaceCounts
from sightline.search.cursor import SurfaceCursor
from sightline.search.embedding import QueryEmbeddings
from sightline.search.match_levels import Searches, iter_level_searches
from sightline.search.merge import SURFACE_ERRORS
from sightline.search.page_builder import open_stream, select_model
from sightline.search.recheck import LiveRow
from sightline.search.request import Request
from sightline.search.session import SearchSession
from sightline.search.surface_search import SurfaceSearch

log = logging.getLogger("sightline")


class RequestCounter:
    """Counts the matches of `request`, which is as `build_request` returned it."""

    def __init__(
        self, session: SearchSession, request: Request, embeddings: QueryEmbeddings
    ) -> None:
        self._session = session
        self._request = request
        self._embeddings = embeddings
        self._surface_counts_by_facet = Counter(
            name for surface in request.surfaces for name in surface.facets
        )

    def count_surfaces(
        self, searches: Searches, page_level: MatchLevel
    ) -> Mapping[str, SurfaceCounts]:
        """Return the counts of each of `searches`, which found the page at `page_level`."""
        # In any other order than by relevance, the page has already excluded the stricter levels.
        min_level = MatchLevel.STRICT if self._request.is_ranked else page_level
        levels = [level for level in MatchLevel if min_level <= level <= page_level]
        counts: dict[str, SurfaceCounts] = {}
        counted: dict[str, object] = {}
        for request, level_searches in iter_level_searches(
            self._session, self._request, searches, levels
        ):
            tasks = {}
            for name, search in level_searches.items():
                identity = search.query.boolean_query, _needs_stream(search, request)
                if counted.get(name) != identity:
                    counted[name] = identity
                    tasks[name] = partial(self._count_surface, search, request)
            outcomes = self._session.tasks.run_tasks(tasks, (*SURFACE_ERRORS, CountTimeout))
            for name, outcome in outcomes.items():
                if isinstance(outcome, Exception):
                    log.warning("surface.%s is omitted from a count: %s", name, outcome)
                    outcome = SurfaceCounts(Counts(), False)
                counts[name] = outcome
            if any(item.counts.match_count or not item.is_complete for item in counts.values()):
                break
        return counts

    def _count_surface(self, search: SurfaceSearch, request: Request) -> SurfaceCounts:
        declaration, limit = search.declaration, search.surface.limits.max_counted_matches
        facets = tuple(name for name in request.facets if name in declaration.facets)
        # A value that is rare on one surface can be among the most frequent of several.
        needs_every_value = request.facet_prefix or any(
            self._surface_counts_by_facet[name] > 1 for name in facets
        )
        facet_limit = None if needs_every_value else request.facet_limit
        options = CountOptions(limit, facets, facet_limit, request.is_grouped(declaration))
        counter = SurfaceCounter(self._session, search, options)
        if not _needs_stream(search, request):
            return counter.count_matches(search.list_matches)
        results, is_complete = self._list_stream_results(search, request, limit + 1)
        return SurfaceCounts(counter.count_matches(lambda _: results).counts, is_complete)

    def _list_stream_results(
        self, search: SurfaceSearch, request: Request, limit: int
    ) -> tuple[MatchList, bool]:
        """Return up to `limit` results of `search`, and whether no limit on its work cut them."""
        stream = open_stream(search, request, SurfaceCursor(), self._embeddings, None)
        rows: list[LiveRow] = []
        while stream.has_result and len(rows) < limit:
            rows.append(stream.skip_result())
            stream.fetch()
        return MatchList.from_hits(rows), "incomplete" not in stream.degraded_reasons


def _needs_stream(search: SurfaceSearch, request: Request) -> bool:
    """Return whether passages, and not the text engine, decide what `search` returns.

    A match by meaning counts as partial, unless the search is by vectors alone.
    """
    if not search.definition.has_passages:
        return False
    if request.within is not None or search.query.boolean_query.natural_language:
        return True
    return select_model(search.surface, request) is not None and (
        request.match_level > MatchLevel.TYPOS
        or request.get_semantic_ratio(search.declaration) == 1
    )

"""Opens the streams of a search's surfaces, and merges them at the first level that has a match."""

from collections.abc import Callable, Mapping
from functools import partial

from sightline.analysis.match_modes import MatchLevel
from sightline.config.embedding import ModelIdentity
from sightline.config.reranking import Reranking
from sightline.search.cursor import SurfaceCursor
from sightline.search.embedding import QueryEmbeddings
from sightline.search.match_levels import iter_level_searches
from sightline.search.merge import SURFACE_ERRORS, MergedPage, PageMerger
from sightline.search.planner import SurfacePlan
from sightline.search.request import Request
from sightline.search.session import SearchSession
from sightline.search.stream import DocumentStream, ResultStream
from sightline.search.surface import BoundSurface
from sightline.search.surface_search import SurfaceSearch


class PageBuilder:
    """Builds the page that follows `cursors`. `request` is at the current match level."""

    def __init__(
        self,
        session: SearchSession,
        request: Request,
        cursors: Mapping[str, SurfaceCursor],
        merger: PageMerger,
        embeddings: QueryEmbeddings,
        reranking: Reranking | None,
    ) -> None:
        self.request = request
        self.searches: dict[str, SurfaceSearch] = {}  # of the surfaces that can have a match
        self._session = session
        self._cursors = cursors
        self._merger = merger
        self._embeddings = embeddings
        self._reranking = reranking

    def build_page(
        self, plan_functions: Mapping[str, Callable[[], SurfacePlan]], timeout: float
    ) -> MergedPage:
        """Plan each surface with its function, and return the page of their merged results."""

        def open_surface(name: str) -> tuple[SurfacePlan, ResultStream | None]:
            plan = plan_functions[name]()
            return plan, self._open_stream(plan.search) if plan.search else None

        tasks = {name: partial(open_surface, name) for name in plan_functions}
        outcomes = self._session.tasks.run_tasks(tasks, SURFACE_ERRORS)
        self.searches = {}
        for name in filter(outcomes.__contains__, self._cursors):
            if isinstance(outcome := outcomes[name], Exception):
                self._merger.record_failure(name, outcome)
                continue
            (search, degraded_reason), stream = outcome
            self._merger.add_stream(name, stream, degraded_reason)
            if search:
                self.searches[name] = search
        return self._merger.build_page(self.request.offset, self.request.limit, timeout)

    def loosen_page(self, page: MergedPage, timeout: float) -> MergedPage:
        """Return `page` or, if it shows that nothing matches, that of the first level that does."""
        levels = [level for level in MatchLevel if level > self.request.match_level]
        looser_searches = iter_level_searches(self._session, self.request, self.searches, levels)
        while self._merger.has_no_match and (looser := next(looser_searches, None)):
            request, searches = looser
            if any(search.query != self.searches[name].query for name, search in searches.items()):
                self.request = request
                plans = {name: partial(SurfacePlan, s, None) for name, s in searches.items()}
                page = self.build_page(plans, timeout)
        return page

    def _open_stream(self, search: SurfaceSearch) -> ResultStream:
        cursor = self._cursors[search.surface.name]
        return open_stream(search, self.request, cursor, self._embeddings, self._reranking)


def select_model(surface: BoundSurface, request: Request) -> ModelIdentity | None:
    """Return the model whose embedding of the query `surface` needs, if any."""
    vectors = surface.index.definition.vectors
    if vectors and request.get_semantic_ratio(surface.declaration) and request.is_ranked:
        return vectors.model
    return None


def open_stream(
    search: SurfaceSearch,
    request: Request,
    cursor: SurfaceCursor,
    embeddings: QueryEmbeddings,
    reranking: Reranking | None,
) -> ResultStream:
    """Return the stream of `search`, with its first results fetched."""
    stream: ResultStream
    if search.definition.has_passages:
        from sightline.search.passages.stream import PassageStream  # imports NumPy

        model = select_model(search.surface, request)
        embedding = embeddings.get_embedding(model) if model else None
        stream = PassageStream(search, request, cursor, embedding, model is not None, reranking)
    else:
        stream = DocumentStream(
            search, request.end_offset, request.is_grouped(search.declaration), cursor
        )
    stream.fetch()
    return stream

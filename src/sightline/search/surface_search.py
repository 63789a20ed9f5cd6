"""One request on one surface: the fetch and recheck stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from sightline.analysis.query import BooleanQuery
from sightline.config.sorts import NEWEST, OLDEST
from sightline.content.document_content import DocumentContent
from sightline.content.source_text import SourceText
from sightline.engines.protocols import (
    EngineHit,
    FilterCondition,
    Filters,
    KeyCondition,
    MatchList,
    MatchLister,
    SortKey,
    TextCandidate,
    TextQuery,
)
from sightline.engines.vector_protocols import Neighbor, VectorQuery
from sightline.postgres import derivations, search_reader
from sightline.postgres.derivations import ByteRange
from sightline.postgres.errors import RowEvaluationFailed
from sightline.postgres.operator_values import fetch_operator_values
from sightline.postgres.recheck_reader import RecheckResult
from sightline.postgres.statement import is_storable
from sightline.postgres.surface_reads import Read
from sightline.postgres.transaction import Transaction
from sightline.search.highlight import Highlighter
from sightline.search.oldest_first import fetch_oldest
from sightline.search.recheck import LiveRow
from sightline.search.rendering import Excerpt, MatchedRow
from sightline.search.session import SearchSession
from sightline.search.surface import BoundSurface

if TYPE_CHECKING:
    from sightline.embedding.protocols import Vectors
    from sightline.search.passages.documents import ChunkedDocument

T = TypeVar("T")

_MAX_VECTOR_FILTER_KEYS = 2000


class SurfaceAccess:
    """Reads one surface's live rows for a session's user. Each call takes its own connection."""

    def __init__(self, session: SearchSession, surface: BoundSurface) -> None:
        self._session = session
        self._surface = surface

    def run_sql(self, operation: Callable[[Transaction], T]) -> T:
        return self._session.run_sql(self._surface.name, operation)

    def recheck_keys(self, keys: list[str], filters: Filters) -> dict[str, LiveRow]:
        """Return the rows of `keys` that Postgres authorizes and that pass `filters`."""
        recheck, user = self._surface.recheck, self._session.user
        if not keys:
            return {}
        return self.run_sql(lambda tx: recheck.fetch_visible_rows(tx, user, keys, filters))

    def apply_access_control(
        self, rows: dict[str, LiveRow], highlighter: Highlighter
    ) -> dict[str, LiveRow]:
        """Return those of `rows` that `access_control` keeps. It runs on the caller's thread."""
        if not (rows and self._surface.declaration.access_control):
            return rows
        return self._session.tasks.call_on_owner(
            partial(self._surface.apply_access_control, self._session.user, rows, highlighter)
        )

    def fetch_row(self, key: str, filters: Filters, highlighter: Highlighter) -> LiveRow | None:
        """Return the row with `key` if the user may read it and it passes `filters`."""
        rows = self.recheck_keys([key], filters) if is_storable(key) else {}
        return next(iter(self.apply_access_control(rows, highlighter).values()), None)

    def fetch_contents(self, rows: Mapping[str, LiveRow]) -> dict[str, DocumentContent]:
        """Return the long content of `rows`, without those that have changed since the recheck."""
        return self.run_sql(lambda tx: self._surface.fetch_contents(tx, self._session.user, rows))


class SurfaceSearch:
    """Runs `query` on one surface, without the document that has `excluded_key`.

    `engine_conditions` go only to the engine, for filters that Postgres cannot evaluate.
    """

    def __init__(
        self,
        session: SearchSession,
        surface: BoundSurface,
        query: TextQuery,
        excluded_key: str | None = None,
        engine_conditions: Sequence[FilterCondition] = (),
    ) -> None:
        self.surface = surface
        self.query = query
        self.declaration = surface.declaration
        self.definition = surface.definition
        self.budget = session.budget
        self._session = session
        self._access = SurfaceAccess(session, surface)
        self._excluded_key = excluded_key
        self._engine_conditions = engine_conditions
        self._highlighter = Highlighter(query.boolean_query.clauses)
        self._prefetched_hits: dict[tuple[SortKey | None, int], list[TextCandidate]] = {}
        self._prefetched_keys: list[str] = []
        self._prefetched_rows: dict[str, LiveRow] | None = None

    def replace_query(self, query: TextQuery) -> "SurfaceSearch":
        """Return a search for `query` that excludes the same document."""
        return SurfaceSearch(self._session, self.surface, query, self._excluded_key)

    def prefetch_candidates(self, after: SortKey | None, limit: int) -> None:
        """Fetch the result of a later `fetch_candidates` with the same arguments."""
        self.store_prefetched_hits(after, limit, self.fetch_candidates(after, limit))

    def store_prefetched_hits(
        self, after: SortKey | None, limit: int, hits: list[TextCandidate]
    ) -> None:
        self._prefetched_hits[after, limit] = hits
        self._prefetched_keys = self._list_keys(hits)

    def build_prefetch_read(self) -> Read[RecheckResult[SourceText]] | None:
        """Return the recheck of the prefetched candidates, if any, for `store_prefetched_rows`."""
        if not (keys := self._prefetched_keys):
            return None
        return self.surface.recheck.build_read(self._session.user, keys, self.query.filters)

    def store_prefetched_rows(self, result: RecheckResult[SourceText]) -> None:
        self._prefetched_rows = self.surface.recheck.accept_result(result)

    def fetch_candidates(
        self, after: SortKey | None, limit: int, conditions: Sequence[FilterCondition] = ()
    ) -> list[TextCandidate]:
        """Return the text engine's next `limit` candidates that also meet `conditions`."""
        if not conditions and (after, limit) in self._prefetched_hits:
            return self._prefetched_hits.pop((after, limit))
        query = self.query
        if conditions or self._engine_conditions:
            conditions = [*query.filters.conditions, *self._engine_conditions, *conditions]
            query = replace(query, filters=query.filters._replace(conditions=conditions))
        if query.sort == OLDEST:
            return fetch_oldest(partial(self.surface.text_reader.search, query), after, limit)
        return self.surface.text_reader.search(query, after, limit)

    def list_matches(self, limit: int) -> MatchList:
        """Return `limit` text matches, in an order that other documents do not affect."""
        reader, query = self.surface.text_reader, replace(self.query, sort=NEWEST)
        if isinstance(reader, MatchLister) and self._excluded_key is None:
            return reader.list_matches(query, limit)
        hits = reader.search(query, None, limit + 1)
        return MatchList.from_hits([hit for hit in hits if hit.key != self._excluded_key][:limit])

    def refresh_vectors(self) -> None:
        """Make every commit so far visible to `fetch_neighbors`."""
        self.surface.vector_reader.refresh()

    def fetch_neighbors(self, vector: "Vectors", limit: int) -> list[Neighbor]:
        """Return the vector engine's `limit` documents that are nearest to `vector`."""
        query = VectorQuery(self.query.scope, self._vector_filters, vector)
        return self.surface.vector_reader.find_nearest(query, limit)

    @cached_property
    def _vector_filters(self) -> Filters:
        """The filters, with the keys that pass them if a range leaves few.

        A vector engine ignores ranges, so the recheck would reject most of its neighbors.
        """
        filters = self.query.filters
        if not filters.ranges:
            return filters
        query = TextQuery(self.query.scope, BooleanQuery(), filters)
        hits = self.surface.text_reader.search(query, None, _MAX_VECTOR_FILTER_KEYS + 1)
        if len(hits) > _MAX_VECTOR_FILTER_KEYS:
            return filters
        keys = KeyCondition([hit.key for hit in hits])
        return filters._replace(key_conditions=[*filters.key_conditions, keys])

    def recheck_hits(self, hits: Sequence[EngineHit]) -> dict[str, LiveRow]:
        """Return the live rows of the `hits` that the user may see, by key and in their order."""
        keys, filters = self._list_keys(hits), self.query.filters
        live_rows = self._prefetched_rows if keys == self._prefetched_keys else None
        if live_rows is None:
            try:
                live_rows = self._access.recheck_keys(keys, filters)
            except RowEvaluationFailed:
                # A predicate's error on a hidden row would reveal that the row matches.
                visible = self._select_visible(hits, self._access.recheck_keys(keys, Filters()))
                live_rows = self._access.recheck_keys(list(visible), filters)
        return self._select_visible(hits, live_rows)

    def _select_visible(
        self, hits: Sequence[EngineHit], live_rows: Mapping[str, LiveRow]
    ) -> dict[str, LiveRow]:
        """Return the `live_rows` that have the text of their hit, and pass `access_control`."""
        # A match on text that has since changed would reveal the old text.
        rows = {
            hit.key: row
            for hit in hits
            if (row := live_rows.get(hit.key)) and row.text_hash == hit.text_hash
        }
        return self._access.apply_access_control(rows, self._highlighter)

    def recheck_document(self, key: str) -> LiveRow | None:
        """Return the row with `key` if it is authorized and passes the filters."""
        return self._access.fetch_row(key, self.query.filters, self._highlighter)

    def load_documents(self, rows: Mapping[str, LiveRow]) -> dict[str, "ChunkedDocument"]:
        return self.surface.document_cache.load_documents(rows, self._access)

    def fetch_byte_ranges(self, ranges: list[ByteRange]) -> list[bytes | None]:
        name = self.surface.name
        return self._access.run_sql(lambda tx: derivations.fetch_byte_ranges(tx, name, ranges))

    def fetch_operator_values(self, suggest_sql: str, prefix: str, limit: int) -> list[str]:
        """Return up to `limit` values of an operator's `suggest` query for `prefix`."""
        arguments = self._session.user, self.surface.policies, suggest_sql, prefix, limit
        return self._access.run_sql(lambda tx: fetch_operator_values(tx, *arguments))

    def has_derivation_backfill(self) -> bool:
        index_id = self.surface.index.id
        return self._access.run_sql(lambda tx: search_reader.has_derivation_backfill(tx, index_id))

    def request_embeddings(self, keys: list[str]) -> None:
        """Enqueue `embed` jobs for `keys`, unless the session is read-only."""
        index_id = self.surface.index.id
        if not self._session.read_only:
            self._access.run_sql(lambda tx: search_reader.enqueue_embeddings(tx, index_id, keys))

    def build_match_all(self, condition: FilterCondition) -> "SurfaceSearch":
        """Return a search for all the user's documents that meet the engine-only `condition`."""
        query = TextQuery(self.query.scope, BooleanQuery(), Filters())
        return SurfaceSearch(self._session, self.surface, query, engine_conditions=[condition])

    def match_row(
        self, row: LiveRow, excerpt: Excerpt | None = None, is_complete: bool = False
    ) -> MatchedRow:
        return MatchedRow(self.surface.renderer, row, self._highlighter, excerpt, is_complete)

    def _list_keys(self, hits: Sequence[EngineHit]) -> list[str]:
        return [hit.key for hit in hits if hit.key != self._excluded_key]

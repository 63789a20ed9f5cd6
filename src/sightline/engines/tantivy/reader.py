"""Searches one Tantivy index while this process or another writes to it."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import count, repeat
from operator import itemgetter
from typing import assert_never, cast
from weakref import WeakKeyDictionary

from tantivy import Query

from sightline.engines.local_store import translate_file_errors
from sightline.engines.pagination import compute_tiebreak, fetch_page
from sightline.engines.plan import Sort, build_query_plan
from sightline.engines.protocols import (
    INCONSISTENT_HASH,
    IndexSchema,
    MatchList,
    Scope,
    SortKey,
    TextCandidate,
    TextQuery,
)
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.collector import Hit, collect_by_best_score
from sightline.engines.tantivy.lazy_index import LazyIndex
from sightline.engines.tantivy.positions import PositionCollector
from sightline.engines.tantivy.query_builder import QueryBuilder
from sightline.engines.tantivy.scope_filter import ScopeFilter
from sightline.engines.tantivy.snapshot import IndexSnapshot
from sightline.engines.tantivy.tiers import list_tiers


class TantivyReader:
    def __init__(self, index: LazyIndex, index_schema: IndexSchema) -> None:
        self._index = index
        self._index_schema = index_schema
        self._scope_filters: WeakKeyDictionary[Scope, ScopeFilter] = WeakKeyDictionary()

    def refresh(self, min_commit_sequence: int) -> None:
        # Tantivy's own reload polls twice a second, but a search must see a commit immediately.
        with translate_file_errors(self._index.path):
            if (commit_sequence := self._index.refresh()) < min_commit_sequence:
                raise ValueError(
                    f"its commit {commit_sequence} is older than commit {min_commit_sequence}, "
                    "which the database records"
                )

    def search(self, query: TextQuery, after: SortKey | None, limit: int) -> list[TextCandidate]:
        plan = build_query_plan(self._index_schema, query)
        with translate_file_errors(self._index.path):
            snapshot = self._index.get_snapshot()
            builder = QueryBuilder(snapshot, plan, self._get_scope_filter(snapshot, query.scope))
            match plan.sort:
                case Sort.NEWEST | Sort.OLDEST:
                    return _search_by_time(builder, after, limit)
                case Sort.DECLARED:
                    return _search_by_position(builder, after, limit)
                case Sort.BM25 | Sort.MATCH_WEIGHT:
                    return _search_by_score(builder, after, limit)
                case _:
                    assert_never(plan.sort)

    def list_matches(self, query: TextQuery, limit: int) -> MatchList:
        plan = build_query_plan(self._index_schema, query)
        with translate_file_errors(self._index.path):
            snapshot = self._index.get_snapshot()
            builder = QueryBuilder(snapshot, plan, self._get_scope_filter(snapshot, query.scope))
            compiled = builder.build_unscored_query()
            if not (hits := compiled and builder.build_collector(compiled).list_by_tiebreak(limit)):
                return MatchList([], [])
            # zip(*hits) would create an iterator for each hit, and trigger garbage collections.
            tiebreaks, addresses = (list(map(itemgetter(index), hits)) for index in (0, 1))
            text_hashes = snapshot.searcher.fast_field_values("text_hash", addresses)
            return MatchList(snapshot.load_keys(addresses, tiebreaks), cast(list[int], text_hashes))

    def get_content_hashes(self, keys: Collection[str]) -> dict[str, int]:
        with translate_file_errors(self._index.path):
            snapshot = self._index.get_snapshot()
            query = fields.match_values(snapshot.schema, "key", list(keys))
            limit = 2 * len(keys) + 1  # leaves room for duplicates
            result = snapshot.searcher.search(query, limit, False, order_by_field="content_hash")
            hits = result.hits
            hit_keys = snapshot.load_keys([address for _, address in hits])
            hashes: dict[str, int] = {}
            for key, (content_hash, _) in zip(hit_keys, hits, strict=True):
                hashes[key] = INCONSISTENT_HASH if key in hashes else content_hash
            return hashes

    def list_keys(self, after: str | None, limit: int) -> list[str]:
        with translate_file_errors(self._index.path):
            snapshot = self._index.get_snapshot()
            query = Query.exists_query("tiebreak")
            if after is not None:
                tiebreak = compute_tiebreak(self._index_schema, after)
                query = query.and_must_not_match(
                    fields.match_range(snapshot.schema, "tiebreak", tiebreak, None)
                )
            result = snapshot.searcher.search(query, limit, False, order_by_field="tiebreak")
            return snapshot.load_keys([address for _, address in result.hits])

    def _get_scope_filter(self, snapshot: IndexSnapshot, scope: Scope) -> ScopeFilter:
        if (scope_filter := self._scope_filters.get(scope)) is None:
            scope_filter = ScopeFilter(scope, self._index_schema, snapshot.schema)
            self._scope_filters[scope] = scope_filter
        return scope_filter


def _search_by_time(
    builder: QueryBuilder, after: SortKey | None, limit: int
) -> list[TextCandidate]:
    if not (compiled := builder.build_unscored_query()):
        return []
    position = after and (after.time, after.tiebreak)
    hits = builder.build_collector(compiled).collect_by_time(limit, position)
    return _build_candidates(builder.snapshot, 0, hits, 0)


def _search_by_position(
    builder: QueryBuilder, after: SortKey | None, limit: int
) -> list[TextCandidate]:
    if not (compiled := builder.build_unscored_query()):
        return []
    snapshot, sort_index = builder.snapshot, builder.plan.sort_index
    collector = PositionCollector(snapshot, builder.build_collector(compiled), sort_index)
    hits, positions = collector.collect_hits(limit, after)
    return _build_candidates(snapshot, 0, hits, 0, positions)


def _search_by_score(
    builder: QueryBuilder, after: SortKey | None, limit: int
) -> list[TextCandidate]:
    candidates: list[TextCandidate] = []
    for tier, build_queries in list_tiers(builder).items():
        if len(candidates) == limit or (after and tier > after.tier):
            continue
        if collectors := list(map(builder.build_collector, build_queries(builder))):
            fetch_top = partial(collect_by_best_score, collectors)
            hits, offset = fetch_page(fetch_top, after, limit - len(candidates))
            candidates += _build_candidates(builder.snapshot, tier, hits, offset)
        after = None
    return candidates


def _build_candidates(
    snapshot: IndexSnapshot,
    tier: int,
    hits: Sequence[Hit],
    offset: int,
    positions: Sequence[str] = (),
) -> list[TextCandidate]:
    """Return the candidates for `hits`, which follow `offset` other hits of `tier`."""
    if not hits:
        return []
    scores, times, tiebreaks, text_hashes, addresses, boosts = zip(*hits, strict=True)
    keys = snapshot.load_keys(list(addresses), tiebreaks)
    columns = scores, times, tiebreaks, text_hashes, count(offset + 1), positions or repeat("")
    sort_values = zip(repeat(tier), *columns, boosts)
    sort_keys = map(tuple.__new__, repeat(SortKey), sort_values)
    return list(map(TextCandidate, keys, sort_keys))

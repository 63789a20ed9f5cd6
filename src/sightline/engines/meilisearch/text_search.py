"""Runs one text query: merges the hits of its Meilisearch queries into one total order.

Each step is a generator that yields queries and receives their results, so that the searches of
several indexes can share their requests.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple, TypeVar

from sightline.analysis.query import ClauseRole
from sightline.engines.boosted_tiers import PREFERRED_FACTOR, TIER_FACTOR, join_tier, split_tier
from sightline.engines.meilisearch import filtering, ordering
from sightline.engines.meilisearch.client import Json, Session
from sightline.engines.meilisearch.documents import (
    NEWEST_FIRST,
    OLDEST_FIRST,
    Record,
    list_text_attributes,
)
from sightline.engines.meilisearch.query_builder import (
    NO_MATCH_WEIGHT,
    Clause,
    Query,
    build_preferred_queries,
    translate_clauses,
)
from sightline.engines.meilisearch.terms import Alternatives, TermTranslator
from sightline.engines.pagination import find_resume_index
from sightline.engines.plan import Sort, build_query_plan
from sightline.engines.positions import compute_reverse_position, encode_suffix
from sightline.engines.protocols import IndexSchema, SortKey, TextCandidate, TextQuery
from sightline.engines.scoring import compute_idf

T = TypeVar("T")
Steps = Generator[list[Json], list[Json], T]

_GROWTH_FACTOR = 3
_KEYS_PER_CHECK = 10_000


class _Hit(NamedTuple):
    """A hit. The first four fields are the descending order."""

    score: float
    position: str
    time: int
    tiebreak: int
    text_hash: int
    key: str
    is_complete: bool
    has_typo: bool  # known only from score details
    boost: float

    def to_candidate(self, rank: int) -> TextCandidate:
        score, position, time, tiebreak, text_hash, key, is_complete, _, boost = self
        sort_key = SortKey(0, score, time, tiebreak, text_hash, rank, position, boost)
        return TextCandidate(key, split_tier(sort_key), is_complete)


def run_steps(session: Session, searches: Sequence[Steps[T]]) -> list[T]:
    """Return the value of each of `searches`. Each round of their queries is one request."""
    values: dict[int, T] = {}
    results_by_search: dict[int, list[Json] | None] = dict.fromkeys(range(len(searches)))
    while results_by_search:
        queries_by_search = {}
        for index, results in results_by_search.items():
            try:
                search = searches[index]
                queries_by_search[index] = next(search) if results is None else search.send(results)
            except StopIteration as stop:
                values[index] = stop.value
        queries = [query for batch in queries_by_search.values() for query in batch]
        all_results = session.run_queries(queries)
        results_by_search = {
            index: [all_results.pop(0) for _ in batch] for index, batch in queries_by_search.items()
        }
    return [values[index] for index in range(len(searches))]


class TextSearch:
    """The search of the index `uid` for the candidates of `query` that follow `after`."""

    def __init__(
        self,
        uid: str,
        index_schema: IndexSchema,
        query: TextQuery,
        after: SortKey | None,
        has_score_details: bool = True,
    ) -> None:
        plan, translator = build_query_plan(index_schema, query), TermTranslator(query)
        self._uid = uid
        self._after = after and join_tier(after)
        self._sort = plan.sort
        self._min_optional_count = plan.min_optional_count
        # Only an index's settings can disable typos, so hits that have one are dropped instead.
        drops_typos = has_score_details and not query.boolean_query.allows_typos
        self._clause_options: Json = (
            {"attributesToSearchOn": list_text_attributes(1)} if plan.is_title_only else {}
        )
        if drops_typos:
            self._clause_options["showRankingScoreDetails"] = True
        self._is_boosted = index_schema.has_boost and plan.sort.is_scored
        self._position_attribute = ordering.BOOST if self._is_boosted else None
        if plan.sort is Sort.DECLARED:
            self._position_attribute = ordering.get_position_attribute(plan.sort_index)
        self._filters = filtering.translate_plan(plan.filter, index_schema.range_types)
        if after and plan.sort in (Sort.NEWEST, Sort.OLDEST):
            operator = "<" if plan.sort is Sort.NEWEST else ">"
            time_filter = filtering.build_time_filter(operator, after.time)
            self._filters = [[*conditions, time_filter] for conditions in self._filters]
        if after and plan.sort is Sort.OLDEST:
            position = compute_reverse_position(after.time, after.tiebreak)
            self._after = after._replace(position=position)
        self._boost_levels: Sequence[int] = [0]
        self._clauses = [
            Clause(position, translator.translate_clause(clause), clause.role)
            for position, clause in enumerate(plan.clauses)
            if clause.role is not ClauseRole.STOP_WORD
        ]
        self._preferred = list(map(translator.translate_phrase, plan.preferred_phrases))
        self._accented = translator.translate_accents(plan.clauses) if plan.sort.is_scored else []
        required = [clause for clause in self._clauses if clause.role is ClauseRole.REQUIRED]
        self._is_reordered = plan.sort is Sort.BM25 or sum(c.has_prefix for c in required) > 1
        self._excluded = [
            translator.translate_term(term)._replace(is_phrase=True) for term in plan.excluded_terms
        ]
        self._is_match_by_key: dict[str, bool] = {}

    def fetch_candidates(self, limit: int) -> Steps[list[TextCandidate]]:
        """Return `limit` candidates. Meilisearch cannot resume, so earlier ones are read too."""
        clauses = (yield from self._weigh_clauses()) if self._is_reordered else self._clauses
        if self._is_boosted:
            [result] = yield [ordering.build_levels_query(self._uid)]
            self._boost_levels = ordering.parse_levels(result) or [0]
        primary, fallback, unchecked = translate_clauses(clauses, self._min_optional_count)
        primary += build_preferred_queries(self._preferred) + build_preferred_queries(
            self._accented
        )
        phases = [primary + fallback]
        if fallback and self._sort is Sort.MATCH_WEIGHT:
            phases = [primary, fallback]
        count = max(limit, 1) + (self._after.rank if self._after else 0)
        while True:
            hits, is_exhausted = yield from self._fetch_top(phases, count)
            hits = yield from self._check_hits(hits, [clause.alternatives for clause in unchecked])
            start = find_resume_index(hits, self._after)
            if is_exhausted or start + limit <= len(hits):
                page = enumerate(hits[start : start + limit], start + 1)
                return [hit.to_candidate(rank) for rank, hit in page]
            count *= _GROWTH_FACTOR

    def _weigh_clauses(self) -> Steps[list[Clause]]:
        """Return the clauses, rarest first, weighted by their IDFs in the scope."""
        queries = [Query(()), *(Query(clause.alternatives[:1]) for clause in self._clauses)]
        counts = dict.fromkeys(range(len(queries)), 0)
        results = yield [search for query in queries for search in self._build_searches(query, 0)]
        for index, result in enumerate(results):
            counts[index // len(self._filters)] += result["estimatedTotalHits"]
        document_count, *match_counts = counts.values()
        # A clause that matches nothing would end every query's matches, so it is last.
        clauses = [
            clause._replace(
                weight=compute_idf(count, max(count, document_count)) if count else NO_MATCH_WEIGHT
            )
            for clause, count in zip(self._clauses, match_counts, strict=True)
        ]
        return sorted(clauses, key=lambda clause: -clause.weight)

    def _fetch_top(self, phases: list[list[Query]], count: int) -> Steps[tuple[list[_Hit], bool]]:
        """Return at least the first `count` hits, or all of them, and whether that is all.

        A phase runs only if the earlier ones have too few hits, and its hits follow theirs.
        """
        hits_by_key: dict[str, _Hit] = {}
        for phase_index, queries in enumerate(phases):
            if len(hits_by_key) >= count:
                return list(hits_by_key.values()), False
            searches = [
                (query, level, self._restrict_to_level(search, level))
                for query in queries
                for search in self._build_searches(query, count)
                for level in self._boost_levels
            ]
            results = yield [search for *_, search in searches]
            tier = len(phases) - 1 - phase_index
            hit_lists = [
                [self._parse_hit(hit, query, tier, 2.0**level) for hit in result["hits"]]
                for (query, level, _), result in zip(searches, results, strict=True)
            ]
            # A full result may continue, so the merged order is known only up to its last hit.
            bound = max((min(hits)[:4] for hits in hit_lists if len(hits) == count), default=())
            for hit in sorted((hit for hits in hit_lists for hit in hits), reverse=True):
                if hit[:4] >= bound and not hit.has_typo:
                    hits_by_key.setdefault(hit.key, hit)
            if bound:
                return list(hits_by_key.values()), False
        return list(hits_by_key.values()), True

    def _check_hits(self, hits: list[_Hit], required: list[Alternatives]) -> Steps[list[_Hit]]:
        """Return those of `hits` that match each of `required`, and no excluded term."""
        if not (required or self._excluded):
            return hits
        new_keys = (hit.key for hit in hits if hit.key not in self._is_match_by_key)
        for keys in filtering.split_batches(new_keys, _KEYS_PER_CHECK):
            key_filter: filtering.Filter = [filtering.build_key_filter(keys)]
            common = {"indexUid": self._uid, "limit": 2 * len(keys)}
            groups = [self._excluded, *required]
            results = yield [
                Query([alternative]).to_json(key_filter)
                | common
                | ({} if alternatives is self._excluded else self._clause_options)
                for alternatives in groups
                for alternative in alternatives
            ]
            excluded_keys, *key_sets = [
                _collect_keys(results.pop(0) for _ in alternatives) for alternatives in groups
            ]
            matches = set(keys).intersection(*key_sets) - excluded_keys
            self._is_match_by_key |= {key: key in matches for key in keys}
        return [hit for hit in hits if self._is_match_by_key[hit.key]]

    def _build_searches(self, query: Query, limit: int) -> list[Json]:
        """Return the request for `limit` hits of `query` in each part of the scope."""
        options: Json = {"indexUid": self._uid, "limit": limit, "showRankingScore": True}
        options |= self._clause_options
        if not self._sort.is_scored:
            time_rules = {Sort.NEWEST: NEWEST_FIRST, Sort.OLDEST: OLDEST_FIRST}
            rule = time_rules.get(self._sort, f"{self._position_attribute}:desc")
            options |= {"sort": [rule], "showRankingScore": query.max_partial_score < 1}
        # Meilisearch joins adjacent words, unless a comma separates them. An order by rarity
        # depends on other documents, which must not decide what matches.
        separator = ", " if self._is_reordered else " "
        return [query.to_json(conditions, separator) | options for conditions in self._filters]

    def _restrict_to_level(self, search: Json, level: int) -> Json:
        if not self._is_boosted:
            return search
        return search | {"filter": [*search["filter"], f"{ordering.BOOST_LEVEL} = {level}"]}

    def _parse_hit(self, hit: Json, query: Query, tier: int, boost: float) -> _Hit:
        """Return a `hit` of `query`. Its score exceeds those of every lower `tier`."""
        key, text_hash, _, time, tiebreak = Record.from_hit(hit)
        ranking_score = hit.get("_rankingScore", 0)
        score, position = 0.0, ""
        if self._is_boosted:
            score = query.weight * ranking_score * boost * TIER_FACTOR**tier
            score *= PREFERRED_FACTOR**query.is_preferred
        elif self._sort.is_scored:
            score = tier + query.is_preferred + query.weight * ranking_score
        if self._position_attribute:
            position = hit[self._position_attribute].removesuffix(encode_suffix(time, tiebreak))
        elif self._sort is Sort.OLDEST:
            position = compute_reverse_position(time, tiebreak)
        is_complete, has_typo = ranking_score > query.max_partial_score, _has_typo(hit)
        return _Hit(score, position, time, tiebreak, text_hash, key, is_complete, has_typo, boost)


def _has_typo(hit: Json) -> bool:
    """Return whether `hit` matched by a typo, which is known only if it has score details."""
    return bool(hit.get("_rankingScoreDetails", {}).get("typo", {}).get("typoCount"))


def _collect_keys(results: Iterable[Json]) -> set[str]:
    hits = (hit for result in results for hit in result["hits"])
    return {Record.from_hit(hit).key for hit in hits if not _has_typo(hit)}

"""Builds the parts of a plan's Tantivy queries: its matches, scorers, filters and their costs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from math import prod
from typing import assert_never

from tantivy import Occur, Query

from sightline.analysis.query import ClauseRole
from sightline.engines.plan import (
    FilterNode,
    KeyFilter,
    Lookup,
    Not,
    QueryPlan,
    RangeFilter,
    Sort,
    TimeRange,
    ValueFilter,
)
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.clause_queries import VariantGroup
from sightline.engines.tantivy.collector import CompiledQuery, HitCollector
from sightline.engines.tantivy.fields import match_all_of, match_any_of
from sightline.engines.tantivy.proximity import iter_proximity_scorers
from sightline.engines.tantivy.scope_filter import CostEstimate, ScopeFilter
from sightline.engines.tantivy.scorers import MAX_LAZY_SCORERS, MIN_SCORE, Scorer, add_scores
from sightline.engines.tantivy.snapshot import IndexSnapshot

# Words of one query occur together about this many times more often than by chance.
_COOCCURRENCE_FACTOR = 5
# Scoring one posting eagerly costs about as much as this many lazy lookups.
_EAGER_COST = 6
# Scoring proximity and variants for one more word of a match, in units of one posting.
_SCORING_COST = 10
# Below this many postings, either way is fast.
_MIN_LAZY_POSTINGS = 2000
# One word is cheap to score, so finding its matches first pays only if there are none.
_MAX_PROBED_HITS, _MAX_PROBED_HITS_OF_ONE_WORD = 40, 2


class QueryBuilder:
    """Builds the queries of `plan` for `snapshot`."""

    def __init__(self, snapshot: IndexSnapshot, plan: QueryPlan, scope_filter: ScopeFilter) -> None:
        self.snapshot = snapshot
        self.plan = plan
        self._scope_filter = scope_filter
        self._weights = plan.ranking_weights
        # A joined word depends on a clause's neighbor, and would make its cached queries unusable.
        may_match = snapshot.variant_finder.may_match
        self.clauses = [
            snapshot.get_clause_queries(tuple(filter(may_match, c.terms)), self._weights)
            for c in plan.clauses
        ]
        self.required = plan.select_by_role(ClauseRole.REQUIRED, self.clauses)
        self.optional = plan.select_by_role(ClauseRole.OPTIONAL, self.clauses)

    def build_unscored_query(self) -> CompiledQuery | None:
        """Return the query for every match, for a sort that needs no score."""
        if not self.clauses:
            count = self.snapshot.variant_finder.document_count
            return self.compile_query(Query.all_query(), CostEstimate(count, count))
        if not (matches := self.match_all_variants()):
            return None
        if not (min_count := self.plan.min_optional_count):
            return self.compile_query(*matches)
        # Intersections skip postings, which `minimum_number_should_match` would all read.
        present = [clause for clause in self.optional if clause.match_count]
        groups = [[*self.required, *group] for group in combinations(present, min_count)]
        if not groups:
            return None
        queries = [match_all_of(*(clause.match_any for clause in group)) for group in groups]
        estimates = [self.estimate_conjunction([c.match_count for c in group]) for group in groups]
        match_count = sum(estimate.match_count for estimate in estimates)
        return self.compile_query(match_any_of(queries), CostEstimate(match_count))

    def match_all_variants(self) -> tuple[Query, CostEstimate] | None:
        """Return the query for every match, or None if there is none."""
        clauses = self.required or self.optional
        counts = [clause.match_count for clause in clauses]
        if not (all(counts) if self.required else any(counts)):
            return None
        queries = [clause.match_any for clause in clauses]
        if self.required:
            return match_all_of(*queries), self.estimate_conjunction(counts)
        return match_any_of(queries), CostEstimate(sum(counts))

    @cached_property
    def preferred_matches(self) -> tuple[Query, CostEstimate] | None:
        """The zero-score query for all the plan's preferred phrases, or None if one is absent."""
        queries, counts = [], []
        for tokens in self.plan.preferred_phrases:
            if not (variants := self.snapshot.variant_finder.find_phrase(tokens)):
                return None
            queries.append(match_any_of([variant.query for variant in variants]))
            counts.append(sum(variant.frequency for variant in variants))
        return Query.const_score_query(match_all_of(*queries), 0), self.estimate_conjunction(counts)

    def score_matches(
        self, matches: Query, estimate: CostEstimate, expected_count: int, bonus: float = MIN_SCORE
    ) -> CompiledQuery | None:
        """Return `matches`, scored by `bonus` and by the probable variants of every clause.

        Scorers cost more than matching, even where they find nothing. So if few of the
        `expected_count` matches are in scope, those are found first, and only they are scored.
        Return None if there are none.
        """
        keys = None
        hit_count = expected_count * self._scope_filter.estimate_selectivity(self.snapshot.searcher)
        if hit_count <= (_MAX_PROBED_HITS if self.clauses[1:] else _MAX_PROBED_HITS_OF_ONE_WORD):
            keys = self.build_collector(self.compile_query(matches, estimate)).list_few_keys()
            if keys == []:
                return None
        groups = [
            queries.probable
            for clause, queries in zip(self.plan.clauses, self.clauses, strict=True)
            if clause.role is not ClauseRole.STOP_WORD
        ]
        scorers = [*self.list_word_scorers(groups), *self.list_context_scorers(groups)]
        posting_count = sum(group.match_count for group in groups)
        match_count = len(keys) if keys else estimate.match_count
        is_lazy = (
            posting_count >= _MIN_LAZY_POSTINGS
            and len(scorers) <= MAX_LAZY_SCORERS
            and match_count * len(scorers) < posting_count * _EAGER_COST
        )
        if keys:
            matches = fields.match_values(self.snapshot.schema, "key", keys)
        query = add_scores(Query.const_score_query(matches, bonus), scorers, is_lazy)
        if keys:
            return CompiledQuery(query, CostEstimate(len(keys)), is_scoped=True)
        return self.compile_query(query, estimate)

    def list_word_scorers(self, groups: Sequence[VariantGroup]) -> list[Scorer]:
        """Return the scorers of `groups`, which has one item for each content word."""
        scorers = [s for group in groups for s in (*group.bm25_scorers, *group.match_type_scorers)]
        return scorers + [c.probable.presence_scorer for c in self.optional if c.probable.variants]

    def list_context_scorers(self, groups: Sequence[VariantGroup]) -> list[Scorer]:
        """Return the scorers for the proximity of consecutive `groups`, and for the stop words."""
        scorers = list(self._iter_stop_word_scorers())
        if groups[1:]:
            schema = self.snapshot.schema
            pairs = zip(pairwise(groups), self.plan.list_proximity_pairs(), strict=False)
            for (first, second), (_, _, distance) in pairs:
                scorers += iter_proximity_scorers(schema, self._weights, first, second, distance)
        return scorers

    def estimate_conjunction(self, counts: list[int]) -> CostEstimate:
        """Return the cost of intersecting clauses that match `counts` documents."""
        document_count = self.snapshot.variant_finder.document_count + 1
        min_count, *others = sorted(counts)
        selectivity = prod(min(1, _COOCCURRENCE_FACTOR * n / document_count) for n in others)
        match_count = round(min_count * selectivity)
        return CostEstimate(match_count, min_count + match_count * _SCORING_COST * len(others))

    def compile_query(self, query: Query, estimate: CostEstimate) -> CompiledQuery:
        """Add the exclusions and filters to `query`."""
        if self._filter_clauses:
            query = Query.boolean_query([(Occur.Must, query), *self._filter_clauses])
        return CompiledQuery(query, estimate)

    def build_collector(self, compiled: CompiledQuery) -> HitCollector:
        is_ascending = self.plan.sort is Sort.OLDEST
        return HitCollector(self.snapshot, self._scope_filter, compiled, is_ascending)

    def _iter_stop_word_scorers(self) -> Iterator[Scorer]:
        if self._weights.scores_stop_words:
            stop_words = self.plan.select_by_role(ClauseRole.STOP_WORD, self.clauses)
            for clause in dict.fromkeys(stop_words):
                # The last word may be the start of a content word.
                group = clause.probable if clause is self.clauses[-1] else clause.exact
                yield from group.bm25_scorers

    @cached_property
    def _filter_clauses(self) -> list[tuple[Occur, Query]]:
        exclusions = [
            (Occur.MustNot, variant.query)
            for term in self.plan.excluded_terms
            for variant in self.snapshot.variant_finder.find_variants(term, set(Lookup))
        ]
        _, nodes, ranges = self.plan.filter
        return [*exclusions, *map(self._translate_filter, [*nodes, *ranges])]

    def _translate_filter(self, node: FilterNode | RangeFilter) -> tuple[Occur, Query]:
        schema = self.snapshot.schema
        match node:
            case ValueFilter(index, values) if self.snapshot.index_schema.is_integer_filter(index):
                field, integers = fields.get_ordinal_field(index), list(map(int, values))
                return Occur.Must, fields.match_values(schema, field, integers)
            case ValueFilter():
                return Occur.Must, fields.match_filter(schema, node)
            case Not(operand):
                return Occur.MustNot, self._translate_filter(operand)[1]
            case KeyFilter(keys):
                return Occur.Must, fields.match_values(schema, "key", keys)
            case RangeFilter(index, negated=negated):
                field, bounds = fields.get_ordinal_field(index), node.compute_ordinals()
                occur = Occur.MustNot if negated else Occur.Must
                return occur, fields.match_range(schema, field, *bounds)
            case TimeRange(min_time, max_time):
                return Occur.Must, fields.match_range(schema, "time", min_time, max_time)
            case _:
                assert_never(node)

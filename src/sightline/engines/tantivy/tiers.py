"""Divides a search by relevance into tiers, scored as `engines.ranking` describes.

Each tier has its own queries, because Tantivy scores every match of a query. A page that the first
tier fills needs neither the later tiers' postings nor their lookups.

    Tier    If every content word is required    If they are optional
    1       every word as typed                  a probable variant of some word
    0       the other matches                    only improbable variants

A question about long content, or a phrase among optional words, has one tier. If the plan has
preferred phrases, the matches of the first tier that have them form tier 2.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce

from tantivy import Query

from sightline.engines.plan import Sort
from sightline.engines.tantivy.clause_queries import VariantGroup
from sightline.engines.tantivy.collector import CompiledQuery
from sightline.engines.tantivy.fields import match_all_of, match_any_of
from sightline.engines.tantivy.query_builder import QueryBuilder
from sightline.engines.tantivy.scope_filter import CostEstimate
from sightline.engines.tantivy.scorers import MAX_LAZY_SCORERS, MIN_SCORE, add_scores

# A short query of optional words gives its complete matches a bonus.
_MAX_SHORT_QUERY_WORDS = 3
_COMPLETE_BONUS = 2.0
_COMPLETE_BONUS_WITH_TITLE = 0.3  # lower, so that two words in a title can beat three in a text
_MIN_POSTINGS_FOR_FLAT_UNION = 5000
_MIN_POSTINGS_FOR_FLAT_UNION_WITH_TITLE = 40_000  # higher, since partial matches can rank first
_PREFERRED_TIER = 2

# Yields the queries of one tier, or none if it is empty. A document has its best score in them.
TierBuilder = Callable[[QueryBuilder], Iterator[CompiledQuery]]


def list_tiers(builder: QueryBuilder) -> dict[int, TierBuilder]:
    """Return the tiers of the plan of `builder`, best first."""
    tiers = _list_match_tiers(builder)
    if not builder.plan.preferred_phrases:
        return tiers
    first_tier, build_first = next(iter(tiers.items()))
    return {
        _PREFERRED_TIER: partial(_build_preferred_tier, build_first),
        **tiers,
        first_tier: partial(_build_unpreferred_tier, build_first),
    }


def _build_preferred_tier(
    build_tier: TierBuilder, builder: QueryBuilder
) -> Iterator[CompiledQuery]:
    if preferred := builder.preferred_matches:
        query, estimate = preferred
        for compiled in build_tier(builder):
            yield compiled._replace(query=match_all_of(compiled.query, query), estimate=estimate)


def _build_unpreferred_tier(
    build_tier: TierBuilder, builder: QueryBuilder
) -> Iterator[CompiledQuery]:
    preferred = builder.preferred_matches
    for compiled in build_tier(builder):
        query = compiled.query.and_must_not_match(preferred[0]) if preferred else compiled.query
        yield compiled._replace(query=query)


def _list_match_tiers(builder: QueryBuilder) -> dict[int, TierBuilder]:
    if builder.plan.sort is Sort.BM25:
        return {0: _build_passage_tier}
    if builder.required and builder.optional:
        return {0: _build_single_tier}
    if builder.required:
        return {1: _build_exact_tier, 0: _build_inexact_tier}
    return {1: _build_probable_tier, 0: _build_improbable_tier}


def _build_passage_tier(builder: QueryBuilder) -> Iterator[CompiledQuery]:
    if matches := builder.match_all_variants():
        query, estimate = matches
        scorers = [clause.passage_scorer for clause in builder.clauses]
        query = add_scores(Query.const_score_query(query, MIN_SCORE), scorers, is_lazy=False)
        yield builder.compile_query(query, estimate)


def _build_single_tier(builder: QueryBuilder) -> Iterator[CompiledQuery]:
    if matches := builder.match_all_variants():
        query, estimate = matches
        if compiled := builder.score_matches(query, estimate, estimate.match_count):
            yield compiled


def _build_exact_tier(builder: QueryBuilder) -> Iterator[CompiledQuery]:
    groups = [clause.exact for clause in builder.required]
    if not all(group.variants for group in groups):
        return
    queries = (match_any_of([s.eager_query for s in group.bm25_scorers]) for group in groups)
    scorers = builder.list_context_scorers(groups)
    # Tantivy sums three or more scores in an order that varies by segment, which splits ties.
    query = add_scores(reduce(match_all_of, queries), scorers, len(scorers) <= MAX_LAZY_SCORERS)
    estimate = builder.estimate_conjunction([group.match_count for group in groups])
    # Only one word alone has ties that are worth the cost of a weight on every match.
    yield builder.compile_query(query, estimate)._replace(is_weighted_by_recency=len(groups) == 1)


def _build_inexact_tier(builder: QueryBuilder) -> Iterator[CompiledQuery]:
    clauses = builder.required
    if all(clause.match_count == clause.exact.match_count for clause in clauses):
        return
    if not (matches := builder.match_all_variants()):
        return
    query, estimate = matches
    expected_count = estimate.match_count
    if all(clause.exact.variants for clause in clauses):
        query = query.and_must_not_match(match_all_of(*(c.exact.match_any for c in clauses)))
        exact_counts = [clause.exact.match_count for clause in clauses]
        expected_count -= builder.estimate_conjunction(exact_counts).match_count
    if compiled := builder.score_matches(query, estimate, expected_count):
        yield compiled._replace(is_weighted_by_recency=len(clauses) == 1)


def _build_probable_tier(builder: QueryBuilder) -> Iterator[CompiledQuery]:
    groups = [clause.probable for clause in builder.optional]
    if not any(group.variants for group in groups):
        return
    estimate = CostEstimate(sum(group.match_count for group in groups))
    is_short = len(groups) <= _MAX_SHORT_QUERY_WORDS
    has_title = builder.snapshot.index_schema.has_title
    min_postings = (
        _MIN_POSTINGS_FOR_FLAT_UNION_WITH_TITLE if has_title else _MIN_POSTINGS_FOR_FLAT_UNION
    )
    if is_short and estimate.match_count >= min_postings:
        yield from _build_flat_union(builder, groups, estimate)
        return
    queries = [scorer.eager_query for scorer in builder.list_word_scorers(groups)]
    if is_short and all(group.variants for group in groups):
        complete = match_all_of(*(group.match_any for group in groups))
        queries.append(Query.const_score_query(complete, _compute_bonus(builder, groups)))
    # A proximity scorer can match without either clause, so it never joins the union.
    query = add_scores(match_any_of(queries), builder.list_context_scorers(groups), is_lazy=False)
    yield builder.compile_query(query, estimate)


def _build_flat_union(
    builder: QueryBuilder, groups: list[VariantGroup], estimate: CostEstimate
) -> Iterator[CompiledQuery]:
    """Yield a query that scores every match by BM25 alone, and one for the complete matches.

    A union of nothing but terms is about three times as fast as any other.
    """
    union = match_any_of([query for group in groups for query in group.weighted_queries])
    yield builder.compile_query(union, estimate)
    if all(group.variants for group in groups):
        complete = match_all_of(*(group.match_any for group in groups))
        estimate = builder.estimate_conjunction([group.match_count for group in groups])
        bonus = _compute_bonus(builder, groups)
        if compiled := builder.score_matches(complete, estimate, estimate.match_count, bonus):
            yield compiled


def _build_improbable_tier(builder: QueryBuilder) -> Iterator[CompiledQuery]:
    variants = [c.improbable_variants for c in builder.optional if c.improbable_variants]
    if not variants:
        return
    query = match_any_of(
        [Query.const_score_query(match_any_of([v.query for v in vs]), 1) for vs in variants]
    )
    count = sum(variant.frequency for vs in variants for variant in vs)
    query = query.and_must_not_match(*(clause.probable.match_any for clause in builder.optional))
    yield builder.compile_query(query, CostEstimate(count))


def _compute_bonus(builder: QueryBuilder, groups: list[VariantGroup]) -> float:
    """Return what a match of all `groups` adds to its score."""
    has_title = builder.snapshot.index_schema.has_title
    factor = _COMPLETE_BONUS_WITH_TITLE if has_title else _COMPLETE_BONUS
    return factor * sum(group.variants[0].weight for group in groups)

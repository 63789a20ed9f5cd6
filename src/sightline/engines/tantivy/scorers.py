"""Adds optional scores to a query's matches, in the cheaper of two ways.

Tantivy evaluates a union eagerly, on every document that one of its queries matches. It evaluates
a single optional query, or an exclusion, lazily: only on the matches of the required query. So a
union suits a query with many matches, and a chain of single queries suits one with few.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tantivy import Occur, Query

from sightline.engines.tantivy import fields

MAX_LAZY_SCORERS = 40
# The score of a match with no scored variant. A score must be positive.
MIN_SCORE = 0.001
_MATCH_ALL = Query.all_query()


class Scorer(NamedTuple):
    """One part of a score, in both forms."""

    eager_query: Query
    lazy_queries: Sequence[Query]  # whose scores are added to `lazy_offset`
    lazy_offset: float = 0.0


def score_best(queries: list[Query], tie_breaker: float) -> Scorer:
    """Return the best score of `queries`. The lazy form takes the first if it matches."""
    first, *others = queries
    if not others:
        return Scorer(first, queries)
    fallback = Query.disjunction_max_query(others, tie_breaker) if others[1:] else others[0]
    return Scorer(
        Query.disjunction_max_query(queries, tie_breaker),
        [first, fallback.and_must_not_match(first)],
    )


def score_presence(queries: list[Query], score: float) -> Scorer:
    """Return `score` for a match of any of `queries`. The lazy form subtracts it for a miss."""
    penalty = Query.const_score_query(_MATCH_ALL.and_must_not_match(*queries), -score)
    return Scorer(Query.const_score_query(fields.match_any_of(queries), score), [penalty], score)


def add_scores(query: Query, scorers: Sequence[Scorer], is_lazy: bool) -> Query:
    """Return `query` with the scores of `scorers` added."""
    if not scorers:
        return query
    if not is_lazy:
        optional = [(Occur.Should, scorer.eager_query) for scorer in scorers]
        return Query.boolean_query([(Occur.Must, query), *optional])
    additions = [addition for scorer in scorers for addition in scorer.lazy_queries]
    if offset := sum(scorer.lazy_offset for scorer in scorers):
        additions.append(Query.const_score_query(_MATCH_ALL, offset))
    for addition in additions:
        query = Query.boolean_query([(Occur.Must, query), (Occur.Should, addition)])
    return query

"""Rewrites a query for long content, as either keywords or a natural-language question."""

from math import ceil

from sightline.analysis.match_modes import MAX_KEYWORDS
from sightline.analysis.query import BooleanQuery, Clause, ClauseRole

_CLAUSES_PER_REQUIRED_MATCH = 4


def rewrite_for_passages(query: BooleanQuery) -> BooleanQuery:
    """Return `query` without stop words. Optional clauses make it a natural-language query."""
    clauses = [clause for clause in query.clauses if clause.role is not ClauseRole.STOP_WORD]
    if all(clause.role is ClauseRole.REQUIRED for clause in clauses):
        return query._replace(clauses=clauses)
    # With this many terms, prefix and fuzzy matches would add more noise than recall.
    exact_clauses = [
        Clause(
            tuple(term._replace(is_prefix=False, max_typos=0, can_split=False) for term in terms),
            role,
        )
        for terms, role in clauses
    ]
    return query._replace(clauses=exact_clauses, natural_language=True)


def count_required_matches(query: BooleanQuery) -> int:
    """Return how many clauses of `query` a chunk must match to qualify without vectors."""
    if not query.natural_language:
        return len(query.clauses)
    if query.match_mode == "any":
        return 1
    return max(MAX_KEYWORDS, ceil(len(query.clauses) / _CLAUSES_PER_REQUIRED_MATCH))

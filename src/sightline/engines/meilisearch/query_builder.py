"""Translates the clauses of a plan into Meilisearch queries, whose union is the plan's matches.

A query has no OR and reads ten terms. It needs all of them or, with the strategy `last`, drops
words from its end, but never a phrase or the first word.

    Clauses            Primary queries          Fallback queries, whose other hits rank lower
    +oak +elm|yew      oak elm, oak yew
    oak elm yew        oak elm yew (last)       elm yew (last), yew
    oak +"red elm"     oak "red elm" (last)     "red elm"

Required clauses that do not fit in these are returned for a later check of the hits. Only a
query's last word can be a prefix, so that includes all but the rarest of several prefixes.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, product
from math import prod
from typing import NamedTuple

from sightline.analysis.query import ClauseRole
from sightline.engines.meilisearch import filtering
from sightline.engines.meilisearch.client import Json
from sightline.engines.meilisearch.terms import Alternative, Alternatives

_MAX_TERMS = 10
_MAX_COMBINATIONS = 16
_SYNONYM_WEIGHT = 0.98
# If every clause is required, this ranks a derived form below the typed one in any attribute.
_DERIVED_WEIGHT = 0.1
_ROUNDING_ERROR = 1e-12
# The weight of a clause that matches nothing.
NO_MATCH_WEIGHT = 1e-6


class Clause(NamedTuple):
    position: int  # distinguishes the repeats of a clause
    alternatives: Alternatives
    role: ClauseRole
    weight: float = 1

    @property
    def has_prefix(self) -> bool:
        return any(alternative.is_prefix for alternative in self.alternatives)


class Query(NamedTuple):
    """A query for one alternative of each of some clauses. `weight` multiplies its scores."""

    alternatives: Sequence[Alternative]
    drops_words: bool = False
    weight: float = 1
    # A hit with a higher ranking score has every clause of the plan. The highest score is 1.
    max_partial_score: float = 1
    is_preferred: bool = False  # its hits precede those of the other queries

    def to_json(self, base_filter: filtering.Filter, separator: str = " ") -> Json:
        """Return the parameters of the query, with `separator` between its terms."""
        # A synonym of several words is an alternative of each of their clauses.
        alternatives = [alternative for alternative, _ in groupby(self.alternatives)]
        q = separator.join(alternative.to_syntax() for alternative in alternatives)
        tenant_filters = [
            condition
            for alternative in alternatives
            if alternative.tenant_filter
            for condition in filtering.translate_node(alternative.tenant_filter)
        ]
        return {
            # The last word is a prefix unless a separator follows it.
            "q": q if not alternatives or alternatives[-1].is_prefix else f"{q} ",
            "filter": [*base_filter, *tenant_filters],
            "matchingStrategy": "last" if self.drops_words else "all",
        }


class Translation(NamedTuple):
    primary_queries: list[Query]
    fallback_queries: list[Query]
    unchecked_clauses: list[Clause]


def translate_clauses(clauses: Sequence[Clause], min_optional_count: int = 0) -> Translation:
    """Return the queries for `clauses`, which are required or optional, in the order to rank by.

    `min_optional_count` applies if each combination of that many fits in one set of queries.
    """
    required = [clause for clause in clauses if clause.role is ClauseRole.REQUIRED]
    if min_optional_count:
        optional = [clause for clause in clauses if clause not in required]
        groups = [[*required, *group] for group in combinations(optional, min_optional_count)]
        if all(_fit_clauses(_select_one_prefix(group)) == group for group in groups):
            return Translation([q for group in groups for q in _combine_clauses(group)], [], [])
    checked = _fit_clauses(_select_one_prefix(required))
    unchecked = [clause for clause in required if clause not in checked]
    if len(required) == len(clauses):
        queries = [
            query._replace(weight=_DERIVED_WEIGHT)
            if any(alternative.is_derived for alternative in query.alternatives)
            else query
            for query in _combine_clauses(checked)
        ]
        return Translation(queries, [], unchecked)
    fitting = _fit_clauses([clause for clause in clauses if clause not in required], checked)
    ranked = [_quote_required_clause(clause) for clause in clauses if clause in fitting]
    has_every_clause = len(ranked) + len(unchecked) == len(clauses)
    primary = []
    for query in _combine_clauses(ranked):
        # The first ranking rule scores a hit that has m of n words above (m - 1) / n, up to m / n.
        word_count = sum(alternative.max_word_count for alternative in query.alternatives)
        max_partial_score = 1 - 1 / word_count + _ROUNDING_ERROR if has_every_clause else 1
        primary.append(query._replace(drops_words=True, max_partial_score=max_partial_score))
    fallback = _combine_clauses(checked) if required else _iter_partial_queries(clauses)
    return Translation(primary, list(fallback), unchecked)


def build_preferred_queries(phrases: Sequence[Alternative]) -> list[Query]:
    """Return the query for the preferred `phrases`, if they fit."""
    fits = 0 < sum(phrase.max_term_count for phrase in phrases) <= _MAX_TERMS
    return [Query(phrases, is_preferred=True)] if fits else []


def _select_one_prefix(clauses: Sequence[Clause]) -> Sequence[Clause]:
    """Return `clauses` with only the rarest of those that have a prefix, which is moved last."""
    if not any(clause.has_prefix for clause in clauses[:-1]):
        return clauses
    prefixes = [clause for clause in clauses if clause.has_prefix]
    rarest = max(prefixes, key=lambda clause: (clause.weight == NO_MATCH_WEIGHT, clause.weight))
    return [*(clause for clause in clauses if not clause.has_prefix), rarest]


def _fit_clauses(clauses: Sequence[Clause], initial: Sequence[Clause] = ()) -> list[Clause]:
    """Return `initial` and those of `clauses` that fit in one set of queries. The first fits."""
    fitting = list(initial)
    for clause in clauses:
        choices = [other.alternatives for other in (*fitting, clause)]
        term_count = sum(max(item.max_term_count for item in choice) for choice in choices)
        max_combinations = max(_MAX_COMBINATIONS, *map(len, choices))
        if not fitting or (
            term_count <= _MAX_TERMS and prod(map(len, choices)) <= max_combinations
        ):
            fitting.append(clause)
    return fitting


def _combine_clauses(clauses: Sequence[Clause]) -> Iterator[Query]:
    """Yield a query for each combination of the alternatives of `clauses`."""
    for alternatives in product(*(clause.alternatives for clause in clauses)):
        has_synonym = any(alternative.is_synonym for alternative in alternatives)
        yield Query(alternatives, weight=_SYNONYM_WEIGHT if has_synonym else 1)


def _quote_required_clause(clause: Clause) -> Clause:
    """Return `clause` as phrases if it is required, so that the strategy `last` keeps it."""
    if clause.role is not ClauseRole.REQUIRED:
        return clause
    phrases = [alternative._replace(is_phrase=True) for alternative in clause.alternatives]
    return clause._replace(alternatives=phrases)


def _iter_partial_queries(clauses: Sequence[Clause]) -> Iterator[Query]:
    """Yield queries that find every document with any of the optional `clauses`.

    A query of words starts at each clause. Its weight is their share of all the clauses' weight.
    """
    total_weight = sum(clause.weight for clause in clauses)
    words = [clause for clause in clauses if not clause.alternatives[0].is_phrase]
    # The primary query is the one that starts at the first clause, unless it has a phrase.
    for start in range(int(len(words) == len(clauses)), len(words)):
        suffix = words[start : start + _MAX_TERMS]
        weight = sum(clause.weight for clause in suffix) / total_weight
        yield Query([clause.alternatives[0] for clause in suffix], True, weight)
    for clause in clauses:
        is_covered = clause in words and (clause is words[-1] or not clause.has_prefix)
        for query in list(_combine_clauses([clause]))[is_covered:]:
            yield query._replace(weight=query.weight * clause.weight / total_weight)

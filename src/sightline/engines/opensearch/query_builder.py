"""Translates a query plan into an OpenSearch query. `score_queries` builds the scoring parts."""

from typing import assert_never
from weakref import WeakKeyDictionary

from sightline.analysis.query import ClauseRole
from sightline.engines.opensearch import dsl, fields
from sightline.engines.opensearch.fields import TITLE
from sightline.engines.opensearch.responses import Json
from sightline.engines.opensearch.score_queries import ScoreQueryBuilder
from sightline.engines.opensearch.term_queries import TermQueryBuilder
from sightline.engines.plan import (
    FilterNode,
    KeyFilter,
    Lookup,
    Not,
    QueryPlan,
    RangeFilter,
    TimeRange,
    ValueFilter,
    build_scope_filters,
)
from sightline.engines.protocols import IndexSchema, Scope
from sightline.engines.query_weights import QueryWeights

# The default of indices.query.bool.max_clause_count, less a margin for what the server adds.
MAX_CLAUSE_COUNT = 1000
_UNCOUNTED_LOOKUPS = (Lookup.FUZZY, Lookup.SEGMENTED)


_scope_filters: WeakKeyDictionary[Scope, Json] = WeakKeyDictionary()


def build_scope_filter(scope: Scope) -> Json:
    if (query := _scope_filters.get(scope)) is None:
        queries = list(map(dsl.match_filter, build_scope_filters(scope)))
        query = _scope_filters[scope] = dsl.match_any_of(queries)
    return query


class QueryBuilder:
    """Builds the queries of one plan. Each includes the scope, filters and exclusions."""

    def __init__(self, index_schema: IndexSchema, plan: QueryPlan, expands_typos: bool) -> None:
        self._index_schema = index_schema
        self._plan = plan
        self._terms = TermQueryBuilder(index_schema, expands_typos)
        self._unscored_clauses = [self._terms.match_terms(clause.terms) for clause in plan.clauses]
        self._filter_clauses = self._build_filter_clauses()

    def build_unscored_query(self) -> Json:
        return self._combine_clauses(self._unscored_clauses)

    def build_scored_query(self, weights: QueryWeights) -> Json:
        """Return the query by relevance, with as many scored clauses as fit `MAX_CLAUSE_COUNT`.

        The later clauses get a constant score, which needs fewer queries.
        """
        scores = ScoreQueryBuilder(self._index_schema, self._plan, self._terms, weights)
        scored_count = len(self._plan.clauses)
        while True:
            queries = [
                scores.score_clause(index, query, is_constant=index >= scored_count)
                for index, query in enumerate(self._unscored_clauses)
            ]
            query = scores.complete_score(self._combine_clauses(queries), scored_count)
            if not scored_count or dsl.count_clauses(query) <= MAX_CLAUSE_COUNT:
                return query
            scored_count = scored_count * 2 // 3

    def build_frequency_queries(self) -> list[Json]:
        """Return for each clause the query whose match count gives its IDF.

        It has no typo, no segmentation and no tenant's synonym.
        """
        return [
            self._terms.match_terms(
                term._replace(
                    expansions=tuple(
                        e for e in term.expansions if e.lookup not in _UNCOUNTED_LOOKUPS
                    )
                )
                for term in clause.terms
                if not term.tenant_filter
            )
            for clause in self._plan.clauses
        ]

    def _combine_clauses(self, queries: list[Json]) -> Json:
        """Return the `bool` query of the filters and of `queries`, one for each clause."""
        must = self._plan.select_by_role(ClauseRole.REQUIRED, queries)
        optional = self._plan.select_by_role(ClauseRole.OPTIONAL, queries)
        should = self._plan.select_by_role(ClauseRole.STOP_WORD, queries)
        if min_count := self._plan.min_optional_count or int(self._plan.needs_optional_match):
            must.append({"bool": {"should": optional, "minimum_should_match": min_count}})
        else:
            should += optional
        matches = {"must": must, "should": should, "minimum_should_match": 0}
        return {"bool": matches | self._filter_clauses}

    def _build_filter_clauses(self) -> Json:
        plan = self._plan
        clauses: Json = {"filter": [build_scope_filter(plan.filter.scope)], "must_not": []}
        if plan.is_title_only:
            queries = [self._terms.match_terms(clause.terms, TITLE) for clause in plan.clauses]
            optional = plan.select_by_role(ClauseRole.OPTIONAL, queries)
            required = plan.select_by_role(ClauseRole.REQUIRED, queries)
            clauses["filter"] += required or [dsl.match_any_of(optional)]
        if plan.excluded_terms:
            clauses["must_not"].append(self._terms.match_terms(plan.excluded_terms))
        for occur, query in map(_translate_filter, plan.filter.nodes):
            clauses[occur].append(query)
        for range_filter in plan.filter.ranges:
            occur = "must_not" if range_filter.negated else "filter"
            clauses[occur].append(self._translate_range(range_filter))
        return clauses

    def _translate_range(self, range_filter: RangeFilter) -> Json:
        field = fields.get_ordinal_field(self._index_schema, range_filter.field_index)
        return dsl.match_range(field, *range_filter.compute_ordinals())


def _translate_filter(node: FilterNode) -> tuple[str, Json]:
    """Return the key in a `bool` query and the query for `node`."""
    match node:
        case ValueFilter():
            return "filter", dsl.match_filter(node)
        case Not(operand):
            return "must_not", _translate_filter(operand)[1]
        case KeyFilter(keys):
            return "filter", {"ids": {"values": list(map(fields.compute_document_id, keys))}}
        case TimeRange(min_time, max_time):
            return "filter", dsl.match_range("time", min_time, max_time)
        case _:
            assert_never(node)

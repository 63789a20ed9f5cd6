"""Translates a query plan into an SQL condition and score over an entry `e`.

The GIN index only selects candidates. Each term is then tested separately, which keeps phrases and
exclusions correct in a text of any length. `engines.ranking` describes the score.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import assert_never

from sightline.analysis.query import ClauseRole, MatchType
from sightline.engines.boosted_tiers import PREFERRED_FACTOR, TIER_FACTOR
from sightline.engines.plan import (
    FilterNode,
    KeyFilter,
    Lookup,
    Not,
    QueryPlan,
    RangeFilter,
    TermExpansion,
    TimeRange,
    ValueFilter,
    build_scope_filters,
)
from sightline.engines.postgres_fts.term_queries import (
    BoundParameters,
    TermQuery,
    TermQueryBuilder,
    build_filter_condition,
    join_operands,
    quote_lexeme,
)
from sightline.engines.protocols import IndexSchema
from sightline.engines.query_weights import QueryWeights
from sightline.engines.scoring import BM25_B, BM25_K1
from sightline.postgres.statement import format_array

# The index has no statistics on titles, so BM25 assumes this average.
_AVERAGE_TITLE_CHARACTERS = 50
# The columns that a score reads. Concatenation decompresses `terms` once, and not for each test.
_SCORED_COLUMNS = "e.terms || ''::tsvector AS terms, e.overflow, e.held, e.length, e.title, e.body"
# `sightline.fts_analyse` adds this lexeme to a text that does not fit in one tsvector.
_OVERFLOW_LEXEME = "LONG"
# Longer queries have too many shapes, and too large plans, for each connection to keep.
_MAX_PREPARED_TERMS = 4
_MIN_BOOSTED_SCORE = 0.001  # before the boost, which could not order scores of 0


class QueryBuilder:
    """Builds SQL fragments for one plan, and collects their values in `parameters`."""

    def __init__(
        self, index_schema: IndexSchema, plan: QueryPlan, stems: Mapping[str, Sequence[str]]
    ) -> None:
        # A sort by time has no one good plan: for a frequent word it scans the index on time.
        term_count = sum(not t.is_derived for t in plan.iter_terms()) + len(plan.excluded_terms)
        self.parameters = BoundParameters(
            may_use_generic_plan=plan.sort.is_scored and term_count <= _MAX_PREPARED_TERMS
        )
        self._has_title = index_schema.has_title
        self._has_boost = index_schema.has_boost
        self._range_fields = list(index_schema.range_types)
        self._has_scalar_scope = not index_schema.scope_is_array[0]
        self._plan = plan
        self._terms = TermQueryBuilder(stems, self.parameters)
        self._clause_queries = [
            [query for term in clause.terms for query in self._terms.build_queries(term)]
            for clause in plan.clauses
        ]

    def build_condition(self) -> str:
        """Return the condition for the clauses, the exclusions, the scope and the filters."""
        scope_filters = build_scope_filters(self._plan.filter.scope)
        conditions = [
            *self._iter_text_conditions(),
            join_operands("OR", map(self._translate_filter, scope_filters)),
            *map(self._translate_filter, self._plan.filter.nodes),
            *map(self._translate_range, self._plan.filter.ranges),
        ]
        return " AND ".join(conditions)

    def build_frequency_tsqueries(self) -> list[str]:
        """Return for each clause the tsquery whose match count is its document frequency."""
        return [_build_tsquery(_select_for_statistics(queries)) for queries in self._clause_queries]

    def build_score(self, weights: QueryWeights, average_length: float) -> str:
        """Return the relevance score. The body's term frequency and length include the title's."""
        summands = [
            summand
            for index in range(len(self._clause_queries))
            if weights.get_weight(index, MatchType.EXACT)
            for summand in self._iter_clause_scores(index, weights, average_length)
        ]
        summands += self._iter_proximity_scores(weights)
        factor = "e.boost::float8"
        if bonus := weights.exact_match_bonus:
            exact_conditions = (
                _match_any([q for q in queries if q.expansion.match_type is MatchType.EXACT])
                for queries in self._plan.select_by_role(ClauseRole.REQUIRED, self._clause_queries)
            )
            is_exact = join_operands("AND", exact_conditions)
            if self._has_boost:
                factor += f" * CASE WHEN {is_exact} THEN {TIER_FACTOR}::float8 ELSE 1 END"
            else:
                summands.append(f"{self._bind_number(bonus)} * {is_exact}::int")
        if phrases := self._plan.preferred_phrases:
            expansions = (TermExpansion(Lookup.PHRASE, p, MatchType.EXACT) for p in phrases)
            conditions = (self._terms.build_phrase_query(e).condition for e in expansions)
            is_preferred = join_operands("AND", conditions)
            if self._has_boost:
                factor += f" * CASE WHEN {is_preferred} THEN {PREFERRED_FACTOR}::float8 ELSE 1 END"
            else:
                bonus = weights.preferred_bonus
                summands.append(f"{self._bind_number(bonus)} * {is_preferred}::int")
        score, columns = " + ".join(summands), _SCORED_COLUMNS
        if self._has_boost:
            score = f"greatest({score}, {_MIN_BOOSTED_SCORE}) * {factor}"
            columns += ", e.boost"
        return f"(SELECT {score} FROM (SELECT {columns} OFFSET 0) e)"

    def _iter_clause_scores(
        self, index: int, weights: QueryWeights, average_length: float
    ) -> Iterator[str]:
        """Yield the scores of the clause at `index`, in all texts and in the title."""
        queries = self._clause_queries[index]
        weighted = [(weights.get_weight(index, q.expansion.match_type), q) for q in queries]
        weight = self._select_highest((weight, query.condition) for weight, query in weighted)
        frequency = self._count_occurrences(queries)
        frequency_score = self._score_frequency(frequency, "e.length", average_length)
        yield f"{weight} * ({weights.presence_weight}::float8 + {frequency_score})"
        if self._has_title:
            weight = self._select_highest((weight, q.title_condition) for weight, q in weighted)
            title_score = self._score_frequency("1", "length(e.title)", _AVERAGE_TITLE_CHARACTERS)
            yield f"{weight} * {weights.title_weight}::float8 * {title_score}"

    def _count_occurrences(self, queries: list[TermQuery]) -> str:
        """Return SQL for the count of the most frequent lexeme of `queries`, and at least 1.

        The `ts_rank` of n occurrences is (1 + 1/4 + ... + 1/n²) / (π²/6), and the remainder of that
        series is about 1 / (n + 0.5). Solving for n is much faster than unnesting the vector.
        """
        tsqueries = [
            self.parameters.bind(quote_lexeme(lexeme), "tsquery")
            for query in queries
            if not query.expansion.is_covered_by_stem
            for lexeme in query.lexemes
        ]
        if not tsqueries:
            return "1"
        ranks = ", ".join(f"ts_rank('{{1,1,1,1}}', e.terms, {tsquery})" for tsquery in tsqueries)
        return f"greatest(1, floor({6 / math.pi**2}::float8 / (1 - greatest({ranks})::float8)))"

    def _select_highest(self, weighted_conditions: Iterable[tuple[float, str]]) -> str:
        """Return SQL for the highest weight whose condition is true, or else 0."""
        cases = " ".join(
            f"WHEN {condition} THEN {self._bind_number(weight)}"
            for weight, condition in sorted(weighted_conditions, reverse=True)
        )
        return f"CASE {cases} ELSE 0 END"

    def _score_frequency(self, frequency_sql: str, length_sql: str, average_length: float) -> str:
        """Return SQL for BM25's saturated term frequency: 1 for one match in an average text."""
        length_weight = self._bind_number(BM25_K1 * BM25_B / average_length)
        length_norm = f"{BM25_K1 * (1 - BM25_B)}::float8 + {length_weight} * {length_sql}"
        return f"{BM25_K1 + 1}::float8 / (1 + ({length_norm}) / {frequency_sql})"

    def _bind_number(self, number: float) -> str:
        """Bind a `number` that depends on statistics, so that similar queries have the same SQL."""
        return self.parameters.bind(str(number), "float8")

    def _iter_proximity_scores(self, weights: QueryWeights) -> Iterator[str]:
        """Yield each pair's score. `ts_rank` falls with distance, and replaces the far levels."""
        bind = self.parameters.bind
        adjacent_weight, *near_weights = (level.weight for level in weights.proximity_levels)
        for first, second, distance, weight in weights.list_proximity_pairs():
            # A stem's positions are not those of its word in the text.
            tsqueries = [
                _build_tsquery(
                    query
                    for query in _select_for_statistics(self._clause_queries[index])
                    if query.expansion.lookup is not Lookup.STEM
                )
                for index in (first, second)
            ]
            both = bind(join_operands("&", tsqueries), "tsquery")
            adjacent = bind(join_operands(f"<{distance}>", tsqueries), "tsquery")
            score = (
                f"{sum(near_weights)}::float8 * ts_rank('{{1,1,1,1}}', e.terms, {both}) "
                f"+ {adjacent_weight}::float8 * (e.terms @@ {adjacent})::int"
            )
            if self._has_title:
                # With these weights, `ts_rank` counts only positions in the title.
                title_weight = weights.title_weight * (adjacent_weight + sum(near_weights))
                score += f" + {title_weight}::float8 * ts_rank('{{0,0,0,1}}', e.terms, {both})"
            weighted_score = f"{self._bind_number(weight)} * ({score})"
            yield f"CASE WHEN e.terms @@ {both} THEN {weighted_score} ELSE 0 END"

    def _iter_text_conditions(self) -> Iterator[str]:
        required = self._plan.select_by_role(ClauseRole.REQUIRED, self._clause_queries)
        optional = self._plan.select_by_role(ClauseRole.OPTIONAL, self._clause_queries)
        min_count = self._plan.min_optional_count
        if self._plan.needs_optional_match and not min_count:
            required = [[query for queries in optional for query in queries]]
        tsqueries = list(map(_build_tsquery, required))
        yield from map(_match_any, required)
        if min_count:
            groups = combinations(map(_build_tsquery, optional), min_count)
            tsqueries.append(join_operands("|", (join_operands("&", group) for group in groups)))
            count = " + ".join(f"{_match_any(queries)}::int" for queries in optional)
            yield f"{count} >= {min_count}"
        if tsqueries:
            alternatives = [join_operands("&", tsqueries), quote_lexeme(_OVERFLOW_LEXEME)]
            yield f"e.terms @@ {self.parameters.bind(join_operands('|', alternatives), 'tsquery')}"
        for term in self._plan.excluded_terms:
            yield f"NOT {_match_any(self._terms.build_queries(term))}"

    def _translate_filter(self, node: FilterNode) -> str:
        match node:
            case ValueFilter():
                is_first_hash = node.field_index == 0 and self._has_scalar_scope
                return build_filter_condition(node, self.parameters, is_first_hash)
            case Not(operand):
                return f"NOT ({self._translate_filter(operand)})"
            case TimeRange(min_time, max_time):
                bind = self.parameters.bind
                return f"e.time BETWEEN {bind(min_time, 'int8')} AND {bind(max_time, 'int8')}"
            case KeyFilter(keys):
                array = self.parameters.bind(format_array(keys), "text[]")
                return f"e.key IN (SELECT unnest({array}))"
            case _:
                assert_never(node)

    def _translate_range(self, range_filter: RangeFilter) -> str:
        """Return the exact condition for `range_filter`."""
        field_index, column_type, lower, upper, negated = range_filter
        bind = self.parameters.bind
        comparisons = [
            f"v {operator}{'=' * bound.is_inclusive} {bind(bound.value, column_type)}"
            for operator, bound in ((">", lower), ("<", upper))
            if bound
        ]
        text = f"split_part(e.range_values, ';', {self._range_fields.index(field_index) + 1})"
        values = f"unnest(string_to_array({text}, ',')::{column_type}[]) v"
        has_value = f"EXISTS (SELECT FROM {values} WHERE {' AND '.join(comparisons) or 'true'})"
        return f"NOT {has_value}" if negated else has_value


def _match_any(queries: list[TermQuery]) -> str:
    # IS TRUE stops the planner from using the GIN index for each condition again, and from counting
    # its selectivity twice.
    return f"({join_operands('OR', (query.condition for query in queries))} IS TRUE)"


def _select_for_statistics(queries: list[TermQuery]) -> list[TermQuery]:
    """Return those of `queries` whose tsquery counts for frequency and proximity.

    A tenant's synonym must not change the order of other tenants' documents, and the tsquery of
    segmentations also matches parts that are far apart.
    """
    return [
        query
        for query in queries
        if not query.is_tenant_specific and query.expansion.lookup is not Lookup.SEGMENTED
    ]


def _build_tsquery(queries: Iterable[TermQuery]) -> str:
    return join_operands("|", (query.tsquery for query in queries))

"""The engine-neutral query plan, which each adapter translates into its engine's query language.

The plan decides what a search means: the field that a filter tests, the bounds of a time range,
the sort, each clause's role, and each term's expansions. For `mount nt`:

    mount   PHRASE mount, STEM mount, FUZZY mount within 1 edit
    nt      PHRASE nt, STEM nt, PREFIX nt

To add a filter, sort or match type, extend `FilterNode`, `Sort` or `Lookup` and build it here.
Adapters end their `match` statements with `assert_never`, so mypy lists each missing translation.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, IntEnum, auto
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from sightline.analysis.query import Clause, ClauseRole, MatchType, Term
from sightline.analysis.tokenizer import fold_word
from sightline.config.sorts import NEWEST, OLDEST
from sightline.engines.ordinals import compute_ordinal_range
from sightline.engines.protocols import MISSING_TIME, Bound, Filters, IndexSchema, Scope, TextQuery
from sightline.engines.ranking import MAX_PROXIMITY_PAIRS, RankingWeights
from sightline.postgres.index_definition import TENANT_FILTER

T = TypeVar("T")

MAX_TIME = 2**63 - 1
# A repeat changes no match, but an engine reads and scores its postings again.
MAX_CLAUSE_REPEATS = 3
_TYPO_MATCH_TYPES = (MatchType.TYPO, MatchType.TWO_TYPOS)


class ValueFilter(NamedTuple):
    """Matches a document that has one of `values` in a field. Empty `values` match nothing."""

    field_index: int
    values: Sequence[str]


class TimeRange(NamedTuple):
    """Matches a time within inclusive bounds. It never matches a document that has no time."""

    min_time: int  # above MISSING_TIME
    max_time: int  # MAX_TIME if there is no upper bound


class KeyFilter(NamedTuple):
    """Matches a document whose key is in `keys`."""

    keys: Sequence[str]


class Not(NamedTuple):
    """Matches a document that `operand` does not match, including one with no value."""

    operand: ValueFilter | TimeRange | KeyFilter


FilterNode = ValueFilter | TimeRange | KeyFilter | Not


class RangeFilter(NamedTuple):
    """Matches a document that has a value within both bounds or, if `negated`, no such value."""

    field_index: int
    column_type: str
    lower: Bound | None
    upper: Bound | None
    negated: bool

    def compute_ordinals(self) -> tuple[int, int]:
        """Return the inclusive bounds in `engines.ordinals` with which no match is lost."""
        return compute_ordinal_range(self.column_type, self.lower, self.upper, self.negated)


class FilterPlan(NamedTuple):
    """Matches a document that is in `scope` and satisfies all of `nodes` and `ranges`.

    The scope is a field of its own, so that no plan lacks one, and because it can have 100,000
    values: adapters cache or partition its translation.
    """

    scope: Scope
    nodes: Sequence[FilterNode]
    ranges: Sequence[RangeFilter] = ()  # only a text engine applies these


class Sort(Enum):
    """The primary order of hits. Ties descend by time, then by tiebreak."""

    MATCH_WEIGHT = auto()  # by the score that `engines.ranking` describes, possibly in tiers
    BM25 = auto()  # by that score in one tier, so that a reranker can compare any two hits
    NEWEST = auto()
    OLDEST = auto()  # the exact reverse of NEWEST; see `search.oldest_first`
    DECLARED = auto()  # by descending position in the sort at `QueryPlan.sort_index`

    @property
    def is_scored(self) -> bool:
        return self in (Sort.MATCH_WEIGHT, Sort.BM25)


class Lookup(IntEnum):  # hashed faster than a plain Enum
    """How an engine finds the documents of an expansion."""

    PHRASE = auto()  # the tokens `words`, adjacent and in order
    STEM = auto()  # the stem of any of `words`, in the document's language
    SEGMENTED = auto()  # any phrase of `segmentation.list_segmentations(words)`
    PREFIX = auto()  # like PHRASE, but the last word only starts a token
    FUZZY = auto()  # a token within `edit_distance` of the one word, outside exact fields


class TermExpansion(NamedTuple):
    """One way to match a term."""

    lookup: Lookup
    words: tuple[str, ...]
    match_type: MatchType
    edit_distance: int = 0
    is_covered_by_stem: bool = False  # the term's STEM expansion matches all that this matches
    accented_words: tuple[str, ...] = ()  # a PHRASE also needs each of these, with its accents


class TermPlan(NamedTuple):
    expansions: tuple[TermExpansion, ...]  # best match type first; the first is the PHRASE
    tenant_filter: ValueFilter | None  # restricts a tenant's synonym to that tenant's documents
    is_title_only: bool = False  # it must match in the title. The same for all clauses of a plan.
    is_derived: bool = False  # see `Term`
    spelling: str = ""  # see `Term`

    @property
    def tokens(self) -> tuple[str, ...]:
        return self.expansions[0].words

    @property
    def is_synonym(self) -> bool:
        return self.expansions[0].match_type is MatchType.SYNONYM

    @property
    def max_edit_distance(self) -> int:
        return max(expansion.edit_distance for expansion in self.expansions)

    def get_words(self, lookup: Lookup) -> tuple[str, ...]:
        """Return the words of the expansion with `lookup`, or () if the term has none."""
        for expansion in self.expansions:
            if expansion.lookup is lookup:
                return expansion.words
        return ()


class ClausePlan(NamedTuple):
    """Matches a document that any of `terms` matches."""

    terms: tuple[TermPlan, ...]
    role: ClauseRole

    @property
    def is_required(self) -> bool:
        return self.role is ClauseRole.REQUIRED


class QueryPlan(NamedTuple):
    """Matches a document that passes `filter`, has no excluded term and has the needed clauses.

    Those are all the required clauses or, if `needs_optional_match`, any optional one. Unless
    the order is by relevance, a document also needs `min_optional_count` optional clauses.
    """

    filter: FilterPlan
    sort: Sort
    clauses: Sequence[ClausePlan]
    excluded_terms: Sequence[TermPlan]
    min_optional_count: int = 0
    sort_index: int = 0  # in `IndexSchema.sort_names`
    # A match that has all of these phrases precedes the others. Only `Sort.MATCH_WEIGHT` has any.
    preferred_phrases: Sequence[tuple[str, ...]] = ()

    @property
    def needs_optional_match(self) -> bool:
        """Whether some optional clause must match, because no clause is required."""
        return bool(self.clauses) and not any(clause.is_required for clause in self.clauses)

    @property
    def is_title_only(self) -> bool:
        """Whether the clauses must match in the title. Excluded terms apply to every field."""
        return any(term.is_title_only for term in self.iter_terms())

    @property
    def ranking_weights(self) -> RankingWeights:
        word_count = sum(clause.role is not ClauseRole.STOP_WORD for clause in self.clauses)
        return RankingWeights(max(word_count, 1))

    @property
    def has_optional_clause(self) -> bool:
        return any(clause.role is ClauseRole.OPTIONAL for clause in self.clauses)

    def list_proximity_pairs(self) -> list[tuple[int, int, int]]:
        """Return the indexes of consecutive content clauses, and their distance in tokens."""
        starts = [0, *accumulate(len(clause.terms[0].tokens) for clause in self.clauses)]
        indexes = [i for i, c in enumerate(self.clauses) if c.role is not ClauseRole.STOP_WORD]
        return [
            (first, second, starts[second] - starts[first + 1] + 1)
            for first, second in pairwise(indexes[: MAX_PROXIMITY_PAIRS + 1])
        ]

    def select_by_role(self, role: ClauseRole, values: Iterable[T]) -> list[T]:
        """Return those of `values`, one for each clause, whose clause has `role`."""
        pairs = zip(self.clauses, values, strict=True)
        return [value for clause, value in pairs if clause.role is role]

    def iter_terms(self) -> Iterator[TermPlan]:
        """Yield the terms of every clause, without the excluded terms."""
        return (term for clause in self.clauses for term in clause.terms)


def build_query_plan(index_schema: IndexSchema, query: TextQuery) -> QueryPlan:
    """Return the plan of `query` for an index with `index_schema`."""
    boolean_query, is_title_only = query.boolean_query, query.filters.is_title_only
    sort = _select_sort(query)
    return QueryPlan(
        filter=build_filter_plan(index_schema, query.scope, query.filters),
        sort=sort,
        sort_index=index_schema.sort_names.index(query.sort) if sort is Sort.DECLARED else 0,
        clauses=[
            ClausePlan(tuple([_plan_term(index_schema, t, is_title_only) for t in terms]), role)
            for terms, role in _limit_repeats(boolean_query.clauses)
        ],
        excluded_terms=[
            _plan_term(index_schema, term) for term in dict.fromkeys(boolean_query.excluded)
        ],
        min_optional_count=boolean_query.min_optional_count,
        preferred_phrases=boolean_query.preferred_phrases if sort is Sort.MATCH_WEIGHT else (),
    )


def build_filter_plan(index_schema: IndexSchema, scope: Scope, filters: Filters) -> FilterPlan:
    """Return the plan that restricts a text or vector search to `scope` and `filters`."""
    nodes: list[FilterNode] = []
    for condition in filters.conditions:
        node = ValueFilter(index_schema.get_field_index(condition.filter_name), condition.values)
        nodes.append(Not(node) if condition.negated else node)
    if filters.before is not None or filters.after is not None:
        min_time = (MISSING_TIME if filters.after is None else filters.after) + 1
        max_time = MAX_TIME if filters.before is None else filters.before - 1
        nodes.append(TimeRange(min_time, max_time))
    nodes += [Not(TimeRange(*period)) for period in filters.excluded_periods]
    for keys, negated in filters.key_conditions:
        if negated:
            nodes.append(Not(KeyFilter(keys)))
        elif not index_schema.has_ambiguous_keys:  # The index may have 1.50 for the key 1.5.
            nodes.append(KeyFilter(keys))
    ranges = []
    for filter_name, lower, upper, negated in filters.ranges:
        field_index = index_schema.get_field_index(filter_name)
        column_type = index_schema.range_types[field_index]
        ranges.append(RangeFilter(field_index, column_type, lower, upper, negated))
    return FilterPlan(scope, nodes, ranges)


def build_scope_filters(scope: Scope) -> list[ValueFilter]:
    """Return a filter for each non-empty access path of `scope`. A document must match one."""
    return [ValueFilter(index, values) for index, values in enumerate(scope.access_paths) if values]


def _limit_repeats(clauses: Iterable[Clause]) -> Iterator[Clause]:
    """Yield `clauses`, each at most `MAX_CLAUSE_REPEATS` times."""
    counts: dict[Clause, int] = {}
    for clause in clauses:
        count = counts[clause] = counts.get(clause, 0) + 1
        if count <= MAX_CLAUSE_REPEATS:
            yield clause


def _select_sort(query: TextQuery) -> Sort:
    if not query.is_ranked:
        return {NEWEST: Sort.NEWEST, OLDEST: Sort.OLDEST}.get(query.sort, Sort.DECLARED)
    if not query.boolean_query.clauses:
        return Sort.NEWEST
    return Sort.BM25 if query.boolean_query.natural_language else Sort.MATCH_WEIGHT


def _plan_term(index_schema: IndexSchema, term: Term, is_title_only: bool = False) -> TermPlan:
    tenant_filter = None
    if term.tenants:
        tenant_filter = ValueFilter(index_schema.get_field_index(TENANT_FILTER), term.tenants)
    expansions = _list_expansions(term)
    return TermPlan(expansions, tenant_filter, is_title_only, term.is_derived, term.spelling)


# A joined word is in two clauses, and a search plans its terms for each batch and each surface.
@lru_cache(maxsize=256)
def _list_expansions(term: Term) -> tuple[TermExpansion, ...]:
    tokens, match_type = term.tokens, term.resolve_match_type(MatchType.EXACT)
    is_covered = len(tokens) == 1 and bool(term.word_to_stem)
    accented_words = term.accented_words
    expansions = [TermExpansion(Lookup.PHRASE, tokens, match_type, 0, is_covered, accented_words)]
    if accented_words and not term.is_derived:
        expansions.append(TermExpansion(Lookup.PHRASE, tokens, MatchType.STEM, 0, is_covered))
    if word := term.word_to_stem:
        # A suffix may need its accent, and a document may lack it, so both spellings are stemmed.
        words = tuple(dict.fromkeys((fold_word(word), word)))
        match_type = term.resolve_match_type(MatchType.STEM)
        expansions.append(TermExpansion(Lookup.STEM, words, match_type))
    if term.can_split:
        expansions.append(TermExpansion(Lookup.SEGMENTED, tokens, MatchType.SYNONYM))
    if term.is_prefix:
        expansions.append(TermExpansion(Lookup.PREFIX, tokens, MatchType.PREFIX))
    for edit_distance, match_type in enumerate(_TYPO_MATCH_TYPES[: term.max_typos], 1):
        expansions.append(TermExpansion(Lookup.FUZZY, tokens, match_type, edit_distance))
    return tuple(expansions)

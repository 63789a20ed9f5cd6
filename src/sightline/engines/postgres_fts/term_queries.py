"""Translates a term's expansions into SQL conditions on an entry `e`.

User text appears only in bound parameters, never in the SQL.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, assert_never

from sightline.analysis.fields import build_accent_term
from sightline.analysis.segmentation import list_segmentations
from sightline.engines.plan import Lookup, TermExpansion, TermPlan, ValueFilter
from sightline.engines.postgres_fts.stems import build_unstemmed_lexeme
from sightline.engines.postgres_fts.table import MAX_LEXEME_LENGTH
from sightline.postgres.statement import format_array

# Up to this many values are looked up in the GIN index. More are tested against each match through
# a hash table, because the index and the && operator process values one at a time.
_MAX_GIN_LOOKUPS = 200


class TermQuery(NamedTuple):
    """One expansion of a term."""

    expansion: TermExpansion
    tsquery: str  # every match satisfies it, but it may match more
    condition: str  # SQL that is true exactly for the matches
    title_condition: str  # the same for matches in a title
    lexemes: Sequence[str] = ()  # any one of which is a match
    is_tenant_specific: bool = False


class BoundParameters(dict[str, object]):
    """The parameters of one statement, by name.

    If it `may_use_generic_plan`, a function of a parameter is no constant. It then needs a subquery
    to be evaluated only once.
    """

    def __init__(self, may_use_generic_plan: bool) -> None:
        self.may_use_generic_plan = may_use_generic_plan

    def bind(self, value: object, sql_type: str) -> str:
        """Add `value`, and return its placeholder cast to `sql_type`."""
        name = f"v{len(self)}"
        self[name] = value
        return f":{name}::{sql_type}"


def build_filter_condition(
    value_filter: ValueFilter, parameters: BoundParameters, is_first_hash: bool = False
) -> str:
    """Return the SQL condition for `value_filter`, and bind its values in `parameters`.

    `is_first_hash` says that the field's hash can only be the first element of `held`.
    """
    values = parameters.bind(format_array(value_filter.values), "text[]")
    if len(value_filter.values) <= _MAX_GIN_LOOKUPS:
        hashes = f"sightline.fts_held({value_filter.field_index}, {values})"
        return f"e.held && {f'(SELECT {hashes})' if parameters.may_use_generic_plan else hashes}"
    # The subquery defers hashing until there is a match to test.
    hashes = f"SELECT unnest(sightline.fts_held({value_filter.field_index}, (SELECT {values})))"
    if is_first_hash:
        return f"((e.held[1] IN ({hashes})) IS TRUE)"
    return f"(SELECT bool_or(hash IN ({hashes})) FROM unnest(e.held) hash) IS TRUE"


def quote_lexeme(text: str, flags: str = "") -> str:
    """Return `text` as a tsquery operand with `flags`. Inside quotes, nothing is an operator."""
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"'{escaped}'{':' if flags else ''}{flags}"


def join_operands(operator: str, operands: Iterable[str]) -> str:
    """Return `operands` joined by the SQL or tsquery `operator`, in parentheses."""
    return f"({f' {operator} '.join(operands)})"


class TermQueryBuilder:
    """`stems` has Postgres's stems for each word of a STEM expansion."""

    def __init__(self, stems: Mapping[str, Sequence[str]], parameters: BoundParameters) -> None:
        self._stems = stems
        self._parameters = parameters

    def build_queries(self, term: TermPlan) -> list[TermQuery]:
        """Return a query for each expansion of `term` that Postgres supports."""
        queries = list(self._iter_queries(term))
        if term.is_title_only:
            queries = [query._replace(condition=query.title_condition) for query in queries]
        if term.is_derived:  # Counting occurrences is costly, and few rows have the term.
            return [query._replace(lexemes=()) for query in queries]
        if term.tenant_filter is None:
            return queries
        tenant_condition = build_filter_condition(term.tenant_filter, self._parameters)
        return [
            query._replace(
                condition=f"({tenant_condition} AND {query.condition})",
                title_condition=f"({tenant_condition} AND {query.title_condition})",
                lexemes=(),
                is_tenant_specific=True,
            )
            for query in queries
        ]

    def _iter_queries(self, term: TermPlan) -> Iterator[TermQuery]:
        for expansion in term.expansions:
            match expansion.lookup:
                case Lookup.PHRASE | Lookup.PREFIX:
                    # A derived term's stem has the same weight, so one test serves for both.
                    if not (term.is_derived and expansion.is_covered_by_stem):
                        yield self._require_accents(self.build_phrase_query(expansion))
                case Lookup.STEM:
                    yield self._build_stem_query(expansion)
                case Lookup.SEGMENTED:
                    if phrases := list_segmentations(expansion.words):
                        yield self._build_segmented_query(expansion, phrases)
                case Lookup.FUZZY:
                    pass  # Postgres has no typo matching without an extension.
                case _:
                    assert_never(expansion.lookup)

    def _require_accents(self, query: TermQuery) -> TermQuery:
        """Return `query`, restricted to the entries that have its expansion's accented words."""
        if not (words := query.expansion.accented_words):
            return query
        lexemes = [build_unstemmed_lexeme(build_accent_term(word)) for word in words]
        has_accents = " AND ".join(map(self._match_lexemes, map(quote_lexeme, lexemes)))
        return query._replace(
            condition=f"({has_accents} AND {query.condition})",
            title_condition=f"({has_accents} AND {query.title_condition})",
            lexemes=(),
        )

    def _build_stem_query(self, expansion: TermExpansion) -> TermQuery:
        stems = sorted({stem for word in expansion.words for stem in self._stems[word]})
        tsquery = join_operands("|", map(quote_lexeme, stems))
        title_tsquery = join_operands("|", (quote_lexeme(stem, "A") for stem in stems))
        return TermQuery(
            expansion,
            tsquery,
            self._match_lexemes(tsquery),
            self._match_lexemes(title_tsquery),
            stems,
        )

    def _build_segmented_query(
        self, expansion: TermExpansion, phrases: Sequence[Sequence[str]]
    ) -> TermQuery:
        """Return one query for all `phrases`, whose SQL does not depend on their number."""
        tsquery = join_operands("|", (join_operands("&", map(quote_lexeme, p)) for p in phrases))
        # No token has a character that is special to LIKE.
        patterns = format_array(f"% {' '.join(phrase)} %" for phrase in phrases)
        placeholder = self._parameters.bind(patterns, "text[]")
        return self._build_text_query(expansion, tsquery, f"{{}} LIKE ANY({placeholder})")

    def build_phrase_query(self, expansion: TermExpansion) -> TermQuery:
        """Return the query for a PHRASE or PREFIX `expansion`."""
        is_prefix = expansion.lookup is Lookup.PREFIX
        flags = "*" if is_prefix else ""
        *leading, last = lexemes = [word[:MAX_LEXEME_LENGTH] for word in expansion.words]
        tsquery = join_operands("&", [*map(quote_lexeme, leading), quote_lexeme(last, flags)])
        if not leading and len(last) < MAX_LEXEME_LENGTH:
            in_title = self._match_lexemes(quote_lexeme(last, f"{flags}A"))
            condition = self._match_lexemes(tsquery)
            return TermQuery(expansion, tsquery, condition, in_title, () if is_prefix else lexemes)
        phrase = self._parameters.bind(
            f" {' '.join(expansion.words)}{'' if is_prefix else ' '}", "text"
        )
        return self._build_text_query(expansion, tsquery, f"strpos({{}}, {phrase}) > 0")

    def _build_text_query(self, expansion: TermExpansion, tsquery: str, template: str) -> TermQuery:
        """Return the query that tests each text column with the SQL `template`."""
        bind = self._parameters.bind
        in_title, in_body = map(template.format, ("e.title", "e.body"))
        # Testing the lexemes is cheaper than scanning the text, unless they span several vectors.
        may_match = f"(e.terms @@ {bind(tsquery, 'tsquery')} OR e.overflow <> '{{}}')"
        return TermQuery(
            expansion, tsquery, f"({may_match} AND ({in_title} OR {in_body}))", in_title
        )

    def _match_lexemes(self, tsquery: str) -> str:
        """Return SQL that tests all vectors of an entry. `tsquery` must be an OR of lexemes."""
        placeholder = self._parameters.bind(tsquery, "tsquery")
        return f"(e.terms @@ {placeholder} OR {placeholder} @@ ANY(e.overflow))"

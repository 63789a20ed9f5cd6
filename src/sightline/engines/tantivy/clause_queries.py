"""The queries that match and score one clause, with the weights of `engines.ranking`.

A word can have dozens of variants, and each costs a lookup in every segment. So only the probable
ones are scored. The others still match: frequencies, which hidden documents affect, decide only
the order.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from tantivy import Query

from sightline.analysis.fields import TextFieldType
from sightline.analysis.query import MatchType
from sightline.engines.plan import Lookup, TermPlan
from sightline.engines.ranking import (
    PRESENCE_WEIGHT,
    VARIANT_TIE_BREAKER,
    RankingWeights,
    may_be_misspelled,
)
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.scorers import Scorer, score_best, score_presence
from sightline.engines.tantivy.variants import Variant, VariantFinder

# How probable it is that a user who means a variant types the term, relative to the exact form.
_LIKELIHOODS = {
    MatchType.EXACT: 1.0,
    MatchType.STEM: 1.0,
    MatchType.SYNONYM: 1.0,
    MatchType.PREFIX: 0.3,
    MatchType.TYPO: 0.003,
    MatchType.TWO_TYPOS: 0.0002,
}
_IGNORED_PROBABILITY = 0.04
# A completion's or correction's weight falls slowly with its probability.
_PROBABILITY_EXPONENT = 0.1
# In one field, further probable variants share a constant score: that of a fairly short text.
_MAX_BM25_VARIANTS = 4
_CONSTANT_FREQUENCY_SCORE = 1.2
_LOOKUPS_WITHOUT_TYPOS = (Lookup.PHRASE, Lookup.STEM, Lookup.PREFIX)

_VariantKey = tuple[MatchType, tuple[str, ...]]  # the same in every field


class _TermVariants(NamedTuple):
    term: TermPlan
    variants: list[Variant]
    has_corrections: bool


class ScoredVariant(NamedTuple):
    variant: Variant
    probability: float  # that it is the word meant; 0 for a tenant's synonym
    weight: float  # its match weight times the term's IDF


class ClauseQueries:
    """Builds each query of the clause with `terms` on first use, for the commit of `finder`."""

    def __init__(
        self, finder: VariantFinder, terms: Sequence[TermPlan], weights: RankingWeights
    ) -> None:
        self._finder = finder
        self._terms = terms
        self._weights = weights

    @cached_property
    def exact(self) -> "VariantGroup":
        """The terms as typed."""
        scored = []
        for term in self._terms:
            if not term.is_synonym:
                as_typed = term._replace(expansions=term.expansions[:1])
                variants = self._finder.find_variants(as_typed, [Lookup.PHRASE])
                idf = min((variant.idf for variant in variants), default=0)
                scored += [ScoredVariant(variant, 1, idf) for variant in variants]
        return VariantGroup(scored, self._weights)

    @cached_property
    def probable(self) -> "VariantGroup":
        """The variants that are scored. It is empty only if the clause matches nothing."""
        scored: list[ScoredVariant] = []
        typed_idf = max((variant.weight for variant in self.exact.variants), default=None)
        for term, variants, _ in self._scorable_variants:
            scored += self._weigh_variants(term, variants, typed_idf if term.is_synonym else None)
        return VariantGroup(scored, self._weights)

    @cached_property
    def passage_scorer(self) -> Scorer:
        """Plain BM25 in the best field, for a score that the passage reranker refines.

        Each field has its own IDF: a word that every long text has can still single out a title.
        """
        field_queries = []
        for scored_variants in self.probable.by_field.values():
            variants = [scored.variant for scored in scored_variants if scored.variant.idf]
            frequency = max((variant.frequency for variant in variants), default=0)
            idf = self._finder.compute_idf(frequency)
            queries = [
                Query.boost_query(v.query, 1 if v.tokens[1:] else idf / v.idf) for v in variants
            ]
            field_queries.append(Query.disjunction_max_query(queries, VARIANT_TIE_BREAKER))
        query = Query.disjunction_max_query(field_queries)
        return Scorer(query, [query])

    @cached_property
    def improbable_variants(self) -> list[Variant]:
        probable = {id(scored.variant) for scored in self.probable.variants}
        return [v for v in self._all_variants if id(v) not in probable]

    @cached_property
    def match_any(self) -> Query:
        """The query for every variant, for matching only."""
        return fields.match_any_of([v.query for v in self._all_variants])

    @cached_property
    def match_count(self) -> int:
        """An estimate of the documents that `match_any` matches."""
        return sum(variant.frequency for variant in self._all_variants)

    @cached_property
    def _scorable_variants(self) -> list[_TermVariants]:
        """The variants of each term. Only a rare one has its corrections and segmentations."""
        term_variants = []
        for term in self._terms:
            variants = _drop_repeats(self._finder.find_variants(term, _LOOKUPS_WITHOUT_TYPOS))
            own_count = sum([v.frequency for v in variants if v.match_type >= MatchType.STEM])
            if has_corrections := may_be_misspelled(own_count, self._finder.document_count):
                corrections = self._finder.find_variants(term, [Lookup.SEGMENTED, Lookup.FUZZY])
                variants = _drop_repeats(variants + corrections)
            term_variants.append(_TermVariants(term, variants, has_corrections))
        return term_variants

    @cached_property
    def _all_variants(self) -> list[Variant]:
        all_variants = []
        for term, variants, has_corrections in self._scorable_variants:
            all_variants += variants
            if not has_corrections:
                all_variants += self._finder.find_correction_sets(term, variants)
                all_variants += self._finder.find_segmentation_sets(term)
        return all_variants

    def _weigh_variants(
        self, term: TermPlan, variants: list[Variant], max_idf: float | None
    ) -> Iterator[ScoredVariant]:
        """Yield the probable ones of the `variants` of `term`, with an IDF of at most `max_idf`."""
        frequencies: dict[_VariantKey, int] = {}
        for variant in variants:
            key = variant.match_type, variant.tokens
            frequencies[key] = max(frequencies.get(key, 0), variant.frequency)
        total = sum(_LIKELIHOODS[type_] * count for (type_, _), count in frequencies.items())
        probabilities = {key: _LIKELIHOODS[key[0]] * n / total for key, n in frequencies.items()}
        # Completions and corrections are alternatives, so they count by their probability.
        frequency = sum(
            count if key[0] >= MatchType.SYNONYM else count * probabilities[key]
            for key, count in frequencies.items()
        )
        idf = self._finder.compute_idf(frequency)
        if phrase_idfs := [v.idf for v in variants if v.tokens == term.tokens and v.tokens[1:]]:
            idf = min(phrase_idfs)
        idf = min(idf, max_idf or idf)
        improbable = _select_improbable(probabilities)
        for variant in variants:
            match_type = variant.match_type
            probability = probabilities[match_type, variant.tokens]
            weight = idf * self._weights.get_match_weight(match_type)
            if match_type < MatchType.SYNONYM:
                weight *= probability**_PROBABILITY_EXPONENT
            if (match_type, variant.tokens) not in improbable or variant.tokens == term.tokens:
                yield ScoredVariant(variant, 0 if term.tenant_filter else probability, weight)


class VariantGroup:
    """Some of a clause's variants, with the queries that match and score them."""

    def __init__(self, variants: list[ScoredVariant], weights: RankingWeights) -> None:
        self.variants = sorted(variants, key=lambda scored: -scored.weight)
        self._weights = weights
        # One tenant's synonym must not reorder another tenant's documents.
        self.match_count = sum(v.variant.frequency for v in variants if v.probability)

    @cached_property
    def match_any(self) -> Query:
        return fields.match_any_of([scored.variant.query for scored in self.variants])

    @cached_property
    def by_field(self) -> dict[TextFieldType, list[ScoredVariant]]:
        by_field: dict[TextFieldType, list[ScoredVariant]] = {}
        for scored in self.variants:
            by_field.setdefault(scored.variant.field_type, []).append(scored)
        return by_field

    @cached_property
    def bm25_scorers(self) -> list[Scorer]:
        """For each field, the BM25 score of its best variant."""
        return [
            score_best(self._build_bm25_queries(variants, _MAX_BM25_VARIANTS), VARIANT_TIE_BREAKER)
            for variants in self.by_field.values()
        ]

    @cached_property
    def weighted_queries(self) -> list[Query]:
        """The BM25 query of each variant in each field."""
        return [
            query
            for variants in self.by_field.values()
            for query in self._build_bm25_queries(variants, len(variants))
        ]

    @cached_property
    def presence_scorer(self) -> Scorer:
        """The score for having any of the variants, at the weight of the worst match type."""
        return self._score_presence(self.variants, self._type_weights[-1][1])

    @cached_property
    def match_type_scorers(self) -> list[Scorer]:
        """What each better match type adds to `presence_scorer`."""
        return [
            self._score_presence(
                [scored for scored in self.variants if scored.variant.match_type >= match_type],
                weight - next_weight,
            )
            for (match_type, weight), (_, next_weight) in pairwise(self._type_weights)
            if weight > next_weight
        ]

    @cached_property
    def _type_weights(self) -> list[tuple[MatchType, float]]:
        """The highest weight of each match type, from the best type."""
        shared = [scored for scored in self.variants if scored.probability] or self.variants
        weights = {scored.variant.match_type: scored.weight for scored in reversed(shared)}
        return sorted(weights.items(), reverse=True)

    def _score_presence(self, variants: list[ScoredVariant], weight: float) -> Scorer:
        return score_presence([v.variant.query for v in variants], PRESENCE_WEIGHT * weight)

    def _build_bm25_queries(self, variants: Sequence[ScoredVariant], max_count: int) -> list[Query]:
        """Return the weighted queries of the `variants` of one field, best first.

        Those past `max_count`, other than synonyms, share one query with a constant score.
        """
        field_weight = self._weights.get_field_weight(variants[0].variant.field_type.is_title)
        queries: list[Query] = []
        constant_variants: list[ScoredVariant] = []
        for scored in variants:
            variant, is_synonym = scored.variant, scored.variant.match_type is MatchType.SYNONYM
            if variant.idf and (len(queries) < max_count or is_synonym):
                boost = field_weight * scored.weight / variant.idf
                queries.append(Query.boost_query(variant.query, boost))
            else:
                constant_variants.append(scored)
        if constant_variants:
            match = fields.match_any_of([scored.variant.query for scored in constant_variants])
            score = field_weight * constant_variants[0].weight * _CONSTANT_FREQUENCY_SCORE
            queries.append(Query.const_score_query(match, score))
        return queries


def _select_improbable(probabilities: dict[_VariantKey, float]) -> set[_VariantKey]:
    """Return the least probable variants, which together have at most `_IGNORED_PROBABILITY`."""
    keys = sorted(probabilities, key=probabilities.__getitem__)
    totals = list(accumulate(map(probabilities.__getitem__, keys)))
    return set(keys[: bisect_right(totals, _IGNORED_PROBABILITY)])


def _drop_repeats(variants: list[Variant]) -> list[Variant]:
    """Return `variants` without those that an earlier one, of a better match type, covers."""
    covered: set[tuple[TextFieldType, tuple[str, ...]]] = set()
    distinct = []
    for variant in variants:
        if (key := (variant.field_type, variant.tokens)) not in covered:
            distinct.append(variant)
            if not variant.is_restricted:
                covered.add(key)
    return distinct

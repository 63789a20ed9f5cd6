"""The queries that score a plan's matches, as `engines.ranking` describes.

The fields of `ALL` stand in for the body, so a word in the title counts in both groups.
"""

from collections.abc import Iterator

from sightline.analysis.fields import build_accent_term
from sightline.analysis.query import ClauseRole, MatchType
from sightline.engines.boosted_tiers import PREFERRED_FACTOR, TIER_FACTOR
from sightline.engines.opensearch import dsl, fields
from sightline.engines.opensearch.fields import ALL, TITLE, FieldGroup
from sightline.engines.opensearch.responses import Json
from sightline.engines.opensearch.term_queries import TermQueryBuilder
from sightline.engines.plan import Lookup, QueryPlan
from sightline.engines.protocols import IndexSchema
from sightline.engines.query_weights import ProximityPair, QueryWeights

# The score of a match that is not scored otherwise. A score must be positive.
_MIN_SCORE = 0.001
# Edge n-grams approximate the positions of stems and completions, for this share of the score.
_EDGE_NGRAM_PROXIMITY_SHARE = 0.8


class ScoreQueryBuilder:
    def __init__(
        self,
        index_schema: IndexSchema,
        plan: QueryPlan,
        terms: TermQueryBuilder,
        weights: QueryWeights,
    ) -> None:
        self._plan = plan
        self._has_boost = index_schema.has_boost
        self._weights = weights
        self._terms = terms
        self._field_weights = {ALL: 1.0}
        if index_schema.has_title:
            self._field_weights[TITLE] = weights.title_weight

    def score_clause(self, index: int, match_query: Json, is_constant: bool) -> Json:
        """Return `match_query`, which matches the clause at `index`, with that clause's score."""
        weight = self._weights.get_weight(index, MatchType.EXACT)
        if is_constant or not weight:
            return dsl.build_constant_score(weight + _MIN_SCORE, match_query)
        variants = list(self._iter_variant_queries(index, ALL, self._weights.presence_weight))
        # A typo that is not scored must still match.
        for term in self._plan.clauses[index].terms:
            last = term.expansions[-1]
            if not term.is_synonym and not self._weights.get_weight(index, last.match_type):
                query = self._terms.match_expansion(last)
                variants.append(dsl.build_constant_score(_MIN_SCORE, query))
        boosts = []
        if TITLE in self._field_weights:
            boosts.append(dsl.build_dis_max(list(self._iter_variant_queries(index, TITLE, 0))))
        return dsl.add_boosts(dsl.build_dis_max(variants), boosts)

    def complete_score(self, query: Json, clause_count: int) -> Json:
        """Add to `query` the boost, and proximity and exact forms in `clause_count` clauses."""
        additions = [
            addition
            for pair in self._weights.list_proximity_pairs()
            if pair.second < clause_count
            for addition in self._iter_proximity_queries(pair)
        ]
        exact_queries = [
            dsl.match_any_of(
                [
                    self._terms.match_expansion(t.expansions[0])
                    for t in clause.terms
                    if not t.is_synonym
                ]
            )
            for clause in self._plan.clauses[:clause_count]
            if clause.role is ClauseRole.REQUIRED
        ]
        functions: list[Json] = [{"field_value_factor": {"field": fields.BOOST, "missing": 1}}]
        if exact_queries and (bonus := self._weights.exact_match_bonus):
            is_exact = dsl.match_all_of(*exact_queries)
            if self._has_boost:
                functions.append({"filter": is_exact, "weight": TIER_FACTOR})
            else:
                additions.append(dsl.build_constant_score(bonus, is_exact))
        if phrases := self._plan.preferred_phrases:
            is_preferred = dsl.match_all_of(*(dsl.match_phrase(ALL.tokens, p) for p in phrases))
            if self._has_boost:
                functions.append({"filter": is_preferred, "weight": PREFERRED_FACTOR})
            else:
                bonus = self._weights.preferred_bonus
                additions.append(dsl.build_constant_score(bonus, is_preferred))
        query = dsl.add_boosts(query, additions)
        return dsl.multiply_scores(query, functions) if self._has_boost else query

    def _iter_variant_queries(
        self, index: int, group: FieldGroup, presence_weight: float
    ) -> Iterator[Json]:
        """Yield the scored variants in `group`. One without terms is scored as occurring once.

        Such a variant is looked up only once, since it costs a walk of the term dictionary.
        """
        term_queries, presence_queries = [], []
        for weight, query, terms in self._iter_variants(index, group):
            boost = self._field_weights[group] * weight
            presence_query = dsl.build_constant_score(presence_weight * weight, query)
            if terms:
                term_queries += [dsl.score_term(field, term, boost) for field, term in terms]
                presence_queries.append(presence_query)
            else:
                length_query = dsl.score_term(group.stems, fields.LENGTH_TOKEN, boost)
                yield dsl.sum_scores(presence_query, length_query)
        if term_queries:
            query = dsl.build_dis_max(term_queries)
            yield (
                dsl.sum_scores(query, dsl.build_dis_max(presence_queries))
                if presence_weight
                else query
            )

    def _iter_variants(
        self, index: int, group: FieldGroup
    ) -> Iterator[tuple[float, Json, list[tuple[str, str]]]]:
        """Yield each scored expansion's weight, query and any (field, term) pairs that match it."""
        terms = self._plan.clauses[index].terms
        for expansion in (e for term in terms if not term.is_synonym for e in term.expansions):
            if weight := self._weights.get_weight(index, expansion.match_type):
                field_terms = []
                if expansion.lookup is Lookup.STEM:
                    stems = self._terms.list_stems(expansion.words)
                    field_terms = [(group.stems, stem) for stem in stems]
                elif expansion.lookup is Lookup.PHRASE and len(expansion.words) == 1:
                    field, term = group.tokens, expansion.words[0]
                    if expansion.accented_words:
                        field, term = group.stems, build_accent_term(expansion.accented_words[0])
                    field_terms = [(field, fields.truncate_term(term))]
                yield weight, self._terms.match_expansion(expansion, group), field_terms
        # All synonyms have the same weight, so they share one query.
        if synonyms := [term for term in terms if term.is_synonym]:
            weight = self._weights.get_weight(index, MatchType.SYNONYM)
            yield weight, self._terms.match_terms(synonyms, group), []

    def _iter_proximity_queries(self, pair: ProximityPair) -> Iterator[Json]:
        """Yield a constant-score phrase query for each field group and proximity level."""
        clauses = self._plan.clauses
        tokens = clauses[pair.first].terms[0].tokens[-1], clauses[pair.second].terms[0].tokens[0]
        ngrams = [token[: fields.EDGE_NGRAM_LENGTH] for token in tokens]
        for group, field_weight in self._field_weights.items():
            for level in self._weights.proximity_levels:
                # A phrase cannot have a gap, so its slop reaches the far end of the level's range.
                slop = pair.distance - 1 + level.offset + level.slop
                score = pair.weight * field_weight * level.weight
                phrase = dsl.match_phrase(group.tokens, tokens, slop=slop)
                ngram_phrase = dsl.match_phrase(group.edge_ngrams, ngrams, slop=slop)
                yield dsl.build_dis_max(
                    [
                        dsl.build_constant_score(score, phrase),
                        dsl.build_constant_score(score * _EDGE_NGRAM_PROXIMITY_SHARE, ngram_phrase),
                    ]
                )

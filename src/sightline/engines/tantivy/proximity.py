"""The proximity score, for consecutive query words that are close together in a document."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import product

import tantivy
from tantivy import Query

from sightline.analysis.query import MatchType
from sightline.engines.ranking import RankingWeights
from sightline.engines.tantivy import fields
from sightline.engines.tantivy.clause_queries import ScoredVariant, VariantGroup
from sightline.engines.tantivy.scorers import Scorer, score_presence

# Each pair of variants costs a pass over their positions, so only the most probable are scored:
# this many at the widest level, and one at the others.
_MAX_VARIANT_PAIRS = 3
_MIN_RELATIVE_PROBABILITY = 0.2
_EXACT_FORM_PREFERENCE = 3


def iter_proximity_scorers(
    schema: tantivy.Schema,
    weights: RankingWeights,
    first: VariantGroup,
    second: VariantGroup,
    distance: int,
) -> Iterator[Scorer]:
    """Yield a scorer for each field and level, for two words `distance` apart in the query."""
    for field_type, first_variants in first.by_field.items():
        pairs = _select_pairs(first_variants, second.by_field.get(field_type, []))
        if not pairs:
            continue
        field = fields.get_text_field(field_type)
        weight = min(scored.weight for scored in pairs[0])
        weight *= weights.get_field_weight(field_type.is_title)
        words = [(left.variant.tokens[-1], right.variant.tokens[0]) for left, right in pairs]
        for level in weights.proximity_levels:
            offset, slop, level_weight = level
            phrases = [
                Query.phrase_query(schema, field, [(0, left), (distance + offset, right)], slop)
                for left, right in (words if level is weights.proximity_levels[-1] else words[:1])
            ]
            yield score_presence(phrases, weight * level_weight)


def _select_pairs(
    first: list[ScoredVariant], second: list[ScoredVariant]
) -> list[tuple[ScoredVariant, ScoredVariant]]:
    """Return the most probable pairs of a variant of `first` and one of `second`, best first."""
    pairs = [
        (left_preference * right_preference, (left, right))
        for (left_preference, left), (right_preference, right) in product(
            _select_positional(first), _select_positional(second)
        )
    ]
    best = nlargest(_MAX_VARIANT_PAIRS, pairs, key=lambda entry: entry[0])
    return [pair for score, pair in best if score >= best[0][0] * _MIN_RELATIVE_PROBABILITY]


def _select_positional(variants: list[ScoredVariant]) -> list[tuple[float, ScoredVariant]]:
    """Return the most preferred `variants` that have positions, each after its preference."""
    preferred = [
        (scored.probability * (_EXACT_FORM_PREFERENCE if is_exact else 1), scored)
        for scored in variants
        if scored.probability and (tokens := scored.variant.tokens)
        if not tokens[0].startswith(fields.SECONDARY_MARK)
        for is_exact in [scored.variant.match_type is MatchType.EXACT]
    ]
    return nlargest(_MAX_VARIANT_PAIRS, preferred, key=lambda entry: entry[0])

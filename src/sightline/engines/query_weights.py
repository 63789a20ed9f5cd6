"""The weights of `engines.ranking` for one plan, for engines that count matches by clause.

Such an engine cannot list a term's variants with their frequencies, so a clause has one IDF.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sightline.analysis.query import ClauseRole, MatchType
from sightline.engines.plan import QueryPlan, Sort
from sightline.engines.ranking import PRESENCE_WEIGHT, may_be_misspelled
from sightline.engines.scoring import BM25_K1, compute_idf

# Without frequencies, a content word has an IDF of 1, and a stop word has this one.
_DEFAULT_STOP_WORD_IDF = 0.2
# A typo's weight is multiplied by this, unless the word is known to have no other match.
_UNCERTAIN_TYPO_FACTOR = 0.5


class ClauseFrequencies(NamedTuple):
    document_count: int
    match_counts: Sequence[int]  # per clause, without typos and tenants' synonyms


class ProximityPair(NamedTuple):
    """Two consecutive content clauses, by index."""

    first: int
    second: int
    distance: int  # in the query, from the last token of the first to the start of the second
    weight: float


class QueryWeights:
    """The weights of the clauses of `plan`, which are equal if `frequencies` is None."""

    def __init__(self, plan: QueryPlan, frequencies: ClauseFrequencies | None) -> None:
        self._plan = plan
        self._frequencies = frequencies
        self._ranking = ranking = plan.ranking_weights
        self.title_weight = ranking.get_field_weight(is_title=True)
        self.proximity_levels = ranking.proximity_levels
        self.presence_weight = PRESENCE_WEIGHT if plan.has_optional_clause else 0.0
        roles = [clause.role for clause in plan.clauses]
        self._idfs = [_DEFAULT_STOP_WORD_IDF if r is ClauseRole.STOP_WORD else 1 for r in roles]
        if frequencies:
            document_count, match_counts = frequencies
            self._idfs = [compute_idf(count, document_count) for count in match_counts]

    @property
    def exact_match_bonus(self) -> float:
        """The score for having every required clause as typed: above any other score, or else 0."""
        if self._plan.sort is Sort.BM25 or self._plan.has_optional_clause:
            return 0
        return self._max_score

    @property
    def preferred_bonus(self) -> float:
        """The score for having the plan's preferred phrases: above any other, with its bonus."""
        return 2 * self._max_score

    @property
    def _max_score(self) -> float:
        max_field_score = BM25_K1 + 1 + sum(level.weight for level in self.proximity_levels)
        return sum(self._idfs) * (1 + self.title_weight) * max_field_score

    def get_weight(self, clause_index: int, match_type: MatchType) -> float:
        """Return the IDF times the match weight, or 0 for a match that is not scored."""
        is_stop_word = self._plan.clauses[clause_index].role is ClauseRole.STOP_WORD
        if is_stop_word and not self._ranking.scores_stop_words:
            return 0
        weight = self._idfs[clause_index] * self._ranking.get_match_weight(match_type)
        if match_type > MatchType.TYPO:
            return weight
        if self._frequencies:
            document_count, match_counts = self._frequencies
            if not match_counts[clause_index]:
                return weight
            if not may_be_misspelled(match_counts[clause_index], document_count):
                return 0
        return weight * _UNCERTAIN_TYPO_FACTOR

    def list_proximity_pairs(self) -> list[ProximityPair]:
        """Return the pairs of clauses whose proximity is scored, each with the lower IDF."""
        return [
            ProximityPair(first, second, distance, min(self._idfs[first], self._idfs[second]))
            for first, second, distance in self._plan.list_proximity_pairs()
        ]

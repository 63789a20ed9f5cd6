"""The relevance score, as weights that every text engine applies.

    score = Σ clauses  match weight × IDF × (presence + Σ fields  field weight × BM25 frequency)
          + Σ pairs    the lower IDF × Σ fields  field weight × Σ proximity levels met

A term has one IDF for all its variants, so that a rare misspelling does not outscore the word. A
clause counts its best variant. Pairs are consecutive content words. If every content word is
required, the documents that have them all as typed precede the others, whatever their scores.

The embedded engine adds a bonus for the complete matches of a short query, and scores a question
about long content by plain BM25: see `tantivy.tiers`.
"""

from typing import NamedTuple

from sightline.analysis.query import MatchType

# With optional clauses, having one more of them should outweigh being short or repetitive.
PRESENCE_WEIGHT = 0.75
# The share of a clause's other variants in one field that is added to its best.
VARIANT_TIE_BREAKER = 0.25
MAX_PROXIMITY_PAIRS = 8

_MATCH_WEIGHTS = {
    MatchType.STEM: 0.95,
    MatchType.SYNONYM: 0.85,
    MatchType.PREFIX: 0.65,
    MatchType.TYPO: 0.5,
    MatchType.TWO_TYPOS: 0.2,
}


class ProximityLevel(NamedTuple):
    """The second word is within `slop` positions of `offset` past its position in the query."""

    offset: int
    slop: int
    weight: float


# Each level includes the previous one, so their weights accumulate.
_PROXIMITY_LEVELS = (
    ProximityLevel(0, 0, 0.15),  # as in the query
    ProximityLevel(1, 3, 0.1),  # up to four positions later, or just before the first word
    ProximityLevel(28, 30, 0.7),  # anywhere in the next sixty
)
_MAX_KEYWORD_QUERY_WORDS = 4
_MAX_WORDS_WITH_SCORED_STOP_WORDS = 2
_RARE_TERM_SHARE, _RARE_TERM_COUNT = 0.0002, 20


def may_be_misspelled(match_count: int, document_count: int) -> bool:
    """Return whether a term with `match_count` matches is rare enough to score its corrections."""
    return match_count <= document_count * _RARE_TERM_SHARE + _RARE_TERM_COUNT


class RankingWeights(NamedTuple):
    """The weights for a query of `word_count` content words.

    A short query names what it looks for, so titles, exact forms and word order count for more than
    in a question.
    """

    word_count: int

    @property
    def proximity_levels(self) -> tuple[ProximityLevel, ...]:
        is_keyword_query = self.word_count <= _MAX_KEYWORD_QUERY_WORDS
        return _PROXIMITY_LEVELS if is_keyword_query else _PROXIMITY_LEVELS[:-1]

    @property
    def scores_stop_words(self) -> bool:
        """Stop words barely change the score of a longer query, and have the longest postings."""
        return self.word_count <= _MAX_WORDS_WITH_SCORED_STOP_WORDS

    def get_field_weight(self, is_title: bool) -> float:
        """Return 1 for a body. A title has 8.5 for one word, 2.7 for three and 0.8 for ten."""
        return 0.55 + 24 / (self.word_count**2 + 2) if is_title else 1.0

    def get_match_weight(self, match_type: MatchType) -> float:
        """Return 1 for an exact match. A stem has 0.67 for two words, and 0.89 for ten."""
        if match_type is MatchType.EXACT:
            return 1.0
        return _MATCH_WEIGHTS[match_type] * (1 - 0.6 / max(self.word_count, 2))
